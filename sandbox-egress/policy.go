package egress

import (
	"fmt"
	"io/fs"
	"net/netip"
	"slices"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// A Policy says what a sandbox may reach. The zero Policy allows nothing.
//
// A rule is a name, "*.example.com", "*", an address, a range such as
// "10.1.0.0/16", or a preset such as "@npm". All but a preset can end in ":PORT",
// and otherwise mean every port. A name is allowed only by a rule for names, and
// an address that is not public only by a rule that lists it.
type Policy struct {
	Allow []string
	// Deny wins over Allow, and also applies to the addresses of a name.
	Deny []string
	// Secrets also allow their hosts.
	Secrets []Secret
}

// Validate reports the first rule or secret of p that is malformed.
func (p Policy) Validate() error {
	_, err := p.compile()
	return err
}

// A layer is one party's rules. A connection has to pass every layer.
type layer struct {
	allow, deny rules
	// limit is whether they are those of [Options.Limit].
	limit bool
}

// A ruling is a policy, ready for use. It is never changed.
type ruling struct {
	layers  []layer
	secrets []*secret
	masks   *masks
}

func (p Policy) compile() (r *ruling, err error) {
	var l layer
	if l.allow, err = parseRules(p.Allow); err != nil {
		return nil, err
	}
	if l.deny, err = parseRules(p.Deny); err != nil {
		return nil, err
	}
	r = &ruling{}
	if r.secrets, err = compileSecrets(p.Secrets); err != nil {
		return nil, err
	}
	for _, s := range r.secrets {
		l.allow = append(l.allow, s.hosts...)
	}
	r.layers = []layer{l}
	return r, nil
}

// within puts r under limit, and refuses a rule that could not take effect.
func (r *ruling) within(limit layer) error {
	for _, inner := range r.layers[0].allow {
		if !inner.all && !slices.ContainsFunc(limit.allow, func(outer rule) bool { return outer.covers(inner) }) {
			return driver.Errorf(fs.ErrPermission, "egress to %q is beyond what the operator allows", inner.text)
		}
	}
	r.layers = append(r.layers, limit)
	return nil
}

// A refusal is an error whose text is for the sandbox and the user.
type refusal struct {
	reason string
	// rule is the deny rule that applied, and add the rule that would allow it.
	rule, add string
	operators bool
}

func (r *refusal) Error() string { return r.reason }

func refuse(format string, args ...any) *refusal {
	return &refusal{reason: fmt.Sprintf(format, args...)}
}

func (l layer) denies(t target, what string) *refusal {
	switch r := l.deny.find(t); {
	case r == nil:
		return nil
	case l.limit:
		return &refusal{reason: "the operator's rule " + r.text + " denies " + what, rule: r.text}
	default:
		return &refusal{reason: "the rule " + r.text + " denies " + what, rule: r.text}
	}
}

// A permit says why a target is allowed.
type permit struct {
	rule string
	// exact is whether every layer names the host itself, so that no command chose it.
	exact bool
}

// permits judges t by its text alone: to look a name up would already send it out.
func (r *ruling) permits(t target) (permit, *refusal) {
	p := permit{exact: true}
	for _, l := range r.layers {
		if no := l.denies(t, "it"); no != nil {
			return p, no
		}
	}
	for _, l := range slices.Backward(r.layers) {
		found := l.allow.find(t)
		if found == nil {
			return p, &refusal{reason: "no rule allows it", add: t.String(), operators: l.limit}
		}
		p = permit{found.text, p.exact && found.name != ""}
	}
	return p, nil
}

// reachable returns those of a target's addresses that may be dialled.
func (r *ruling) reachable(addrs []netip.Addr, port uint16) (usable []netip.Addr, no *refusal) {
next:
	for _, addr := range addrs {
		at := target{host{addr: addr.Unmap()}, port}
		for _, l := range r.layers {
			if no := l.denies(at, "its address "+at.addr.String()); no != nil {
				return nil, no
			}
		}
		for _, l := range slices.Backward(r.layers) {
			if !l.allow.reaches(addr, port) {
				if no == nil || addr.Is4() {
					no = &refusal{reason: "its address " + at.addr.String() + " is not public, and no rule lists it", add: at.String(), operators: l.limit}
				}
				continue next
			}
		}
		usable = append(usable, at.addr)
	}
	if len(usable) > 0 {
		return usable, nil
	}
	return nil, no
}

// bound returns the secrets that are for t.
func (r *ruling) bound(t target) (list []*secret) {
	for _, s := range r.secrets {
		if s.hosts.find(t) != nil {
			list = append(list, s)
		}
	}
	return list
}

// announces checks the name that a client gives inside its tunnel to t, since
// one address can serve many hosts.
func (r *ruling) announces(t target, what, text string) *refusal {
	if text == "" && t.name == "" {
		return nil
	}
	said, err := parseTarget(text, t.port)
	if err == nil && said.host == t.host {
		return nil
	}
	// A client that resolves names itself asks for an address.
	if err == nil && t.name == "" {
		if _, no := r.permits(target{said.host, t.port}); no == nil {
			return nil
		}
	}
	return refuse("the %s %.100q does not match it", what, text)
}
