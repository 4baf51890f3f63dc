//go:build linux

// Package tools_test tests the shell and the tools on the local backend.
package tools_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	local "github.com/sandseam/sandseam/sandbox-local"
	"github.com/sandseam/sandseam/tools"
)

func create(t *testing.T, spec sandbox.Spec) *sandbox.Sandbox {
	t.Helper()
	dir, err := os.MkdirTemp("", "sandseam-test-")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	require.NoError(t, os.Chmod(dir, 0o755))
	p, err := local.New(local.Options{Dir: dir})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, p.Close()) })
	sb, err := p.Create(t.Context(), spec)
	require.NoError(t, err)
	return sb
}

// withShell makes a sandbox whose scripts run under the named program, by
// putting it first in PATH under the name that the guest looks for.
func withShell(t *testing.T, name string) *sandbox.Sandbox {
	t.Helper()
	program, err := exec.LookPath(name)
	if err != nil && os.Getenv("SANDSEAM_TEST_ALL") != "1" {
		t.Skip("this test needs " + name)
	}
	require.NoError(t, err)
	sb := create(t, sandbox.Spec{Env: map[string]string{"PATH": "/tmp/bin:/usr/bin:/bin", "GIVEN": "by the spec", "CANARY": "never-sent-back"}})
	switch name {
	case "dash":
		require.NoError(t, sb.Symlink(t.Context(), program, "/tmp/bin/bash"))
	case "busybox":
		require.NoError(t, sb.WriteFile(t.Context(), "/tmp/bin/bash", []byte("#!/bin/sh\nexec "+program+` sh "$@"`), 0o755))
	}
	return sb
}

type args map[string]any

// A box is a toolbox whose calls must end as the test expects.
type box struct {
	*tools.Toolbox
	t  *testing.T
	sb *sandbox.Sandbox
}

func open(t *testing.T, sb *sandbox.Sandbox) box {
	t.Helper()
	b, err := tools.New(sb, tools.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.Close()) })
	return box{b, t, sb}
}

func newBox(t *testing.T) box {
	t.Helper()
	t.Parallel()
	return open(t, create(t, sandbox.Spec{}))
}

func (b box) call(name string, a args) tools.Result {
	raw, _ := json.Marshal(a)
	return b.Call(b.t.Context(), name, raw)
}

func (b box) ok(name string, a args) string {
	b.t.Helper()
	res := b.call(name, a)
	require.False(b.t, res.IsError, res.Text())
	return res.Text()
}

func (b box) fails(name string, a args) string {
	b.t.Helper()
	res := b.call(name, a)
	require.True(b.t, res.IsError, res.Text())
	return res.Text()
}

func (b box) bash(command string) string {
	b.t.Helper()
	return b.ok("bash", args{"command": command})
}

func (b box) put(name, content string) {
	b.t.Helper()
	require.NoError(b.t, b.sb.WriteFile(b.t.Context(), name, []byte(content), 0))
}

func (b box) get(name string) string {
	b.t.Helper()
	data, err := b.sb.ReadFile(b.t.Context(), name)
	require.NoError(b.t, err)
	return string(data)
}
