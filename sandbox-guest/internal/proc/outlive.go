//go:build linux

package proc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// A relay passes a command's output to its caller, at the caller's pace, until
// the caller leaves. The log gets what the caller does not, and all once it is wanted.
type relay struct {
	log  *outputLog
	fail context.CancelCauseFunc
	// mu is held for reading across each write to the caller.
	mu   sync.RWMutex
	left bool
}

type relayWriter struct {
	*relay
	caller io.Writer
	stderr bool
}

func (w relayWriter) Write(p []byte) (int, error) {
	w.mu.RLock()
	defer w.mu.RUnlock()
	logged := w.left || w.log.wanted.Load()
	if logged {
		w.log.append(p, w.stderr)
	}
	if w.left {
		return len(p), nil
	}
	if _, err := w.caller.Write(p); err != nil {
		if w.fail(err); !logged {
			w.log.append(p, w.stderr)
		}
	}
	return len(p), nil
}

func (w relayWriter) ReadFrom(r io.Reader) (int64, error) { return copyPooled(w, r) }

func (r *relay) leave() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.left = true
}

// outlive runs a command that has [driver.Cmd.Outlive].
func (r *Runner) outlive(ctx context.Context, cmd driver.Cmd) (driver.Exit, error) {
	p, err := r.startOutliving(cmd)
	if err != nil {
		return driver.Exit{ExitCode: -1}, err
	}
	if cmd.Started != nil {
		cmd.Started(p.info())
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	to := &relay{log: p.log, fail: fail}
	defer to.leave()
	p.mu.Lock()
	c, finished := p.child, p.finished
	p.mu.Unlock()
	r.record(p, c, finished, relayWriter{to, cmd.Stdout, false}, relayWriter{to, cmd.Stderr, true})
	select {
	case <-finished:
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return driver.Exit{ExitCode: -1}, context.Cause(ctx)
	}
	p.mu.Lock()
	exit, timedOut := p.exit, p.timedOut
	p.mu.Unlock()
	// With nobody else to tell of its end, it is forgotten as any foreground command is.
	if !p.log.wanted.Load() && !p.info().Running {
		r.table.remove(p)
	}
	if timedOut {
		return exit, fmt.Errorf("%w after %v", driver.ErrTimeout, cmd.Timeout)
	}
	return exit, nil
}

func (r *Runner) startOutliving(cmd driver.Cmd) (*process, error) {
	t := &r.table
	t.detachMu.Lock()
	defer t.detachMu.Unlock()
	if err := errors.Join(t.checkName(cmd.Name, nil), t.makeRoom("")); err != nil {
		return nil, err
	}
	c, err := r.start(cmd, cmd.OpenStdin)
	if err != nil {
		return nil, err
	}
	cmd.Stdout, cmd.Stderr, cmd.Started = nil, nil, nil // the process outlasts them
	p := newProcess(cmd, c)
	p.log = lazyLog(r.cfg.TempDir, cmd.MaxOutput)
	t.add(p)
	return p, nil
}
