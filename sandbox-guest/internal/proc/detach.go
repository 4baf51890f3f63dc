//go:build linux

package proc

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// Detach implements [driver.Processes].
func (r *Runner) Detach(ctx context.Context, cmd driver.Cmd) (driver.ProcessInfo, error) {
	t := &r.table
	t.detachMu.Lock()
	defer t.detachMu.Unlock()
	if k := t.keys[cmd.Key]; k.process != nil {
		return k.process.info(), nil
	} else if k.last != nil {
		return *k.last, nil
	}
	if err := errors.Join(ctx.Err(), t.checkName(cmd.Name, nil), t.makeRoom(cmd.Key)); err != nil {
		return driver.ProcessInfo{}, err
	}
	log, err := newLog(r.cfg.TempDir, cmd.MaxOutput)
	if err != nil {
		return driver.ProcessInfo{}, err
	}
	c, err := r.start(cmd, cmd.OpenStdin)
	if err != nil {
		log.close()
		return driver.ProcessInfo{}, err
	}
	p := newProcess(cmd, c)
	p.log = log
	if t.add(p); cmd.Key != "" {
		if t.keys == nil {
			t.keys = map[string]keyed{}
		}
		t.keys[cmd.Key] = keyed{process: p}
	}
	info := p.info()
	r.record(p, c, p.finished, p.log.writers()...)
	return info, nil
}

func (t *table) checkName(name string, self *process) error {
	if p, err := t.find(name); err == nil && p != self && p.info().Running {
		return driver.Errorf(fs.ErrExist, "process %s is running under the name %q: kill or restart it, or use another name", p.id, name)
	}
	return nil
}

func (t *table) makeRoom(key string) error {
	if key != "" && len(t.keys) >= maxKeys {
		return driver.Errorf(driver.ErrNoCapacity, "this sandbox has used %d keys, which is the most", maxKeys)
	}
	detached := slices.DeleteFunc(t.all(), func(p *process) bool { return p.log == nil })
	if len(detached) >= maxDetached && len(t.sweep(driver.SweepRequest{Limit: 1}).Removed) == 0 {
		return driver.Errorf(driver.ErrNoCapacity, "%d detached processes are running, which is the most: kill some", maxDetached)
	}
	return nil
}

// record logs one run of p in the background.
func (r *Runner) record(p *process, c *child, finished chan struct{}, sinks ...io.Writer) {
	r.cfg.Busy(1)
	go func() {
		defer r.cfg.Busy(-1)
		ctx, stop := context.WithCancelCause(context.Background())
		defer stop(nil)
		exit, err := r.supervise(ctx, stop, c, p.cmd.Timeout, sinks...)
		p.mu.Lock()
		p.exit, p.timedOut = exit, errors.Is(err, driver.ErrTimeout)
		close(finished)
		p.mu.Unlock()
		r.sweeper.Do(func() { go r.sweepOld() })
	}()
}

func (r *Runner) sweepOld() {
	for range time.Tick(time.Hour) {
		_, _ = r.Sweep(context.Background(), driver.SweepRequest{Age: keepLogs, Limit: maxDetached})
	}
}

func (t *table) findDetached(ref string) (*process, error) {
	p, err := t.find(ref)
	if err == nil && p.log == nil {
		return nil, driver.Errorf(fs.ErrInvalid, "process %s is not detached: its streams belong to the program that started it", p.id)
	}
	return p, err
}

// Attach implements [driver.Processes].
func (r *Runner) Attach(ctx context.Context, req driver.AttachRequest, fn func(driver.Chunk) error) (driver.ProcessInfo, error) {
	p, err := r.table.findDetached(req.Process)
	if err != nil {
		return driver.ProcessInfo{}, err
	}
	p.log.wanted.Store(true)
	info, changed := p.state()
	if req.Offset < 0 || req.Offset > info.LogEnd {
		return info, driver.Errorf(driver.ErrBadOffset, "offset %d is outside the log of process %s, which ends at %d", req.Offset, p.id, info.LogEnd)
	}
	buf := make([]byte, 128<<10)
	for offset := req.Offset; ; info, changed = p.state() {
		for !req.NoOutput && offset < info.LogEnd {
			chunk := p.log.read(offset, info.LogEnd, buf)
			if err := errors.Join(ctx.Err(), fn(chunk)); err != nil {
				return info, err
			}
			offset = chunk.End()
		}
		if !req.Follow || !info.Running {
			return info, nil
		}
		var grown <-chan struct{}
		if !req.NoOutput {
			grown = p.log.grown(offset)
		}
		select {
		case <-grown:
		case <-changed:
		case <-ctx.Done():
			return info, ctx.Err()
		}
	}
}

// Control implements [driver.Processes].
func (r *Runner) Control(ctx context.Context, req driver.Control) (driver.ProcessInfo, error) {
	find := r.table.find
	if req.Op == driver.ControlRestart {
		find = r.table.findDetached
	}
	p, err := find(req.Process)
	if err != nil {
		return driver.ProcessInfo{}, err
	}
	if req.Op == driver.ControlDescribe {
		info := p.info()
		info.Invocation = driver.Invocation{Args: p.cmd.Args, Script: p.cmd.Script, Dir: p.cmd.Dir, Env: p.cmd.Env}
		return info, nil
	}
	if req.Op != driver.ControlInspect {
		p.controlMu.Lock()
		defer p.controlMu.Unlock()
		err = r.control(ctx, p, req)
	}
	return p.info(), err
}

func (r *Runner) control(ctx context.Context, p *process, req driver.Control) error {
	switch c, finished := p.current(); {
	case req.Op == driver.ControlRestart:
		return r.restart(p)
	case req.Op == driver.ControlKill:
		found := c.end()
		if p.log != nil {
			select {
			case <-finished:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		if found {
			return nil
		}
	case !c.running():
	case req.Op == driver.ControlSignal:
		if req.Signal == driver.SIGKILL {
			c.killed.Store(true)
		}
		switch err := unix.Kill(-c.pid, unix.Signal(req.Signal)); err {
		case unix.EINVAL:
			return driver.Errorf(fs.ErrInvalid, "there is no %v", req.Signal)
		case unix.ESRCH:
		default:
			return err
		}
	case req.Op != driver.ControlResize:
		return driver.Errorf(fs.ErrInvalid, "unknown control %d", req.Op)
	case !c.tty:
		return driver.Errorf(fs.ErrInvalid, "process %s has no terminal: start it with TTY", p.id)
	case resize(c.input, req.Size) == nil:
		return nil
	}
	return p.finishedError()
}

func (p *process) finishedError() error {
	return driver.Errorf(driver.ErrFinished, "process %s has already finished", p.id)
}

func (r *Runner) restart(p *process) error {
	if p.fedOnce.Load() {
		return driver.Errorf(fs.ErrInvalid, "process %s was given Stdin, which cannot be repeated: start it anew", p.id)
	}
	t := &r.table
	restarted := make(chan struct{})
	t.detachMu.Lock()
	_, err := t.find(p.id) // a sweep may have taken it
	if err = errors.Join(err, t.checkName(p.cmd.Name, p)); err == nil {
		p.mu.Lock()
		p.restarting = restarted
		p.mu.Unlock()
	}
	t.detachMu.Unlock()
	if err != nil {
		return err
	}
	old, finished := p.current()
	old.end()
	<-finished
	c, err := r.start(p.cmd, p.cmd.OpenStdin)
	p.mu.Lock()
	defer p.mu.Unlock()
	if err == nil {
		p.child, p.finished = c, make(chan struct{})
		r.record(p, c, p.finished, p.log.writers()...)
	}
	p.restarting = nil
	close(restarted)
	return err
}
