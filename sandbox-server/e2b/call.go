package e2b

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

// A call is one request and its reply.
type call struct {
	*Handler
	route
	name  string
	gate  Gate
	ctx   context.Context
	w     http.ResponseWriter
	r     *http.Request
	query url.Values
	body  io.Reader
	// finished is set once the client has been told the outcome.
	finished bool

	tenant    tenant
	key       string // on a control route
	id        string
	sandboxes Sandboxes

	// These are set on a sandbox's routes.
	sb         *sandbox.Sandbox
	user, home string
	stream     stream
}

func (c *call) run() (err error) {
	if c.query, err = url.ParseQuery(c.r.URL.RawQuery); err != nil {
		return invalid("bad query: %w", err)
	}
	if err := c.authenticate(); err != nil {
		return err
	}
	if c.sandboxes, c.body, err = c.gate.Admit(c.tenant.name, c.id, c.arrival); err != nil {
		return err
	}
	if err := c.checkQuery(); err != nil {
		return err
	}
	if c.kind == control {
		return c.handle(c)
	}
	if port := c.r.Header.Get("E2b-Sandbox-Port"); port != "" && port != "49983" {
		return unsupported("sandboxd passes no requests to a sandbox's ports: use sandseam forward")
	}
	sb, err := c.enter()
	if err != nil {
		return err
	}
	defer sb.Close()
	if err := c.become(sb); err != nil {
		return err
	}
	return c.handle(c)
}

// checkQuery refuses what no handler would read.
func (c *call) checkQuery() error {
	for name, values := range c.query {
		switch {
		case c.name == otherRoute: // it is refused as a whole
		case !slices.Contains(c.params, name):
			return invalid("bad or unsupported request: unknown parameter %.100q", name)
		case len(values) > 1 && name != "state":
			return invalid("bad request: the parameter %s is repeated", name)
		}
	}
	return nil
}

func (c *call) refuse() error {
	return unsupported("sandboxd does not have %s %.200s: docs/e2b.md lists what it has of E2B's API", c.r.Method, c.r.URL.EscapedPath())
}

func (c *call) health() error {
	_, err := c.sb.Lstat(c.ctx, "/")
	return c.done(err)
}

func invalid(format string, args ...any) error { return driver.Errorf(fs.ErrInvalid, format, args...) }

func unsupported(format string, args ...any) error {
	return driver.Errorf(errors.ErrUnsupported, format, args...)
}

// errGone is a sandbox that is killed or paused. The SDKs look for these words.
var errGone = driver.Errorf(sandbox.ErrUnavailable, "the sandbox was not found, or is paused")

// errMissed is output or changes that a client was too slow for.
var errMissed = errors.New("something was missed")

// A class is how the protocol tells of one of the seam's errors.
type class struct {
	err    error
	status int
	code   string // Connect's
}

// classes are in the order in which they decide.
var classes = []class{
	{httpapi.ErrUnauthorized, http.StatusUnauthorized, "unauthenticated"},
	{httpapi.ErrTooLarge, http.StatusRequestEntityTooLarge, "invalid_argument"},
	{httpapi.ErrSlow, http.StatusRequestTimeout, "deadline_exceeded"},
	{errMediaType, http.StatusUnsupportedMediaType, "unimplemented"},
	{errMissed, http.StatusInternalServerError, "data_loss"},
	{sandbox.ErrLost, http.StatusBadGateway, "unavailable"},
	{sandbox.ErrUnavailable, http.StatusBadGateway, "unavailable"},
	{fs.ErrClosed, http.StatusBadGateway, "unavailable"},
	{sandbox.ErrNoCapacity, http.StatusTooManyRequests, "resource_exhausted"},
	{sandbox.ErrTimeout, http.StatusGatewayTimeout, "deadline_exceeded"},
	{context.DeadlineExceeded, http.StatusGatewayTimeout, "deadline_exceeded"},
	{sandbox.ErrNoProcess, http.StatusNotFound, "not_found"},
	{sandbox.ErrFinished, http.StatusNotFound, "not_found"},
	{sandbox.ErrImage, http.StatusBadRequest, "invalid_argument"},
	{fs.ErrPermission, http.StatusForbidden, "permission_denied"},
	{errors.ErrUnsupported, http.StatusNotImplemented, "unimplemented"},
	{fs.ErrInvalid, http.StatusBadRequest, "invalid_argument"},
	{fs.ErrNotExist, http.StatusNotFound, "not_found"},
	{fs.ErrExist, http.StatusConflict, "already_exists"},
	{context.Canceled, http.StatusInternalServerError, "canceled"},
}

func classOf(err error) class {
	for _, class := range classes {
		if errors.Is(err, class.err) {
			return class
		}
	}
	if httpapi.DeadEnd(err) {
		return classOf(fs.ErrInvalid)
	}
	return class{status: http.StatusInternalServerError, code: "internal"}
}

type object = map[string]any

// finish tells the client of err, in the form that its route has.
func (c *call) finish(err error) error {
	if c.finished {
		return err
	}
	if c.finished = true; err == nil && c.kind == streaming {
		return c.endStream(object{})
	} else if err == nil || errors.Is(err, http.ErrAbortHandler) {
		return err
	}
	class := classOf(err)
	switch {
	case c.kind != control || class.status != http.StatusBadGateway:
	case errors.Is(err, sandbox.ErrUnavailable):
		class.status = http.StatusServiceUnavailable
	default:
		class.status = http.StatusInternalServerError // the SDKs would repeat a 502
	}
	if full := strings.HasSuffix(err.Error(), "no space left on device"); full && c.kind == signed {
		class.status = http.StatusInsufficientStorage
	}
	if c.kind == control && class.status == http.StatusGatewayTimeout {
		c.w.Header().Set("Should-Retry", "false") // it may have been done
	}
	failure := object{"code": class.code, "message": err.Error()}
	// The SDKs read the message of a stream's 502 only in the form that E2B's proxy gives it.
	if c.kind < unary || c.kind == streaming && !c.stream.began && class.status == http.StatusBadGateway {
		failure["code"] = class.status
	}
	// The client is gone if these fail.
	if byStatus := class.status == http.StatusBadGateway || class.status == http.StatusUnsupportedMediaType; c.kind == streaming && (c.stream.began || !byStatus) {
		_ = c.endStream(object{"error": failure})
	} else {
		_ = c.json(class.status, failure)
	}
	return err
}

func (c *call) json(status int, v any) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	c.w.Header().Set("Content-Type", httpapi.TypeJSON)
	c.w.Header().Set("Content-Length", strconv.Itoa(len(data)))
	c.w.WriteHeader(status)
	if _, err = c.w.Write(data); err != nil {
		return errors.Join(err, http.ErrAbortHandler)
	}
	return nil
}

// done answers 204, unless err is set.
func (c *call) done(err error) error {
	if err == nil {
		c.w.WriteHeader(http.StatusNoContent)
	}
	return err
}

func (c *call) decode(v any) error {
	data, err := io.ReadAll(c.body)
	if err != nil {
		return err
	}
	return decode(data, v)
}
