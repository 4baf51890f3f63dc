//go:build linux

package proc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox-guest/internal/fdpass"
	"github.com/sandseam/sandseam/sandbox/driver"
)

// A child is one run of a command.
type child struct {
	pid     int
	mark    mark
	started time.Time

	// input is a pipe, the terminal's master, or nil.
	input   *os.File
	tty     bool
	outputs []*pump
	// held are our copies of the child's ends. A terminal's stays open until
	// the exit, or its master would hang up whenever the child closed it.
	held []int

	exited chan struct{}
	status unix.WaitStatus
	ended  time.Time

	killed atomic.Bool
	endMu  sync.Mutex
}

func (r *Runner) start(cmd driver.Cmd, stdin bool) (*child, error) {
	resolved, err := r.resolve(cmd)
	if err != nil {
		return nil, err
	}
	r.table.freezer.mu.RLock()
	defer r.table.freezer.mu.RUnlock()
	if r.Paused() {
		return nil, driver.Errorf(driver.ErrUnavailable, "the sandbox has just been paused")
	}
	r.cfg.OOM.settle()
	c := &child{tty: cmd.TTY, exited: make(chan struct{})}
	attr := &syscall.ProcAttr{Dir: resolved.dir, Env: resolved.env, Sys: &syscall.SysProcAttr{
		Setsid: true, Setctty: cmd.TTY, Credential: resolved.user.Credential(),
	}}
	if cmd.TTY {
		attr.Files, err = c.openTerminal(r.cfg.OpenPTY, cmd.TTYSize)
	} else {
		attr.Files, err = c.openPipes(stdin, r.null)
	}
	if err == nil {
		if u := resolved.user; u.Other {
			for _, fd := range c.held {
				_ = unix.Fchown(fd, u.UID, u.GID) // so that it can open /dev/stdout
			}
		}
		c.started = time.Now()
		err = r.fork(c, resolved.program, resolved.args, attr)
	}
	if err != nil || !cmd.TTY {
		c.release()
	}
	if err != nil {
		c.input.Close()
		for _, p := range c.outputs {
			p.file.Close()
		}
		return nil, resolved.explain(err)
	}
	return c, nil
}

func (c *child) openPipes(stdin bool, null int) ([]uintptr, error) {
	files := []uintptr{uintptr(null), 0, 0}
	for i := range files {
		if i == 0 && !stdin {
			continue
		}
		var ends [2]int
		if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
			return nil, err
		}
		if i == 0 {
			files[i], c.input = uintptr(ends[0]), fdpass.Pollable(ends[1], "stdin")
		} else {
			files[i], c.outputs = uintptr(ends[1]), append(c.outputs, newPump(ends[0]))
		}
		c.held = append(c.held, int(files[i]))
	}
	return files, nil
}

func (c *child) release() {
	for _, fd := range c.held {
		unix.Close(fd)
	}
	c.held = nil
}

func (c *child) running() bool {
	select {
	case <-c.exited:
		return false
	default:
		return true
	}
}

// end ends the child and every descendant, and reports whether any was left.
func (c *child) end() bool {
	c.endMu.Lock()
	defer c.endMu.Unlock()
	c.killed.Store(true)
	found := c.mark.end()
	if c.running() {
		_ = unix.Kill(-c.pid, unix.SIGKILL) // it changed its own mark
		return true
	}
	return found
}

// supervise copies c's output until it exits, and ends it at its timeout or
// when ctx ends. Stop is what ends ctx.
func (r *Runner) supervise(ctx context.Context, stop context.CancelCauseFunc, c *child, timeout time.Duration, sinks ...io.Writer) (driver.Exit, error) {
	for i, p := range c.outputs {
		go p.run(sinks[i], stop)
	}
	if timeout > 0 {
		defer time.AfterFunc(timeout, func() { stop(fmt.Errorf("%w after %v", driver.ErrTimeout, timeout)) }).Stop()
	}
	var err error
	select {
	case <-c.exited:
	case <-ctx.Done():
		err = context.Cause(ctx)
		c.end()
		<-c.exited
	}
	exit := driver.Exit{ExitCode: c.status.ExitStatus(), Duration: c.ended.Sub(c.started)}
	if c.status.Signaled() {
		exit.Signal = driver.Signal(c.status.Signal())
		exit.ExitCode = 128 + int(exit.Signal)
	}
	// A shell passes its child's KILL on as the exit code.
	exit.OutOfMemory = exit.ExitCode == 128+int(driver.SIGKILL) && !c.killed.Load() && r.cfg.OOM.claim()
	c.release()
	c.input.Close()
	for _, p := range c.outputs {
		p.finish()
	}
	for _, p := range c.outputs {
		if failure := <-p.delivered; err == nil && failure != nil {
			err = failure
			c.end()
		}
	}
	r.cfg.OOM.settle()
	return exit, err
}

// errUnread means that the child takes no more input.
var errUnread = errors.New("the process has closed its input")

// Write feeds the child.
func (c *child) Write(p []byte) (int, error) {
	n, err := c.input.Write(p)
	if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		err = errUnread
	}
	return n, err
}

func (c *child) closeInput() {
	if c.tty {
		sendEOF(c.input)
	} else {
		c.input.Close()
	}
}

// Run implements [driver.Commands].
func (r *Runner) Run(ctx context.Context, cmd driver.Cmd) (driver.Exit, error) {
	if err := ctx.Err(); err != nil {
		return driver.Exit{ExitCode: -1}, err
	}
	if cmd.Outlive {
		return r.outlive(ctx, cmd)
	}
	c, err := r.start(cmd, cmd.Stdin != nil)
	if err != nil {
		return driver.Exit{ExitCode: -1}, err
	}
	p := newProcess(cmd, c)
	r.table.add(p)
	defer r.table.remove(p)
	if cmd.Started != nil {
		cmd.Started(p.info())
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	if cmd.Stdin != nil {
		go func() {
			// After a failure the input stays open, so that the child cannot
			// take a part of it for the whole.
			if _, err := io.Copy(c, cmd.Stdin); err == nil {
				c.closeInput()
			} else if !errors.Is(err, errUnread) {
				stop(err)
			}
		}()
	} else if cmd.TTY {
		c.closeInput()
	}
	return r.supervise(ctx, stop, c, cmd.Timeout, cmd.Stdout, cmd.Stderr)
}
