package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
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
	server "github.com/sandseam/sandseam/sandbox-server"
)

const (
	token        = "a-token-for-tests"
	roleVariable = "SANDSEAM_TEST_BE_SANDBOXD"
	patience     = time.Minute
)

func TestMain(m *testing.M) {
	if os.Getenv(roleVariable) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

func command(t *testing.T, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, os.Args[0], args...)
	cmd.Env = append(os.Environ(), roleVariable+"=1", "SANDSEAM_TOKEN="+token, "GORACE=atexit_sleep_ms=0")
	return cmd
}

// newBase returns a directory whose sandboxes are destroyed with the test.
func newBase(t *testing.T) string {
	base := t.TempDir()
	p, err := local.New(local.Options{Dir: base})
	require.NoError(t, err)
	t.Cleanup(func() {
		list, err := p.List(context.Background())
		assert.NoError(t, err)
		for _, info := range list {
			assert.NoError(t, p.Destroy(context.Background(), info.Name))
		}
		assert.NoError(t, p.Close())
	})
	sb, err := p.Create(t.Context(), sandbox.Spec{})
	if err != nil && os.Getenv("SANDSEAM_TEST_ALL") != "1" {
		t.Skipf("this test needs the local backend: %v", err)
	}
	require.NoError(t, err)
	require.NoError(t, sb.Close())
	return base
}

type daemon struct {
	*exec.Cmd
	t      *testing.T
	url    string
	client *http.Client
	log    bytes.Buffer
}

func start(t *testing.T, args ...string) *daemon {
	d := &daemon{Cmd: command(t, args...), t: t, client: &http.Client{Timeout: patience}}
	d.Stderr = &d.log
	stdout, err := d.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, d.Start())
	t.Cleanup(func() {
		if d.ProcessState == nil {
			d.stop()
		}
	})
	line, _ := bufio.NewReader(stdout).ReadString('\n')
	require.Regexp(t, `^sandboxd listening on 127\.0\.0\.1:\d+\n$`, line)
	d.url = "http://" + strings.Fields(line)[3]
	return d
}

func (d *daemon) stop() {
	assert.NoError(d.t, d.Process.Signal(syscall.SIGTERM))
	assert.NoError(d.t, d.Wait(), d.log.String())
	assert.NotContains(d.t, d.log.String(), token)
}

func (d *daemon) send(target, body string) *http.Response {
	method, path, _ := strings.Cut(target, " ")
	req, err := http.NewRequest(method, d.url+path, strings.NewReader(body))
	require.NoError(d.t, err)
	req.Header.Set("x-rhema-token", token)
	resp, err := d.client.Do(req)
	require.NoError(d.t, err)
	return resp
}

func (d *daemon) do(status int, target, body string) string {
	d.t.Helper()
	resp := d.send(target, body)
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	require.NoError(d.t, err)
	require.Equal(d.t, status, resp.StatusCode, string(data))
	return string(data)
}

func TestItRefusesToStartUnsafely(t *testing.T) {
	base := "--base=" + t.TempDir()
	for want, args := range map[string][]string{
		"no default token":    {base},
		"either --token":      {base, "--token", token, "--token-file", "f"},
		"with --base":         {"--token", token},
		"holds no token":      {base, "--token-file", os.DevNull},
		"cannot read":         {base, "--token-file", token},
		"not a flag":          {base, "--token", "", token},
		"--insecure-http":     {base, "--token", token, "--host", "0.0.0.0"},
		"or --insecure-http":  {base, "--token", token, "--host", ""},
		"go together":         {base, "--token", token, "--tls-key", "f"},
		"--max-body must":     {base, "--token", token, "--max-body", "0"},
		"--idle-timeout must": {base, "--token", token, "--idle-timeout", "0"},
		"unknown backend":     {base, "--token", token, "--backend", "jail:"},
		"every tenant in it":  {base, "--token", token, "--backend", "docker:?container=x"},
	} {
		out, err := command(t, args...).CombinedOutput()
		require.Error(t, err, want)
		assert.Contains(t, string(out), want)
		assert.NotContains(t, string(out), token)
	}
}

func TestFlagsBecomeThePolicy(t *testing.T) {
	cfg, err := parseFlags(strings.Fields(`--base /b --token t --backend local:?isolation=landlock --memory 1g --allow-image go=/go.tar
		--allow-image a/* --allow-mount /ro --allow-mount /rw:rw --allow-git-host git.test`), io.Discard)
	require.NoError(t, err)
	assert.Equal(t, server.Policy{
		Images: []string{"a/*"}, NamedImages: map[string]string{"go": "/go.tar"}, Mounts: []server.HostPath{{Path: "/ro"}, {Path: "/rw", Writable: true}},
		Isolation: []sandbox.Isolation{"landlock"}, Limits: sandbox.Limits{Memory: 1 << 30},
	}, cfg.Policy)
	assert.Equal(t, []string{"git.test"}, cfg.Git.Hosts)
	assert.Equal(t, "local:?dir=%2Fb&isolation=landlock", cfg.backend)
	assert.Empty(t, cfg.Realm)

	cfg, err = parseFlags(strings.Fields(`--base /b --token t --backend docker:`), io.Discard)
	require.NoError(t, err)
	assert.Equal(t, "/b", cfg.Realm)
}

func TestKeptSandboxesSurviveKill9(t *testing.T) {
	base := newBase(t)
	args := []string{"--base", base, "--token", token, "--max-sandboxes", "3", "--audit-log", base + "/audit"}
	d := start(t, args...)
	line, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", d.Process.Pid))
	require.NoError(t, err)
	assert.NotContains(t, string(line), token)
	d.do(201, "POST /v1/sandboxes", `{"name": "kept", "keep": true}`)
	d.do(201, "POST /v1/sandboxes", `{"name": "temporary"}`)
	d.do(204, "PUT /v1/sandboxes/kept/files?path=f", "kept")
	d.do(200, "POST /My.Session/exec", `{"command": "printf hi >g", "timeout_secs": 60}`)
	d.do(400, "POST /My.Session/exec", `{"command": "true", "cwd": "/none"}`)
	require.NoError(t, d.Process.Kill())
	require.Error(t, d.Wait())

	d = start(t, args...)
	for deadline := time.Now().Add(patience); strings.Contains(d.do(200, "GET /v1/sandboxes", ""), "temporary"); time.Sleep(10 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "a temporary sandbox outlived the daemon")
	}
	assert.Equal(t, "kept", d.do(200, "GET /v1/sandboxes/kept/files?path=f", ""))
	assert.Contains(t, d.do(200, "POST /My.Session/get", `{"path": "/workspace/g"}`), "aGk=")

	files, err := filepath.Glob(base + "/sandboxes/*/*/workspace/g")
	require.NoError(t, err)
	require.Len(t, files, 1)
	assert.Contains(t, d.do(200, "POST /my.session/exec", `{"command": "cat g || cat `+files[0]+`"}`), `"exit_code":1,"stdout":""`)
	d.do(429, "POST /fourth/exec", `{"command": "true"}`)
	audit, err := os.ReadFile(base + "/audit")
	require.NoError(t, err)
	assert.Contains(t, string(audit), "printf hi >g")
}

func TestSIGTERMLetsACommandFinishButNotForEver(t *testing.T) {
	for timeout, c := range map[string]struct{ script, want string }{"1m": {"sleep 1; exit 3", `"exitCode":3`}, "1ms": {"sleep 1000", `"error"`}} {
		base := newBase(t)
		d := start(t, "--base", base, "--token", token, "--shutdown-timeout", timeout)
		d.do(201, "POST /v1/sandboxes", `{"name": "a"}`)
		resp := d.send("POST /v1/sandboxes/a/exec", `{"script": "echo; `+c.script+`", "stream": true}`)
		d.stop()
		out, err := io.ReadAll(resp.Body)
		resp.Body.Close()
		require.NoError(t, err)
		assert.Contains(t, string(out), c.want)
		left, err := os.ReadDir(base + "/sandboxes")
		require.NoError(t, err)
		assert.Empty(t, left)
	}
}

func TestTLSAndATokenFile(t *testing.T) {
	lender, dir := httptest.NewTLSServer(nil), t.TempDir()
	defer lender.Close()
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	for name, data := range map[string][]byte{
		"cert": pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw}),
		"key":  pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), "tokens": []byte("\ufeffci " + token + "\r\n"),
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	d := start(t, "--base", dir+"/base", "--token-file", dir+"/tokens", "--tls-cert", dir+"/cert", "--tls-key", dir+"/key")
	d.do(400, "GET /healthz", "")
	d.url, d.client = "https"+strings.TrimPrefix(d.url, "http"), lender.Client()
	assert.JSONEq(t, `{"ok": true}`, d.do(200, "GET /healthz", ""))
}
