//go:build linux

package local_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sandseam/sandseam/sandbox"
	local "github.com/sandseam/sandseam/sandbox-local"
)

func TestBadURL(t *testing.T) {
	for url, want := range map[string]string{
		"local:?dri=/x":         `unknown parameter "dri"`,
		"local:?dir=":           "exactly one value",
		"local:?dir=/a&dir=/b":  "exactly one value",
		"local:?isolation=some": `unknown isolation "some"`,
		"local:/some/dir":       "?dir=DIR",
		"local://host":          "no host",
		"locale:":               `unknown backend "locale"`,
	} {
		_, err := sandbox.OpenProvider(t.Context(), url)
		require.ErrorIs(t, err, fs.ErrInvalid, url)
		assert.ErrorContains(t, err, want, url)
	}
}

func TestDefaultDirectory(t *testing.T) {
	home, xdg := t.TempDir(), t.TempDir()
	t.Setenv("HOME", home)
	for state, want := range map[string]string{"": home + "/.local/state", "relative": home + "/.local/state", xdg: xdg} {
		t.Setenv("XDG_STATE_HOME", state)
		sb := create(t, provider(t, ""), sandbox.Spec{})
		assert.DirExists(t, filepath.Join(want, "sandseam", "sandboxes", sb.Name()))
	}
}

func TestADirectoryThatOthersCanWriteIsRefused(t *testing.T) {
	for _, sub := range []string{"guest", "sandboxes"} {
		dir := t.TempDir()
		require.NoError(t, errors.Join(os.Mkdir(dir+"/"+sub, 0o700), os.Chmod(dir+"/"+sub, 0o777)))
		_, err := provider(t, dir).Create(t.Context(), sandbox.Spec{})
		require.ErrorIs(t, err, fs.ErrPermission, sub)
		assert.ErrorContains(t, err, "?dir=")
	}
}

func TestAFailedCreateLeavesNothing(t *testing.T) {
	dir, file := t.TempDir(), filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, []byte("no archive"), 0o644))
	whole, err := os.ReadFile(writeImage(t, map[string]string{"big": strings.Repeat("x", 9000)}))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(file+".tar", whole[:4000], 0o644))
	volume := sandbox.Mount{Kind: sandbox.MountVolume, Source: "fresh", Target: "/a"}
	for _, keep := range []bool{false, true} {
		for want, c := range map[string]struct {
			spec  sandbox.Spec
			class error
		}{
			"/no/such/source": {sandbox.Spec{Mounts: []sandbox.Mount{volume, {Source: "/no/such/source", Target: "/m"}}}, fs.ErrNotExist},
			"absolute path":   {sandbox.Spec{Mounts: []sandbox.Mount{{Source: "relative", Target: "/m"}}}, fs.ErrInvalid},
			"is a directory":  {sandbox.Spec{Mounts: []sandbox.Mount{volume, {Source: file, Target: "/usr/bin"}}}, fs.ErrInvalid},
			"make it in":      {sandbox.Spec{Mounts: []sandbox.Mount{{Source: openDir(t), Target: "/m"}, {Kind: sandbox.MountTmpfs, Target: "/m/new"}}}, fs.ErrNotExist},
			"not a directory": {sandbox.Spec{Mounts: []sandbox.Mount{{Source: "/usr/bin/env", Target: "."}}}, fs.ErrInvalid},
			"debian:12":       {sandbox.Spec{Image: "debian:12"}, sandbox.ErrImage},
			file + `"`:        {sandbox.Spec{Image: file}, sandbox.ErrImage},
			file + ".tar":     {sandbox.Spec{Image: file + ".tar"}, sandbox.ErrImage},
			"namespace level": {sandbox.Spec{Isolation: sandbox.IsolationLandlock, Workspace: "/w"}, errors.ErrUnsupported},
		} {
			c.spec.Keep = keep
			_, err := provider(t, dir).Create(t.Context(), c.spec)
			require.ErrorIs(t, err, c.class, want)
			assert.ErrorContains(t, err, want)
			for _, sub := range []string{"sandboxes", "volumes", "images"} {
				assert.Empty(t, names(t, dir+"/"+sub), want)
			}
		}
	}
}

func TestAnImageIsUnpackedOnceAndGivesTheWorkspace(t *testing.T) {
	dir := t.TempDir()
	p := provider(t, dir)
	image := writeImage(t, map[string]string{"app": staticProgram(t), "testbed/main.py": "pass", "etc/passwd": "daemon:x:1:1::/:/bin/false\n", "home/other/f": ""})
	var unpacks int
	for i := range 2 {
		var told bool
		sb := create(t, p, sandbox.Spec{Image: image, Workspace: "/testbed", Progress: func(sandbox.Progress) { told = true }})
		if told {
			unpacks++
		}
		data, err := sb.ReadFile(t.Context(), "main.py")
		require.NoError(t, err)
		assert.Equal(t, "pass", string(data), "sandbox %d", i)
		require.NoError(t, sb.WriteFile(t.Context(), "main.py", []byte("changed"), 0))
		require.ErrorIs(t, sb.WriteFile(t.Context(), "/home/other/f", nil, 0), fs.ErrPermission)
		passwd, err := sb.ReadFile(t.Context(), "/etc/passwd")
		require.NoError(t, err)
		assert.Regexp(t, "^sandbox:.*\ndaemon:", string(passwd))
		_, err = sb.Stat(t.Context(), "/usr")
		require.ErrorIs(t, err, fs.ErrNotExist, "nothing of the host")
	}
	assert.Equal(t, 1, unpacks)
	assert.Len(t, names(t, dir+"/images"), 1)
}

func TestAMountInAReadOnlyParentLeavesTheHostAlone(t *testing.T) {
	host := openDir(t)
	require.NoError(t, errors.Join(os.WriteFile(host+"/file", []byte("kept\n"), 0o666), os.Symlink("file", host+"/link"), os.Mkdir(host+"/scratch", 0o755)))
	sb := create(t, provider(t, t.TempDir()), sandbox.Spec{Mounts: []sandbox.Mount{
		{Source: host, Target: "/m"},
		{Kind: sandbox.MountTmpfs, Target: "/m/scratch"},
		{Source: host + "/file", Target: "/bin/sandseam-test/file"},
		{Kind: sandbox.MountSecret, Target: "/usr/local/sandseam-test-secret", Data: []byte("hush\n")},
	}})
	assert.Equal(t, "kept\nhush\nmine\nkept\n", output(t, sb, `
		echo mine >/m/scratch/f; cat /m/link /usr/local/sandseam-test-secret /m/scratch/f /bin/sandseam-test/file
		! { echo x >>/m/file || touch /m/other || touch /bin/other || touch /usr/local/other; } 2>/dev/null`))
	assert.Equal(t, []string{"file", "link", "scratch"}, names(t, host))
	assert.NoFileExists(t, "/usr/local/sandseam-test-secret")
}

func TestAMountedFileIsWrittenInPlace(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, []byte("a longer text"), 0o640))
	sb := create(t, provider(t, t.TempDir()), sandbox.Spec{Mounts: []sandbox.Mount{
		{Source: file, Target: "in-workspace", Writable: true}, {Source: file, Target: "/in-root", Writable: true},
	}})
	for _, name := range []string{"in-workspace", "/in-root"} {
		require.NoError(t, sb.WriteFile(t.Context(), name, []byte(name), 0))
		data, err := os.ReadFile(file)
		require.NoError(t, err)
		assert.Equal(t, name, string(data))
	}
	assert.Equal(t, "in-workspace\n", output(t, sb, "ls -A . /tmp | grep -v -e : -e '^$'"))
}

func TestRootsSandboxIsNotRoot(t *testing.T) {
	dir := openDir(t)
	for _, spec := range []sandbox.Spec{{}, {User: "root"}, {Isolation: sandbox.IsolationLandlock}} {
		sb := create(t, provider(t, dir), spec)
		assert.Equal(t, "CapEff:\t0000000000000000\nNoNewPrivs:\t1\nSeccomp:\t2\n",
			output(t, sb, "touch made; grep -E '^(CapEff|NoNewPrivs|Seccomp):' /proc/self/status"))
		made, _ := filepath.Glob(dir + "/sandboxes/*/*/workspace/made")
		shared, _ := filepath.Glob(dir + "/shared/*/workspace/made")
		made = append(made, shared...)
		require.Len(t, made, 1)
		var st syscall.Stat_t
		require.NoError(t, syscall.Stat(made[0], &st))
		assert.NotZero(t, st.Uid)
		require.NoError(t, sb.Close())
	}
}

func TestThousandCycles(t *testing.T) {
	dir := t.TempDir()
	p, err := local.New(local.Options{Dir: dir})
	require.NoError(t, err)
	cycle := func(i int) {
		sb := create(t, p, sandbox.Spec{})
		require.Equal(t, fmt.Sprintln(i), output(t, sb, fmt.Sprintf("sleep 600 & echo %d | tee f", i)))
		require.NoError(t, sb.Close())
	}
	type census struct {
		descriptors, children int
		state, mounts         []string
	}
	count := func() (c census) {
		c.descriptors = len(names(t, "/proc/self/fd"))
		// Zombies count too, and a process that outlived its keeper has the state directory's program.
		stats, _ := filepath.Glob("/proc/[0-9]*/status")
		for _, name := range stats {
			status, _ := os.ReadFile(name)
			program, _ := os.Readlink(filepath.Dir(name) + "/exe")
			if strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", os.Getpid())) || strings.HasPrefix(program, dir) {
				c.children++
			}
		}
		require.NoError(t, filepath.WalkDir(dir, func(name string, _ fs.DirEntry, err error) error {
			c.state = append(c.state, name)
			return err
		}))
		mounts, err := os.ReadFile("/proc/self/mountinfo")
		require.NoError(t, err)
		for line := range strings.Lines(string(mounts)) {
			if strings.Contains(line, dir) {
				c.mounts = append(c.mounts, line)
			}
		}
		return c
	}
	cycle(0)
	before, running := count(), goleak.IgnoreCurrent()
	for i := range 1000 {
		cycle(i)
	}
	assert.Equal(t, before, count())
	assert.Zero(t, before.children)
	assert.Empty(t, before.mounts)
	assert.Empty(t, names(t, dir+"/sandboxes"))
	goleak.VerifyNone(t, running)
	require.NoError(t, p.Close())
}
