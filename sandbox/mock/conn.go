package mock

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// A conn is one connection to a box. It ends when it is closed or the box stops.
type conn struct {
	driver.Unsupported
	m     *Mock
	box   *box
	info  driver.Info
	owner bool // whether Close destroys the box
	quiet bool // whether calls go unrecorded

	life context.Context
	end  context.CancelCauseFunc
}

func (b *box) connect(owner bool) *conn {
	c := &conn{m: b.m, box: b, info: b.describe(), owner: owner}
	c.life, c.end = context.WithCancelCause(b.life)
	b.lastCall = time.Now()
	return c
}

// call records a call into the sandbox and runs fn, under a context that also
// ends with the connection.
func (c *conn) call(ctx context.Context, call *Call, fn func(context.Context) error) error {
	if c.quiet {
		return fn(ctx)
	}
	inner, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(c.life, func() { cancel(context.Cause(c.life)) })()

	call.Sandbox = c.info.Name
	err := c.m.record(inner, call)
	if err == nil {
		err = c.begin()
	}
	if err == nil {
		defer c.finish()
		err = fn(inner)
	}
	if inner.Err() != nil && errors.Is(err, inner.Err()) {
		return reason(inner)
	}
	return err
}

// An ending is a cause of the mock's own for which a call's context ends.
type ending struct{ error }

func (e ending) Unwrap() error { return e.error }

// reason is the error of a call whose context has ended.
func reason(ctx context.Context) error {
	if e, ok := errors.AsType[ending](context.Cause(ctx)); ok {
		return e
	}
	return ctx.Err()
}

func (c *conn) ended() error {
	if c.life.Err() != nil {
		return driver.Errorf(driver.ErrUnavailable, "the sandbox %q has ended", c.info.Name)
	}
	return nil
}

func (c *conn) begin() error {
	c.m.mu.Lock()
	defer c.m.mu.Unlock()
	if err := c.ended(); err != nil {
		return err
	}
	if c.box.info.State == driver.StatePaused {
		return driver.Errorf(driver.ErrUnavailable, "the sandbox %q is paused: resume it", c.info.Name)
	}
	c.box.busy++
	return nil
}

func (c *conn) finish() {
	c.m.mu.Lock()
	defer c.m.mu.Unlock()
	c.box.busy--
	c.box.lastCall = time.Now()
}

// Info implements [driver.Lifetime].
func (c *conn) Info() driver.Info { return c.info }

// Pause implements [driver.Lifetime].
func (c *conn) Pause(ctx context.Context) error { return c.setState(ctx, OpPause, driver.StatePaused) }

// Resume implements [driver.Lifetime].
func (c *conn) Resume(ctx context.Context) error {
	return c.setState(ctx, OpResume, driver.StateRunning)
}

func (c *conn) setState(ctx context.Context, op Op, state driver.State) error {
	return c.m.locked(ctx, Call{Op: op, Sandbox: c.info.Name}, func() error {
		err := c.ended()
		if err == nil {
			c.box.info.State = state
		}
		return err
	})
}

var errClosed = ending{driver.Errorf(fs.ErrClosed, "the sandbox was closed")}

// Destroy implements [driver.Lifetime].
func (c *conn) Destroy(ctx context.Context) error {
	return c.m.locked(ctx, Call{Op: OpDestroy, Sandbox: c.info.Name}, func() error {
		c.end(errClosed)
		c.box.destroy()
		return nil
	})
}

// Close implements [driver.Lifetime].
func (c *conn) Close() error {
	return c.m.locked(context.Background(), Call{Op: OpClose, Sandbox: c.info.Name}, func() error {
		c.end(errClosed)
		if c.owner {
			c.box.destroy()
		}
		return nil
	})
}
