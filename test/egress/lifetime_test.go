//go:build linux

package egress_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	egress "github.com/sandseam/sandseam/sandbox-egress"
	"github.com/sandseam/sandseam/tools"
)

const (
	hello   = "curl -fsS http://open.example.com/hello"
	private = `curl -fsS -H "Authorization: Bearer $TOKEN" https://api.example.com/private`
)

func TestSeveralClients(t *testing.T) {
	t.Parallel()
	s, backend, ctx := newSite(t), localURL(t), t.Context()
	g, bare := s.gate(), open(t, nil, backend)
	first := create(t, open(t, g, backend), sandbox.Spec{Name: "kept", Keep: true})
	defer func() { assert.NoError(t, bare.Destroy(ctx, "kept")) }()
	join := func(p *sandbox.Provider) *sandbox.Sandbox {
		sb, err := p.Open(ctx, "kept")
		require.NoError(t, err)
		return sb
	}
	second, plain := join(open(t, g, backend)), join(bare)
	output(t, first, private)
	output(t, second, private)
	// As a detached process of the first would have it.
	saved := "http_proxy=" + strings.TrimSpace(output(t, first, "echo $http_proxy")) + " " + hello

	require.NoError(t, first.Close())
	output(t, second, private)
	require.NoError(t, second.Close())
	require.Eventually(t, func() bool {
		out, _ := try(t, plain, saved)
		return strings.Contains(out, "onnect to server")
	}, patience, 10*time.Millisecond, "it fails closed")
	join(open(t, g, backend))
	assert.Equal(t, "hello\n", output(t, plain, saved))
}

func TestAPauseAndIdleness(t *testing.T) {
	t.Parallel()
	p, ctx := open(t, newSite(t).gate(), localURL(t)), t.Context()
	sb := create(t, p, sandbox.Spec{})
	require.NoError(t, sb.Pause(ctx))
	require.NoError(t, sb.Resume(ctx))
	assert.Equal(t, strings.Repeat("hello\n", 10), output(t, sb, strings.Repeat(hello+"\n", 10)))
	require.NoError(t, sb.Pause(ctx))
	require.NoError(t, sb.Close())

	create(t, p, sandbox.Spec{IdleTimeout: time.Second})
	assert.Eventually(t, func() bool {
		list, err := p.List(ctx)
		return err == nil && (len(list) == 0 || list[0].State == sandbox.StateStopped)
	}, patience, 50*time.Millisecond, "a proxy keeps no sandbox busy")
}

func TestTheModelIsToldOfARefusal(t *testing.T) {
	t.Parallel()
	g := newSite(t).gate()
	box, err := tools.New(create(t, open(t, g, localURL(t)), sandbox.Spec{}), tools.Options{Egress: g})
	require.NoError(t, err)
	defer box.Close()
	bash := func(script string) string {
		args, _ := json.Marshal(map[string]string{"command": script})
		return box.Call(t.Context(), "bash", args).Text()
	}
	assert.Equal(t, "[Network: egress to other.example.com:443 was refused: no rule allows it; add the rule other.example.com:443.]\n"+
		"[The network rules cannot be changed from the sandbox: ask the user.]\n[Exit code 56.]", bash("curl -s https://other.example.com/{a,b}"))
	assert.Equal(t, 6, strings.Count(bash("curl -s https://{1..20}.example.com"), "[Network: "))
	require.NoError(t, g.SetPolicy(egress.Policy{Allow: []string{"other.example.com"}}))
	assert.Equal(t, "hello\n", bash("curl -s http://other.example.com/hello"))
}
