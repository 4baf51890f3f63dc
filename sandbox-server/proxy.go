package server

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sandseam/sandseam/sandbox/netguard"
)

// allows reports whether git may connect to addr, which host resolved to.
func (g *GitPolicy) allows(host, port string, addr netip.Addr) bool {
	addr = netguard.Canonical(addr)
	for _, allowed := range g.Hosts {
		network, _ := netip.ParsePrefix(allowed)
		if network.Contains(addr) || strings.EqualFold(allowed, host) || strings.EqualFold(allowed, net.JoinHostPort(host, port)) {
			return true
		}
	}
	class, _ := netguard.Classify(addr)
	return class == netguard.Public || class == netguard.Private && g.Private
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
