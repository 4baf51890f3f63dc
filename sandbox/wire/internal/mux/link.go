package mux

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// ackEvery is how many received bytes earn an acknowledgement of their own.
	ackEvery = 512 << 10
	// silentTicks is how many keepalive intervals of silence drop a link.
	silentTicks = 3
)

// A link is one connection of a session, with a goroutine for each direction.
type link struct {
	conn   io.ReadWriteCloser
	work   sync.Cond // wakes the writer
	ackNow bool
	heard  atomic.Bool
	gone   chan struct{} // closed when the session lets go of the link
	closed chan struct{} // closed once conn is

	// One goroutine writes at a time: the link's writer, or a stream's sender.
	writing bool
	sender  *Stream
	writes  uint64
	failed  error
	batch   [][]byte
	ack     [headerSize + 8]byte
}

func (s *Session) attach(conn io.ReadWriteCloser) {
	l := &link{conn: conn, gone: make(chan struct{}), closed: make(chan struct{})}
	l.work.L = &s.mu
	s.link = l
	go func() { s.lose(l, s.read(l)) }()
	go func() { s.lose(l, s.write(l)) }()
	if s.cfg.Grace > 0 {
		go func() { s.lose(l, s.keepAlive(l)) }()
	}
}

func (s *Session) detach() {
	l := s.link
	if l == nil {
		return
	}
	s.link = nil
	s.out.pin()
	l.work.Signal()
	close(l.gone)
	go func() {
		defer close(l.closed)
		l.conn.Close()
	}()
}

var (
	errHangUp = errors.New("the connection ended")
	errStuck  = errors.New("the connection took no more bytes")
)

func (s *Session) lose(l *link, cause error) {
	if errors.Is(cause, io.EOF) || errors.Is(cause, io.ErrUnexpectedEOF) {
		cause = errHangUp
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drop(l, cause)
}

func (l *link) Read(p []byte) (int, error) {
	n, err := l.conn.Read(p)
	l.heard.Store(true)
	return n, err
}

func (s *Session) read(l *link) error {
	r := bufio.NewReaderSize(l, gather)
	raw := make([]byte, headerSize)
	for {
		if _, err := io.ReadFull(r, raw); err != nil {
			return err
		}
		h, err := parseHeader(raw)
		if err != nil {
			return err
		}
		buf := getBuffer(int(h.length))
		buf.b = buf.b[:h.length]
		if _, err := io.ReadFull(r, buf.b); err != nil {
			return err
		}
		s.mu.Lock()
		if err = ErrClosed; s.link == l {
			err = s.receive(h, buf)
		}
		s.mu.Unlock()
		if err != nil {
			return err
		}
	}
}

// receive acts on one frame, and takes buf over.
func (s *Session) receive(h header, buf *buffer) error {
	if h.typ != typeAck {
		s.received += headerSize + uint64(h.length)
		if s.cfg.Grace > 0 && s.received-s.reported >= ackEvery {
			s.link.ackNow = true
			s.kick()
		}
	}
	// A frame for an unknown stream crossed this end's close, and is dropped.
	st := s.streams[h.stream]
	if st != nil && (h.typ == typeData || h.typ == typeLast) {
		return st.deliver(h, buf)
	}
	defer buf.release()
	switch {
	case h.typ == typeAck:
		offset := binary.BigEndian.Uint64(buf.b)
		if offset < s.acked || offset > s.out.taken {
			return violation("acknowledgement of byte %d, which is not in flight", offset)
		}
		if s.acked = offset; !s.link.writing {
			s.reclaim()
		}
	case h.typ == typeBye:
		s.fail(Goodbye(buf.b))
	case h.typ == typeOpen:
		if s.cfg.Accept == nil || st != nil || len(s.streams) >= MaxStreams {
			return violation("the peer may not open stream %d", h.stream)
		}
		s.cfg.Accept(s.newStream(h.stream))
	case st == nil:
	case h.typ == typeClose:
		st.end(ErrPeerClosed)
	case h.typ == typeCancel:
		st.stop()
	case h.typ == typeCredit:
		more := binary.BigEndian.Uint64(buf.b)
		if more > uint64(window-st.credit) {
			return violation("credit of %d bytes that were never sent", more)
		}
		st.credit += int(more)
		st.changed.Broadcast()
	}
	return nil
}

// keepAlive counts ticks rather than time, so that it does not blame the peer
// when this process was the one frozen.
func (s *Session) keepAlive(l *link) error {
	interval := min(max(s.cfg.Grace/6, time.Second), 5*time.Second)
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for silent := 0; silent < silentTicks; {
		select {
		case <-l.gone:
			return nil
		case <-ticker.C:
		}
		s.mu.Lock()
		if silent++; l.heard.Swap(false) || s.held {
			silent = 0
		}
		if !s.held {
			l.ackNow = true
			l.work.Signal()
		}
		s.mu.Unlock()
	}
	return fmt.Errorf("the connection was silent for %v", silentTicks*interval)
}
