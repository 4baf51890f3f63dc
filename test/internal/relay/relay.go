// Package relay stands between a client and its server, to cut their connections.
package relay

import (
	"io"
	"net"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/test/internal/need"
)

// A Relay passes on each connection to Addr.
type Relay struct {
	Addr string

	mu   sync.Mutex
	live map[net.Conn]bool
}

// Start listens on loopback, or on a Unix socket, until the test ends.
func Start(t testing.TB, from, network, address string) *Relay {
	t.Helper()
	local := "127.0.0.1:0"
	if from == "unix" {
		local = filepath.Join(need.PublicDir(t), "socket")
	}
	l, err := net.Listen(from, local)
	require.NoError(t, err)
	r := &Relay{Addr: l.Addr().String(), live: map[net.Conn]bool{}}
	go func() {
		for {
			client, err := l.Accept()
			if err != nil {
				return
			}
			go r.pass(client, network, address)
		}
	}()
	t.Cleanup(func() {
		l.Close()
		r.Cut()
	})
	return r
}

func (r *Relay) pass(client net.Conn, network, address string) {
	defer client.Close()
	server, err := net.Dial(network, address)
	if err != nil {
		return
	}
	defer server.Close()
	r.mu.Lock()
	r.live[client], r.live[server] = true, true
	r.mu.Unlock()

	var wg sync.WaitGroup
	for _, way := range [][2]net.Conn{{client, server}, {server, client}} {
		wg.Go(func() {
			// Hiding the types keeps io.Copy from splicing, through pipes that it would keep open.
			if _, err := io.Copy(struct{ io.Writer }{way[0]}, struct{ io.Reader }{way[1]}); err != nil {
				client.Close()
				server.Close()
			}
			_ = way[0].(interface{ CloseWrite() error }).CloseWrite()
		})
	}
	wg.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.live, client)
	delete(r.live, server)
}

// Cut ends the present connections, and lets new ones through.
func (r *Relay) Cut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for conn := range r.live {
		conn.Close()
	}
}
