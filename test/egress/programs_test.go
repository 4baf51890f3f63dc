//go:build linux

package egress_test

import (
	"encoding/base64"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	_ "github.com/sandseam/sandseam/sandbox-docker"
	egress "github.com/sandseam/sandseam/sandbox-egress"
	_ "github.com/sandseam/sandseam/sandbox-local"
	_ "github.com/sandseam/sandseam/sandbox-lxd"
	_ "github.com/sandseam/sandseam/sandbox-ssh"
	"github.com/sandseam/sandseam/test/internal/need"
)

func localURL(t *testing.T) string { return "local:?dir=" + need.PublicDir(t) }

func TestRealPrograms(t *testing.T) {
	t.Parallel()
	for name, url := range map[string]string{
		"local": "", "docker": "docker:?image=sbx/debian&pull=never&host=%s", "ssh": "%s", "lxd": "lxd:?image=debian&socket=%s/unix.socket",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if name == "local" {
				realPrograms(t, localURL(t), false)
			} else {
				realPrograms(t, fmt.Sprintf(url, need.Server(t, strings.ToUpper(name))), name != "ssh")
			}
		})
	}
}

// hostPrograms lends a sandbox this machine's, which the test images lack.
func hostPrograms(t *testing.T, ownRoot bool) sandbox.Spec {
	for _, name := range []string{"curl", "git", "node", "npm"} {
		if path, _ := filepath.EvalSymlinks(need.Program(t, name)); !strings.HasPrefix(path, "/usr/") {
			need.Lacks(t, name+" below /usr")
		}
	}
	goRoot, err := exec.Command("go", "env", "GOROOT").Output()
	require.NoError(t, err)
	spec := sandbox.Spec{
		Mounts: []sandbox.Mount{{Source: strings.TrimSpace(string(goRoot)), Target: "/opt/go"}},
		Env: map[string]string{
			"PATH": "/opt/go/bin:/usr/local/bin:/usr/bin:/bin", "GOSUMDB": "off", "GOFLAGS": "-modcacherw", "GOTOOLCHAIN": "local", "GOMODCACHE": "/tmp/modules",
			"npm_config_audit": "false", "npm_config_update_notifier": "false", "npm_config_fetch_retries": "0",
		},
	}
	if ownRoot {
		spec.Mounts = append(spec.Mounts, sandbox.Mount{Source: "/usr"})
	}
	return spec
}

func realPrograms(t *testing.T, backend string, ownRoot bool) {
	s := newSite(t)
	sb := create(t, open(t, s.gate(), backend), hostPrograms(t, ownRoot))
	require.NoError(t, sb.WriteFile(t.Context(), "/tmp/site.pem", s.certificate(), 0o644))

	// Around the proxy, to where the site really is.
	for script, want := range map[string]string{
		"curl -sS %s/hello":                                  "onnect to server",
		"git clone %s/repo.git around":                       "onnect to server",
		"npm view --registry %s tiny":                        "ECONNREFUSED",
		"GOPROXY=%s go mod download example.com/tiny@v1.0.0": "connection refused",
	} {
		assert.Contains(t, failure(t, sb, "unset {HTTP,HTTPS,ALL}_PROXY {http,https,all}_proxy; "+fmt.Sprintf(script, s.plain.URL)), want)
	}
	assert.Contains(t, output(t, sb, "curl -sS --noproxy '' "+s.plain.URL+"/hello"), "no rule allows it")
	assert.Contains(t, failure(t, sb, "curl -sS https://other.example.com/hello"), "403")
	assert.Zero(t, s.connections.Load())

	assert.Equal(t, "hello\nhello\n2 hello\n", output(t, sb, `
		curl -fsS http://open.example.com/hello
		curl -fsS --cacert /tmp/site.pem -w '%{http_version} ' https://open.example.com/hello
		curl -fsS --cacert /tmp/site.pem -x "socks5h${https_proxy#http}" https://open.example.com/hello`))
	assert.Equal(t, "you sent Bearer "+strings.Repeat("*", len(s.token))+"\n",
		output(t, sb, `curl -fsS -H "Authorization: Bearer $TOKEN" https://api.example.com/private | tee reply`))
	assert.Contains(t, failure(t, sb, `curl -fsS --cacert /tmp/site.pem -H "Authorization: Bearer $TOKEN" https://open.example.com/private`), "401")

	assert.Equal(t, "from the host\n", output(t, sb, `
		git clone -q "https://tester:$TOKEN@api.example.com/repo.git" && cd repo && git log --format=%s
		git -c user.name=tester -c user.email=tester@example.com commit -q --allow-empty -m 'from the sandbox' && git push -q`))
	assert.Equal(t, "from the sandbox\nfrom the host\n", s.git("-C", "repo.git", "log", "--format=%s"))
	assert.Contains(t, failure(t, sb, "cd repo; unset {HTTP,HTTPS,ALL}_PROXY {http,https,all}_proxy; git push "+s.plain.URL+"/repo.git"), "onnect to server")

	assert.Contains(t, output(t, sb, `
		echo '{}' >package.json; echo "//api.example.com/:_authToken=$TOKEN" >.npmrc
		npm install --registry https://api.example.com tiny; cat node_modules/tiny/package.json`), "from the registry")
	assert.Contains(t, output(t, sb, `
		SSL_CERT_FILE=/tmp/site.pem GOPROXY=https://open.example.com go mod download example.com/tiny@v1.0.0; rm -r /tmp/modules
		GOPROXY=https://api.example.com go mod download example.com/tiny@v1.0.0; cat /tmp/modules/example.com/tiny@v1.0.0/tiny.go`), "from the module proxy")

	// The search is done here: a pattern would bring the value into the sandbox.
	all := output(t, sb, `env; cat /proc/[0-9]*/{environ,cmdline} 2>/dev/null || :
		find . /tmp ~ /run /etc /dev/shm -xdev -type f -readable -exec cat {} + 2>/dev/null || :`)
	assert.True(t, strings.Contains(all, "TOKEN="+egress.Placeholder("TOKEN")) && strings.Contains(all, "_authToken=") && strings.Contains(all, "you sent"))
	for _, spelling := range []string{s.token, base64.StdEncoding.EncodeToString([]byte("tester:" + s.token)), "PRIVATE KEY-----\n"} {
		assert.False(t, strings.Contains(all, spelling), spelling)
	}
}
