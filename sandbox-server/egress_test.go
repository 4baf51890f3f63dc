package server

import (
	"context"
	"io/fs"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

// gates records the gate that each sandbox got last. It forbids one rule.
type gates struct {
	forbidden string
	attached  sync.Map
}

type fakeGate struct {
	*gates
	mu    sync.Mutex
	rules httpapi.Egress
}

func (g *gates) Gate(rules *httpapi.Egress, _ *slog.Logger) (Gate, error) {
	if rules == nil {
		rules = &httpapi.Egress{Allow: []string{"usual.test"}}
	}
	if slices.Contains(rules.Allow, g.forbidden) {
		return nil, fs.ErrPermission
	}
	return &fakeGate{gates: g, rules: *rules}, nil
}

func (g *fakeGate) Attach(_ context.Context, sb driver.Sandbox) (driver.Sandbox, error) {
	g.attached.Store(sb.Info().Name, g)
	return sb, nil
}

func (g *fakeGate) Set(rules httpapi.Egress) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.rules = rules
	return nil
}

func (g *gates) of(t *testing.T, name string) httpapi.Egress {
	found, ok := g.attached.Load(name)
	require.True(t, ok, name)
	gate := found.(*fakeGate)
	gate.mu.Lock()
	defer gate.mu.Unlock()
	return gate.rules
}

func TestEgressIsTheOperatorsToAllow(t *testing.T) {
	newRig(t, Options{}).do("POST "+boxes, `{"egress": {}}`).is(403, "--allow-egress")
	r := newRig(t, Options{Egress: &gates{forbidden: "no.test"}, Policy: Policy{OpenNetwork: true}})
	r.do("POST "+boxes, `{"egress": {"allow": ["no.test"]}}`).is(403, "--allow-egress")
	r.do("POST "+boxes, `{"egress": {}, "network": "open"}`).is(400, "no network")
	r.do("POST "+boxes, `{"egress": {"allow": ["`+strings.Repeat("a", maxEgress)+`"]}}`).is(400, "the most is")
	assert.Empty(t, r.names())
	r.create(`{"name": "box"}`)
	r.do("PUT "+boxes+"/box/egress", `{}`).is(400, "of its own")

	_, err := New(t.Context(), r.mock.Provider(), Options{Egress: &gates{}, Replicated: true, Store: newMemoryStore()})
	assert.ErrorContains(t, err, "replicas cannot serve egress")
}

func TestARestartNeverWidensEgress(t *testing.T) {
	const route, value = " " + boxes + "/box/egress", "the-value-of-a-secret"
	g, store := &gates{forbidden: "no.test"}, newMemoryStore()
	r := newRig(t, Options{Egress: g, Store: store})
	id := as[httpapi.Sandbox](r.do("POST "+boxes, `{"name": "box", "keep": true, "egress": {"allow": ["a.test", "b.test"]}}`).is(201)).ID
	assert.Equal(t, []string{"a.test", "b.test"}, g.of(t, "box").Allow)
	r.do("PUT"+route, `{"allow": ["a.test"], "deny": ["c.test"], "secrets": [{"name": "A", "value": "`+value+`", "hosts": ["d.test"]}]}`).is(204)
	r.do("PUT"+route, `{"allow": ["no.test"]}`).is(403)
	r.bob.do("PUT"+route, `{}`).is(404)
	assert.Equal(t, value, g.of(t, "box").Secrets[0].Value)
	r.do("GET"+route, "").is(200, `{"allow":["a.test"],"deny":["c.test"],"secrets":[{"name":"A","hosts":["d.test"]}]}`)
	assert.NotContains(t, r.log.String(), value)
	kind, key := r.server.egressTable().kind, r.server.tenants["alice"].rowKey("box")
	assert.JSONEq(t, `{"format": 1, "value": {"id": "`+id+`", "allow": ["a.test"], "deny": ["c.test"]}}`, string(must(store.Get(t.Context(), kind, key))))

	restart := func(forbidden string, store Store) httpapi.Egress {
		require.NoError(t, r.server.Close())
		g = &gates{forbidden: forbidden}
		r = rigOver(t, r.mock, Options{Egress: g, Store: store})
		r.do("POST "+boxes+"/box/open", "").is(200)
		return g.of(t, "box")
	}
	assert.Equal(t, httpapi.Egress{Allow: []string{"a.test"}, Deny: []string{"c.test"}}, restart("", store))
	assert.Zero(t, restart("", newMemoryStore()), "rules that were lost")
	assert.Zero(t, restart("a.test", store), "rules that are no longer allowed")
	r.do("DELETE "+boxes+"/box", "").is(204)
	assert.Empty(t, must(store.List(t.Context(), kind)))
}
