//go:build linux

// Package deploy tests the files in deploy/ on a real Docker.
package deploy

import (
	"context"
	"crypto/rand"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	top      = "../.."
	debian   = "sbx/debian"
	patience = 2 * time.Minute
	poll     = 50 * time.Millisecond
)

// lacks skips a test for want of something, unless every test must run.
func lacks(t *testing.T, what string) {
	t.Helper()
	if os.Getenv("SANDSEAM_TEST_ALL") == "1" {
		t.Fatal("this test needs " + what)
	}
	t.Skip("this test needs " + what)
}

func needProgram(t *testing.T, name string) {
	t.Helper()
	if _, err := exec.LookPath(name); err != nil {
		lacks(t, name)
	}
}

func unique() string { return "deploy-" + strings.ToLower(rand.Text()[:12]) }

// output returns the standard output of a command that must succeed.
func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "%s\n%s%s", cmd, out, &stderr)
	return strings.TrimSpace(string(out))
}

// An engine is the Docker that test/rig starts.
type engine struct {
	env []string
	// relay is a container on the engine's own network, which the test is not on.
	relay string
}

func newEngine(t *testing.T) *engine {
	host := os.Getenv("SANDSEAM_TEST_DOCKER")
	if host == "" {
		lacks(t, "Docker: make test-all starts it")
	}
	needProgram(t, "docker")
	// Nothing of the user's own engine, logins or proxies is passed on.
	e := &engine{env: []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "DOCKER_HOST=" + host, "DOCKER_BUILDKIT=0"}}
	e.relay = e.start(t, "--network", "host", debian, "sleep", "infinity")
	return e
}

func (e *engine) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Env = append(cmd.Env, e.env...)
	return cmd
}

func (e *engine) docker(t *testing.T, args ...string) string {
	t.Helper()
	return output(t, e.command("docker", args...))
}

func (e *engine) afterwards(t *testing.T, args ...string) {
	t.Cleanup(func() {
		out, err := e.command("docker", args...).CombinedOutput()
		assert.NoError(t, err, "%s", out)
	})
}

// start runs a container until the test ends.
func (e *engine) start(t *testing.T, args ...string) string {
	t.Helper()
	id := e.docker(t, append([]string{"run", "--detach"}, args...)...)
	e.afterwards(t, "rm", "--force", "--volumes", id)
	return id
}

func (e *engine) inspect(t *testing.T, name, template string) string {
	t.Helper()
	return e.docker(t, "inspect", "--format", template, name)
}

func (e *engine) logs(container string) string {
	out, _ := e.command("docker", "logs", container).CombinedOutput() // a failure is in the text
	return string(out)
}

// dial connects from the engine's machine.
func (e *engine) dial(_ context.Context, _, address string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	cmd := e.command("docker", "exec", "--interactive", e.relay, "busybox", "nc", host, port)
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	near, far := net.Pipe()
	cmd.Stdout = far
	go func() {
		defer stdin.Close()
		_, _ = io.Copy(stdin, far)
	}()
	go func() {
		defer far.Close()
		_ = cmd.Run() // shows as a closed connection
	}()
	return near, nil
}

// tokenFile lets everyone read the file, so only a sandbox's walls can keep it secret.
func tokenFile(t *testing.T, token string) string {
	name := filepath.Join(t.TempDir(), "token")
	require.NoError(t, os.WriteFile(name, []byte(token+"\n"), 0o600))
	require.NoError(t, os.Chmod(name, 0o444))
	return name
}
