package wire

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// runRequest says which of a Cmd's streams and callbacks the client has.
type runRequest struct {
	Cmd            driver.Cmd
	Stdin, Started bool
}

// timeoutSlack is how long after a command's timeout the client stops relying
// on the guest to enforce it.
const timeoutSlack = 15 * time.Second

// Run implements [driver.Commands].
func (c *Client) Run(ctx context.Context, cmd driver.Cmd) (driver.Exit, error) {
	exit := driver.Exit{ExitCode: -1}
	r, err := c.start(ctx, opRun, &runRequest{cmd, cmd.Stdin != nil, cmd.Started != nil}, &exit)
	if err != nil {
		return exit, err
	}
	if cmd.Stdin != nil {
		r.upload(cmd.Stdin, false)
	}
	overdue := cmd.Timeout + timeoutSlack + c.hello.Grace
	watchdog := newWatchdog(cmd.Timeout > 0 && overdue > 0, overdue, func() {
		r.abort(fmt.Errorf("%w after %v, and the guest does not answer", driver.ErrTimeout, cmd.Timeout))
	})
	defer watchdog.stop()
	err = r.each(func(kind byte, payload []byte) error {
		if kind == kindData || kind == kindStderr {
			w := cmd.Stdout
			if kind == kindStderr {
				w = cmd.Stderr
			}
			return watchdog.excuse(func() error { return writeTo(w, payload) })
		}
		info, err := decodeValue[driver.ProcessInfo](kind, payload)
		if started := cmd.Started; err == nil && started != nil {
			cmd.Started = nil
			started(info)
		}
		return err
	})
	return exit, err
}

func writeTo(w io.Writer, p []byte) (err error) {
	if w != nil {
		_, err = writeAll(w, p)
	}
	return err
}

// A watchdog fires after a time that does not count what a slow writer takes,
// since output that is being delivered is not the guest's delay. A nil one never fires.
type watchdog struct {
	timer *time.Timer
	due   time.Time
}

func newWatchdog(on bool, after time.Duration, fire func()) *watchdog {
	if !on {
		return nil
	}
	return &watchdog{time.AfterFunc(after, fire), time.Now().Add(after)}
}

func (w *watchdog) excuse(fn func() error) error {
	if w == nil || !w.timer.Stop() {
		return fn()
	}
	left := time.Until(w.due)
	err := fn()
	w.due = time.Now().Add(left)
	w.timer.Reset(left)
	return err
}

func (w *watchdog) stop() {
	if w != nil {
		w.timer.Stop()
	}
}

// Detach implements [driver.Processes].
func (c *Client) Detach(ctx context.Context, cmd driver.Cmd) (driver.ProcessInfo, error) {
	return unary[driver.ProcessInfo](ctx, c, opDetach, &cmd)
}

// Processes implements [driver.Processes].
func (c *Client) Processes(ctx context.Context) ([]driver.ProcessInfo, error) {
	return unary[[]driver.ProcessInfo](ctx, c, opProcesses, &none{})
}

// Attach implements [driver.Processes].
func (c *Client) Attach(ctx context.Context, req driver.AttachRequest, fn func(driver.Chunk) error) (info driver.ProcessInfo, err error) {
	r, err := c.start(ctx, opAttach, &req, &info)
	if err == nil {
		err = r.each(values(fn))
	}
	return info, err
}

// Input implements [driver.Processes].
func (c *Client) Input(ctx context.Context, req driver.InputRequest, body io.Reader) error {
	return c.send(ctx, opInput, &req, body)
}

// Control implements [driver.Processes].
func (c *Client) Control(ctx context.Context, req driver.Control) (driver.ProcessInfo, error) {
	return unary[driver.ProcessInfo](ctx, c, opControl, &req)
}

// Sweep implements [driver.Processes].
func (c *Client) Sweep(ctx context.Context, req driver.SweepRequest) (driver.PruneReport, error) {
	return unary[driver.PruneReport](ctx, c, opSweep, &req)
}

// ReadFile implements [driver.Files].
func (c *Client) ReadFile(ctx context.Context, req driver.ReadRequest, w io.Writer) error {
	if c.socket != nil {
		// The running guest of a kept sandbox may be older than the operation.
		if err := c.readFile(ctx, opBorrowFile, req, w); err == nil || err.Error() != unknown(opBorrowFile).Error() {
			return err
		}
	}
	return c.readFile(ctx, opReadFile, req, w)
}

func (c *Client) readFile(ctx context.Context, op byte, req driver.ReadRequest, w io.Writer) error {
	r, err := c.start(ctx, op, &req, &none{})
	if err != nil {
		return err
	}
	// A loan stands for all of the bytes, so only one can come, and before any of them.
	left, mayLend, borrowed := req.Length, op == opBorrowFile, false
	return r.each(func(kind byte, payload []byte) (err error) {
		switch {
		case borrowed:
			return errOutOfTurn
		case kind == kindData:
			mayLend = false
			if left -= int64(len(payload)); req.Length >= 0 && left < 0 {
				return errOutOfTurn
			}
			return writeTo(w, payload)
		case kind == kindLoan && mayLend:
			mayLend = false
			borrowed, err = r.borrow(payload, req, w)
			return err
		}
		size, err := decodeValue[int64](kind, payload)
		if hinter, ok := w.(driver.SizeHinter); ok && err == nil {
			return hinter.Expect(size)
		}
		return err
	})
}

// WriteFile implements [driver.Files].
func (c *Client) WriteFile(ctx context.Context, req driver.WriteRequest, body io.Reader) error {
	return c.send(ctx, opWriteFile, &req, body)
}

func (c *Client) send(ctx context.Context, op byte, args any, body io.Reader) error {
	r, err := c.start(ctx, op, args, &none{})
	if err != nil {
		return err
	}
	r.upload(body, true)
	return r.finish(nil)
}

// Stat implements [driver.Files].
func (c *Client) Stat(ctx context.Context, req driver.StatRequest) (driver.FileInfo, error) {
	return unary[driver.FileInfo](ctx, c, opStat, &req)
}

// ReadDir implements [driver.Files].
func (c *Client) ReadDir(ctx context.Context, dir driver.Path) ([]driver.FileInfo, error) {
	return unary[[]driver.FileInfo](ctx, c, opReadDir, &dir)
}

// Change implements [driver.Files].
func (c *Client) Change(ctx context.Context, req driver.Change) error {
	_, err := unary[none](ctx, c, opChange, &req)
	return err
}

// ReadTree implements [driver.Files].
func (c *Client) ReadTree(ctx context.Context, dir driver.Path, visit tree.Visitor) error {
	return c.fetchTree(ctx, opReadTree, &dir, visit)
}

func (c *Client) fetchTree(ctx context.Context, op byte, args any, visit tree.Visitor) error {
	r, err := c.start(ctx, op, args, &none{})
	if err != nil {
		return err
	}
	local := receiveTree(r.next)(visit)
	if err = r.finish(local); err == nil && local != nil {
		return r.broken(errOutOfTurn) // success, with the tree cut short
	}
	return err
}

// WriteTree implements [driver.Files].
func (c *Client) WriteTree(ctx context.Context, req driver.TreeRequest, src tree.Source) error {
	r, err := c.start(ctx, opWriteTree, &req, &none{})
	if err != nil {
		return err
	}
	if err := r.sendTree(src); err != nil {
		r.abort(err) // a no-op if it was the stream that failed
	}
	return r.finish(nil)
}

// Glob implements [driver.Search].
func (c *Client) Glob(ctx context.Context, req driver.GlobRequest) (driver.GlobResult, error) {
	return unary[driver.GlobResult](ctx, c, opGlob, &req)
}

// Grep implements [driver.Search].
func (c *Client) Grep(ctx context.Context, req driver.GrepRequest) (driver.GrepResult, error) {
	return unary[driver.GrepResult](ctx, c, opGrep, &req)
}

// Watch implements [driver.Search].
func (c *Client) Watch(ctx context.Context, req driver.WatchRequest, fn func(driver.Event) error) error {
	r, err := c.start(ctx, opWatch, &req, &none{})
	if err != nil {
		return err
	}
	return r.each(values(fn))
}

var errNoValue = errors.New("the guest ended the call with no answer")
