//go:build linux

package daemon

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	remote "github.com/sandseam/sandseam/sandbox-http"
)

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func TestNoCommandTwiceAndNoByteLost(t *testing.T) {
	t.Parallel()
	d := startDaemon(t)
	via := startProxy(t, d.url(), randomFaults("exactly once"))
	sb := create(t, connect(t, remote.Options{URL: via.url}), sandbox.Spec{})
	data := noise(1 << 20)
	var want strings.Builder
	for i := 0; i < 20 || via.cuts.Load() < 20; i++ {
		var out bytes.Buffer
		res, err := sb.Run(t.Context(), sandbox.Cmd{Script: fmt.Sprintf("echo %d >>count; cat", i), Stdin: bytes.NewReader(data), Stdout: &out})
		require.NoError(t, err)
		require.Zero(t, res.ExitCode)
		require.True(t, bytes.Equal(data, out.Bytes()), "command %d gave back %d other bytes", i, out.Len())
		fmt.Fprintln(&want, i)
	}
	assert.Equal(t, want.String(), contents(t, sb, "count"))
}

// once applies f to the first request whose method and path match.
func once(method, suffix string, f fault) func(*http.Request) fault {
	return func(r *http.Request) (now fault) {
		if r.Method == method && strings.HasSuffix(r.URL.Path, suffix) {
			now, f = f, fault{}
		}
		return now
	}
}

func TestAPlainExecIsForwardedAndThenLost(t *testing.T) {
	t.Parallel()
	d := startDaemon(t)
	for _, f := range []fault{{swallow: true}, {hangUp: true}} {
		via := startProxy(t, d.url(), once(http.MethodPost, "/exec", f))
		sb := create(t, connect(t, remote.Options{URL: via.url, Plain: true}), sandbox.Spec{})
		_, err := sb.Run(t.Context(), sandbox.Cmd{Script: "echo hit >>count"})
		require.ErrorIs(t, err, sandbox.ErrLost)
		assert.Equal(t, "hit\n", contents(t, sb, "count"))
	}
}

func TestCreateThroughFaults(t *testing.T) {
	t.Parallel()
	d := startDaemon(t)
	direct := connect(t, remote.Options{URL: d.url()})
	names := func() (names []string) {
		list, err := direct.List(t.Context())
		require.NoError(t, err)
		for _, info := range list {
			names = append(names, info.Name)
		}
		return names
	}
	for name, choose := range map[string]func(*http.Request) fault{
		"reply-swallowed": once(http.MethodPost, "/sandboxes", fault{swallow: true}),
		"reply-cut":       once(http.MethodPost, "/sandboxes", fault{hangUp: true}),
		"upgrade-refused": once(http.MethodGet, "/wire", fault{swallow: true}),
		"greeting-cut":    once(http.MethodGet, "/wire", fault{budget: 10}),
		"welcome-cut":     once(http.MethodGet, "/wire", fault{budget: 80}),
	} {
		sb := create(t, connect(t, remote.Options{URL: startProxy(t, d.url(), choose).url}), sandbox.Spec{Name: name})
		assert.Equal(t, "ok\n", output(t, sb, "echo ok"))
		assert.Equal(t, []string{name}, names())
		require.NoError(t, sb.Close())
		assert.Empty(t, names())
	}

	// No reply ever comes, and the caller gives up: only its own sandbox goes.
	theirs := create(t, direct, sandbox.Spec{Name: "theirs", Keep: true})
	for _, name := range []string{"mine", "theirs"} {
		ctx, cancel := context.WithCancel(t.Context())
		posts := 0
		via := startProxy(t, d.url(), func(r *http.Request) fault {
			if r.Method == http.MethodPost {
				if posts++; posts == 2 {
					cancel()
				}
			}
			return fault{swallow: r.Method == http.MethodPost}
		})
		_, err := connect(t, remote.Options{URL: via.url}).Create(ctx, sandbox.Spec{Name: name, Keep: true})
		cancel()
		require.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, []string{"theirs"}, names())
	}
	assert.Equal(t, "ok\n", output(t, theirs, "echo ok"))
}

func TestClosingSparesASuccessorWithTheSameName(t *testing.T) {
	t.Parallel()
	d := startDaemon(t)
	for _, plain := range []bool{false, true} {
		p := connect(t, remote.Options{URL: d.url(), Plain: plain})
		first := create(t, p, sandbox.Spec{Name: "twice"})
		require.NoError(t, p.Destroy(t.Context(), "twice"))
		second := create(t, p, sandbox.Spec{Name: "twice"})
		_, err := first.Run(t.Context(), sandbox.Cmd{Script: "touch astray"})
		assert.True(t, errors.Is(err, sandbox.ErrUnavailable) || errors.Is(err, sandbox.ErrLost), "plain %v: %v", plain, err)
		require.NoError(t, first.Close())
		assert.Empty(t, output(t, second, "ls -A"))
		require.NoError(t, second.Close())
	}
}

// upgrades counts the WebSockets that a client asks for.
type upgrades struct {
	http.Transport
	n atomic.Int32
}

func (u *upgrades) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Header.Get("Upgrade") != "" {
		u.n.Add(1)
	}
	return u.Transport.RoundTrip(r)
}

func TestAQuietCommandOutlastsNginxsTimeout(t *testing.T) {
	t.Parallel()
	d := startDaemon(t)
	var count upgrades
	defer count.CloseIdleConnections()
	sb := create(t, connect(t, remote.Options{URL: startNginx(t, d, documentedProxy(t)), Transport: &count, Grace: grace}), sandbox.Spec{})
	assert.Equal(t, "done\n", output(t, sb, "sleep "+nginxTimeout+"; sleep 3; echo done"))
	assert.EqualValues(t, 1, count.n.Load(), "keepalives hold the first connection open")
}

func TestErrorsNameTheCauseAndTheRemedy(t *testing.T) {
	t.Parallel()
	d := startDaemon(t)
	fails := func(opts remote.Options, class error, words string) {
		t.Helper()
		_, err := connect(t, opts).Create(t.Context(), sandbox.Spec{})
		require.ErrorIs(t, err, class)
		assert.Regexp(t, "^[^\n]*"+words+"[^\n]*$", err.Error())
		assert.NotContains(t, err.Error(), token)
	}
	fails(remote.Options{URL: d.url(), Token: token + "x"}, fs.ErrPermission, "refused the token: set SANDSEAM_TOKEN")

	// Unless told otherwise, nginx drops the Upgrade header.
	bare := startNginx(t, d, "location / { proxy_pass http://127.0.0.1:8080; }")
	fails(remote.Options{URL: bare}, errors.ErrUnsupported, "no WebSocket gets through.*Upgrade.*plain=true")
	forbids := startNginx(t, d, "location / { if ($http_upgrade) { return 403; } proxy_pass http://127.0.0.1:8080; }")
	fails(remote.Options{URL: forbids}, errors.ErrUnsupported, "no WebSocket gets through.*403")
	p := connect(t, remote.Options{URL: bare, Plain: true})
	list, err := p.List(t.Context())
	require.NoError(t, err)
	assert.Empty(t, list, "the refused creates left nothing")
	assert.Equal(t, "ok\n", output(t, create(t, p, sandbox.Spec{}), "echo ok"), "the remedy works")
	require.NoError(t, p.Close())

	d.kill()
	defer d.start()
	fails(remote.Options{URL: d.url()}, sandbox.ErrUnavailable, "cannot reach the daemon.*running")
	fails(remote.Options{URL: bare}, sandbox.ErrUnavailable, "502.*daemon behind it is running")
}

func TestTLS(t *testing.T) {
	t.Parallel()
	s := httptest.NewTLSServer(nil) // for its certificate
	s.Close()
	key, err := x509.MarshalPKCS8PrivateKey(s.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(dir+"/cert", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.Certificate().Raw}), 0o600))
	require.NoError(t, os.WriteFile(dir+"/key", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
	d := startDaemon(t, "--tls-cert", dir+"/cert", "--tls-key", dir+"/key")
	d.ca = dir + "/cert"
	sb, data := create(t, connect(t, remote.Options{URL: d.url(), CA: d.ca}), sandbox.Spec{}), noise(1<<20)
	require.NoError(t, sb.WriteFile(t.Context(), "f", data, 0))
	assert.True(t, string(data) == contents(t, sb, "f"), "the file changed")

	// An injected transport may use HTTP/2 for all but the WebSocket.
	transport := s.Client().Transport.(*http.Transport).Clone()
	defer transport.CloseIdleConnections()
	transport.ForceAttemptHTTP2 = true
	again, err := connect(t, remote.Options{URL: d.url(), Transport: transport}).Open(t.Context(), sb.Name())
	require.NoError(t, err)
	assert.Equal(t, "f\n", output(t, again, "ls"))
}

func TestKeepalivesNoticeAFrozenDaemon(t *testing.T) {
	t.Parallel()
	d := startDaemon(t)
	sb := create(t, connect(t, remote.Options{URL: d.url(), Grace: 3 * time.Second}), sandbox.Spec{Keep: true})
	running, err := sb.Start(t.Context(), sandbox.Cmd{Script: "sleep 600"})
	require.NoError(t, err)
	require.NoError(t, d.cmd.Process.Signal(syscall.SIGSTOP))
	defer func() { require.NoError(t, d.cmd.Process.Signal(syscall.SIGCONT)) }()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	_, err = running.Wait(ctx)
	require.ErrorIs(t, err, sandbox.ErrLost)
	require.NoError(t, sb.Close())
}

func TestTheDaemonIsKilledAndRestarted(t *testing.T) {
	t.Parallel()
	d := startDaemon(t)
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	defer cancel()
	// With this grace, only the new daemon's answer can end the wait.
	p := connect(t, remote.Options{URL: d.url(), Grace: 3 * patience})
	kept, temporary := create(t, p, sandbox.Spec{Keep: true}), create(t, p, sandbox.Spec{})
	data := noise(1 << 20)
	require.NoError(t, kept.WriteFile(ctx, "data", data, 0))
	server, err := kept.Start(ctx, sandbox.Cmd{Script: "sleep 600", Detach: true, Name: "server"})
	require.NoError(t, err)
	running, err := kept.Start(ctx, sandbox.Cmd{Script: "echo hit >>count; sleep 600"})
	require.NoError(t, err)
	output(t, kept, "until [ -s count ]; do sleep 0.01; done")

	d.kill()
	d.start()
	_, err = running.Wait(ctx)
	require.ErrorIs(t, err, sandbox.ErrLost)
	_, err = temporary.ReadFile(ctx, "f")
	assert.True(t, errors.Is(err, sandbox.ErrUnavailable) || errors.Is(err, sandbox.ErrLost), "%v", err)
	require.NoError(t, temporary.Close())
	require.NoError(t, kept.Close())

	again, err := p.Open(ctx, kept.Name())
	require.NoError(t, err)
	assert.True(t, string(data) == contents(t, again, "data"), "the file changed")
	assert.Equal(t, "hit\n", contents(t, again, "count"))
	found, err := again.Process(ctx, "server")
	require.NoError(t, err)
	assert.Equal(t, server.ID(), found.ID())
	_, err = p.Open(ctx, temporary.Name())
	assert.ErrorIs(t, err, fs.ErrNotExist)
}
