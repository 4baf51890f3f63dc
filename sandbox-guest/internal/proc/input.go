//go:build linux

package proc

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"sync"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// An inputGate lets one writer at a time feed a detached process.
type inputGate struct {
	// writeMu is held across each write, so that two never mix.
	writeMu sync.Mutex

	mu     sync.Mutex
	writer string
	fenced map[string]bool
	// term ends when the writer is replaced.
	term context.Context
	end  context.CancelFunc
}

// enter makes writer the one, and returns a context that ends when it no longer is.
func (g *inputGate) enter(writer string) (context.Context, bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.fenced[writer]:
		return nil, false
	case g.term == nil:
		g.fenced = map[string]bool{}
	case g.writer == writer:
		return g.term, true
	default:
		g.fenced[g.writer] = true
		g.end()
	}
	g.writer = writer
	g.term, g.end = context.WithCancel(context.Background())
	return g.term, true
}

// A gatedWriter writes to a child until the call or the writer's term ends.
type gatedWriter struct {
	call, term context.Context
	gate       *inputGate
	child      *child
}

func (w gatedWriter) Write(p []byte) (n int, err error) {
	err = w.do(func() error {
		n, err = w.child.Write(p)
		return err
	})
	return n, err
}

func (w gatedWriter) do(write func() error) error {
	w.gate.writeMu.Lock()
	defer w.gate.writeMu.Unlock()
	if err := errors.Join(w.call.Err(), w.term.Err()); err != nil {
		return err
	}
	// A deadline frees a write that is stuck on a full pipe.
	for _, ctx := range []context.Context{w.call, w.term} {
		interrupted := make(chan struct{})
		stop := context.AfterFunc(ctx, func() {
			_ = w.child.input.SetWriteDeadline(time.Unix(1, 0))
			close(interrupted)
		})
		defer func() {
			if !stop() {
				<-interrupted
				_ = w.child.input.SetWriteDeadline(time.Time{})
			}
		}()
	}
	return write()
}

// Input implements [driver.Processes].
func (r *Runner) Input(ctx context.Context, req driver.InputRequest, src io.Reader) error {
	p, err := r.table.findDetached(req.Process)
	if err != nil {
		return err
	}
	if req.Once {
		p.fedOnce.Store(true)
	}
	c, _ := p.current()
	if !c.running() {
		return p.finishedError()
	}
	if c.input == nil {
		return driver.Errorf(fs.ErrInvalid, "process %s takes no input: start it with OpenStdin", p.id)
	}
	fenced := driver.Errorf(driver.ErrFenced, "another caller has taken over the input of process %s", p.id)
	term, ok := p.input.enter(req.Writer)
	if !ok {
		return fenced
	}
	// The copy may be waiting for src, and the caller should not.
	copied := make(chan error, 1)
	go func() {
		w := gatedWriter{ctx, term, &p.input, c}
		_, err := io.Copy(w, src)
		if err == nil && req.Close {
			err = w.do(func() error {
				c.closeInput()
				return nil
			})
		}
		copied <- err
	}()
	select {
	case err = <-copied:
	case <-term.Done():
		return fenced
	case <-c.exited:
		select {
		case err = <-copied:
		case <-time.After(exitSlack):
			err = errUnread
		}
	}
	switch {
	case err != nil && term.Err() != nil:
		return fenced
	case errors.Is(err, errUnread):
		return driver.Errorf(driver.ErrFinished, "process %s has finished or closed its input", p.id)
	}
	return err
}

// exitSlack lets an input whose last bytes made the process exit end in success.
const exitSlack = time.Second
