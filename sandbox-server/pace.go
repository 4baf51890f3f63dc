package server

import (
	"errors"
	"hash"
	"io"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

// Deadlines run only while the server waits for the client, so they cut neither
// a quiet command nor a transfer that the sandbox holds up. An http.ResponseWriter
// that has no deadlines is served without.

const (
	// bytePace is the waiting that each byte earns: a body must average 1 kB a second.
	bytePace = time.Millisecond
	// writePiece is how much of a reply must be taken within each Stall.
	writePiece = 256 << 10
)

// A body reads a request's, within its limit and its pace. A driver may still be
// in Read when the handler returns.
type body struct {
	r       io.Reader
	control *http.ResponseController
	stall   time.Duration
	limit   int64
	// sparse lets a body be as slow as it likes, so long as it never stalls.
	sparse bool

	mu       sync.Mutex
	size     int64
	sum      hash.Hash // optional
	patience time.Duration
	reading  bool
	ended    bool
	err      error
}

func (b *body) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.err != nil {
		return 0, b.err
	} else if b.ended {
		return 0, io.EOF
	}
	began := time.Now()
	_ = b.control.SetReadDeadline(began.Add(b.patience))
	b.reading = true
	b.mu.Unlock()
	n, err := b.r.Read(p)
	b.mu.Lock()
	if b.reading = false; b.err != nil {
		return 0, b.err
	}
	_ = b.control.SetReadDeadline(time.Time{})
	b.patience = min(b.stall, b.patience-time.Since(began)+time.Duration(n)*bytePace)
	if b.sparse {
		b.patience = b.stall
	}
	switch b.size += int64(n); {
	case b.size > b.limit:
		b.err = tooLarge("the body", b.limit)
	case err == nil || err == io.EOF:
		if b.ended = err != nil; b.sum != nil {
			b.sum.Write(p[:n])
		}
		return n, err
	case errors.Is(err, os.ErrDeadlineExceeded):
		b.err = driver.Errorf(httpapi.ErrSlow, "the body came too slowly")
	default:
		b.err = invalid("the body was cut short: %s", err.Error())
	}
	return 0, b.err
}

// cause returns the body's own failure, if it had one, for what err made of it.
func (b *body) cause(err error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err != nil && b.err != nil {
		return b.err
	}
	return err
}

var errAbandoned = errors.New("the request has been answered")

// abandon ends reading, and reports whether some of the body was left. It bounds
// the time that net/http spends on discarding that.
func (b *body) abandon() (unread bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ended || errors.Is(b.err, errAbandoned) {
		return !b.ended
	}
	deadline := time.Now()
	if !b.reading && b.err == nil {
		deadline = deadline.Add(time.Second)
	}
	_ = b.control.SetReadDeadline(deadline)
	b.err = errAbandoned
	return true
}

// A reply writes a response at the client's pace.
type reply struct {
	http.ResponseWriter
	control *http.ResponseController
	stall   time.Duration
	body    *body
	status  int

	// tape, if set, records the reply, which then goes on without its client.
	tape *tape
	err  error
}

func (w *reply) WriteHeader(status int) {
	if w.status != 0 {
		return
	}
	// Otherwise the reply would wait for the rest of the body.
	if w.status = status; w.body.abandon() {
		w.Header().Set("Connection", "close")
	}
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.ResponseWriter.WriteHeader(status)
}

func (w *reply) Write(p []byte) (int, error) {
	if w.WriteHeader(http.StatusOK); w.tape != nil {
		w.tape.record(p)
	}
	for piece := range slices.Chunk(p, writePiece) {
		if err := w.paced(func() error { _, err := w.ResponseWriter.Write(piece); return err }); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

func (w *reply) flush() error { return w.paced(w.control.Flush) }

func (w *reply) paced(write func() error) error {
	if w.err == nil {
		_ = w.control.SetWriteDeadline(time.Now().Add(w.stall))
		if err := write(); err != nil {
			w.err = driver.Errorf(httpapi.ErrSlow, "the client did not take the reply: %s", err.Error())
		} else {
			_ = w.control.SetWriteDeadline(time.Time{})
		}
	}
	if w.tape != nil {
		return nil
	}
	return w.err
}

// finish bounds the last flush, which net/http makes.
func (w *reply) finish() {
	if w.err == nil && w.status != http.StatusSwitchingProtocols {
		_ = w.control.SetWriteDeadline(time.Now().Add(w.stall))
	}
}
