//go:build linux

package lxd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/spawn"
)

// fails checks each call of a provider that cannot work.
func fails(t *testing.T, ctx context.Context, opts Options, class error, text string) { //nolint:revive // t goes first
	t.Helper()
	opts.Image = "busybox"
	p, err := New(opts)
	require.NoError(t, err)
	defer p.Close()
	_, created := p.Create(ctx, sandbox.Spec{})
	_, opened := p.Open(ctx, "a")
	_, listed := p.List(ctx)
	_, pruned := p.Prune(ctx)
	for _, err := range []error{created, opened, listed, pruned, p.Destroy(ctx, "a")} {
		require.ErrorIs(t, err, class)
		assert.NotErrorIs(t, err, fs.ErrNotExist)
		assert.ErrorContains(t, err, text)
		assert.NotContains(t, err.Error(), "\n")
	}
}

func TestNoServer(t *testing.T) {
	dir := tempDir(t)
	fails(t, t.Context(), Options{Socket: dir + "/absent"}, sandbox.ErrUnavailable, "check that it is running")

	silent, err := net.Listen("unix", dir+"/silent")
	require.NoError(t, err)
	defer silent.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	fails(t, ctx, Options{Socket: dir + "/silent"}, context.DeadlineExceeded, "")

	other, err := net.Listen("unix", dir+"/other")
	require.NoError(t, err)
	web := &httptest.Server{Listener: other, Config: &http.Server{Handler: http.NotFoundHandler(), ReadHeaderTimeout: time.Minute}}
	web.Start()
	defer web.Close()
	fails(t, t.Context(), Options{Socket: dir + "/other"}, sandbox.ErrUnavailable, "is not LXD or Incus")
}

func TestCertificates(t *testing.T) {
	onEachServer(t, func(t *testing.T, r *rig) {
		good, _ := r.relayed(t, true)
		wrongPin, noPin, stranger := good, good, good
		wrongPin.ServerCert, noPin.ServerCert = good.Cert, ""
		fails(t, t.Context(), wrongPin, sandbox.ErrUnavailable, "not the pinned one")
		fails(t, t.Context(), noPin, sandbox.ErrUnavailable, "set server_cert")

		dir := t.TempDir()
		stranger.Cert, stranger.Key = dir+"/crt", dir+"/key"
		out, err := exec.CommandContext(t.Context(), "openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:secp384r1", "-nodes",
			"-subj", "/CN=stranger", "-keyout", stranger.Key, "-out", stranger.Cert).CombinedOutput()
		require.NoError(t, err, "%s", out)
		fails(t, t.Context(), stranger, fs.ErrPermission, "does not trust this client")
	})
}

func TestRefusals(t *testing.T) {
	onEachServer(t, func(t *testing.T, r *rig) {
		for _, c := range []struct {
			opts  Options
			spec  sandbox.Spec
			class error
			text  string
		}{
			{Options{Project: "absent"}, sandbox.Spec{}, fs.ErrInvalid, `no project "absent"`},
			{Options{Target: "member"}, sandbox.Spec{}, errors.ErrUnsupported, "not in a cluster"},
			{Options{}, sandbox.Spec{Workspace: ownDir + "/w"}, fs.ErrInvalid, "the guest's own"},
			{Options{}, sandbox.Spec{Mounts: []sandbox.Mount{{Source: "/dev/null", Target: "n"}}}, errors.ErrUnsupported, "device"},
			{Options{}, sandbox.Spec{Keep: true, Mounts: []sandbox.Mount{{Source: "/absent", Target: "/w", Writable: true}, {Source: "/absent/d", Target: "/d"}}}, errors.ErrUnsupported, "could replace"},
			{Options{}, sandbox.Spec{Isolation: sandbox.IsolationVM, Limits: sandbox.Limits{CPUs: 0.5}}, errors.ErrUnsupported, "whole CPUs"},
		} {
			_, err := r.provider(t, c.opts).Create(t.Context(), c.spec)
			require.ErrorIs(t, err, c.class)
			assert.ErrorContains(t, err, c.text)
		}
		// Which of the two depends on whether the machine has QEMU. It is never a container.
		_, err := r.provider(t, Options{}).Create(t.Context(), sandbox.Spec{Isolation: sandbox.IsolationVM})
		assert.True(t, errors.Is(err, errors.ErrUnsupported) || errors.Is(err, sandbox.ErrImage), "a VM of a container's image: %v", err)
		t.Log(err)
		r.hasNoInstance(t)
	})
}

// A real server holds that lock too briefly to be met at will.
func TestAChangeOutlastsTheLockOfARivalCreate(t *testing.T) {
	for refusal, wantCalls := range map[string]int32{
		`Failed to create instance start operation: Instance is busy running a "create" operation`: 3,
		`Instance is busy running a create operation`:                                              3,
		`Failed to run: forkstart`:                                                                 1,
	} {
		var calls atomic.Int32
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if calls.Add(1) < 3 {
				fmt.Fprintf(w, `{"type": "error", "error": %q}`, refusal)
			} else {
				fmt.Fprint(w, `{"type": "sync"}`)
			}
		}))
		err := (&api{base: server.URL, client: server.Client()}).change(t.Context(), "a", "start")
		server.Close()
		assert.Equal(t, wantCalls, calls.Load(), refusal)
		assert.Equal(t, wantCalls == 1, err != nil, refusal)
	}
}

func TestANameThatIsBusyIsTaken(t *testing.T) {
	for _, action := range []string{"create", "start", "update", "stop"} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, `{"type": "error", "error": "Failed creating instance record: Instance is busy running a \"%s\" operation"}`, action)
		}))
		p := &provider{api: &api{base: server.URL, client: server.Client()}}
		err := p.make(t.Context(), t.Context(), &plan{record: &spawn.Record{Name: "a"}}, &newInstance{})
		server.Close()
		assert.ErrorIs(t, err, fs.ErrExist, action)
	}
}
