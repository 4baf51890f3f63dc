//go:build linux

package docker

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/moby/moby/client"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
)

func secret(target, data string) sandbox.Mount {
	return sandbox.Mount{Kind: sandbox.MountSecret, Target: target, Data: []byte(data)}
}

func TestAWritableMountStaysItsOwners(t *testing.T) {
	onEngines(t, func(r rig) {
		dir := r.TempDir()
		write(r.T, dir, map[string]string{"roots": ""})
		require.NoError(r, os.Chown(dir, 4321, 8765))
		p := r.provider(Options{})
		mounts := []sandbox.Mount{
			{Source: dir, Target: "/workspace", Writable: true}, {Kind: sandbox.MountTmpfs, Target: "a/cache"}, secret("conf/token", "s"),
		}
		sb := r.create(p, sandbox.Spec{Mounts: mounts})
		require.NoError(r, sb.WriteFile(r.Context(), "by/call", nil, 0o644))
		r.sh(sb, "touch by/command a/cache/f conf/other ~/f && cat conf/token")
		// Nor does a workspace there change hands for another user.
		r.create(p, sandbox.Spec{Mounts: mounts[:1], User: "77"})

		require.NoError(r, filepath.WalkDir(dir, func(name string, _ fs.DirEntry, err error) error {
			want := [2]int{4321, 8765}
			if filepath.Base(name) == "roots" {
				want = [2]int{}
			}
			uid, gid := ownerOf(name)
			assert.Equal(r, want, [2]int{uid, gid}, name)
			return err
		}))
	})
}

func TestMountPathsStayText(t *testing.T) {
	onEngines(t, func(r rig) {
		p := r.provider(Options{})
		for _, odd := range []string{`a,rw,"b" \é=`, "a:rw"} {
			dir := filepath.Join(r.TempDir(), odd)
			write(r.T, dir, map[string]string{"f": "x", "hidden": "secret"})
			sb, err := p.Create(r.Context(), sandbox.Spec{Mounts: []sandbox.Mount{
				{Source: dir, Target: odd}, {Kind: sandbox.MountMask, Target: odd + "/hidden"}, {Kind: sandbox.MountTmpfs, Target: "/t" + odd}, secret("/s"+odd, "s"),
			}})
			if r.name == "podman" && strings.Contains(odd, ":") {
				oneLineError(r, err, errors.ErrUnsupported, "colon")
				continue
			}
			require.NoError(r, err)
			require.Equal(r, "xs", r.sh(sb, "cat */f */hidden /sa*; ! touch */f && cd /ta* && touch f"))
		}
	})
}

func TestAMountBelowAReadOnlyOneIsNeverWritable(t *testing.T) {
	onEngines(t, func(r rig) {
		dir := r.TempDir()
		require.NoError(r, os.Mkdir(dir+"/in ner", 0o755))
		inBox := func(args ...string) {
			out, err := exec.Command(r.file("rig"), append([]string{"in"}, args...)...).CombinedOutput()
			require.NoError(r, err, "%s", out)
		}
		inBox("mount", "-t", "tmpfs", "tmpfs", dir+"/in ner")
		r.Cleanup(func() { inBox("umount", "-l", dir+"/in ner") })
		p, mounts := r.provider(Options{}), []sandbox.Mount{{Source: dir, Target: "/m"}}
		sb, err := p.Create(r.Context(), sandbox.Spec{Mounts: mounts})
		if err != nil {
			oneLineError(r, err, errors.ErrUnsupported, "/m/in ner")
			sb = r.create(p, sandbox.Spec{Mounts: append(mounts, sandbox.Mount{Source: dir + "/in ner", Target: "/m/in ner"})})
		}
		r.sh(sb, "! touch '/m/in ner/f'")
	})
}

func TestAGuardedFileCannotBeMovedAway(t *testing.T) {
	onEngines(t, func(r rig) {
		dir, p := r.TempDir(), r.provider(Options{})
		write(r.T, dir, map[string]string{"conf/key": "secret"})
		for _, guard := range []sandbox.Mount{{Kind: sandbox.MountMask, Target: "conf/key"}, {Source: dir + "/conf/key", Target: "conf/key"}} {
			mounts := []sandbox.Mount{{Source: dir, Target: "/workspace", Writable: true}, guard}
			_, err := p.Create(r.Context(), sandbox.Spec{Mounts: mounts})
			oneLineError(r, err, errors.ErrUnsupported, "rename /workspace/conf")
			sb := r.create(p, sandbox.Spec{Mounts: append(mounts, sandbox.Mount{Source: dir + "/conf", Target: "conf", Writable: true})})
			r.sh(sb, "! mv conf moved && ! mv conf/key moved && touch conf/other")
		}
	})
}

func TestAKeptSandboxCannotChooseItsNextMounts(t *testing.T) {
	onEngines(t, func(r rig) {
		p, dir := r.provider(Options{}), r.TempDir()
		write(r.T, dir, map[string]string{"data/file": ""})
		spec := sandbox.Spec{Keep: true, Mounts: []sandbox.Mount{{Source: dir, Target: "/w", Writable: true}, {Source: dir + "/data", Target: "/data"}}}
		_, err := p.Create(r.Context(), spec)
		require.ErrorContains(r, err, "could replace")

		spec.Mounts[1].Target = "/w/data"
		r.sh(r.create(p, spec), "! mv /w/data /w/moved")
	})
}

func TestMasksAddToTheEnginesOwn(t *testing.T) {
	onEngines(t, func(r rig) {
		p := r.provider(Options{})
		const guarded = `cut -d' ' -f2 /proc/mounts | grep -E '^/(proc|sys)/' | sort`
		sb := r.create(p, sandbox.Spec{Mounts: []sandbox.Mount{{Kind: sandbox.MountMask, Target: "/etc/inittab"}}})
		require.Empty(r, r.sh(sb, "cat /etc/inittab"))
		require.Equal(r, r.sh(r.create(p, sandbox.Spec{}), guarded), r.sh(sb, guarded))

		_, err := p.Create(r.Context(), sandbox.Spec{Mounts: []sandbox.Mount{{Kind: sandbox.MountMask, Target: "/etc"}, secret("/etc/token", "s")}})
		oneLineError(r, err, errors.ErrUnsupported, "would hide")
	})
}

func TestSecretsAreOnlyInTheSandbox(t *testing.T) {
	onEngines(t, func(r rig) {
		p, ctx, data := r.provider(Options{Dir: r.leavesNothing()}), r.Context(), unique()
		sb := r.create(p, sandbox.Spec{Keep: true, User: "nobody", Mounts: []sandbox.Mount{secret("conf/token", data)}})
		require.Equal(r, data+" ramfs", r.sh(sb, "touch conf/other; echo $(cat conf/token) $(stat -f -c %T conf/token)"))
		r.sh(sb.As("root"), "! (echo x >conf/token) && ! rm conf/token")
		r.sh(sb.As("77"), "! cat conf/token")

		record, err := r.api.ContainerInspect(ctx, prefix+sb.Name(), client.ContainerInspectOptions{})
		require.NoError(r, err)
		require.False(r, bytes.Contains(record.Raw, []byte(data)))
		out, _ := exec.Command(r.file("rig"), "in", "grep", "-rlsD", "skip", data, r.file("data/volumes"), "/run").Output()
		require.Empty(r, string(out))

		r.kill(sb)
		_, err = p.Open(ctx, sb.Name(), secret("another", "x"))
		oneLineError(r, err, errors.ErrUnsupported, "/workspace/another")
		var wg sync.WaitGroup
		for range 3 {
			p := r.provider(Options{Dir: internals(p).opts.Dir})
			wg.Go(func() {
				_, err := p.Open(ctx, sb.Name(), secret("conf/token", "second"))
				assert.NoError(r, err)
			})
		}
		wg.Wait()
	})
}

func TestATemporarySandboxStoresNoEnvironment(t *testing.T) {
	onEngines(t, func(r rig) {
		value := unique()
		sb := r.create(r.provider(Options{}), sandbox.Spec{Env: map[string]string{"TOKEN": value}})
		record, err := r.api.ContainerInspect(r.Context(), prefix+sb.Name(), client.ContainerInspectOptions{})
		require.NoError(r, err)
		require.NotContains(r, string(record.Raw), value)
		require.Equal(r, "none", record.Container.HostConfig.LogConfig.Type)
	})
}

func TestHostMountsNeedASharedDisk(t *testing.T) {
	onEngines(t, func(r rig) {
		dir, host := r.TempDir(), r.remote().host()
		write(r.T, dir, map[string]string{"f": "x"})
		spec := sandbox.Spec{Mounts: []sandbox.Mount{{Source: dir, Target: "m"}}}
		_, err := r.provider(Options{Host: host}).Create(r.Context(), spec)
		oneLineError(r, err, errors.ErrUnsupported, "mounts=engine")
		require.Equal(r, "x", r.sh(r.create(r.provider(Options{Host: host, EngineMounts: true}), spec), "cat m/f"))

		// The rig's engine has a /dev/shm of its own, like one behind a forwarded socket.
		unseen, err := os.MkdirTemp("/dev/shm", "sandseam-test-")
		require.NoError(r, err)
		r.Cleanup(func() { os.RemoveAll(unseen) })
		p := r.provider(Options{Dir: unseen})
		_, err = p.Create(r.Context(), spec)
		oneLineError(r, err, errors.ErrUnsupported, "mounts=engine")
		r.sh(r.create(p, sandbox.Spec{}), "true")
	})
}

func TestVolumesAreNotTheUsersOwn(t *testing.T) {
	onEngines(t, func(r rig) {
		name := unique()
		_, err := r.api.VolumeCreate(r.Context(), client.VolumeCreateOptions{Name: dataVolume(name)})
		require.NoError(r, err)
		spec := sandbox.Spec{User: "nobody", Mounts: []sandbox.Mount{{Kind: sandbox.MountVolume, Source: name, Target: "/etc/v"}}}
		p := r.provider(Options{})
		_, err = p.Create(r.Context(), spec)
		require.ErrorContains(r, err, "did not make it")

		_, err = r.api.VolumeRemove(r.Context(), dataVolume(name), client.VolumeRemoveOptions{})
		require.NoError(r, err)
		r.sh(r.create(p, spec), "touch /etc/v/f")
	})
}
