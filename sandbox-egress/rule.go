package egress

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/netguard"
)

// MaxRules is the most rules in each list of a [Policy].
const MaxRules = 10_000

func invalid(format string, args ...any) error { return driver.Errorf(fs.ErrInvalid, format, args...) }

// A rule has one of all, name, suffix and network. Port 0 is every port.
type rule struct {
	text    string
	all     bool
	name    string
	suffix  string // with its dot
	network netip.Prefix
	port    uint16
}

func parseRule(text string) (r rule, err error) {
	r.text = text
	if strings.Contains(text, "://") {
		return r, errors.New("give a host, not a URL")
	}
	if text, r.port, err = cutPort(text); err != nil {
		return r, err
	}
	if r.all = text == "*"; r.all {
		return r, nil
	}
	if strings.Contains(text, "/") {
		network, err := netip.ParsePrefix(text)
		if err != nil {
			return r, errors.New("a rule has no path, and a range is written as 10.1.0.0/16")
		}
		if inner := netguard.Canonical(network.Addr()); inner != network.Addr() && network.Bits() >= 96 {
			network = netip.PrefixFrom(inner, network.Bits()-96)
		}
		r.network = network.Masked()
		return r, nil
	}
	text, wild := strings.CutPrefix(text, "*.")
	h, err := parseHost(text)
	switch {
	case strings.ContainsAny(text, ", "):
		return r, errors.New("a rule names one host")
	case strings.Contains(text, "*") || strings.HasPrefix(text, ".") || wild && h.addr.IsValid():
		return r, errors.New("a wildcard is written as *.example.com")
	case wild:
		r.suffix = "." + h.name
	case h.addr.IsValid():
		addr := netguard.Canonical(h.addr)
		r.network = netip.PrefixFrom(addr, addr.BitLen())
	default:
		r.name = h.name
	}
	return r, err
}

func (r rule) matches(t target) bool {
	switch {
	case r.port != 0 && r.port != t.port:
		return false
	case r.all:
		return true
	case t.name == "":
		return r.network.Contains(netguard.Canonical(t.addr))
	}
	return r.name == t.name || r.suffix != "" && strings.HasSuffix(t.name, r.suffix)
}

// covers reports whether r matches all that inner does.
func (r rule) covers(inner rule) bool {
	if inner.network.IsValid() {
		return r.matches(target{host{addr: inner.network.Addr()}, inner.port}) && r.network.Bits() <= inner.network.Bits()
	}
	return r.matches(target{host{name: inner.name + inner.suffix}, inner.port})
}

type rules []rule

func parseRules(texts []string) (list rules, err error) {
	if len(texts) > MaxRules {
		return nil, invalid("%d rules are too many: the most is %d", len(texts), MaxRules)
	}
	for _, text := range texts {
		text = strings.TrimSpace(text)
		parts := []string{text}
		if name, ok := strings.CutPrefix(text, "@"); ok {
			if parts = presets[strings.ToLower(name)]; parts == nil {
				return nil, invalid("unknown preset %.100q: there are @%s", text, strings.Join(slices.Sorted(maps.Keys(presets)), ", @"))
			}
		}
		for _, part := range parts {
			r, err := parseRule(part)
			if err != nil {
				return nil, invalid("bad rule %s: %w", quoteRule(text), err)
			}
			r.text = text
			list = append(list, r)
		}
	}
	return list, nil
}

// quoteRule leaves out what may be a URL's password.
func quoteRule(text string) string {
	if i := strings.LastIndexByte(text, '@'); i > 0 {
		text = "…" + text[i:]
	}
	return fmt.Sprintf("%.100q", text)
}

// find returns the rule that matches t, and prefers one that names it exactly.
func (list rules) find(t target) (found *rule) {
	for i := range list {
		if r := &list[i]; r.matches(t) && (found == nil || r.name != "") {
			found = r
		}
	}
	return found
}

// reaches reports whether addr is public or is listed itself. A range lists it
// only from within the range that makes it not public, so 0.0.0.0/0 lists nothing.
func (list rules) reaches(addr netip.Addr, port uint16) bool {
	class, network := netguard.Classify(addr)
	return class == netguard.Public || slices.ContainsFunc(list, func(r rule) bool {
		return r.network.IsValid() && r.network.Bits() >= network.Bits() && r.matches(target{host{addr: addr}, port})
	})
}
