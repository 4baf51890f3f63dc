package wire

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync/atomic"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire/internal/mux"
)

// A Dialer makes a new byte stream to a server. Closing the stream must unblock
// its Read and Write. The context bounds the call, not the stream.
type Dialer func(ctx context.Context) (io.ReadWriteCloser, error)

// redialAttempt bounds one attempt, so that a frozen one leaves time for another.
const redialAttempt = 10 * time.Second

// A Client is a [driver.Guest] at the other end of a byte stream.
type Client struct {
	session *mux.Session
	ready   chan struct{} // closed once session is set
	hello   Hello
	info    driver.Info
	redial  Dialer
	redials atomic.Uint64
	paused  atomic.Bool
	socket  fileSocket // nil unless the connection is one
}

var _ driver.Guest = (*Client)(nil)

// Connect greets the server on conn, which it closes when done with it.
//
// If hello has a Grace, a lost connection is replaced through redial, and calls
// go on with nothing lost or repeated. Redial must not start a guest, and fails
// with [fs.ErrNotExist] when the guest is known to be gone.
func Connect(ctx context.Context, conn io.ReadWriteCloser, hello Hello, redial Dialer) (*Client, error) {
	if redial == nil {
		hello.Grace = 0
	}
	reply, err := greet(ctx, conn, &hello)
	if err != nil {
		return nil, err
	}
	hello.Setup = nil
	c := &Client{ready: make(chan struct{}), hello: hello, info: reply.Info, redial: redial}
	if hello.Grace == 0 { // or the session could move to another connection
		c.socket, _ = conn.(fileSocket)
	}
	c.session = mux.New(conn, mux.Config{Grace: hello.Grace, Dropped: c.reconnect})
	close(c.ready)
	return c, nil
}

// greet closes conn when it fails.
func greet(ctx context.Context, conn io.ReadWriteCloser, hello *Hello) (reply welcome, err error) {
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	if err = WriteMessage(conn, hello); err == nil {
		err = ReadMessage(conn, &reply)
	}
	switch {
	case !stop():
		err = ctx.Err()
	case err != nil:
		err = driver.Errorf(driver.ErrUnavailable, "the guest did not answer: %w", err)
	default:
		err = reply.Err.Err()
	}
	if err != nil {
		conn.Close()
	}
	return reply, err
}

func (c *Client) reconnect() {
	<-c.ready
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		select {
		case <-c.session.Done():
			cancel()
		case <-ctx.Done():
		}
	}()
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		err := c.resume(ctx)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrVersion) {
			// As text, or a read that was under way would seem to have found no file.
			c.session.Fail(errors.New(err.Error()))
		}
		if err == nil {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

func (c *Client) resume(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, redialAttempt)
	defer cancel()
	conn, err := c.redial(ctx)
	if err != nil {
		return err
	}
	hello := c.hello
	hello.Redial, hello.Received = c.redials.Add(1), c.session.Suspend()
	reply, err := greet(ctx, conn, &hello)
	if err != nil {
		return err
	}
	if err = c.session.Resume(conn, reply.Received); err != nil {
		conn.Close()
	}
	return err
}

// Info returns what the server said of its sandbox.
func (c *Client) Info() driver.Info { return c.info }

// SetPaused tells the client whether the guest is frozen. While it is, new calls
// fail at once, and silence is not taken for a dead connection.
func (c *Client) SetPaused(paused bool) {
	c.paused.Store(paused)
	c.session.Hold(paused)
}

// Close ends the session, and with it every call under way.
func (c *Client) Close() error {
	c.session.Close()
	return nil
}

func (c *Client) open() (stream, error) {
	if c.paused.Load() {
		return stream{}, errPaused
	}
	st, err := c.session.Open()
	switch {
	case err == nil:
		return stream{st}, nil
	case errors.Is(err, mux.ErrTooManyStreams):
		return stream{}, driver.Errorf(driver.ErrNoCapacity, "%w", err)
	}
	return stream{}, c.contactError(driver.ErrUnavailable, err)
}

// contactError explains the end of a session. The cause goes in as text, so that
// a transport's own errors are not taken for the sandbox's.
func (c *Client) contactError(class, cause error) error {
	reason, _ := errors.AsType[mux.Goodbye](cause)
	switch {
	case errors.Is(cause, mux.ErrClosed):
		return driver.Errorf(fs.ErrClosed, "the sandbox is closed")
	case reason != "":
		return driver.Errorf(class, "the sandbox has ended: %w", &Error{Text: string(reason)})
	case errors.Is(cause, mux.ErrPeerClosed):
		return driver.Errorf(class, "the sandbox has ended")
	}
	return fmt.Errorf("%w: no contact with its guest, which may have been killed: %s", class, cause.Error())
}
