//go:build linux

package k8s

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"net/url"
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

const (
	busybox = "localhost/sbx/busybox:1"
	debian  = "localhost/sbx/debian:1"
	// grace is short, since cases wait it out, and still covers a redial under load.
	grace = 24 * time.Second
)

// A rig is the cluster of test/rig/k8s.sh.
type rig struct {
	testing.TB
	url, dir string
	opts     Options
}

func onCluster(t testing.TB) rig {
	t.Helper()
	r := rig{TB: t, url: os.Getenv("SANDSEAM_TEST_K8S")}
	if r.url == "" {
		require.Empty(t, os.Getenv("SANDSEAM_TEST_ALL"), "SANDSEAM_TEST_K8S is not set")
		t.Skip("needs a cluster: see test/rig/k8s.sh")
	}
	u, err := url.Parse(r.url)
	require.NoError(t, err)
	r.opts, err = parseURL(u)
	require.NoError(t, err)
	r.dir, r.opts.Image, r.opts.Grace = filepath.Dir(r.opts.Kubeconfig), busybox, grace
	return r
}

func (r rig) with(t *testing.T) rig {
	r.TB = t
	return r
}

func (r rig) provider() *sandbox.Provider {
	p, err := New(r.opts)
	require.NoError(r, err)
	r.Cleanup(func() { assert.NoError(r, p.Close()) })
	return p
}

func (r rig) create(spec sandbox.Spec) *sandbox.Sandbox {
	r.Helper()
	p := r.provider()
	sb, err := p.Create(r.Context(), spec)
	require.NoError(r, err)
	if spec.Keep {
		r.Cleanup(func() {
			if err := p.Destroy(context.Background(), sb.Name()); !errors.Is(err, fs.ErrNotExist) {
				assert.NoError(r, err)
			}
		})
	}
	return sb
}

// admin has all rights, where the provider has only those that we ship.
func (r rig) admin() *api {
	a, err := newAPI(Options{Kubeconfig: filepath.Join(r.dir, "admin.kubeconfig")})
	require.NoError(r, err)
	r.Cleanup(func() { a.Close() })
	return a
}

func (r rig) kubectl(stdin string, args ...string) string {
	r.Helper()
	cmd := exec.Command(filepath.Join(r.dir, "kubectl"), args...)
	cmd.Stdin = strings.NewReader("---\n" + stdin) // or braces would mean JSON
	out, err := cmd.CombinedOutput()
	require.NoError(r, err, "%s", out)
	return string(out)
}

// stop deletes a sandbox's Pod, and returns once its processes are gone.
func (r rig) stop(name string) {
	a := r.admin()
	pod, err := a.get(r.Context(), pods, prefix+name)
	require.NoError(r, err)
	require.NoError(r, a.delete(r.Context(), pods, pod, 1))
	_, err = a.follow(r.Context(), pods, pod, func(*object) bool { return false })
	require.ErrorIs(r, err, errDeleted)
}

// A wiretap makes a provider's connections, and can cut them.
type wiretap struct {
	mu    sync.Mutex
	conns []net.Conn
}

// tapped returns the rig with its providers' connections going through w.
func (r rig) tapped(w *wiretap) rig {
	var err error
	r.opts.Config, r.opts.Namespace, err = findCluster(r.opts)
	require.NoError(r, err)
	r.opts.Kubeconfig = ""
	r.opts.Config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err == nil {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.conns = append(w.conns, conn)
		}
		return conn, err
	}
	return r
}

func (w *wiretap) cut() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, conn := range w.conns {
		conn.Close()
	}
}

func (r rig) output(sb *sandbox.Sandbox, script string) string {
	r.Helper()
	res, err := sb.Run(r.Context(), sandbox.Cmd{Script: script})
	require.NoError(r, err)
	require.Zero(r, res.ExitCode, "%s: %s", script, res.Stderr)
	return strings.TrimSpace(string(res.Stdout))
}

// apply makes an object until the test ends.
func (r rig) apply(manifest string) {
	r.kubectl(manifest, "apply", "-f-")
	r.Cleanup(func() { r.kubectl(manifest, "delete", "--wait=false", "-f-") })
}

// traces lists the resources in which the sandbox of that name is, and is to stay.
func (r rig) traces(name string) (found []string) {
	a := r.admin()
	for _, resource := range []string{pods, claims} {
		if o, err := a.get(r.Context(), resource, prefix+name); !errors.Is(err, fs.ErrNotExist) {
			require.NoError(r, err)
			if !o.deleting() {
				found = append(found, resource)
			}
		}
	}
	return found
}

// together runs subtests that mostly wait. t.Parallel would allow one for each core.
func together(t *testing.T, cases map[string]func(*testing.T)) {
	var wg sync.WaitGroup
	for name, run := range cases {
		wg.Go(func() { t.Run(name, run) })
	}
	wg.Wait()
}
