//go:build linux

package workspace_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	workspace "github.com/sandseam/sandseam/sandbox-workspace"
	"github.com/sandseam/sandseam/sandbox/pool"
)

func TestAPoolOfWorkspaces(t *testing.T) {
	everywhere(t, func(s site) {
		def := workspace.Definition{Setup: []workspace.Step{{"echo set up >>log"}}}
		warm, err := pool.New(func(ctx context.Context) (*workspace.Workspace, error) {
			return workspace.Create(ctx, s.p, def, s.opts)
		}, pool.Options{})
		require.NoError(s, err)
		defer func() { assert.NoError(s, warm.Close()) }()
		for range 2 {
			require.NoError(s, warm.Wait(s.Context()))
			w, ok := warm.TryClaim(s.Context())
			require.True(s, ok)
			assert.Contains(s, s.sh(w, "echo used >>log; tr '\n' , <log; wc -l <log"), "set up,used,2")
			require.NoError(s, w.Close())
		}
	})
}
