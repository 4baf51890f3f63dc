//go:build linux

package lxd

import (
	"context"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/sandboxtest"
)

// grace is short, since cases wait it out, and still covers a redial under load.
const grace = 12 * time.Second

// TestConformance runs the whole suite on each server: on LXD by its socket and
// on Incus by HTTPS. SANDSEAM_TEST_SWAP=1 makes that the other way round.
func TestConformance(t *testing.T) {
	sandboxtest.ServeOwner()
	onEachServer(t, func(t *testing.T, r *rig) {
		for name, https := range map[string]bool{"socket": false, "https": true} {
			t.Run(name, func(t *testing.T) {
				t.Cleanup(func() { r.hasNoInstance(t) })
				sandboxtest.Run(t, r.suite(t, https))
			})
		}
	})
}

func (r *rig) suite(t *testing.T, https bool) sandboxtest.Config {
	var relays sync.Map
	opts, _ := r.relayed(t, https)
	owner := url.URL{Scheme: "lxd", Host: opts.Address}
	query := url.Values{"grace": {grace.String()}, "socket": {opts.Socket}}
	if https {
		query = url.Values{"grace": {grace.String()}, "cert": {opts.Cert}, "key": {opts.Key}, "server_cert": {opts.ServerCert}}
	}
	owner.RawQuery = query.Encode()
	cfg := sandboxtest.Config{
		NewProvider: func(t *testing.T) *sandbox.Provider {
			opts, link := r.relayed(t, https)
			p := r.provider(t, opts)
			relays.Store(p, link)
			return p
		},
		Spec:        sandbox.Spec{Image: "debian"},
		SameMachine: true,
		NoPull:      true,
		Thorough:    r.incus && !https,
		RemoveVolume: func(t *testing.T, name string) {
			assert.NoError(t, r.api.deleteVolume(context.Background(), "default", prefix+name, ""))
		},
		Cut: func(_ *testing.T, p *sandbox.Provider, _ *sandbox.Sandbox) {
			link, _ := relays.Load(p)
			link.(*relay).cut()
		},
		Reboot: func(t *testing.T, sb *sandbox.Sandbox) {
			require.NoError(t, r.api.change(t.Context(), prefix+sb.Name(), "stop"))
		},
		Owner: &sandboxtest.Owner{URL: owner.String(), Grace: grace},
		Enforced: []sandboxtest.Request{
			sandboxtest.RequestMemory, sandboxtest.RequestCPUs, sandboxtest.RequestProcesses, sandboxtest.RequestNoNetwork,
			sandboxtest.RequestNetwork, sandboxtest.RequestUser, sandboxtest.RequestWorkspace,
		},
		Images: sandboxtest.Images{BusyBox: "busybox", NoShell: "bare", NoShellArgs: []string{"/bin/true"}},
	}
	// By its socket, a directory's owner becomes the sandbox's user. By HTTPS it is root's.
	if !https {
		cfg.HostDir = usersDir
	}
	return cfg
}
