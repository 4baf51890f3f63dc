package mock

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
)

// A process is a command whose reply is under way.
type process struct {
	info driver.ProcessInfo
	end  context.CancelCauseFunc
	done chan struct{} // closed once info is final
}

// signalled is why a command that was sent a signal ends.
type signalled driver.Signal

func (s signalled) Error() string { return driver.Signal(s).String() }

// Run implements [driver.Commands].
func (c *conn) Run(ctx context.Context, cmd driver.Cmd) (driver.Exit, error) {
	exit := driver.Exit{ExitCode: -1}
	if cmd.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, cmd.Timeout, ending{driver.Errorf(driver.ErrTimeout, "the command timed out after %v", cmd.Timeout)})
		defer cancel()
	}
	call := &Call{Op: OpRun, Cmd: cmd}
	call.Cmd.Args, call.Cmd.Env = slices.Clone(cmd.Args), maps.Clone(cmd.Env)
	call.Cmd.Stdin, call.Cmd.Stdout, call.Cmd.Stderr, call.Cmd.Started = nil, nil, nil, nil
	err := c.call(ctx, call, func(ctx context.Context) error {
		err := c.files(ctx, cmd.User, func(v view) error { return v.enter(cmp.Or(cmd.Dir, ".")) })
		if err != nil {
			return err
		}
		steps, err := c.m.answer(cmd)
		if err != nil {
			return err
		}
		exit, err = c.play(ctx, cmd, call, steps)
		return err
	})
	return exit, err
}

func (c *conn) play(ctx context.Context, cmd driver.Cmd, call *Call, steps []Step) (driver.Exit, error) {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	p := c.register(cmd, end)
	if cmd.Started != nil {
		cmd.Started(p.info)
	}

	command := &Command{Cmd: cmd, Sandbox: c.unrecorded().As(cmd.User)}
	command.Stdout, command.Stderr = cmp.Or(cmd.Stdout, io.Discard), cmp.Or(cmd.Stderr, io.Discard)
	if cmd.TTY {
		command.Stderr = command.Stdout
	}
	stdin := cmp.Or[io.Reader](cmd.Stdin, strings.NewReader(""))
	command.Stdin = io.TeeReader(interruptible{ctx, stdin}, stdinRecord{c.m, call})
	var err error
	for i := 0; i < len(steps) && err == nil; i++ {
		err = ctx.Err()
		if err == nil {
			err = steps[i](ctx, command)
		}
	}

	exit := command.Exit
	if sig, ok := errors.AsType[signalled](context.Cause(ctx)); ok {
		exit, err = diedBy(driver.Signal(sig)), nil
	} else if err != nil && ctx.Err() != nil && !errors.Is(context.Cause(ctx), driver.ErrLost) {
		exit = diedBy(driver.SIGTERM)
	} else if err != nil {
		exit = driver.Exit{ExitCode: -1}
	}
	exit.Duration = cmp.Or(exit.Duration, time.Since(p.info.Started))

	c.m.mu.Lock()
	defer c.m.mu.Unlock()
	p.info.Running, p.info.Exit = false, exit
	c.box.processes = slices.DeleteFunc(c.box.processes, func(q *process) bool { return q == p })
	close(p.done)
	return exit, err
}

func (c *conn) register(cmd driver.Cmd, end context.CancelCauseFunc) *process {
	c.m.mu.Lock()
	defer c.m.mu.Unlock()
	c.m.started++
	p := &process{end: end, done: make(chan struct{}), info: driver.ProcessInfo{
		ID: "p" + strconv.Itoa(c.m.started), PID: c.m.started + 1, Command: Line(cmd), TTY: cmd.TTY, Started: time.Now(), Running: true,
	}}
	c.box.processes = append(c.box.processes, p)
	return p
}

// Processes implements [driver.Processes].
func (c *conn) Processes(ctx context.Context) (list []driver.ProcessInfo, err error) {
	err = c.call(ctx, &Call{Op: OpProcesses}, func(context.Context) error {
		c.m.mu.Lock()
		defer c.m.mu.Unlock()
		for _, p := range c.box.processes {
			list = append(list, p.info)
		}
		return nil
	})
	return list, err
}

// Control implements [driver.Processes]. A scripted command handles no signal,
// so any but those that stop and continue ends it.
func (c *conn) Control(ctx context.Context, req driver.Control) (info driver.ProcessInfo, err error) {
	err = c.call(ctx, &Call{Op: OpControl}, func(ctx context.Context) error {
		var p *process
		c.m.mu.Lock()
		if i := slices.IndexFunc(c.box.processes, func(p *process) bool { return p.info.ID == req.Process }); i >= 0 {
			p = c.box.processes[i]
			info = p.info
		}
		c.m.mu.Unlock()
		switch {
		case p == nil:
			return driver.Errorf(driver.ErrNoProcess, "there is no process %q", req.Process)
		case req.Op == driver.ControlInspect:
			return nil
		case req.Op == driver.ControlResize, req.Op == driver.ControlRestart, req.Signal == driver.SIGSTOP, req.Signal == driver.SIGCONT:
			return driver.Errorf(errors.ErrUnsupported, "a scripted command can only be ended")
		}
		p.end(signalled(cmp.Or(req.Signal, driver.SIGTERM)))
		select {
		case <-p.done:
			info = p.info
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	return info, err
}

// unrecorded returns the sandbox as a reply's steps see it.
func (c *conn) unrecorded() *sandbox.Sandbox {
	inner := *c
	inner.quiet = true
	sb, _ := sandbox.NewProvider(opened{conn: &inner}).Open(context.Background(), c.info.Name) // opened never fails
	return sb
}

// opened is a provider of one connection that exists.
type opened struct {
	driver.Provider
	conn *conn
}

func (o opened) Open(context.Context, string, []driver.Mount) (driver.Sandbox, error) {
	return o.conn, nil
}

// interruptible abandons a blocked Read when its context ends.
type interruptible struct {
	ctx context.Context
	r   io.Reader
}

func (i interruptible) Read(p []byte) (int, error) {
	if i.ctx.Err() != nil {
		return 0, i.ctx.Err()
	}
	var (
		buf  = make([]byte, min(len(p), 256<<10)) // an abandoned Read must not write to p
		done = make(chan struct{})
		n    int
		err  error
	)
	go func() {
		defer close(done)
		n, err = i.r.Read(buf)
	}()
	select {
	case <-done:
		return copy(p, buf[:n]), err
	case <-i.ctx.Done():
		return 0, i.ctx.Err()
	}
}

type stdinRecord struct {
	m    *Mock
	call *Call
}

func (s stdinRecord) Write(p []byte) (int, error) {
	s.m.mu.Lock()
	defer s.m.mu.Unlock()
	s.call.Stdin = append(s.call.Stdin, p...)
	return len(p), nil
}
