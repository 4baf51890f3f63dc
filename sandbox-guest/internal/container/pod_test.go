//go:build linux

package container

import (
	"errors"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAPolicyPassesOnlyIfTheServersAddressIsCutOff(t *testing.T) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer ln.Close()
	host, port, err := net.SplitHostPort(ln.Addr().String())
	require.NoError(t, err)
	require.ErrorContains(t, verifyCutOff(host, port), "does not enforce")

	require.NoError(t, ln.Close())
	require.NoError(t, verifyCutOff(host, port))
	for _, noAddress := range []string{"", "localhost"} {
		require.ErrorIs(t, verifyCutOff(noAddress, port), errors.ErrUnsupported, noAddress)
	}
}
