//go:build linux

package daemon

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	egress "github.com/sandseam/sandseam/sandbox-egress"
	remote "github.com/sandseam/sandseam/sandbox-http"
	"github.com/sandseam/sandseam/test/internal/need"
)

func TestAClientsEgressOutlivesItsReplica(t *testing.T) {
	t.Parallel()
	need.Program(t, "curl")
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") }))
	defer web.Close()
	gate, err := egress.New(egress.Options{
		Policy:   egress.Policy{Allow: []string{web.Listener.Addr().String()}},
		Upstream: func(*url.URL) (*url.URL, error) { return nil, nil },
	})
	require.NoError(t, err)
	f := startFleet(t, localSite)
	sb := create(t, gate.Wrap(connect(t, remote.Options{URL: f.url})), sandbox.Spec{})
	get := "curl -sS " + web.URL
	assert.Equal(t, "hello", output(t, sb, get))

	dead := f.wired.Load()
	dead.kill()
	defer dead.start()
	assert.Equal(t, "hello", output(t, sb, get))
	require.NoError(t, gate.SetPolicy(egress.Policy{}))
	assert.Contains(t, output(t, sb, get+" --noproxy ''"), "no rule allows it")
}
