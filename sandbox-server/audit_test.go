package server

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/mock"
	"github.com/sandseam/sandseam/sandbox/wire"
)

func TestLogsSayWhoRanWhatAndHoldNoSecret(t *testing.T) {
	r := newRig(t, Options{})
	r.create(`{"name": "box", "env": {"A": "canary-spec"}, "mounts": [{"kind": "secret", "target": "/s", "data": "Y2FuYXJ5"}]}`)
	r.mock.OnPrefix("").Stdout("canary-output").Always()
	r.do(run, `{"script": "one\n{\"msg\":\"forged\"} canary-env `+aliceToken+`", "env": {"B": "canary-env"}, "stdin": "canary-input"}`).is(200)
	r.do("POST /box/exec", `{"command": "export C='canary '\\''plain'; two https://u:canary@a.test/r"}`).is(200)
	_, err := r.connect(wire.Hello{Token: "canary-session"}).Run(t.Context(), driver.Cmd{Args: []string{"env", "D=canary arg", "three"}})
	require.NoError(t, err)
	r.do("GET "+boxes+"/"+bobToken+"?token=canary", "").is(400)
	client{t, r.web, "canary-wrong"}.do("GET /healthz", "").is(401)

	var commands []string
	for line := range strings.Lines(r.log.String()) {
		var e struct {
			Msg, Tenant, Sandbox, Via, Script string
			Args, Env                         []string
		}
		require.NoError(t, json.Unmarshal([]byte(line), &e))
		if require.NotEqual(t, "forged", e.Msg); e.Msg == "run" {
			commands = append(commands, strings.Join([]string{e.Tenant, e.Sandbox, e.Via, e.Script + strings.Join(e.Args, " "), strings.Join(e.Env, ",")}, "|"))
		}
	}
	assert.Equal(t, []string{
		"alice|box|v1|one\n{\"msg\":\"forged\"} *** ***|B", "alice|box|plain|export C=***; two https://***@a.test/r|", "alice|box|wire|env D=*** three|",
	}, commands)
	for _, secret := range []string{"canary", "Y2FuYXJ5", aliceToken, bobToken} {
		assert.NotContains(t, r.log.String(), secret)
	}

	long := r.server.audit.script(strings.Repeat(" ", maxLogged-10)+aliceToken+strings.Repeat("x", 1<<20), nil)
	assert.Len(t, long, maxLogged)
	assert.NotContains(t, long, aliceToken[:5])
}

func TestMetricsHoldNothingThatAClientChose(t *testing.T) {
	r := newRig(t, Options{})
	r.mock.On("x").Exit(1)
	r.do("POST /chosen/exec", `{"command": "x"}`).is(200)
	r.do("CHOSEN /chosen", "").is(404)
	var text string
	eventually(t, func() bool {
		text = r.bob.do("GET /metrics", "").is(200).body
		return strings.Contains(text, `sandboxd_requests_total{route="other",status="404"} 1`)
	})
	for _, want := range []string{`{route="POST /{session}/exec",status="200"} 1`, `sandboxd_commands_total{outcome="failed"} 1`, "sandboxd_sandboxes 1"} {
		assert.Contains(t, text, want)
	}
	assert.NotRegexp(t, "(?i)chosen|alice", text)
}

type instant struct{ driver.Unsupported }

func (instant) Run(context.Context, driver.Cmd) (driver.Exit, error) { return driver.Exit{}, nil }

// BenchmarkCommand is what the quota, the audit log and the metrics add to a command.
func BenchmarkCommand(b *testing.B) {
	s := must(New(b.Context(), mock.New(b).Provider(), Options{
		Tenants: []Tenant{{Name: "a", Tokens: []string{aliceToken}}}, Log: slog.New(slog.NewJSONHandler(io.Discard, nil)),
	}))
	defer s.Close()
	l := &lease{Guest: instant{}, view: &view{tenant: s.tenants["a"]}, instance: &instance{}}
	for b.Loop() {
		must(l.Run(b.Context(), driver.Cmd{Script: "CGO_ENABLED=0 go test ./..."}))
	}
}
