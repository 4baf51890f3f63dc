//go:build linux

package serve

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// loopback implements [driver.Ports].
type loopback struct{}

func (loopback) Dial(ctx context.Context, port int) (net.Conn, error) {
	var dialer net.Dialer
	var first error
	// A server told to listen on "localhost" may have taken either address.
	for _, addr := range []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()} {
		conn, err := dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, netip.AddrPortFrom(addr, uint16(port)))
		if err == nil {
			return conn, nil
		}
		if first == nil {
			first = err
		}
	}
	if errors.Is(first, unix.ECONNREFUSED) {
		return nil, fmt.Errorf("nothing listens on port %d in the sandbox: %w", port, unix.ECONNREFUSED)
	}
	return nil, first
}

func (loopback) Listen(_ context.Context, port int) (net.Listener, error) {
	ln, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
	if errors.Is(err, unix.EADDRINUSE) {
		return nil, driver.Errorf(fs.ErrExist, "port %d is in use in the sandbox: use another, or 0 for any", port)
	} else if err != nil {
		return nil, err
	}
	return ln, nil
}
