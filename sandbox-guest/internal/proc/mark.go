//go:build linux

package proc

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// A mark identifies one command's processes. It is a range of values of the
// hard RLIMIT_LOCKS, which Linux no longer enforces: every descendant inherits
// it, through setsid, double forks and exec, and none can raise it. The range
// leaves room for the marks of a guest that runs inside a command.
type mark struct{ top, width uint64 }

func (m mark) covers(limit uint64) bool { return limit <= m.top && m.top-limit < m.width }

const markWidth = 1 << 26

// A marker hands out descending marks.
type marker struct {
	// ceiling is the limit that the guest started with.
	ceiling uint64
	first   uint64
	next    mark
	stopped bool
}

func newMarker() (*marker, error) {
	var limit unix.Rlimit
	if err := unix.Prlimit(0, unix.RLIMIT_LOCKS, nil, &limit); err != nil {
		return nil, os.NewSyscallError("prlimit", err)
	}
	// A random start keeps apart the guests that share a process namespace.
	m := &marker{ceiling: limit.Max, next: mark{1<<61 + rand.Uint64N(1<<61), markWidth}}
	if limit.Max != unix.RLIM_INFINITY {
		m.next = mark{limit.Max - 1 - rand.Uint64N(min(limit.Max/2, markWidth/2)+1), 1}
	}
	m.first = m.next.top
	return m, nil
}

// stop refuses further marks, and returns one that covers all that were given.
func (m *marker) stop() mark {
	m.stopped = true
	if m.first == m.next.top {
		return mark{}
	}
	return mark{m.first, m.first - m.next.top - m.next.width}
}

// around runs fork with the next mark on the guest, for the child to inherit.
// Calls must not overlap.
func (m *marker) around(fork func() error) (mark, error) {
	given := m.next
	if m.stopped {
		return mark{}, driver.Errorf(driver.ErrUnavailable, "the sandbox is ending")
	}
	if given.top < 2*given.width || given.top >= m.ceiling {
		return mark{}, errors.New("the hard limit on file locks is used up, and commands are told apart by it: raise it (ulimit -Hx unlimited)")
	}
	if err := setMark(given.top); err != nil {
		return mark{}, err
	}
	err := fork()
	// The guest must not keep the mark, or ending the command would end it too.
	m.next.top -= 2 * given.width
	_ = setMark(given.top - given.width) // lowering a limit cannot fail
	return given, err
}

func setMark(limit uint64) error {
	return os.NewSyscallError("prlimit", unix.Prlimit(0, unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: limit, Max: limit}, nil))
}

func markOf(pid int) (uint64, bool) {
	var limit unix.Rlimit
	err := unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit)
	if err != unix.EPERM {
		return limit.Max, err == nil
	}
	text, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/limits") // another user's process
	_, row, _ := bytes.Cut(text, []byte("Max file locks"))
	fields := bytes.Fields(row)
	if len(fields) < 2 {
		return 0, false
	}
	if hard, err := strconv.ParseUint(string(fields[1]), 10, 64); err == nil {
		return hard, true
	}
	return unix.RLIM_INFINITY, true
}

// IsOutsider reports whether pid is a live process that no command started.
func (r *Runner) IsOutsider(pid int) bool {
	limit, ok := markOf(pid)
	return ok && limit >= r.marker.ceiling
}

// PIDs lists the processes that this one can see.
func PIDs() (pids []int) {
	dir, err := os.Open("/proc")
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(-1)
	for _, name := range names {
		if pid, err := strconv.Atoi(name); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

func lastPID() int {
	text, _ := os.ReadFile("/proc/loadavg")
	pid, _ := strconv.Atoi(string(bytes.TrimSpace(text[bytes.LastIndexByte(text, ' ')+1:])))
	return pid
}

// signal sends sigs to each marked process, and reports whether any may be left.
func (m mark) signal(sigs ...unix.Signal) bool {
	found := map[int]bool{}
	visit := func(pid int) {
		if limit, ok := markOf(pid); ok && m.covers(limit) && !found[pid] {
			found[pid] = true
			for _, sig := range sigs {
				_ = unix.Kill(pid, sig)
			}
		}
	}
	last := lastPID()
	for _, pid := range PIDs() {
		visit(pid)
	}
	// Chase the numbers handed out meanwhile, or a loop of fork and exit escapes.
	for range 100 {
		now := lastPID()
		if now <= last {
			return len(found) > 0 || now < last
		}
		for last < now {
			last++
			visit(last)
		}
	}
	return true
}

const (
	// termGrace is the time between TERM and KILL.
	termGrace = time.Second
	// killWait bounds the wait for processes that are stuck in the kernel.
	killWait = 10 * time.Second
)

// end ends every marked process, and reports whether there was one.
func (m mark) end() bool {
	// CONT lets a stopped process see the TERM.
	if !m.signal(unix.SIGTERM, unix.SIGCONT) {
		return false
	}
	if !m.await(termGrace) {
		m.await(killWait, unix.SIGKILL)
	}
	return true
}

func (m mark) await(limit time.Duration, sigs ...unix.Signal) (gone bool) {
	deadline := time.Now().Add(limit)
	for pause := 200 * time.Microsecond; m.signal(sigs...); pause = min(2*pause, 20*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}
