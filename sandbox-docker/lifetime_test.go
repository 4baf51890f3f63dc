//go:build linux

package docker

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/spawn"
	"github.com/sandseam/sandseam/sandbox/wire"
)

func internals(p *sandbox.Provider) *provider { return p.Driver().(*provider) }

// traces lists our containers, and our volumes but for the shared guests.
func (r rig) traces() (names []string) {
	r.Helper()
	containers, err := r.api.ContainerList(context.Background(), client.ContainerListOptions{All: true, Filters: labelled()})
	require.NoError(r, err)
	for _, c := range containers.Items {
		names = append(names, c.Names[0])
	}
	volumes, err := r.api.VolumeList(context.Background(), client.VolumeListOptions{})
	require.NoError(r, err)
	for _, v := range volumes.Items {
		if !strings.HasPrefix(v.Name, prefix+"guest-") {
			names = append(names, v.Name)
		}
	}
	return names
}

// alone waits until no other package's tests use the engine.
func (r rig) alone() {
	lock, err := os.Open(r.file("rig"))
	require.NoError(r, err)
	r.Cleanup(func() { lock.Close() })
	require.NoError(r, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))
}

// leavesNothing checks, when the test ends, the engine and the returned state directory.
func (r rig) leavesNothing() (dir string) {
	r.alone()
	before, dir := r.traces(), r.TempDir()
	r.Cleanup(func() {
		assert.Subset(r, before, r.traces())
		left, _ := filepath.Glob(dir + "/docker/*/*")
		assert.Empty(r, left)
	})
	return dir
}

// run starts a container of the user's own.
func (r rig) run(name string, config container.Config, host container.HostConfig) string {
	r.Helper()
	config.Cmd, config.StopSignal = []string{"sleep", "3600"}, "SIGKILL"
	host.NetworkMode = "none"
	made, err := r.api.ContainerCreate(r.Context(), client.ContainerCreateOptions{Name: name, Config: &config, HostConfig: &host})
	require.NoError(r, err)
	r.Cleanup(func() {
		_, _ = r.api.ContainerRemove(context.Background(), made.ID, client.ContainerRemoveOptions{Force: true})
	})
	_, err = r.api.ContainerStart(r.Context(), made.ID, client.ContainerStartOptions{})
	require.NoError(r, err)
	return made.ID
}

func TestTwoHundredAtOnce(t *testing.T) {
	onEngines(t, func(r rig) {
		p := r.provider(Options{Dir: r.leavesNothing()})
		var wg sync.WaitGroup
		for range 200 {
			wg.Go(func() {
				if sb, err := p.Create(r.Context(), sandbox.Spec{}); assert.NoError(r, err) {
					assert.NoError(r, sb.WriteFile(r.Context(), "f", nil, 0o644))
				}
			})
		}
		wg.Wait()
		require.NoError(r, p.Close())
	})
}

func TestEngineRestart(t *testing.T) {
	onEngines(t, func(r rig) {
		var waits []*sandbox.Process
		var names []string
		for _, host := range []string{r.host, r.remote().host()} {
			sb := r.create(r.provider(Options{Host: host}), sandbox.Spec{Keep: true})
			p, err := sb.Start(r.Context(), sandbox.Cmd{Script: "echo hit >>count; until [ -e go ]; do sleep 0.1; done; echo done"})
			require.NoError(r, err)
			r.sh(sb, "until [ -s count ]; do sleep 0.02; done")
			waits, names = append(waits, p), append(names, sb.Name())
		}
		out, err := exec.Command(r.file("rig"), "restart").CombinedOutput()
		require.NoError(r, err, "%s", out)

		for i, p := range waits {
			again, err := r.provider(Options{}).Open(r.Context(), names[i])
			require.NoError(r, err)
			r.sh(again, "touch go")
			// Docker ends its containers as it stops, and Podman's need no service.
			if res, err := p.Wait(r.Context()); r.name == "docker" {
				require.ErrorIs(r, err, sandbox.ErrLost)
			} else {
				require.NoError(r, err)
				require.Equal(r, "done\n", string(res.Stdout))
			}
			require.Equal(r, "hit", r.sh(again, "cat count"))
		}
	})
}

func TestRootCannotReplaceTheGuest(t *testing.T) {
	onEngines(t, func(r rig) {
		p := r.provider(Options{})
		for _, keep := range []bool{false, true} {
			sb := r.create(p, sandbox.Spec{Keep: keep})
			require.Empty(r, r.sh(sb, `for try in "rm /.sandseam/guest" "cp /bin/busybox /.sandseam/guest" "mv /.sandseam /old" "umount /.sandseam" \
				"mount -o remount,rw /.sandseam" "touch /.sandseam-link/x" "mknod /disk b 8 0"; do ! $try 2>/dev/null || echo $try; done`))
			again, err := p.Open(r.Context(), sb.Name())
			require.NoError(r, err)
			require.Equal(r, "NoNewPrivs:\t1", r.sh(again, "grep NoNewPrivs /proc/self/status"))
		}
	})
}

// dropGuest leaves the shared volume missing, or empty as a crash in filling it would.
func (r rig) dropGuest(empty bool) {
	binary, err := spawn.Guest(runtime.GOARCH)
	require.NoError(r, err)
	name := prefix + binary.FileName()
	if _, err = r.api.VolumeRemove(r.Context(), name, client.VolumeRemoveOptions{Force: true}); !isGone(err) {
		require.NoError(r, err)
	}
	if empty {
		_, err = r.api.VolumeCreate(r.Context(), client.VolumeCreateOptions{Name: name, Labels: labelsFor(roleGuest)})
		require.NoError(r, err)
	}
}

func TestProgramsFillTheSharedVolumeTogether(t *testing.T) {
	onEngines(t, func(r rig) {
		dir := r.leavesNothing()
		for _, empty := range []bool{false, true} {
			r.dropGuest(empty)
			var wg sync.WaitGroup
			for range 4 {
				p := r.provider(Options{Dir: dir})
				wg.Go(func() {
					_, err := p.Create(r.Context(), sandbox.Spec{})
					assert.NoError(r, errors.Join(err, p.Close()))
				})
			}
			wg.Wait()
		}
	})
}

func TestAnImageCannotBringItsOwnGuest(t *testing.T) {
	onEngines(t, func(r rig) {
		r.alone()
		r.dropGuest(true)
		p := r.built("FROM sbx/busybox\nRUN mkdir /.sandseam && cp /bin/busybox /.sandseam/guest", Options{})
		require.Contains(r, r.sh(r.create(p, sandbox.Spec{}), "readlink /.sandseam/guest"), "guest-")

		_, err := r.built("FROM sbx/busybox\nRUN mkdir /elsewhere && ln -s elsewhere /.sandseam", Options{}).Create(r.Context(), sandbox.Spec{})
		require.ErrorIs(r, err, sandbox.ErrImage)
	})
}

// otherRelease returns a guest that differs from ours in the protocol's version.
func otherRelease(t *testing.T) []byte {
	source, err := filepath.Abs("../sandbox/wire/wire.go")
	require.NoError(t, err)
	text, err := os.ReadFile(source)
	require.NoError(t, err)
	dir := t.TempDir()
	write(t, dir, map[string]string{
		"wire.go":      strings.Replace(string(text), "const Version = ", "const Version = 1000 + ", 1),
		"overlay.json": `{"Replace": {"` + source + `": "` + dir + `/wire.go"}}`,
	})
	build := exec.Command("go", "-C", "../sandbox-guest", "build", "-trimpath", "-overlay", dir+"/overlay.json", "-o", dir+"/guest", ".")
	build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off")
	out, err := build.CombinedOutput()
	require.NoError(t, err, "%s", out)
	program, err := os.ReadFile(dir + "/guest")
	require.NoError(t, err)
	return program
}

func TestAKeptSandboxOfAnotherReleaseOpens(t *testing.T) {
	onEngines(t, func(r rig) {
		program, ctx := otherRelease(r.T), r.Context()
		p := r.provider(Options{})
		sb := r.create(p, sandbox.Spec{Keep: true})
		r.sh(sb, "echo x >f")
		for _, running := range []bool{false, true} {
			r.kill(sb)
			b, err := internals(p).find(ctx, sb.Name())
			require.NoError(r, err)
			g, err := newGuest(b.Record, runtime.GOARCH, &image{id: b.imageID})
			require.NoError(r, err)
			g.Binary = &spawn.Binary{SHA256: strings.Repeat("0", 64), Bytes: func() ([]byte, error) { return program, nil }}
			require.NoError(r, b.fill(ctx, g))
			if running {
				require.NoError(r, b.start(ctx, b.container))
				b.state = sandbox.StateRunning
				_, err = b.open(ctx, nil, false)
				require.ErrorIs(r, err, wire.ErrVersion)
			}
			sb, err = p.Open(ctx, sb.Name())
			require.NoError(r, err)
			require.Equal(r, "x", r.sh(sb, "cat f"))
		}
	})
}

func TestAKeptSandboxNeedsNoStateOfOurs(t *testing.T) {
	onEngines(t, func(r rig) {
		dir := r.TempDir()
		sb := r.create(r.provider(Options{Dir: dir}), sandbox.Spec{Keep: true})
		r.sh(sb, "echo x >f")
		r.kill(sb)
		require.NoError(r, os.RemoveAll(dir))
		sb, err := r.provider(Options{Dir: dir}).Open(r.Context(), sb.Name())
		require.NoError(r, err)
		require.Equal(r, "x", r.sh(sb, "cat f"))
	})
}

func TestAPauseByAnotherProgram(t *testing.T) {
	onEngines(t, func(r rig) {
		link := r.remote()
		owner := r.create(r.provider(Options{Host: link.host()}), sandbox.Spec{})
		other, err := r.provider(Options{}).Open(r.Context(), owner.Name())
		require.NoError(r, err)
		require.NoError(r, other.Pause(r.Context()))
		link.cut()
		call := func() error {
			ctx, cancel := context.WithTimeout(r.Context(), time.Second)
			defer cancel()
			_, err := owner.Stat(ctx, ".")
			return err
		}
		require.Eventually(r, func() bool { return errors.Is(call(), sandbox.ErrUnavailable) }, time.Minute, 20*time.Millisecond)
		_, err = r.provider(Options{}).Open(r.Context(), owner.Name())
		require.NoError(r, err)
		require.Eventually(r, func() bool { return call() == nil }, time.Minute, 20*time.Millisecond)
	})
}

func TestPrune(t *testing.T) {
	onEngines(t, func(r rig) {
		p, ctx := r.provider(Options{Dir: r.leavesNothing()}), r.Context()
		paused, orphan := r.create(p, sandbox.Spec{}), r.create(p, sandbox.Spec{})
		require.NoError(r, errors.Join(paused.Pause(ctx), orphan.Pause(ctx)))
		// A new directory has no lock, as the old one would not after its owner's death.
		b, err := internals(p).find(ctx, orphan.Name())
		require.NoError(r, err)
		require.NoError(r, os.Remove(b.linkDir))
		require.NoError(r, os.Mkdir(b.linkDir, 0o700))

		old, young := b.links.make(spawn.NewID()), b.links.make(spawn.NewID())
		require.NoError(r, os.Chtimes(old, time.Time{}, time.Now().Add(-2*spawn.Settle)))
		report, err := p.Prune(ctx)
		require.NoError(r, err)
		var removed []string
		for _, item := range report.Removed {
			removed = append(removed, item.Name)
		}
		require.Subset(r, removed, []string{orphan.Name(), old})
		require.NotContains(r, removed, paused.Name())
		require.NoError(r, os.Remove(young))
	})
}

func TestTheUsersOwnContainersAreLeftAlone(t *testing.T) {
	onEngines(t, func(r rig) {
		r.alone()
		p, ctx := r.provider(Options{}), r.Context()
		// As if made from an image that was committed from a sandbox, now expired.
		record := spawn.NewRecord(sandbox.Spec{Name: unique(), TTL: time.Nanosecond})
		labels := labelsFor(roleSandbox)
		labels[labelRecord] = record.Encode()
		name := unique()
		ids := []string{
			r.run(unique(), container.Config{Image: busybox, Labels: labels}, container.HostConfig{}),
			r.run(prefix+name, container.Config{Image: busybox}, container.HostConfig{}),
		}
		list, err := p.List(ctx)
		require.NoError(r, err)
		require.Empty(r, list)
		_, err = p.Prune(ctx)
		require.NoError(r, err)
		require.ErrorIs(r, p.Destroy(ctx, name), fs.ErrNotExist)
		require.ErrorIs(r, p.Destroy(ctx, record.Name), fs.ErrNotExist)
		_, err = p.Create(ctx, sandbox.Spec{Name: name})
		require.ErrorIs(r, err, fs.ErrExist)
		for _, id := range ids {
			state, err := internals(p).stateNow(ctx, id)
			require.NoError(r, err)
			require.Equal(r, sandbox.StateRunning, state)
		}
	})
}

func TestVisitingTheUsersContainer(t *testing.T) {
	onEngines(t, func(r rig) {
		name, ctx, link := unique(), r.Context(), r.remote()
		r.run(name, container.Config{Image: busybox, User: "nobody", WorkingDir: "/etc", Env: []string{"A=b"}}, container.HostConfig{})
		p := r.provider(Options{Host: link.host(), Container: name})
		sb := r.create(p, sandbox.Spec{})
		require.Equal(r, "nobody /etc b 0", r.sh(sb, "sleep 1234 & echo $(id -un) $PWD $A $(stat -c %u /etc)"))
		link.cut()
		r.sh(sb, "echo x >/tmp/f")
		require.NoError(r, sb.Close())

		sb = r.create(p, sandbox.Spec{User: "root", Workspace: "/work"})
		require.Equal(r, "x 1 0 1", r.sh(sb, "echo $(cat /tmp/f) $(ls -a / | grep -c sandseam) $(ps | grep -c 'sleep 123[4]') $(ps | grep -c 'sleep 360[0]')"))
		for _, spec := range []sandbox.Spec{{Keep: true}, {Image: debian}, {Network: sandbox.NetworkOpen}, {Limits: sandbox.Limits{CPUs: 1}}} {
			_, err := p.Create(ctx, spec)
			require.ErrorIs(r, err, errors.ErrUnsupported, "%+v", spec)
		}
		_, err := p.Create(ctx, sandbox.Spec{User: "no-such-user"})
		require.ErrorContains(r, err, "no-such-user")
		require.Equal(r, "1", r.sh(sb, "ls -a / | grep -c sandseam"))
		_, err = r.provider(Options{Container: unique()}).Create(ctx, sandbox.Spec{})
		require.ErrorIs(r, err, fs.ErrNotExist)
	})
}
