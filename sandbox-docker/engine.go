package docker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/moby/moby/client"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// pingWait bounds the first contact, for a caller with no deadline.
const pingWait = time.Minute

// An engine is the API of Docker, or Podman's copy of it.
type engine struct {
	api    *client.Client
	at     endpoint
	podman atomic.Bool

	pinged memo[struct{}]
	arch   memo[string]
	masks  memo[[]string]
}

func newEngine(at endpoint) (*engine, error) {
	e := &engine{at: at}
	opts, err := at.clientOptions()
	if err == nil {
		// Podman takes a third of a second to tell its version, and has it in each header.
		e.api, err = client.New(append(opts, client.WithHTTPResponseHook(func(r *http.Response) {
			if r.Header.Get("Libpod-Api-Version") != "" {
				e.podman.Store(true)
			}
		}))...)
	}
	if err != nil {
		return nil, invalid("cannot use the engine at %s: %s", e, err.Error())
	}
	return e, nil
}

func (e *engine) String() string {
	host := e.at.host
	if u, err := url.Parse(host); err == nil && u.User != nil {
		host = u.Redacted()
	}
	return fmt.Sprintf("%s (%s)", host, e.at.origin)
}

// ready agrees on the API's version, once.
func (e *engine) ready(ctx context.Context) error {
	_, err := e.pinged.get(ctx, func() (none struct{}, err error) {
		bounded, cancel := context.WithTimeout(ctx, pingWait)
		defer cancel()
		ping, err := e.api.Ping(bounded, client.PingOptions{NegotiateAPIVersion: true})
		switch {
		case err != nil && ctx.Err() != nil:
			return none, ctx.Err()
		case err != nil:
			return none, e.unavailable(err)
		case ping.OSType == "windows":
			return none, unsupported("the engine at %s runs Windows containers: switch it to Linux containers", e)
		}
		return none, nil
	})
	return err
}

func (e *engine) unavailable(err error) error {
	remedy := "start Docker, or Podman's service with `systemctl --user start podman.socket`, or name another engine with DOCKER_HOST"
	cause := oneLine(err.Error())
	if op := new(net.OpError); errors.As(err, &op) {
		cause = oneLine(op.Err.Error())
	}
	switch {
	case !e.at.onThisMachine():
		remedy = "check that it runs, and the address and credentials for it"
	case strings.Contains(cause, "permission denied"):
		remedy = "join the group that owns the socket, or use a rootless engine"
	}
	return driver.Errorf(driver.ErrUnavailable, "cannot reach the container engine at %s: %s: %s", e, cause, remedy)
}

func isCut(err error) bool {
	return client.IsErrConnectionFailed(err) || errors.As(err, new(*net.OpError)) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

func isContext(err error) bool {
	return errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}

// explain classes the failure of an API call. The cause goes in as text, or a
// missing socket would pass for a missing sandbox.
func (e *engine) explain(doing string, err error) error { return e.explainAs(nil, doing, err) }

func (e *engine) explainAs(class error, doing string, err error) error {
	switch {
	case err == nil || isContext(err):
		return err
	case isCut(err):
		return e.unavailable(err)
	}
	text := oneLine(strings.ReplaceAll(err.Error(), "Error response from daemon: ", ""))
	if strings.Contains(text, "no space left on device") || strings.Contains(text, "exceeded num_locks") {
		class = driver.ErrNoCapacity
	}
	if class == nil {
		return fmt.Errorf("cannot %s: %s", doing, text)
	}
	return driver.Errorf(class, "cannot %s: %s", doing, text)
}

func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r <= ' ' || r == 0x7f }), " ")
}

func unsupported(format string, args ...any) error {
	return driver.Errorf(errors.ErrUnsupported, format, args...)
}

// A gate admits as many as its capacity at a time.
type gate chan struct{}

func (g gate) enter(ctx context.Context) error {
	select {
	case g <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (g gate) leave() { <-g }

// A memo holds the first answer that is not an error.
type memo[T any] struct {
	once  sync.Once
	lock  gate
	value T
	known bool
}

func (m *memo[T]) get(ctx context.Context, find func() (T, error)) (value T, err error) {
	m.once.Do(func() { m.lock = make(gate, 1) })
	if err := m.lock.enter(ctx); err != nil {
		return value, err
	}
	defer m.lock.leave()
	if !m.known {
		m.value, err = find()
		m.known = err == nil
	}
	return m.value, err
}

// Locks keep callers from fetching or making the same thing side by side.
type locks struct{ gates sync.Map }

func (l *locks) hold(ctx context.Context, key string, fn func() error) error {
	entry, _ := l.gates.LoadOrStore(key, make(gate, 1))
	g := entry.(gate)
	if err := g.enter(ctx); err != nil {
		return err
	}
	defer g.leave()
	return fn()
}

// poll calls done, less and less often, until it is or fails.
func poll(ctx context.Context, done func() (bool, error)) error {
	for pause := 2 * time.Millisecond; ; pause = min(pause*3/2, 250*time.Millisecond) {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}
