package egress

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"time"
)

// flushEvery is for a body of known length. Any other is flushed as it comes.
const flushEvery = 5 * time.Millisecond

// A leg carries a session's requests to one target, under one policy.
type leg struct {
	ruling    *ruling
	route     *route
	scheme    string
	transport *http.Transport
	// relayed is whether the upstream proxy gets the requests themselves, as
	// most allow no tunnel to port 80.
	relayed bool
	// masks is nil where no credential is sent.
	masks *masks
	// secret is whether one is bound to the target.
	secret bool
}

// A told error is the proxy's own, and quotes nothing of a response.
type told struct{ error }

func (t told) Unwrap() error { return t.error }

// newLeg uses made, if there is one, before it dials.
func (s *session) newLeg(r *ruling, way *route, scheme string, made *farConn) *leg {
	l := &leg{ruling: r, route: way, scheme: scheme, relayed: scheme == "http" && made == nil && way.byName() && speaksHTTP(way.upstream)}
	if l.secret = len(r.bound(way.target)) > 0; l.secret {
		l.masks = r.masks
	}
	if l.relayed && way.upstream.User != nil {
		// A proxy's error page may quote the request that it got.
		l.masks = r.maskAlso(credentials(way.upstream))
	}
	var spare atomic.Pointer[farConn]
	spare.Store(made)
	dial := func(context.Context, string, string) (conn net.Conn, err error) {
		if far := spare.Swap(nil); far != nil {
			conn = far
		} else if conn, err = s.dialLeg(l); err != nil {
			return nil, told{err}
		}
		if scheme == "https" {
			if conn, err = s.gate.secure(s.ctx, conn, way.host.String()); err != nil {
				return nil, told{err}
			}
		}
		if l.masks != nil {
			conn = maskedConn{conn, l.masks}
		}
		return conn, nil
	}
	// With masks, the transport asks for gzip itself and undoes it.
	l.transport = &http.Transport{
		DialContext: dial, DialTLSContext: dial, DisableCompression: l.masks == nil,
		MaxResponseHeaderBytes: 1 << 20, ReadBufferSize: readBuffer,
	}
	if l.relayed {
		l.transport.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: "upstream"}) // dial knows where it is
	}
	return l
}

func (s *session) dialLeg(l *leg) (conn net.Conn, err error) {
	if l.relayed {
		ctx, cancel := context.WithTimeout(s.ctx, patience)
		defer cancel()
		conn, err = s.gate.reach(ctx, l.route.upstream)
	} else {
		conn, err = s.gate.dial(s.ctx, l.route)
	}
	if err != nil {
		return nil, err
	}
	return s.gate.track(s.ctx, conn, s.name, l.route)
}

// legTo keeps the last request's connection while its target and the policy stay.
func (s *session) legTo(d decision) (*leg, error) {
	r := s.gate.ruling.Load()
	if l := s.leg; l != nil && l.ruling == r && l.route.target == d.target && l.scheme == d.via {
		return l, nil
	} else if l != nil {
		l.transport.CloseIdleConnections()
	}
	way, err := s.gate.route(s.ctx, r, d.target, d.via)
	if err != nil {
		return nil, err
	}
	s.leg = s.newLeg(r, way, d.via, nil)
	return s.leg, nil
}

// forward passes one request on, and its response back. A redirect is a response like any other.
func (s *session) forward(w http.ResponseWriter, r *http.Request, d decision) {
	l, err := s.legTo(d)
	if err != nil {
		s.fail(w, d, err)
		return
	}
	r = r.Clone(r.Context())
	used := reveal(r.Header, l.ruling.bound(d.target))
	upgrade := r.Header.Get("Upgrade")
	switch webSocket := strings.EqualFold(upgrade, "websocket"); {
	case len(used) > 0 && l.scheme != "https":
		err = refuse("the secret %s is never sent over plain HTTP: use https", used[0])
	case r.Method == http.MethodConnect || r.URL.Opaque != "":
		err = refuse("a request in a tunnel must be for a path")
	case webSocket && l.masks != nil:
		err = refuse("a WebSocket could echo a credential that the proxy cannot mask")
	case !webSocket:
		r.Header.Del("Upgrade") // after h2c, no Host could be checked
	}
	if err != nil {
		s.fail(w, d, err)
		return
	}
	s.gate.allowed(d, l.route, used)

	out, masked := w, &maskedWriter{ResponseWriter: w, masks: l.masks}
	if l.masks != nil {
		out = masked
		r.Header.Del("Accept-Encoding")
	}
	if l.secret {
		// Or an echo, also of an earlier request, could be fetched in pieces too small to mask.
		r.Header.Del("Range")
	}
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/1 has it
	(&httputil.ReverseProxy{
		Transport: l.transport, BufferPool: chunkPool{}, ErrorLog: quiet, FlushInterval: flushEvery,
		Rewrite: l.rewrite, ModifyResponse: l.check,
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			if r.Context().Err() != nil {
				panic(http.ErrAbortHandler) // the command has hung up
			}
			// Package http quotes pieces of what it cannot parse, and a piece is not masked.
			if l.masks != nil && !errors.As(err, new(told)) {
				err = errors.New("the response broke off, or is not valid HTTP")
			}
			s.fail(w, d, err)
		},
	}).ServeHTTP(out, r)
	if l.masks != nil {
		masked.finish()
	}
}

func (l *leg) rewrite(r *httputil.ProxyRequest) {
	u := r.Out.URL
	u.Scheme, u.Host, u.User, u.RawQuery = l.scheme, l.route.String(), nil, r.In.URL.RawQuery
	// The far end, and the upstream proxy, get the spelling that was checked.
	to := l.route.target
	if said, err := parseTarget(r.In.Host, to.port); err == nil && l.masks == nil {
		to.host = said.host // in a tunnel to an address
	}
	r.Out.Host = strings.TrimSuffix(to.String(), map[string]string{"http": ":80", "https": ":443"}[l.scheme])
	if l.relayed {
		authorize(r.Out.Header, l.route.upstream)
	}
}

func (l *leg) check(res *http.Response) error {
	if l.relayed && res.StatusCode == http.StatusProxyAuthRequired {
		return told{errors.New("the host's own proxy answered 407 Proxy Authentication Required")}
	}
	if l.secret && res.StatusCode == http.StatusPartialContent {
		return told{errors.New("the response is a range, in which an echoed credential could not be masked: ask for the whole")}
	}
	for _, coding := range res.Header.Values("Content-Encoding") {
		if l.masks != nil && res.ContentLength != 0 && res.Request.Method != http.MethodHead && !strings.EqualFold(coding, "identity") {
			return told{errors.New("the response has an encoding that was not asked for, in which an echoed credential could not be masked")}
		}
	}
	return nil
}
