package sandbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// A Process is a handle on a command that was started. It is safe for
// concurrent use, and needs no closing.
type Process struct {
	sandbox *Sandbox
	info    ProcessInfo
	writer  string // tells this handle's input from that of others

	// These are set for a foreground command that this handle started.
	done   chan struct{}
	result Result
	err    error
}

// Start starts a command and returns once its program is running.
//
// A foreground command behaves as under [Sandbox.Run], and lasts no longer than
// ctx. With cmd.Detach it outlives ctx and this program, and its output goes to
// a bounded log that [Process.Attach] reads; cmd.Stdin is then fed whole before
// Start returns.
func (s *Sandbox) Start(ctx context.Context, cmd Cmd) (*Process, error) {
	if cmd.Detach {
		return s.detach(ctx, cmd)
	}
	p := &Process{sandbox: s, done: make(chan struct{})}
	started, notify := make(chan struct{}), cmd.Started
	cmd.Started = func(info ProcessInfo) {
		p.info = info
		if notify != nil {
			notify(info)
		}
		close(started)
	}
	go func() {
		defer close(p.done)
		p.result, p.err = s.Run(ctx, cmd)
	}()
	select {
	case <-started:
	case <-p.done:
		if p.info.ID == "" && p.err != nil {
			return nil, p.err
		}
	}
	return p, nil
}

func (s *Sandbox) detach(ctx context.Context, cmd Cmd) (*Process, error) {
	cmd = s.dress(cmd)
	err := checkCmd(cmd)
	switch {
	case err != nil:
		return nil, wrap("start", err)
	case cmd.Stdout != nil || cmd.Stderr != nil:
		return nil, invalid("start: a detached command writes to its log, not to Stdout or Stderr: read it with Attach")
	case cmd.Stdin != nil && cmd.Key != "":
		return nil, invalid("start: a repeated start would feed Stdin twice: with a Key, use OpenStdin and Process.Input")
	}
	stdin, keepOpen, notify := cmd.Stdin, cmd.OpenStdin || cmd.TTY, cmd.Started
	cmd.User, cmd.OpenStdin = cmp.Or(cmd.User, s.user), keepOpen || stdin != nil
	cmd.Stdin, cmd.Started = nil, nil
	p, err := s.handle(ctx, "start", func() (ProcessInfo, error) { return s.conn.driver.Detach(ctx, cmd) })
	if err != nil {
		return nil, err
	}
	if notify != nil {
		notify(p.info)
	}
	if stdin == nil {
		return p, nil
	}
	// As under Run, input that the command leaves unread is no error.
	if err := p.input(ctx, stdin, driver.InputRequest{Close: !keepOpen, Once: true}); err != nil && !errors.Is(err, ErrFinished) {
		_ = p.Kill(context.WithoutCancel(ctx)) // it must not take half its input for the whole
		return nil, err
	}
	return p, nil
}

// Processes lists running commands and finished detached ones, oldest first.
func (s *Sandbox) Processes(ctx context.Context) ([]ProcessInfo, error) {
	return s.get(ctx, "list processes", func() ([]ProcessInfo, error) { return s.conn.driver.Processes(ctx) })
}

// Prune forgets the detached processes that ended at least age ago, with their
// logs: at most [PruneLimit] of them. It reports what it kept and why. The
// sandbox does the same by itself after a day.
func (s *Sandbox) Prune(ctx context.Context, age time.Duration) (PruneReport, error) {
	req := driver.SweepRequest{Age: age, Limit: PruneLimit}
	return s.get(ctx, "prune", func() (PruneReport, error) { return s.conn.driver.Sweep(ctx, req) })
}

// Process returns a handle on the process with that ID or name, which any
// program may have started.
func (s *Sandbox) Process(ctx context.Context, id string) (*Process, error) {
	return s.handle(ctx, "find process", func() (ProcessInfo, error) {
		return s.conn.driver.Control(ctx, driver.Control{Process: id, Op: driver.ControlInspect})
	})
}

func (s *Sandbox) handle(ctx context.Context, op string, find func() (ProcessInfo, error)) (*Process, error) {
	info, err := s.get(ctx, op, find)
	if err != nil {
		return nil, err
	}
	return &Process{sandbox: s, info: info, writer: rand.Text()}, nil
}

// AttachOptions selects what [Sandbox.Attach] reads.
type AttachOptions struct {
	// Offset is the first byte wanted: 0, or the End of the last chunk handled.
	Offset int64
	// Follow reads until the process ends, rather than to the log's present end.
	Follow bool
}

// Attach passes each byte of a detached process's log to fn once, in order, and
// returns the state of the process when it stopped reading. Bytes that the log
// no longer holds come as a chunk with a Gap. Ending ctx leaves the process running.
func (s *Sandbox) Attach(ctx context.Context, id string, opts AttachOptions, fn func(Chunk) error) (ProcessInfo, error) {
	req := driver.AttachRequest{Process: id, Offset: opts.Offset, Follow: opts.Follow}
	return s.get(ctx, "attach", func() (ProcessInfo, error) { return s.conn.driver.Attach(ctx, req, fn) })
}

// ID returns the name by which any program finds the process.
func (p *Process) ID() string { return p.info.ID }

// Info describes the process as it was when the handle was made.
func (p *Process) Info() ProcessInfo { return p.info }

// Attach is [Sandbox.Attach] for p.
func (p *Process) Attach(ctx context.Context, opts AttachOptions, fn func(Chunk) error) (ProcessInfo, error) {
	return p.sandbox.Attach(ctx, p.info.ID, opts, fn)
}

// Wait waits for the process to end. For a foreground command it returns what
// Run would; a detached one's output stays in its log. Ending ctx only ends the wait.
func (p *Process) Wait(ctx context.Context) (Result, error) {
	unknown := Result{ExitCode: -1}
	if p.done != nil {
		select {
		case <-p.done:
			return p.result, p.err
		case <-ctx.Done():
			return unknown, wrap("wait", ctx.Err())
		}
	}
	req := driver.AttachRequest{Process: p.info.ID, Follow: true, NoOutput: true}
	info, err := p.sandbox.get(ctx, "wait", func() (ProcessInfo, error) {
		return p.sandbox.conn.driver.Attach(ctx, req, func(Chunk) error { return nil })
	})
	switch {
	case err != nil:
		return unknown, err
	case info.TimedOut:
		return Result{Exit: info.Exit}, wrap("wait", ErrTimeout)
	}
	return Result{Exit: info.Exit}, nil
}

// Signal sends sig to the process and its group.
func (p *Process) Signal(ctx context.Context, sig Signal) error {
	return p.control(ctx, "signal", driver.Control{Op: driver.ControlSignal, Signal: sig})
}

// Kill ends the process and every descendant: TERM, a short grace, then KILL.
// What a finished command left behind is reached only if it was detached.
func (p *Process) Kill(ctx context.Context) error {
	return p.control(ctx, "kill", driver.Control{Op: driver.ControlKill})
}

// Resize sets the size of the process's terminal.
func (p *Process) Resize(ctx context.Context, size TTYSize) error {
	return p.control(ctx, "resize", driver.Control{Op: driver.ControlResize, Size: size})
}

// Restart ends a detached process, if it still runs, and runs its command again
// under the same ID. The log goes on. One that was given Stdin cannot restart.
func (p *Process) Restart(ctx context.Context) error {
	return p.control(ctx, "restart", driver.Control{Op: driver.ControlRestart})
}

func (p *Process) control(ctx context.Context, op string, req driver.Control) error {
	req.Process = p.info.ID
	return p.sandbox.do(ctx, op, func() error {
		_, err := p.sandbox.conn.driver.Control(ctx, req)
		if p.done != nil && errors.Is(err, ErrNoProcess) {
			// A foreground command is forgotten as soon as it ends.
			return driver.Errorf(ErrFinished, "process %s has finished", p.info.ID)
		}
		return err
	})
}

// Input copies r to a process that was detached with OpenStdin or TTY, and
// leaves its input open. The first call takes the input over: handles that fed
// it before get [ErrFenced] from then on.
func (p *Process) Input(ctx context.Context, r io.Reader) error {
	return p.input(ctx, r, driver.InputRequest{})
}

// CloseInput ends a detached process's input.
func (p *Process) CloseInput(ctx context.Context) error {
	return p.input(ctx, strings.NewReader(""), driver.InputRequest{Close: true})
}

func (p *Process) input(ctx context.Context, r io.Reader, req driver.InputRequest) error {
	req.Process, req.Writer = p.info.ID, p.writer
	return p.sandbox.do(ctx, "input", func() error { return p.sandbox.conn.driver.Input(ctx, req, r) })
}
