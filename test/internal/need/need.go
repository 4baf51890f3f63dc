// Package need gives tests what they need of the machine. A test that lacks
// something is skipped and says what; under make test-all it fails.
package need

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func all() bool { return os.Getenv("SANDSEAM_TEST_ALL") == "1" }

// Lacks ends a test for want of what.
func Lacks(t testing.TB, what string) {
	t.Helper()
	if all() {
		t.Fatal("this test needs " + what)
	}
	t.Skip("this test needs " + what)
}

// Everything keeps a slow test for make test-all.
func Everything(t testing.TB) {
	t.Helper()
	if !all() {
		t.Skip("this test is slow: make test-all runs it, as does SANDSEAM_TEST_ALL=1")
	}
}

// Program returns the path of a program.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Lacks(t, "the program "+name)
	}
	return path
}

// Server returns the address of a real server, such as "DOCKER".
func Server(t testing.TB, name string) string {
	t.Helper()
	address := os.Getenv("SANDSEAM_TEST_" + name)
	if address == "" {
		Lacks(t, "the server at SANDSEAM_TEST_"+name+", which make test-all starts")
	}
	return address
}

// PublicDir returns a directory with a short path that other users can pass through.
func PublicDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "sandseam-test-")
	require.NoError(t, err)
	require.NoError(t, os.Chmod(dir, 0o755))
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	return dir
}

// Command builds "sandseam" or "sandboxd" as make does, and returns its path.
func Command(t testing.TB, name string) string {
	t.Helper()
	module := map[string]string{"sandseam": "tools", "sandboxd": "sandbox-server"}[name]
	program := filepath.Join(PublicDir(t), name)
	cmd := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-o", program, "github.com/sandseam/sandseam/"+module+"/cmd/"+name)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return program
}
