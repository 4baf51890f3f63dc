//go:build linux

// Package daemon tests the client against a real sandboxd process.
package daemon

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	remote "github.com/sandseam/sandseam/sandbox-http"
	"github.com/sandseam/sandseam/sandbox/sandboxtest"
	"github.com/sandseam/sandseam/test/internal/need"
)

const (
	token    = "a-token-for-these-tests-only"
	patience = time.Minute
	poll     = 20 * time.Millisecond
	// grace makes a keepalive every two seconds.
	grace = 12 * time.Second

	// programVariable hands the built daemon to the copies of this test that it starts.
	programVariable = "SANDSEAM_TEST_SANDBOXD"
)

func TestMain(m *testing.M) {
	sandboxtest.ServeOwner()
	if os.Getenv(programVariable) == "" {
		dir, err := os.MkdirTemp("", "sandboxd-")
		if err != nil {
			panic(err)
		}
		defer os.RemoveAll(dir)
		os.Setenv(programVariable, filepath.Join(dir, "sandboxd"))
		if err := build(os.Getenv(programVariable), "../../sandbox-server/cmd/sandboxd"); err != nil {
			os.RemoveAll(dir)
			panic(err)
		}
	}
	m.Run()
}

func build(program, dir string, env ...string) error {
	cmd := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-o", program, ".")
	cmd.Dir, cmd.Env = dir, append(append(os.Environ(), "CGO_ENABLED=0"), env...)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building %s: %w\n%s", dir, err, out)
	}
	return nil
}

// A sandboxd is the daemon's process.
type sandboxd struct {
	t         *testing.T
	dir, addr string
	flags     []string
	// ca is set if it serves TLS.
	ca  string
	cmd *exec.Cmd
}

// startDaemon's clean-up destroys what the test kept, and stops the daemon.
func startDaemon(t *testing.T, flags ...string) *sandboxd {
	t.Helper()
	d := &sandboxd{t: t, dir: need.PublicDir(t), addr: "127.0.0.1:0", flags: flags}
	d.start()
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		p := connect(t, remote.Options{URL: d.url(), CA: d.ca})
		left, err := p.List(ctx)
		assert.NoError(t, err)
		var wg sync.WaitGroup
		for _, info := range left {
			wg.Go(func() { assert.NoError(t, p.Destroy(ctx, info.Name)) })
		}
		wg.Wait()
		assert.NoError(t, p.Close())
		assert.NoError(t, d.cmd.Process.Signal(syscall.SIGTERM))
		defer context.AfterFunc(ctx, func() { _ = d.cmd.Process.Kill() })()
		assert.NoError(t, d.cmd.Wait())
		log, err := os.ReadFile(d.dir + "/log")
		assert.NoError(t, err)
		assert.False(t, strings.Contains(string(log), token), "the daemon logged the token")
		if _, panicked, ok := strings.Cut(string(log), "panic"); ok {
			t.Errorf("the daemon logged a panic%.4000s", panicked)
		}
	})
	return d
}

// start takes the same port again after a kill.
func (d *sandboxd) start() {
	d.t.Helper()
	log, err := os.OpenFile(d.dir+"/log", os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	require.NoError(d.t, err)
	defer log.Close()
	_, port, _ := strings.Cut(d.addr, ":")
	d.cmd = exec.Command(os.Getenv(programVariable), append([]string{"--base", d.dir + "/base", "--token", token, "--port", port}, d.flags...)...)
	d.cmd.Env = append(os.Environ(), "DOCKER_CONFIG="+d.dir, "XDG_STATE_HOME="+d.dir, "XDG_CONFIG_HOME="+d.dir)
	d.cmd.Stderr, d.cmd.SysProcAttr = log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	out, err := d.cmd.StdoutPipe()
	require.NoError(d.t, err)
	require.NoError(d.t, d.cmd.Start())
	if _, err := fmt.Fscanf(bufio.NewReader(out), "sandboxd listening on %s\n", &d.addr); err != nil {
		text, _ := os.ReadFile(log.Name())
		d.t.Fatalf("sandboxd did not start: %v\n%s", err, text)
	}
}

func (d *sandboxd) kill() {
	require.NoError(d.t, d.cmd.Process.Kill())
	require.Error(d.t, d.cmd.Wait())
}

func (d *sandboxd) url() string {
	if d.ca != "" {
		return "https://" + d.addr
	}
	return "http://" + d.addr
}

func connect(t *testing.T, opts remote.Options) *sandbox.Provider {
	t.Helper()
	if opts.Token == "" {
		opts.Token = token
	}
	p, err := remote.New(opts)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, p.Close()) })
	return p
}

func create(t *testing.T, p *sandbox.Provider, spec sandbox.Spec) *sandbox.Sandbox {
	t.Helper()
	sb, err := p.Create(t.Context(), spec)
	require.NoError(t, err)
	return sb
}

// output returns that of a script that must succeed.
func output(t *testing.T, sb *sandbox.Sandbox, script string) string {
	t.Helper()
	res, err := sb.Run(t.Context(), sandbox.Cmd{Script: script, Timeout: patience})
	require.NoError(t, err)
	require.Zero(t, res.ExitCode, "%s: %s", script, res.Stderr)
	return string(res.Stdout)
}

func contents(t *testing.T, sb *sandbox.Sandbox, name string) string {
	t.Helper()
	data, err := sb.ReadFile(t.Context(), name)
	require.NoError(t, err)
	return string(data)
}
