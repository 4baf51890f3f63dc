package sandbox_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/mock"
)

func TestWithEnvLiesBelowACommandsOwn(t *testing.T) {
	m := mock.New(t)
	plain := m.Sandbox()
	view := plain.WithEnv(map[string]string{"A": "1", "B": "1", "C": "1"}).As("").WithEnv(map[string]string{"D": "2"})
	cmd := sandbox.Cmd{Script: "env", Env: map[string]string{"B": "own"}, Unset: []string{"C"}}
	for _, sb := range []*sandbox.Sandbox{view, plain} {
		m.Queue()
		_, err := sb.Run(t.Context(), cmd)
		require.NoError(t, err)
	}
	calls := m.Calls(mock.OpRun)
	require.Equal(t, map[string]string{"A": "1", "B": "own", "D": "2"}, calls[0].Cmd.Env)
	require.Equal(t, map[string]string{"B": "own"}, calls[1].Cmd.Env)
}
