//go:build linux

package test

import (
	"io/fs"
	"os/exec"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	local "github.com/sandseam/sandseam/sandbox-local"
	"github.com/sandseam/sandseam/sandbox/seed"
)

// seedHost makes a repository "app" with a submodule, and its work tree "wt".
func seedHost(t *testing.T) string {
	dir := t.TempDir()
	t.Setenv("GIT_CONFIG_NOSYSTEM", "1")
	t.Setenv("GIT_CONFIG_GLOBAL", dir+"/gitconfig")
	cmd := exec.Command("sh", "-ec", `
		printf '[user]\nname=T\nemail=t@example.com\n[protocol "file"]\nallow=always\n' >gitconfig
		for r in lib app; do git init -q $r; echo $r >$r/file; git -C $r add .; git -C $r commit -qm $r; done
		cd app; echo .env >.gitignore; ln -s file link; git submodule -q add ../lib sub; git add .; git commit -qm second
		git worktree add -q ../wt; git -C ../wt submodule -q update --init
		echo secret | tee .env >../wt/.env
		git remote add origin https://me:secret@example.com/app.git`)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return dir
}

func seedSandbox(t *testing.T, spec sandbox.Spec) *sandbox.Sandbox {
	p, err := local.New(local.Options{Dir: t.TempDir()})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, p.Close()) })
	sb, err := p.Create(t.Context(), spec)
	require.NoError(t, err)
	return sb
}

func seedRun(t *testing.T, sb *sandbox.Sandbox, script string) string {
	res, err := sb.Run(t.Context(), sandbox.Cmd{Script: "set -e; " + script})
	require.NoError(t, err)
	require.Zero(t, res.ExitCode, "%s", res.Stderr)
	return strings.TrimSpace(string(res.Stdout))
}

func TestSeededRepositoriesWorkInside(t *testing.T) {
	dir := seedHost(t)
	// Each of the first three commands prints only what is wrong.
	const script = `find . ! -user "$(id -u)"; grep -rl secret . || true; git status -s
		git log -1 --format=%s; git -C sub log --format=%s; cat link
		git -c user.name=T -c user.email=t@example.com commit -q --allow-empty -m inside`
	for _, name := range []string{"app", "wt"} {
		sb := seedSandbox(t, sandbox.Spec{})
		require.NoError(t, seed.Dir(t.Context(), sb, dir+"/"+name, seed.DirOptions{}))
		assert.Equal(t, "second\nlib\napp", seedRun(t, sb, script), name)
	}

	sb := seedSandbox(t, sandbox.Spec{})
	require.NoError(t, seed.Git(t.Context(), sb, dir+"/app", seed.GitOptions{Depth: 1}))
	assert.Equal(t, "second", seedRun(t, sb, `find . ! -user "$(id -u)"; git status -s; git log --format=%s`))
}

func TestSeedAmongMounts(t *testing.T) {
	ctx := t.Context()
	sb := seedSandbox(t, sandbox.Spec{Mounts: []sandbox.Mount{
		{Kind: sandbox.MountTmpfs, Target: "web/node_modules"},
		{Kind: sandbox.MountSecret, Target: "token", Data: []byte("x")},
		{Kind: sandbox.MountMask, Target: ".env"},
	}})
	err := seed.Files(ctx, sb, map[string]seed.File{"a": {}, "web/node_modules/x": {}}, seed.Options{Overwrite: true})
	assert.ErrorContains(t, err, "mount point")
	assert.Equal(t, "token\nweb", seedRun(t, sb, `ls -A`))

	dir := seedHost(t)
	require.NoError(t, seed.Dir(ctx, sb, dir+"/app", seed.DirOptions{IncludeIgnored: true}))
	assert.Equal(t, "app", seedRun(t, sb, `cat .env 2>/dev/null || true; cat file`))
	assert.ErrorIs(t, seed.Dir(ctx, sb, dir+"/app", seed.DirOptions{}), fs.ErrExist)
}

func TestSeededFilesThroughFS(t *testing.T) {
	sb := seedSandbox(t, sandbox.Spec{})
	files := map[string]seed.File{"d/f": {Data: []byte("data")}, "empty": {Mode: fs.ModeDir}, "link": {Link: "d/f"}}
	require.NoError(t, seed.Files(t.Context(), sb, files, seed.Options{}))
	assert.NoError(t, fstest.TestFS(sb.FS(t.Context()), "d/f", "empty", "link"))
}
