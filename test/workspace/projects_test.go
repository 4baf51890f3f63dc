//go:build linux

package workspace_test

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	workspace "github.com/sandseam/sandseam/sandbox-workspace"
	"github.com/sandseam/sandseam/sandbox-workspace/config"
)

// fromFiles makes a workspace as the command line does. The project's file is not trusted.
func (s site) fromFiles(project, user string) *workspace.Workspace {
	s.Helper()
	cfg, err := config.Load(s.Context(), config.Options{
		Dir: project, UserFile: dir(s.T, "config.toml", user) + "/config.toml", StateDir: s.opts.StateDir, Backend: s.opts.Backend,
	})
	require.NoError(s, err)
	w := s.ensure(cfg.Definition, workspace.Created)
	require.Equal(s, sandbox.NetworkNone, w.Capabilities().Network)
	require.NoError(s, w.Close())
	return s.ensure(cfg.Definition, workspace.Resumed)
}

func TestAGoProject(t *testing.T) {
	t.Parallel()
	const dep, mod = "example.com/greeting", "module example.com/greeting\n\ngo 1.22\n"
	var archive bytes.Buffer
	z := zip.NewWriter(&archive)
	for name, text := range map[string]string{"go.mod": mod, "a.go": "package greeting\n\nconst Text = \"hello\"\n"} {
		w, err := z.Create(dep + "@v1.0.0/" + name)
		require.NoError(t, err)
		fmt.Fprint(w, text)
	}
	require.NoError(t, z.Close())
	cache := dir(t, dep+"/@v/v1.0.0.mod", mod, dep+"/@v/v1.0.0.zip", archive.String(), dep+"/@v/v1.0.0.info", `{"Version":"v1.0.0"}`)
	// With no import of the standard library, none of it has to be compiled.
	project := dir(t,
		"go.mod", "module app\n\ngo 1.22\n\nrequire "+dep+" v1.0.0\n",
		"app.go", "package app\n\nimport \""+dep+"\"\n\nfunc Greet() string { return greeting.Text }\n",
		".env", "canary",
		"sandseam.toml", `
source = "."
hide = [".env"]
install = true
setup = ["export GOPROXY=off", ["go build -o app.a .", "go mod verify >verified"]]
caches.go = "~/.cache/go-build"`)
	host(t, project, "GOWORK=off", "GOFLAGS=-modcacherw", "GONOSUMDB=*", "GOPROXY=file://"+cache, "GOMODCACHE="+dir(t), "go", "mod", "tidy")
	user := fmt.Sprintf(`
mounts = [{ source = %q, target = "/tools/go" }, { source = %q, target = "/modules" }]
env = { PATH = "/tools/go/bin:/usr/bin:/bin", GOPROXY = "file:///modules" }`, host(t, project, "go", "env", "GOROOT"), cache)

	everywhere(t, func(s site) {
		w := s.fromFiles(project, user)
		require.Equal(s, "all modules verified", s.sh(w, "test ! -e .env; grep -q hello app.a; test -s ~/.cache/go-build/README; cat verified"))
	})
}

func TestAnNpmProject(t *testing.T) {
	t.Parallel()
	dep := dir(t, "package/package.json", `{"name":"greeting","version":"1.0.0"}`, "package/index.js", `module.exports = "hello"`)
	host(t, dep, "tar", "-czf", "greeting.tgz", "package")
	project := dir(t, "web/package.json", `{"name":"app","version":"1.0.0"}`, ".gitignore", "node_modules", "sandseam.toml", `
source = "."
install = ["web"]
setup = ["cd web && export CI=1", "node -p 'require(\"greeting\") + process.env.CI' >built"]`)
	host(t, project, "git", "init", "-q")

	// The cache is filled from a server that is gone before any sandbox starts.
	server, cache := httptest.NewServer(http.FileServer(http.Dir(dep))), dir(t)
	host(t, project+"/web", "HOME="+cache, "npm", "install", "--cache", cache, "--registry", server.URL, "--noproxy", "127.0.0.1",
		"--no-audit", "--no-fund", "--no-update-notifier", server.URL+"/greeting.tgz")
	server.Close()
	require.NoError(t, filepath.WalkDir(cache, func(name string, _ fs.DirEntry, _ error) error { return os.Chmod(name, 0o755) }))
	prefix := filepath.Dir(filepath.Dir(host(t, project, "node", "-p", "process.execPath")))

	everywhere(t, func(s site) {
		user := fmt.Sprintf(`
env = { PATH = "%s/bin:/usr/bin:/bin", npm_config_offline = "true" }
[[mounts]]
source = "%s/_cacache"
target = "~/.npm/_cacache"
[[mounts]]
source = "%[2]s/absent"
target = "/absent"
optional = true
`, prefix, cache)
		if s.kind == "docker" || prefix != "/usr" {
			user += fmt.Sprintf("[[mounts]]\nsource = %q\n", prefix)
		}
		require.Equal(s, "hello1", s.sh(s.fromFiles(project, user), "test ! -e /absent; cat web/built"))
	})
}
