//go:build linux

package ssh

import (
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/sandboxtest"
)

const (
	patience = time.Minute
	poll     = 10 * time.Millisecond
)

// TestMain keeps every test from this machine's own configuration, keys and agent.
func TestMain(m *testing.M) {
	systemDir = func() string { return filepath.Join(os.Getenv("HOME"), "system") }
	if len(os.Args) == 3 && os.Args[1] == "-proxy" {
		pipeTo(os.Args[2])
	}
	sandboxtest.ServeOwner()
	home, err := os.MkdirTemp("", "sandseam-home-")
	if err != nil {
		panic(err)
	}
	for name, value := range map[string]string{"HOME": home, "SSH_AUTH_SOCK": "", "SSH_ASKPASS": "", "SSH_ASKPASS_REQUIRE": "", "SHELL": "/bin/sh"} {
		os.Setenv(name, value)
	}
	goleak.VerifyTestMain(m, goleak.Cleanup(func(status int) {
		os.RemoveAll(home)
		os.Exit(status)
	}))
}

// A rig is the OpenSSH server of test/rig/sshd.sh.
type rig struct {
	dir  string
	opts Options
}

func server(t *testing.T) *rig {
	t.Helper()
	address, dir := os.Getenv("SANDSEAM_TEST_SSH"), os.Getenv("SANDSEAM_TEST_SSH_DIR")
	if address == "" || dir == "" {
		const why = "this test needs an SSH server: make test-all starts one"
		if os.Getenv("SANDSEAM_TEST_ALL") == "1" {
			t.Fatal(why)
		}
		t.Skip(why)
	}
	u, err := url.Parse(address)
	require.NoError(t, err)
	opts, err := parseURL(u)
	require.NoError(t, err)
	return &rig{dir: dir, opts: opts}
}

func (r *rig) addr() string            { return net.JoinHostPort(r.opts.Host, strconv.Itoa(r.opts.Port)) }
func (r *rig) file(name string) string { return filepath.Join(r.dir, name) }
func (r *rig) home(user string) string { return filepath.Join(r.dir, "home", user) }

// public returns one of the rig's public keys, as known_hosts has it.
func (r *rig) public(t *testing.T, name string) string {
	return strings.TrimSpace(read(t, r.file(name+".pub")))
}

func (r *rig) uid(t *testing.T, user string) int {
	info, err := os.Stat(r.home(user))
	require.NoError(t, err)
	return int(info.Sys().(*syscall.Stat_t).Uid)
}

func (r *rig) as(user string) Options {
	opts := r.opts
	opts.User = user
	return opts
}

// do runs a verb of the rig's script.
func (r *rig) do(t *testing.T, args ...string) string {
	t.Helper()
	cmd := exec.Command("../test/rig/sshd.sh", args...)
	cmd.Env = append(os.Environ(), "SBX_STATE="+filepath.Dir(r.dir), "SBX_SSH_PORT="+strconv.Itoa(r.opts.Port))
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return string(out)
}

// behind returns the options for reaching the rig through a new relay.
func (r *rig) behind(t *testing.T, opts Options) (Options, *relay) {
	via := newRelay(t, r.addr())
	opts.Port, opts.KnownHosts = via.port(), write(t, t.TempDir()+"/known_hosts", "* "+r.public(t, "host_ed25519"))
	return opts, via
}

// newHome gives the test a home of its own, and returns its .ssh.
func newHome(t *testing.T) string {
	t.Setenv("HOME", t.TempDir())
	return os.Getenv("HOME") + "/.ssh"
}

// openDir returns a directory in which any user can make files.
func openDir(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "sandseam-test-")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	require.NoError(t, os.Chmod(dir, 0o777|os.ModeSticky))
	return dir
}

func read(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(name)
	require.NoError(t, err)
	return string(data)
}

func write(t *testing.T, name, text string) string {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o755))
	require.NoError(t, os.WriteFile(name, []byte(text), 0o644))
	return name
}

func provider(t *testing.T, opts Options) *sandbox.Provider {
	t.Helper()
	p, err := New(opts)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, p.Close()) })
	return p
}

// try logs in and runs the guest once.
func try(t *testing.T, opts Options) error {
	t.Helper()
	p := provider(t, opts)
	defer p.Close()
	_, err := p.List(t.Context())
	return err
}

// fails checks that err is one line, of that class, that matches pattern.
func fails(t *testing.T, err, class error, pattern string) {
	t.Helper()
	if assert.ErrorIs(t, err, class) {
		assert.Regexp(t, pattern, err.Error())
		assert.NotContains(t, err.Error(), "\n")
		assert.NotErrorIs(t, err, os.ErrNotExist, "that would mean a missing sandbox")
	}
}

func create(t *testing.T, p *sandbox.Provider, spec sandbox.Spec) *sandbox.Sandbox {
	t.Helper()
	sb, err := p.Create(t.Context(), spec)
	require.NoError(t, err)
	return sb
}

func output(t *testing.T, sb *sandbox.Sandbox, script string) string {
	t.Helper()
	res, err := sb.Run(t.Context(), sandbox.Cmd{Script: script, Timeout: patience})
	require.NoError(t, err)
	require.Zero(t, res.ExitCode, "%s: %s", script, res.Stderr)
	return string(res.Stdout)
}

// listen serves each connection to a port of the loopback until the test ends.
func listen(t *testing.T, serve func(net.Conn)) net.Listener {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	accept(t, l, serve)
	return l
}

func accept(t *testing.T, l net.Listener, serve func(net.Conn)) {
	var conns []net.Conn
	var accepting, serving sync.WaitGroup
	accepting.Go(func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			conns = append(conns, conn)
			serving.Go(func() { serve(conn) })
		}
	})
	t.Cleanup(func() {
		l.Close()
		accepting.Wait()
		for _, conn := range conns {
			conn.Close()
		}
		serving.Wait()
	})
}

func closedPort(t *testing.T) int {
	l := listen(t, func(net.Conn) {})
	l.Close()
	return portOf(l)
}

func portOf(l net.Listener) int { return l.Addr().(*net.TCPAddr).Port }
