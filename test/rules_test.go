package test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	repo = "github.com/sandseam/sandseam"
	seam = repo + "/sandbox"
)

// goTool runs the go command at the repository's top, with NAME=value settings first.
func goTool(t *testing.T, args ...string) []byte {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go")
	cmd.Dir, cmd.Env = "..", append(os.Environ(), "CGO_ENABLED=0")
	for strings.Contains(args[0], "=") {
		cmd.Env, args = append(cmd.Env, args[0]), args[1:]
	}
	var stderr strings.Builder
	cmd.Args, cmd.Stderr = append(cmd.Args, args...), &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "go %s: %s", args, &stderr)
	return out
}

func words(out []byte) []string { return strings.Fields(string(out)) }

// linked lists what those packages link on Linux, beyond the standard library.
func linked(t *testing.T, patterns ...string) []string {
	return words(goTool(t, append([]string{"GOOS=linux", "list", "-deps", "-f", "{{if not .Standard}}{{.ImportPath}}{{end}}"}, patterns...)...))
}

func below(path, prefix string) bool { return path == prefix || strings.HasPrefix(path, prefix+"/") }

type goMod struct {
	Module  struct{ Path string }
	Require []struct{ Path, Version string }
	Replace []struct{ Old, New struct{ Path string } }
}

// modules reads every go.mod, so that a new module is under the rules at once.
func modules(t *testing.T) map[string]goMod {
	mods := map[string]goMod{}
	for _, pattern := range []string{"../go.mod", "../[a-z]*/go.mod", "../[a-z]*/*/go.mod", "../[a-z]*/*/*/go.mod"} {
		files, err := filepath.Glob(pattern)
		require.NoError(t, err)
		for _, file := range files {
			dir, err := filepath.Rel("..", filepath.Dir(file))
			require.NoError(t, err)
			var mod goMod
			require.NoError(t, json.Unmarshal(goTool(t, "mod", "edit", "-json", filepath.Join(dir, "go.mod")), &mod))
			mods[filepath.ToSlash(dir)] = mod
		}
	}
	return mods
}

func TestModules(t *testing.T) {
	inWorkspace := words(goTool(t, "list", "-m"))
	for dir, mod := range modules(t) {
		assert.Equal(t, strings.TrimSuffix(repo+"/"+dir, "/."), mod.Module.Path)
		assert.Contains(t, inWorkspace, mod.Module.Path, "go.work")
		combines := dir == "." || strings.Contains(dir, "/cmd/")
		for _, req := range mod.Require {
			if !below(req.Path, repo) {
				continue
			}
			assert.True(t, combines || req.Path == seam, "%s requires its sibling %s", dir, req.Path)
			assert.NotEqual(t, repo+"/sandbox-guest", req.Path, "nothing imports the guest")
			assert.Equal(t, "v0.0.0-00010101000000-000000000000", req.Version, "%s requires %s", dir, req.Path)
			assert.True(t, slices.ContainsFunc(mod.Replace, func(r struct{ Old, New struct{ Path string } }) bool {
				return r.Old.Path == req.Path && filepath.ToSlash(filepath.Join(dir, r.New.Path)) == strings.TrimPrefix(req.Path, repo+"/")
			}), "%s has no relative replace for %s", dir, req.Path)
		}
		// The workspace would hide an import that go.mod does not cover.
		goTool(t, "GOWORK=off", "-C", dir, "list", "-deps", "-test", "./...")
	}
}

func TestTheSeamNeedsOnlyTheStandardLibrary(t *testing.T) {
	for _, pkg := range linked(t, seam+"/...") {
		assert.True(t, below(pkg, seam), "the seam links %s", pkg)
	}
}

func TestWhatRunsAnywhereLinksNoGuest(t *testing.T) {
	assert.ElementsMatch(t, []string{seam, seam + "/mock", seam + "/driver", seam + "/driver/tree"}, linked(t, seam, seam+"/mock"))
	assert.NotContains(t, linked(t, repo+"/sandbox-http"), seam+"/spawn")
	for _, system := range []string{"js", "wasip1"} {
		assert.NotContains(t, words(goTool(t, "GOOS="+system, "GOARCH=wasm", "list", "-deps", seam, seam+"/mock")), "os/exec")
	}
}

func TestTheGuestStaysSmall(t *testing.T) {
	const guest = repo + "/sandbox-guest"
	for _, pkg := range linked(t, guest) {
		assert.True(t, below(pkg, guest) || below(pkg, seam+"/driver") || below(pkg, seam+"/wire") || below(pkg, "golang.org/x/sys"), "the guest links %s", pkg)
	}
	for _, pkg := range words(goTool(t, "GOOS=linux", "list", "-deps", guest)) {
		assert.False(t, below(pkg, "net/http") || below(pkg, "crypto"), "the guest links %s", pkg)
	}
}

func TestNothingUsesCgo(t *testing.T) {
	assert.Empty(t, words(goTool(t, "CGO_ENABLED=1", "list", "-deps", "-f", "{{if and .CgoFiles (not .Standard)}}{{.ImportPath}}{{end}}", "work")))
}
