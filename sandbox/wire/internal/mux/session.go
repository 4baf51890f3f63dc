package mux

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"time"
)

var (
	// ErrClosed means that this end closed the stream or the session.
	ErrClosed = errors.New("closed")
	// ErrPeerClosed means that the other end closed the stream or the session.
	ErrPeerClosed = errors.New("closed by the other end")
	// ErrTooManyStreams means that [MaxStreams] are open.
	ErrTooManyStreams = fmt.Errorf("%d calls are under way already", MaxStreams)
)

const (
	// maxUnsent and maxUnacked make senders wait for the link.
	maxUnsent  = 512 << 10
	maxUnacked = 12 << 20
	// maxOutbox is passed only when a peer provokes replies and never reads them.
	maxOutbox = 32 << 20
	// byeWait bounds the wait for the peer to hang up after a goodbye.
	byeWait = 2 * time.Second
)

// Config sets up one end of a session.
type Config struct {
	// Accept makes this the server's end. It is called with each new stream,
	// and must not block or call the stream's methods.
	Accept func(*Stream)
	// Grace is how long the session outlasts its connection; both ends need the
	// same. With 0 it ends with the connection, and sends no keepalives.
	Grace time.Duration
	// Dropped is called, in a goroutine of its own, when a grace period begins.
	Dropped func()
}

// A Session is one end of a set of streams.
type Session struct {
	cfg  Config
	done chan struct{}
	// unused is the part of each window that this end does without.
	unused int

	mu       sync.Mutex
	link     *link // nil between connections
	err      error // why the session ended
	closing  bool
	held     bool
	deadline *time.Timer // runs between connections
	streams  map[uint32]*Stream
	lastID   uint32
	grown    int // what the open streams' windows have grown by
	out      outbox
	waiting  []*Stream // for room in the outbox
	acked    uint64    // of our bytes, by the peer
	received uint64    // of the peer's bytes, in whole frames
	reported uint64    // received, as last acknowledged
}

// New starts a session on conn, and closes conn when done with it.
func New(conn io.ReadWriteCloser, cfg Config) *Session {
	s := &Session{cfg: cfg, done: make(chan struct{}), streams: map[uint32]*Stream{}}
	if _, near := conn.(Drainer); near && cfg.Accept != nil && cfg.Grace == 0 {
		s.unused = window / 2 // with no distance to cover, it would only fill the client's memory
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.attach(conn)
	return s
}

// Done is closed when the session has ended.
func (s *Session) Done() <-chan struct{} { return s.done }

// Err returns why the session ended, or nil.
func (s *Session) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// Open makes a stream. The server learns of it with its first message.
func (s *Session) Open() (*Stream, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.err != nil:
		return nil, s.err
	case s.closing:
		return nil, ErrClosed
	case len(s.streams) >= MaxStreams:
		return nil, ErrTooManyStreams
	}
	// IDs wrap around in a session that lives long enough.
	for s.lastID++; s.streams[s.lastID] != nil; {
		s.lastID++
	}
	s.out.add(header{stream: s.lastID, typ: typeOpen}, nil)
	return s.newStream(s.lastID), nil
}

// Close says goodbye, ends every stream, and closes the connection.
func (s *Session) Close() { s.CloseWith("") }

// A Goodbye is the reason that the peer gave for ending the session.
type Goodbye string

func (g Goodbye) Error() string { return string(g) }
func (Goodbye) Unwrap() error   { return ErrPeerClosed }

// CloseWith is Close with a reason for the peer.
func (s *Session) CloseWith(reason string) {
	s.mu.Lock()
	l := s.link
	polite := l != nil && (s.cfg.Grace > 0 || reason != "") && !s.held
	if polite && !s.closing {
		s.queue(header{typ: typeBye}, []byte(reason[:min(len(reason), maxReason)]))
	}
	s.closing = true
	s.mu.Unlock()
	if polite {
		timer := time.NewTimer(byeWait)
		defer timer.Stop()
		select {
		case <-s.done:
		case <-timer.C:
		}
	}
	s.Fail(ErrClosed)
	if l != nil {
		<-l.closed
	}
}

// Fail ends the session with err, unless it has ended already.
func (s *Session) Fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fail(err)
}

func (s *Session) fail(err error) {
	if s.err != nil {
		return
	}
	if s.err = err; s.closing {
		s.err = ErrClosed
	}
	s.detach()
	s.stopDeadline()
	for _, st := range s.streams {
		st.end(s.err)
	}
	s.out = outbox{}
	close(s.done)
}

// Hold suspends keepalives and the grace period's clock, while the peer is
// known to be frozen.
func (s *Session) Hold(held bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held = held
}

// Suspend gives up the connection, if there is one, and returns the offset from
// which the peer must send again after [Session.Resume].
func (s *Session) Suspend() (received uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drop(s.link, errors.New("the peer redialled"))
	return s.received
}

// Resume goes on over conn, from the offset that the peer's Suspend returned.
func (s *Session) Resume(conn io.ReadWriteCloser, peerReceived uint64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil && (s.link != nil || peerReceived < s.acked || peerReceived > s.out.taken) {
		s.fail(violation("the session cannot resume at offset %d", peerReceived))
	}
	if s.err != nil {
		return s.err
	}
	s.stopDeadline()
	s.acked, s.out.taken, s.reported = peerReceived, peerReceived, s.received
	s.reclaim()
	s.attach(conn)
	return nil
}

// drop handles the loss of l, unless the session has moved on from it.
func (s *Session) drop(l *link, cause error) {
	if l == nil || s.link != l {
		return
	}
	if s.cfg.Grace == 0 || s.closing || errors.Is(cause, ErrProtocol) {
		s.fail(cause)
		return
	}
	s.detach()
	var timer *time.Timer
	timer = time.AfterFunc(s.cfg.Grace, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		switch {
		case s.deadline != timer:
		case s.held:
			timer.Reset(s.cfg.Grace)
		default:
			s.fail(fmt.Errorf("%w, and there was no new connection within %v", cause, s.cfg.Grace))
		}
	})
	s.deadline = timer
	if s.cfg.Dropped != nil {
		go s.cfg.Dropped()
	}
}

func (s *Session) stopDeadline() {
	if s.deadline != nil {
		s.deadline.Stop()
		s.deadline = nil
	}
}

// queue leaves a frame to the link's writer, without waiting for room.
func (s *Session) queue(h header, payload []byte) {
	s.add(h, payload)
	s.kick()
}

func (s *Session) add(h header, payload []byte) {
	if s.err != nil {
		return
	}
	if s.out.add(h, payload); s.out.end-s.out.base > maxOutbox {
		s.fail(violation("the peer does not read"))
	}
}

func (s *Session) kick() {
	if s.link != nil {
		s.link.work.Signal()
	}
}

func (s *Session) hasRoom() bool {
	return s.out.end-s.out.taken < maxUnsent && s.out.end-s.out.base < maxUnacked
}
