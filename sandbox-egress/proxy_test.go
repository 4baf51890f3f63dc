package egress

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/mock"
)

func TestEachWayIn(t *testing.T) {
	w := newWorld(t, allow("a.test"))
	w.web(sayHost)
	for _, proxy := range []string{"http", "socks5"} {
		for _, scheme := range []string{"http", "https"} {
			client := w.client(proxy)
			for range 2 {
				res := w.read(client.Get(scheme + "://a.test/"))
				assert.Equal(t, "hello a.test", res.body)
				if res.TLS != nil {
					assert.Equal(t, w.ca.cert.Subject.CommonName, res.TLS.PeerCertificates[0].Issuer.CommonName, "TLS is ended only for secrets")
				}
			}
			res, err := client.Get(scheme + "://b.test/")
			if err == nil {
				res.Body.Close()
			}
			assert.True(t, err != nil || res.StatusCode == http.StatusForbidden)
		}
	}
	assert.Equal(t, []string{"a.test", "a.test", "a.test", "a.test"}, w.seen(&w.resolved))
	assert.Len(t, w.seen(&w.dialled), 4, "connections are kept alive")
	assert.Len(t, w.seen(&w.warned), 4)
	assert.Equal(t, "hello a.test", w.ask(w.connection(), "GET https://a.test/ HTTP/1.1\r\nHost: a.test").body)
}

func TestTheHostOfEveryRequestIsChecked(t *testing.T) {
	w := newWorld(t, allow("a.test", public))
	w.web(sayHost)
	w.serve(public+":8080", nil, sayHost)
	for _, authority := range []string{"a.test:80", "a.test:8080", public + ":80"} {
		conn := w.tunnel(authority)
		assert.Contains(t, w.ask(conn, "GET / HTTP/1.1\r\nHost: A.test.").body, "hello a.test")
		assert.Contains(t, w.ask(conn, "GET / HTTP/1.1\r\nHost: b.test").body, `the Host header "b.test" does not match`)
		assert.Equal(t, http.StatusForbidden, w.ask(conn, "GET http://b.test/ HTTP/1.1\r\nHost: a.test").StatusCode)
	}
	conn := w.connection()
	assert.Equal(t, "hello a.test", w.ask(conn, "GET http://a.test/ HTTP/1.1\r\nHost: b.test").body)
	assert.Equal(t, http.StatusForbidden, w.ask(conn, "GET http://b.test/ HTTP/1.1\r\nHost: a.test").StatusCode)
	assert.Contains(t, w.ask(conn, "GET / HTTP/1.1\r\nHost: a.test").body, "this is a proxy")

	conn = w.tunnel("a.test:8080")
	fmt.Fprint(conn, "\r\nget / HTTP/1.1\r\nHost: b.test\r\n\r\n")
	said, _ := io.ReadAll(conn)
	assert.Empty(t, string(said))
	assert.Contains(t, fmt.Sprint(w.seen(&w.warned)), "whose Host cannot be checked")
}

// splitting sends each TLS handshake record in the clear as many, byte by byte.
type splitting struct {
	net.Conn
	done bool
}

func (c *splitting) Write(p []byte) (int, error) {
	if c.done {
		return c.Conn.Write(p)
	}
	c.done = true
	for _, b := range p[5:] {
		if _, err := c.Conn.Write([]byte{p[0], p[1], p[2], 0, 1, b}); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

func TestTheServerNameIsChecked(t *testing.T) {
	w := newWorld(t, allow("a.test", "c.test", public))
	w.web(sayHost)
	for _, c := range []struct {
		authority, name string
		ok              bool
	}{
		{"a.test:443", "A.test", true}, {"a.test:443", "b.test", false}, {"a.test:443", "c.test", false}, {"a.test:443", "", false},
		{public + ":443", "", true}, {public + ":443", "a.test", true}, {public + ":443", "b.test", false},
	} {
		for _, whole := range []bool{true, false} {
			err := tls.Client(&splitting{w.tunnel(c.authority), whole}, &tls.Config{ServerName: c.name, InsecureSkipVerify: true}).Handshake()
			if c.ok {
				assert.NoError(t, err, "%+v", c)
			} else {
				assert.ErrorContains(t, err, "access denied", "%+v", c)
			}
		}
	}
}

func echo(conn net.Conn) {
	fmt.Fprint(conn, "hi\n")
	_, _ = io.Copy(conn, conn)
	fmt.Fprint(conn, "bye\n")
}

func TestOtherProtocolsPassAsTheyAre(t *testing.T) {
	w := newWorld(t, allow("a.test:22"))
	w.raw(public+":22", echo)
	conn := w.tunnel("a.test:22")
	assert.Equal(t, "hi\n", string(must(take(conn, 3))), "the server speaks first")
	large := "ping\n" + strings.Repeat("HTTP/1.1 ", 200_000)
	go func() {
		fmt.Fprint(conn, large)
		assert.NoError(t, closeWrite(conn))
	}()
	assert.True(t, large+"bye\n" == string(must(io.ReadAll(conn))))
}

func TestWebSocketsPassButNoOtherUpgrade(t *testing.T) {
	w := newWorld(t, allow("a.test"))
	w.web(func(out http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Upgrade") != "" {
			conn, _, _ := http.NewResponseController(out).Hijack()
			defer conn.Close()
			fmt.Fprintf(conn, "HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", r.Header.Get("Upgrade"))
			_, _ = io.Copy(conn, conn)
		}
	})
	conn, request := w.connection(), "GET http://a.test/ HTTP/1.1\r\nHost: a.test\r\nConnection: Upgrade\r\nUpgrade: "
	assert.Equal(t, http.StatusOK, w.ask(conn, request+"h2c").StatusCode)
	assert.Equal(t, http.StatusSwitchingProtocols, w.ask(conn, request+"websocket").StatusCode)
	fmt.Fprint(conn, "ping")
	assert.Equal(t, "ping", string(must(take(conn, 4))))
}

func TestANewPolicyCutsWhatItWouldRefuse(t *testing.T) {
	w := newWorld(t, allow("a.test", "b.test"))
	w.raw(public+":22", echo)
	w.web(sayHost)
	a, b, plain := w.tunnel("a.test:22"), w.tunnel("b.test:22"), w.connection()
	assert.Equal(t, "hi\nhi\n", string(must(take(a, 3)))+string(must(take(b, 3))))
	assert.Equal(t, http.StatusOK, w.ask(plain, "GET http://b.test/ HTTP/1.0\r\nConnection: keep-alive").StatusCode)

	require.Error(t, w.gate.SetPolicy(Policy{Allow: []string{"a b"}}))
	require.NoError(t, w.gate.SetPolicy(Policy{Allow: []string{"a.test", "c.test"}}))
	assert.Empty(t, must(io.ReadAll(b)))
	assert.Equal(t, http.StatusForbidden, w.ask(plain, "GET http://b.test/ HTTP/1.0").StatusCode)
	fmt.Fprint(a, "on")
	assert.Equal(t, "on", string(must(take(a, 2))))
	assert.Equal(t, "hello c.test", w.get("https://c.test").body)
	assert.Contains(t, w.audited(), `"decision":"cut","host":"b.test","port":22`)
}

func TestBounds(t *testing.T) {
	opts := allow("a.test")
	opts.Connections = 2
	w := newWorld(t, opts)
	w.raw(public+":22", echo)
	first, _, third := w.tunnel("a.test:22"), w.tunnel("a.test:22"), w.connection()
	fmt.Fprint(third, "GET http://a.test/ HTTP/1.1\r\nA: "+strings.Repeat("a", maxHeader+8<<10))
	require.NoError(t, third.SetReadDeadline(time.Now().Add(100*time.Millisecond)))
	_, err := take(third, 1)
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	first.Close()
	require.NoError(t, third.SetReadDeadline(time.Now().Add(patience)))
	assert.Equal(t, "HTTP/1.1 431", string(must(take(third, 12))))
}

func TestTheHostsOwnProxy(t *testing.T) {
	for _, scheme := range []string{"http", "https", "socks5"} {
		t.Run(scheme, func(t *testing.T) {
			outer := newWorld(t, allow("*"))
			opts := allow("a.test", "unknown.test", "inner.test", "*.wild.test")
			opts.Upstream = always(scheme + "://u:pass7f3a91c2@proxy.test:3128")
			w := newWorld(t, opts)
			outer.ca = w.ca
			outer.web(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Host, r.Header["Proxy-Authorization"]) })
			w.raw("proxy.test:3128", func(conn net.Conn) {
				if scheme == "https" {
					conn = tls.Server(conn, &tls.Config{Certificates: []tls.Certificate{*must(w.ca.issue(host{name: "proxy.test"}))}})
				}
				outer.proxy.serve(conn)
			})
			w.name("unknown.test")
			w.name("unknown.wild.test")
			w.name("inner.test", "10.0.0.1")
			for _, address := range []string{"http://a.test", "https://a.test", "https://unknown.test", "http://x.wild.test"} {
				assert.Equal(t, must(url.Parse(address)).Host+"[]", w.get(address).body)
			}
			assert.Equal(t, http.StatusForbidden, w.try("inner.test:443").StatusCode)
			assert.Equal(t, http.StatusBadGateway, w.try("unknown.wild.test:443").StatusCode)
			assert.Equal(t, []string{"a.test", "a.test", "unknown.test"}, outer.seen(&outer.resolved), "a name that a command chose goes as its address")
			assert.Contains(t, outer.audited(), `"host":"`+public+`","port":80`)
			assert.Subset(t, []string{"proxy.test:3128"}, w.seen(&w.dialled))
		})
	}
}

func always(address string) func(*url.URL) (*url.URL, error) {
	return func(*url.URL) (*url.URL, error) { return url.Parse(address) }
}

func TestTheUpstreamsCredentialsStayOnTheHost(t *testing.T) {
	opts := allow("a.test")
	opts.Upstream = always("http://u:pass7f3a91c2@proxy.test:3128")
	w := newWorld(t, opts)
	var got atomic.Value
	w.serve("proxy.test:3128", nil, func(out http.ResponseWriter, r *http.Request) {
		got.Store(r.Header.Get("Proxy-Authorization"))
		http.Error(out, fmt.Sprint("you sent ", r.Header), http.StatusServiceUnavailable)
	})
	const token = "dTpwYXNzN2YzYTkxYzI="
	assert.Contains(t, w.try("a.test:443").body, "the host's own proxy answered 503 Service Unavailable\n")
	assert.Equal(t, "Basic "+token, got.Swap(""))
	res := w.get("http://a.test")
	assert.Equal(t, "Basic "+token, got.Load())
	assert.Contains(t, res.body, "Basic ********")

	opts.Upstream = always("http://u:7f3a%zz91c2@proxy.test")
	assertClean(t, newWorld(t, opts).try("a.test:443").body)
}

func TestVariables(t *testing.T) {
	w := newWorld(t, allow("a.test", "0.0.0.0/0"))
	_, err := w.proxy.Run(t.Context(), driver.Cmd{Env: map[string]string{"http_proxy": "mine"}, Unset: []string{"ALL_PROXY"}})
	require.NoError(t, err)
	assert.Subset(t, w.box.env, map[string]string{"HTTPS_PROXY": "http://" + w.address(), "http_proxy": "mine", "no_proxy": "localhost,127.0.0.1,::1"})
	assert.NotContains(t, w.box.env, "ALL_PROXY")
	assert.NotContains(t, w.box.env, "SSL_CERT_FILE")

	require.NoError(t, w.gate.SetPolicy(Policy{Allow: []string{"127.0.0.1:8080"}}))
	_, err = w.proxy.Run(t.Context(), driver.Cmd{})
	require.NoError(t, err)
	assert.Equal(t, "localhost,::1", w.box.env["NO_PROXY"])
}

func TestASandboxThatCannotBeHeldToTheRulesIsRefused(t *testing.T) {
	p := must(New(Options{})).Wrap(mock.New(t).Provider())
	defer p.Close()
	for _, spec := range []sandbox.Spec{{Network: sandbox.NetworkOpen}, {Isolation: sandbox.IsolationNone}, {Keep: true}} {
		_, err := p.Create(t.Context(), spec)
		assert.ErrorIs(t, err, errors.ErrUnsupported)
	}
	assert.Empty(t, must(p.List(t.Context())))
}
