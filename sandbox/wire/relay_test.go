package wire

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox/driver"
)

type countingGuest struct {
	driver.Unsupported
	Steward // nil, as no call may reach it
	runs    atomic.Int64
}

func (*countingGuest) Paused() bool { return false }

func (g *countingGuest) Run(_ context.Context, cmd driver.Cmd) (driver.Exit, error) {
	g.runs.Add(1)
	return driver.Exit{ExitCode: len(cmd.Script)}, nil
}

// A shortLived connection ends once that many bytes were written.
type shortLived struct {
	net.Conn
	left int
}

func (c *shortLived) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p[:min(len(p), c.left)])
	if c.left -= n; c.left == 0 {
		c.Close()
		return n, io.ErrClosedPipe
	}
	return n, err
}

// Wherever the cut falls, the command runs once, and some relay has seen it first.
func TestNoCommandPassesTheRelaysUnseen(t *testing.T) {
	script := strings.Repeat("x", 600<<10)
	for cut := 100; cut < 700<<10; cut += 37 << 10 {
		synctest.Test(t, func(t *testing.T) {
			guest := &countingGuest{}
			server := &Server{Admit: func(Hello) (Service, error) { return Service{Guest: guest}, nil }, Settle: func(*Terms) error { return nil }}
			defer server.Close()
			near, far := net.Pipe()
			go func() { _ = server.Serve(far) }()
			daemon, err := Connect(t.Context(), near, Hello{Token: "daemon"}, nil)
			require.NoError(t, err)
			defer daemon.Close()

			var seen atomic.Int64
			dial := func(context.Context) (io.ReadWriteCloser, error) {
				relay := &Relay{
					Admit: func(*Hello) (driver.Ports, error) { return daemon, nil },
					Run: func(cmd driver.Cmd) (func(driver.Exit, error), bool) {
						if cmd.Script == script && guest.runs.Load() == 0 {
							seen.Add(1)
						}
						return func(driver.Exit, error) {}, true
					},
				}
				near, far := net.Pipe()
				go func() { _ = relay.Serve(t.Context(), far) }()
				return near, nil
			}
			first, _ := dial(t.Context())
			client, err := Connect(t.Context(), &shortLived{first.(net.Conn), cut}, Hello{Token: "client", Grace: time.Minute}, dial)
			require.NoError(t, err)
			defer client.Close()
			exit, err := client.Run(t.Context(), driver.Cmd{Script: script})
			require.NoError(t, err, "cut at %d", cut)
			assert.Equal(t, len(script), exit.ExitCode)
			assert.EqualValues(t, 1, guest.runs.Load())
			assert.Positive(t, seen.Load())
			assert.ErrorIs(t, client.Freeze(t.Context(), true), errors.ErrUnsupported, "only the daemon may pause")
		})
	}
}
