package server

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sandseam/sandseam/sandbox/mock"
	"github.com/sandseam/sandseam/sandbox/wire"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

const (
	patience   = time.Minute
	poll       = 5 * time.Millisecond
	aliceToken = "token-of-the-first"
	bobToken   = "token-of-the-second"
	boxes      = "/v1/sandboxes"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type logBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buf.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buf.String()
}

// A rig is a server over a mock. It is also the client of its first tenant.
type rig struct {
	client
	bob    client
	mock   *mock.Mock
	server *Server
	log    *logBuffer
}

func newRig(t *testing.T, opts Options) *rig { return rigOver(t, mock.New(t), opts) }

func rigOver(t *testing.T, m *mock.Mock, opts Options) *rig {
	t.Helper()
	r := &rig{mock: m, log: &logBuffer{}}
	if opts.Tenants == nil {
		opts.Tenants = []Tenant{{Name: "alice", Tokens: []string{aliceToken}}, {Name: "bob", Tokens: []string{bobToken}}}
	}
	opts.Log = slog.New(slog.NewJSONHandler(r.log, nil))
	var err error
	r.server, err = New(t.Context(), m.Provider(), opts)
	require.NoError(t, err)
	web := httptest.NewServer(r.server)
	t.Cleanup(func() {
		assert.NoError(t, r.server.Close())
		web.Close()
	})
	r.client = client{t, web, aliceToken}
	r.bob = client{t, web, bobToken}
	return r
}

func (r *rig) backendName(name string) string { return r.server.tenants["alice"].backendName(name) }

type client struct {
	t     *testing.T
	web   *httptest.Server
	token string
}

type answer struct {
	t      *testing.T
	status int
	header http.Header
	body   string
}

// try sends "METHOD /path", and holds the exchange to the OpenAPI document.
func (c client) try(ctx context.Context, target, body string, header ...string) (answer, error) {
	method, path, _ := strings.Cut(target, " ")
	req, err := http.NewRequestWithContext(ctx, method, c.web.URL+path, strings.NewReader(body))
	if err != nil {
		return answer{}, err
	}
	req.Header.Set("Authorization", "Bearer "+c.token)
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	resp, err := c.web.Client().Do(req)
	if err != nil {
		return answer{}, err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	a := answer{c.t, resp.StatusCode, resp.Header, string(data)}
	if err == nil {
		conforms(c.t, req, body, a)
	}
	return a, err
}

func (c client) do(target, body string, header ...string) answer {
	c.t.Helper()
	a, err := c.try(c.t.Context(), target, body, header...)
	require.NoError(c.t, err)
	return a
}

// later sends a request in the background.
func (c client) later(ctx context.Context, target, body string, header ...string) <-chan answer {
	done := make(chan answer, 1)
	go func() {
		a, _ := c.try(ctx, target, body, header...)
		a.t = c.t
		done <- a
	}()
	return done
}

func (c client) create(spec string) httpapi.Sandbox {
	c.t.Helper()
	return as[httpapi.Sandbox](c.do("POST "+boxes, spec).is(201))
}

func (c client) names() (names []string) {
	c.t.Helper()
	for _, sb := range as[httpapi.List](c.do("GET "+boxes, "").is(200)).Sandboxes {
		names = append(names, sb.Name)
	}
	return names
}

func (c client) awaitNoSandbox() {
	c.t.Helper()
	eventually(c.t, func() bool { return len(c.names()) == 0 })
}

func eventually(t *testing.T, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(poll) {
		require.True(t, time.Now().Before(deadline), "it never came true")
	}
}

func (a answer) is(status int, contains ...string) answer {
	a.t.Helper()
	require.Equal(a.t, status, a.status, a.body)
	for _, text := range contains {
		assert.Contains(a.t, a.body, text)
	}
	return a
}

func as[T any](a answer) (v T) {
	a.t.Helper()
	require.NoError(a.t, json.Unmarshal([]byte(a.body), &v))
	return v
}

func (c client) dial(ctx context.Context, name string) (io.ReadWriteCloser, error) {
	//nolint:bodyclose // Dial closes it
	ws, _, err := websocket.Dial(ctx, c.web.URL+boxes+"/"+name+"/wire", &websocket.DialOptions{
		HTTPClient: c.web.Client(), HTTPHeader: http.Header{httpapi.HeaderToken: {c.token}},
	})
	if err != nil {
		return nil, err
	}
	return httpapi.Stream(ws, websocket.MessageBinary), nil
}

// greet returns a wire client, and its first connection.
func (c client) greet(name string, hello wire.Hello) (*wire.Client, io.Closer, error) {
	c.t.Helper()
	redial := func(ctx context.Context) (io.ReadWriteCloser, error) { return c.dial(ctx, name) }
	conn, err := redial(c.t.Context())
	require.NoError(c.t, err)
	w, err := wire.Connect(c.t.Context(), conn, hello, redial)
	if err == nil {
		c.t.Cleanup(func() { w.Close() })
	}
	return w, conn, err
}

func (c client) connect(hello wire.Hello) *wire.Client {
	c.t.Helper()
	w, _, err := c.greet("box", hello)
	require.NoError(c.t, err)
	return w
}

func archive(t *testing.T, name, content string) string {
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	require.NoError(t, w.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))}))
	_, err := io.WriteString(w, content)
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return buf.String()
}

// direct calls the handler with no network, for tests on a fake clock.
func direct(t *testing.T, s *Server, target string, body io.Reader) answer {
	method, path, _ := strings.Cut(target, " ")
	req, w := httptest.NewRequest(method, path, body), httptest.NewRecorder()
	req.Header.Set(httpapi.HeaderToken, "t")
	s.ServeHTTP(w, req)
	return answer{t, w.Code, w.Header(), w.Body.String()}
}
