//go:build linux

package soak

import (
	"bufio"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	_ "github.com/sandseam/sandseam/sandbox-docker"
	_ "github.com/sandseam/sandseam/sandbox-http"
	_ "github.com/sandseam/sandseam/sandbox-k8s"
	_ "github.com/sandseam/sandseam/sandbox-local"
	_ "github.com/sandseam/sandseam/sandbox-lxd"
	_ "github.com/sandseam/sandseam/sandbox-ssh"
	"github.com/sandseam/sandseam/test/internal/need"
	"github.com/sandseam/sandseam/test/internal/relay"
)

const (
	token = "a-token-for-these-tests-only"
	// grace is short, since a killed client's sandbox lasts that long.
	grace = "grace=10s"
)

// A bed is a backend, and the ways to break it.
type bed struct {
	url string
	// keeper is whether each guest has one.
	keeper bool
	relay  *relay.Relay
	// crash kills the server with SIGKILL, and returns once it is back.
	crash func() error
	// leaks checks the server when all is over.
	leaks func(*testing.T)
}

var backends = []struct {
	name    string
	prepare func(*testing.T) *bed
}{
	{"local", func(t *testing.T) *bed { return &bed{url: "local:?dir=" + need.PublicDir(t), keeper: true} }},
	{"docker", dockerByTCP},
	{"podman", podmanBySocket},
	{"ssh", openSSH},
	{"lxd", func(t *testing.T) *bed { return instances(t, "lxd") }},
	{"incus", func(t *testing.T) *bed { return instances(t, "incus") }},
	{"k8s", cluster},
	{"http", daemon},
}

func script(args ...string) func() error {
	return func() error {
		if out, err := exec.Command(args[0], args[1:]...).CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w: %s", args, err, out)
		}
		return nil
	}
}

func engine(host, socket string) *bed {
	return &bed{
		url:   "docker:?image=sbx/busybox&pull=never&" + grace + "&host=" + host,
		crash: script(filepath.Join(filepath.Dir(socket), "rig"), "restart", "KILL"),
	}
}

func dockerByTCP(t *testing.T) *bed {
	socket := strings.TrimPrefix(need.Server(t, "DOCKER"), "unix://")
	r := relay.Start(t, "tcp", "unix", socket)
	b := engine("tcp://"+r.Addr, socket)
	b.relay = r
	return b
}

func podmanBySocket(t *testing.T) *bed {
	host := need.Server(t, "PODMAN")
	return engine(host, strings.TrimPrefix(host, "unix://"))
}

func openSSH(t *testing.T) *bed {
	u, err := url.Parse(need.Server(t, "SSH"))
	require.NoError(t, err)
	r, query := relay.Start(t, "tcp", "tcp", u.Host), u.Query()
	known, err := os.ReadFile(query.Get("known_hosts"))
	require.NoError(t, err)
	_, port, _ := net.SplitHostPort(r.Addr)
	query.Set("known_hosts", filepath.Join(t.TempDir(), "known_hosts"))
	require.NoError(t, os.WriteFile(query.Get("known_hosts"), []byte(strings.Replace(string(known), ":"+u.Port(), ":"+port, 1)), 0o600))
	u.Host, u.RawQuery = r.Addr, query.Encode()+"&"+grace
	return &bed{url: u.String(), keeper: true, relay: r, crash: script("../rig/sshd.sh", "restart")}
}

func instances(t *testing.T, kind string) *bed {
	dir := need.Server(t, strings.ToUpper(kind))
	r := relay.Start(t, "unix", "unix", dir+"/unix.socket")
	return &bed{url: kind + ":?image=busybox&" + grace + "&socket=" + r.Addr, relay: r, crash: script(dir+"/rig", "restart")}
}

func cluster(t *testing.T) *bed {
	u, err := url.Parse(need.Server(t, "K8S"))
	require.NoError(t, err)
	query := u.Query()
	config, err := os.ReadFile(query.Get("kubeconfig"))
	require.NoError(t, err)
	address := regexp.MustCompile(`127\.0\.0\.1:\d+`)
	r := relay.Start(t, "tcp", "tcp", string(address.Find(config)))
	query.Set("kubeconfig", filepath.Join(t.TempDir(), "kubeconfig"))
	require.NoError(t, os.WriteFile(query.Get("kubeconfig"), address.ReplaceAll(config, []byte(r.Addr)), 0o600))
	return &bed{url: "k8s:?image=localhost/sbx/busybox:1&" + grace + "&" + query.Encode(), relay: r}
}

func daemon(t *testing.T) *bed {
	dir, address := need.PublicDir(t), "127.0.0.1:0"
	program := need.Command(t, "sandboxd")
	var cmd *exec.Cmd
	var idle int
	start := func() error {
		_, port, _ := net.SplitHostPort(address)
		cmd = exec.Command(program, "--base", dir, "--token", token, "--port", port)
		cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		out, err := cmd.StdoutPipe()
		if err == nil {
			err = cmd.Start()
		}
		if err == nil {
			_, err = fmt.Fscanf(bufio.NewReader(out), "sandboxd listening on %s\n", &address)
			idle = len(descriptors(strconv.Itoa(cmd.Process.Pid)))
		}
		return err
	}
	kill := func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	require.NoError(t, start())
	t.Cleanup(kill)
	r := relay.Start(t, "tcp", "tcp", address)
	return &bed{
		url: "http://" + r.Addr + "?" + grace, keeper: true, relay: r,
		crash: func() error { kill(); return start() },
		leaks: func(t *testing.T) {
			r.Cut() // the client's idle connections
			assert.EventuallyWithT(t, func(t *assert.CollectT) {
				open := descriptors(strconv.Itoa(cmd.Process.Pid))
				assert.LessOrEqual(t, len(open), idle, open)
			}, patience, poll, "the daemon leaked descriptors")
		},
	}
}
