package sandbox_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/mock"
)

func passedChecks(report sandbox.Report) (names []string) {
	for _, c := range report.Checks {
		if c.Status == sandbox.CheckPass {
			names = append(names, c.Name)
		}
	}
	return names
}

func TestDoctorReportsAFailedCreate(t *testing.T) {
	m := mock.New(t)
	m.FailNext(mock.OpCreate, errors.New("the engine is down: start it"))
	report := m.Provider().Doctor(t.Context(), sandbox.Spec{})
	require.False(t, report.OK())
	require.Equal(t, []sandbox.Check{{Name: "create", Status: sandbox.CheckFail, Detail: "create sandbox: the engine is down: start it"}}, report.Checks)
}

func TestDoctorPassesNothingItCannotTry(t *testing.T) {
	p := mock.New(t).Provider()
	report := p.Doctor(t.Context(), sandbox.Spec{Name: "mine", Keep: true})
	require.True(t, report.OK())
	require.Equal(t, []string{"create", "clean-up"}, passedChecks(report))
}

// failingProbes has sandboxes whose first command works, and whose others end
// at once with one status and no output.
type failingProbes struct {
	driver.Provider
	status int
}

func (p failingProbes) Create(ctx context.Context, spec sandbox.Spec) (driver.Sandbox, error) {
	sb, err := p.Provider.Create(ctx, spec)
	return failingProbe{sb, p.status}, err
}

type failingProbe struct {
	driver.Sandbox
	status int
}

func (s failingProbe) Info() sandbox.Info {
	info := s.Sandbox.Info()
	info.Capabilities = sandbox.Capabilities{Commands: true, Network: sandbox.NetworkNone}
	return info
}

func (s failingProbe) Run(_ context.Context, cmd sandbox.Cmd) (sandbox.Exit, error) {
	if strings.Contains(cmd.Args[2], "sleep 0") {
		_, err := cmd.Stdout.Write([]byte(cmd.Args[4] + "\n.end\n"))
		return sandbox.Exit{}, err
	}
	return sandbox.Exit{ExitCode: s.status}, nil
}

func TestDoctorTakesNoSilenceForAPass(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	env := os.Environ()
	for _, status := range []int{0, 1, 127} {
		report := sandbox.NewProvider(failingProbes{mock.New(t).Provider().Driver(), status}).Doctor(t.Context(), sandbox.Spec{})
		require.False(t, report.OK())
		require.Equal(t, []string{"create", "commands", "clean-up"}, passedChecks(report))
	}
	left, err := os.ReadDir(home)
	require.NoError(t, err)
	require.Empty(t, left)
	require.ElementsMatch(t, env, os.Environ())
}
