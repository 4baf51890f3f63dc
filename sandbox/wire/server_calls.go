package wire

import (
	"context"
	"errors"
	"io/fs"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
	"github.com/sandseam/sandseam/sandbox/wire/internal/codec"
)

// A served is the server's side of a call.
type served struct {
	stream
	args []byte
}

// answer decodes a call's arguments, runs fn, and sends what it returns.
func answer[A, R any](c served, fn func(context.Context, A) (R, error)) { answerWithin(c, nil, fn) }

// answerWithin is answer for an operation that only looks, so that its result
// can be dropped if there is no room to hold it.
func answerWithin[A, R any](c served, hold func(size int) (func(), error), fn func(context.Context, A) (R, error)) {
	var args A
	var result R
	err := codec.Decode(c.args, &args)
	if err == nil {
		result, err = fn(c.Context(), args)
	}
	failure := NewError(err)
	encoded := encode(&failure, &result)
	result, err = *new(R), nil // only the encoding waits for the client
	if len(encoded) > maxValue {
		err = errTooLarge
	} else if hold != nil {
		var release func()
		if release, err = hold(len(encoded)); err == nil {
			defer release()
		}
	}
	if failure = NewError(err); err != nil {
		encoded = encode(&failure, &result)
	}
	_ = c.sendEncoded(kindResult, encoded) // a failure means that the client is gone
}

// perform is answer for an operation with no value.
func perform[A any](c served, fn func(context.Context, A) error) {
	answer(c, func(ctx context.Context, args A) (none, error) { return none{}, fn(ctx, args) })
}

func emit[T any](c served) func(T) error {
	return func(v T) error { return c.sendValue(kindValue, &v) }
}

func (c served) body() *reader { return &reader{next: c.Recv} }

// serve answers a call that was opened on the session's connection of that number.
func (s *session) serve(st stream, link uint64) {
	growStack(0)
	defer st.Close()
	op, args, err := s.request(st, link)
	// Waiting for connections is no activity, or a sandbox with a proxy would never be idle.
	if s.Busy != nil && op != opListen && op != opAccept {
		s.Busy(1)
		defer s.Busy(-1)
	}
	if err == nil && op == opRefused {
		err = errRefused
	}
	if err != nil {
		refuse(st, err)
		return
	}
	if s.steward(served{st, args}, op) {
		return
	}
	switch c, g := (served{st, args}), s.Guest; op {
	case opRun:
		answer(c, func(ctx context.Context, req runRequest) (driver.Exit, error) { return g.Run(ctx, c.command(req)) })
	case opDetach:
		answer(c, g.Detach)
	case opProcesses:
		answerWithin(c, s.Hold, func(ctx context.Context, _ none) ([]driver.ProcessInfo, error) { return g.Processes(ctx) })
	case opAttach:
		answer(c, func(ctx context.Context, req driver.AttachRequest) (driver.ProcessInfo, error) {
			return g.Attach(ctx, req, emit[driver.Chunk](c))
		})
	case opInput:
		perform(c, func(ctx context.Context, req driver.InputRequest) error { return g.Input(ctx, req, c.body()) })
	case opControl:
		answer(c, g.Control)
	case opSweep:
		answer(c, g.Sweep)
	case opReadFile:
		perform(c, func(ctx context.Context, req driver.ReadRequest) error {
			return g.ReadFile(ctx, req, newFileWriter(st))
		})
	case opBorrowFile:
		perform(c, func(ctx context.Context, req driver.ReadRequest) error {
			return g.ReadFile(ctx, req, lender{newFileWriter(st), s.socket})
		})
	case opWriteFile:
		body := &fileBody{reader: c.body(), whole: st.Holds(kindEnd)}
		perform(c, func(ctx context.Context, req driver.WriteRequest) error { return g.WriteFile(ctx, req, body) })
		if body.after != nil {
			body.after()
		}
	case opStat:
		answer(c, g.Stat)
	case opReadDir:
		answerWithin(c, s.Hold, g.ReadDir)
	case opChange:
		perform(c, g.Change)
	case opReadTree:
		perform(c, func(ctx context.Context, dir driver.Path) error {
			return c.sendTree(func(visit tree.Visitor) error { return g.ReadTree(ctx, dir, visit) })
		})
	case opWriteTree:
		perform(c, func(ctx context.Context, req driver.TreeRequest) error {
			return g.WriteTree(ctx, req, receiveTree(c.Recv))
		})
	case opGlob:
		answerWithin(c, s.Hold, g.Glob)
	case opGrep:
		answerWithin(c, s.Hold, g.Grep)
	case opWatch:
		perform(c, func(ctx context.Context, req driver.WatchRequest) error {
			return g.Watch(ctx, req, emit[driver.Event](c))
		})
	case opScan:
		perform(c, func(ctx context.Context, req driver.ScanRequest) error { return c.scan(ctx, g, req) })
	case opDial:
		perform(c, func(ctx context.Context, port int) error { return s.dial(ctx, c, port) })
	case opListen:
		perform(c, func(ctx context.Context, port int) error { return s.listen(ctx, c, port) })
	case opAccept:
		perform(c, func(ctx context.Context, port int) error { return s.accept(ctx, c, port) })
	default:
		refuse(st, unknown(op))
	}
}

func unknown(op byte) error { return driver.Errorf(errors.ErrUnsupported, "unknown operation %d", op) }

// growStack makes a new goroutine's stack as large as a call needs, while there
// is little to move. Doubling it on the way down is a tenth of a small call.
//
//go:noinline
func growStack(i int) byte {
	var frame [6 << 10]byte
	return frame[i]
}

// request reads a call's arguments. No driver has had a say yet, so what a
// client can make the server hold here has bounds of its own.
func (s *session) request(st stream, link uint64) (op byte, args []byte, err error) {
	if op, args, err = st.Recv(); err != nil || op != kindPart {
		return op, args, err
	}
	defer s.arriving.Add(-1)
	if s.arriving.Add(1) > maxArriving {
		return 0, nil, driver.Errorf(driver.ErrNoCapacity, "%d very large requests are arriving already: send fewer at once", maxArriving)
	}
	if op, args, err = st.gather(args, maxRequest); isProtocol(err) {
		err = driver.Errorf(fs.ErrInvalid, "the request is larger than %d MiB", maxRequest>>20)
	}
	if err == nil {
		err = s.acceptParts(st, link)
	}
	return op, args, err
}

// refuse ends a call whose operation, and so the type of whose value, is unknown.
func refuse(st stream, err error) {
	failure := NewError(err)
	_ = st.sendValue(kindResult, &failure)
}

func (c served) command(req runRequest) driver.Cmd {
	cmd := req.Cmd
	cmd.Stdout, cmd.Stderr = writer{c.stream, kindData}, writer{c.stream, kindStderr}
	if req.Stdin {
		cmd.Stdin = c.body()
	}
	if req.Started {
		cmd.Started = func(info driver.ProcessInfo) { _ = c.sendValue(kindValue, &info) }
	}
	return cmd
}

// fileWriter passes a file's size on ahead of its bytes.
type fileWriter struct{ writer }

func newFileWriter(st stream) fileWriter {
	st.Cork() // a small file goes out with the result
	return fileWriter{writer{st, kindData}}
}

func (w fileWriter) Expect(size int64) error { return w.stream.sendValue(kindValue, &size) }

// A fileBody lets a write leave its clean-up until the client has the reply.
type fileBody struct {
	*reader
	// whole says that all of it came with the request, so that no Read blocks.
	whole bool
	after func()
}

func (b *fileBody) AfterReply(fn func()) { b.after = fn }
