package egress

import (
	"context"
	"errors"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"time"
)

const (
	// maxHeader bounds the head of a request.
	maxHeader = 64 << 10
	// idleTimeout ends a kept-alive connection that is between requests.
	idleTimeout = 90 * time.Second
)

var quiet = log.New(io.Discard, "", 0)

// A session is one connection from the sandbox. Its requests come one at a time.
type session struct {
	*proxy
	ctx context.Context // ends with the session
	leg *leg
}

func (p *proxy) serve(conn net.Conn) {
	ctx, cancel := context.WithCancel(p.ctx)
	defer cancel()
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	s := &session{proxy: p, ctx: ctx}

	_ = conn.SetDeadline(time.Now().Add(patience)) // a failure shows in the read
	first := make([]byte, 1)
	if _, err := io.ReadFull(conn, first); err != nil {
		return
	}
	if first[0] == socksVersion {
		s.socks(conn)
		return
	}
	_ = conn.SetDeadline(time.Time{})
	s.serveHTTP(resume(conn, first), s.handle)
}

// serveHTTP returns once conn is closed.
func (s *session) serveHTTP(conn net.Conn, handler http.HandlerFunc) {
	server := &http.Server{
		Handler: handler, ErrorLog: quiet, MaxHeaderBytes: maxHeader, ReadHeaderTimeout: patience, IdleTimeout: idleTimeout,
		BaseContext: func(net.Listener) context.Context { return s.ctx }, DisableGeneralOptionsHandler: true,
	}
	_ = server.Serve(singleListener{&single{Conn: conn, closed: make(chan struct{})}}) // always net.ErrClosed
}

// handle answers a request that is addressed to the proxy.
func (s *session) handle(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodConnect {
		s.connect(w, r)
		return
	}
	d := decision{sandbox: s.name, via: r.URL.Scheme}
	usual := map[string]uint16{"http": 80, "https": 443}[r.URL.Scheme]
	if usual == 0 {
		d.via = "http"
		s.fail(w, d, refuse("this is a proxy: it takes CONNECT, SOCKS5, and requests for whole http or https URLs"))
		return
	}
	// The URL alone says where it goes: package http has dropped any Host header.
	if err := d.aim(r.URL.Host, usual); err != nil {
		s.fail(w, d, err)
		return
	}
	s.forward(w, r, d)
}

// aim sets the target of d.
func (d *decision) aim(authority string, usual uint16) error {
	t, err := parseTarget(authority, usual)
	if err != nil {
		return refuse("bad target %.100q: %v", authority, err)
	}
	d.target = t
	return nil
}

func (s *session) connect(w http.ResponseWriter, r *http.Request) {
	d := decision{sandbox: s.name, via: "connect"}
	var far *farConn
	err := d.aim(r.URL.Host, 0)
	if err == nil {
		far, err = s.open(d)
	}
	if err != nil {
		w.Header().Set("Connection", "close")
		s.fail(w, d, err)
		return
	}
	defer far.Close()
	near, in, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer near.Close()
	if _, err := io.WriteString(near, "HTTP/1.1 200 Connection established\r\n\r\n"); err == nil {
		s.tunnel(resume(near, buffered(in.Reader)), far, d)
	}
}

// open decides on a tunnel, and makes its far end.
func (s *session) open(d decision) (*farConn, error) {
	scheme := "https"
	if d.target.port == 80 {
		scheme = "http"
	}
	way, err := s.gate.route(s.ctx, s.gate.ruling.Load(), d.target, scheme)
	if err != nil {
		return nil, err
	}
	s.gate.allowed(d, way, nil)
	conn, err := s.gate.dial(s.ctx, way)
	if err != nil {
		return nil, err
	}
	return s.gate.track(s.ctx, conn, s.name, way)
}

// explain records why d came to nothing, and returns that for the command.
func (s *session) explain(d decision, err error) (text string, refused bool) {
	if no, ok := errors.AsType[*refusal](err); ok {
		return s.gate.refused(d, no), true
	}
	cause := s.gate.ruling.Load().masks.text(err.Error())
	cause = cause[:min(len(cause), 512)]
	s.gate.audit(d, "fail", slog.String("reason", cause))
	return "egress to " + d.target.String() + " failed: " + cause, false
}

func (s *session) fail(w http.ResponseWriter, d decision, err error) {
	text, refused := s.explain(d, err)
	status := http.StatusBadGateway
	if refused {
		status = http.StatusForbidden
	}
	http.Error(w, "sandseam: "+text, status)
}
