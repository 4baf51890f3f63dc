package sandboxtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/sandseam/sandseam/sandbox"
)

// listen returns a listener in the sandbox, and its port.
func (c *check) listen() (net.Listener, int) {
	c.Helper()
	c.need(c.caps.Ports, "Capabilities.Ports")
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel() // it bounds the call, not the listener
	l, err := c.sb.Listen(ctx, 0)
	c.ok(err)
	c.Cleanup(func() { l.Close() })
	addr, ok := l.Addr().(*net.TCPAddr)
	if !ok || addr.Port == 0 {
		c.Fatalf("the listener's address is %#v", l.Addr())
	}
	return l, addr.Port
}

func (c *check) adopt(conn net.Conn, err error) net.Conn {
	c.Helper()
	c.ok(err)
	c.Cleanup(func() { conn.Close() })
	c.ok(conn.SetDeadline(time.Now().Add(c.cfg.Patience)))
	return conn
}

func (c *check) accept(l net.Listener) net.Conn {
	c.Helper()
	var conn net.Conn
	err := c.background("Accept", func() (err error) {
		conn, err = l.Accept()
		return err
	})()
	return c.adopt(conn, err)
}

// connected returns both ends of a connection through the sandbox's loopback.
func (c *check) connected() (dialled, accepted net.Conn) {
	c.Helper()
	l, port := c.listen()
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel() // it bounds the call, not the connection
	return c.adopt(c.sb.Dial(ctx, port)), c.accept(l)
}

// passes sends data one way, and then ends that direction.
func (c *check) passes(from, to net.Conn, data []byte) {
	c.Helper()
	sent := c.background("a write", func() error {
		half, ok := from.(interface{ CloseWrite() error })
		if !ok {
			return errors.Join(errors.New("the connection has no CloseWrite"), from.Close())
		}
		return errors.Join(errOf(from.Write(data)), half.CloseWrite())
	})
	got, err := io.ReadAll(to)
	c.ok(errors.Join(err, sent()))
	sameBytes(c, "what arrived", got, data)
}

var portCases = []testCase{
	{"ports/half-close", quick, func(c *check) {
		dialled, accepted := c.connected()
		c.passes(dialled, accepted, noise(6<<20))
		c.passes(accepted, dialled, []byte("the answer comes after the end of the question"))
		dialled, accepted = c.connected()
		c.passes(accepted, dialled, nil)
		c.passes(dialled, accepted, noise(100_000))
	}},
	{"ports/a-command-reaches-a-listener", quick, func(c *check) {
		l, port := c.listen()
		p := c.start(c.ctx, sandbox.Cmd{Script: fmt.Sprintf("exec 3<>/dev/tcp/127.0.0.1/%d; cat <&3 >&3", port)})
		conn := c.accept(l)
		c.passes(conn, conn, []byte("12345"))
		c.exits(p, 0)
	}},
	{"ports/deadlines-and-close", quick, func(c *check) {
		dialled, accepted := c.connected()
		c.ok(dialled.SetReadDeadline(time.Now().Add(10 * time.Millisecond)))
		c.fails("a read past its deadline", errOf(dialled.Read(make([]byte, 1))), os.ErrDeadlineExceeded)
		c.ok(dialled.SetReadDeadline(time.Time{}))
		blocked := c.background("a read of a closed connection", func() error { return errOf(dialled.Read(make([]byte, 1))) })
		c.ok(dialled.Close())
		c.fails("a read of a closed connection", blocked())
		_, err := accepted.Read(make([]byte, 1))
		c.that(err != nil && !errors.Is(err, os.ErrDeadlineExceeded), "the peer of a closed connection read %v", err)
	}},
	{"ports/taken-and-closed", quick, func(c *check) {
		c.need(c.caps.Ports, "Capabilities.Ports")
		c = c.fresh(nil)
		l, port := c.listen()
		c.fails("listening on a taken port", errOf(c.sb.Listen(c.ctx, port)))
		blocked := c.background("Accept", func() error { return errOf(l.Accept()) })
		c.ok(l.Close())
		c.fails("Accept on a closed listener", blocked(), net.ErrClosed)
		c.eventually("the port is closed", func() bool {
			conn, err := c.sb.Dial(c.ctx, port)
			if err == nil {
				conn.Close()
			}
			return err != nil
		})
	}},
	{"ports/dial-stays-in-the-sandbox", quick, func(c *check) {
		c.need(c.caps.Ports, "Capabilities.Ports")
		c.need(c.caps.Network == sandbox.NetworkNone, "a sandbox with no network")
		c.needSameMachine()
		l, err := net.Listen("tcp", "127.0.0.1:0")
		c.ok(err)
		defer l.Close()
		c.fails("dialling a port of the host", errOf(c.fresh(nil).sb.Dial(c.ctx, l.Addr().(*net.TCPAddr).Port)))
	}},
}
