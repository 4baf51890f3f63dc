package ssh

import (
	"cmp"
	"net"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/sandseam/sandseam/sandbox-ssh/internal/config"
)

// The keepalives of a configuration that sets none.
const (
	aliveInterval = 5 * time.Second
	aliveCount    = 3
)

const keepAliveRequest = "keepalive@openssh.com"

// A socket is the stream to the first hop.
type socket struct {
	net.Conn
	// reads tells a slow connection, on which a reply waits behind data, from a dead one.
	reads   atomic.Uint64
	arrived chan struct{}
}

func (s *socket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	s.reads.Add(1)
	select {
	case s.arrived <- struct{}{}:
	default:
	}
	return n, err
}

// A conn is one login to the server.
type conn struct {
	client    *ssh.Client
	host      *config.Host
	socket    *socket
	proxySaid *tail
	dead      chan struct{}

	// The pool's lock guards these.
	channels int
	full     bool // the server refused a channel, and none has ended since
	retired  bool // it gets no new channels
}

// cut ends the connection and every hop of it, without waiting for the network.
func (c *conn) cut() {
	if c.socket != nil {
		c.socket.Close()
	}
}

func (c *conn) said() string {
	if c.proxySaid == nil {
		return ""
	}
	return " (through a ProxyCommand" + c.proxySaid.quote(", which said ") + ")"
}

// nudge answers whatever arrives with a message of no meaning, until stop. Before
// its first session sshd uses Nagle's algorithm: it holds a reply back until TCP
// has acknowledged what went before, which takes 40 ms unless we send something.
func (c *conn) nudge() (stop func()) {
	client, stopped := c.client, make(chan struct{})
	go func() {
		for {
			select {
			case <-stopped:
				return
			case <-c.socket.arrived:
				_, _, _ = client.SendRequest(keepAliveRequest, false, nil) // the caller meets the same failure
			}
		}
	}()
	return func() { close(stopped) }
}

// keepAlive cuts a connection that has gone silent. It counts ticks rather than
// time, so that it does not blame the server when this process was frozen.
func (c *conn) keepAlive() {
	ticker := time.NewTicker(cmp.Or(c.host.AliveInterval, aliveInterval))
	defer ticker.Stop()
	var asking atomic.Bool
	var seen uint64
	for silent := 0; silent < cmp.Or(c.host.AliveCount, aliveCount); {
		if !asking.Swap(true) {
			go func() {
				defer asking.Store(false)
				_, _, _ = c.client.SendRequest(keepAliveRequest, true, nil) // any reply will do
			}()
		}
		select {
		case <-c.dead:
			return
		case <-ticker.C:
		}
		reads := c.socket.reads.Load()
		if silent++; reads != seen {
			silent, seen = 0, reads
		}
	}
	c.cut()
}
