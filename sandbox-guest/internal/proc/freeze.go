//go:build linux

package proc

import (
	"bytes"
	"context"
	"maps"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox/driver"
)

const (
	freezeWait = 10 * time.Second
	freezePoll = 200 * time.Microsecond
	// politeRounds is how many generations are stopped in order, before all at once.
	politeRounds = 100
	clockTick    = time.Second / 100
)

// A task is a command's process, as /proc describes it.
type task struct {
	parent, threads int
	state           byte
	// cpu includes that of the children that it has waited for.
	cpu      time.Duration
	resident int64
}

// started returns a mark that covers every command so far.
func (r *Runner) started() mark {
	r.forkMu.Lock()
	defer r.forkMu.Unlock()
	m := *r.marker
	return m.stop()
}

func (m mark) tasks() map[int]task {
	tasks := map[int]task{}
	for _, pid := range PIDs() {
		if limit, ok := markOf(pid); !ok || !m.covers(limit) {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
		fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
		if len(fields) < 22 {
			continue // it has ended
		}
		// The numbers are those of proc_pid_stat(5).
		field := func(n int) int {
			v, _ := strconv.Atoi(string(fields[n-3]))
			return v
		}
		tasks[pid] = task{
			state: fields[0][0], parent: field(4), threads: field(20), resident: int64(field(24) * os.Getpagesize()),
			cpu: time.Duration(field(14)+field(15)+field(16)+field(17)) * clockTick,
		}
	}
	return tasks
}

// A freezer stops processes with signals and then holds them, since a cgroup is often not ours to make.
type freezer struct {
	paused atomic.Bool
	// mu is held for reading while a command starts.
	mu sync.RWMutex
	// turn numbers the processes as they were stopped. Those that were so already have -1.
	turn   map[int]int
	holder *holder
}

// Paused reports whether the commands are frozen.
func (r *Runner) Paused() bool { return r.table.freezer.paused.Load() }

// Freeze stops every command's processes, or lets them go on.
func (r *Runner) Freeze(ctx context.Context, paused bool) (err error) {
	f := &r.table.freezer
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.paused.Load() == paused {
		return nil
	}
	if paused {
		f.paused.Store(true)
		r.cfg.Busy(1)
		if err = f.stop(ctx, r.started()); err == nil {
			return nil
		}
	}
	f.thaw(r.started())
	f.paused.Store(false)
	r.cfg.Busy(-1)
	return err
}

// stop goes from parents to children, and thaw the other way. A shell that saw
// its job stop would put it in the background for good.
func (f *freezer) stop(ctx context.Context, all mark) error {
	f.turn, f.holder = map[int]int{}, newHolder()
	for pid, t := range all.tasks() {
		if t.state == 'T' {
			f.turn[pid] = -1
		}
	}
	deadline := time.Now().Add(freezeWait)
	for round := 1; ctx.Err() == nil; round++ {
		if round > politeRounds {
			all.signal(unix.SIGSTOP)
		}
		last, tasks, moving := lastPID(), all.tasks(), false
		// One that waits in the kernel, as for a vfork, stops as it comes out.
		still := func(pid int) bool {
			t, ours := tasks[pid]
			return !ours || t.state == 'T' || (f.turn[pid] > 0 || f.holder.held[pid]) && (t.state == 'D' || t.state == 'Z' || t.state == 't')
		}
		for pid, t := range tasks {
			if still(pid) {
				moving = f.holder.hold(pid) || moving
				continue
			}
			if moving = true; still(t.parent) && (!f.holder.held[pid] || f.turn[pid] > 0) {
				_ = unix.Kill(pid, unix.SIGSTOP)
				if f.turn[pid] <= 0 {
					f.turn[pid] = round
				}
			}
		}
		// A loop of fork and exit can slip between a listing and its reading.
		if !moving && (lastPID() == last || round > politeRounds) {
			return nil
		}
		if time.Now().After(deadline) {
			return driver.Errorf(driver.ErrUnavailable, "the sandbox's processes did not all stop within %v", freezeWait)
		}
		time.Sleep(freezePoll)
	}
	return ctx.Err()
}

func (f *freezer) thaw(all mark) {
	pids := slices.SortedFunc(maps.Keys(all.tasks()), func(a, b int) int { return f.turn[b] - f.turn[a] })
	for _, pid := range pids {
		if f.turn[pid] >= 0 {
			_ = unix.Kill(pid, unix.SIGCONT)
		}
	}
	f.holder.release()
	// Those that were stopped before run for a moment, in the kernel, to stop again.
	if pids = slices.DeleteFunc(pids, func(pid int) bool { return f.turn[pid] >= 0 }); len(pids) > 0 {
		settle(func() bool {
			tasks := all.tasks()
			return !slices.ContainsFunc(pids, func(pid int) bool { return tasks[pid].state == 'R' || tasks[pid].state == 't' })
		})
	}
}
