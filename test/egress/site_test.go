//go:build linux

// Package egress_test runs real programs through the proxy, against servers of its own.
package egress_test

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	egress "github.com/sandseam/sandseam/sandbox-egress"
	"github.com/sandseam/sandseam/test/internal/need"
)

const patience = 2 * time.Minute

// A site is a web server, a git host, an npm registry and a Go module proxy. The
// git host, the registry and /private want its token.
type site struct {
	t             *testing.T
	dir, token    string
	plain, secure *httptest.Server
	connections   atomic.Int64
}

func newSite(t *testing.T) *site {
	s := &site{t: t, dir: t.TempDir(), token: "canary-" + rand.Text()}
	s.git("init", "-q", "--bare", "-b", "main", "repo.git")
	s.git("init", "-q", "-b", "main", "work")
	s.git("-C", "work", "commit", "-q", "--allow-empty", "-m", "from the host")
	s.git("-C", "work", "push", "-q", "../repo.git", "main")
	backend := &cgi.Handler{Path: need.Program(t, "git"), Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + s.dir, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=tester"}}

	mux := http.NewServeMux()
	text := func(path, body string) {
		mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) })
	}
	private := func(path string, handle http.HandlerFunc) {
		mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			if _, password, _ := r.BasicAuth(); password == s.token || r.Header.Get("Authorization") == "Bearer "+s.token {
				handle(w, r)
				return
			}
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
		})
	}
	text("/hello", "hello\n")
	private("/private", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "you sent", r.Header.Get("Authorization"))
	})
	private("/repo.git/", backend.ServeHTTP)
	private("/tiny", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {"name": "tiny", "version": "1.0.0", "dist": {"tarball": "https://%s/tiny.tgz"}}}}`, r.Host)
	})
	private("/tiny.tgz", func(w http.ResponseWriter, _ *http.Request) {
		const manifest = `{"name": "tiny", "version": "1.0.0", "description": "from the registry"}`
		packed := gzip.NewWriter(w)
		archive := tar.NewWriter(packed)
		assert.NoError(t, archive.WriteHeader(&tar.Header{Name: "package/package.json", Mode: 0o644, Size: int64(len(manifest))}))
		fmt.Fprint(archive, manifest)
		assert.NoError(t, archive.Close())
		assert.NoError(t, packed.Close())
	})
	var module bytes.Buffer
	archive := zip.NewWriter(&module)
	file, err := archive.Create("example.com/tiny@v1.0.0/tiny.go")
	require.NoError(t, err)
	fmt.Fprintln(file, "package tiny // from the module proxy")
	require.NoError(t, archive.Close())
	text("/example.com/tiny/@v/v1.0.0.info", `{"Version": "v1.0.0"}`)
	text("/example.com/tiny/@v/v1.0.0.mod", "module example.com/tiny\n")
	text("/example.com/tiny/@v/v1.0.0.zip", module.String())

	s.plain, s.secure = httptest.NewUnstartedServer(mux), httptest.NewUnstartedServer(mux)
	for _, server := range []*httptest.Server{s.plain, s.secure} {
		server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
			if state == http.StateNew {
				s.connections.Add(1)
			}
		}
		t.Cleanup(server.Close)
	}
	s.plain.Start()
	s.secure.EnableHTTP2 = true
	s.secure.StartTLS()
	return s
}

func (s *site) git(args ...string) string {
	cmd := exec.Command(need.Program(s.t, "git"), append([]string{"-c", "user.name=tester", "-c", "user.email=tester@example.com"}, args...)...)
	cmd.Dir, cmd.Env = s.dir, []string{"GIT_CONFIG_NOSYSTEM=1", "HOME=" + s.dir}
	out, err := cmd.CombinedOutput()
	require.NoError(s.t, err, "%s", out)
	return string(out)
}

// certificate is good for 127.0.0.1 and *.example.com.
func (s *site) certificate() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.secure.Certificate().Raw})
}

// gate leads every name to the site. It allows open.example.com, and binds the
// token to api.example.com. Its log must never hold the token.
func (s *site) gate() *egress.Gate {
	roots := x509.NewCertPool()
	roots.AddCert(s.secure.Certificate())
	log, err := os.Create(filepath.Join(s.dir, "audit"))
	require.NoError(s.t, err)
	s.t.Cleanup(func() {
		defer log.Close()
		text, err := os.ReadFile(log.Name())
		require.NoError(s.t, err)
		assert.Contains(s.t, string(text), `"decision":`)
		assert.NotContains(s.t, string(text), s.token)
	})
	g, err := egress.New(egress.Options{
		Policy: egress.Policy{Allow: []string{"open.example.com"}, Secrets: []egress.Secret{{Name: "TOKEN", Value: s.token, Hosts: []string{"api.example.com"}}}},
		Audit:  slog.New(slog.NewJSONHandler(log, nil)), Roots: roots,
		Upstream: func(*url.URL) (*url.URL, error) { return nil, nil },
		Resolve: func(context.Context, string, string) ([]netip.Addr, error) {
			return []netip.Addr{netip.MustParseAddr("203.0.113.7")}, nil
		},
		Dial: func(_ context.Context, network, address string) (net.Conn, error) {
			if strings.HasSuffix(address, ":443") {
				return net.Dial(network, s.secure.Listener.Addr().String())
			}
			return net.Dial(network, s.plain.Listener.Addr().String())
		},
	})
	require.NoError(s.t, err)
	return g
}

func open(t *testing.T, g *egress.Gate, backend string) *sandbox.Provider {
	p, err := sandbox.OpenProvider(t.Context(), backend)
	require.NoError(t, err)
	if g != nil {
		p = g.Wrap(p)
	}
	t.Cleanup(func() { assert.NoError(t, p.Close()) })
	return p
}

func create(t *testing.T, p *sandbox.Provider, spec sandbox.Spec) *sandbox.Sandbox {
	need.Program(t, "curl")
	sb, err := p.Create(t.Context(), spec)
	require.NoError(t, err)
	return sb
}

// try returns a script's output, and whether it succeeded.
func try(t *testing.T, sb *sandbox.Sandbox, script string) (string, bool) {
	t.Helper()
	var out strings.Builder
	res, err := sb.Run(t.Context(), sandbox.Cmd{Script: "set -e\n" + script, Timeout: patience, Stdout: &out, Stderr: &out})
	require.NoError(t, err, "%s: %s", script, &out)
	return out.String(), res.ExitCode == 0
}

func output(t *testing.T, sb *sandbox.Sandbox, script string) string {
	t.Helper()
	out, ok := try(t, sb, script)
	require.True(t, ok, "%s: %s", script, out)
	return out
}

func failure(t *testing.T, sb *sandbox.Sandbox, script string) string {
	t.Helper()
	out, ok := try(t, sb, script)
	require.False(t, ok, "%s: %s", script, out)
	return out
}
