//go:build linux

package k8s

import (
	"context"
	"errors"
	"io/fs"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/sandboxtest"
)

func TestConformance(t *testing.T) {
	sandboxtest.ServeOwner()
	r := onCluster(t)
	t.Parallel()
	admin := r.admin()
	var taps sync.Map
	sandboxtest.Run(t, sandboxtest.Config{
		NewProvider: func(t *testing.T) *sandbox.Provider {
			tap := new(wiretap)
			p := r.with(t).tapped(tap).provider()
			taps.Store(p, tap)
			return p
		},
		Spec:        sandbox.Spec{Image: debian},
		SameMachine: true,
		NoPull:      true,
		// The suite starts with twenty Pods at once, on the cores that also run the cluster.
		Patience: 2 * time.Minute,
		RemoveVolume: func(t *testing.T, name string) {
			if claim, err := admin.get(context.Background(), claims, volumePrefix+name); !errors.Is(err, fs.ErrNotExist) {
				require.NoError(t, err)
				assert.NoError(t, admin.delete(context.Background(), claims, claim, 0))
			}
		},
		Cut: func(_ *testing.T, p *sandbox.Provider, _ *sandbox.Sandbox) {
			tap, _ := taps.Load(p)
			tap.(*wiretap).cut()
		},
		Reboot: func(t *testing.T, sb *sandbox.Sandbox) { r.with(t).stop(sb.Name()) },
		Owner:  &sandboxtest.Owner{URL: r.url + "&grace=" + grace.String(), Grace: grace},
		Enforced: []sandboxtest.Request{
			sandboxtest.RequestMemory, sandboxtest.RequestCPUs, sandboxtest.RequestNoNetwork,
			sandboxtest.RequestNetwork, sandboxtest.RequestUser, sandboxtest.RequestWorkspace,
		},
		Images: sandboxtest.Images{
			BusyBox: busybox, NoShell: "localhost/sbx/noshell:1", NoShellArgs: []string{"/true"},
			Path: "localhost/sbx/path:1", User: "localhost/sbx/user:1",
		},
	})
}
