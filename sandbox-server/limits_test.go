package server

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
	"github.com/sandseam/sandseam/sandbox/mock"
	"github.com/sandseam/sandseam/sandbox/wire"
)

func TestQuotasAreEachTenantsOwn(t *testing.T) {
	r := rigWithBox(t, Options{Limits: Limits{Commands: 1}, Tenants: []Tenant{
		{Name: "alice", Tokens: []string{aliceToken}, Sandboxes: 1}, {Name: "bob", Tokens: []string{bobToken}},
	}})
	assert.Equal(t, "1", r.do("POST "+boxes, "").is(429).header.Get("Retry-After"))
	r.do("POST /new/get", `{"path": "/f"}`).is(429)
	r.bob.create(`{"name": "box"}`)
	r.bob.create("")

	hold := mock.NewHold()
	r.mock.On("wait").Wait(hold)
	r.mock.On("quick").Times(2)
	first := r.later(t.Context(), run, `{"script": "wait"}`)
	<-hold.Reached()
	r.do(run, `{"script": "quick"}`, "Idempotency-Key", "k").is(429)
	r.do("POST /box/exec", `{"command": "quick"}`).is(429)
	w := r.connect(wire.Hello{Token: "1"})
	_, err := w.Run(t.Context(), driver.Cmd{Script: "quick"})
	require.ErrorIs(t, err, driver.ErrNoCapacity)
	_, err = w.Detach(t.Context(), driver.Cmd{Script: "quick"})
	require.ErrorIs(t, err, driver.ErrNoCapacity)
	r.bob.do(run, `{"script": "quick"}`).is(200)
	hold.Release()
	(<-first).is(200)
	r.do(run, `{"script": "quick"}`, "Idempotency-Key", "k").is(200)

	r.do("DELETE "+theBox, "").is(204)
	r.mock.FailNext(mock.OpCreate, driver.ErrUnavailable)
	r.do("POST "+boxes, "").is(503)
	r.create("")
}

func TestWireSessionsCountAsRequests(t *testing.T) {
	r := rigWithBox(t, Options{Limits: Limits{Requests: 3}})
	r.connect(wire.Hello{Token: "1"})
	r.connect(wire.Hello{Token: "2"})
	w, conn, err := r.greet("box", wire.Hello{Token: "3", Grace: time.Minute})
	require.NoError(t, err)
	_, _, err = r.greet("box", wire.Hello{Token: "4"})
	require.ErrorIs(t, err, driver.ErrNoCapacity)
	conn.Close()
	_, err = w.Processes(t.Context())
	require.NoError(t, err, "a session resumes at the limit too")
	r.do("GET /healthz", "").is(429)
	r.bob.do("GET /healthz", "").is(200)
}

func TestResultsOnTheWireHaveAQuota(t *testing.T) {
	r := rigWithBox(t, Options{})
	r.bob.create(`{"name": "box"}`)
	ctx, dir, results := t.Context(), driver.Path{Name: "."}, &r.server.tenants["alice"].results
	w := r.connect(wire.Hello{Token: "1"})
	look := func() []error {
		_, list := w.ReadDir(ctx, dir)
		_, glob := w.Glob(ctx, driver.GlobRequest{})
		_, grep := w.Grep(ctx, driver.GrepRequest{})
		_, processes := w.Processes(ctx)
		return []error{list, glob, grep, processes}
	}
	release := must(results.hold(maxResults))
	for i, err := range look() {
		require.ErrorIs(t, err, driver.ErrNoCapacity, i)
	}
	must(r.bob.connect(wire.Hello{Token: "1"}).ReadDir(ctx, dir))
	release()
	for i, err := range look() {
		require.NotErrorIs(t, err, driver.ErrNoCapacity, i)
	}
	eventually(t, func() bool { return results.used.Load() == 0 })
}

func TestStreamsOnTheWireHaveAQuota(t *testing.T) {
	r := rigWithBox(t, Options{Limits: Limits{Streams: 1}})
	r.bob.create(`{"name": "box"}`)
	ctx, file, dir := t.Context(), driver.Path{Name: "f"}, driver.Path{Name: "."}
	write := func(w *wire.Client, body io.Reader) error {
		return w.WriteFile(ctx, driver.WriteRequest{Path: file, Mode: 0o644}, body)
	}
	first, second := r.connect(wire.Hello{Token: "1"}), r.connect(wire.Hello{Token: "2"})
	body, feed := io.Pipe()
	defer feed.Close()
	stalled := make(chan error, 1)
	go func() { stalled <- write(first, body) }()
	eventually(t, func() bool { return r.server.tenants["alice"].streams.used.Load() == 1 })

	_, attach := second.Attach(ctx, driver.AttachRequest{}, nil)
	_, dial := second.Dial(ctx, 80)
	for i, err := range []error{
		attach, dial, write(second, strings.NewReader("refused")),
		second.ReadFile(ctx, driver.ReadRequest{Path: file}, io.Discard),
		second.ReadTree(ctx, dir, nil),
		second.WriteTree(ctx, driver.TreeRequest{Path: dir}, func(tree.Visitor) error { return nil }),
		second.Input(ctx, driver.InputRequest{}, strings.NewReader("x")),
		second.Watch(ctx, driver.WatchRequest{}, nil),
	} {
		require.ErrorIs(t, err, driver.ErrNoCapacity, i)
	}
	_, err := second.Stat(ctx, driver.StatRequest{Path: dir})
	require.NoError(t, err)
	require.NoError(t, write(r.bob.connect(wire.Hello{Token: "1"}), strings.NewReader("")))

	feed.Close()
	require.NoError(t, <-stalled)
	require.NoError(t, write(second, strings.NewReader("x")))
}

// ports is a guest whose connections, dialled or accepted, are those of a channel.
type ports struct {
	driver.Unsupported
	pipes
}

func (p ports) Dial(context.Context, int) (net.Conn, error)       { return p.Accept() }
func (p ports) Listen(context.Context, int) (net.Listener, error) { return p.pipes, nil }

func TestAConnectionToAPortIsAStreamUntilItCloses(t *testing.T) {
	conns, streams := make(chan net.Conn, 3), &quota{most: 1}
	far := make([]net.Conn, cap(conns))
	for i := range far {
		var near net.Conn
		near, far[i] = net.Pipe()
		conns <- near
	}
	close(conns)
	g := metered{ports{conns: conns}, streams}
	ln := must(g.Listen(t.Context(), 80))

	accepted := must(ln.Accept())
	_, err := g.Dial(t.Context(), 80)
	require.ErrorIs(t, err, driver.ErrNoCapacity)
	accepted.Close()
	accepted.Close()
	dialled := must(g.Dial(t.Context(), 80))
	_, err = ln.Accept()
	require.ErrorIs(t, err, net.ErrClosed, "the listener goes on past a connection that it drops")
	assert.Empty(t, must(io.ReadAll(far[2])))
	dialled.Close()
	_, err = g.Dial(t.Context(), 80)
	require.ErrorIs(t, err, net.ErrClosed)
	assert.Zero(t, streams.used.Load())
}

// pipes is a listener whose connections run on a test's fake clock.
type pipes struct {
	conns chan net.Conn
	close func()
}

func (p pipes) Addr() net.Addr { return &net.TCPAddr{} }
func (p pipes) Close() error   { p.close(); return nil }
func (p pipes) Accept() (net.Conn, error) {
	if conn, ok := <-p.conns; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

// A line is one connection, written by hand.
type line struct {
	t *testing.T
	net.Conn
}

func (l line) send(text string) { _, _ = io.WriteString(l, text) } // the reply tells

func (l line) answer() answer {
	resp, err := http.ReadResponse(bufio.NewReader(l), nil)
	require.NoError(l.t, err)
	defer resp.Body.Close()
	return answer{l.t, resp.StatusCode, resp.Header, string(must(io.ReadAll(resp.Body)))}
}

// onFakeClock gives test a way to begin requests to a server that has the sandbox "box".
func onFakeClock(t *testing.T, limits Limits, test func(t *testing.T, s *Server, m *mock.Mock, begin func(target, header string) line)) {
	synctest.Test(t, func(t *testing.T) {
		m := mock.New(t)
		s, err := New(t.Context(), m.Provider(), Options{Limits: limits, Tenants: []Tenant{{Name: "a", Tokens: []string{"t"}}}})
		require.NoError(t, err)
		defer s.Close()
		direct(t, s, "POST "+boxes, strings.NewReader(`{"name": "box", "keep": true}`)).is(201)
		conns, web := make(chan net.Conn), &http.Server{Handler: s}
		go func() { _ = web.Serve(pipes{conns, sync.OnceFunc(func() { close(conns) })}) }()
		defer time.Sleep(time.Minute) // for net/http's lingering closes
		defer web.Close()
		test(t, s, m, func(target, header string) line {
			near, far := net.Pipe()
			conns <- far
			l := line{t, near}
			l.send(target + " HTTP/1.1\r\nHost: x\r\nX-Rhema-Token: t\r\n" + header + "\r\n\r\n")
			return l
		})
	})
}

const put = "PUT " + theBox + "/files?path=f"

func TestLargeBodiesAreRefusedAtOnce(t *testing.T) {
	onFakeClock(t, Limits{Body: 100, Upload: 200}, func(t *testing.T, s *Server, m *mock.Mock, begin func(string, string) line) {
		began := time.Now()
		begin(run, "Content-Length: 101").answer().is(413, "100 bytes")
		begin(put, "Content-Length: 201").answer().is(413, "200 bytes")
		for _, target := range []string{run, put, "POST /box/put"} {
			l := begin(target, "Transfer-Encoding: chunked")
			l.send("c9\r\n" + strings.Repeat("x", 201) + "\r\n")
			l.answer().is(413)
		}
		assert.Equal(t, began, time.Now())
		assert.Empty(t, m.Files(s.tenants["a"].backendName("box")))
		direct(t, s, put, strings.NewReader(strings.Repeat("x", 200))).is(204)
		direct(t, s, "POST /box/get", strings.NewReader(`{"path": "/f"}`)).is(413)

		for range heldBodies {
			begin(run, "Transfer-Encoding: chunked").send("64\r\n" + strings.Repeat(" ", 100) + "\r\n")
		}
		synctest.Wait()
		direct(t, s, run, strings.NewReader(`{}`)).is(429)
		time.Sleep(time.Hour)
		assert.Zero(t, s.tenants["a"].memory.used.Load())
	})
}

func TestSlowClientsAreCutAndSteadyOnesAreNot(t *testing.T) {
	onFakeClock(t, Limits{}, func(t *testing.T, s *Server, m *mock.Mock, begin func(string, string) line) {
		steady := begin(put, "Content-Length: 6400000")
		for range 100 {
			time.Sleep(50 * time.Second)
			steady.send(strings.Repeat("x", 64_000))
		}
		steady.answer().is(204)

		m.On("quiet").Do(func(ctx context.Context, _ *mock.Command) error { time.Sleep(time.Hour); return ctx.Err() })
		quiet := begin(run, "Content-Length: 18")
		quiet.send(`{"script":"quiet"}`)
		quiet.answer().is(200, `"exitCode":0`)

		begin(run, "Content-Length: 10").answer().is(408)
		trickle := begin(put, "Content-Length: 1000")
		go func() {
			for range 3 {
				time.Sleep(25 * time.Second)
				trickle.send("x")
			}
		}()
		trickle.answer().is(408)
		assert.Len(t, m.Files(s.tenants["a"].backendName("box"))["f"], 6_400_000)

		deaf := begin("GET "+theBox+"/files?path=f", "Accept: */*")
		time.Sleep(5 * time.Minute)
		assert.Zero(t, s.busy.Load())
		assert.Empty(t, must(io.ReadAll(deaf)))
	})
}
