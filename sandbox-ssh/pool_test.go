//go:build linux

package ssh

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
)

func together(n int, fn func(i int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { fn(i) })
	}
	wg.Wait()
}

func TestOneConnection(t *testing.T) {
	r := server(t)
	opts, via := r.behind(t, r.opts)
	p := provider(t, opts)
	assert.Zero(t, via.made())
	together(4, func(int) {
		_, err := p.List(t.Context())
		assert.NoError(t, err)
	})
	for range 15 {
		require.NoError(t, create(t, p, sandbox.Spec{}).Close())
	}
	sb := create(t, p, sandbox.Spec{})
	together(25, func(int) { // none ends until all have started
		res, err := sb.Run(t.Context(), sandbox.Cmd{Script: `echo >>count; until [ "$(wc -l <count)" = 25 ]; do sleep 0.1; done`, Timeout: patience})
		assert.NoError(t, err)
		assert.Zero(t, res.ExitCode)
	})
	require.NoError(t, p.Close())
	assert.Equal(t, 1, via.made())
	assert.Eventually(t, func() bool { return via.live.Load() == 0 }, patience, poll)
}

func TestMoreSandboxesThanMaxSessions(t *testing.T) {
	r := server(t)
	require.NoError(t, try(t, r.opts)) // sending the guest would take channels too
	for _, n := range []int{10, 35} {
		opts, via := r.behind(t, r.opts)
		opts.Dir = openDir(t) + "/state"
		p := provider(t, opts)
		boxes := make([]*sandbox.Sandbox, n)
		together(n, func(i int) {
			var err error
			boxes[i], err = p.Create(t.Context(), sandbox.Spec{})
			assert.NoError(t, err)
		})
		require.NotContains(t, boxes, (*sandbox.Sandbox)(nil))
		list, err := p.List(t.Context())
		require.NoError(t, err)
		assert.Len(t, list, n)
		assert.Equal(t, n/10+1, via.made())

		via.cut()
		for _, sb := range boxes {
			output(t, sb, "true")
		}
		together(n, func(i int) { assert.NoError(t, boxes[i].Close()) })
		list, err = p.List(t.Context())
		require.NoError(t, err)
		assert.Empty(t, list)
		assert.Eventually(t, func() bool { return via.live.Load() == 1 }, patience, poll, "spare connections are closed")
	}
}

// survives checks that a command under way when fault strikes ends well, and ran once.
func survives(t *testing.T, sb *sandbox.Sandbox, fault func()) {
	t.Helper()
	stdin, send := io.Pipe()
	defer send.Close()
	proc, err := sb.Start(t.Context(), sandbox.Cmd{Script: "echo hit >>count; cat; cat count", Stdin: stdin, Timeout: 2 * patience})
	require.NoError(t, err)
	fault()
	_, err = io.WriteString(send, "sent\n")
	require.NoError(t, err)
	send.Close()
	res, err := proc.Wait(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "sent\nhit\n", string(res.Stdout))
}

func TestAServerRestart(t *testing.T) {
	r := server(t)
	p := provider(t, r.opts)
	survives(t, create(t, p, sandbox.Spec{}), func() { r.do(t, "restart") })

	kept := create(t, p, sandbox.Spec{Name: "through-a-restart", Keep: true})
	survives(t, kept, func() { r.do(t, "restart") })
	require.NoError(t, kept.Close())
	r.do(t, "reboot")
	kept, err := p.Open(t.Context(), kept.Name())
	require.NoError(t, err)
	assert.Equal(t, "hit\n", output(t, kept, "cat count"))
	require.NoError(t, kept.Destroy(t.Context()))
}

func TestARedialLeavesAFrozenConnection(t *testing.T) {
	r := server(t)
	// With these keepalives the connection looks alive throughout.
	opts, via := r.behind(t, r.configured(t, "ServerAliveInterval 1h"))
	opts.Grace = 12 * time.Second
	survives(t, create(t, provider(t, opts), sandbox.Spec{}), via.freeze)
}

func TestKeepalivesNoticeAFrozenConnection(t *testing.T) {
	r := server(t)
	opts, via := r.behind(t, r.configured(t, "ServerAliveInterval 1\nServerAliveCountMax 2"))
	conns := provider(t, opts).Driver().(*machine).conns
	s, err := conns.start(t.Context(), "cat")
	require.NoError(t, err)
	defer s.Close()
	via.freeze()
	_, err = s.ReadByte()
	require.ErrorIs(t, err, io.EOF)
	keeper, err := newLauncher(conns).launch(t.Context())
	require.NoError(t, err)
	keeper.Close()
}

func TestAFreezeAfterLoginEndsAtTheDeadline(t *testing.T) {
	r := server(t)
	opts, via := r.behind(t, r.configured(t, "ServerAliveInterval 1h"))
	p := provider(t, opts)
	_, err := p.List(t.Context())
	require.NoError(t, err)
	via.freeze()
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err = p.Create(ctx, sandbox.Spec{})
	require.ErrorIs(t, err, context.DeadlineExceeded)
	output(t, create(t, p, sandbox.Spec{}), "true")
}

func TestAnExitStatusOutlastsClose(t *testing.T) {
	conns := provider(t, server(t).opts).Driver().(*machine).conns
	for command, want := range map[string]bool{"echo; cat": true, "echo; cat; exit 1": false, "echo; cat; kill -9 $$": false} {
		// A command too slow for exitWait has no status, and rightly so.
		require.Eventually(t, func() bool {
			s, err := conns.start(t.Context(), command)
			if !assert.NoError(t, err) {
				return true
			}
			_, err = s.ReadByte()
			assert.NoError(t, errors.Join(err, s.Close()))
			return s.finished() && assert.Equal(t, want, s.Succeeded(), command)
		}, patience, poll)
	}
}

func TestCloseUnblocksAFrozenStream(t *testing.T) {
	r := server(t)
	opts, via := r.behind(t, r.configured(t, "ServerAliveInterval 1h"))
	s, err := provider(t, opts).Driver().(*machine).conns.start(t.Context(), "echo; cat")
	require.NoError(t, err)
	_, err = s.ReadByte()
	require.NoError(t, err)
	via.freeze()
	time.AfterFunc(200*time.Millisecond, func() { s.Close() })
	var wg sync.WaitGroup
	wg.Go(func() {
		_, err := s.Write(make([]byte, 64<<20))
		assert.Error(t, err)
	})
	_, err = s.ReadByte()
	assert.Error(t, err)
	wg.Wait()
}

func TestABusyServerIsCalledAgain(t *testing.T) {
	r := server(t)
	opts, via := r.behind(t, r.opts)
	via.hangUps.Store(busyTries - 1)
	assert.NoError(t, try(t, opts))
}

func TestAServerThatIsDown(t *testing.T) {
	p := provider(t, Options{Host: "127.0.0.1", Port: closedPort(t)})
	together(5, func(int) {
		_, err := p.Create(t.Context(), sandbox.Spec{})
		fails(t, err, sandbox.ErrUnavailable, `cannot reach the SSH server at 127.0.0.1:\d+: .*refused: check`)
	})
	report := p.Doctor(t.Context(), sandbox.Spec{})
	require.False(t, report.OK())
	assert.Contains(t, report.Checks[0].Detail, "cannot reach the SSH server")

	web := listen(t, func(conn net.Conn) {
		_, _ = io.WriteString(conn, "HTTP/1.1 400 Bad Request\r\n\r\n")
		conn.Close()
	})
	fails(t, try(t, Options{Host: "127.0.0.1", Port: portOf(web)}), sandbox.ErrUnavailable, "hung up.*check the host and port")
}

func TestAServerThatStaysSilent(t *testing.T) {
	called := make(chan struct{}, 100)
	opts := Options{Host: "127.0.0.1", Port: portOf(listen(t, func(net.Conn) { called <- struct{}{} }))}
	p := provider(t, opts)
	go func() {
		<-called
		p.Close()
	}()
	_, err := p.List(t.Context())
	require.ErrorIs(t, err, fs.ErrClosed)

	other := provider(t, opts)
	together(3, func(i int) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i)*50*time.Millisecond+time.Microsecond)
		defer cancel()
		_, err := other.List(ctx)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
	})

	opts.Config = write(t, t.TempDir()+"/config", "ConnectTimeout 1")
	err = try(t, opts)
	fails(t, err, sandbox.ErrUnavailable, "did not answer in time")
	assert.NotErrorIs(t, err, context.DeadlineExceeded)
}
