package http

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

const (
	// retries wait 25 ms, and twice as long each time, up to a second. A daemon
	// that takes no connection gets fewer, so that its user hears of it soon.
	retries        = 9
	connectRetries = 4

	maxReply      = 384 << 20
	maxErrorReply = 64 << 10
)

// A client sends requests to one daemon.
type client struct {
	base, token string
	transport   http.RoundTripper
	heard       atomic.Bool // something has answered at base
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// A request is one call. Its zero kind is the most careful.
type request struct {
	method, path string
	header       http.Header
	in, out      any
	// harmless says that it changes nothing.
	harmless bool
	// key lets the daemon do it once, however often it arrives.
	key string
}

func get(path string, out any) request {
	return request{method: http.MethodGet, path: path, out: out, harmless: true}
}

func change(method, path string, in, out any) request {
	return request{method: method, path: path, in: in, out: out, key: rand.Text()}
}

// call sends r and decodes its reply. The error is [driver.ErrLost] if r may
// have taken effect unseen.
func (c *client) call(ctx context.Context, r request) error {
	_, body, err := c.send(ctx, r) //nolint:bodyclose // send has read and closed it
	if err != nil || r.out == nil {
		return err
	}
	if err := json.Unmarshal(body, r.out); err != nil {
		return c.garbled(r, c.excerpt(body))
	}
	return nil
}

func (c *client) garbled(r request, what string) error {
	return driver.Errorf(r.class(true), "%s did not answer as a daemon does (%s): check the URL, and any proxy or login page in front of it", c.base, what)
}

func (r request) class(arrived bool) error {
	if arrived && !r.harmless {
		return driver.ErrLost
	}
	return driver.ErrUnavailable
}

// An exchange is the attempts at one request.
type exchange struct {
	request
	attempts int
	// unseen is whether an attempt may have been acted on with no word of it.
	unseen bool
	body   []byte
}

// send returns the body of a success. Only that of an upgrade is left open.
func (c *client) send(ctx context.Context, r request) (*http.Response, []byte, error) {
	req, err := c.prepare(ctx, r)
	if err != nil {
		return nil, nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, nil, err
	}
	x := &exchange{request: r}
	resp, err := (&retryablehttp.Client{
		HTTPClient: &http.Client{Transport: c.transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }},
		RetryMax:   retries, RetryWaitMin: 25 * time.Millisecond, RetryWaitMax: time.Second,
		// No response, so that a Retry-After cannot hold the caller for hours.
		Backoff: func(least, most time.Duration, n int, _ *http.Response) time.Duration {
			return retryablehttp.DefaultBackoff(least, most, n, nil)
		},
		CheckRetry:   x.check,
		ErrorHandler: retryablehttp.PassthroughErrorHandler,
	}).Do(req)
	if resp != nil {
		c.heard.Store(true)
	}
	switch {
	case err != nil && ctx.Err() != nil && x.unseen && !r.harmless:
		return nil, nil, driver.Errorf(driver.ErrLost, "%w", ctx.Err())
	case err != nil && ctx.Err() != nil:
		return nil, nil, ctx.Err()
	case err != nil:
		return nil, nil, c.unanswered(x, err)
	case succeeded(resp.StatusCode):
		return resp, x.body, nil
	}
	return nil, nil, c.refusal(x, resp)
}

func succeeded(status int) bool { return status/100 == 2 || status == http.StatusSwitchingProtocols }

func (c *client) prepare(ctx context.Context, r request) (*retryablehttp.Request, error) {
	var body any
	if r.in != nil {
		var text bytes.Buffer
		encoder := json.NewEncoder(&text)
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(r.in); err != nil {
			return nil, err
		}
		body = text.Bytes()
	}
	req, err := retryablehttp.NewRequestWithContext(ctx, r.method, c.base+r.path, body)
	if err != nil {
		return nil, err
	}
	if r.header != nil {
		req.Header = r.header.Clone()
	}
	if r.in != nil {
		req.Header.Set("Content-Type", httpapi.TypeJSON)
	}
	// net/http itself resends whatever has this header, so the plain protocol,
	// whose daemon may not know it, must go without.
	if r.key != "" {
		req.Header.Set(httpapi.HeaderIdempotencyKey, r.key)
	}
	req.Header.Set(httpapi.HeaderToken, c.token)
	return req, nil
}

var errLongReply = driver.Errorf(driver.ErrNoCapacity, "the daemon's reply is over the limit of %d MiB", maxReply>>20)

// check takes the place of retryablehttp's policy, which resends any request
// after any 5xx or lost connection.
func (x *exchange) check(_ context.Context, resp *http.Response, err error) (retry bool, _ error) {
	x.attempts++
	if untrusted(err) || errors.Is(err, http.ErrSchemeMismatch) {
		return false, err
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && (op.Op == "dial" || op.Op == "proxyconnect") {
		return x.attempts <= connectRetries && !op.Timeout(), err
	}
	if err == nil && resp.StatusCode != http.StatusSwitchingProtocols {
		if x.body, err = readReply(resp); errors.Is(err, errLongReply) {
			return false, err
		}
	}
	if err == nil && !fromGateway(resp.StatusCode, x.body) {
		return false, nil
	}
	x.unseen = true
	return x.harmless || x.key != "", err
}

func readReply(resp *http.Response) ([]byte, error) {
	defer resp.Body.Close()
	if !succeeded(resp.StatusCode) {
		return io.ReadAll(io.LimitReader(resp.Body, maxErrorReply))
	}
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxReply+1))
	if len(body) > maxReply {
		return nil, errLongReply
	}
	return body, err
}

func untrusted(err error) bool {
	_, ok := errors.AsType[*tls.CertificateVerificationError](err)
	return ok
}

// daemonError returns nil for a body that is not a daemon's.
func daemonError(body []byte) *httpapi.Error {
	var done httpapi.PlainDone
	var e httpapi.Error
	if json.Unmarshal(body, &done) != nil || done.Error == nil || json.Unmarshal(body, &e) != nil {
		return nil
	}
	return &e
}

// fromGateway reports a failure that leaves open what the daemon did. A daemon
// answers 503 only when nothing ran, but some proxies answer it after a reset.
func fromGateway(status int, body []byte) bool {
	return status == http.StatusBadGateway || status > http.StatusBadGateway && daemonError(body) == nil
}

// unanswered explains a request that got no reply. The cause goes in as text, so
// that a socket's errors are not taken for the sandbox's.
func (c *client) unanswered(x *exchange, err error) error {
	if u, ok := errors.AsType[*url.Error](err); ok {
		err = u.Err
	}
	class, cause := x.class(x.unseen), c.clean(err.Error())
	switch {
	case errors.Is(err, errLongReply):
		return err
	case untrusted(err):
		return driver.Errorf(class, "%s is not trusted (%s): name its authority's PEM file with ?ca= or Options.CA", c.base, cause)
	case errors.Is(err, http.ErrSchemeMismatch):
		return driver.Errorf(class, "%s does not speak TLS: use http://, or start the daemon with a certificate", c.base)
	case errors.Is(class, driver.ErrLost):
		return driver.Errorf(class, "no reply came from %s (%s): the request may have taken effect, so check before repeating it", c.base, cause)
	}
	return driver.Errorf(class, "cannot reach the daemon at %s (%s): check that it is running, and the URL", c.base, cause)
}

// A foreignError is a failure that sandboxd did not word.
type foreignError struct {
	error
	status int
}

func (e foreignError) Unwrap() error { return e.error }

// noRoute reports an answer from a server that does not have the route at all.
func noRoute(err error) bool {
	e, ok := errors.AsType[foreignError](err)
	return ok && (e.status == http.StatusNotFound || e.status == http.StatusMethodNotAllowed)
}

// refusal explains a reply that is no success.
func (c *client) refusal(x *exchange, resp *http.Response) error {
	status, e := resp.StatusCode, daemonError(x.body)
	if status == http.StatusUnauthorized {
		return driver.Errorf(httpapi.ErrUnauthorized, "%s refused the token: set %s or Options.Token to one that the daemon was started with", c.base, tokenVariable)
	}
	// The daemon says these before it looks at the key, so they tell nothing of an earlier attempt.
	if e != nil && e.Code != "" && x.unseen && !x.harmless && (status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable) {
		return driver.Errorf(driver.ErrLost, "a reply from %s was lost, and the repeat was refused (%s): the request may have taken effect, so check before repeating it", c.base, c.clean(e.Message))
	}
	if e != nil && e.Code != "" && status != http.StatusBadGateway {
		return e
	}
	said := strings.TrimSpace(fmt.Sprint(status, " ", http.StatusText(status)))
	if e != nil {
		said += ": " + c.excerpt([]byte(e.Message))
	} else if text := bytes.TrimSpace(x.body); len(text) > 0 && text[0] != '<' {
		said += ": " + c.excerpt(text)
	}
	var err error
	switch {
	case status/100 == 3 || status == 0: // a browser hides a redirect's status
		to, _, _ := strings.Cut(resp.Header.Get("Location"), "?")
		err = driver.Errorf(fs.ErrInvalid, "%s redirects to %s, and the token follows no redirect: use the daemon's final URL", c.base, c.excerpt([]byte(to)))
	case fromGateway(status, x.body) && !x.harmless:
		err = driver.Errorf(driver.ErrLost, "a proxy at %s answered %s: the request may have taken effect, so check before repeating it", c.base, said)
	case fromGateway(status, x.body):
		err = driver.Errorf(driver.ErrUnavailable, "a proxy at %s answered %s: check that the daemon behind it is running", c.base, said)
	case status == http.StatusGatewayTimeout:
		err = driver.Errorf(driver.ErrTimeout, "%s answered %s", c.base, said)
	case status == http.StatusInternalServerError && !x.harmless:
		err = driver.Errorf(driver.ErrLost, "%s answered %s", c.base, said)
	case status == http.StatusNotFound && e == nil:
		err = driver.Errorf(errors.ErrUnsupported, "%s has no such route (%s): check the URL", c.base, said)
	default:
		err = &httpapi.Error{Message: c.base + " answered " + said, Code: httpapi.StatusCode(status)}
	}
	return foreignError{err, status}
}

// clean makes a stranger's text fit for an error: some servers echo our headers.
func (c *client) clean(text string) string {
	return (&httpapi.Error{Message: strings.ReplaceAll(text, c.token, "[token]")}).Error()
}

func (c *client) excerpt(text []byte) string {
	return fmt.Sprintf("%.300q", strings.ReplaceAll(string(text), c.token, "[token]"))
}
