//go:build linux

package deploy

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

const (
	base      = "/var/lib/sandboxd"
	tokenPath = "/run/secrets/token"
)

func TestImage(t *testing.T) {
	e := newEngine(t)
	image, git := e.build(t), e.gitServer(t)

	t.Run("has no default token, and no default of plain HTTP", func(t *testing.T) {
		assert.Equal(t, "sandboxd "+version, e.docker(t, "run", "--rm", image, "--version"))
		for remedy, flags := range map[string][]string{"--token-file": {"--insecure-http"}, "--tls-cert": {"--token", "unused"}} {
			out, err := e.command("docker", append([]string{"run", "--rm", image}, flags...)...).CombinedOutput()
			assert.Error(t, err)
			assert.Contains(t, string(out), remedy)
		}
	})
	t.Run("docker run", func(t *testing.T) { testRun(t, e, image, git) })
	t.Run("compose", func(t *testing.T) { testCompose(t, e, image) })
	t.Run("systemd", func(t *testing.T) { testUnit(t, e, image, git) })
}

func testRun(t *testing.T, e *engine, image, git string) {
	token, volume := rand.Text(), unique()
	e.afterwards(t, "volume", "rm", volume)
	start := func(port string, flags ...string) daemon {
		return e.await(t, e.start(t, append([]string{
			"--volume", volume + ":" + base, "--volume", tokenFile(t, token) + ":" + tokenPath + ":ro", "--publish", "127.0.0.1::" + port,
			image, "--port", port, "--insecure-http",
		}, flags...)...), port, token)
	}
	d := start("7000", "--token-file", tokenPath, "--allow-git-host", git)

	d.run("healthz", checkHealth)
	d.run("exec", func(d daemon) {
		res := d.exec("one", `echo "$(id -u):$(id -g) $(id -un) ${BASH_VERSION:+bash}"; echo wrong >&2; exit 3`)
		assert.Equal(d, httpapi.PlainResult{ExitCode: new(3), Stdout: "1000:1000 sandbox bash\n", Stderr: "wrong\n"}, res)
		assert.Equal(d, "1000", d.outside("stat", "-c", "%u", "/proc/1"))
		d.sh("one", "grep -q CERTIFICATE /etc/ssl/certs/ca-certificates.crt")

		var sb httpapi.Sandbox
		require.NoError(d, json.Unmarshal(d.expect(http.StatusOK, http.MethodGet, "/v1/sandboxes/one", nil), &sb))
		assert.EqualValues(d, "landlock", sb.Capabilities.Isolation)
	})
	d.run("put and get", func(d daemon) {
		content := []byte("\x00\xff\r\nnot text")
		post[httpapi.PlainDone](d, "/one/put", httpapi.PlainPut{Path: "/workspace/a/b", Content: content})
		d.sh("one", "cat a/b a/b >twice")
		assert.Equal(d, bytes.Repeat(content, 2), post[httpapi.PlainFile](d, "/one/get", httpapi.PlainGet{Path: "/twice"}).Content)
	})
	d.run("git seed", func(d daemon) {
		post[httpapi.PlainDone](d, "/cloned/seed", httpapi.PlainSeed{Git: gitURL(git)})
		assert.Equal(d, "from git\nFirst", d.sh("cloned", "cat README && git status --short && git log --format=%s"))
	})
	d.run("tarball seed", func(d daemon) {
		var archive bytes.Buffer
		zipped := gzip.NewWriter(&archive)
		files := tar.NewWriter(zipped)
		require.NoError(d, files.AddFS(fstest.MapFS{"hello": {Data: []byte("#!/bin/sh\necho from tar\n"), Mode: 0o755}}))
		require.NoError(d, files.Close())
		require.NoError(d, zipped.Close())
		post[httpapi.PlainDone](d, "/unpacked/seed", httpapi.PlainSeed{Tarball: archive.Bytes()})
		assert.Equal(d, "from tar", d.sh("unpacked", "./hello"))
	})
	d.run("sessions", checkSessions)
	d.run("the token", checkToken)

	d.run("SIGTERM lets a command finish", func(d daemon) {
		workspace := d.sh("last", "echo before >log; pwd")
		replied := make(chan string, 1)
		go func() {
			_, reply, err := d.send(http.MethodPost, "/last/exec", httpapi.PlainExec{
				Command: "touch began; until [ -e go ]; do sleep 0.05; done; echo during | tee -a log",
			})
			replied <- fmt.Sprintf("%s, %v", reply, err)
		}()
		d.sh("last", "until [ -e began ]; do sleep 0.05; done")
		e.docker(d.T, "kill", "--signal", "TERM", d.container)
		e.awaitLog(d.T, d.container, "shutting down")
		// The container may end before this exec has reported its status.
		_ = e.command("docker", "exec", d.container, "touch", workspace+"/go").Run()
		assert.Contains(d, <-replied, `"stdout":"during\n"`)
		assert.Equal(d, "0", e.docker(d.T, "wait", d.container))
		assert.NotContains(d, e.logs(d.container), token)
		assert.NotContains(d, e.logs(d.container), `"level":"ERROR"`)
	})

	d = start("7001", "--token", token)
	d.run("sessions survive into a new container", func(d daemon) {
		assert.Equal(d, "before\nduring", d.sh("last", "cat log && echo after >>log"))
		assert.Equal(d, "from git", d.sh("cloned", "cat README"))
	})
	d.run("--token is wiped from the command line", func(d daemon) {
		seen := d.sh("last", commandLines)
		assert.Contains(d, seen, "--token ")
		assert.NotContains(d, seen, token)
	})

	e.docker(t, "kill", d.container)
	start("7002", "--token-file", tokenPath).run("and a killed one", func(d daemon) {
		assert.Equal(d, "before\nduring\nafter", d.sh("last", "cat log"))
	})
}

func checkHealth(d daemon) {
	assert.JSONEq(d, `{"ok":true}`, string(d.expect(http.StatusOK, http.MethodGet, "/healthz", nil)))
	for _, d.token = range []string{"", "wrong"} {
		d.expect(http.StatusUnauthorized, http.MethodGet, "/healthz", nil)
		d.expect(http.StatusUnauthorized, http.MethodPost, "/one/exec", httpapi.PlainExec{Command: "true"})
	}
}

// checkSessions tells one session the other's path, which it could not find by itself.
func checkSessions(d daemon) {
	canary := rand.Text()
	workspace := d.sh("alice", "echo "+canary+" >private; pwd -P")
	require.True(d, strings.HasPrefix(workspace, base+"/"), workspace)
	assert.Equal(d, canary, d.engine.docker(d.T, "run", "--rm", "--volumes-from", d.container, debian, "cat", workspace+"/private"))

	for _, command := range []string{
		"cat " + workspace + "/private", "echo >" + workspace + "/private", "touch " + workspace + "/new",
		"ls " + workspace, "ls " + path.Dir(workspace), "ls " + base + "/sandboxes", "ln -s " + workspace + "/private link; cat link",
	} {
		d.denied("bob", command)
	}
	d.expect(http.StatusForbidden, http.MethodPost, "/bob/get", httpapi.PlainGet{Path: "/link"})
	d.expect(http.StatusNotFound, http.MethodPost, "/bob/get", httpapi.PlainGet{Path: workspace + "/private"})
	assert.Equal(d, canary, d.sh("alice", "cat private"))

	sleeper := d.sh("bob", "sleep 600 >/dev/null 2>&1 & echo $!")
	d.denied("alice", "cat /proc/"+sleeper+"/environ")
	d.denied("alice", "ls /proc/"+sleeper+"/cwd/")
}

// commandLines passes over a process that ends meanwhile.
const commandLines = `cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\0' ' '`

func checkToken(d daemon) {
	require.Equal(d, d.token, d.outside("cat", tokenPath))
	d.denied("bob", "cat "+tokenPath)
	d.denied("bob", "cat /proc/1/root"+tokenPath)
	pid := d.outside("pgrep", "-x", "sandboxd")
	d.denied("bob", "cat /proc/"+pid+"/environ")
	d.denied("bob", "cat /proc/"+pid+"/mem")
	d.expect(http.StatusForbidden, http.MethodGet, "/v1/sandboxes/bob/files?path="+tokenPath, nil)

	seen := d.sh("bob", "env; "+commandLines)
	assert.Contains(d, seen, "--token-file "+tokenPath, "docs/deploy.md says that a command sees the daemon's command line")
	assert.NotContains(d, seen, d.token)
	assert.NotContains(d, d.engine.docker(d.T, "inspect", d.container), d.token)
}

func gitURL(server string) string { return "http://" + server + "/cgi-bin/git/project" }

// gitServer serves one repository by git's own CGI program, and returns its address.
func (e *engine) gitServer(t *testing.T) string {
	container := e.start(t, debian, "sh", "-ec", `
		git init -q /srv/project && cd /srv/project
		echo from git >README && git add README && git -c user.name=test -c user.email=test@example.invalid commit -qm First
		mkdir /srv/cgi-bin
		printf '#!/bin/sh\nGIT_PROJECT_ROOT=/srv GIT_HTTP_EXPORT_ALL=1 exec git http-backend\n' >/srv/cgi-bin/git
		chmod +x /srv/cgi-bin/git
		busybox httpd -p 80 -h /srv
		echo serving
		exec sleep infinity`)
	e.awaitLog(t, container, "serving")
	return e.inspect(t, container, "{{.NetworkSettings.Networks.bridge.IPAddress}}")
}
