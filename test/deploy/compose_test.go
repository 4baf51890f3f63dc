//go:build linux

package deploy

import (
	"crypto/rand"
	"encoding/json"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func testCompose(t *testing.T, e *engine, image string) {
	needProgram(t, "docker-compose")
	token, project := rand.Text(), unique()
	file := tokenFile(t, token)
	command := func(file string, args ...string) *exec.Cmd {
		cmd := e.command("docker-compose", append([]string{"--project-name", project, "--file", top + "/deploy/compose.yaml"}, args...)...)
		cmd.Env = append(cmd.Env, "SANDBOXD_IMAGE="+image, "SANDBOXD_PORT=0", "SANDBOXD_TOKEN_FILE="+file)
		return cmd
	}
	out, err := command("", "config").CombinedOutput()
	assert.Error(t, err)
	assert.Contains(t, string(out), "name a token file")

	t.Cleanup(func() { output(t, command(file, "down", "--volumes")) })
	up := func() daemon {
		output(t, command(file, "up", "--detach", "--no-build", "--force-recreate"))
		return e.await(t, e.docker(t, "ps", "--quiet", "--filter", "label=com.docker.compose.project="+project), "8080", token)
	}
	d := up()
	assert.Contains(t, d.url, "//127.0.0.1:")
	d.run("healthz", checkHealth)
	d.run("sessions", checkSessions)
	d.run("the token", checkToken)
	d.run("the health check", func(d daemon) {
		var check []string
		require.NoError(d, json.Unmarshal([]byte(e.inspect(d.T, d.container, "{{json .Config.Healthcheck.Test}}")), &check))
		d.outside(check[1:]...)
		assert.Error(d, e.command("docker", append([]string{"run", "--rm", debian}, check[1:]...)...).Run(), "with no daemon")
	})

	d.sh("kept", "echo kept >file")
	e.docker(t, "stop", d.container)
	assert.Equal(t, "0", e.inspect(t, d.container, "{{.State.ExitCode}}"))
	assert.Equal(t, "kept", up().sh("kept", "cat file"))
}
