package fault

import (
	"context"
	"errors"
	"io"
	"reflect"

	"github.com/sandseam/sandseam/sandbox-mock/internal/call"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

var errCut = driver.Errorf(driver.ErrLost, "injected fault: the connection was cut during the call")

// cut fails one of the call's streams, on which a driver ends a command and
// drops a half-written file.
func cut(ctx context.Context, c *call.Call, after int64) error {
	left := budget(after)
	switch out, src := c.Out, c.Tree; {
	case out != nil:
		c.Out = func(v any) error { return left.pass(v, out) }
	case c.In != nil:
		c.In = cutReader{c.In, &left}
	case src != nil:
		c.Tree = func(visit tree.Visitor) error {
			return src(func(e tree.Entry, content io.Reader) error { return visit(e, cutReader{content, &left}) })
		}
	}
	err := c.Next(ctx)
	if closer, ok := takeResult(c).(io.Closer); ok && err == nil {
		return errors.Join(errCut, closer.Close())
	}
	if ctx.Err() != nil {
		return errors.Join(errCut, ctx.Err())
	}
	return errCut
}

// takeResult returns the result, and leaves that of a call whose fate is unknown.
func takeResult(c *call.Call) any {
	switch result := c.Result.(type) {
	case nil:
		return nil
	case *call.Opened:
		return result
	case *driver.Exit:
		*result = driver.Exit{ExitCode: -1}
		return nil
	}
	result := reflect.ValueOf(c.Result).Elem()
	defer result.SetZero()
	return result.Interface()
}

// A budget is the number of bytes that may still pass.
type budget int64

// take returns how many of n bytes pass, and errCut if that is not all.
func (b *budget) take(n int) (int, error) {
	passed := min(int64(n), int64(*b))
	if *b -= budget(passed); passed < int64(n) {
		return int(passed), errCut
	}
	return n, nil
}

func (b *budget) pass(v any, out func(any) error) error {
	var n int
	var err error
	switch piece := v.(type) {
	case call.Stdout:
		n, err = b.take(len(piece))
		v = piece[:n]
	case call.Stderr:
		n, err = b.take(len(piece))
		v = piece[:n]
	case call.Data:
		n, err = b.take(len(piece))
		v = piece[:n]
	case driver.Chunk:
		n, err = b.take(len(piece.Data))
		piece.Data = piece.Data[:n]
		v = piece
	case driver.Event:
		if _, err := b.take(len(piece.Path)); err != nil {
			return err
		}
	case call.File:
		v = call.File{Entry: piece.Entry, Content: cutReader{piece.Content, b}}
	}
	if err != nil && n == 0 {
		return err
	}
	return errors.Join(out(v), err)
}

type cutReader struct {
	r    io.Reader
	left *budget
}

func (r cutReader) Read(p []byte) (int, error) {
	n, err := r.r.Read(p)
	if n, err := r.left.take(n); err != nil {
		return n, err
	}
	return n, err
}
