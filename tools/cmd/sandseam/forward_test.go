//go:build linux

package main

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// serve is what the test binary does in a sandbox, on port 3000.
func serve(role string) error {
	listener, err := net.Listen("tcp", "127.0.0.1:3000")
	if err != nil {
		return err
	}
	fmt.Println("listening")
	if role == "http" {
		return http.Serve(listener, http.FileServer(http.Dir(".")))
	}
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		n, err := io.Copy(io.Discard, conn)
		fmt.Fprint(conn, n, err)
		conn.Close()
	}
}

func (b backend) startServer(role string) {
	self, err := os.Executable()
	require.NoError(b, err)
	b.ok("create", "box", "--mount", self+":/server")
	b.ok("exec", "box", "--detach", "--name", "server", "-e", "SERVE="+role, "--", "/server")
	eventually(b.T, "listening", func() string { return b.ok("logs", "box", "server") })
}

func TestForwardHTTP(t *testing.T) {
	b := newBackend(t)
	b.startServer("http")
	b.ok("exec", "box", "--", "sh", "-c", "seq 500000 >numbers")
	want := b.ok("cp", "box:numbers", "-")

	cmd := b.command("forward", "box", "0:3000")
	banner, _ := start(t, cmd)
	addr := strings.Fields(banner)[1]
	host, port, _ := net.SplitHostPort(addr)
	require.Equal(t, "127.0.0.1", host)

	client := &http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			resp, err := client.Get("http://" + addr + "/numbers")
			if assert.NoError(t, err) {
				defer resp.Body.Close()
				got, err := io.ReadAll(resp.Body)
				assert.NoError(t, err)
				assert.True(t, want == string(got), "the body differs")
			}
		})
	}
	wg.Wait()

	said, _ := b.command("forward", "box", port+":3000").CombinedOutput()
	require.Regexp(t, "in use.*HOSTPORT:3000", string(said))

	require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
	require.Equal(t, 143, exitCode(cmd))
}

func TestForwardHalfCloseAndLoss(t *testing.T) {
	b := newBackend(t)
	b.startServer("count")
	var stderr bytes.Buffer
	cmd := b.command("forward", "box", "0:3000")
	cmd.Stderr = &stderr
	banner, _ := start(t, cmd)
	send := func(size int) string {
		conn, err := net.Dial("tcp", strings.Fields(banner)[1])
		require.NoError(t, err)
		defer conn.Close()
		require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
		_, _ = conn.Write(make([]byte, size)) // the answer tells what came of it
		_ = conn.(*net.TCPConn).CloseWrite()
		answer, _ := io.ReadAll(conn)
		return string(answer)
	}
	require.Equal(t, "5000000 <nil>", send(5_000_000))

	// It outlasts its server, but not its sandbox.
	b.ok("kill", "box", "server")
	require.Empty(t, send(1))
	b.ok("rm", "box")
	require.Empty(t, send(1))
	require.Equal(t, 125, exitCode(cmd))
	require.Contains(t, stderr.String(), "3000")
}
