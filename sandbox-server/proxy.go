package server

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

func networks(texts ...string) (list []netip.Prefix) {
	for _, text := range texts {
		list = append(list, netip.MustParsePrefix(text))
	}
	return list
}

var (
	// privateNetworks are what [GitPolicy.Private] allows.
	privateNetworks = networks("127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "::1/128", "fc00::/7")
	// specialNetworks hold no public server: link-local, unspecified, reserved and
	// multicast ranges, tunnels to IPv4, and the clouds' metadata services.
	specialNetworks = networks("0.0.0.0/8", "169.254.0.0/16", "192.0.0.0/24", "192.88.99.0/24", "198.18.0.0/15", "224.0.0.0/3",
		"2001::/23", "2002::/16", "168.63.129.16/32", "100.100.100.200/32", "fd00:ec2::/32", "fd20:ce::254/128")
	globalIPv6 = netip.MustParsePrefix("2000::/3")
	nat64      = netip.MustParsePrefix("64:ff9b::/96")
)

func within(list []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(list, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// allows reports whether git may connect to addr, which host resolved to.
func (g *GitPolicy) allows(host, port string, addr netip.Addr) bool {
	if addr = addr.WithZone("").Unmap(); nat64.Contains(addr) {
		addr = netip.AddrFrom4([4]byte(addr.AsSlice()[12:]))
	}
	for _, allowed := range g.Hosts {
		network, _ := netip.ParsePrefix(allowed)
		if network.Contains(addr) || strings.EqualFold(allowed, host) || strings.EqualFold(allowed, net.JoinHostPort(host, port)) {
			return true
		}
	}
	switch {
	case within(specialNetworks, addr):
		return false
	case within(privateNetworks, addr) || isOwn(addr):
		return g.Private
	}
	return addr.Is4() || globalIPv6.Contains(addr)
}

// isOwn reports whether addr is this machine's, where a firewall would not be in the way.
func isOwn(addr netip.Addr) bool {
	own, _ := net.InterfaceAddrs()
	return slices.ContainsFunc(own, func(a net.Addr) bool {
		network, ok := a.(*net.IPNet)
		return ok && network.IP.Equal(addr.AsSlice())
	})
}

// dial connects to the very addresses that it checked, so a name that changes
// its answer gains nothing.
func (g *GitPolicy) dial(ctx context.Context, address string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, invalid("bad git host %.200q", address)
	}
	literal, err := netip.ParseAddr(host)
	addrs := []netip.Addr{literal}
	if err != nil {
		if addrs, err = g.Resolve(ctx, "ip", host); err != nil || len(addrs) == 0 {
			return nil, invalid("cannot resolve the git host %.200q", host)
		}
	}
	for _, addr := range addrs {
		if !g.allows(host, port, addr) {
			return nil, refuse("--allow-git-host", "git seeds from %.200q, whose address is not public", host)
		}
	}
	for _, addr := range addrs {
		var conn net.Conn
		if conn, err = g.Dial(ctx, "tcp", net.JoinHostPort(addr.Unmap().String(), port)); err == nil {
			return conn, nil
		}
	}
	return nil, invalid("cannot reach the git host %.200q: %s", host, err.Error())
}

// A proxy is one clone's only way to the network, so that redirects and
// submodules meet the same checks as the first URL.
type proxy struct {
	url     string
	close   func()
	failure atomic.Pointer[error] // the first, of which git learns only a status
}

func startProxy(ctx context.Context, policy *GitPolicy) (*proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	p := &proxy{url: "http://" + listener.Addr().String()}
	dial := func(_ context.Context, _, address string) (net.Conn, error) {
		conn, err := policy.dial(ctx, address)
		if err != nil {
			p.failure.CompareAndSwap(nil, &err)
			return nil, err
		}
		context.AfterFunc(ctx, func() { conn.Close() })
		return conn, nil
	}
	quiet := log.New(io.Discard, "", 0)
	forward := &httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.Out.URL.RawQuery = r.In.URL.RawQuery },
		Transport: &http.Transport{DialContext: dial, DisableCompression: true},
		ErrorLog:  quiet,
	}
	server := &http.Server{ReadHeaderTimeout: time.Minute, ErrorLog: quiet, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodConnect {
			forward.ServeHTTP(w, r)
		} else if far, err := dial(ctx, "tcp", r.Host); err != nil {
			w.WriteHeader(http.StatusBadGateway)
		} else {
			tunnel(w, far)
		}
	})}
	go func() { _ = server.Serve(listener) }() // it ends with Close
	p.close = func() {
		cancel()
		server.Close()
	}
	return p, nil
}

func tunnel(w http.ResponseWriter, far net.Conn) {
	defer far.Close()
	near, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer near.Close()
	if _, err := io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n"); err != nil {
		return
	}
	// Git reports a copy that fails.
	go func() {
		_, _ = io.Copy(far, buffered.Reader)
		far.Close()
	}()
	_, _ = io.Copy(near, far)
}
