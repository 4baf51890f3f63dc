//go:build linux

package docker

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/moby/moby/client"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/sandboxtest"
)

func (r rig) suite() sandboxtest.Config {
	return sandboxtest.Config{
		Spec:        sandbox.Spec{Image: debian},
		SameMachine: true,
		NoPull:      true,
		Reboot:      func(t *testing.T, sb *sandbox.Sandbox) { r.with(t).kill(sb) },
		RemoveVolume: func(t *testing.T, name string) {
			_, err := r.api.VolumeRemove(context.Background(), dataVolume(name), client.VolumeRemoveOptions{Force: true})
			assert.NoError(t, err)
		},
		Enforced: []sandboxtest.Request{
			sandboxtest.RequestMemory, sandboxtest.RequestCPUs, sandboxtest.RequestProcesses, sandboxtest.RequestNoNetwork,
			sandboxtest.RequestNetwork, sandboxtest.RequestUser, sandboxtest.RequestWorkspace,
		},
		Images: sandboxtest.Images{BusyBox: busybox, NoShell: "sbx/noshell", NoShellArgs: []string{"/true"}, Path: "sbx/path", User: "sbx/user"},
	}
}

// kill returns once the engine knows that the container has stopped.
func (r rig) kill(sb *sandbox.Sandbox) {
	name := prefix + sb.Name()
	_, killErr := r.api.ContainerKill(r.Context(), name, client.ContainerKillOptions{})
	require.Eventually(r, func() bool {
		res, err := r.api.ContainerInspect(r.Context(), name, client.ContainerInspectOptions{})
		return isGone(err) || err == nil && !res.Container.State.Running
	}, time.Minute, 20*time.Millisecond, "killing it gave %v", killErr)
}

func TestConformance(t *testing.T) {
	onEngines(t, func(r rig) {
		cfg := r.suite()
		cfg.NewProvider = func(t *testing.T) *sandbox.Provider { return r.with(t).provider(Options{}) }
		cfg.Owner = &sandboxtest.Owner{URL: "docker:?pull=never&host=" + r.host}
		cfg.Thorough = r.name == "docker"
		sandboxtest.Run(r.T, cfg)
	})
}

// TestConformanceOverTCP covers the engine's relay, and cuts.
func TestConformanceOverTCP(t *testing.T) {
	sandboxtest.ServeOwner()
	onEngines(t, func(r rig) {
		const grace = 10 * time.Second
		var proxies sync.Map
		cfg := r.suite()
		cfg.NewProvider = func(t *testing.T) *sandbox.Provider {
			link := r.remote()
			p := r.with(t).provider(Options{Host: link.host(), Grace: grace})
			proxies.Store(p, link)
			return p
		}
		// Podman relays 8 KiB at a time.
		cfg.Patience = 2 * time.Minute
		cfg.Cut = func(_ *testing.T, p *sandbox.Provider, _ *sandbox.Sandbox) {
			link, _ := proxies.Load(p)
			link.(*proxy).cut()
		}
		cfg.Owner = &sandboxtest.Owner{URL: "docker:?pull=never&grace=10s&host=" + r.remote().host(), Grace: grace}
		// These are the cases that a transport can change.
		for _, name := range []string{
			"02-streams/exact-bytes", "02-streams/large-stdin", "02-streams/a-stalled-command-stalls-no-other",
			"07-once/a-command-survives-a-cut", "07-once/cuts-at-any-moment", "07-once/an-unknown-fate-is-errlost",
			"11-create/cancel-leaves-nothing", "12-lifetime/close-destroys", "12-lifetime/owner-killed", "12-lifetime/kept-through-a-reboot",
			"14-mounts/secret", "14-mounts/volume", "14-mounts/host-is-read-only-unless-said", "capabilities/pause", "ports/half-close",
		} {
			r.Run(name, func(t *testing.T) {
				t.Parallel()
				assert.Empty(t, sandboxtest.Failures(t, cfg, name))
			})
		}
	})
}
