//go:build linux

package egress_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	remote "github.com/sandseam/sandseam/sandbox-http"
	"github.com/sandseam/sandseam/test/internal/need"
)

func TestThroughTheDaemon(t *testing.T) {
	t.Parallel()
	const token = "a-token-for-these-tests-only"
	s, dir := newSite(t), need.PublicDir(t)
	program, plain, secure := need.Command(t, "sandboxd"), s.plain.Listener.Addr().String(), s.secure.Listener.Addr().String()
	require.NoError(t, os.WriteFile(dir+"/site.pem", s.certificate(), 0o600))

	var log strings.Builder
	daemon := exec.Command(program, "--base", dir+"/base", "--token", token, "--pool", "1", "--bind-secret", "TOKEN="+secure, "--allow-egress", plain)
	daemon.Env = []string{"TOKEN=" + s.token, "SSL_CERT_FILE=" + dir + "/site.pem", "HOME=" + dir, "SANDSEAM_GUEST_DIR=" + os.Getenv("SANDSEAM_GUEST_DIR")}
	daemon.Stderr, daemon.SysProcAttr = &log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	out, err := daemon.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, daemon.Start())
	defer func() {
		assert.NoError(t, daemon.Process.Signal(syscall.SIGTERM))
		assert.NoError(t, daemon.Wait())
		assert.Contains(t, log.String(), `"msg":"egress","tenant":"default","sandbox":"own","decision":"deny"`)
		assert.NotContains(t, log.String(), s.token)
	}()
	var address string
	_, err = fmt.Fscanf(bufio.NewReader(out), "sandboxd listening on %s\n", &address)
	require.NoError(t, err)
	call := func(method, path, body string) string {
		req, err := http.NewRequest(method, "http://"+address+"/v1/sandboxes"+path, strings.NewReader(body))
		require.NoError(t, err)
		req.Header.Set("Authorization", "Bearer "+token)
		res, err := http.DefaultClient.Do(req)
		require.NoError(t, err)
		defer res.Body.Close()
		text, _ := io.ReadAll(res.Body)
		return res.Status + " " + string(text)
	}
	p, err := remote.New(remote.Options{URL: "http://" + address, Token: token})
	require.NoError(t, err)
	defer p.Close()
	getPlain, getPrivate := "curl -sS --noproxy '' http://"+plain+"/hello", `curl -fsS --noproxy '' -H "Authorization: Bearer $TOKEN" https://`+secure+"/private"

	usual := create(t, p, sandbox.Spec{})
	assert.Contains(t, output(t, usual, getPrivate), "you sent Bearer ****")
	assert.Contains(t, output(t, usual, getPlain), "no rule allows it")

	assert.Regexp(t, "^403 .*beyond what the operator allows, with --allow-egress", call("POST", "", `{"egress": {"allow": ["127.0.0.1"]}}`))
	assert.Regexp(t, "^400 .*not a URL", call("POST", "", `{"egress": {"allow": ["http://a.test"]}}`))
	assert.Regexp(t, "^201 ", call("POST", "", `{"name": "own", "egress": {"allow": ["`+plain+`"]}}`))
	assert.Contains(t, call("POST", "/own/exec", `{"script": "`+getPlain+`; echo $TOKEN."}`), `"stdout":"hello\n.\n"`)
	own, err := p.Open(t.Context(), "own")
	require.NoError(t, err)
	assert.Regexp(t, "^204 ", call("PUT", "/own/egress", `{"secrets": [{"name": "TOKEN", "value": "`+s.token+`", "hosts": ["`+secure+`"]}]}`))
	assert.Contains(t, output(t, own, getPlain), `add "`+plain+`" to "allow"`)
	assert.Contains(t, output(t, own, getPrivate), "you sent Bearer ****")

	// A client's own proxy works through the daemon too, beside the daemon's.
	assert.Equal(t, "hello\n", output(t, create(t, s.gate().Wrap(p), sandbox.Spec{}), hello))
}
