package server

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strconv"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

// A call is one request and its reply.
type call struct {
	server *Server
	view   view
	ctx    context.Context
	r      *http.Request
	query  url.Values
	key    string // of idempotency
	w      reply
	// body is read into data, unless the route streams it.
	body     body
	streamed bool
	data     held

	failure *httpapi.Error
	cut     bool // the failure came after the status
}

func newCall(s *Server, w http.ResponseWriter, r *http.Request) *call {
	c := &call{server: s, r: r}
	control, stall := http.NewResponseController(w), s.opts.Limits.Stall
	c.body = body{r: r.Body, control: control, stall: stall, patience: stall, ended: r.ContentLength == 0}
	c.w = reply{ResponseWriter: w, control: control, stall: stall, body: &c.body}
	return c
}

func (c *call) finish() {
	c.data.release()
	c.body.abandon()
	c.w.finish()
}

func (c *call) name() string { return c.r.PathValue("name") }

func (c *call) provider() *sandbox.Provider { return sandbox.NewProvider(&c.view) }

// bare takes off the prefix that a provider adds, as the client's adds it again.
func bare(err error) error {
	if inner := errors.Unwrap(err); inner != nil {
		return inner
	}
	return err
}

// use calls fn with the sandbox that the path names.
func (c *call) use(fn func(*sandbox.Sandbox) error) error {
	sb, err := c.provider().Open(c.ctx, c.name())
	if err != nil {
		return bare(err)
	}
	return using(sb, fn)
}

func leaseOf(sb *sandbox.Sandbox) *lease { return sb.Driver().(*lease) }

func using(sb *sandbox.Sandbox, fn func(*sandbox.Sandbox) error) error {
	defer sb.Close()
	err := fn(sb)
	if lostContact(err) {
		leaseOf(sb).link.checked.Store(nil)
	}
	if errors.Is(err, fs.ErrClosed) {
		return driver.Errorf(driver.ErrLost, "the sandbox has ended")
	}
	if err != nil && httpapi.DeadEnd(err) {
		return invalid("%w", err)
	}
	return err
}

// receive makes the request's body ready for its handler.
func (c *call) receive(streamed bool) error {
	c.streamed, c.body.limit = streamed, c.server.opts.Limits.Body
	if streamed {
		c.body.limit = c.server.opts.Limits.Upload
	}
	switch coding := c.r.Header.Get("Content-Encoding"); {
	case c.r.ContentLength > c.body.limit:
		return tooLarge("the body", c.body.limit)
	case coding != "" && coding != "identity":
		return invalid("a body cannot have a Content-Encoding")
	case streamed || c.body.ended:
		return nil
	}
	c.data = held{quota: &c.view.memory, limit: c.body.limit}
	_, err := io.CopyBuffer(&c.data, &c.body, make([]byte, min(max(c.r.ContentLength, 4<<10), 64<<10)))
	return err
}

func tooLarge(what string, limit int64) error {
	return driver.Errorf(httpapi.ErrTooLarge, "%s is larger than this daemon's limit of %d bytes", what, limit)
}

// held is a buffer that counts against a tenant's memory.
type held struct {
	bytes []byte
	quota *quota
	limit int64
}

// Expect implements [driver.SizeHinter].
func (h *held) Expect(size int64) error {
	if size > h.limit {
		return tooLarge("the file", h.limit)
	}
	return nil
}

func (h *held) Write(p []byte) (int, error) {
	err := h.Expect(int64(len(h.bytes) + len(p)))
	if err == nil {
		err = h.quota.take(int64(len(p)))
	}
	if err != nil {
		return 0, err
	}
	h.bytes = append(h.bytes, p...)
	return len(p), nil
}

func (h *held) release() {
	if len(h.bytes) > 0 {
		h.quota.give(int64(len(h.bytes)))
	}
}

func newEncoder(w io.Writer) *json.Encoder {
	e := json.NewEncoder(w)
	e.SetEscapeHTML(false)
	return e
}

func (c *call) json(status int, v any) error {
	var buf bytes.Buffer
	if err := newEncoder(&buf).Encode(v); err != nil {
		return err
	}
	return c.send(status, httpapi.TypeJSON, buf.Bytes())
}

func (c *call) send(status int, mediaType string, data []byte) error {
	if status != http.StatusNoContent {
		c.w.Header().Set("Content-Type", mediaType)
		c.w.Header().Set("Content-Length", strconv.Itoa(len(data)))
	}
	if c.w.WriteHeader(status); len(data) == 0 {
		return nil
	}
	_, err := c.w.Write(data)
	return err
}

// done answers 204, unless err is set.
func (c *call) done(err error) error {
	if err == nil {
		c.w.WriteHeader(http.StatusNoContent)
	}
	return err
}

// withStatus is an error whose status is not that of its class.
type withStatus struct {
	error
	status int
}

func (e withStatus) Unwrap() error { return e.error }

func (c *call) fail(err error) {
	var status int
	c.failure, status = httpapi.NewError(err)
	if e, ok := errors.AsType[withStatus](err); ok {
		status = e.status
	}
	if c.cut = c.w.status != 0; c.cut {
		return
	}
	if status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable {
		c.w.Header().Set("Retry-After", "1")
	}
	_ = c.json(status, c.failure) // the client is gone if this fails
}
