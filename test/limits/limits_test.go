//go:build linux

// Package limits gives each interface input that is far past its limits, or
// has no end, while no process may hold more than a little memory.
package limits

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	local "github.com/sandseam/sandseam/sandbox-local"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
	"github.com/sandseam/sandseam/sandbox/seed"
	"github.com/sandseam/sandseam/test/internal/need"
)

const (
	// The guest, the daemon and the command line inherit this cap.
	memoryCap = 384 << 20
	huge      = 1 << 40
	// programs is set in the capped run, and names the built commands.
	programs = "SANDSEAM_TEST_PROGRAMS"
)

// TestLimits runs itself again under the cap, and without the race detector, which needs more.
func TestLimits(t *testing.T) {
	if list := filepath.SplitList(os.Getenv(programs)); len(list) == 2 {
		t.Run("library", library)
		t.Run("command line", func(t *testing.T) { commandLine(t, list[0]) })
		t.Run("daemon", func(t *testing.T) { daemon(t, list[1]) })
		return
	}
	cmd := exec.CommandContext(t.Context(), "go", "test", "-trimpath", "-vet=off", "-count=1", "-exec", fmt.Sprint(need.Program(t, "prlimit"), " --data=", memoryCap))
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", programs+"="+need.Command(t, "sandseam")+":"+need.Command(t, "sandboxd"))
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
}

// bounded turns a refusal that never comes into a failure.
func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

type endless byte

func (e endless) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = byte(e)
	}
	return len(p), nil
}

func sparse(t *testing.T, name string) string {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, nil, 0o644))
	require.NoError(t, os.Truncate(path, huge))
	return path
}

// bomb is an archive whose first file is huge.
func bomb(t *testing.T) io.Reader {
	var head bytes.Buffer
	require.NoError(t, tar.NewWriter(&head).WriteHeader(&tar.Header{Name: "f", Size: huge, Mode: 0o644}))
	return io.MultiReader(&head, endless(0))
}

func second[T any](_ T, err error) error { return err }

func library(t *testing.T) {
	ctx := bounded(t)
	p, err := local.New(local.Options{Dir: need.PublicDir(t)})
	require.NoError(t, err)
	defer p.Close()
	sb, err := p.Create(ctx, sandbox.Spec{})
	require.NoError(t, err)
	require.NoError(t, second(sb.Run(ctx, sandbox.Cmd{Script: fmt.Sprint("truncate -s ", huge, " sparse")})))

	text := strings.Repeat("x", 8<<20)
	create := func(spec sandbox.Spec) error { return second(p.Create(ctx, spec)) }
	secret := func(m sandbox.Mount) sandbox.Spec {
		m.Kind, m.Target = sandbox.MountSecret, "/run/s"
		return sandbox.Spec{Mounts: []sandbox.Mount{m}}
	}
	empty := seed.Options{Into: "empty"} // or the workspace's files could be refused first
	var mounts []sandbox.Mount
	for i := range 257 {
		mounts = append(mounts, sandbox.Mount{Kind: sandbox.MountTmpfs, Target: fmt.Sprint("/m", i)})
	}
	for name, err := range map[string]error{
		"name":           create(sandbox.Spec{Name: text}),
		"labels":         create(sandbox.Spec{Labels: map[string]string{"a": text}}),
		"variables":      create(sandbox.Spec{Env: map[string]string{"A": text}}),
		"mounts":         create(sandbox.Spec{Mounts: mounts}),
		"secret":         create(secret(sandbox.Mount{Data: []byte(text)})),
		"secret's file":  create(secret(sandbox.Mount{Source: sparse(t, "secret")})),
		"script":         second(sb.Run(ctx, sandbox.Cmd{Script: text})),
		"argument":       second(sb.Run(ctx, sandbox.Cmd{Args: []string{"true", text[:200<<10]}})),
		"path":           second(sb.Stat(ctx, text)),
		"ReadFile":       second(sb.ReadFile(ctx, "sparse")),
		"expression":     second(sb.Grep(ctx, text[:65<<10], sandbox.GrepOptions{})),
		"repeats":        second(sb.Grep(ctx, strings.Repeat("[a-z]{1000}", 200), sandbox.GrepOptions{})),
		"context":        second(sb.Grep(ctx, "x", sandbox.GrepOptions{After: 1001})),
		"alternatives":   second(sb.Glob(ctx, strings.Repeat("{a,b}", 40), sandbox.GlobOptions{})),
		"archive":        seed.Tar(ctx, sb, bomb(t), empty),
		"WriteTar":       sb.WriteTar(ctx, "t", bomb(t), tree.Replace),
		"seeded file":    seed.Dir(ctx, sb, filepath.Dir(sparse(t, "f")), seed.DirOptions{Options: empty}),
		"a tree's names": seed.Files(ctx, sb, map[string]seed.File{text: {}}, empty),
	} {
		if assert.Error(t, err, name) {
			assert.True(t, errors.Is(err, fs.ErrInvalid) || errors.Is(err, sandbox.ErrNoCapacity), "%s: %.300v", name, err)
			assert.Less(t, len(err.Error()), 8<<10, "%s: the error repeats the input", name)
		}
	}
	res, err := sb.Run(ctx, sandbox.Cmd{Script: fmt.Sprint("ls -R; head -c ", 2*memoryCap, " /dev/zero >&2")})
	require.NoError(t, err)
	assert.NotContains(t, strings.Fields(string(res.Stdout)), "f")
	assert.Positive(t, res.StderrDropped)
}

func commandLine(t *testing.T, program string) {
	for name, c := range map[string]struct {
		dir   string
		stdin io.Reader
		args  string
	}{
		"config":      {dir: filepath.Dir(sparse(t, "sandseam.toml")), args: "run -- true"},
		"directory":   {dir: filepath.Dir(sparse(t, "f")), args: "run --dir . -- true"},
		"archive":     {stdin: bomb(t), args: "create x --tar -"},
		"MCP message": {stdin: io.MultiReader(strings.NewReader(`{"jsonrpc": "2.0", "method": "`), endless('x')), args: "mcp"},
	} {
		home := need.PublicDir(t)
		cmd := exec.CommandContext(bounded(t), program, strings.Fields(c.args)...)
		cmd.Dir, cmd.Stdin = cmp.Or(c.dir, home), c.stdin
		cmd.Env = []string{"HOME=" + home, "PATH=" + os.Getenv("PATH"), "SANDSEAM_GUEST_DIR=" + os.Getenv("SANDSEAM_GUEST_DIR")}
		out, _ := cmd.CombinedOutput()
		assert.Equal(t, 125, cmd.ProcessState.ExitCode(), "%s: %.500s", name, out)
		t.Logf("%s: %.300s", name, out)
	}
}

func daemon(t *testing.T, program string) {
	const token = "a-token-for-these-tests-only"
	cmd := exec.Command(program, "--base", need.PublicDir(t), "--token", token)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	defer func() { assert.NoError(t, errors.Join(cmd.Process.Signal(syscall.SIGTERM), cmd.Wait())) }()
	var address string
	require.NoError(t, second(fmt.Fscanf(bufio.NewReader(out), "sandboxd listening on %s\n", &address)))

	// The reply comes while the body is still being sent, which net/http's client may report as a broken pipe.
	status := func(route, headers string, body io.Reader) int {
		conn, err := net.Dial("tcp", address)
		require.NoError(t, err)
		defer conn.Close()
		require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
		go func() {
			fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer %s\r\nX-API-Key: %[2]s\r\n%s\r\n\r\n", route, token, headers)
			_, _ = io.Copy(httputil.NewChunkedWriter(conn), body)
			fmt.Fprint(conn, "0\r\n\r\n")
		}()
		resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
		require.NoError(t, err, route)
		defer resp.Body.Close()
		return resp.StatusCode
	}
	const chunked = "Transfer-Encoding: chunked"
	require.Less(t, status("POST /v1/sandboxes", chunked, strings.NewReader(`{"name": "s"}`)), 300)
	for _, route := range []string{"/v1/sandboxes", "/v1/sandboxes/s/exec", "/plain/put", "/sandboxes"} {
		assert.Equal(t, 413, status("POST "+route, chunked, io.MultiReader(strings.NewReader(`{"name": "`), endless('x'))), route)
	}
	assert.Equal(t, 413, status("PUT /v1/sandboxes/s/files?path=f", fmt.Sprint("Content-Length: ", huge), endless(0)))
	assert.Equal(t, 400, status("POST /v1/sandboxes/s/seed", chunked+"\r\nContent-Type: application/x-tar", bomb(t)))
	assert.Equal(t, 431, status("GET /healthz", "X: "+strings.Repeat("x", 8<<20), endless(0)))
	assert.Equal(t, 200, status("POST /v1/sandboxes/s/exec", chunked, strings.NewReader(`{"script": "true"}`)))
}
