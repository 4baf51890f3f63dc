package server

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/mock"
)

type e2bGrant struct{ SandboxID, EnvdAccessToken string }

func (r *rig) postE2B(path string) (status int, grant e2bGrant) {
	w, req := httptest.NewRecorder(), httptest.NewRequest("POST", path, nil)
	req.Header.Set("X-Api-Key", aliceToken)
	r.server.ServeHTTP(w, req)
	_ = json.Unmarshal(w.Body.Bytes(), &grant) // some replies have no body
	return w.Code, grant
}

// Otherwise whoever holds one could test guesses at the key.
func TestE2BTokensTakeMoreThanTheKey(t *testing.T) {
	m, store := mock.New(t), newMemoryStore()
	r := rigOver(t, m, Options{Store: store})
	status, made := r.postE2B("/sandboxes")
	require.Equal(t, 201, status)
	for _, fresh := range []bool{false, true} {
		require.NoError(t, r.server.Close())
		if fresh {
			delete(store.kinds, "secrets-"+digest(r.server.opts.Realm))
		}
		r = rigOver(t, m, Options{Store: store})
		_, again := r.postE2B("/sandboxes/" + made.SandboxID + "/connect")
		require.Equal(t, made.SandboxID, again.SandboxID)
		assert.Equal(t, fresh, again.EnvdAccessToken != made.EnvdAccessToken)
	}
}

// slowPauses is a backend whose Pause first calls a function.
type slowPauses struct {
	driver.Provider
	before func()
}

type slowPause struct {
	driver.Sandbox
	before func()
}

func (p slowPauses) Create(ctx context.Context, spec driver.Spec) (driver.Sandbox, error) {
	sb, err := p.Provider.Create(ctx, spec)
	return slowPause{sb, p.before}, err
}

func (s slowPause) Pause(ctx context.Context) error {
	s.before()
	return s.Sandbox.Pause(ctx)
}

// Otherwise it would be paused and have a deadline, which would destroy it.
func TestAnE2BConnectWaitsForAPause(t *testing.T) {
	r, id, connected := &rig{}, "", make(chan struct{})
	backend := slowPauses{mock.New(t).Provider().Driver(), func() {
		go func() {
			defer close(connected)
			r.postE2B("/sandboxes/" + id + "/connect")
		}()
		select {
		case <-connected:
		case <-time.After(100 * time.Millisecond):
		}
	}}
	var err error
	r.server, err = New(t.Context(), sandbox.NewProvider(backend), Options{
		Tenants: []Tenant{{Name: "alice", Tokens: []string{aliceToken}}}, Log: slog.New(slog.DiscardHandler),
	})
	require.NoError(t, err)
	defer r.server.Close()
	_, made := r.postE2B("/sandboxes")
	id = made.SandboxID
	status, _ := r.postE2B("/sandboxes/" + id + "/pause")
	require.Equal(t, 204, status)
	<-connected
	info, err := e2bView{&view{tenant: r.server.tenants["alice"]}}.Info(t.Context(), id)
	require.NoError(t, err)
	assert.Equal(t, sandbox.StateRunning, info.State)
	assert.False(t, info.Expires.IsZero())
}
