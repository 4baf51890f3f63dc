//go:build linux

// Package proc runs the sandbox's commands, in the foreground and detached.
package proc

import (
	"errors"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox-guest/internal/account"
)

// Config describes the sandbox to a [Runner].
type Config struct {
	Workspace string
	Users     account.Book
	// ImageEnv is the environment below the defaults, and SpecEnv the one above.
	ImageEnv []string
	SpecEnv  map[string]string
	// TempDir holds the logs of detached processes.
	TempDir string
	OOM     *OOM
	// OpenPTY returns the two ends of a new terminal.
	OpenPTY func() (master, slave int, err error)
	// Busy is called with 1 as a detached process starts and with -1 as it ends.
	Busy func(delta int)
	// Ready returns once commands may start.
	Ready func()
}

// A Runner implements [driver.Commands] and [driver.Processes]. It reaps every
// child of this process, so there can be only one. Unlike other drivers it may
// write a command's Stdout and Stderr at once, which the wire's writers allow.
type Runner struct {
	cfg     Config
	null    int
	shell   string
	baseEnv []string
	table   table
	sweeper sync.Once

	forkMu   sync.Mutex // held across each fork, for the sake of the mark
	marker   *marker
	children map[int]*child
	forked   chan struct{}
}

// New starts reaping.
func New(cfg Config) (*Runner, error) {
	marker, err := newMarker()
	if err != nil {
		return nil, err
	}
	null, err := unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: os.DevNull, Err: err}
	}
	// Orphans come here, and not to the machine's init, when this is not PID 1.
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return nil, os.NewSyscallError("prctl", err)
	}
	r := &Runner{cfg: cfg, null: null, marker: marker, children: map[int]*child{}, forked: make(chan struct{}, 1)}
	r.shell = findShell(pathOf(cfg.ImageEnv))
	r.baseEnv = r.buildEnv(cfg.Users.Default, false, nil, nil)
	go r.reap()
	return r, nil
}

func (r *Runner) fork(c *child, program string, args []string, attr *syscall.ProcAttr) (err error) {
	r.cfg.Ready()
	r.forkMu.Lock()
	defer r.forkMu.Unlock()
	defer r.cfg.OOM.expose()()
	c.mark, err = r.marker.around(func() error {
		// A program that was just written is busy while an earlier child still
		// holds its copy of the writer's descriptor. Nothing has run then.
		for wait := time.Millisecond; ; wait *= 2 {
			onForkThread(func() { c.pid, err = syscall.ForkExec(program, args, attr) })
			if !errors.Is(err, unix.ETXTBSY) || wait > time.Second/4 {
				return err
			}
			time.Sleep(wait)
		}
	})
	if c.pid > 0 {
		r.children[c.pid] = c
		select {
		case r.forked <- struct{}{}:
		default:
		}
	}
	return err
}

func (r *Runner) reap() {
	// With no children there is nothing to block on, yet PID 1 can be handed
	// the orphans of processes that an engine started.
	recheck := time.NewTicker(time.Minute)
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WALL, nil)
		if err == unix.ECHILD {
			select {
			case <-r.forked:
			case <-recheck.C:
			}
		}
		if err != nil || status.Stopped() { // a holder's tracees report their stops
			continue
		}
		ended := time.Now()
		r.forkMu.Lock()
		c := r.children[pid]
		delete(r.children, pid)
		r.forkMu.Unlock()
		if c != nil {
			c.status, c.ended = status, ended
			close(c.exited)
		}
	}
}

// Close ends every process that any command started.
func (r *Runner) Close() {
	r.forkMu.Lock()
	all := r.marker.stop()
	r.forkMu.Unlock()
	all.await(killWait, unix.SIGKILL)
}
