package sandboxtest_test

import (
	"testing"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/mock"
	"github.com/sandseam/sandseam/sandbox/sandboxtest"
)

func mockConfig(t *testing.T) sandboxtest.Config {
	m := mock.New(t)
	return sandboxtest.Config{
		NewProvider: func(*testing.T) *sandbox.Provider { return m.Provider() },
		Reboot:      func(_ *testing.T, sb *sandbox.Sandbox) { m.Stop(sb.Name()) },
		Enforced:    []sandboxtest.Request{sandboxtest.RequestUser, sandboxtest.RequestWorkspace},
	}
}

func TestMock(t *testing.T) {
	t.Parallel()
	sandboxtest.Run(t, mockConfig(t))
}
