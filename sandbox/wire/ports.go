package wire

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire/internal/codec"
	"github.com/sandseam/sandseam/sandbox/wire/internal/mux"
)

// A connection is a call whose first value is the far end's port, followed by
// data both ways. A listener is a call that stays open; each Accept is another
// call, so that the server never has to open a stream.

// establish makes a call and waits for its first value, after which ctx no
// longer matters.
func (c *Client) establish(ctx context.Context, op byte, port int) (*request, int, error) {
	r, err := c.start(ctx, op, &port, &none{})
	if err != nil {
		return nil, 0, err
	}
	kind, payload, err := r.next()
	if err == nil {
		port, err = decodeValue[int](kind, payload)
	}
	if err == nil && !r.unhook() {
		err = ctx.Err()
	}
	if err != nil {
		return nil, 0, cmp.Or(r.finish(err), errNoValue)
	}
	return r, port, nil
}

func loopback(port int) *net.TCPAddr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port} }

// Dial implements [driver.Ports].
func (c *Client) Dial(ctx context.Context, port int) (net.Conn, error) {
	r, local, err := c.establish(ctx, opDial, port)
	if err != nil {
		return nil, err
	}
	return newConn(r, local, port), nil
}

// Listen implements [driver.Ports].
func (c *Client) Listen(ctx context.Context, port int) (net.Listener, error) {
	r, port, err := c.establish(ctx, opListen, port)
	if err != nil {
		return nil, err
	}
	l := &listener{request: r, port: port}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	return l, nil
}

type listener struct {
	request *request
	port    int
	ctx     context.Context
	cancel  context.CancelFunc
	once    sync.Once
}

func (l *listener) Accept() (net.Conn, error) {
	r, remote, err := l.request.client.establish(l.ctx, opAccept, l.port)
	if err != nil {
		if l.ctx.Err() != nil {
			err = net.ErrClosed
		}
		return nil, &net.OpError{Op: "accept", Net: "tcp", Addr: l.Addr(), Err: err}
	}
	return newConn(r, l.port, remote), nil
}

func (l *listener) Addr() net.Addr { return loopback(l.port) }

// Close returns once the port is free.
func (l *listener) Close() error {
	l.once.Do(func() {
		l.cancel()
		_ = l.request.finish(net.ErrClosed)
	})
	return nil
}

type conn struct {
	client        *Client
	stream        stream
	local, remote int
	closed, shut  atomic.Bool

	readMu, writeMu sync.Mutex
	in              reader
}

func newConn(r *request, local, remote int) *conn {
	c := &conn{client: r.client, stream: r.stream, local: local, remote: remote}
	c.in.next = func() (byte, []byte, error) {
		kind, payload, err := c.stream.Recv()
		if err == nil && kind == kindResult {
			var failure *Error
			err = cmp.Or(codec.Decode(payload, &failure), failure.Err(), errNoValue)
		}
		return kind, payload, c.explain("read", err)
	}
	return c
}

func (c *conn) explain(op string, err error) error {
	var failure *Error
	switch {
	case err == nil:
		return nil
	case c.closed.Load():
		err = net.ErrClosed
	case errors.Is(err, mux.ErrPeerClosed):
		err = errors.New("the connection was closed in the sandbox")
	case !errors.Is(err, os.ErrDeadlineExceeded) && !errors.As(err, &failure):
		err = c.client.contactError(driver.ErrLost, err)
	}
	return &net.OpError{Op: op, Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: err}
}

func (c *conn) Read(p []byte) (int, error) {
	c.readMu.Lock()
	defer c.readMu.Unlock()
	if c.closed.Load() {
		return 0, c.explain("read", net.ErrClosed)
	}
	return c.in.Read(p)
}

func (c *conn) WriteTo(w io.Writer) (int64, error) {
	c.readMu.Lock()
	defer c.readMu.Unlock()
	return c.in.WriteTo(w)
}

func (c *conn) Write(p []byte) (int, error) {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	if c.shut.Load() {
		return 0, &net.OpError{Op: "write", Net: "tcp", Addr: c.RemoteAddr(), Err: io.ErrClosedPipe}
	}
	n, err := writer{c.stream, kindData}.Write(p)
	return n, c.explain("write", err)
}

// CloseWrite lets the other end read to its end, and leaves reading open.
func (c *conn) CloseWrite() error {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	if c.shut.Swap(true) {
		return nil
	}
	return c.explain("close", c.stream.Send(kindEnd, nil))
}

func (c *conn) Close() error {
	c.closed.Store(true)
	c.stream.Close()
	return nil
}

func (c *conn) LocalAddr() net.Addr  { return loopback(c.local) }
func (c *conn) RemoteAddr() net.Addr { return loopback(c.remote) }

func (c *conn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.stream.SetRecvDeadline(t)
	return nil
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	c.stream.SetSendDeadline(t)
	return nil
}
