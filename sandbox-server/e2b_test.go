package server

import (
	"context"
	"encoding/json"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/mock"
)

type e2bGrant struct{ SandboxID, EnvdAccessToken string }

// e2bRig has no listener, so it can be in a bubble.
func e2bRig(t *testing.T, backend driver.Provider) *rig {
	s, err := New(t.Context(), sandbox.NewProvider(backend), Options{
		Tenants: []Tenant{{Name: "alice", Tokens: []string{aliceToken}}}, Log: slog.New(slog.DiscardHandler),
	})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return &rig{server: s}
}

func (r *rig) postE2B(path string, body ...string) (status int, grant e2bGrant) {
	w, req := httptest.NewRecorder(), httptest.NewRequest("POST", path, strings.NewReader(strings.Join(body, "")))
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
	r = e2bRig(t, backend)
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

// A piped reply has its request's deadlines on a connection.
type piped struct {
	http.ResponseWriter
	conn net.Conn
}

func (p piped) SetReadDeadline(at time.Time) error { return p.conn.SetReadDeadline(at) }

// The SDK's keepalives come every 50 s, which is far below the pace of an upload.
func TestE2BInputMayBeSparseButNotStall(t *testing.T) {
	for gap, want := range map[time.Duration]string{50 * time.Second: "\x02\x00\x00\x00\x02{}", 70 * time.Second: "too slowly"} {
		synctest.Test(t, func(t *testing.T) {
			r := e2bRig(t, mock.New(t).Provider().Driver())
			_, made := r.postE2B("/sandboxes")
			client, conn := net.Pipe()
			done := make(chan struct{})
			go func() {
				defer close(done)
				defer client.Close()
				for range 4 {
					time.Sleep(gap)
					_, _ = client.Write([]byte("\x00\x00\x00\x00\x10" + `{"keepalive":{}}`)) // the reply tells of a failure
				}
			}()
			w, req := httptest.NewRecorder(), httptest.NewRequest("POST", "/process.Process/StreamInput", conn)
			req.Header = http.Header{"E2b-Sandbox-Id": {made.SandboxID}, "X-Access-Token": {made.EnvdAccessToken}, "Content-Type": {"application/connect+json"}}
			r.server.ServeHTTP(piped{w, conn}, req)
			assert.Contains(t, w.Body.String(), want)
			require.NoError(t, conn.Close())
			<-done
		})
	}
}

// mutes is a backend whose sandboxes answer no Stat until a channel is closed.
type mutes struct {
	driver.Provider
	until chan struct{}
}

type mute struct {
	driver.Sandbox
	until chan struct{}
}

func (p mutes) Create(ctx context.Context, spec driver.Spec) (driver.Sandbox, error) {
	sb, err := p.Provider.Create(ctx, spec)
	return mute{sb, p.until}, err
}

func (m mute) Stat(ctx context.Context, req driver.StatRequest) (driver.FileInfo, error) {
	select {
	case <-m.until:
		return m.Sandbox.Stat(ctx, req)
	case <-ctx.Done():
		return driver.FileInfo{}, ctx.Err()
	}
}

func TestAStrictE2BPauseNeedsAnAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const strict = `{"requireHealthyGuest":true}`
		recovered := make(chan struct{})
		r := e2bRig(t, mutes{mock.New(t).Provider().Driver(), recovered})
		_, made := r.postE2B("/sandboxes")
		status, _ := r.postE2B("/sandboxes/"+made.SandboxID+"/pause", strict)
		assert.Equal(t, 503, status)
		close(recovered)
		status, _ = r.postE2B("/sandboxes/"+made.SandboxID+"/pause", strict)
		assert.Equal(t, 204, status, "it should have been running still")
	})
}

func TestE2BInfoDuringAPauseHasTheRetention(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := e2bRig(t, slowPauses{mock.New(t).Provider().Driver(), func() { time.Sleep(time.Second) }})
		_, made := r.postE2B("/sandboxes", `{"pausedRetentionSeconds":3600}`)
		go r.postE2B("/sandboxes/" + made.SandboxID + "/pause")
		synctest.Wait()
		w, req := httptest.NewRecorder(), httptest.NewRequest("GET", "/sandboxes/"+made.SandboxID, nil)
		req.Header.Set("X-Api-Key", aliceToken)
		r.server.ServeHTTP(w, req)
		assert.Contains(t, w.Body.String(), `"expiresAt":"2000-01-01T01:00:01Z"`)
	})
}
