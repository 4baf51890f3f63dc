//go:build linux

package main

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	replay "github.com/sandseam/sandseam/sandbox-mock"
)

// recordAndReplay runs the agent on a backend, and then on its recording alone.
func recordAndReplay(t *testing.T, url string) {
	ctx, file := t.Context(), filepath.Join(t.TempDir(), "agent.replay")
	var live, replayed strings.Builder

	backend, err := sandbox.OpenProvider(ctx, url)
	require.NoError(t, err)
	rec := replay.Record(backend, replay.Options{})
	defer rec.Close()
	require.NoError(t, fix(ctx, rec.Provider, scripted, &live))
	require.NoError(t, rec.Save(ctx, file))

	player, err := replay.Load(file, replay.Options{})
	require.NoError(t, err)
	assert.NoError(t, fix(ctx, player.Provider, scripted, &replayed))
	assert.NoError(t, player.Close())
	assert.Equal(t, live.String(), replayed.String())
}

func lacks(t *testing.T, what string) {
	t.Helper()
	if os.Getenv("SANDSEAM_TEST_ALL") == "1" {
		t.Fatal("this test needs " + what)
	}
	t.Skip("this test needs " + what)
}

// localURL skips where the system forbids the local backend's namespaces.
func localURL(t *testing.T) string {
	url := "local:?dir=" + t.TempDir()
	p, err := sandbox.OpenProvider(t.Context(), url)
	require.NoError(t, err)
	defer p.Close()
	if _, err = p.Create(t.Context(), sandbox.Spec{}); errors.Is(err, errors.ErrUnsupported) {
		lacks(t, "the local backend: "+err.Error())
	}
	require.NoError(t, err)
	return url
}

func TestOnLocal(t *testing.T) { recordAndReplay(t, localURL(t)) }

func TestOnServers(t *testing.T) {
	for server, url := range map[string]string{
		"DOCKER": "docker:?image=sbx/debian&pull=never&host=%s",
		"PODMAN": "docker:?image=sbx/debian&pull=never&host=%s",
		"SSH":    "%s",
		"LXD":    "lxd:?image=busybox&socket=%s/unix.socket",
		"INCUS":  "incus:?image=busybox&socket=%s/unix.socket",
	} {
		t.Run(strings.ToLower(server), func(t *testing.T) {
			address := os.Getenv("SANDSEAM_TEST_" + server)
			if address == "" {
				lacks(t, "the server at SANDSEAM_TEST_"+server+", which make test-all starts")
			}
			recordAndReplay(t, fmt.Sprintf(url, address))
		})
	}
}

func TestThroughTheDaemon(t *testing.T) {
	backend, dir, token := localURL(t), t.TempDir(), rand.Text()
	program := filepath.Join(dir, "sandboxd")
	build := exec.Command("go", "build", "-C", "../../sandbox-server/cmd/sandboxd", "-trimpath", "-buildvcs=false", "-o", program)
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	said, err := build.CombinedOutput()
	require.NoError(t, err, "%s", said)

	daemon := exec.Command(program, "--base", filepath.Join(dir, "base"), "--token", token, "--backend", backend)
	daemon.Stderr, daemon.SysProcAttr = t.Output(), &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	out, err := daemon.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, daemon.Start())
	defer func() {
		assert.NoError(t, daemon.Process.Signal(syscall.SIGTERM))
		assert.NoError(t, daemon.Wait())
	}()
	var address string
	_, err = fmt.Fscanf(bufio.NewReader(out), "sandboxd listening on %s\n", &address)
	require.NoError(t, err)

	t.Setenv("SANDSEAM_TOKEN", token)
	recordAndReplay(t, "http://"+address)
}
