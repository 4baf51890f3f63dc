package wire

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire/internal/codec"
	"github.com/sandseam/sandseam/sandbox/wire/internal/mux"
)

// cancelWait bounds the wait for a cancelled call's result, which normally
// comes once the server has cleaned up.
const cancelWait = 3 * time.Second

// errResult is what next returns once the result has come.
var errResult = errors.New("the call has ended")

// A request is the client's side of a call.
type request struct {
	stream
	client *Client
	result any // points to where the operation's value goes
	unhook func() bool

	// Only the receiving goroutine uses these.
	over    bool
	outcome error

	mu    sync.Mutex
	cause error // why this end gave up
	timer *time.Timer
}

// start sends a request. The caller must call finish.
func (c *Client) start(ctx context.Context, op byte, args, result any) (*request, error) {
	for encoded := encode(args); ctx.Err() == nil; {
		st, err := c.open()
		if err != nil {
			return nil, err
		}
		r := &request{stream: st, client: c, result: result}
		r.unhook = context.AfterFunc(ctx, func() { r.abort(ctx.Err()) })
		r.Cork() // a small body goes out with it
		// Finish meets any failure again. The server says whether it takes a request in parts.
		if r.sendEncoded(op, encoded) != nil || len(encoded) <= mux.MaxPayload {
			return r, nil
		}
		if kind, _, err := r.next(); err != nil || kind != kindPartsLost {
			return r, nil
		}
		_ = r.finish(nil) // nothing has run
	}
	return nil, ctx.Err()
}

// abort cancels the call, and makes cause its error unless it has succeeded.
func (r *request) abort(cause error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cause == nil && r.Context().Err() == nil {
		r.cause, r.timer = cause, time.AfterFunc(cancelWait, r.Close)
		r.Cancel()
	}
}

// next returns the next message that comes before the result.
func (r *request) next() (byte, []byte, error) {
	if r.over {
		return 0, nil, errResult
	}
	kind, payload, err := r.stream.next()
	if err == nil && kind != kindResult {
		return kind, payload, nil
	}
	var failure *Error
	// A refusal has an error and no value.
	if err == nil && (codec.Decode(payload, &failure) != nil || failure == nil) {
		err = codec.Decode(payload, &failure, r.result)
	}
	if r.over, r.outcome = true, failure.Err(); err != nil {
		r.outcome = r.broken(err)
	}
	return 0, nil, errResult
}

// broken ends the session if the server broke the protocol.
func (r *request) broken(err error) error {
	if isProtocol(err) {
		r.client.session.Fail(err)
	}
	return r.client.contactError(driver.ErrLost, err)
}

// finish waits for the result. If local is not nil, the call is cancelled and
// local is its error.
func (r *request) finish(local error) error {
	switch {
	case errors.Is(local, errResult):
		local = nil
	case errors.Is(local, errOutOfTurn):
		local = r.broken(local)
	case local != nil:
		r.abort(local)
	}
	for !r.over {
		if kind, payload, _ := r.next(); kind == kindLoan {
			r.claim(payload).Close()
		}
	}
	r.unhook()
	r.Close()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.timer != nil {
		r.timer.Stop()
	}
	if local == nil && r.outcome == nil {
		return nil
	}
	return cmp.Or(r.cause, local, r.outcome)
}

// each passes every message before the result to fn, and finishes.
func (r *request) each(fn func(kind byte, payload []byte) error) error {
	for {
		kind, payload, err := r.next()
		if err == nil {
			err = fn(kind, payload)
		}
		if err != nil {
			return r.finish(err)
		}
	}
}

// upload sends a body without making the call wait for a Read that blocks. Wait
// says that the server sends nothing until it has read the body.
func (r *request) upload(body io.Reader, wait bool) {
	send := func() {
		if err := r.sendBody(body); err != nil {
			r.abort(err) // a no-op if it was the stream that failed
		}
	}
	switch b := body.(type) {
	case *fileBody: // a daemon's
		if b.whole {
			send()
			return
		}
	case *bytes.Reader, *strings.Reader:
		// It cannot block, so it goes out with the request, and is not read after the call.
		if wait || body.(interface{ Len() int }).Len() <= 64<<10 {
			send()
			return
		}
	}
	r.Uncork()
	go send()
}

// unary makes a call that has only a result.
func unary[T any](ctx context.Context, c *Client, op byte, args any) (result T, err error) {
	r, err := c.start(ctx, op, args, &result)
	if err == nil {
		err = r.finish(nil)
	}
	return result, err
}

// decodeValue reads a message that must be a value.
func decodeValue[T any](kind byte, payload []byte) (v T, err error) {
	if kind != kindValue || codec.Decode(payload, &v) != nil {
		return v, errOutOfTurn
	}
	return v, nil
}

// values adapts a callback to [request.each].
func values[T any](fn func(T) error) func(byte, []byte) error {
	return func(kind byte, payload []byte) error {
		v, err := decodeValue[T](kind, payload)
		if err != nil {
			return err
		}
		return fn(v)
	}
}
