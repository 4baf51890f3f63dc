package egress

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"

	xproxy "golang.org/x/net/proxy"
)

type dialer func(ctx context.Context, network, address string) (net.Conn, error)

func (d dialer) Dial(network, address string) (net.Conn, error) {
	return d(context.Background(), network, address)
}

func speaksHTTP(upstream *url.URL) bool {
	return upstream.Scheme == "http" || upstream.Scheme == "https"
}

// reach connects to the upstream proxy itself.
func (g *Gate) reach(ctx context.Context, upstream *url.URL) (net.Conn, error) {
	usual := map[string]string{"http": "80", "https": "443", "socks5": "1080", "socks5h": "1080"}[upstream.Scheme]
	if usual == "" {
		return nil, errors.New("the host's own proxy is not http, https or socks5")
	}
	conn, err := g.opts.Dial(ctx, "tcp", net.JoinHostPort(upstream.Hostname(), cmp.Or(upstream.Port(), usual)))
	if err == nil && upstream.Scheme == "https" {
		conn, err = g.secure(ctx, conn, upstream.Hostname())
	}
	if err != nil {
		// Not the cause, since a URL that is badly escaped puts the password in the host.
		return nil, errors.New("the host's own proxy cannot be reached")
	}
	return conn, nil
}

// secure starts TLS on conn and verifies the far end.
func (g *Gate) secure(ctx context.Context, conn net.Conn, name string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	client := tls.Client(conn, &tls.Config{ServerName: name, RootCAs: g.opts.Roots, NextProtos: []string{"http/1.1"}})
	if err := client.HandshakeContext(ctx); err != nil {
		conn.Close()
		return nil, err
	}
	return client, nil
}

func credentials(upstream *url.URL) string {
	password, _ := upstream.User.Password()
	return upstream.User.Username() + ":" + password
}

func authorize(h http.Header, upstream *url.URL) {
	if upstream.User != nil {
		h.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(credentials(upstream))))
	}
}

// through opens a tunnel to address through the upstream proxy.
func (g *Gate) through(ctx context.Context, upstream *url.URL, address string) (net.Conn, error) {
	conn, err := g.reach(ctx, upstream)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	tunnel := conn
	if speaksHTTP(upstream) {
		tunnel, err = askToConnect(conn, upstream, address)
	} else {
		var socks xproxy.Dialer
		if socks, err = xproxy.FromURL(upstream, dialer(func(context.Context, string, string) (net.Conn, error) { return conn, nil })); err == nil {
			_, err = socks.Dial("tcp", address)
		}
	}
	if !stop() || err != nil {
		conn.Close()
		return nil, cmp.Or(ctx.Err(), err)
	}
	return tunnel, nil
}

// askToConnect passes on only the status of a refusal, whose page may quote the credentials.
func askToConnect(conn net.Conn, upstream *url.URL, address string) (net.Conn, error) {
	req := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address, Header: http.Header{}}
	authorize(req.Header, upstream)
	if err := req.Write(conn); err != nil {
		return nil, err
	}
	in := bufio.NewReader(io.LimitReader(conn, maxHeader))
	res, err := http.ReadResponse(in, req) //nolint:bodyclose // the body is the tunnel
	if err != nil {
		return nil, errors.New("the host's own proxy gave no valid answer")
	}
	if res.StatusCode/100 != 2 {
		return nil, fmt.Errorf("the host's own proxy answered %d %s", res.StatusCode, http.StatusText(res.StatusCode))
	}
	return resume(conn, buffered(in)), nil
}
