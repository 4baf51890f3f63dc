//go:build linux

// Package workspace_test makes workspaces on real backends.
package workspace_test

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	_ "github.com/sandseam/sandseam/sandbox-docker"
	_ "github.com/sandseam/sandseam/sandbox-local"
	_ "github.com/sandseam/sandseam/sandbox-ssh"
	workspace "github.com/sandseam/sandseam/sandbox-workspace"
	"github.com/sandseam/sandseam/sandbox-workspace/config"
	"github.com/sandseam/sandseam/test/internal/need"
)

func TestMain(m *testing.M) {
	if url := os.Getenv(callerVariable); url != "" {
		caller(url)
		return
	}
	m.Run()
}

// A site is a backend, and a state directory for one test.
type site struct {
	*testing.T
	kind string
	p    *sandbox.Provider
	opts workspace.Options
}

func everywhere(t *testing.T, test func(site)) {
	for _, kind := range []string{"local", "docker", "ssh"} {
		t.Run(kind, func(t *testing.T) { test(on(t, kind)) })
	}
}

func on(t *testing.T, kind string) site {
	t.Parallel()
	state := t.TempDir()
	url := "local:?dir=" + state
	switch server := os.Getenv("SANDSEAM_TEST_" + strings.ToUpper(kind)); {
	case kind == "local":
	case server == "":
		need.Lacks(t, kind+": make test-all starts it")
	case kind == "ssh":
		url = server
	default:
		// The rig's restart, which other packages' tests call, waits for this lock.
		if rig, err := os.Open(filepath.Join(filepath.Dir(strings.TrimPrefix(server, "unix://")), "rig")); err == nil {
			t.Cleanup(func() { rig.Close() })
			require.NoError(t, syscall.Flock(int(rig.Fd()), syscall.LOCK_SH))
		}
		url = "docker:?pull=never&image=sbx/debian&dir=" + state + "&host=" + server
	}
	p, err := sandbox.OpenProvider(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, p.Close()) })
	return site{t, kind, p, workspace.Options{Backend: url, Remote: !config.OnThisMachine(url), StateDir: state}}
}

func (s site) create(def workspace.Definition) *workspace.Workspace {
	s.Helper()
	w, err := workspace.Create(s.Context(), s.p, def, s.opts)
	require.NoError(s, err)
	s.destroyLater(w.Name())
	return w
}

func (s site) ensure(def workspace.Definition, want workspace.Origin) *workspace.Workspace {
	s.Helper()
	w, err := workspace.Ensure(s.Context(), s.p, def, s.opts)
	require.NoError(s, err)
	s.destroyLater(w.Name())
	require.Equal(s, want, w.Origin)
	return w
}

func (s site) destroyLater(name string) {
	s.Cleanup(func() {
		if err := s.p.Destroy(context.Background(), name); err != nil {
			assert.ErrorIs(s, err, os.ErrNotExist)
		}
	})
}

// sh returns the output of a script that must succeed.
func (s site) sh(w *workspace.Workspace, script string) string {
	s.Helper()
	res, err := w.Run(s.Context(), sandbox.Cmd{Script: "set -e; " + script})
	require.NoError(s, err)
	require.Zero(s, res.ExitCode, "%s\n%s%s", script, res.Stdout, res.Stderr)
	return strings.TrimSpace(string(res.Stdout))
}

// dir makes a directory that every backend's user can read, from names and contents.
func dir(t *testing.T, files ...string) string {
	t.Helper()
	top := need.PublicDir(t)
	for i := 0; i < len(files); i += 2 {
		name := filepath.Join(top, files[i])
		require.NoError(t, cmp.Or(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, []byte(files[i+1]), 0o644)))
	}
	return top
}

// host runs a program of this machine, with NAME=value settings first.
func host(t *testing.T, dir string, args ...string) string {
	t.Helper()
	env := os.Environ()
	for ; strings.Contains(args[0], "="); args = args[1:] {
		env = append(env, args[0])
	}
	cmd := exec.CommandContext(t.Context(), need.Program(t, args[0]), args[1:]...)
	cmd.Dir, cmd.Env = dir, env
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return strings.TrimSpace(string(out))
}
