package wire

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire/internal/mux"
)

// linger bounds the delivery of what a client wrote before it closed.
const linger = 30 * time.Second

func portOf(addr net.Addr) int {
	if tcp, ok := addr.(*net.TCPAddr); ok {
		return tcp.Port
	}
	return 0
}

func (s *session) dial(ctx context.Context, c served, port int) error {
	if port < 0 {
		if s.server.Settle == nil || s.relayed {
			return driver.Errorf(fs.ErrInvalid, "bad port %d", port)
		}
		return s.dialSelf(ctx, c, port)
	}
	conn, err := s.Guest.Dial(ctx, port)
	if err != nil {
		return err
	}
	return relay(c, conn, portOf(conn.LocalAddr()))
}

// A backlog hands a listener's connections to the calls that accept them.
type backlog struct {
	conns chan net.Conn
	done  chan struct{}
	err   error
}

func (s *session) listen(ctx context.Context, c served, port int) error {
	ln, err := s.Guest.Listen(ctx, port)
	if err != nil {
		return err
	}
	defer ln.Close()
	defer context.AfterFunc(ctx, func() { ln.Close() })()
	port = portOf(ln.Addr())
	b := &backlog{conns: make(chan net.Conn), done: make(chan struct{})}
	defer close(b.done)
	s.listeners.Store(port, b)
	defer s.listeners.CompareAndDelete(port, b)
	for b.err = c.sendValue(kindValue, &port); b.err == nil; {
		var conn net.Conn
		if conn, b.err = ln.Accept(); b.err != nil {
			break
		}
		select {
		case b.conns <- conn:
		case <-ctx.Done():
			conn.Close()
		}
	}
	return b.err
}

func (s *session) accept(ctx context.Context, c served, port int) error {
	v, _ := s.listeners.Load(port)
	b, ok := v.(*backlog)
	if !ok {
		return net.ErrClosed
	}
	select {
	case conn := <-b.conns:
		return relay(c, conn, portOf(conn.RemoteAddr()))
	case <-b.done:
		return b.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// relay copies both ways until both are done, and closes conn.
func relay(c served, conn net.Conn, port int) error {
	defer conn.Close()
	if err := c.sendValue(kindValue, &port); err != nil {
		return err
	}
	defer context.AfterFunc(c.Context(), func() {
		_ = conn.SetReadDeadline(time.Now())
		_ = conn.SetWriteDeadline(time.Now().Add(linger))
	})()
	inbound := make(chan error, 1)
	go func() {
		_, err := io.Copy(conn, c.body())
		if half, ok := conn.(interface{ CloseWrite() error }); ok && err == nil {
			err = half.CloseWrite()
		}
		inbound <- err
	}()
	err := c.sendBody(conn)
	if err != nil && c.Context().Err() == nil {
		return err // the socket failed, so the other direction is over too
	}
	if err := <-inbound; !errors.Is(err, mux.ErrPeerClosed) {
		return err
	}
	return nil
}
