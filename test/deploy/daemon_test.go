//go:build linux

package deploy

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

// A daemon is a container of the image, reached through its published port.
type daemon struct {
	*testing.T
	engine                *engine
	container, url, token string
	client                *http.Client
}

func (e *engine) await(t *testing.T, container, port, token string) daemon {
	t.Helper()
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(e.logs(container))
		}
	})
	e.awaitLog(t, container, "sandboxd listening on 0.0.0.0:"+port)
	client := &http.Client{Transport: &http.Transport{DialContext: e.dial}, Timeout: patience}
	t.Cleanup(client.CloseIdleConnections)
	return daemon{t, e, container, "http://" + e.docker(t, "port", container, port), token, client}
}

func (e *engine) awaitLog(t *testing.T, container, text string) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) { assert.Contains(c, e.logs(container), text) }, patience, poll)
}

func (d daemon) run(name string, test func(d daemon)) {
	d.Run(name, func(t *testing.T) {
		d.T = t
		test(d)
	})
}

func (d daemon) send(method, path string, request any) (status int, reply []byte, err error) {
	var body []byte
	if request != nil {
		if body, err = json.Marshal(request); err != nil {
			return 0, nil, err
		}
	}
	req, err := http.NewRequestWithContext(d.Context(), method, d.url+path, bytes.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	req.Header.Set("Content-Type", httpapi.TypeJSON)
	if d.token != "" {
		req.Header.Set(httpapi.HeaderToken, d.token)
	}
	res, err := d.client.Do(req)
	if err != nil {
		return 0, nil, err
	}
	defer res.Body.Close()
	reply, err = io.ReadAll(res.Body)
	return res.StatusCode, reply, err
}

func (d daemon) expect(want int, method, path string, request any) []byte {
	d.Helper()
	status, reply, err := d.send(method, path, request)
	require.NoError(d, err)
	require.Equal(d, want, status, "%s %s: %s", method, path, reply)
	return reply
}

// post makes a call of the plain protocol, which must succeed.
func post[Reply any](d daemon, path string, request any) (reply Reply) {
	d.Helper()
	body := d.expect(http.StatusOK, http.MethodPost, path, request)
	var done httpapi.PlainDone
	require.NoError(d, json.Unmarshal(body, &done))
	require.Nil(d, done.Error, "%s", body)
	require.NoError(d, json.Unmarshal(body, &reply))
	return reply
}

func (d daemon) exec(session, command string) httpapi.PlainResult {
	d.Helper()
	res := post[httpapi.PlainResult](d, "/"+session+"/exec", httpapi.PlainExec{Command: command})
	require.NotNil(d, res.ExitCode, "%s: %+v", command, res)
	return res
}

// sh returns the output of a command that must succeed.
func (d daemon) sh(session, command string) string {
	d.Helper()
	res := d.exec(session, command)
	require.Zero(d, *res.ExitCode, "%s: %+v", command, res)
	return strings.TrimSpace(res.Stdout)
}

func (d daemon) denied(session, command string) {
	d.Helper()
	res := d.exec(session, command)
	assert.NotZero(d, *res.ExitCode, command)
	assert.Empty(d, res.Stdout, command)
	assert.Contains(d, res.Stderr, "Permission denied", command)
}

// outside runs a program in the container as the daemon's user, in no sandbox.
func (d daemon) outside(args ...string) string {
	d.Helper()
	return d.engine.docker(d.T, append([]string{"exec", d.container}, args...)...)
}
