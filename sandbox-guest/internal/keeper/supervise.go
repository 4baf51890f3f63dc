//go:build linux

package keeper

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox-guest/internal/confine"
	"github.com/sandseam/sandseam/sandbox-guest/internal/fdpass"
	"github.com/sandseam/sandseam/sandbox-guest/internal/proc"
	"github.com/sandseam/sandseam/sandbox-guest/internal/serve"
	"github.com/sandseam/sandseam/sandbox/wire"
)

func (k *keeper) cgroups(e *entry) []cgroup {
	if len(limitsOf(&e.record)) == 0 {
		return nil
	}
	own, _ := os.ReadFile("/proc/self/cgroup") // without it, each limit is refused
	return planCgroups(&e.record, string(own), k.req.Cgroup)
}

// noteStart records what a start will make, before it is made.
func (k *keeper) noteStart(e *entry) error {
	var dirs []string
	for _, g := range k.cgroups(e) {
		dirs = append(dirs, g.dir)
	}
	if e.Protocol == wire.Version && slices.Equal(e.Cgroups, dirs) {
		return nil // so a sandbox that has filled the disk can be opened to free it
	}
	e.Protocol, e.Cgroups = wire.Version, dirs
	return e.save()
}

// supervise starts e's guest, hands the client over to it, and cleans up when
// it has ended. A new sandbox that does not get as far as its client is deleted.
func (k *keeper) supervise(e *entry, plan confine.Plan, isNew bool) error {
	stop, err := unix.Open(e.short(stopFile), unix.O_RDWR|unix.O_CLOEXEC, 0)
	volumes, volumesErr := makeVolumes(&plan)
	lifeline, guestEnd, pairErr := fdpass.Pair()
	pid := 0
	if err = errors.Join(os.NewSyscallError("open", err), volumesErr, pairErr); err == nil {
		pid, err = k.start(e, plan, confine.Inherit{Lifeline: lifeline, GuestEnd: guestEnd, Tether: k.tether})
	}
	if err == nil {
		err = errors.Join(k.reply(wire.KeeperReply{ID: e.ID}), fdpass.DropStdio())
		k.tether.Close()
	}
	end := serve.Abandoned
	if pid != 0 {
		if status := await(pid, stop, lifeline, err != nil); err == nil {
			end = serve.End(status.ExitStatus())
		}
		endOrphans()
	}
	if end == serve.Abandoned && isNew {
		for _, dir := range volumes {
			_ = unix.Rmdir(dir) // unless another sandbox has put something there
		}
	}
	if !e.Keep || end == serve.Expired || end == serve.Abandoned && isNew {
		return errors.Join(err, e.remove())
	}
	return errors.Join(err, removeCgroups(e.Cgroups, e.ID))
}

func (k *keeper) start(e *entry, plan confine.Plan, from confine.Inherit) (pid int, err error) {
	groups := k.cgroups(e)
	for _, g := range groups {
		if err = g.apply(); err == nil && g.controller == "memory" {
			from.OOMEvents, err = g.oomEvents()
			defer from.OOMEvents.Close()
		}
		if err != nil {
			return 0, err
		}
	}
	// These are left by the last start.
	_, _ = unix.Unlink(e.short(socketFile)), unix.Unlink(e.short(pausedFile))
	if from.Listener, err = fdpass.Listen(e.short(socketFile)); err != nil {
		return 0, err
	}
	defer from.Listener.Close()
	if !e.Expires.IsZero() {
		plan.Setup.TTL = max(time.Until(e.Expires), 1)
	}
	return confine.Start(plan, from, func(pid int) error {
		for _, g := range groups {
			if err := writeSetting(g.dir+"/cgroup.procs", strconv.Itoa(pid)); err != nil {
				return unsupported("cannot enforce the %s limit (%s): this program must run inside the delegated cgroup's tree", g.controller, err.Error())
			}
		}
		return nil
	})
}

// stopWait is how long a guest has to undo the writes that are under way.
const stopWait = time.Second

// await waits for the guest to end. It ends it if kill is set, or once stop can be read.
func await(pid, stop int, lifeline *os.File, kill bool) (status unix.WaitStatus) {
	// By descriptor, so that a late request cannot hit a reused number.
	guest, err := unix.PidfdOpen(pid, 0)
	if err != nil || kill {
		_ = unix.Kill(pid, unix.SIGKILL)
	}
	go func() {
		if _, err := fdpass.Pollable(stop, stopFile).Read(make([]byte, 1)); err == nil {
			lifeline.Close()
			time.Sleep(stopWait)
			_ = unix.PidfdSendSignal(guest, unix.SIGKILL, nil, 0)
		}
	}()
	for {
		if _, err := unix.Wait4(pid, &status, 0, nil); err != unix.EINTR {
			return status
		}
	}
}

// endOrphans kills what a guest with no process namespace left behind. Each
// kill hands this process the next generation, until it has no children.
func endOrphans() {
	parent := fmt.Appendf(nil, "\nPPid:\t%d\n", os.Getpid())
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); {
		pid, err := unix.Wait4(-1, nil, unix.WNOHANG|unix.WALL, nil)
		if err == unix.ECHILD {
			return
		} else if pid > 0 {
			continue
		}
		for _, pid := range proc.PIDs() {
			if status, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status"); bytes.Contains(status, parent) {
				_ = unix.Kill(pid, unix.SIGKILL)
			}
		}
		time.Sleep(time.Millisecond)
	}
}
