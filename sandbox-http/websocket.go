//go:build !js

package http

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net/http"
	"sync"

	"github.com/coder/websocket"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

// dial opens the WebSocket at path, as a byte stream.
func (c *client) dial(ctx context.Context, path string) (io.ReadWriteCloser, error) {
	var raw *corked
	var failed error
	upgrade := roundTripper(func(req *http.Request) (resp *http.Response, _ error) {
		resp, _, failed = c.send(req.Context(), request{method: req.Method, path: path, header: req.Header, harmless: true})
		if failed != nil {
			return nil, failed
		}
		if conn, ok := resp.Body.(io.ReadWriteCloser); ok {
			raw = &corked{ReadWriteCloser: conn}
			resp.Body = raw
		}
		return resp, nil
	})
	ws, _, err := websocket.Dial(ctx, c.base+path, &websocket.DialOptions{HTTPClient: &http.Client{Transport: upgrade}}) //nolint:bodyclose // the library owns it
	switch {
	case err == nil:
		return &stream{httpapi.Stream(ws, websocket.MessageBinary), raw}, nil
	case failed == nil:
		failed = errors.New("the reply was no upgrade")
	case !refusesUpgrade(failed):
		return nil, failed
	}
	return nil, driver.Errorf(errors.ErrUnsupported, "no WebSocket gets through to the daemon (%s): have the proxy pass the Upgrade and Connection headers on, or use ?plain=true or Options.Plain", failed.Error())
}

// refusesUpgrade reports a proxy's own refusal, or the daemon's answer to a
// request that a proxy made into an ordinary one.
func refusesUpgrade(err error) bool {
	if e, ok := errors.AsType[foreignError](err); ok {
		return e.status/100 == 4 && e.status != http.StatusTooManyRequests || e.status == http.StatusNotImplemented
	}
	e, ok := errors.AsType[*httpapi.Error](err)
	return ok && e.Code == httpapi.StatusCode(http.StatusBadRequest)
}

type stream struct {
	io.ReadWriteCloser
	raw *corked
}

// The library masks a message through a buffer of 4 KiB, with a system call for
// each. Larger messages are gathered again.
const (
	libraryBuffer = 4 << 10
	corkSize      = 260 << 10
)

var corks = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, corkSize) }}

func (s *stream) Write(p []byte) (int, error) {
	if len(p) < libraryBuffer-16 {
		return s.ReadWriteCloser.Write(p)
	}
	s.raw.cork()
	n, err := s.ReadWriteCloser.Write(p)
	return n, errors.Join(err, s.raw.uncork())
}

// corked holds writes back between cork and uncork.
type corked struct {
	io.ReadWriteCloser
	mu   sync.Mutex // the library's reader writes too, in answer to a ping
	held *bufio.Writer
}

func (c *corked) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held != nil {
		return c.held.Write(p)
	}
	return c.ReadWriteCloser.Write(p)
}

func (c *corked) cork() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held = corks.Get().(*bufio.Writer)
	c.held.Reset(c.ReadWriteCloser)
}

func (c *corked) uncork() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.held.Flush()
	c.held.Reset(nil)
	corks.Put(c.held)
	c.held = nil
	return err
}
