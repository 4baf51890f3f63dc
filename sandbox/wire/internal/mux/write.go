package mux

import (
	"encoding/binary"
	"io"
	"net"
	"time"
)

// Waking the link's writer costs more than a small call's own work. So a sender
// does the write itself when that cannot block, and otherwise only queues.
const (
	// directMost bounds what a sender writes, with what the peer has yet to
	// acknowledge. Every transport buffers that much.
	directMost = 12 << 10
	// stuckAfter is how long such a write may outlast its stream.
	stuckAfter = time.Second
)

// A Drainer is a connection that knows whether its peer keeps up. For a session
// with no grace, and so no acknowledgements, nothing else tells.
type Drainer interface {
	// Drained reports whether a write of 16 KiB would return at once.
	Drained() bool
}

// push gets what is queued on its way. It may let go of the lock meanwhile.
func (st *Stream) push() {
	s, l := st.s, st.s.link
	if st.corked = false; l == nil || s.out.end == s.out.taken || l.writing {
		return
	}
	if !st.bulk && st.sendBy.IsZero() && s.takesAtOnce(l) {
		l.sender = st
		s.flush(l)
		l.sender = nil
	}
	if l.failed != nil || s.due(l) {
		l.work.Signal()
	}
}

func (s *Session) takesAtOnce(l *link) bool {
	if s.held || l.failed != nil || s.out.end-s.acked > directMost {
		return false
	}
	d, ok := l.conn.(Drainer)
	return s.cfg.Grace > 0 || ok && d.Drained()
}

// unstick frees a sender whose write blocks after all, as on a frozen connection
// that others have filled, by moving the session to a new one.
func (st *Stream) unstick() {
	s, l := st.s, st.s.link
	if l == nil || l.sender != st || s.cfg.Grace == 0 {
		return
	}
	write := l.writes
	time.AfterFunc(stuckAfter, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if l.writing && l.writes == write {
			s.drop(l, errStuck)
		}
	})
}

func (s *Session) due(l *link) bool { return l.ackNow || s.out.end > s.out.taken }

// write is the link's writer.
func (s *Session) write(l *link) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.link == l {
		switch {
		case l.failed != nil:
			// What the peer sent before it hung up is still there to read.
			return s.awaitReader(l, l.failed)
		case !l.writing && s.due(l):
			s.flush(l)
		default:
			l.work.Wait()
		}
	}
	return nil
}

// flush writes all that is queued, without the lock.
func (s *Session) flush(l *link) {
	l.batch = l.batch[:0]
	if l.ackNow || s.cfg.Grace > 0 && s.received > s.reported {
		l.ackNow, s.reported = false, s.received
		header{length: 8, typ: typeAck}.put(l.ack[:])
		binary.BigEndian.PutUint64(l.ack[headerSize:], s.received)
		l.batch = append(l.batch, l.ack[:])
	}
	l.batch = s.out.take(l.batch)
	l.writing, l.writes = true, l.writes+1
	s.wakeSenders()
	s.mu.Unlock()
	err := writeBatch(l.conn, l.batch)
	s.mu.Lock()
	if l.writing, l.failed = false, err; s.link == l {
		s.reclaim()
	}
}

// reclaim frees what the peer has. No write may be under way, as it could be from there.
func (s *Session) reclaim() {
	if s.cfg.Grace == 0 {
		s.acked = s.out.taken
	}
	s.out.trim(s.acked)
	s.wakeSenders()
}

func (s *Session) wakeSenders() {
	if !s.hasRoom() {
		return
	}
	for _, st := range s.waiting {
		st.changed.Broadcast()
	}
	s.waiting = nil
}

// awaitReader gives the reader a moment to meet the same failure at the end of its data.
func (s *Session) awaitReader(l *link, err error) error {
	s.mu.Unlock()
	defer s.mu.Lock()
	timer := time.NewTimer(time.Second)
	defer timer.Stop()
	select {
	case <-l.gone:
	case <-timer.C:
	}
	return err
}

// writeBatch makes few calls, as each is a packet on most transports.
func writeBatch(w io.Writer, batch [][]byte) error {
	size := 0
	for _, b := range batch {
		size += len(b)
	}
	if len(batch) > 1 && size <= 2*gather {
		buf := getBuffer(size)
		defer buf.release()
		for _, b := range batch {
			buf.b = append(buf.b, b...)
		}
		_, err := w.Write(buf.b)
		return err
	}
	_, err := (*net.Buffers)(&batch).WriteTo(w)
	return err
}
