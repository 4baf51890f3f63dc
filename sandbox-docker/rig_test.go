//go:build linux

package docker

import (
	"context"
	"crypto/rand"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/moby/moby/client"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/sandboxtest"
)

const (
	debian  = "sbx/debian"
	busybox = "sbx/busybox"
)

// TestMain keeps the tests from the user's own engine, logins and state.
func TestMain(m *testing.M) {
	sandboxtest.ServeOwner()
	home, err := os.MkdirTemp("", "docker-test-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(home)
	for _, name := range []string{"DOCKER_CONFIG", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "XDG_STATE_HOME"} {
		os.Setenv(name, home)
	}
	for _, name := range []string{"DOCKER_CONTEXT", "DOCKER_TLS", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH", "REGISTRY_AUTH_FILE"} {
		os.Unsetenv(name)
	}
	os.Setenv("DOCKER_HOST", "unix://"+home+"/none.sock")
	m.Run()
}

// A rig is one real engine, as test/rig starts it.
type rig struct {
	*testing.T
	name, host string
	api        *client.Client
}

func onEngine(t *testing.T, name string, fn func(r rig)) {
	variable := "SANDSEAM_TEST_" + strings.ToUpper(name)
	host := os.Getenv(variable)
	if host == "" && os.Getenv("SANDSEAM_TEST_ALL") == "1" {
		t.Fatalf("%s is not set", variable)
	} else if host == "" {
		t.Skipf("needs %s: make test-all starts it", name)
	}
	api, err := client.New(client.WithHost(host))
	require.NoError(t, err)
	t.Cleanup(func() { api.Close() })
	fn(rig{t, name, host, api})
}

// onEngines runs fn on both, side by side.
func onEngines(t *testing.T, fn func(r rig)) {
	var wg sync.WaitGroup
	for _, name := range []string{"docker", "podman"} {
		wg.Go(func() { t.Run(name, func(t *testing.T) { onEngine(t, name, fn) }) })
	}
	wg.Wait()
}

func (r rig) with(t *testing.T) rig { return rig{t, r.name, r.host, r.api} }

func (r rig) socket() string { return strings.TrimPrefix(r.host, "unix://") }

func (r rig) file(name string) string { return filepath.Join(filepath.Dir(r.socket()), name) }

// provider never pulls, and has BusyBox for its image, unless opts says otherwise.
func (r rig) provider(opts Options) *sandbox.Provider {
	r.Helper()
	if opts.Host == "" && opts.Context == "" {
		opts.Host = r.host
	}
	if opts.Container == "" && opts.Pull == "" {
		opts.Pull = PullNever
	}
	if opts.Container+opts.Image+opts.Build.Dir == "" {
		opts.Image = busybox
	}
	p, err := New(opts)
	require.NoError(r, err)
	r.Cleanup(func() { p.Close() })
	return p
}

func (r rig) create(p *sandbox.Provider, spec sandbox.Spec) *sandbox.Sandbox {
	r.Helper()
	sb, err := p.Create(r.Context(), spec)
	require.NoError(r, err)
	if spec.Keep {
		r.Cleanup(func() { _ = p.Driver().Destroy(context.Background(), sb.Name()) })
	}
	return sb
}

// sh returns the output of a script that must succeed.
func (r rig) sh(sb *sandbox.Sandbox, script string) string {
	r.Helper()
	res, err := sb.Run(r.Context(), sandbox.Cmd{Script: script})
	require.NoError(r, err)
	require.Zero(r, res.ExitCode, "%s\n%s%s", script, res.Stdout, res.Stderr)
	return strings.TrimSpace(string(res.Stdout))
}

func unique() string { return "t" + strings.ToLower(rand.Text()[:12]) }

// A proxy stands between a client and an engine, as a network does.
type proxy struct {
	net.Listener
	mu    sync.Mutex
	conns []net.Conn
}

func listen(t *testing.T, network, address string) net.Listener {
	ln, err := net.Listen(network, address)
	require.NoError(t, err)
	t.Cleanup(func() { ln.Close() })
	return ln
}

func (r rig) proxy(ln net.Listener) *proxy {
	p := &proxy{Listener: ln}
	r.Cleanup(p.cut)
	go func() {
		for {
			near, err := ln.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("unix", r.socket())
			if err != nil {
				near.Close()
				continue
			}
			p.mu.Lock()
			p.conns = append(p.conns, near, far)
			p.mu.Unlock()
			pass := func(to, from net.Conn) {
				_, _ = io.Copy(to, from)
				to.Close()
			}
			go pass(near, far)
			go pass(far, near)
		}
	}()
	return p
}

func (r rig) remote() *proxy { return r.proxy(listen(r.T, "tcp", "127.0.0.1:0")) }

func (p *proxy) host() string { return "tcp://" + p.Addr().String() }

func (p *proxy) cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conn := range p.conns {
		conn.Close()
	}
	p.conns = nil
}
