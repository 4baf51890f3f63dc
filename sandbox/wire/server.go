package wire

import (
	"errors"
	"io"
	"io/fs"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire/internal/mux"
)

const (
	// helloWait bounds the wait for a new connection's greeting.
	helloWait = time.Minute
	undoWait  = 500 * time.Millisecond
)

// A Server serves sessions, each of which may span several connections.
type Server struct {
	// Admit decides on a new session. Its error goes to the client.
	Admit func(Hello) (Service, error)
	// Settle, if set, answers [Settle], and lets a session carry those of a [Relay].
	Settle func(*Terms) error

	mu       sync.Mutex
	sessions map[string]*session
	closed   bool
}

// A Service is what one session gets.
type Service struct {
	Guest driver.Guest
	Info  driver.Info
	// Busy, if set, is called with 1 as each call starts and with -1 as it ends.
	// Listening and accepting do not count.
	Busy func(delta int)
	// Hold, if set, is told the size of each listing or search result that is to
	// wait for the client. Its error goes to the client instead.
	Hold func(size int) (release func(), err error)
	// Done, if set, is called once the session and all its calls have ended.
	Done func()
}

type session struct {
	Service
	server    *Server
	relayed   bool
	socket    fileSocket    // nil unless the connection is one
	resumed   atomic.Uint64 // counts connections
	calls     sync.WaitGroup
	over      chan struct{} // closed once the last call has returned
	arriving  atomic.Int32
	listeners sync.Map // port → *backlog

	mu      sync.Mutex // held while a connection is being attached
	mux     *mux.Session
	redials uint64
}

// Serve greets a client on conn and returns; the session goes on in the
// background. The server closes conn when it is done with it.
func (s *Server) Serve(conn io.ReadWriteCloser) error { return s.serve(conn, false) }

func (s *Server) serve(conn io.ReadWriteCloser, relayed bool) (err error) {
	timer := time.AfterFunc(helloWait, func() { conn.Close() })
	defer timer.Stop()
	var hello Hello
	switch err = ReadMessage(conn, &hello); {
	case err == nil && hello.Redial > 0:
		err = s.resume(conn, hello)
	case err == nil:
		err = s.begin(conn, hello, relayed)
	}
	if err != nil {
		// This also shows a client of another version ours.
		_ = WriteMessage(conn, &welcome{Err: NewError(err)})
		conn.Close()
	}
	return err
}

func (s *Server) begin(conn io.ReadWriteCloser, hello Hello, relayed bool) (err error) {
	ses := &session{server: s, relayed: relayed, over: make(chan struct{})}
	if hello.Grace == 0 { // or the session could move to another connection
		ses.socket, _ = conn.(fileSocket)
	}
	ses.mu.Lock()
	defer ses.mu.Unlock()
	if err := s.add(hello.Token, ses); err != nil {
		return err
	}
	end := func() {
		ses.calls.Wait()
		s.mu.Lock()
		delete(s.sessions, hello.Token)
		s.mu.Unlock()
		close(ses.over)
		if ses.Done != nil {
			ses.Done()
		}
	}
	if ses.Service, err = s.Admit(hello); err == nil {
		err = WriteMessage(conn, &welcome{Info: ses.Info})
	}
	if err != nil {
		end()
		return err
	}
	m := mux.New(conn, mux.Config{Grace: hello.Grace, Accept: func(st *mux.Stream) {
		link := ses.resumed.Load()
		ses.calls.Go(func() { ses.serve(stream{st}, link) })
	}})
	ses.mux = m
	go func() {
		<-m.Done()
		end()
	}()
	return nil
}

func (s *Server) add(token string, ses *session) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.closed:
		return driver.Errorf(driver.ErrUnavailable, "the sandbox is ending")
	case token == "" || s.sessions[token] != nil:
		return driver.Errorf(fs.ErrInvalid, "a new session needs a token of its own")
	case s.sessions == nil:
		s.sessions = map[string]*session{}
	}
	s.sessions[token] = ses
	return nil
}

var errNoSession = driver.Errorf(fs.ErrNotExist, "the guest has restarted, or gave up waiting for this client")

func (s *Server) resume(conn io.ReadWriteCloser, hello Hello) error {
	s.mu.Lock()
	ses := s.sessions[hello.Token]
	s.mu.Unlock()
	if ses == nil {
		return errNoSession
	}
	ses.mu.Lock()
	defer ses.mu.Unlock()
	switch {
	case ses.mux == nil || ses.mux.Err() != nil:
		return errNoSession
	case hello.Redial <= ses.redials:
		return errors.New("a later redial came first")
	}
	ses.redials = hello.Redial
	received := ses.mux.Suspend()
	ses.resumed.Add(1)
	if err := WriteMessage(conn, &welcome{Received: received}); err != nil {
		return err
	}
	return ses.mux.Resume(conn, hello.Received)
}

// Close refuses new sessions, and tells the clients of the others that they are over.
func (s *Server) Close() { s.CloseWith("") }

// CloseWith is Close with a reason that the clients' errors will give. It waits
// a moment for calls to undo what they had begun.
func (s *Server) CloseWith(reason string) {
	s.closeSessions(reason, true) // while those that carry them still can
	s.closeSessions(reason, false)
}

func (s *Server) closeSessions(reason string, relayed bool) {
	var wg sync.WaitGroup
	s.mu.Lock()
	s.closed = true
	for _, ses := range s.sessions {
		if ses.relayed != relayed {
			continue
		}
		wg.Go(func() {
			ses.mu.Lock()
			m := ses.mux
			ses.mu.Unlock()
			if m != nil {
				m.CloseWith(reason)
				select {
				case <-ses.over:
				case <-time.After(undoWait):
				}
			}
		})
	}
	s.mu.Unlock()
	wg.Wait()
}
