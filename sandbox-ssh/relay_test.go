//go:build linux

package ssh

import (
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"testing"
)

// A relay is a network that can fail.
type relay struct {
	listener net.Listener
	// hangUps is how many connections are still to be closed at once.
	hangUps atomic.Int64
	// cutAt, if positive, cuts each of the next cuts connections after that many bytes from the client.
	cutAt, cuts atomic.Int64
	live        atomic.Int64

	mu    sync.Mutex
	links []*link
}

type link struct {
	near, far net.Conn
	frozen    atomic.Bool
	gone      chan struct{}
	once      sync.Once
}

func newRelay(t *testing.T, to string) *relay {
	r := &relay{}
	r.listener = listen(t, func(near net.Conn) {
		defer near.Close()
		if r.hangUps.Add(-1) >= 0 {
			return
		}
		far, err := net.Dial("tcp", to)
		if err != nil {
			return
		}
		l := &link{near: near, far: far, gone: make(chan struct{})}
		r.mu.Lock()
		r.links = append(r.links, l)
		r.mu.Unlock()
		r.live.Add(1)
		defer r.live.Add(-1)
		var from io.Reader = near
		if r.cuts.Add(-1) >= 0 {
			from = io.LimitReader(near, r.cutAt.Load())
		}
		go l.copy(near, far)
		l.copy(far, from)
	})
	t.Cleanup(r.cut)
	return r
}

// copy neither reads nor passes on a close while the link is frozen.
func (l *link) copy(to io.Writer, from io.Reader) {
	defer l.cut()
	buf := make([]byte, 64<<10)
	for {
		n, err := from.Read(buf)
		if l.frozen.Load() {
			<-l.gone
			return
		}
		if _, writeErr := to.Write(buf[:n]); err != nil || writeErr != nil {
			return
		}
	}
}

func (l *link) cut() {
	l.once.Do(func() {
		l.near.Close()
		l.far.Close()
		close(l.gone)
	})
}

func (r *relay) each(fn func(*link)) (n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, l := range r.links {
		fn(l)
	}
	return len(r.links)
}

// cut and freeze leave later connections alone.
func (r *relay) cut()      { r.each((*link).cut) }
func (r *relay) freeze()   { r.each(func(l *link) { l.frozen.Store(true) }) }
func (r *relay) made() int { return r.each(func(*link) {}) }
func (r *relay) port() int { return portOf(r.listener) }

// pipeTo makes this program a ProxyCommand.
func pipeTo(addr string) {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	go func() {
		_, _ = io.Copy(conn, os.Stdin)
		conn.Close()
	}()
	_, _ = io.Copy(os.Stdout, conn)
	os.Exit(0)
}
