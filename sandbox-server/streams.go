package server

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// metered counts a wire session's streams against its tenant, since each one
// that stalls holds a window of data. Commands have a quota of their own.
type metered struct {
	driver.Guest
	streams *quota
}

func (m metered) stream(call func() error) error {
	if err := m.streams.take(1); err != nil {
		return err
	}
	defer m.streams.give(1)
	return call()
}

func (m metered) ReadFile(ctx context.Context, req driver.ReadRequest, w io.Writer) error {
	return m.stream(func() error { return m.Guest.ReadFile(ctx, req, w) })
}

func (m metered) WriteFile(ctx context.Context, req driver.WriteRequest, r io.Reader) error {
	return m.stream(func() error { return m.Guest.WriteFile(ctx, req, r) })
}

func (m metered) ReadTree(ctx context.Context, dir driver.Path, visit tree.Visitor) error {
	return m.stream(func() error { return m.Guest.ReadTree(ctx, dir, visit) })
}

func (m metered) WriteTree(ctx context.Context, req driver.TreeRequest, src tree.Source) error {
	return m.stream(func() error { return m.Guest.WriteTree(ctx, req, src) })
}

func (m metered) Scan(ctx context.Context, req driver.ScanRequest, visit tree.Visitor) error {
	return m.stream(func() error { return m.Guest.Scan(ctx, req, visit) })
}

func (m metered) Input(ctx context.Context, req driver.InputRequest, r io.Reader) error {
	return m.stream(func() error { return m.Guest.Input(ctx, req, r) })
}

func (m metered) Watch(ctx context.Context, req driver.WatchRequest, fn func(driver.Event) error) error {
	return m.stream(func() error { return m.Guest.Watch(ctx, req, fn) })
}

func (m metered) Attach(ctx context.Context, req driver.AttachRequest, fn func(driver.Chunk) error) (info driver.ProcessInfo, err error) {
	err = m.stream(func() error {
		info, err = m.Guest.Attach(ctx, req, fn)
		return err
	})
	return info, err
}

func (m metered) Dial(ctx context.Context, port int) (net.Conn, error) {
	if err := m.streams.take(1); err != nil {
		return nil, err
	}
	conn, err := m.Guest.Dial(ctx, port)
	if err != nil {
		m.streams.give(1)
		return nil, err
	}
	return &meteredConn{Conn: conn, streams: m.streams}, nil
}

func (m metered) Listen(ctx context.Context, port int) (net.Listener, error) {
	ln, err := m.Guest.Listen(ctx, port)
	if err != nil {
		return nil, err
	}
	return meteredListener{ln, m.streams}, nil
}

type meteredListener struct {
	net.Listener
	streams *quota
}

// Accept drops a connection that is past the quota, as an error would end the listener.
func (l meteredListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if l.streams.take(1) == nil {
			return &meteredConn{Conn: conn, streams: l.streams}, nil
		}
		conn.Close()
	}
}

type meteredConn struct {
	net.Conn
	streams *quota
	closed  sync.Once
}

// WriteTo keeps the connection's own, which copies less.
func (c *meteredConn) WriteTo(w io.Writer) (int64, error) { return io.Copy(w, c.Conn) }

func (c *meteredConn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

func (c *meteredConn) Close() error {
	c.closed.Do(func() { c.streams.give(1) })
	return c.Conn.Close()
}
