package fault_test

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox-mock/fault"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
	"github.com/sandseam/sandseam/sandbox/mock"
	"github.com/sandseam/sandseam/sandbox/sandboxtest"
)

func inject(t *testing.T, m *mock.Mock, faults ...fault.Fault) *sandbox.Provider {
	t.Helper()
	p, err := fault.Inject(m.Provider(), faults...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, p.Close()) })
	return p
}

func create(t *testing.T, m *mock.Mock, faults ...fault.Fault) *sandbox.Sandbox {
	t.Helper()
	sb, err := inject(t, m, faults...).Create(t.Context(), sandbox.Spec{})
	require.NoError(t, err)
	return sb
}

func TestConformanceWithNoFault(t *testing.T) {
	m := mock.New(t)
	sandboxtest.Run(t, sandboxtest.Config{
		NewProvider: func(t *testing.T) *sandbox.Provider { return inject(t, m) },
		Reboot:      func(_ *testing.T, sb *sandbox.Sandbox) { m.Stop(sb.Name()) },
	})
}

// struck draws 40 calls as x for one that was cut and . for one that ran.
func struck(t *testing.T, f fault.Fault) string {
	m := mock.New(t)
	m.On("true").Always()
	f.Kind, f.Calls = fault.CutBefore, []string{"Run"}
	sb := create(t, m, f)
	marks := bytes.Repeat([]byte("."), 40)
	for i := range marks {
		require.NoError(t, sb.Mkdir(t.Context(), "d", 0))
		if _, err := sb.Run(t.Context(), sandbox.Cmd{Script: "true"}); err != nil {
			require.ErrorIs(t, err, sandbox.ErrUnavailable)
			marks[i] = 'x'
		}
	}
	assert.Len(t, m.Commands(), bytes.Count(marks, []byte(".")))
	return string(marks)
}

func TestSelection(t *testing.T) {
	assert.Regexp(t, `^\.\.xxx\.+$`, struck(t, fault.Fault{Skip: 2, Times: 3}))
	half := struck(t, fault.Fault{Probability: 0.5, Seed: 1})
	assert.Regexp(t, `(x+\.+){4}`, half)
	assert.Equal(t, half, struck(t, fault.Fault{Probability: 0.5, Seed: 1}))
	assert.NotEqual(t, half, struck(t, fault.Fault{Probability: 0.5, Seed: 2}))
}

func TestDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := mock.New(t)
		sb := create(t, m, fault.Fault{Delay: time.Hour, Calls: []string{"WriteFile"}})
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		require.ErrorIs(t, sb.WriteFile(ctx, "late", nil, 0), context.DeadlineExceeded)
		require.NoError(t, sb.WriteFile(t.Context(), "patient", nil, 0))
		assert.Equal(t, map[string]string{"patient": ""}, m.Files(sb.Name()))
	})
}

func TestACutKeepsTheOutputSoFar(t *testing.T) {
	m := mock.New(t)
	m.Seed("f", "0123456789")
	m.On("build").Stdout("abc").Stderr("defgh").Hang()
	m.On("quiet").WriteFile("made", "").Exit(3)
	sb := create(t, m, fault.Fault{Kind: fault.CutDuring, After: 5, Skip: 1})

	res, err := sb.Run(t.Context(), sandbox.Cmd{Script: "build"})
	require.ErrorIs(t, err, sandbox.ErrLost)
	assert.Equal(t, []string{"abc", "de"}, []string{string(res.Stdout), string(res.Stderr)})

	res, err = sb.Run(t.Context(), sandbox.Cmd{Script: "quiet"})
	require.ErrorIs(t, err, sandbox.ErrLost)
	assert.Equal(t, -1, res.ExitCode)
	assert.Contains(t, m.Files(sb.Name()), "made")

	var part bytes.Buffer
	require.ErrorIs(t, sb.ReadTo(t.Context(), "f", &part), sandbox.ErrLost)
	assert.Equal(t, "01234", part.String())
	part.Reset()
	require.ErrorIs(t, sb.ReadTree(t.Context(), ".", func(_ tree.Entry, r io.Reader) error {
		_, err := part.ReadFrom(r)
		return err
	}), sandbox.ErrLost)
	assert.Equal(t, "01234", part.String())

	info, err := sb.Stat(t.Context(), "f")
	require.ErrorIs(t, err, sandbox.ErrLost)
	assert.Zero(t, info)
}

func TestWritesAreAllOrNothing(t *testing.T) {
	for want, f := range map[error]fault.Fault{
		sandbox.ErrLost:       {Kind: fault.CutDuring, After: 2, Skip: 1},
		sandbox.ErrNoCapacity: {Kind: fault.DiskFull, Skip: 1},
	} {
		m := mock.New(t)
		m.Seed("f", "old")
		sb := create(t, m, f)
		assert.ErrorIs(t, sb.WriteFile(t.Context(), "f", []byte("new"), 0), want)
		assert.ErrorIs(t, sb.WriteTree(t.Context(), ".", func(visit tree.Visitor) error {
			return visit(tree.Entry{Name: "f", Mode: 0o644, Size: 3}, bytes.NewReader([]byte("new")))
		}, tree.Replace), want)
		assert.Equal(t, map[string]string{"f": "old"}, m.Files(sb.Name()))
	}
}

func TestALostCreateLeavesNoTemporarySandbox(t *testing.T) {
	p := inject(t, mock.New(t), fault.Fault{Kind: fault.CutDuring, Times: 1})
	_, err := p.Create(t.Context(), sandbox.Spec{})
	require.ErrorIs(t, err, sandbox.ErrLost)
	left, err := p.List(t.Context())
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestBadFaults(t *testing.T) {
	for want, f := range map[string]fault.Fault{
		"does nothing":          {},
		"unknown Kind":          {Kind: 9},
		"negative":              {Delay: -1},
		"takes After":           {Kind: fault.DiskFull, After: 1},
		"not from 0 to 1":       {Delay: 1, Probability: math.NaN()},
		"needs a Probability":   {Delay: 1, Seed: 1},
		`cannot strike "run"`:   {Delay: 1, Calls: []string{"run"}},
		`cannot strike "Close"`: {Delay: 1, Calls: []string{"Close"}},
		`cannot strike "Stat"`:  {Kind: fault.DiskFull, Calls: []string{"Stat"}},
	} {
		_, err := fault.Inject(mock.New(t).Provider(), f)
		assert.ErrorIs(t, err, fs.ErrInvalid)
		assert.ErrorContains(t, err, want)
	}
}
