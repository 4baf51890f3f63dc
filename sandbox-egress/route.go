package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"time"
)

const (
	// patience bounds a lookup, a dial, a handshake and the head of a request.
	patience = 30 * time.Second
	// stagger is how long one address has before the next is tried too.
	stagger      = 250 * time.Millisecond
	maxAddresses = 16
)

// A route is an allowed target and the way to it.
type route struct {
	target
	permit
	// addrs were resolved once and checked. There are none if only the upstream proxy knows the name.
	addrs    []netip.Addr
	upstream *url.URL
}

// route returns a [*refusal] if r does not allow t.
func (g *Gate) route(ctx context.Context, r *ruling, t target, scheme string) (*route, error) {
	p, no := r.permits(t)
	if no != nil {
		return nil, no
	}
	upstream, err := g.opts.Upstream(&url.URL{Scheme: scheme, Host: t.String()})
	if err != nil {
		return nil, errors.New("the host's own proxy setting is not valid") // the cause may quote a password
	}
	way := &route{target: t, permit: p, addrs: []netip.Addr{t.addr}, upstream: upstream}
	if t.name != "" {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		if way.addrs, err = g.opts.Resolve(ctx, "ip", t.name); err != nil || len(way.addrs) == 0 {
			if way.addrs = nil; way.byName() {
				return way, nil
			}
			return nil, errors.New("the host cannot resolve its name")
		}
	}
	all := len(way.addrs)
	if way.addrs, no = r.reachable(way.addrs, t.port); no != nil {
		return nil, no
	}
	// The upstream proxy might take one of the addresses that were left out.
	way.exact = way.exact && len(way.addrs) == all
	return way, nil
}

// byName reports whether the upstream proxy is given the name, which many insist
// on. It then resolves the name again, so a command must not have chosen it.
func (r *route) byName() bool { return r.upstream != nil && r.exact }

// recheck judges a route that was made under another policy.
func (r *ruling) recheck(way *route) *refusal {
	if _, no := r.permits(way.target); no != nil {
		return no
	}
	for i := range way.addrs {
		if _, no := r.reachable(way.addrs[i:i+1], way.port); no != nil {
			return no
		}
	}
	return nil
}

func (g *Gate) dial(ctx context.Context, way *route) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	dial := func(ctx context.Context, address string) (net.Conn, error) { return g.opts.Dial(ctx, "tcp", address) }
	if way.upstream != nil {
		dial = func(ctx context.Context, address string) (net.Conn, error) {
			return g.through(ctx, way.upstream, address)
		}
	}
	if way.byName() {
		return dial(ctx, way.String())
	}
	if len(way.addrs) == 1 {
		return dial(ctx, netip.AddrPortFrom(way.addrs[0], way.port).String())
	}
	type attempt struct {
		conn net.Conn
		err  error
	}
	addrs, done := way.addrs[:min(len(way.addrs), maxAddresses)], make(chan attempt)
	var failure error
	for running := 0; running > 0 || len(addrs) > 0; {
		var next <-chan time.Time
		if len(addrs) > 0 {
			go func(address string) {
				conn, err := dial(ctx, address)
				select {
				case done <- attempt{conn, err}:
				case <-ctx.Done():
					if err == nil {
						conn.Close()
					}
				}
			}(netip.AddrPortFrom(addrs[0], way.port).String())
			running, addrs, next = running+1, addrs[1:], time.After(stagger)
		}
		select {
		case a := <-done:
			if running--; a.err == nil {
				return a.conn, nil
			}
			failure = a.err
		case <-next:
		case <-ctx.Done():
			return nil, fmt.Errorf("no answer: %w", ctx.Err())
		}
	}
	return nil, failure
}

// A farConn leads out. The gate knows of it, so that a new policy can cut it.
type farConn struct {
	net.Conn
	gate    *Gate
	sandbox string
	route   *route
	unhook  func() bool // guarded by gate.mu
}

// track makes conn end with ctx, or with its permit.
func (g *Gate) track(ctx context.Context, conn net.Conn, sandbox string, way *route) (*farConn, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	// The policy may have changed during the dial.
	if no := g.ruling.Load().recheck(way); no != nil {
		conn.Close()
		return nil, no
	}
	c := &farConn{Conn: conn, gate: g, sandbox: sandbox, route: way}
	c.unhook = context.AfterFunc(ctx, func() { c.Close() })
	g.open[c] = struct{}{}
	return c, nil
}

func (c *farConn) Close() error {
	c.gate.mu.Lock()
	delete(c.gate.open, c)
	c.unhook()
	c.gate.mu.Unlock()
	return c.Conn.Close()
}

func (c *farConn) CloseWrite() error { return closeWrite(c.Conn) }

func closeWrite(conn net.Conn) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return nil
}
