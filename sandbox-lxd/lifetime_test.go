//go:build linux

package lxd

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/spawn"
)

const countAndWait = "echo hit >>count; until [ -e go ]; do sleep 0.05; done; echo done"

func startCounted(t *testing.T, sb *sandbox.Sandbox) *sandbox.Process {
	t.Helper()
	p, err := sb.Start(t.Context(), sandbox.Cmd{Script: countAndWait})
	require.NoError(t, err)
	sh(t, sb, "until [ -s count ]; do sleep 0.05; done")
	return p
}

func TestServerRestart(t *testing.T) {
	onEachServer(t, func(t *testing.T, r *rig) {
		var boxes []*sandbox.Sandbox
		var commands []*sandbox.Process
		var providers []*sandbox.Provider
		for _, https := range []bool{false, true} {
			opts, _ := r.relayed(t, https)
			opts.Grace = 2 * time.Minute
			p := r.provider(t, opts)
			for _, keep := range []bool{false, true} {
				sb := create(t, p, sandbox.Spec{Keep: keep})
				boxes, commands, providers = append(boxes, sb), append(commands, startCounted(t, sb)), append(providers, p)
			}
		}
		r.run(t, "restart")
		for i, sb := range boxes {
			again, err := providers[i].Open(t.Context(), sb.Name())
			require.NoError(t, err)
			sh(t, again, "touch go")
			res, err := commands[i].Wait(t.Context())
			require.NoError(t, err)
			assert.Equal(t, "done\n", string(res.Stdout))
			assert.Equal(t, "hit", sh(t, sb, "cat count"))
		}
	})
}

func TestFrozenLink(t *testing.T) {
	onEachServer(t, func(t *testing.T, r *rig) {
		t.Parallel()
		opts, link := r.relayed(t, true)
		opts.Grace = time.Second
		p := r.provider(t, opts)
		kept, temporary := create(t, p, sandbox.Spec{Keep: true}), create(t, p, sandbox.Spec{})
		command := startCounted(t, kept)
		func() {
			link.gate.Lock()
			defer link.gate.Unlock()
			assert.Error(t, kept.WriteFile(t.Context(), "large", make([]byte, 32<<20), 0o644))
			_, err := command.Wait(t.Context())
			assert.ErrorIs(t, err, sandbox.ErrLost)
			eventually(t, "the temporary sandbox has vanished", func() bool {
				_, err := r.api.instance(t.Context(), prefix+temporary.Name())
				return errors.Is(err, fs.ErrNotExist)
			})
		}()
		again, err := r.provider(t, Options{}).Open(t.Context(), kept.Name())
		require.NoError(t, err)
		assert.Equal(t, "hit", sh(t, again, "cat count; test ! -e large"))
	})
}

func TestOpenResumesAPausedSandbox(t *testing.T) {
	onEachServer(t, func(t *testing.T, r *rig) {
		p := r.provider(t, Options{})
		sb := create(t, p, sandbox.Spec{Keep: true})
		sh(t, sb, "echo x >f")
		require.NoError(t, sb.Pause(t.Context()))
		require.NoError(t, sb.Close())
		again, err := p.Open(t.Context(), sb.Name())
		require.NoError(t, err)
		assert.Equal(t, "x", sh(t, again, "cat f"))
	})
}

// A task that is in vfork can slip past cgroup v1's freezer.
func TestPauseWhileCommandsFork(t *testing.T) {
	onEachServer(t, func(t *testing.T, r *rig) {
		sb := create(t, r.provider(t, Options{}), sandbox.Spec{Image: "debian"})
		_, err := sb.Start(t.Context(), sandbox.Cmd{Args: []string{"dash", "-c", "while :; do /bin/true; done"}})
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), 40*time.Second)
		defer cancel()
		for range 6 {
			require.NoError(t, sb.Pause(ctx))
			require.NoError(t, sb.Resume(ctx))
		}
		assert.Equal(t, "up", sh(t, sb, "echo up"))
	})
}

// otherProtocol builds a guest that speaks another version of the wire.
func otherProtocol(t *testing.T) []byte {
	dir := t.TempDir()
	original, err := filepath.Abs("../sandbox/wire/wire.go")
	require.NoError(t, err)
	text, err := os.ReadFile(original)
	require.NoError(t, err)
	text = regexp.MustCompile(`const Version = \d+`).ReplaceAll(text, []byte("const Version = 9999"))
	overlay, err := json.Marshal(map[string]any{"Replace": map[string]string{original: dir + "/wire.go"}})
	require.NoError(t, errors.Join(err, os.WriteFile(dir+"/wire.go", text, 0o600), os.WriteFile(dir+"/overlay", overlay, 0o600)))
	build := exec.CommandContext(t.Context(), "go", "build", "-C", "../sandbox-guest", "-trimpath", "-overlay", dir+"/overlay", "-o", dir+"/guest")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	out, err := build.CombinedOutput()
	require.NoError(t, err, "%s", out)
	program, err := os.ReadFile(dir + "/guest")
	require.NoError(t, err)
	return program
}

func TestAnotherReleasesSandboxOpens(t *testing.T) {
	onEachServer(t, func(t *testing.T, r *rig) {
		p := r.provider(t, Options{})
		sb := create(t, p, sandbox.Spec{Keep: true})
		sh(t, sb, "echo x >f")
		require.NoError(t, sb.Close())
		b, err := p.Driver().(*provider).find(t.Context(), sb.Name(), "")
		require.NoError(t, err)
		require.NoError(t, r.api.push(t.Context(), b.Name, ownDir+"/old", "file", otherProtocol(t)))
		require.NoError(t, r.api.change(t.Context(), b.Name, "stop"))
		require.NoError(t, r.api.change(t.Context(), b.Name, "start"))
		r.outside(t, b.Name, ownDir+"/old instance "+b.record.ID+" </dev/null")
		require.Contains(t, r.outside(t, b.Name, "ps"), "old init")

		// This release's build is one that the sandbox has never had.
		guest, err := spawn.Guest(runtime.GOARCH)
		require.NoError(t, err)
		program, err := guest.Bytes()
		require.NoError(t, err)
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(dir+"/guest-linux-"+runtime.GOARCH, []byte(string(program)+"newer"), 0o600))
		t.Setenv(spawn.DirVariable, dir)
		again, err := p.Open(t.Context(), sb.Name())
		require.NoError(t, err)
		assert.Equal(t, "x", sh(t, again, "cat f"))
	})
}

func TestWhatIsNotOursIsLeftAlone(t *testing.T) {
	onEachServer(t, func(t *testing.T, r *rig) {
		p, name, copied := r.provider(t, Options{}), unique(), unique()
		r.launch(t, prefix+name, nil)
		r.launch(t, prefix+copied, config{recordKey: spawn.NewRecord(sandbox.Spec{Name: "original", TTL: 1}).Encode()})
		require.NoError(t, r.api.createVolume(t.Context(), "default", prefix+name, "", nil))
		t.Cleanup(func() { assert.NoError(t, r.api.deleteVolume(context.Background(), "default", prefix+name, "")) })

		for _, name := range []string{name, copied} {
			_, err := p.Create(t.Context(), sandbox.Spec{Name: name})
			assert.ErrorIs(t, err, fs.ErrExist)
			_, err = p.Open(t.Context(), name)
			assert.ErrorIs(t, err, fs.ErrNotExist)
			assert.ErrorIs(t, p.Destroy(t.Context(), name), fs.ErrNotExist)
		}
		_, err := p.Create(t.Context(), sandbox.Spec{Mounts: []sandbox.Mount{
			{Kind: sandbox.MountVolume, Source: copied, Target: "/a"}, {Kind: sandbox.MountVolume, Source: name, Target: "/b"},
		}})
		assert.ErrorIs(t, err, fs.ErrExist)
		_, err = r.api.volume(t.Context(), "default", prefix+copied, "")
		assert.ErrorIs(t, err, fs.ErrNotExist, "the volume of a Create that failed")
		list, err := p.List(t.Context())
		require.NoError(t, err)
		assert.Empty(t, list)
		report, err := p.Prune(t.Context())
		require.NoError(t, err)
		assert.Zero(t, report)
		assert.Equal(t, "up up", r.outside(t, prefix+name, "echo up")+" "+r.outside(t, prefix+copied, "echo up"))
	})
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func TestAFailedCreateKeepsAVolumeThatAnotherHasUsed(t *testing.T) {
	onEachServer(t, func(t *testing.T, r *rig) {
		slow, other, name := r.provider(t, Options{}), r.provider(t, Options{}), unique()
		mounts := []sandbox.Mount{{Kind: sandbox.MountVolume, Source: name, Target: "/v"}}
		use := func(script string) string {
			sb := create(t, other, sandbox.Spec{Mounts: mounts})
			defer func() { assert.NoError(t, sb.Close()) }()
			return sh(t, sb, script)
		}
		_, err := slow.Create(t.Context(), sandbox.Spec{Image: "absent", Mounts: mounts})
		require.ErrorIs(t, err, sandbox.ErrImage)
		_, err = r.api.volume(t.Context(), "default", prefix+name, "")
		require.ErrorIs(t, err, fs.ErrNotExist, "one that nobody has used")

		// Another sandbox comes and goes while the server looks for the image.
		client := slow.Driver().(*provider).api.client
		direct := client.Transport
		defer func() { client.Transport = direct }()
		client.Transport = roundTripper(func(req *http.Request) (*http.Response, error) {
			if req.Method == http.MethodPost && req.URL.Path == "/1.0/instances" {
				use("echo work >/v/file")
			}
			return direct.RoundTrip(req)
		})
		t.Cleanup(func() { assert.NoError(t, r.api.deleteVolume(context.Background(), "default", prefix+name, "")) })
		_, err = slow.Create(t.Context(), sandbox.Spec{Image: "absent", Mounts: mounts})
		require.ErrorIs(t, err, sandbox.ErrImage)
		assert.Equal(t, "work", use("cat /v/file"))
	})
}

func TestPruneTakesASandboxThatNeverGotItsGuest(t *testing.T) {
	onEachServer(t, func(t *testing.T, r *rig) {
		p := r.provider(t, Options{})
		d, living := p.Driver().(*provider), create(t, p, sandbox.Spec{})
		plan, err := d.plan(t.Context(), sandbox.Spec{Name: unique(), Image: "busybox"})
		require.NoError(t, err)
		inst, err := plan.instance(false)
		require.NoError(t, err)
		require.NoError(t, d.make(t.Context(), t.Context(), plan, inst))
		b, err := d.find(t.Context(), plan.record.Name, "")
		require.NoError(t, err)
		place, err := d.place(b)
		require.NoError(t, err)
		require.NoError(t, errors.Join(place.install(t.Context()), d.api.change(t.Context(), b.Name, "start")))

		report, err := p.Prune(t.Context())
		require.NoError(t, err)
		assert.Empty(t, report.Removed)
		d.settle = 0
		report, err = p.Prune(t.Context())
		require.NoError(t, err)
		assert.Equal(t, []sandbox.PruneItem{{Name: b.record.Name, Reason: "it is temporary and has no guest"}}, report.Removed)
		sh(t, living, "true")
	})
}

func TestNothingPrivateIsStored(t *testing.T) {
	onEachServer(t, func(t *testing.T, r *rig) {
		p, secret, variable := r.provider(t, Options{}), unique(), unique()
		mounts := []sandbox.Mount{{Kind: sandbox.MountSecret, Target: "token", Data: []byte(secret)}}
		create(t, p, sandbox.Spec{Env: map[string]string{"A": variable}, Mounts: mounts})
		create(t, p, sandbox.Spec{Keep: true, Mounts: mounts})
		grep := exec.CommandContext(t.Context(), "grep", "-rlsaF", "-D", "skip", "-e", secret, "-e", variable, "database", "logs", "storage-pools")
		grep.Dir = r.dir
		out, _ := grep.Output()
		assert.Empty(t, string(out))
		assert.Contains(t, []int{1, 2}, grep.ProcessState.ExitCode())
	})
}

func TestAttach(t *testing.T) {
	onEachServer(t, func(t *testing.T, r *rig) {
		name := unique()
		r.launch(t, name, nil)
		const survey = "mkdir -p /mine; ls -A / /tmp; ps -o args | grep -e '[s]andseam' -e '[s]leep 99'"
		before := r.outside(t, name, survey)
		opts, link := r.relayed(t, false)
		opts.Instance, opts.Grace = name, 5*time.Second
		p := r.provider(t, opts)
		for _, spec := range []sandbox.Spec{{Keep: true}, {Image: "debian"}, {Network: sandbox.NetworkNone}, {Limits: sandbox.Limits{CPUs: 1}}} {
			_, err := p.Create(t.Context(), spec)
			require.ErrorIs(t, err, errors.ErrUnsupported)
		}
		_, err := p.Create(t.Context(), sandbox.Spec{User: "absent"})
		require.ErrorIs(t, err, fs.ErrNotExist)
		assert.Equal(t, before, r.outside(t, name, survey), "after a Create that failed")

		sb := create(t, p, sandbox.Spec{Workspace: "/mine"})
		assert.Equal(t, sandbox.NetworkOpen, sb.Capabilities().Network)
		assert.Equal(t, "init", sh(t, sb, "echo x >f; (setsid sleep 99 &); cat /proc/1/comm"))
		require.NoError(t, sb.Close())
		assert.Equal(t, before, r.outside(t, name, survey), "after Close")
		assert.Equal(t, "x", r.outside(t, name, "cat /mine/f"))

		// An owner that never comes back leaves nothing either.
		sb = create(t, p, sandbox.Spec{Workspace: "/mine"})
		sh(t, sb, "(setsid sleep 99 &)")
		link.Close()
		link.cut()
		eventually(t, "the guest has gone", func() bool { return r.outside(t, name, survey) == before })
		assert.ErrorIs(t, sb.Close(), sandbox.ErrUnavailable)

		_, err = r.provider(t, Options{Instance: "absent"}).Create(t.Context(), sandbox.Spec{})
		assert.ErrorIs(t, err, fs.ErrNotExist)
	})
}

func TestImages(t *testing.T) {
	onEachServer(t, func(t *testing.T, r *rig) {
		certificate, err := os.ReadFile(r.dir + "/server.crt")
		require.NoError(t, err)
		// In its box, the server is the only remote that it can reach.
		self := Remote{URL: "https://127.0.0.1:8443", Protocol: map[bool]string{false: "lxd", true: "incus"}[r.incus], Certificate: string(certificate)}
		p := r.provider(t, Options{Remotes: map[string]Remote{"self": self}})
		sb := create(t, p, sandbox.Spec{Image: "self:busybox"})
		inst, err := r.api.instance(t.Context(), prefix+sb.Name())
		require.NoError(t, err)
		sh(t, create(t, p, sandbox.Spec{Image: inst.Config["volatile.base_image"][:12]}), "true")
		for _, image := range []string{"absent", "self:absent", "nowhere:busybox", "0123456789abcdef"} {
			_, err := p.Create(t.Context(), sandbox.Spec{Image: image})
			require.ErrorIs(t, err, sandbox.ErrImage)
			assert.ErrorContains(t, err, image)
			assert.False(t, strings.Contains(err.Error(), "\n"))
		}
	})
}
