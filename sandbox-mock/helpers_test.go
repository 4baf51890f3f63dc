package replay

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/mock"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var patient = Options{Patience: time.Minute}

// record returns the recording of what run does on the mock.
func record(t *testing.T, m *mock.Mock, opts Options, run func(*sandbox.Provider)) string {
	t.Helper()
	rec := Record(m.Provider(), opts)
	run(rec.Provider)
	file := filepath.Join(t.TempDir(), "new", "run.replay")
	require.NoError(t, rec.Save(t.Context(), file))
	return read(t, file)
}

func read(t testing.TB, file string) string {
	t.Helper()
	data, err := os.ReadFile(file)
	require.NoError(t, err)
	return string(data)
}

// play returns the error of the player's Close.
func play(t *testing.T, recording string, opts Options, run func(*sandbox.Provider)) error {
	t.Helper()
	p, err := newPlayer("run.replay", recording, opts)
	require.NoError(t, err)
	run(p.Provider)
	return p.Close()
}

func create(t *testing.T, p *sandbox.Provider, spec sandbox.Spec) *sandbox.Sandbox {
	t.Helper()
	sb, err := p.Create(t.Context(), spec)
	require.NoError(t, err)
	return sb
}
