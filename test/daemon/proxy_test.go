//go:build linux

package daemon

import (
	"crypto/sha256"
	"errors"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

// A fault is what a proxy does to one request.
type fault struct {
	delay time.Duration
	// refuse answers 502 at once; swallow does so, and hangUp says nothing, after
	// the daemon has answered.
	refuse, swallow, hangUp bool
	// budget, if not 0, cuts a WebSocket after that many bytes.
	budget int64
}

// randomFaults spoils about half of all requests, but none more than three times running.
func randomFaults(seed string) func(*http.Request) fault {
	rng := rand.New(rand.NewChaCha8(sha256.Sum256([]byte(seed))))
	spoiled := map[string]int{}
	return func(r *http.Request) fault {
		f := fault{delay: time.Duration(rng.IntN(3)) * time.Millisecond}
		id := r.Method + r.URL.Path + r.Header.Get(httpapi.HeaderIdempotencyKey)
		if spoiled[id]++; spoiled[id] > 3 {
			spoiled[id], f.budget = 0, 1<<20+rng.Int64N(32<<20)
			return f
		}
		f.budget = 1 + rng.Int64N(256<<rng.IntN(16))
		switch rng.IntN(8) {
		case 0:
			f.refuse = true
		case 1:
			f.swallow = true
		case 2:
			f.hangUp = true
		case 3:
			f.delay = time.Duration(rng.IntN(100)) * time.Millisecond
		}
		return f
	}
}

type proxy struct {
	url       string
	transport http.Transport

	mu     sync.Mutex
	choose func(*http.Request) fault // called with mu held
	live   []io.Closer
	// cuts counts WebSockets that ran out of budget.
	cuts atomic.Int32
}

var errHangUp = errors.New("hang up")

func startProxy(t *testing.T, to string, choose func(*http.Request) fault) *proxy {
	target, err := url.Parse(to)
	require.NoError(t, err)
	p := &proxy{choose: choose}
	s := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(target) },
		Transport: p,
		ErrorLog:  log.New(io.Discard, "", 0),
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			if errors.Is(err, errHangUp) {
				panic(http.ErrAbortHandler)
			}
			http.Error(w, "<html>Bad Gateway</html>", http.StatusBadGateway)
		},
	})
	t.Cleanup(func() {
		p.cut()
		s.Close()
		p.transport.CloseIdleConnections()
	})
	p.url = s.URL
	return p
}

func (p *proxy) RoundTrip(r *http.Request) (*http.Response, error) {
	p.mu.Lock()
	f := p.choose(r)
	p.mu.Unlock()
	if time.Sleep(f.delay); f.refuse {
		return nil, errors.New("refused")
	}
	resp, err := p.transport.RoundTrip(r)
	switch {
	case err != nil:
		return nil, err
	case f.swallow:
		return nil, errors.Join(errors.New("swallowed"), resp.Body.Close())
	case f.hangUp:
		return nil, errors.Join(errHangUp, resp.Body.Close())
	}
	if conn, ok := resp.Body.(io.ReadWriteCloser); ok {
		link := &frayed{ReadWriteCloser: conn, proxy: p, fault: f}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.live, resp.Body = append(p.live, link), link
	}
	return resp, nil
}

// cut severs every WebSocket.
func (p *proxy) cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, link := range p.live {
		link.Close()
	}
	p.live = nil
}

// frayed is the daemon's side of a WebSocket. It breaks in the middle of
// whatever passes, either way, when the budget ends.
type frayed struct {
	io.ReadWriteCloser
	proxy *proxy
	fault
	used, calls atomic.Int64
}

func (f *frayed) allow(n int) (int, error) {
	if f.calls.Add(1)%64 == 0 {
		time.Sleep(f.delay / 4)
	}
	over := f.used.Add(int64(n)) - f.budget
	if f.budget == 0 || over <= 0 {
		return n, nil
	}
	f.proxy.cuts.Add(1)
	return int(max(int64(n)-over, 0)), errHangUp
}

func (f *frayed) Read(p []byte) (int, error) {
	n, err := f.ReadWriteCloser.Read(p)
	if allowed, cut := f.allow(n); cut != nil {
		return allowed, cut
	}
	return n, err
}

func (f *frayed) Write(p []byte) (int, error) {
	allowed, cut := f.allow(len(p))
	n, err := f.ReadWriteCloser.Write(p[:allowed])
	return n, errors.Join(err, cut)
}
