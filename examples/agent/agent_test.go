package main

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox-mock/fault"
	"github.com/sandseam/sandseam/sandbox/mock"
)

const failure = "FAIL: sum.sh 1 2 3: got -6, want 6\n"

func TestOnTheMock(t *testing.T) {
	m := mock.New(t)
	m.On("sh test.sh").Stderr(failure).Exit(1)
	m.On("sh test.sh").Stdout("PASS\n")

	require.NoError(t, fix(t.Context(), m.Provider(), scripted, io.Discard))
	name := m.Calls(mock.OpCreate)[0].Spec.Name
	assert.Contains(t, m.Files(name)["sum.sh"], "total + n")
}

func TestTheModelHearsOfAFullDisk(t *testing.T) {
	m := mock.New(t)
	m.On("sh test.sh").Always().Stderr(failure).Exit(1)
	p, err := fault.Inject(m.Provider(), fault.Fault{Kind: fault.DiskFull, Calls: []string{"WriteFile"}})
	require.NoError(t, err)

	var log strings.Builder
	require.ErrorContains(t, fix(t.Context(), p, scripted, &log), "the model expected")
	assert.Contains(t, log.String(), "no space left")
}
