//go:build linux

package daemon

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	remote "github.com/sandseam/sandseam/sandbox-http"
	"github.com/sandseam/sandseam/sandbox/sandboxtest"
	"github.com/sandseam/sandseam/test/internal/need"
)

// permissive lets the suite ask for all that the backend can do.
var permissive = []string{"--allow-mount", "*:rw", "--allow-image", "*", "--allow-network", "--allow-isolation", "landlock", "--allow-isolation", "none", "--allow-isolation", "container"}

// suite is the conformance suite through a sandboxd over local, which url leads to.
func suite(d *sandboxd, url string) sandboxtest.Config {
	return sandboxtest.Config{
		NewProvider: func(t *testing.T) *sandbox.Provider { return connect(t, remote.Options{URL: url, Grace: grace}) },
		SameMachine: true,
		NoPull:      true,
		Patience:    3 * patience, // four suites share the machine
		Reboot:      d.powerCut,
		Owner:       &sandboxtest.Owner{URL: url + "?grace=" + grace.String(), Env: []string{"SANDSEAM_TOKEN=" + token}, Grace: grace},
		Enforced:    []sandboxtest.Request{sandboxtest.RequestNetwork, sandboxtest.RequestNoNetwork, sandboxtest.RequestUser, sandboxtest.RequestWorkspace},
	}
}

var variants = map[string]func(t *testing.T) sandboxtest.Config{
	"local": func(t *testing.T) sandboxtest.Config {
		d := startDaemon(t, permissive...)
		return suite(d, d.url())
	},
	"docker": func(t *testing.T) sandboxtest.Config {
		host := os.Getenv("SANDSEAM_TEST_DOCKER")
		if host == "" {
			need.Lacks(t, "Docker: make test-all starts it")
		}
		// The rig's restart, which other packages' tests call, waits for this lock.
		if rig, err := os.Open(filepath.Join(filepath.Dir(strings.TrimPrefix(host, "unix://")), "rig")); err == nil {
			t.Cleanup(func() { rig.Close() })
			require.NoError(t, syscall.Flock(int(rig.Fd()), syscall.LOCK_SH))
		}
		d := startDaemon(t, append([]string{"--backend", "docker:?pull=never&image=sbx/debian&host=" + host}, permissive...)...)
		cfg := suite(d, d.url())
		cfg.Enforced = append(cfg.Enforced, sandboxtest.RequestMemory, sandboxtest.RequestCPUs, sandboxtest.RequestProcesses)
		cfg.Images = sandboxtest.Images{BusyBox: "sbx/busybox", NoShell: "sbx/noshell", NoShellArgs: []string{"/true"}, Path: "sbx/path", User: "sbx/user"}
		return cfg
	},
	"nginx": func(t *testing.T) sandboxtest.Config {
		d := startDaemon(t, permissive...)
		return suite(d, startNginx(t, d, documentedProxy(t)))
	},
	"faults": func(t *testing.T) sandboxtest.Config {
		d := startDaemon(t, permissive...)
		return faulty(d, d.url())
	},
	// Each request and each redial goes to the other replica.
	"replicas": func(t *testing.T) sandboxtest.Config {
		f := startFleet(t, localSite, append([]string{"--pool", "1"}, permissive...)...)
		cfg := faulty(f.replicas[0], f.url)
		cfg.Reboot = nil
		return cfg
	},
}

// faulty is suite through a proxy that spoils requests and cuts connections.
func faulty(d *sandboxd, url string) sandboxtest.Config {
	cfg := suite(d, url)
	var proxies sync.Map
	cfg.NewProvider = func(t *testing.T) *sandbox.Provider {
		via := startProxy(t, url, randomFaults(t.Name()))
		p := connect(t, remote.Options{URL: via.url, Grace: grace})
		proxies.Store(p, via)
		return p
	}
	cfg.Cut = func(_ *testing.T, p *sandbox.Provider, _ *sandbox.Sandbox) {
		via, _ := proxies.Load(p)
		via.(*proxy).cut()
	}
	return cfg
}

const variantVariable = "SANDSEAM_TEST_VARIANT"

// TestConformance gives each variant a process, as some cases measure their own.
// To pick cases, name one variant in SANDSEAM_TEST_VARIANT: it then runs here.
func TestConformance(t *testing.T) {
	if name := os.Getenv(variantVariable); name != "" {
		sandboxtest.Run(t, variants[name](t))
		return
	}
	t.Parallel()
	var wg sync.WaitGroup
	for name := range variants {
		wg.Go(func() {
			t.Run(name, func(t *testing.T) {
				cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.v", "-test.run=^TestConformance$")
				cmd.Env, cmd.SysProcAttr = append(os.Environ(), variantVariable+"="+name), &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
				out, err := cmd.CombinedOutput()
				var report strings.Builder
				for line := range strings.Lines(string(out)) {
					if !strings.HasPrefix(line, "=== ") && !strings.Contains(line, "--- PASS") {
						report.WriteString(line)
					}
				}
				if bytes.Contains(out, []byte("--- SKIP: TestConformance ")) {
					t.Skip(report.String())
				}
				passed := bytes.Count(out, []byte("--- PASS: TestConformance/"))
				t.Logf("%d cases passed\n%s", passed, &report)
				require.NoError(t, err)
				require.NotZero(t, passed)
			})
		})
	}
	wg.Wait()
}

// parent returns 0 for a process that has wholly ended.
func parent(pid int) int {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	const state, ppid, threads = 0, 1, 17
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= threads || fields[state] == "Z" && fields[threads] == "1" {
		return 0
	}
	n, _ := strconv.Atoi(fields[ppid])
	return n
}

func commandLine(pid int) string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	return string(text)
}

// powerCut kills the guest of sb, which is PID 1 there, and its keeper if it has
// one. It finds them by way of a command that it starts.
func (d *sandboxd) powerCut(t *testing.T, sb *sandbox.Sandbox) {
	marker := rand.Text()
	_, err := sb.Start(t.Context(), sandbox.Cmd{Args: []string{"bash", "-c", "read", marker}, Detach: true, OpenStdin: true})
	require.NoError(t, err)
	guest := 0
	require.Eventually(t, func() bool {
		all, _ := filepath.Glob("/proc/[0-9]*")
		for _, dir := range all {
			if pid, _ := strconv.Atoi(filepath.Base(dir)); strings.Contains(commandLine(pid), marker) {
				guest = parent(pid)
			}
		}
		return guest > 1
	}, patience, poll)
	pids := []int{guest}
	if keeper := parent(guest); strings.Contains(commandLine(keeper), "keeper") {
		pids = []int{keeper, guest}
	}
	for _, pid := range pids {
		_ = syscall.Kill(pid, syscall.SIGKILL) // the guest may die with its keeper first
	}
	p := connect(t, remote.Options{URL: d.url()})
	require.Eventually(t, func() bool {
		list, err := p.List(t.Context())
		for _, info := range list {
			if info.Name == sb.Name() && info.State != sandbox.StateStopped {
				return false
			}
		}
		return err == nil && parent(pids[0]) == 0 && parent(guest) == 0
	}, patience, poll)
}

// documentedProxy returns the manual's location block, with a short timeout.
func documentedProxy(t *testing.T) string {
	page, err := os.ReadFile("../../docs/http.md")
	require.NoError(t, err)
	_, block, found := strings.Cut(string(page), "```nginx\n")
	block, _, _ = strings.Cut(block, "```")
	require.True(t, found)
	require.Contains(t, block, "proxy_read_timeout 60s;")
	return strings.Replace(block, "60s", nginxTimeout, 1)
}

const nginxTimeout = "6s"

// startNginx serves a location block that passes to 127.0.0.1:8080, which stands for d.
func startNginx(t *testing.T, d *sandboxd, location string) string {
	program, err := exec.LookPath("nginx")
	if err != nil {
		if program, err = exec.LookPath("/usr/sbin/nginx"); err != nil {
			need.Lacks(t, "nginx")
		}
	}
	// It takes over a listener named in NGINX, so no other program can get the port first.
	ln, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer ln.Close()
	socket, err := ln.File()
	require.NoError(t, err)
	defer socket.Close()
	dir := need.PublicDir(t)
	config := fmt.Sprintf(`daemon off; error_log stderr; pid nginx.pid; events { worker_connections 1024; }
http {
	access_log off;
	client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
	server { listen %s; %s }
}`, ln.Addr(), strings.ReplaceAll(location, "127.0.0.1:8080", d.addr))
	require.NoError(t, os.WriteFile(dir+"/nginx.conf", []byte(config), 0o644))
	cmd := exec.Command(program, "-p", dir, "-c", "nginx.conf", "-e", "stderr")
	var log bytes.Buffer
	cmd.Env, cmd.ExtraFiles, cmd.Stderr = []string{"NGINX=3;"}, []*os.File{socket}, &log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	require.NoError(t, cmd.Start())
	// Handing a file over makes it blocking, and nginx leaves an inherited one as it is.
	require.NoError(t, syscall.SetNonblock(int(socket.Fd()), true))
	t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		_ = cmd.Wait()
		if t.Failed() {
			t.Logf("nginx: %.4000s", &log)
		}
	})
	socket.Close()
	ln.Close()
	url := "http://" + ln.Addr().String()
	resp, err := http.Get(url + "/healthz")
	require.NoError(t, err)
	resp.Body.Close()
	require.Contains(t, resp.Header.Get("Server"), "nginx")
	return url
}
