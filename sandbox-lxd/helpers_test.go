//go:build linux

package lxd

import (
	"context"
	"crypto/rand"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
)

// mappedUser is the host user whom test/rig lets the servers map.
const mappedUser = 1500

// A rig is one of the real servers of test/rig.
type rig struct {
	dir   string
	incus bool
	api   *api
}

func onEachServer(t *testing.T, test func(*testing.T, *rig)) {
	for _, name := range []string{"lxd", "incus"} {
		t.Run(name, func(t *testing.T) {
			variable := "SANDSEAM_TEST_" + strings.ToUpper(name)
			r := &rig{dir: os.Getenv(variable), incus: name == "incus"}
			if r.dir == "" {
				require.NotEqual(t, "1", os.Getenv("SANDSEAM_TEST_ALL"), "%s is not set", variable)
				t.Skipf("needs a real %s server: make test-all starts one", name)
			}
			r.api = r.apiFor(t, "default")
			test(t, r)
		})
	}
}

func (r *rig) socket() string { return r.dir + "/unix.socket" }

func (r *rig) apiFor(t *testing.T, project string) *api {
	a, err := newAPI(Options{Socket: r.socket(), Project: project})
	require.NoError(t, err)
	t.Cleanup(a.client.CloseIdleConnections)
	return a
}

// provider defaults to the server's socket, and never to an image from outside.
func (r *rig) provider(t *testing.T, opts Options) *sandbox.Provider {
	t.Helper()
	if opts.Address == "" && opts.Socket == "" {
		opts.Socket = r.socket()
	}
	if opts.Instance == "" {
		opts.Image = "busybox"
	}
	p, err := New(opts)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, p.Close()) })
	return p
}

// relayed returns options that reach the server through a relay of their own.
func (r *rig) relayed(t *testing.T, https bool) (Options, *relay) {
	if !https {
		link := newRelay(t, "unix", filepath.Join(tempDir(t), "s"), r.socket())
		return Options{Socket: link.Addr().String()}, link
	}
	link := newRelay(t, "tcp", "127.0.0.1:0", r.dir+"/https.socket")
	return Options{Address: link.Addr().String(), Cert: r.dir + "/client.crt", Key: r.dir + "/client.key", ServerCert: r.dir + "/server.crt"}, link
}

func (r *rig) run(t *testing.T, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), r.dir+"/rig", args...).CombinedOutput()
	require.NoError(t, err, "%s", out)
	return string(out)
}

// post makes a profile or a project for the length of the test.
func (r *rig) post(t *testing.T, collection string, s settings) string {
	t.Helper()
	name := unique()
	require.NoError(t, r.api.call(t.Context(), http.MethodPost, r.api.url(at(collection)), map[string]any{"name": name, "config": s.Config, "devices": s.Devices}, nil))
	t.Cleanup(func() {
		assert.NoError(t, r.api.call(context.Background(), http.MethodDelete, r.api.url(at(collection, name)), nil, nil))
	})
	return name
}

// launch starts an instance as its user would.
func (r *rig) launch(t *testing.T, name string, c config) {
	t.Helper()
	require.NoError(t, r.api.run(t.Context(), http.MethodPost, r.api.url(at("instances")), &newInstance{
		Name: name, Type: "container", Profiles: []string{"default"}, Source: source{Type: "image", Alias: "busybox"}, Config: c,
	}))
	t.Cleanup(func() {
		_ = r.api.change(context.Background(), name, "stop") // it may have stopped
		assert.NoError(t, r.api.delete(context.Background(), name))
	})
	require.NoError(t, r.api.change(t.Context(), name, "start"))
}

// outside runs a script as the instance's own root, beside any sandbox.
func (r *rig) outside(t *testing.T, name, script string) string {
	t.Helper()
	conn, err := r.api.start(t.Context(), name, []string{"sh", "-c", "echo; exec 2>&1; " + script})
	require.NoError(t, err)
	defer conn.Close()
	out, err := io.ReadAll(conn)
	require.NoError(t, err)
	return strings.TrimSpace(string(out))
}

func (r *rig) hasNoInstance(t *testing.T) {
	t.Helper()
	list, err := r.api.instances(context.Background())
	require.NoError(t, err)
	assert.Empty(t, list)
}

func unique() string { return "t" + strings.ToLower(rand.Text()[:10]) }

// tempDir has a short path, which all may pass.
func tempDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "lxd-")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	require.NoError(t, os.Chmod(dir, 0o755))
	return dir
}

func usersDir(t *testing.T) string {
	dir := tempDir(t)
	require.NoError(t, os.Chown(dir, mappedUser, mappedUser))
	return dir
}

func create(t *testing.T, p *sandbox.Provider, spec sandbox.Spec) *sandbox.Sandbox {
	t.Helper()
	sb, err := p.Create(t.Context(), spec)
	require.NoError(t, err)
	if spec.Keep {
		t.Cleanup(func() { assert.NoError(t, p.Destroy(context.Background(), sb.Name())) })
	}
	return sb
}

func sh(t *testing.T, sb *sandbox.Sandbox, script string) string {
	t.Helper()
	res, err := sb.Run(t.Context(), sandbox.Cmd{Script: script, Timeout: time.Minute})
	require.NoError(t, err)
	require.Zero(t, res.ExitCode, "%s%s", res.Stdout, res.Stderr)
	return strings.TrimSpace(string(res.Stdout))
}

func eventually(t *testing.T, what string, ok func() bool) {
	t.Helper()
	require.Eventually(t, ok, time.Minute, 20*time.Millisecond, what)
}

// A relay passes connections on to a Unix socket, until they are cut.
type relay struct {
	net.Listener
	mu    sync.Mutex
	conns map[net.Conn]bool
	// gate holds up all traffic while it is locked.
	gate sync.RWMutex
}

func newRelay(t *testing.T, network, address, to string) *relay {
	ln, err := net.Listen(network, address)
	require.NoError(t, err)
	r := &relay{Listener: ln, conns: map[net.Conn]bool{}}
	t.Cleanup(func() {
		ln.Close()
		r.cut()
	})
	go func() {
		for {
			near, err := ln.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("unix", to)
			if err != nil {
				near.Close()
				continue
			}
			r.mu.Lock()
			r.conns[near], r.conns[far] = true, true
			r.mu.Unlock()
			go r.pass(near, far)
			go r.pass(far, near)
		}
	}()
	return r
}

func (r *relay) pass(to, from net.Conn) {
	defer to.Close()
	buf := make([]byte, 64<<10)
	for {
		n, err := from.Read(buf)
		r.gate.RLock()
		r.gate.RUnlock() //nolint:staticcheck // it only waits
		if _, failed := to.Write(buf[:n]); err != nil || failed != nil {
			return
		}
	}
}

func (r *relay) cut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for conn := range r.conns {
		conn.Close()
	}
	clear(r.conns)
}

// project makes one that shares the rig's images, and has that default profile.
func (r *rig) project(t *testing.T, c config, profile settings) string {
	t.Helper()
	own := settings{Config: config{"features.images": "false", "features.profiles": "true"}}
	own.add(settings{Config: c})
	name := r.post(t, "projects", own)
	a := r.apiFor(t, name)
	require.NoError(t, a.run(t.Context(), http.MethodPut, a.url(at("profiles", "default")), profile))
	return name
}

func (s *settings) add(more settings) {
	maps.Copy(s.Config, more.Config)
	maps.Copy(s.Devices, more.Devices)
}
