package egress

import (
	"cmp"
	"context"
	"crypto/x509"
	"log/slog"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/net/http/httpproxy"
)

// DefaultConnections is the default of [Options.Connections].
const DefaultConnections = 256

// Options configure a [Gate]. The zero value allows nothing.
type Options struct {
	Policy Policy
	// Limit, if set, is the most that any policy of this gate can allow. It is for
	// a service whose users write the policies. Their "*" means all of Limit.
	Limit *Policy
	// Audit gets a line for each decision, before it takes effect.
	Audit *slog.Logger
	// Remedy words the advice in a refusal, given the rule that would allow it.
	Remedy func(rule string) string
	// Connections is the most that one sandbox has open. Further ones wait.
	Connections int
	// DetachToPort points detached commands at [Port] even while another client
	// has it. It is for a program that leaves once they have started.
	DetachToPort bool

	// Upstream returns the http, https or socks5 proxy through which this machine
	// reaches a URL, or nil. The default reads HTTPS_PROXY, HTTP_PROXY and NO_PROXY.
	Upstream func(*url.URL) (*url.URL, error)
	// Roots verify the hosts that get secrets. The default is the system's.
	Roots *x509.CertPool
	// Resolve and Dial replace those of package net. Resolve gets only allowed
	// names, and Dial only checked addresses and the upstream proxy's.
	Resolve func(ctx context.Context, network, host string) ([]netip.Addr, error)
	Dial    func(ctx context.Context, network, address string) (net.Conn, error)
}

// A Gate holds one policy, for any number of sandboxes. It is safe for
// concurrent use, and needs no closing: each proxy ends with its sandbox.
type Gate struct {
	opts   Options
	limit  *layer
	ruling atomic.Pointer[ruling]

	mu       sync.Mutex
	open     map[*farConn]struct{}
	watchers map[*func(string)]struct{}
}

// New returns a gate, or says which rule or secret is malformed.
func New(opts Options) (*Gate, error) {
	if opts.Connections < 0 {
		return nil, invalid("Connections cannot be negative")
	}
	opts.Connections = cmp.Or(opts.Connections, DefaultConnections)
	opts.Audit = cmp.Or(opts.Audit, slog.New(slog.DiscardHandler))
	if opts.Remedy == nil {
		opts.Remedy = func(rule string) string { return "add the rule " + rule }
	}
	if opts.Upstream == nil {
		opts.Upstream = httpproxy.FromEnvironment().ProxyFunc()
	}
	if opts.Resolve == nil {
		opts.Resolve = net.DefaultResolver.LookupNetIP
	}
	if opts.Dial == nil {
		opts.Dial = new(net.Dialer).DialContext
	}
	g := &Gate{opts: opts, open: map[*farConn]struct{}{}, watchers: map[*func(string)]struct{}{}}
	g.opts.Policy, g.opts.Limit = Policy{}, nil
	if opts.Limit != nil {
		r, err := opts.Limit.compile()
		if err != nil {
			return nil, err
		}
		g.limit = &r.layers[0]
		g.limit.limit = true
	}
	if err := g.SetPolicy(opts.Policy); err != nil {
		return nil, err
	}
	return g, nil
}

// SetPolicy replaces the policy, and cuts the connections that the new one would
// refuse. After an error the old one stands. Only later commands get a new secret's variable.
func (g *Gate) SetPolicy(p Policy) error {
	r, err := p.compile()
	if err == nil && g.limit != nil {
		err = r.within(*g.limit)
	}
	if err != nil {
		return err
	}
	r.masks = r.maskAlso()

	var cut []*farConn
	g.mu.Lock()
	g.ruling.Store(r)
	for c := range g.open {
		if r.recheck(c.route) != nil {
			cut = append(cut, c)
		}
	}
	g.mu.Unlock()
	for _, c := range cut {
		g.opts.Audit.Info("egress", "sandbox", c.sandbox, "decision", "cut", "host", c.route.host.String(), "port", c.route.port)
		c.Close()
	}
	return nil
}

// WatchRefusals calls fn with the text of each refusal, before the command learns
// of it, until stop is called. Calls do not overlap, and fn must not use the gate.
func (g *Gate) WatchRefusals(fn func(text string)) (stop func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.watchers[&fn] = struct{}{}
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.watchers, &fn)
	}
}

// A decision is about one tunnel or one request. It holds no path, header or
// body, where a credential could be.
type decision struct {
	sandbox, via string
	target       target
}

func (g *Gate) audit(d decision, verdict string, attrs ...slog.Attr) {
	all := []slog.Attr{slog.String("sandbox", d.sandbox), slog.String("decision", verdict), slog.String("via", d.via)}
	if d.target.port != 0 {
		all = append(all, slog.String("host", d.target.host.String()), slog.Int("port", int(d.target.port)))
	}
	attrs = slices.DeleteFunc(attrs, func(a slog.Attr) bool { return a.Value.Kind() == slog.KindString && a.Value.String() == "" })
	g.opts.Audit.LogAttrs(context.Background(), slog.LevelInfo, "egress", append(all, attrs...)...)
}

func (g *Gate) allowed(d decision, r *route, secrets []string) {
	attrs := []slog.Attr{slog.String("rule", r.rule)}
	if len(r.addrs) > 0 {
		attrs = append(attrs, slog.Any("addresses", r.addrs))
	}
	if len(secrets) > 0 {
		attrs = append(attrs, slog.Any("secrets", secrets))
	}
	g.audit(d, "allow", attrs...)
}

// refused records a refusal, and returns its text.
func (g *Gate) refused(d decision, no *refusal) string {
	g.audit(d, "deny", slog.String("rule", no.rule), slog.String("reason", no.reason))
	text := "egress was refused: " + no.reason
	if d.target.port != 0 {
		text = "egress to " + d.target.String() + " was refused: " + no.reason
	}
	if no.operators {
		text += "; only the operator can allow " + no.add
	} else if no.add != "" {
		text += "; " + g.opts.Remedy(no.add)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for fn := range g.watchers {
		(*fn)(text)
	}
	return text
}
