package server

import (
	"encoding/json"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/mock"
)

type e2bGrant struct{ SandboxID, EnvdAccessToken string }

func (r *rig) postE2B(path, body string) (status int, grant e2bGrant) {
	w, req := httptest.NewRecorder(), httptest.NewRequest("POST", path, strings.NewReader(body))
	req.Header.Set("X-Api-Key", aliceToken)
	r.server.ServeHTTP(w, req)
	_ = json.Unmarshal(w.Body.Bytes(), &grant) // some replies have no body
	return w.Code, grant
}

// Otherwise whoever holds one could test guesses at the key.
func TestE2BTokensTakeMoreThanTheKey(t *testing.T) {
	m, store := mock.New(t), newMemoryStore()
	r := rigOver(t, m, Options{Store: store})
	status, made := r.postE2B("/sandboxes", "")
	require.Equal(t, 201, status)
	for _, fresh := range []bool{false, true} {
		require.NoError(t, r.server.Close())
		if fresh {
			delete(store.kinds, "secrets-"+digest(r.server.opts.Realm))
		}
		r = rigOver(t, m, Options{Store: store})
		_, again := r.postE2B("/sandboxes/"+made.SandboxID+"/connect", "")
		require.Equal(t, made.SandboxID, again.SandboxID)
		assert.Equal(t, fresh, again.EnvdAccessToken != made.EnvdAccessToken)
	}
}

func TestAPausedE2BSandboxNeverHasADeadline(t *testing.T) {
	r := newRig(t, Options{Store: DirStore(t.TempDir())})
	_, made := r.postE2B("/sandboxes", "")
	path := "/sandboxes/" + made.SandboxID
	for range 10 {
		var calls sync.WaitGroup
		for _, verb := range []string{"/timeout", "/pause", "/connect", "/timeout"} {
			calls.Go(func() { r.postE2B(path+verb, map[bool]string{true: `{"timeout":600}`}[verb != "/pause"]) })
		}
		calls.Wait()
		info, err := e2bView{&view{tenant: r.server.tenants["alice"]}}.Info(t.Context(), made.SandboxID)
		require.NoError(t, err)
		require.Equal(t, info.State == sandbox.StatePaused, info.Expires.IsZero(), "%s until %v", info.State, info.Expires)
		status, _ := r.postE2B(path+"/connect", "")
		require.Less(t, status, 300)
	}
}
