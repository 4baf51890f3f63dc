package wire

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
	"github.com/sandseam/sandseam/sandbox/wire/internal/codec"
	"github.com/sandseam/sandseam/sandbox/wire/internal/mux"
)

// A call is one stream: a request whose kind is its operation, then data and
// values either way, then the server's result.
const (
	kindPart   byte = iota + 1 // the start of a value that needs several messages
	kindValue                  // an event, an entry or a chunk
	kindData                   // a file's bytes, or standard input or output
	kindStderr                 // standard error
	kindEnd                    // this direction's data is complete
	kindResult                 // an error or none, and the operation's value

	opRun
	opDetach
	opProcesses
	opAttach
	opInput
	opControl
	opSweep
	opReadFile
	opWriteFile
	opStat
	opReadDir
	opChange
	opReadTree
	opWriteTree
	opGlob
	opGrep
	opWatch
	opScan
	opDial
	opListen
	opAccept
	opFreeze
	opUsage
	opRoom
	opBorrowFile
	kindLoan // names the file whose descriptor came with this message
)

const (
	// maxValue bounds one event or result, and maxRequest a call's arguments.
	maxValue   = 128 << 20
	maxRequest = 4 << 20
	// maxArriving bounds a session's requests that have come only in part.
	maxArriving = 32
)

var errTooLarge = driver.Errorf(fs.ErrInvalid, "the answer is larger than %d MiB: ask for less", maxValue>>20)

var errOutOfTurn = fmt.Errorf("%w: a message came out of turn", mux.ErrProtocol)

// stream adds values and byte streams to a mux stream.
type stream struct{ *mux.Stream }

// none stands for a value that an operation does not have.
type none struct{}

func (s stream) sendValue(kind byte, values ...any) error {
	return s.sendEncoded(kind, encode(values...))
}

func encode(values ...any) []byte { return codec.Append(make([]byte, 0, 256), values...) }

func (s stream) sendEncoded(kind byte, b []byte) error {
	if len(b) > maxValue {
		return errTooLarge
	}
	for ; len(b) > mux.MaxPayload; b = b[mux.MaxPayload:] {
		if err := s.Send(kindPart, b[:mux.MaxPayload]); err != nil {
			return err
		}
	}
	if kind == kindResult {
		return s.SendLast(kind, b)
	}
	return s.Send(kind, b)
}

// next is Recv, with the parts of a value put together.
func (s stream) next() (kind byte, payload []byte, err error) {
	if kind, payload, err = s.Recv(); err != nil || kind != kindPart {
		return kind, payload, err
	}
	return s.gather(payload, maxValue)
}

// gather reads the rest of a value whose first part has come.
func (s stream) gather(first []byte, limit int) (kind byte, whole []byte, err error) {
	for whole, kind = slices.Clone(first), kindPart; kind == kindPart; {
		var payload []byte
		if kind, payload, err = s.Recv(); err != nil {
			return 0, nil, err
		}
		if whole = append(whole, payload...); len(whole) > limit {
			return 0, nil, fmt.Errorf("%w: oversized message of more than %d bytes", mux.ErrProtocol, limit)
		}
	}
	return kind, whole, nil
}

// A writer sends its bytes as messages of one kind.
type writer struct {
	stream stream
	kind   byte
}

func (w writer) Write(p []byte) (n int, err error) {
	for n < len(p) {
		piece := p[n:min(len(p), n+mux.MaxPayload)]
		if err := w.stream.Send(w.kind, piece); err != nil {
			return n, err
		}
		n += len(piece)
	}
	return n, nil
}

func (w writer) ReadFrom(r io.Reader) (int64, error) { return w.stream.SendFrom(w.kind, r) }

// A receiver is where the messages of a call come from.
type receiver func() (kind byte, payload []byte, err error)

// A reader reads data messages up to kindEnd. It never takes a broken stream
// for the end of the data.
type reader struct {
	next receiver
	rest []byte
	done bool
}

func (r *reader) fill() error {
	for len(r.rest) == 0 {
		if r.done {
			return io.EOF
		}
		switch kind, payload, err := r.next(); {
		case err != nil:
			return err
		case kind == kindData:
			r.rest = payload
		case kind == kindEnd:
			r.done = true
		default:
			return errOutOfTurn
		}
	}
	return nil
}

func (r *reader) Read(p []byte) (int, error) {
	if err := r.fill(); err != nil {
		return 0, err
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}

func (r *reader) WriteTo(w io.Writer) (total int64, err error) {
	for {
		if err := r.fill(); r.done {
			return total, nil
		} else if err != nil {
			return total, err
		}
		n, err := writeAll(w, r.rest)
		if total, r.rest = total+int64(n), r.rest[n:]; err != nil {
			return total, err
		}
	}
}

func writeAll(w io.Writer, p []byte) (int, error) {
	n, err := w.Write(p)
	if err == nil && n < len(p) {
		err = io.ErrShortWrite
	}
	return n, err
}

// sendBody sends all of r, and the end mark only if that succeeded.
func (s stream) sendBody(r io.Reader) error {
	if _, err := io.Copy(writer{s, kindData}, r); err != nil {
		return err
	}
	return s.Send(kindEnd, nil)
}

// sendTree sends each entry as a value, and a body after one that has content.
func (s stream) sendTree(src tree.Source) error {
	s.Bulk()
	err := src(func(e tree.Entry, content io.Reader) error {
		if err := s.sendValue(kindValue, &e); err != nil || e.Size == 0 {
			return err
		}
		return s.sendBody(content)
	})
	if err != nil {
		return err
	}
	return s.Send(kindEnd, nil)
}

// receiveTree is the other end of sendTree.
func receiveTree(next receiver) tree.Source {
	return func(visit tree.Visitor) error {
		for {
			var e tree.Entry
			switch kind, payload, err := next(); {
			case err != nil:
				return err
			case kind == kindEnd:
				return nil
			case kind != kindValue || codec.Decode(payload, &e) != nil:
				return errOutOfTurn
			}
			content := &reader{next: next, done: e.Size == 0}
			if err := visit(e, content); err != nil {
				return err
			}
			if _, err := content.WriteTo(io.Discard); err != nil {
				return err
			}
		}
	}
}

func isProtocol(err error) bool {
	return errors.Is(err, mux.ErrProtocol) || errors.Is(err, codec.ErrGarbled)
}
