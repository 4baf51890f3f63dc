//go:build linux

// Package policy tests approvals, the mount tools and the prompt on real backends.
package policy

import (
	"context"
	"encoding/json"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	_ "github.com/sandseam/sandseam/sandbox-docker"
	_ "github.com/sandseam/sandseam/sandbox-local"
	"github.com/sandseam/sandseam/tools"
)

type args = map[string]any

// A session is a toolbox whose person notes each question, and answers yes.
type session struct {
	*testing.T
	box      *tools.Toolbox
	provider *sandbox.Provider
	asked    []string
	// meanwhile happens during a question.
	meanwhile func()
}

// tempDir is a directory that a sandbox's user can reach.
func tempDir(t *testing.T) string {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	require.NoError(t, errors.Join(os.Chmod(filepath.Dir(dir), 0o755), os.Chmod(dir, 0o755)))
	return dir
}

func local(t *testing.T) string { return "local:?dir=" + url.QueryEscape(tempDir(t)) }

func docker(t *testing.T) string {
	host := os.Getenv("SANDSEAM_TEST_DOCKER")
	if host == "" {
		require.NotEqual(t, "1", os.Getenv("SANDSEAM_TEST_ALL"), "SANDSEAM_TEST_DOCKER is not set")
		t.Skip("this test needs SANDSEAM_TEST_DOCKER: see test/rig/docker.sh")
	}
	return "docker:?" + url.Values{"host": {host}, "image": {"sbx/debian"}, "pull": {"never"}, "dir": {tempDir(t)}}.Encode()
}

func onEachBackend(t *testing.T, test func(t *testing.T, backend string)) {
	t.Run("local", func(t *testing.T) { test(t, local(t)) })
	t.Run("docker", func(t *testing.T) { test(t, docker(t)) })
}

func start(t *testing.T, backend string, opts tools.Options) *session {
	p, err := sandbox.OpenProvider(t.Context(), backend)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, p.Close()) })
	sb, err := p.Create(t.Context(), opts.Mounts.Spec)
	require.NoError(t, err)
	s := &session{T: t, provider: p}
	opts.Mounts.Provider, opts.Asker = p, func(_ context.Context, req tools.Request) (bool, error) {
		if s.asked = append(s.asked, req.Question); s.meanwhile != nil {
			s.meanwhile()
		}
		return true, nil
	}
	s.box, err = tools.New(sb, opts)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.box.Close()) })
	return s
}

func (s *session) call(tool string, a args) tools.Result {
	raw, err := json.Marshal(a)
	require.NoError(s, err)
	return s.box.Call(s.Context(), tool, raw)
}

func (s *session) ok(tool string, a args) string {
	s.Helper()
	res := s.call(tool, a)
	require.False(s, res.IsError, res.Text())
	return res.Text()
}

func (s *session) refused(tool string, a args, why string) {
	s.Helper()
	res := s.call(tool, a)
	assert.True(s, res.IsError, "%s %v", tool, a)
	assert.Contains(s, res.Text(), why, "%s %v", tool, a)
}

// run goes past the tools, to see what is so.
func (s *session) run(script string) sandbox.Result {
	s.Helper()
	res, err := s.box.Sandbox().Run(s.Context(), sandbox.Cmd{Script: script})
	require.NoError(s, err)
	return res
}

func (s *session) sh(script string) string {
	s.Helper()
	res := s.run("set -e; " + script)
	require.Zero(s, res.ExitCode, "%s\n%s", script, res.Stderr)
	return string(res.Stdout)
}

func (s *session) can(script string) bool { return s.run(script).ExitCode == 0 }

// hostFiles makes files, each holding its own name.
func hostFiles(t *testing.T, names ...string) string {
	dir := tempDir(t)
	for _, name := range names {
		file := filepath.Join(dir, name)
		require.NoError(t, errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, []byte(name), 0o644)))
	}
	return dir
}
