package egress

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/mock"
)

func TestMain(m *testing.M) {
	bundles = []string{"missing.pem", "roots.pem"}
	goleak.VerifyTestMain(m)
}

const (
	canary = "canary/7f3a+value<91c2>"
	// public is an address for documentation. The world's dialer never dials it.
	public = "203.0.113.7"
)

// A box is a mock whose ports are this machine's loopback.
type box struct {
	driver.Sandbox
	env map[string]string
}

func (b *box) Info() driver.Info {
	info := b.Sandbox.Info()
	info.Capabilities.Ports = true
	return info
}

func (*box) Listen(context.Context, int) (net.Listener, error) {
	return net.Listen("tcp", "127.0.0.1:0")
}

func (b *box) Run(_ context.Context, cmd driver.Cmd) (driver.Exit, error) {
	b.env = cmd.Env
	return driver.Exit{}, nil
}

// A world is a gate whose resolver and dialer only record, or lead to the test's own servers.
type world struct {
	*testing.T
	gate  *Gate
	box   *box
	proxy *proxy
	ca    *authority // of the servers

	mu                        sync.Mutex
	names                     map[string][]string // others are public
	servers                   map[string]string
	resolved, dialled, warned []string
	log                       bytes.Buffer
}

func (w *world) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.Write(p)
}

func (w *world) resolve(_ context.Context, _, name string) (addrs []netip.Addr, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.resolved = append(w.resolved, name)
	texts, ok := w.names[name]
	if !ok {
		texts = []string{public}
	}
	for _, text := range texts {
		addrs = append(addrs, netip.MustParseAddr(text))
	}
	return addrs, nil
}

func (w *world) dial(_ context.Context, network, address string) (net.Conn, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.dialled = append(w.dialled, address); w.servers[address] == "" {
		return nil, errors.New("recorded")
	}
	return net.Dial(network, w.servers[address])
}

func (w *world) seen(list *[]string) []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(*list)
}

func (w *world) audited() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.String()
}

func (w *world) name(name string, addrs ...string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.names[name] = addrs
}

func allow(rules ...string) Options { return Options{Policy: Policy{Allow: rules}} }

func newWorld(t *testing.T, opts Options) *world {
	w := &world{T: t, ca: newAuthority(), names: map[string][]string{}, servers: map[string]string{}}
	opts.Resolve, opts.Dial, opts.Audit, opts.Roots = w.resolve, w.dial, slog.New(slog.NewJSONHandler(w, nil)), roots(w.ca)
	if opts.Upstream == nil {
		opts.Upstream = func(*url.URL) (*url.URL, error) { return nil, nil }
	}
	var err error
	w.gate, err = New(opts)
	require.NoError(t, err)
	w.gate.WatchRefusals(func(text string) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.warned = append(w.warned, text)
	})
	sb, err := mock.New(t).Provider().Driver().Create(t.Context(), driver.Spec{Name: "box"})
	require.NoError(t, err)
	w.box = &box{Sandbox: sb}
	attached, err := w.gate.Attach(t.Context(), w.box)
	require.NoError(t, err)
	w.proxy = attached.(*proxy)
	t.Cleanup(func() {
		assert.NoError(t, attached.Close())
		assertClean(t, w.audited()+fmt.Sprint(w.seen(&w.warned)))
	})
	return w
}

func assertClean(t *testing.T, text string) {
	t.Helper()
	assert.NotContains(t, text, "7f3a")
	assert.NotContains(t, text, "91c2")
}

func roots(list ...*authority) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, a := range list {
		pool.AddCert(a.cert)
	}
	return pool
}

func (w *world) place(address string, at net.Addr) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.servers[address] = at.String()
}

// serve makes a server stand for address. With a signer it speaks TLS, under any name.
func (w *world) serve(address string, signer *authority, handler http.HandlerFunc) {
	s := httptest.NewUnstartedServer(handler)
	if s.Config.ErrorLog = quiet; signer != nil {
		s.Listener = tls.NewListener(s.Listener, &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			return signer.issue(host{name: hello.ServerName, addr: netip.MustParseAddr(public)})
		}})
	}
	s.Start()
	w.Cleanup(s.Close)
	w.place(address, s.Listener.Addr())
}

// web serves ports 80 and 443 of the public address.
func (w *world) web(handler http.HandlerFunc) {
	w.serve(public+":80", nil, handler)
	w.serve(public+":443", w.ca, handler)
}

func sayHost(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "hello ", r.Host) }

// raw serves TCP.
func (w *world) raw(address string, handle func(net.Conn)) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(w, err)
	w.Cleanup(func() { ln.Close() })
	w.place(address, ln.Addr())
	go func() {
		for conn, err := ln.Accept(); err == nil; conn, err = ln.Accept() {
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
}

func (w *world) address() string { return fmt.Sprint("127.0.0.1:", w.proxy.port) }

func (w *world) client(scheme string) *http.Client {
	transport := &http.Transport{
		Proxy: http.ProxyURL(&url.URL{Scheme: scheme, Host: w.address()}), TLSClientConfig: &tls.Config{RootCAs: roots(w.ca, w.proxy.authority())},
	}
	w.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: patience, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}

type reply struct {
	*http.Response
	body string
}

func (w *world) read(res *http.Response, err error) reply {
	w.Helper()
	require.NoError(w, err)
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	require.NoError(w, err)
	return reply{res, string(body)}
}

// get takes the names and values of headers.
func (w *world) get(address string, header ...string) reply {
	w.Helper()
	req, err := http.NewRequest(http.MethodGet, address, nil)
	require.NoError(w, err)
	for pair := range slices.Chunk(header, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	return w.read(w.client("http").Do(req))
}

func (w *world) connection() net.Conn {
	conn, err := net.Dial("tcp", w.address())
	require.NoError(w, err)
	require.NoError(w, conn.SetDeadline(time.Now().Add(patience)))
	w.Cleanup(func() { conn.Close() })
	return conn
}

func (w *world) ask(conn net.Conn, request string) reply {
	w.Helper()
	_, err := io.WriteString(conn, request+"\r\n\r\n")
	require.NoError(w, err)
	return w.read(http.ReadResponse(bufio.NewReader(conn), nil))
}

// try asks for a tunnel that will not be made.
func (w *world) try(authority string) reply {
	w.Helper()
	return w.ask(w.connection(), "CONNECT "+authority+" HTTP/1.1")
}

func (w *world) tunnel(authority string) net.Conn {
	w.Helper()
	conn, err := askToConnect(w.connection(), &url.URL{}, authority)
	require.NoError(w, err)
	return conn
}
