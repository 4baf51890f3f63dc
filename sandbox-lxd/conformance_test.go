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

func TestConformance(t *testing.T) {
	sandboxtest.ServeOwner()
	onEachServer(t, func(t *testing.T, r *rig) {
		t.Cleanup(func() { r.hasNoInstance(t) })
		sandboxtest.Run(t, r.suite(false))
	})
}

// TestConformanceByHTTPS runs the cases that a transport can change.
func TestConformanceByHTTPS(t *testing.T) {
	onEachServer(t, func(t *testing.T, r *rig) {
		t.Cleanup(func() { r.hasNoInstance(t) })
		cases := []string{
			"07-once/a-command-survives-a-cut", "07-once/cuts-at-any-moment", "07-once/an-unknown-fate-is-errlost",
			"11-create/cancel-leaves-nothing", "12-lifetime/close-destroys", "12-lifetime/kept-through-a-reboot",
			"12-lifetime/destroyed-by-another-program", "14-mounts/missing-host-source", "14-mounts/host-is-read-only-unless-said",
		}
		for _, name := range cases {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				assert.Empty(t, sandboxtest.Failures(t, r.suite(true), name))
			})
		}
	})
}

func (r *rig) suite(https bool) sandboxtest.Config {
	var relays sync.Map
	owner := "lxd:?" + url.Values{"grace": {grace.String()}, "socket": {r.socket()}}.Encode()
	return sandboxtest.Config{
		NewProvider: func(t *testing.T) *sandbox.Provider {
			opts, link := r.relayed(t, https)
			p := r.provider(t, opts)
			relays.Store(p, link)
			return p
		},
		Spec:        sandbox.Spec{Image: "debian"},
		SameMachine: true,
		HostDir:     usersDir,
		NoPull:      true,
		Thorough:    r.incus,
		RemoveVolume: func(t *testing.T, name string) {
			// A case that was skipped has made none.
			if err := r.api.deleteVolume(context.Background(), "default", prefix+name, ""); !t.Skipped() {
				assert.NoError(t, err)
			}
		},
		Cut: func(_ *testing.T, p *sandbox.Provider, _ *sandbox.Sandbox) {
			link, _ := relays.Load(p)
			link.(*relay).cut()
		},
		Reboot: func(t *testing.T, sb *sandbox.Sandbox) {
			require.NoError(t, r.api.change(t.Context(), prefix+sb.Name(), "stop"))
		},
		Owner: &sandboxtest.Owner{URL: owner, Grace: grace},
		Enforced: []sandboxtest.Request{
			sandboxtest.RequestMemory, sandboxtest.RequestCPUs, sandboxtest.RequestProcesses, sandboxtest.RequestNoNetwork,
			sandboxtest.RequestNetwork, sandboxtest.RequestUser, sandboxtest.RequestWorkspace,
		},
		Images: sandboxtest.Images{BusyBox: "busybox", NoShell: "bare", NoShellArgs: []string{"/bin/true"}},
	}
}
