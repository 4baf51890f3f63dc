package lxd

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox/driver"
)

func TestALimitThatTheServerWouldIgnoreIsRefused(t *testing.T) {
	warnings := []warning{
		{"Couldn't find the CGroup memory controller", "acknowledged", "a"},
		{"Couldn't find the CGroup pids controller", "resolved", "a"},
	}
	require.ErrorIs(t, checkControllers(driver.Limits{Memory: 1 << 30}, warnings, ""), errors.ErrUnsupported)
	require.NoError(t, checkControllers(driver.Limits{Memory: 1 << 30}, warnings, "b"))
	require.NoError(t, checkControllers(driver.Limits{CPUs: 1, Processes: 9}, warnings, ""))
}
