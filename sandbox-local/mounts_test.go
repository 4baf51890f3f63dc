//go:build linux

package local_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// project makes a host directory with those files.
func project(t *testing.T, files ...string) string {
	dir := t.TempDir()
	for _, name := range files {
		require.NoError(t, errors.Join(os.MkdirAll(filepath.Dir(dir+"/"+name), 0o755), os.WriteFile(dir+"/"+name, []byte("canary"), 0o644)))
	}
	return dir
}

func TestASandboxEndsWhenTheHostLiftsAMask(t *testing.T) {
	host := project(t, ".env", ".env.new")
	p := provider(t, t.TempDir())
	sb := create(t, p, sandbox.Spec{Keep: true, Mounts: []sandbox.Mount{{Source: host, Target: "."}, {Kind: sandbox.MountMask, Target: ".env"}}})
	pids := family(t, sb)
	require.NoError(t, os.Rename(host+"/.env.new", host+"/.env"))
	awaitGone(t, pids)
	_, err := sb.ReadFile(t.Context(), ".env")
	require.ErrorContains(t, err, "the host replaced or deleted /workspace/.env")
	again, err := p.Open(t.Context(), sb.Name())
	require.NoError(t, err)
	assert.Empty(t, output(t, again, "cat .env"))
	require.NoError(t, again.Destroy(t.Context()))
}

func TestTheParentsOfAMountCannotBeRenamed(t *testing.T) {
	host := project(t, "a/b/key", "a/b/other")
	sb := create(t, provider(t, t.TempDir()), sandbox.Spec{Mounts: []sandbox.Mount{
		{Source: host, Target: "/p", Writable: true}, {Kind: sandbox.MountMask, Target: "/p/a/b/key"},
		{Kind: sandbox.MountTmpfs, Target: "build/cache"},
	}})
	for _, dir := range []string{"/p/a", "/p/a/b", "build"} {
		require.ErrorContains(t, sb.Rename(t.Context(), dir, dir+"-moved"), "busy", dir)
	}
	require.NoError(t, sb.Rename(t.Context(), "/p/a/b/other", "/p/other"), "what is in them still moves")
	assert.Empty(t, output(t, sb, "ls -A /dev/.pins; cat /p/a/b/key"))
}

func TestAMountNeverShowsTheOtherSandboxes(t *testing.T) {
	home := project(t, "file")
	p := provider(t, home+"/state/sandseam")
	sb := create(t, p, sandbox.Spec{Mounts: []sandbox.Mount{{Source: home, Target: "/h"}}})
	assert.Equal(t, "canary", output(t, sb, "cat /h/file; ls -A /h/state/sandseam"))
	_, err := p.Create(t.Context(), sandbox.Spec{Mounts: []sandbox.Mount{{Source: home + "/state/sandseam", Target: "/h"}}})
	require.ErrorContains(t, err, "expose the other sandboxes")
}

func TestTheSystemPutsNothingInAMountOrTheWorkspace(t *testing.T) {
	p := provider(t, t.TempDir())
	for _, target := range []string{"/var", "/home", "/etc"} {
		host := t.TempDir()
		output(t, create(t, p, sandbox.Spec{Mounts: []sandbox.Mount{{Source: host, Target: target, Writable: true}}}), "touch ~/f")
		assert.Empty(t, names(t, host), target)
	}
	for _, workspace := range []string{"/var", "/home", "/bin/work"} {
		assert.Empty(t, output(t, create(t, p, sandbox.Spec{Workspace: workspace}), "touch ~/f; ls -A"), workspace)
	}
}

func TestMountsBelowAMask(t *testing.T) {
	sb := create(t, provider(t, t.TempDir()), sandbox.Spec{Mounts: []sandbox.Mount{
		{Kind: sandbox.MountMask, Target: "conf"},
		{Kind: sandbox.MountSecret, Target: "conf/token", Data: []byte("hush")},
		{Kind: sandbox.MountTmpfs, Target: "conf/out"},
		{Kind: sandbox.MountMask, Target: "missing"},
	}})
	require.NoError(t, sb.WriteFile(t.Context(), "conf/out/f", []byte("!"), 0))
	assert.Equal(t, "hush!", output(t, sb, "echo made >missing; cat conf/token conf/out/f"))
	var copied []string
	require.NoError(t, sb.ReadTree(t.Context(), ".", func(e tree.Entry, _ io.Reader) error {
		copied = append(copied, e.Name)
		return nil
	}))
	assert.Equal(t, []string{"conf", "conf/out", "conf/out/f", "missing"}, copied, "a copy holds no secret, and all that a command made")
}

func TestASecretThatWasNotGivenAgainIsMissing(t *testing.T) {
	p := provider(t, t.TempDir())
	secret := sandbox.Mount{Kind: sandbox.MountSecret, Target: "token", Data: []byte("first")}
	sb := create(t, p, sandbox.Spec{Name: "kept", Keep: true, Mounts: []sandbox.Mount{secret}})
	_, err := p.Open(t.Context(), "kept", secret)
	require.NoError(t, err)
	secret.Data = []byte("second")
	_, err = p.Open(t.Context(), "kept", secret)
	require.ErrorIs(t, err, errors.ErrUnsupported, "a running sandbox cannot take it")
	powerCut(t, sb)
	sb, err = p.Open(t.Context(), "kept")
	require.NoError(t, err)
	_, err = sb.ReadFile(t.Context(), "token")
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.NoError(t, sb.Destroy(t.Context()))
}

func TestAWriteKeepsAttributesAndLeavesNoLitter(t *testing.T) {
	host := project(t, "file")
	p := provider(t, t.TempDir())
	sb := create(t, p, sandbox.Spec{Mounts: []sandbox.Mount{{Source: host, Target: ".", Writable: true}}})
	t.Run("attributes", func(t *testing.T) {
		if unix.Setxattr(host+"/file", "user.note", []byte("kept"), 0) != nil {
			lacks(t, "a temporary directory with extended attributes")
		}
		require.NoError(t, sb.WriteFile(t.Context(), "file", []byte("new"), 0))
		value := make([]byte, 4)
		_, err := unix.Getxattr(host+"/file", "user.note", value)
		require.NoError(t, err)
		assert.Equal(t, "kept", string(value))
	})
	r, w := io.Pipe()
	defer w.Close()
	failed := make(chan error)
	go func() { failed <- sb.WriteFrom(t.Context(), "new/dir/f", r, 0) }()
	require.Eventually(t, func() bool { return len(names(t, host+"/new/dir")) > 0 }, patience, poll)
	require.NoError(t, p.Destroy(t.Context(), sb.Name()))
	require.ErrorContains(t, <-failed, "it was destroyed")
	assert.Equal(t, []string{"file"}, names(t, host))
}

func TestAWorkspaceBelowAHostMountIsTheHosts(t *testing.T) {
	host := project(t, "sub/file")
	p := provider(t, t.TempDir())
	for workspace, want := range map[string]string{"sub": "file\n", "new": ""} {
		sb := create(t, p, sandbox.Spec{Workspace: "/u/" + workspace, Mounts: []sandbox.Mount{{Source: host, Target: "/u", Writable: true}}})
		assert.Equal(t, want, output(t, sb, "ls; touch made"))
		assert.FileExists(t, filepath.Join(host, workspace, "made"))
	}
	_, err := p.Create(t.Context(), sandbox.Spec{Workspace: "/u/missing", Mounts: []sandbox.Mount{{Source: host, Target: "/u"}}})
	require.ErrorContains(t, err, "/u/missing is not a directory")
}

func TestAKeptSandboxCannotChooseItsNextMounts(t *testing.T) {
	host := project(t, "data/file")
	_, err := provider(t, t.TempDir()).Create(t.Context(), sandbox.Spec{Keep: true, Mounts: []sandbox.Mount{
		{Source: host, Target: "/w", Writable: true}, {Source: host + "/data", Target: "/data"},
	}})
	require.ErrorContains(t, err, "a command could replace")
}

func TestAReplacedFileIsLetGo(t *testing.T) {
	sb := create(t, provider(t, t.TempDir()), sandbox.Spec{})
	large := bytes.Repeat([]byte("0123456789abcdef"), 1<<21)
	for i := range 5 {
		require.NoError(t, sb.WriteFile(t.Context(), "file", large[i:], 0))
		data, err := sb.ReadFile(t.Context(), "file")
		require.NoError(t, err)
		require.True(t, bytes.Equal(large[i:], data))
	}
	pids := append(family(t, sb), os.Getpid())
	assert.Eventually(t, func() bool {
		return !slices.ContainsFunc(pids, func(pid int) bool {
			fds, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
			return slices.ContainsFunc(fds, func(fd string) bool {
				target, _ := os.Readlink(fd)
				return strings.Contains(target, "/workspace/file")
			})
		})
	}, time.Minute, 10*time.Millisecond)
}
