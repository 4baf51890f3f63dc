//go:build linux

package daemon

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	_ "github.com/sandseam/sandseam/sandbox-k8s"
	_ "github.com/sandseam/sandseam/sandbox-local"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
	"github.com/sandseam/sandseam/test/internal/need"
)

// A fleet is two replicas behind a load balancer.
type fleet struct {
	t          *testing.T
	replicas   [2]*sandboxd
	url, realm string
	// backend sees the replicas' sandboxes as they are.
	backend *sandbox.Provider
	// wired is the replica that had the latest WebSocket.
	wired atomic.Pointer[sandboxd]
}

// A site is a backend that replicas can share: its URL, and the flags that put one there.
type site func(t *testing.T) (url string, flags []string)

func localSite(t *testing.T) (string, []string) {
	base := need.PublicDir(t) + "/base"
	return "local:?dir=" + base, []string{"--replicated", "--base", base}
}

// k8sSite leaves each replica a --base of its own.
func k8sSite(t *testing.T) (string, []string) {
	url := need.Server(t, "K8S")
	return url, []string{"--backend", url, "--image", "localhost/sbx/busybox:1"}
}

var sites = map[string]site{"local": localSite, "k8s": k8sSite}

// onEverySite runs a test of replicas on each backend.
func onEverySite(t *testing.T, test func(*testing.T, site)) {
	t.Parallel()
	var wg sync.WaitGroup // they mostly wait, and t.Parallel would allow one for each core
	for name, at := range sites {
		wg.Go(func() { t.Run(name, func(t *testing.T) { test(t, at) }) })
	}
	wg.Wait()
}

func startFleet(t *testing.T, at site, flags ...string) *fleet {
	t.Helper()
	url, shared := at(t)
	f := &fleet{t: t, realm: rand.Text()}
	var err error
	f.backend, err = sandbox.OpenProvider(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, f.backend.Close()) })
	for i := range f.replicas {
		f.replicas[i] = startDaemon(t, slices.Concat(shared, flags, []string{"--realm", f.realm})...)
	}
	// Each request goes to the next replica that takes a connection.
	addrs := []string{f.replicas[0].addr, f.replicas[1].addr}
	var turn atomic.Uint32
	balancer := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite:  func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", "replicas" },
		ErrorLog: log.New(io.Discard, "", 0),
		ModifyResponse: func(r *http.Response) error {
			if conn, ok := r.Request.Context().Value(chosenKey{}).(*atomic.Uint32); ok && r.StatusCode == http.StatusSwitchingProtocols {
				f.wired.Store(f.replicas[conn.Load()])
			}
			return nil
		},
		Transport: balancing{&http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (conn net.Conn, err error) {
			first := turn.Add(1)
			for _, i := range []uint32{first % 2, (first + 1) % 2} {
				if conn, err = new(net.Dialer).DialContext(ctx, "tcp", addrs[i]); err == nil {
					ctx.Value(chosenKey{}).(*atomic.Uint32).Store(i)
					break
				}
			}
			return conn, err
		}}},
	})
	t.Cleanup(balancer.Close)
	f.url = balancer.URL
	return f
}

type chosenKey struct{}

type balancing struct{ http.RoundTripper }

func (b balancing) RoundTrip(r *http.Request) (*http.Response, error) {
	return b.RoundTripper.RoundTrip(r.WithContext(context.WithValue(r.Context(), chosenKey{}, new(atomic.Uint32))))
}

// onBackend lists the realm's sandboxes, whether or not a tenant has them.
func (f *fleet) onBackend() (ours []sandbox.Info) {
	list, err := f.backend.List(f.t.Context())
	require.NoError(f.t, err)
	for _, info := range list {
		var label struct{ ID string }
		if json.Unmarshal([]byte(info.Labels["sandboxd"]), &label) == nil &&
			info.Name == fmt.Sprintf("sd-%.16x", sha256.Sum256(fmt.Appendf(nil, "%d:%s0:%d:%s", len(f.realm), f.realm, len(label.ID), label.ID))) {
			ours = append(ours, info)
		}
	}
	return ours
}

// try sends "METHOD /path" with an idempotency key, if that is not empty.
func (d *sandboxd) try(target, body, key string) (status int, reply string, err error) {
	method, path, _ := strings.Cut(target, " ")
	req, err := http.NewRequestWithContext(d.t.Context(), method, d.url()+path, strings.NewReader(body))
	if err != nil {
		return 0, "", err
	}
	req.Close = true
	if req.Header.Set(httpapi.HeaderToken, token); key != "" {
		req.Header.Set(httpapi.HeaderIdempotencyKey, key)
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return 0, "", err
	}
	data, err := io.ReadAll(resp.Body)
	return resp.StatusCode, string(data), errors.Join(err, resp.Body.Close())
}

func (d *sandboxd) ask(want int, target, body, key string) string {
	d.t.Helper()
	status, reply, err := d.try(target, body, key)
	require.NoError(d.t, err)
	require.Equal(d.t, want, status, "%s: %s", target, reply)
	return reply
}

func (d *sandboxd) awaitMetric(line string) {
	d.t.Helper()
	await(d.t, line, func() bool { return strings.Contains(d.ask(200, "GET /metrics", "", ""), "\nsandboxd_"+line+"\n") })
}

func (d *sandboxd) logged() string {
	text, err := os.ReadFile(d.dir + "/log")
	require.NoError(d.t, err)
	return string(text)
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * patience); !holds(); time.Sleep(5 * poll) {
		require.True(t, time.Now().Before(deadline), "waited in vain for %s", what)
	}
}
