//go:build linux

// Package keeper is the guest program outside any sandbox. It serves one
// request from its standard input: it keeps the records of its machine's
// sandboxes, starts their guests confined, and stays to clean up after each, so
// that nothing depends on the client living to do it.
package keeper

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox-guest/internal/confine"
	"github.com/sandseam/sandseam/sandbox-guest/internal/fdpass"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire"
)

// DetachedMode is the argument that leads to [Detached].
const DetachedMode = "detached-keeper"

// tetherFD leads from a detached keeper to the one that started it.
const tetherFD = 3

// openWait bounds the wait for a sandbox that another keeper is starting or stopping.
const openWait = 30 * time.Second

type keeper struct {
	req   wire.KeeperRequest
	store *store
	// tether is set in a detached keeper.
	tether *os.File
	// replied is whether standard output is no longer ours to write.
	replied bool
}

// Main serves the request on standard input.
func Main() error { return run(os.Stdin, nil) }

// Detached serves a request that another keeper passed on. A kept sandbox needs
// a keeper that is not its client's child.
func Detached() error {
	tether := fdpass.Pollable(tetherFD, "tether")
	return run(tether, tether)
}

func run(from, tether *os.File) error {
	k := &keeper{tether: tether}
	unix.Umask(0o022)
	// If a guest with no process namespace dies, its commands come to this process.
	err := errors.Join(os.NewSyscallError("prctl", unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)), wire.ReadMessage(from, &k.req))
	if err == nil {
		err = confine.MarkCloseOnExec() // or a kept sandbox would hold its creator's locks and pipes
	}
	if image := &k.req.Spec.Image; err == nil && *image != "" {
		*image, err = filepath.Abs(*image) // before the directory changes
	}
	if err == nil {
		k.store, err = openStore(k.req.Dir)
	}
	if err == nil {
		k.req.Dir = k.store.dir
		err = k.serve()
	}
	if err != nil && !k.replied {
		return k.reply(wire.KeeperReply{Err: wire.NewError(classify(err))})
	}
	return err
}

func classify(err error) error {
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return driver.Errorf(driver.ErrNoCapacity, "%w", err)
	}
	return err
}

func (k *keeper) serve() (err error) {
	var reply wire.KeeperReply
	switch k.req.Op {
	case wire.KeeperCreate:
		if k.req.Spec.Keep && k.tether == nil {
			return k.detach()
		}
		return k.create()
	case wire.KeeperOpen, wire.KeeperJoin:
		return k.open()
	case wire.KeeperList:
		reply.List, err = k.store.list()
	case wire.KeeperDestroy:
		err = k.store.destroy(k.req.Spec.Name, k.req.ID)
	case wire.KeeperPrune:
		reply.Pruned, err = k.store.prune(k.req.Limit)
	case wire.KeeperPaused, wire.KeeperResumed:
		err = k.store.notePause(k.req.Spec.Name, k.req.ID, k.req.Op == wire.KeeperPaused)
	default:
		err = driver.Errorf(fs.ErrInvalid, "unknown request %d", k.req.Op)
	}
	if err != nil {
		return err
	}
	return k.reply(reply)
}

// stdout writes to descriptor 1 without dying of SIGPIPE, as os.Stdout would
// with a sandbox still to clean up.
type stdout struct{}

func (stdout) Write(p []byte) (done int, err error) {
	for done < len(p) && (err == nil || err == unix.EINTR) {
		var n int
		n, err = unix.Write(1, p[done:])
		done += max(n, 0)
	}
	return done, err
}

func clientGone() bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: 0, Events: unix.POLLRDHUP}}, 0)
	return n > 0
}

func (k *keeper) reply(r wire.KeeperReply) error {
	k.replied = r.Progress == nil
	return wire.WriteMessage(stdout{}, &r)
}

func (k *keeper) detach() error {
	tether, theirs, err := fdpass.Pair()
	if err != nil {
		return err
	}
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = syscall.ForkExec(confine.Self, []string{"sandseam-guest", DetachedMode}, &syscall.ProcAttr{
		Env: os.Environ(), Files: []uintptr{0, 1, null.Fd(), tetherFD: uintptr(theirs)}, Sys: &syscall.SysProcAttr{Setsid: true},
	})
	unix.Close(theirs)
	if err == nil {
		err = wire.WriteMessage(tether, &k.req)
	}
	if err != nil {
		return fmt.Errorf("cannot start a keeper: %w", err)
	}
	k.replied = true
	return fdpass.Linger(tether)
}

func (k *keeper) open() error {
	name := k.req.Spec.Name
	for deadline := time.Now().Add(openWait); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		if again, err := k.tryOpen(name); !again {
			return err
		}
	}
	return driver.Errorf(driver.ErrUnavailable, "sandbox %q has been starting or stopping for %v", name, openWait)
}

func (k *keeper) tryOpen(name string) (again bool, err error) {
	e, err := k.store.find(name, k.req.ID)
	if err != nil {
		return false, err
	}
	defer e.close()
	if e.expired() {
		_ = e.destroy() // Prune reports a failure
		return false, driver.Errorf(fs.ErrNotExist, "sandbox %q expired at %s", name, e.Expires.Format(time.RFC3339))
	}
	if conn, err := fdpass.Connect(e.short(socketFile)); err == nil {
		if e.Protocol != wire.Version && e.Keep && k.req.Op == wire.KeeperOpen {
			conn.Close()
			e.askToStop() // its guest is of another release; its files stay
			return true, nil
		}
		if err := k.reply(wire.KeeperReply{ID: e.ID, Paused: e.paused()}); err != nil {
			return false, err
		}
		e.close()
		return false, fdpass.Join(conn)
	}
	switch {
	case e.inUse():
		return true, nil
	case !e.Keep || k.req.Op == wire.KeeperJoin:
		return false, driver.Errorf(fs.ErrNotExist, "sandbox %q has stopped", name)
	case k.tether == nil:
		e.close()
		return false, k.detach()
	case !e.tryLock() || !e.current():
		return true, nil
	}
	return false, k.restart(e)
}
