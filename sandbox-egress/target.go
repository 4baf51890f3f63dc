package egress

import (
	"errors"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

// A host is a name or an address, in the one spelling that is checked, logged and used.
type host struct {
	name string
	addr netip.Addr
}

func (h host) String() string {
	if h.name != "" {
		return h.name
	}
	return h.addr.String()
}

// A target is where a command wants to go.
type target struct {
	host
	port uint16
}

func (t target) String() string { return net.JoinHostPort(t.host.String(), strconv.Itoa(int(t.port))) }

const maxName = 253

var (
	// Real hosts have underscores and double hyphens, which idna.Lookup refuses.
	names     = idna.New(idna.MapForLookup(), idna.BidiRule(), idna.StrictDomainName(false), idna.CheckHyphens(false))
	legalName = regexp.MustCompile(`^[a-z0-9_-]+(\.[a-z0-9_-]+)*$`)
	// Some resolvers read 127.1, 0x7f000001 and 2130706433 as addresses.
	endsInNumber = regexp.MustCompile(`(^|\.)([0-9]+|0x[0-9a-f]*)$`)

	errHost = errors.New("that is no host name or IP address")
	errPort = errors.New("a port is a number from 1 to 65535")
)

func parseHost(text string) (host, error) {
	if len(text) > 4*maxName || !utf8.ValidString(text) {
		return host{}, errHost
	}
	if addr, err := netip.ParseAddr(text); err == nil {
		if addr.Zone() != "" {
			return host{}, errors.New("an address cannot have a zone")
		}
		return host{addr: addr.Unmap()}, nil
	}
	name, err := names.ToASCII(text)
	switch name = strings.TrimSuffix(name, "."); {
	case err != nil || len(name) > maxName || !legalName.MatchString(name):
		return host{}, errHost
	case endsInNumber.MatchString(name):
		return host{}, errors.New("an IPv4 address is four decimal numbers with no leading zeros")
	}
	return host{name: name}, nil
}

// cutPort splits HOST, HOST:PORT, [HOST]:PORT or a bare IPv6 address. No port is 0.
func cutPort(text string) (rest string, port uint16, err error) {
	rest, digits, err := net.SplitHostPort(text)
	if err != nil {
		if inner, ok := strings.CutPrefix(text, "["); ok && strings.HasSuffix(inner, "]") {
			return inner[:len(inner)-1], 0, nil
		}
		return text, 0, nil
	}
	n, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || n == 0 {
		return "", 0, errPort
	}
	return rest, uint16(n), nil
}

// parseTarget reads an authority, whose port defaults to usual.
func parseTarget(text string, usual uint16) (t target, err error) {
	if text, t.port, err = cutPort(text); err != nil {
		return t, err
	}
	if t.port == 0 {
		if t.port = usual; usual == 0 {
			return t, errPort
		}
	}
	t.host, err = parseHost(text)
	return t, err
}
