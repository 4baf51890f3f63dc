//go:build linux

package main

import (
	"bufio"
	"bytes"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// start starts cmd, and returns its output once the first line has come.
func start(t *testing.T, cmd *exec.Cmd) (first string, stdout io.Closer) {
	t.Helper()
	pipe, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	first, err = bufio.NewReader(pipe).ReadString('\n')
	require.NoError(t, err)
	return first, pipe
}

func TestBytesPassUntouched(t *testing.T) {
	data := make([]byte, 4<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	var stdout, stderr bytes.Buffer
	cmd := newBackend(t).command("run", "--", "sh", "-c", "cat >f; cat f; cat f >&2")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(data), &stdout, &stderr
	require.NoError(t, cmd.Run())
	require.True(t, bytes.Equal(data, stdout.Bytes()), "stdout")
	require.True(t, bytes.Equal(data, stderr.Bytes()), "stderr")
}

func TestSignalCleansUp(t *testing.T) {
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		b := newBackend(t)
		var stderr strings.Builder
		cmd := b.command("run", "--", "sh", "-c", "echo up; sleep 600")
		cmd.Stderr = &stderr
		start(t, cmd)
		require.NoError(t, cmd.Process.Signal(sig))
		require.Equal(t, 128+int(sig), exitCode(cmd))
		require.Empty(t, stderr.String())
		b.requireEmpty()
	}
}

func TestSignalWhileNobodyReads(t *testing.T) {
	t.Parallel()
	b := newBackend(t)
	cmd := b.command("run", "--", "yes")
	start(t, cmd)
	time.Sleep(200 * time.Millisecond) // for the pipe to fill
	require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
	require.Equal(t, 143, exitCode(cmd))
	b.requireEmpty()
}

func TestSignalWhileSeeding(t *testing.T) {
	b := newBackend(t)
	cmd := b.command("create", "box", "--tar", "-")
	_, err := cmd.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	eventually(t, "box", func() string { return b.ok("ls") })
	require.NoError(t, cmd.Process.Signal(os.Interrupt))
	require.Equal(t, 130, exitCode(cmd))
	b.requireEmpty()
}

func TestClosedPipeEndsTheCommand(t *testing.T) {
	b := newBackend(t)
	cutOff := func(args ...string) {
		var stderr strings.Builder
		cmd := b.command(args...)
		cmd.Stderr = &stderr
		_, stdout := start(t, cmd)
		require.NoError(t, stdout.Close())
		require.Equal(t, 141, exitCode(cmd))
		require.Empty(t, stderr.String())
	}
	cutOff("run", "--", "yes")
	b.requireEmpty()

	b.ok("create", "box")
	cutOff("exec", "box", "--", "yes")
	require.Equal(t, "[]\n", b.ok("ps", "box", "--json"))
}
