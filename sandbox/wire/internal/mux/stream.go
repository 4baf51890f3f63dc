package mux

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"slices"
	"sync"
	"time"
)

// A Stream is a two-way sequence of messages. Any number of goroutines may
// send, and one at a time may receive.
type Stream struct {
	s  *Session
	id uint32

	// The session's lock guards the rest.
	changed sync.Cond
	inbox   []message
	backlog int     // the bytes in inbox
	current *buffer // lent to the receiver until its next call
	err     error   // why no more will arrive
	credit  int     // what this end may still send
	allowed int     // what the peer may still send
	size    int     // of the window that the peer sends into
	owed    int     // consumed, and not yet credited to the peer

	corked    bool
	bulk      bool
	cancelled bool
	ctx       context.Context
	stop      context.CancelFunc

	recvBy, sendBy time.Time
}

type message struct {
	kind    byte
	payload []byte
	buf     *buffer // nil if a later message is in the same one
}

func (s *Session) newStream(id uint32) *Stream {
	st := &Stream{s: s, id: id, credit: firstWindow, size: window}
	if st.isServer() {
		st.credit, st.size = window, firstWindow
	}
	st.allowed = st.size
	st.changed.L = &s.mu
	ctx, cancel := context.WithCancel(context.Background())
	st.ctx, st.stop = ctx, func() {
		st.cancelled = true
		cancel()
		st.changed.Broadcast()
	}
	s.streams[id] = st
	return st
}

// Context ends when the stream is cancelled or closed, by either end.
func (st *Stream) Context() context.Context { return st.ctx }

func (st *Stream) isServer() bool { return st.s.cfg.Accept != nil }

func (st *Stream) deliver(h header, buf *buffer) error {
	if st.allowed -= len(buf.b) + overhead; st.allowed < 0 {
		return violation("stream %d overran its window", st.id)
	}
	m := message{h.kind, buf.b, buf}
	if st.backlog >= packFrom && len(buf.b) <= MaxPayload/2 {
		m = st.pack(m)
	}
	st.inbox, st.backlog = append(st.inbox, m), st.backlog+len(m.payload)
	st.changed.Broadcast()
	if h.typ == typeLast {
		st.end(ErrPeerClosed)
	}
	return nil
}

// pack moves m behind the last message, or else to the start of a large buffer.
func (st *Stream) pack(m message) message {
	defer m.buf.release()
	last := &st.inbox[len(st.inbox)-1]
	buf := last.buf
	if buf.room() >= len(m.payload) {
		last.buf = nil
	} else {
		buf = getBuffer(MaxPayload)
	}
	at := len(buf.b)
	buf.b = append(buf.b, m.payload...)
	return message{m.kind, buf.b[at:], buf}
}

// end forgets the stream. What has arrived can still be received.
func (st *Stream) end(err error) {
	if st.err == nil {
		st.err = err
		delete(st.s.streams, st.id)
		if st.isServer() {
			st.s.grown -= st.size - firstWindow
		}
		st.stop()
	}
}

// Recv returns the next message, whose payload is valid until the next Recv.
// On the server it fails once the client has cancelled.
func (st *Stream) Recv() (kind byte, payload []byte, err error) {
	st.s.mu.Lock()
	defer st.s.mu.Unlock()
	st.current.release()
	st.current = nil
	for {
		switch {
		case expired(st.recvBy):
			return 0, nil, os.ErrDeadlineExceeded
		case st.cancelled && st.err == nil && st.isServer():
			return 0, nil, context.Canceled
		case len(st.inbox) > 0:
			return st.pop()
		case st.err != nil:
			return 0, nil, st.err
		case st.corked:
			st.push()
		default:
			st.wait(st.recvBy)
		}
	}
}

// Holds reports whether the last message that waits for Recv is of that kind.
func (st *Stream) Holds(kind byte) bool {
	st.s.mu.Lock()
	defer st.s.mu.Unlock()
	return len(st.inbox) > 0 && st.inbox[len(st.inbox)-1].kind == kind
}

func (st *Stream) pop() (byte, []byte, error) {
	m := st.inbox[0]
	st.inbox[0] = message{}
	st.inbox, st.current, st.backlog = st.inbox[1:], m.buf, st.backlog-len(m.payload)
	if st.owed += len(m.payload) + overhead; st.owed >= st.size/4 && st.err == nil {
		// By what was read, so that a reader that stops early holds little.
		more := min(2*st.owed, window-st.size, maxGrowth-st.s.grown)
		st.size, st.owed, st.s.grown = st.size+more, st.owed+more, st.s.grown+more
		st.s.queue(header{stream: st.id, typ: typeCredit}, binary.BigEndian.AppendUint64(nil, uint64(st.owed)))
		st.allowed, st.owed = st.allowed+st.owed, 0
	}
	return m.kind, slices.Clip(m.payload), nil
}

// Cork lets the small messages that follow share one write. They wait for
// Uncork, for the last message, or for a Recv that finds nothing.
func (st *Stream) Cork() {
	st.s.mu.Lock()
	defer st.s.mu.Unlock()
	st.corked = true
}

// Uncork sends what Cork held back.
func (st *Stream) Uncork() {
	st.s.mu.Lock()
	defer st.s.mu.Unlock()
	st.push()
}

// Bulk says that many messages follow. They are left to the link's writer, which gathers them.
func (st *Stream) Bulk() {
	st.s.mu.Lock()
	defer st.s.mu.Unlock()
	st.bulk = true
	st.push()
}

// Send queues a copy of at most [MaxPayload] bytes, once the peer has room. On
// the client it fails after Cancel.
func (st *Stream) Send(kind byte, payload []byte) error {
	return st.send(typeData, kind, payload)
}

// SendLast is Send and Close in one frame.
func (st *Stream) SendLast(kind byte, payload []byte) error {
	return st.send(typeLast, kind, payload)
}

func (st *Stream) send(typ frameType, kind byte, payload []byte) error {
	if len(payload) > MaxPayload/2 && typ == typeData {
		// Copy what is large outside the lock.
		buf := getBuffer(len(payload))
		buf.b = append(buf.b[:headerSize], payload...)
		return st.sendBuffer(kind, buf)
	}
	st.s.mu.Lock()
	defer st.s.mu.Unlock()
	if err := st.reserve(len(payload)); err != nil {
		return err
	}
	if st.s.add(header{stream: st.id, typ: typ, kind: kind}, payload); typ == typeLast {
		st.end(ErrClosed)
	}
	if typ == typeLast || !st.corked || st.s.out.end-st.s.out.taken > directMost {
		st.push()
	}
	return nil
}

func (st *Stream) sendBuffer(kind byte, buf *buffer) error {
	st.s.mu.Lock()
	defer st.s.mu.Unlock()
	if err := st.reserve(len(buf.b) - headerSize); err != nil {
		buf.release()
		return err
	}
	st.s.out.adopt(header{stream: st.id, typ: typeData, kind: kind}, buf)
	st.corked = false
	st.s.kick()
	return nil
}

// SendFrom sends what r holds, reading it straight into frames.
func (st *Stream) SendFrom(kind byte, r io.Reader) (total int64, err error) {
	buf := getBuffer(MaxPayload)
	defer func() { buf.release() }()
	for {
		n, readErr := r.Read(buf.b[headerSize : headerSize+MaxPayload])
		if buf.b = buf.b[:headerSize+n]; n > MaxPayload/2 {
			err = st.sendBuffer(kind, buf)
			buf = getBuffer(MaxPayload)
		} else if n > 0 {
			err = st.Send(kind, buf.b[headerSize:])
		}
		if err != nil {
			return total, err
		}
		if total += int64(n); errors.Is(readErr, io.EOF) {
			return total, nil
		} else if readErr != nil {
			return total, readErr
		}
	}
}

func (st *Stream) reserve(size int) error {
	for size += overhead; ; st.wait(st.sendBy) {
		switch {
		case st.err != nil:
			return st.err
		case st.cancelled && !st.isServer():
			return context.Canceled
		case expired(st.sendBy):
			return os.ErrDeadlineExceeded
		case st.credit-st.s.unused < size:
		case !st.s.hasRoom():
			st.s.waiting = append(st.s.waiting, st)
		default:
			st.credit -= size
			return nil
		}
		if st.corked {
			st.corked = false
			st.s.kick()
		}
	}
}

// Cancel asks the server to stop. Its remaining messages still arrive.
func (st *Stream) Cancel() {
	st.s.mu.Lock()
	defer st.s.mu.Unlock()
	if !st.cancelled {
		st.s.queue(header{stream: st.id, typ: typeCancel}, nil)
		st.stop()
		st.unstick()
	}
}

// Close ends both directions. The peer still gets what was sent.
func (st *Stream) Close() {
	st.s.mu.Lock()
	defer st.s.mu.Unlock()
	if st.err == nil {
		st.s.queue(header{stream: st.id, typ: typeClose}, nil)
		st.end(ErrClosed)
	}
	// The inbox's buffers are not reused, as the receiver may be reading from one.
	st.inbox, st.backlog, st.err = nil, 0, ErrClosed
	st.unstick()
}

// SetRecvDeadline bounds Recv, also one that is waiting. The zero time clears it.
func (st *Stream) SetRecvDeadline(t time.Time) { st.setDeadline(&st.recvBy, t) }

// SetSendDeadline is SetRecvDeadline for sending.
func (st *Stream) SetSendDeadline(t time.Time) { st.setDeadline(&st.sendBy, t) }

func (st *Stream) setDeadline(deadline *time.Time, t time.Time) {
	st.s.mu.Lock()
	defer st.s.mu.Unlock()
	if *deadline = t; !t.IsZero() {
		st.unstick()
	}
	st.changed.Broadcast()
}

func expired(deadline time.Time) bool { return !deadline.IsZero() && time.Until(deadline) <= 0 }

func (st *Stream) wait(deadline time.Time) {
	if !deadline.IsZero() {
		defer time.AfterFunc(time.Until(deadline), func() {
			st.s.mu.Lock()
			defer st.s.mu.Unlock()
			st.changed.Broadcast()
		}).Stop()
	}
	st.changed.Wait()
}
