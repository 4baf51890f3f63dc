// Package netguard tells public addresses from those that a sandbox must not be
// led to: this machine, its private networks and the clouds' metadata services.
package netguard

import (
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"
)

// A Class is the kind of place that an address leads to.
type Class int

const (
	// Public is the internet.
	Public Class = iota
	// Private is loopback, the private networks, and this machine's own addresses.
	Private
	// Special holds no public server: link-local, unspecified, reserved and
	// multicast ranges, tunnels to IPv4, and the clouds' metadata services.
	Special
)

func networks(texts ...string) (list []netip.Prefix) {
	for _, text := range texts {
		list = append(list, netip.MustParsePrefix(text))
	}
	return list
}

var (
	private = networks("127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "::1/128", "fc00::/7")
	// The narrower of two ranges comes first.
	special = networks("169.254.169.254/32", "168.63.129.16/32", "100.100.100.200/32", "fd00:ec2::/32", "fd20:ce::254/128",
		"0.0.0.0/8", "169.254.0.0/16", "192.0.0.0/24", "192.88.99.0/24", "198.18.0.0/15", "224.0.0.0/3", "2001::/23", "2002::/16")
	globalIPv6 = netip.MustParsePrefix("2000::/3")
	nat64      = netip.MustParsePrefix("64:ff9b::/96")
)

// Canonical returns addr without its zone, and as the IPv4 address that it
// stands for if it is IPv4-mapped or NAT64.
func Canonical(addr netip.Addr) netip.Addr {
	if addr = addr.WithZone("").Unmap(); nat64.Contains(addr) {
		return netip.AddrFrom4([4]byte(addr.AsSlice()[12:]))
	}
	return addr
}

// Classify returns the class of addr and, unless that is Public, the range that
// gives it that class.
func Classify(addr netip.Addr) (Class, netip.Prefix) {
	addr = Canonical(addr)
	holds := func(p netip.Prefix) bool { return p.Contains(addr) }
	if i := slices.IndexFunc(special, holds); i >= 0 {
		return Special, special[i]
	}
	if i := slices.IndexFunc(private, holds); i >= 0 {
		return Private, private[i]
	}
	switch alone := netip.PrefixFrom(addr, addr.BitLen()); {
	case isOwn(addr):
		return Private, alone
	case !addr.Is4() && !globalIPv6.Contains(addr):
		return Special, alone
	}
	return Public, netip.Prefix{}
}

type survey struct {
	at    time.Time
	addrs []net.Addr
}

// own is kept for a second, since asking costs more than a connection does.
var own atomic.Pointer[survey]

// isOwn reports whether addr is this machine's, where a firewall would not be in the way.
func isOwn(addr netip.Addr) bool {
	s := own.Load()
	if s == nil || time.Since(s.at) > time.Second {
		s = &survey{at: time.Now()}
		s.addrs, _ = net.InterfaceAddrs()
		own.Store(s)
	}
	return slices.ContainsFunc(s.addrs, func(a net.Addr) bool {
		network, ok := a.(*net.IPNet)
		return ok && network.IP.Equal(addr.AsSlice())
	})
}
