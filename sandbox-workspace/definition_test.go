package workspace_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	workspace "github.com/sandseam/sandseam/sandbox-workspace"
	"github.com/sandseam/sandseam/sandbox/mock"
)

func TestKey(t *testing.T) {
	type D = workspace.Definition
	archive := filepath.Join(t.TempDir(), "root.tar")
	seen := map[string]int{D{}.Key("other:"): -1}
	for i, def := range []D{
		{},
		{Spec: sandbox.Spec{Image: "a"}},
		{Spec: sandbox.Spec{Image: archive}},
		{Spec: sandbox.Spec{Env: map[string]string{"A": ""}}},
		{Spec: sandbox.Spec{Network: sandbox.NetworkOpen}},
		{Project: "/one"},
		{Source: workspace.Source{Git: "a", Ref: "b"}},
		{Hide: []string{"a"}},
		{Setup: []workspace.Step{{"a", "b"}}},
		{Setup: []workspace.Step{{"a"}, {"b"}}},
		{Mounts: []workspace.Mount{{Cache: "a"}}},
		{Files: []workspace.File{{Target: "a"}}},
		{Skills: []workspace.File{{Target: "a"}}},
	} {
		key := def.Key("")
		require.NotContains(t, seen, key, i)
		seen[key] = i

		def.Secrets, def.Source.Token = []workspace.Secret{{Name: "A", Env: "A"}}, "token"
		require.Equal(t, key, def.Key(""), i)
	}
	require.NoError(t, os.WriteFile(archive, []byte("new"), 0o600))
	require.NotContains(t, seen, D{Spec: sandbox.Spec{Image: archive}}.Key(""))
	// A release that changed this would orphan every kept workspace.
	require.Equal(t, "bf4d7b7aadc25e696c97d63412fb6c5a", D{Setup: []workspace.Step{{"make"}}}.Key("local:"))
}

func TestHidden(t *testing.T) {
	project := t.TempDir()
	def := workspace.Definition{
		Project: project, Source: workspace.Source{Dir: filepath.Join(project, "app")},
		Hide: []string{".env", "*.pem", "keys/", "/top", "app/deep/**/x", "/workspace/inside", filepath.ToSlash(project) + "/app/whole"},
	}
	require.NoError(t, os.Mkdir(def.Source.Dir, 0o755))
	for _, name := range []string{".env", "a/.env", "a/.b.pem", "a/keys/b/c", "top/a", "deep/a/b/x", "inside", "whole/a"} {
		assert.True(t, def.Hidden(name), name)
	}
	for _, name := range []string{".env.example", "pem", "a/top", "deep/a", "monkeys"} {
		assert.False(t, def.Hidden(name), name)
	}
}

func TestTheLockfilePicksThePackageManager(t *testing.T) {
	for _, c := range []struct{ files, want []string }{
		{[]string{"go.mod", "package-lock.json", "npm-shrinkwrap.json"}, []string{"go mod download", "npm ci"}},
		{[]string{"uv.lock", "Cargo.lock"}, []string{"uv sync --locked", "cargo fetch --locked"}},
		{[]string{"package.json", "package-lock.json", "pnpm-lock.yaml"}, []string{"pnpm install --frozen-lockfile"}},
		{[]string{"package-lock.json", "pnpm-lock.yaml"}, nil},
		{[]string{"package.json"}, nil},
	} {
		m, def := mock.New(t), workspace.Definition{Install: []string{"web"}}
		for _, name := range c.files {
			def.Files = append(def.Files, workspace.File{Target: "web/" + name, Content: `{"packageManager": "pnpm@9.0.0"}`})
		}
		for _, script := range c.want {
			m.On(script)
		}
		_, err := workspace.Create(t.Context(), m.Provider(), def, workspace.Options{StateDir: t.TempDir()})
		if c.want == nil {
			require.ErrorContains(t, err, "name the command in a setup step")
			continue
		}
		require.NoError(t, err)
		require.Equal(t, c.want, m.Commands())
	}
}
