//go:build linux

// Package install makes a release of a copy of this checkout, and uses it in
// each way that people install it.
package install

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/test/internal/need"
)

const (
	repo    = "github.com/sandseam/sandseam"
	version = "v0.9.1"
)

// A machine has a home of its own, where the repository's address leads to origin.
type machine struct {
	home, origin string
	env          []string
}

func (m *machine) try(t *testing.T, dir string, args ...string) (string, error) {
	cmd := exec.CommandContext(t.Context(), "env", args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), m.env...)
	out, err := cmd.CombinedOutput()
	return strings.TrimSpace(string(out)), err
}

// run takes NAME=value settings first.
func (m *machine) run(t *testing.T, dir string, args ...string) string {
	t.Helper()
	out, err := m.try(t, dir, args...)
	require.NoError(t, err, "%s\n%s", args, out)
	return out
}

func newMachine(t *testing.T) *machine {
	m := &machine{home: need.PublicDir(t)}
	m.origin = filepath.Join(m.home, "origin")
	require.NoError(t, os.Mkdir(m.origin, 0o755))
	m.run(t, "../..", "bash", "-c", `set -o pipefail; git ls-files -zco --exclude-standard | tar -c --null --ignore-failed-read -T - | tar -xC "$0"`, m.origin)
	for _, module := range []string{"tools/cmd/sandseam", "sandbox-server/cmd/sandboxd", "sandbox-local"} {
		m.run(t, filepath.Join(m.origin, module), "GOWORK=off", "go", "mod", "download")
	}
	gitconfig := filepath.Join(m.home, "gitconfig")
	write(t, gitconfig, fmt.Sprintf("[user]\nname = Test\nemail = test@example.invalid\n[url \"file://%s\"]\ninsteadOf = https://%s\n", m.origin, repo))
	m.env = []string{
		"GIT_CONFIG_GLOBAL=" + gitconfig, "GIT_CONFIG_NOSYSTEM=1", "GIT_ALLOW_PROTOCOL=file", "SANDSEAM_ON=local:",
		"XDG_STATE_HOME=" + m.home, "XDG_CONFIG_HOME=" + m.home, "XDG_DATA_HOME=" + m.home, "CGO_ENABLED=0", "GOFLAGS=-trimpath -modcacherw",
	}
	m.run(t, m.origin, "sh", "-c", "git init -qb main && git add -A && git commit -qm Copy && git remote add origin https://"+repo)
	return m
}

// asStranger runs go with an empty module cache. Other people's modules come from this machine's.
func (m *machine) asStranger(t *testing.T, dir string, args ...string) string {
	t.Helper()
	cache := m.run(t, dir, "go", "env", "GOMODCACHE")
	return m.run(t, dir, append([]string{
		"GOMODCACHE=" + m.home + "/modules", "GOPROXY=file://" + cache + "/cache/download", "GOPRIVATE=" + repo, "GONOPROXY=" + repo,
		"GOSUMDB=off", "GOBIN=" + m.home + "/bin", "go",
	}, args...)...)
}

func write(t *testing.T, name, text string) {
	t.Helper()
	require.NoError(t, os.WriteFile(name, []byte(text), 0o644))
}

// mainJob runs a command on a copy of a directory, with the programs in bin and no Go.
func (m *machine) mainJob(t *testing.T, bin string) {
	project := t.TempDir()
	write(t, filepath.Join(project, "greeting"), "hello")
	assert.Equal(t, "hello from /workspace", m.run(t, project, "PATH=/usr/bin:/bin", bin+"/sandseam", "run", "--dir", ".", "--", "sh", "-c", `echo "$(cat greeting) from $PWD"`))
	for _, program := range []string{"sandseam", "sandboxd"} {
		assert.Contains(t, m.run(t, project, bin+"/"+program, "--version"), version)
	}
}

func TestRelease(t *testing.T) {
	need.Everything(t)
	m := newMachine(t)
	for _, bad := range []string{"1.0.0", "v1.0", "v2.0.0", "v0.01.0", "v0.1.0 x"} {
		out, err := m.try(t, m.origin, "make", "release", "VERSION="+bad)
		assert.Error(t, err, bad)
		assert.Contains(t, out, "give VERSION=", bad)
	}
	head := m.run(t, m.origin, "git", "rev-parse", "HEAD")
	m.run(t, m.origin, "make", "release", "VERSION="+version)
	assert.Equal(t, head, m.run(t, m.origin, "git", "rev-parse", "HEAD"), "main moved")
	assert.Equal(t, head, m.run(t, m.origin, "git", "rev-parse", version+"^"))
	assert.Empty(t, m.run(t, m.origin, "git", "status", "--porcelain"))
	out, err := m.try(t, m.origin, "make", "release", "VERSION="+version)
	assert.Error(t, err)
	assert.Contains(t, out, "already tagged")

	t.Run("go install", func(t *testing.T) {
		m.asStranger(t, m.home, "install", repo+"/tools/cmd/sandseam@"+version)
		m.asStranger(t, m.home, "install", repo+"/sandbox-server/cmd/sandboxd@"+version)
		m.mainJob(t, m.home+"/bin")
	})
	t.Run("go get", m.goGet)
	t.Run("checkout", m.fromACheckout)
	t.Run("archive", m.archive)
}

func (m *machine) goGet(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/agent")))
	m.asStranger(t, dir, "mod", "init", "example.invalid/agent")
	m.asStranger(t, dir, "get", repo+"/sandbox-local@"+version)
	assert.Equal(t, "hello", m.asStranger(t, dir, "run", "."))

	linked := m.asStranger(t, dir, "list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}")
	for module := range strings.FieldsSeq(linked) {
		assert.Contains(t, []string{"example.invalid/agent", repo + "/sandbox", repo + "/sandbox-local"}, module)
	}
	graph := m.asStranger(t, dir, "mod", "graph")
	for _, other := range []string{"moby", "k8s.io", "x/crypto", "websocket", "cobra"} {
		assert.NotContains(t, graph, other)
	}
}

// fromACheckout is the README's way to use the modules with no release.
func (m *machine) fromACheckout(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/agent")))
	m.asStranger(t, dir, "mod", "init", "example.invalid/agent")
	for _, module := range []string{"sandbox", "sandbox-local", "tools"} {
		m.asStranger(t, dir, "mod", "edit", "-replace", repo+"/"+module+"="+filepath.Join(m.origin, module))
	}
	m.asStranger(t, dir, "mod", "tidy")
	assert.Equal(t, "hello", m.asStranger(t, dir, "run", "."))
}

func (m *machine) archive(t *testing.T) {
	need.Program(t, "goreleaser")
	checkout, unpacked := filepath.Join(m.home, "checkout"), need.PublicDir(t)
	m.run(t, m.home, "git", "clone", "-q", "--branch", version, "https://"+repo, checkout)
	// The other systems' builds take minutes, and make cross compiles them.
	config, err := fs.ReadFile(os.DirFS(checkout), ".goreleaser.yaml")
	require.NoError(t, err)
	write(t, m.home+"/goreleaser.yaml", regexp.MustCompile(`targets: .*`).ReplaceAllString(string(config), "targets: [linux_"+runtime.GOARCH+"]"))
	m.run(t, checkout, "GOPROXY=off", "make", "archives", "VERSION="+version, "GORELEASER_FLAGS=--skip=publish --config="+m.home+"/goreleaser.yaml")

	name := fmt.Sprintf("sandseam_%s_linux_%s.tar.gz", version[1:], runtime.GOARCH)
	assert.Equal(t, name+": OK", m.run(t, checkout+"/dist", "sha256sum", "-c", "checksums.txt"))
	m.run(t, unpacked, "tar", "-xf", checkout+"/dist/"+name)
	m.mainJob(t, unpacked)

	notices, err := os.ReadFile(filepath.Join(unpacked, "THIRD_PARTY_NOTICES.txt"))
	require.NoError(t, err)
	deps := regexp.MustCompile(`(?m)^\tdep\t(\S+)\t(\S+)`).FindAllStringSubmatch(m.run(t, unpacked, "go", "version", "-m", "sandseam", "sandboxd"), -1)
	require.NotEmpty(t, deps)
	for _, dep := range deps {
		assert.True(t, strings.HasPrefix(dep[1], repo) || strings.Contains(string(notices), "= "+dep[1]+" "+dep[2]+": "), "no notice for %s", dep[1])
	}
}
