//go:build linux

package deploy

import (
	"crypto/rand"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

const unit = top + "/deploy/sandboxd.service"

func TestTheUnitIsValid(t *testing.T) {
	needProgram(t, "systemd-analyze")
	// An unknown setting is only a warning, with status 0.
	out, err := exec.CommandContext(t.Context(), "systemd-analyze", "verify", "--recursive-errors=no", unit).CombinedOutput()
	assert.NoError(t, err)
	assert.NotContains(t, string(out), "sandboxd.service")
}

// testUnit runs the unit under this machine's systemd program, in a container.
func testUnit(t *testing.T, e *engine, image, git string) {
	needProgram(t, "systemctl")
	token := rand.Text()
	args := []string{
		"--user", "0", "--cap-add", "SYS_ADMIN", "--security-opt", "seccomp=unconfined", "--security-opt", "apparmor=unconfined",
		"--cgroupns", "private", "--publish", "127.0.0.1::8080", "--entrypoint", "/boot.sh",
	}
	for target, source := range map[string]string{
		"/usr/bin": "/usr/bin", "/usr/lib": "/usr/lib", "/unit": unit, "/boot.sh": "testdata/boot.sh", "/token": tokenFile(t, token),
	} {
		source, err := filepath.Abs(source)
		require.NoError(t, err)
		args = append(args, "--volume", source+":"+target+":ro")
	}
	d := e.await(t, e.start(t, append(args, image, "--allow-git-host", git)...), "8080", token)
	show := func(d daemon, property string) string {
		return d.outside("systemctl", "show", "--value", "-p", property, "sandboxd")
	}
	awaitStart := func(d daemon, n int) {
		require.Eventually(d, func() bool { return strings.Count(e.logs(d.container), "sandboxd listening") == n }, patience, poll)
		d.client.CloseIdleConnections()
	}

	d.run("healthz", checkHealth)
	d.run("the hardening allows the namespace level", func(d daemon) {
		assert.Equal(d, "/workspace sandbox", d.sh("one", `echo kept >file; touch /tmp/a /dev/shm/a; echo "$PWD $(cat /proc/sys/kernel/hostname)"`))
		assert.Contains(d, d.sh("one", "script -qc tty /dev/null"), "/dev/pts/")
		d.expect(http.StatusCreated, http.MethodPost, "/v1/sandboxes", httpapi.Spec{Name: "mounts", Mounts: []httpapi.Mount{
			{Kind: "tmpfs", Target: "/fast"}, {Kind: "volume", Source: "v", Target: "/v"}, {Kind: "secret", Target: "/run/s", Data: []byte("given")},
		}})
		assert.Equal(d, "given", d.sh("mounts", "touch /fast/a /v/a && cat /run/s"))

		post[httpapi.PlainDone](d, "/cloned/seed", httpapi.PlainSeed{Git: gitURL(git)})
		assert.Equal(d, "from git", d.sh("cloned", "cat README"))
	})
	d.run("the token", func(d daemon) {
		const credential = "/run/credentials/sandboxd.service/token"
		line := d.outside("cat", "/proc/"+show(d, "MainPID")+"/cmdline")
		assert.Contains(d, line, credential)
		assert.NotContains(d, line, token)
		d.sh("one", "test ! -e "+credential+" -a ! -e /etc/sandboxd -a ! -e "+base)
	})
	d.run("the delegated cgroup is empty, and named to the backend", func(d daemon) {
		own := "/sys/fs/cgroup" + show(d, "ControlGroup")
		assert.Empty(d, d.outside("cat", own+"/cgroup.procs"))
		assert.Contains(d, d.outside("cat", "/proc/"+show(d, "MainPID")+"/cmdline"), "local:?cgroup="+own+"\x00")
		assert.Equal(d, "sandboxd", d.outside("stat", "-c", "%U", own+"/cgroup.subtree_control"))
	})
	d.run("a stop leaves no process, and kept files", func(d daemon) {
		d.sh("one", "setsid sleep 600 >/dev/null 2>&1 &")
		d.outside("systemctl", "stop", "sandboxd")
		assert.Equal(d, "success", show(d, "Result"))
		assert.NotRegexp(d, `sandboxd +[^Z ]`, d.outside("ps", "-e", "-o", "user:20=", "-o", "stat="))
		d.outside("systemctl", "start", "sandboxd")
		awaitStart(d, 2)
		assert.Equal(d, "kept", d.sh("one", "cat file"))
	})
	d.run("it comes back after a crash", func(d daemon) {
		d.outside("kill", "-KILL", show(d, "MainPID"))
		awaitStart(d, 3)
		assert.Equal(d, "kept", d.sh("one", "cat file"))
	})
}
