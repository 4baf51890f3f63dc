//go:build linux

package deploy

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const version = "a-test-build"

// build makes the image with no route out, from bases made of this machine's own files.
func (e *engine) build(t *testing.T) string {
	image := unique()
	args := []string{
		"build", "--force-rm", "--network", "none", "--file", top + "/deploy/Dockerfile", "--tag", image, "--build-arg", "VERSION=" + version,
		"--build-arg", "BUILD_IMAGE=" + e.buildBase(t),
		"--build-arg", "RUNTIME_IMAGE=" + e.derive(t, nil, layer{"/", "/", []string{"etc/ssl/certs/ca-certificates.crt"}}),
	}
	// The first stage has no name by which to remove it, but inherits its base's label.
	label := "label=" + baseLabel + "=" + e.relay
	e.afterwards(t, "image", "prune", "--force", "--filter", label)
	e.docker(t, append(args, top)...)
	e.afterwards(t, "rmi", image)
	return image
}

const baseLabel = "sandseam.test.deploy"

// A layer is some names below a directory of this machine, and their place in an image.
type layer struct {
	from, to string
	names    []string
}

// derive adds to the rig's Debian.
func (e *engine) derive(t *testing.T, env []string, layers ...layer) string {
	container, image := e.docker(t, "create", debian), unique()
	defer e.docker(t, "rm", container)
	for _, l := range layers {
		pack := exec.Command("tar", "--create", "--dereference", "--hard-dereference", "--owner=0", "--group=0", "--directory", l.from,
			"--transform", "s,^,."+l.to+"/,", "--files-from", "-")
		pack.Stdin, pack.Stderr = strings.NewReader(strings.Join(l.names, "\n")), os.Stderr
		archive, err := pack.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, pack.Start())
		unpack := e.command("docker", "cp", "-", container+":/")
		unpack.Stdin = archive
		output(t, unpack)
		_, _ = io.Copy(io.Discard, archive) // the padding after the archive's end
		require.NoError(t, pack.Wait())
	}
	args := []string{"commit", "--change", "LABEL " + baseLabel + "=" + e.relay}
	for _, setting := range env {
		args = append(args, "--change", "ENV "+setting)
	}
	e.docker(t, append(args, container, image)...)
	e.afterwards(t, "rmi", image)
	return image
}

// goTool runs in the daemon's module, with the Dockerfile's settings.
func goTool(t *testing.T, args ...string) []string {
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir, cmd.Env = top+"/sandbox-server/cmd/sandboxd", append(os.Environ(), "GOWORK=off", "CGO_ENABLED=0", "GOFLAGS=-trimpath -buildvcs=false")
	return slices.DeleteFunc(strings.Split(output(t, cmd), "\n"), func(line string) bool { return line == "" })
}

// buildBase stands in for the golang image. Its module proxy is a directory, so the
// build still downloads each module and checks it against go.sum.
func (e *engine) buildBase(t *testing.T) string {
	dirs := goTool(t, "env", "GOROOT", "GOMODCACHE", "GOCACHE")
	proxy := filepath.Join(dirs[1], "cache", "download")
	var modules []string
	for _, goMod := range goTool(t, "list", "-deps", "-f", "{{with .Module}}{{.GoMod}}{{end}}") {
		if name, fetched := strings.CutPrefix(goMod, proxy+"/"); fetched && !slices.Contains(modules, name) {
			modules = append(modules, name, strings.TrimSuffix(name, ".mod")+".zip")
		}
	}
	return e.derive(t, []string{"PATH=/go/root/bin:/usr/bin:/bin", "GOPROXY=file:///go/proxy", "GOCACHE=/go/cache", "GOTOOLCHAIN=local"},
		layer{dirs[0], "/go/root", toolchain(t, dirs[0])},
		layer{proxy, "/go/proxy", modules},
		layer{dirs[2], "/go/cache", compiled(t, dirs[2])})
}

// toolchain names the part of GOROOT that the daemon needs: each file more costs
// time to copy, commit and delete.
func toolchain(t *testing.T, root string) []string {
	names := []string{"VERSION", "go.env", "bin/go", "pkg/include", "src/go.mod", "src/vendor/modules.txt", "src/runtime/cgo"}
	for _, tool := range []string{"asm", "compile", "link"} {
		names = append(names, "pkg/tool/linux_"+runtime.GOARCH+"/"+tool)
	}
	template := "{{if .Standard}}"
	for _, kind := range []string{"GoFiles", "SFiles", "HFiles", "EmbedFiles"} {
		template += "{{range ." + kind + "}}{{$.Dir}}/{{.}}\n{{end}}"
	}
	for _, file := range goTool(t, "list", "-deps", "-f", template+"{{end}}") {
		names = append(names, strings.TrimPrefix(file, root+"/"))
	}
	return names
}

// compiled names the daemon's packages in Go's build cache, and the entries that
// lead to them. The cache goes by content, so this can save time and nothing else.
func compiled(t *testing.T, cache string) (names []string) {
	outputs := map[string]bool{}
	for _, file := range goTool(t, "list", "-deps", "-export", "-f", "{{.Export}}") {
		outputs[strings.TrimSuffix(filepath.Base(file), "-d")] = true
		names = append(names, strings.TrimPrefix(file, cache+"/"))
	}
	entries, err := filepath.Glob(cache + "/??/*-a")
	require.NoError(t, err)
	for _, file := range entries {
		entry, _ := os.ReadFile(file) // another go command may have trimmed it
		if fields := strings.Fields(string(entry)); len(fields) > 2 && outputs[fields[2]] {
			names = append(names, strings.TrimPrefix(file, cache+"/"))
		}
	}
	return names
}
