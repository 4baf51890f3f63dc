package egress

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"time"
)

const (
	tlsHandshake = 22
	// maxHello bounds a ClientHello with its records' headers.
	maxHello = 128 << 10
)

var (
	requestLine = regexp.MustCompile(`^[A-Z]+ \S+ HTTP/1\.`)
	// accessDenied is a fatal TLS alert.
	accessDenied = []byte{21, 3, 3, 0, 2, 2, 49}
)

// tunnel joins near and far, once near's first bytes have shown which host it
// really asks for.
func (s *session) tunnel(near net.Conn, far *farConn, d decision) {
	// In some protocols the server speaks first.
	inbound := make(chan struct{})
	go func() {
		defer close(inbound)
		if err := pump(near, far); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			near.Close()
		}
	}()
	relay := func(from io.Reader) {
		if err := pump(far, from); err != nil {
			if no, ok := errors.AsType[*refusal](err); ok {
				s.gate.refused(d, no)
			}
			far.Close()
		}
		<-inbound
	}
	// inspect takes far back, for requests that are checked one by one.
	inspect := func(client net.Conn, scheme string) {
		_ = far.SetReadDeadline(time.Unix(1, 0)) // a failure shows in its next use
		<-inbound
		_ = far.SetReadDeadline(time.Time{})
		d.via, s.leg = scheme, s.newLeg(s.gate.ruling.Load(), far.route, scheme, far)
		s.serveHTTP(client, func(w http.ResponseWriter, r *http.Request) {
			if no := s.gate.ruling.Load().announces(d.target, "Host header", r.Host); no != nil {
				s.fail(w, d, no)
			} else {
				s.forward(w, r, d)
			}
		})
	}

	first := make([]byte, 8<<10)
	n, _ := io.ReadAtLeast(near, first, 1) // the next read meets the same end
	first = first[:n]
	client := resume(near, first)
	switch {
	case n > 0 && first[0] == tlsHandshake:
		_ = near.SetReadDeadline(time.Now().Add(patience))
		name, hello, err := readHello(client)
		_ = near.SetReadDeadline(time.Time{})
		r := s.gate.ruling.Load()
		no := r.announces(d.target, "TLS server name", name)
		if err != nil {
			no = refuse("its TLS greeting cannot be read")
		}
		if client = resume(client, hello); no != nil {
			s.gate.refused(d, no)
			_, _ = near.Write(accessDenied) // it is closed in any case
		} else if len(r.bound(d.target)) == 0 {
			relay(client)
		} else if client, err = s.terminate(client, d.target); err != nil {
			s.gate.refused(d, refuse("the proxy ends TLS to add a secret, and the program did not accept that: it needs HTTP/1.1, and to trust $SSL_CERT_FILE"))
		} else {
			inspect(client, "https")
		}
	case n > 0 && (d.target.port == 80 || d.target.port == 443 || requestLine.Match(first)):
		inspect(client, "http")
	default:
		relay(&notHTTP{Reader: client})
	}
}

// A listening connection has only what a client sends, and answers nothing.
type listening struct {
	net.Conn
	from io.Reader
}

func (c listening) Read(p []byte) (int, error) { return c.from.Read(p) }
func (listening) Write(p []byte) (int, error)  { return len(p), nil }

// readHello returns the server name of a ClientHello, however that is split
// into records and packets, and the bytes that it read.
func readHello(conn net.Conn) (name string, read []byte, err error) {
	var seen bytes.Buffer
	enough := errors.New("the greeting was read")
	err = tls.Server(listening{conn, io.TeeReader(io.LimitReader(conn, maxHello), &seen)}, &tls.Config{
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			name = hello.ServerName
			return nil, enough
		},
	}).Handshake()
	if errors.Is(err, enough) {
		err = nil
	}
	return name, seen.Bytes(), err
}

// terminate answers a client's TLS in the name of t.
func (s *session) terminate(conn net.Conn, t target) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(s.ctx, patience)
	defer cancel()
	server := tls.Server(conn, &tls.Config{
		NextProtos: []string{"http/1.1"}, SessionTicketsDisabled: true, DynamicRecordSizingDisabled: true,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return s.authority().issue(t.host) },
	})
	return server, server.HandshakeContext(ctx)
}

// notHTTP fails if its first line turns out to be a request's after all: one
// that is split or oddly spelled would otherwise carry any Host header.
type notHTTP struct {
	io.Reader
	begun, over bool
	matched     int
}

func (r *notHTTP) Read(p []byte) (int, error) {
	const mark = "http/"
	n, err := r.Reader.Read(p)
	for i := 0; i < n && !r.over; i++ {
		c := p[i]
		if 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
		}
		r.over, r.begun = r.begun && c == '\n', r.begun || c > ' '
		if c != mark[r.matched] {
			r.matched = 0
		}
		if c == mark[r.matched] {
			if r.matched++; r.matched == len(mark) {
				return 0, refuse("it carries HTTP in a form whose Host cannot be checked: use plain HTTP/1.1, or TLS")
			}
		}
	}
	return n, err
}
