//go:build linux

package confine

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox-guest/internal/fdpass"
	"github.com/sandseam/sandseam/sandbox-guest/internal/proc"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire"
)

// Self is this program, wherever its file is and whoever may reach it.
const Self = "/proc/self/exe"

// Inherit is what a guest takes over from its keeper. The last two are optional.
type Inherit struct {
	// Lifeline and GuestEnd are a pair of sockets. Closing the first stops the guest.
	Lifeline                    *os.File
	GuestEnd                    int
	Listener, Tether, OOMEvents *os.File
}

// Start starts a confined guest, which serves this process's standard input and
// output. It calls born before the guest does anything, and returns once a
// command would work. The caller must reap pid unless it is 0, error or not.
func Start(p Plan, from Inherit, born func(pid int) error) (pid int, err error) {
	lifeline := from.Lifeline
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		return 0, err
	}
	defer null.Close()
	files := []uintptr{0, 1, null.Fd(), lifelineFD: uintptr(from.GuestEnd), listenerFD: uintptr(fdpass.FD(from.Listener))}
	pass := func(f *os.File) int {
		if f == nil {
			return 0
		}
		files = append(files, uintptr(fdpass.FD(f)))
		return len(files) - 1
	}
	p.Tether, p.OOMEvents, p.Trees = pass(from.Tether), pass(from.OOMEvents), nil
	for _, m := range p.Setup.Info.Mounts {
		tree, err := p.ownedTree(m)
		if err != nil {
			return 0, err
		}
		defer tree.Close()
		p.Trees = append(p.Trees, pass(tree))
	}
	pid, err = p.fork(files)
	unix.Close(from.GuestEnd)
	if err != nil {
		return 0, err
	}
	if err := born(pid); err != nil {
		return pid, err
	}
	var failure *wire.Error
	if err := cmp.Or(wire.WriteMessage(lifeline, &p), wire.ReadMessage(lifeline, &failure)); err != nil {
		return pid, driver.Errorf(driver.ErrUnavailable, "the guest died while it was confining itself: %s", err.Error())
	}
	go serveTerminals(lifeline)
	return pid, failure.Err()
}

// fork starts the guest from a thread of its own. Landlock binds one thread
// and its descendants, so this puts all of the guest's threads in one domain.
func (p *Plan) fork(files []uintptr) (pid int, err error) {
	attr := &syscall.ProcAttr{Files: files, Sys: &syscall.SysProcAttr{Setsid: true}}
	if p.level() == driver.IsolationNamespace {
		p.askForNamespaces(attr.Sys)
	} else if p.AsNobody {
		attr.Sys.Credential = &syscall.Credential{Uid: Nobody, Gid: Nobody}
	}
	start := func() {
		if pid, err = syscall.ForkExec(Self, []string{"sandseam-guest", Mode}, attr); err != nil {
			err = p.explain(fmt.Errorf("cannot start the guest: %w", err))
		}
	}
	if !p.usesLandlock() {
		start()
		return pid, err
	}
	var done sync.WaitGroup
	done.Go(func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		if err = p.applyLandlock(); err == nil {
			start()
		}
	})
	done.Wait()
	return pid, err
}

func (p *Plan) askForNamespaces(sys *syscall.SysProcAttr) {
	sys.Cloneflags = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP
	if !p.online() {
		sys.Cloneflags |= unix.CLONE_NEWNET
	}
	sys.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_SETUID, unix.CAP_SETGID, unix.CAP_DAC_READ_SEARCH}
	sys.UidMappings = []syscall.SysProcIDMap{{ContainerID: p.UID, HostID: os.Geteuid(), Size: 1}}
	sys.GidMappings = []syscall.SysProcIDMap{{ContainerID: p.GID, HostID: os.Getegid(), Size: 1}}
	if p.AsNobody {
		// The guest starts as the host's root, to reach root's directories, under
		// the number that unmapped owners show as. It then leaves that for good.
		sys.UidMappings = []syscall.SysProcIDMap{{ContainerID: Nobody, HostID: 0, Size: 1}, {ContainerID: p.UID, HostID: Nobody, Size: 1}}
		sys.GidMappings = []syscall.SysProcIDMap{{ContainerID: Nobody, HostID: os.Getegid(), Size: 1}, {ContainerID: p.GID, HostID: Nobody, Size: 1}}
		sys.GidMappingsEnableSetgroups, sys.Credential = true, &syscall.Credential{Uid: Nobody, Gid: Nobody}
	}
}

// explain gives the remedies when the machine refuses a step of confinement.
func (p *Plan) explain(err error) error {
	errno, _ := errors.AsType[unix.Errno](err)
	switch {
	case errno == unix.EAGAIN || errno == unix.ENOMEM:
		return driver.Errorf(driver.ErrNoCapacity, "%w", err)
	case p.level() != driver.IsolationNamespace:
		return err
	case errno == unix.ENOSYS:
		return driver.Errorf(errors.ErrUnsupported, "the namespace level needs Linux 5.14 or later (%s)", err.Error())
	case errno == unix.EPERM || errno == unix.EACCES || errno == unix.ENOSPC || errno == unix.EINVAL:
		return driver.Errorf(errors.ErrUnsupported, "this machine forbids user namespaces, or has none left (%s). On Ubuntu, install the AppArmor "+
			"profile in deploy/apparmor; elsewhere check the sysctl user.max_user_namespaces; or ask for the weaker isolation \"landlock\"", err.Error())
	}
	return err
}

// serveTerminals opens terminals for a guest that Landlock keeps out of
// /dev/pts, where the user's own terminals are.
func serveTerminals(lifeline *os.File) {
	for {
		if _, _, err := fdpass.Receive(lifeline); err != nil {
			return
		}
		master, slave, err := proc.OpenPTY()
		if err != nil {
			_ = fdpass.Send(lifeline)
			continue
		}
		_ = fdpass.Send(lifeline, master, slave) // a failure shows at the next Receive
		unix.Close(master)
		unix.Close(slave)
	}
}

// watchKeeper calls gone when the keeper dies, and returns the other end of serveTerminals.
func watchKeeper(lifeline *os.File, gone func()) func() (master, slave int, err error) {
	replies := make(chan []int)
	go func() {
		defer gone()
		defer close(replies)
		for {
			_, fds, err := fdpass.Receive(lifeline)
			if err != nil {
				return
			}
			replies <- fds
		}
	}()
	return func() (int, int, error) {
		if fdpass.Send(lifeline) == nil {
			if fds := <-replies; len(fds) == 2 {
				return fds[0], fds[1], nil
			}
		}
		return -1, -1, driver.Errorf(driver.ErrNoCapacity, "the machine has no terminal to spare")
	}
}
