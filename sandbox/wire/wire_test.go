package wire

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
	"github.com/sandseam/sandseam/sandbox/wire/internal/codec"
	"github.com/sandseam/sandseam/sandbox/wire/internal/mux"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// runner is a guest whose one ability is a function.
type runner struct {
	driver.Unsupported
	run func(context.Context, driver.Cmd) (driver.Exit, error)
}

func (r runner) Run(ctx context.Context, cmd driver.Cmd) (driver.Exit, error) { return r.run(ctx, cmd) }

// A network joins clients to one server, and can be cut.
type network struct {
	server *Server
	ended  atomic.Int32

	mu   sync.Mutex
	conn net.Conn
	down error
}

func newNetwork(t *testing.T, run func(context.Context, driver.Cmd) (driver.Exit, error)) (*network, *Client) {
	n := &network{}
	n.server = &Server{Admit: func(Hello) (Service, error) {
		return Service{Guest: runner{run: run}, Done: func() { n.ended.Add(1) }}, nil
	}}
	conn, err := n.dial(t.Context())
	require.NoError(t, err)
	c, err := Connect(t.Context(), conn, Hello{Token: "t", Grace: time.Minute}, n.dial)
	require.NoError(t, err)
	t.Cleanup(func() {
		c.Close()
		n.server.Close()
		time.Sleep(time.Hour) // for timers, in the test's own time
	})
	return n, c
}

func (n *network) dial(context.Context) (io.ReadWriteCloser, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.down != nil {
		return nil, n.down
	}
	var far net.Conn
	n.conn, far = net.Pipe()
	go n.server.Serve(far) //nolint:errcheck // the client is told
	return n.conn, nil
}

// cut severs the connection. Redials fail with down, until that is nil.
func (n *network) cut(down error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.down = down
	n.conn.Close()
}

func TestACommandOutlastsACutWithinTheGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var runs atomic.Int32
		n, c := newNetwork(t, func(ctx context.Context, cmd driver.Cmd) (driver.Exit, error) {
			runs.Add(1)
			for i := range 100 {
				time.Sleep(time.Second)
				fmt.Fprint(cmd.Stdout, i%10)
			}
			return driver.Exit{ExitCode: 7}, ctx.Err()
		})
		time.AfterFunc(10*time.Second, func() { n.cut(errors.New("no route")) })
		time.AfterFunc(60*time.Second, func() { n.cut(nil) })
		var out strings.Builder
		exit, err := c.Run(t.Context(), driver.Cmd{Stdout: &out})
		require.NoError(t, err)
		assert.Equal(t, 7, exit.ExitCode)
		assert.Equal(t, strings.Repeat("0123456789", 10), out.String())
		assert.EqualValues(t, 1, runs.Load())
		assert.Zero(t, n.ended.Load())
	})
}

func TestALostConnectionKillsOnlyOnceTheGraceIsOver(t *testing.T) {
	for name, down := range map[string]error{"unreachable": errors.New("no route"), "gone": fs.ErrNotExist} {
		synctest.Test(t, func(t *testing.T) {
			lived := make(chan time.Duration, 1)
			n, c := newNetwork(t, func(ctx context.Context, _ driver.Cmd) (driver.Exit, error) {
				start := time.Now()
				<-ctx.Done()
				lived <- time.Since(start)
				return driver.Exit{}, ctx.Err()
			})
			time.AfterFunc(time.Second, func() { n.cut(down) })
			exit, err := c.Run(t.Context(), driver.Cmd{})
			require.ErrorIs(t, err, driver.ErrLost, name)
			require.NotErrorIs(t, err, fs.ErrNotExist, name)
			assert.Equal(t, -1, exit.ExitCode)
			assert.GreaterOrEqual(t, <-lived, time.Minute)
			synctest.Wait()
			assert.EqualValues(t, 1, n.ended.Load())
			_, err = c.Run(t.Context(), driver.Cmd{})
			require.ErrorIs(t, err, driver.ErrUnavailable, "nothing ran")
		})
	}
}

func TestAGuestThatIgnoresUsHangsNoCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, c := newNetwork(t, func(context.Context, driver.Cmd) (driver.Exit, error) {
			time.Sleep(30 * time.Minute)
			return driver.Exit{}, nil
		})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := c.Run(ctx, driver.Cmd{})
		require.ErrorIs(t, err, context.DeadlineExceeded)
		_, err = c.Run(t.Context(), driver.Cmd{Timeout: time.Second})
		require.ErrorIs(t, err, driver.ErrTimeout)
	})
}

type lister struct{ driver.Unsupported }

func (lister) ReadDir(context.Context, driver.Path) ([]driver.FileInfo, error) {
	return []driver.FileInfo{{Name: strings.Repeat("x", 5<<20)}}, nil
}

func TestAResultIsHeldUntilItIsRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var held atomic.Int64
		n, _ := newNetwork(t, nil)
		n.server.Admit = func(Hello) (Service, error) {
			return Service{Guest: lister{}, Hold: func(size int) (func(), error) {
				held.Add(int64(size))
				return func() { held.Add(-int64(size)) }, nil
			}}, nil
		}
		conn, _ := n.dial(t.Context())
		c, err := Connect(t.Context(), conn, Hello{Token: "reader"}, nil)
		require.NoError(t, err)
		defer c.Close()
		r, err := c.start(t.Context(), opReadDir, &driver.Path{}, new([]driver.FileInfo))
		require.NoError(t, err)
		r.Uncork()
		synctest.Wait()
		assert.Greater(t, held.Load(), int64(5<<20))
		require.NoError(t, r.finish(nil))
		synctest.Wait()
		assert.Zero(t, held.Load())
	})
}

func TestErrorsSurvive(t *testing.T) {
	for _, class := range classes {
		got := NewError(fmt.Errorf("\x1b[2Jcause: %w", class)).Err()
		for _, other := range classes {
			assert.Equal(t, errors.Is(class, other), errors.Is(got, other), "%v is %v", class, other)
		}
		assert.Equal(t, `\x1b[2Jcause: `+class.Error(), got.Error())
	}
	assert.Len(t, NewError(errors.New(strings.Repeat("x", 1<<20))).Error(), maxErrorText)
}

type canned struct {
	io.Reader
	io.Writer
}

func (canned) Close() error { return nil }

func TestABadGreetingNamesTheCause(t *testing.T) {
	for want, reply := range map[string]string{
		"not sandseam":      "bash: guest: Permission denied\n",
		"speaks version 99": magic + "\x00\x63\x00\x00\x00\x00",
		"oversized message": magic + string([]byte{0, Version}) + "\xff\xff\xff\xff",
		"garbled message":   magic + string([]byte{0, Version}) + "\x00\x00\x00\x01\xff",
		"EOF":               "",
	} {
		_, err := Connect(t.Context(), canned{strings.NewReader(reply), io.Discard}, Hello{Token: "t"}, nil)
		require.ErrorIs(t, err, driver.ErrUnavailable, want)
		assert.ErrorContains(t, err, want)
		assert.Equal(t, strings.Contains(want, "version"), errors.Is(err, ErrVersion))
	}
}

// answering returns a client whose guest answers every call with those messages:
// each is its kind, and then its payload.
func answering(t *testing.T, messages ...[]byte) *Client {
	near, far := net.Pipe()
	go func() {
		if errors.Join(ReadMessage(far, new(Hello)), WriteMessage(far, &welcome{})) != nil {
			return
		}
		mux.New(far, mux.Config{Accept: func(st *mux.Stream) {
			go func() {
				defer st.Close()
				for _, m := range messages {
					if len(m) > 0 && st.Send(m[0], m[1:]) != nil {
						return
					}
				}
			}()
		}})
	}()
	c, err := Connect(t.Context(), near, Hello{Token: "t"}, nil)
	require.NoError(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func TestALyingGuestIsCutOff(t *testing.T) {
	part := append([]byte{kindPart}, make([]byte, mux.MaxPayload)...)
	var endless [][]byte
	for range maxValue/mux.MaxPayload + 1 {
		endless = append(endless, part)
	}
	for want, messages := range map[string][][]byte{
		"garbled message":   {{kindResult, 9, 9, 9}},
		"out of turn":       {append([]byte{kindData}, "more than was asked for"...)},
		"oversized message": endless,
	} {
		c := answering(t, messages...)
		var got bytes.Buffer
		err := c.ReadFile(t.Context(), driver.ReadRequest{Length: 4}, &got)
		require.ErrorIs(t, err, driver.ErrLost, want)
		assert.ErrorContains(t, err, want)
		assert.Zero(t, got.Len())
		_, err = c.Stat(t.Context(), driver.StatRequest{})
		require.ErrorIs(t, err, driver.ErrUnavailable)
	}
}

func TestATreeCutShortIsNoSuccess(t *testing.T) {
	c := answering(t, codec.Append([]byte{kindValue}, &tree.Entry{Name: "f", Size: 9}), []byte{kindData, 'x'}, []byte{kindResult, 0})
	err := c.ReadTree(t.Context(), driver.Path{}, func(_ tree.Entry, r io.Reader) error {
		_, err := io.ReadAll(r)
		return err
	})
	require.ErrorIs(t, err, driver.ErrLost)
}

func FuzzReplies(f *testing.F) {
	f.Add([]byte{kindData, 'x'}, codec.Append([]byte{kindValue}, &driver.ProcessInfo{}), codec.Append([]byte{kindResult, 0}, &driver.Exit{}))
	f.Add([]byte{kindValue, 2}, []byte{kindEnd}, []byte{kindResult, 1, 1, 'e', 3})
	f.Fuzz(func(t *testing.T, a, b, c []byte) {
		if max(len(a), len(b), len(c)) > mux.MaxPayload {
			return
		}
		ctx := t.Context()
		for _, call := range []func(*Client) error{
			func(c *Client) error { _, err := c.Run(ctx, driver.Cmd{}); return err },
			func(c *Client) error { _, err := c.ReadDir(ctx, driver.Path{}); return err },
			func(c *Client) error { _, err := c.Grep(ctx, driver.GrepRequest{}); return err },
			func(c *Client) error {
				return c.ReadTree(ctx, driver.Path{}, func(tree.Entry, io.Reader) error { return nil })
			},
			func(c *Client) error {
				conn, err := c.Dial(ctx, 1)
				if err == nil {
					_, err = io.ReadAll(conn)
				}
				return err
			},
		} {
			if err := call(answering(t, a, b, c)); err != nil {
				require.NotContains(t, err.Error(), "\x1b")
			}
		}
	})
}

func describe(b *strings.Builder, t reflect.Type) {
	b.WriteString(t.Kind().String() + " ")
	switch {
	case t == reflect.TypeFor[time.Time]():
	case t.Kind() == reflect.Struct:
		for f := range t.Fields() {
			b.WriteString(f.Name + ":")
			describe(b, f.Type)
		}
		b.WriteString("; ")
	case t.Kind() == reflect.Slice || t.Kind() == reflect.Pointer || t.Kind() == reflect.Map:
		describe(b, t.Elem())
	}
}

// A kept sandbox may still run the guest of an earlier release, so any change
// to what travels needs a new Version.
func TestTheLayoutBelongsToTheVersion(t *testing.T) {
	var layout strings.Builder
	for _, v := range []any{Hello{}, Terms{}, welcome{}, KeeperRequest{}, KeeperReply{}, runRequest{}, driver.Chunk{}, driver.Event{}, tree.Entry{}, driver.Stats{}} {
		describe(&layout, reflect.TypeOf(v))
	}
	for m := range reflect.TypeFor[driver.Guest]().Methods() {
		for t := range m.Type.Ins() {
			describe(&layout, t)
		}
		describe(&layout, m.Type.Out(0))
	}
	fmt.Fprint(&layout, classes, opRun, opAccept)
	assert.Equal(t, "1 fc3b38d8f892", fmt.Sprintf("%d %.6x", Version, sha256.Sum256([]byte(layout.String()))),
		"if that version was released, raise Version; then update this test")
}

func TestRequestsAreBoundedBeforeADriverSeesThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, c := newNetwork(t, func(_ context.Context, cmd driver.Cmd) (driver.Exit, error) {
			return driver.Exit{ExitCode: len(cmd.Script)}, nil
		})
		run := func(size int) (driver.Exit, error) {
			return c.Run(t.Context(), driver.Cmd{Script: strings.Repeat("x", size)})
		}
		_, err := run(maxRequest + 1)
		require.ErrorIs(t, err, fs.ErrInvalid)
		exit, err := run(1 << 20)
		require.NoError(t, err)
		assert.Equal(t, 1<<20, exit.ExitCode)

		for range maxArriving {
			st, err := c.open()
			require.NoError(t, err)
			require.NoError(t, st.Send(kindPart, nil))
		}
		synctest.Wait()
		_, err = run(1 << 20)
		require.ErrorIs(t, err, driver.ErrNoCapacity)
		_, err = run(1)
		require.NoError(t, err)
	})
}
