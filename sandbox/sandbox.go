package sandbox

import (
	"context"
	"io/fs"
	"maps"
	"net"
	"sync"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// A Sandbox is a connection to one confined place. It is safe for concurrent use.
type Sandbox struct {
	conn *conn
	user string
	// env is a pointer so that views can be compared.
	env *map[string]string
}

// conn is what a Sandbox shares with the views that As returns.
type conn struct {
	driver   driver.Sandbox
	info     Info
	provider *Provider

	// life ends when the connection is closed.
	life     context.Context
	end      context.CancelFunc
	once     sync.Once
	closeErr error
}

func (c *conn) close() error {
	c.once.Do(func() {
		c.end()
		c.closeErr = wrap("close sandbox", c.driver.Close())
		c.provider.forget(c)
	})
	return c.closeErr
}

// Info describes the sandbox as it was when it was created or opened.
func (s *Sandbox) Info() Info { return s.conn.info }

// Name returns the name by which a [Provider] finds the sandbox.
func (s *Sandbox) Name() string { return s.conn.info.Name }

// Workspace returns the path where commands and relative paths start.
func (s *Sandbox) Workspace() string { return s.conn.info.Workspace }

// Capabilities says what the sandbox can do and how well it is confined.
func (s *Sandbox) Capabilities() Capabilities { return s.conn.info.Capabilities }

// Driver returns the driver's connection, for middleware and servers.
func (s *Sandbox) Driver() driver.Sandbox { return s.conn.driver }

// As returns a view of s whose commands and file calls act as user: a name,
// "uid" or "uid:gid". Closing either closes both.
func (s *Sandbox) As(user string) *Sandbox { return &Sandbox{conn: s.conn, user: user, env: s.env} }

// WithEnv returns a view of s whose commands get env, below their own Unset and
// Env. Unlike Spec.Env it is never stored. Closing either closes both.
func (s *Sandbox) WithEnv(env map[string]string) *Sandbox {
	env = maps.Clone(s.dress(Cmd{Env: env}).Env)
	return &Sandbox{conn: s.conn, user: s.user, env: &env}
}

// dress gives cmd the view's variables.
func (s *Sandbox) dress(cmd Cmd) Cmd {
	if s.env == nil || *s.env == nil {
		return cmd
	}
	env := maps.Clone(*s.env)
	for _, name := range cmd.Unset {
		delete(env, name)
	}
	maps.Copy(env, cmd.Env)
	cmd.Env = env
	return cmd
}

// Pause freezes every process. Until Resume, other calls fail with [ErrUnavailable].
func (s *Sandbox) Pause(ctx context.Context) error {
	return s.do(ctx, "pause", func() error { return s.conn.driver.Pause(ctx) })
}

// Resume undoes Pause.
func (s *Sandbox) Resume(ctx context.Context) error {
	return s.do(ctx, "resume", func() error { return s.conn.driver.Resume(ctx) })
}

// Stats measures the sandbox's use of resources.
func (s *Sandbox) Stats(ctx context.Context) (Stats, error) {
	return s.get(ctx, "stats", func() (Stats, error) { return s.conn.driver.Stats(ctx) })
}

// Dial connects to a TCP port on the sandbox's loopback, also when it has no
// network. The connection has a CloseWrite method.
func (s *Sandbox) Dial(ctx context.Context, port int) (net.Conn, error) {
	if port < 1 || port > maxPort {
		return nil, invalid("dial: bad port %d", port)
	}
	return s.get(ctx, "dial", func() (net.Conn, error) { return s.conn.driver.Dial(ctx, port) })
}

// Listen accepts, in this program, connections to a TCP port on the sandbox's
// loopback. Port 0 takes a free one, which the listener's Addr tells.
func (s *Sandbox) Listen(ctx context.Context, port int) (net.Listener, error) {
	if port < 0 || port > maxPort {
		return nil, invalid("listen: bad port %d", port)
	}
	return s.get(ctx, "listen", func() (net.Listener, error) { return s.conn.driver.Listen(ctx, port) })
}

const maxPort = 65535

// Destroy ends the sandbox, kept or not, and deletes its files. It closes s.
func (s *Sandbox) Destroy(ctx context.Context) error {
	if err := s.do(ctx, "destroy sandbox", func() error { return s.conn.driver.Destroy(ctx) }); err != nil {
		return err
	}
	s.conn.once.Do(func() {
		s.conn.end()
		s.conn.provider.forget(s.conn)
	})
	return nil
}

// Close destroys a temporary sandbox that this program created, and detaches
// from any other. Calls under way fail, and foreground commands are ended.
func (s *Sandbox) Close() error { return s.conn.close() }

var errClosed = driver.Errorf(fs.ErrClosed, "the sandbox is closed")

func (s *Sandbox) ready(ctx context.Context) error {
	if s.conn.life.Err() != nil {
		return errClosed
	}
	return ctx.Err()
}

func (s *Sandbox) do(ctx context.Context, op string, call func() error) error {
	err := s.ready(ctx)
	if err == nil {
		err = call()
	}
	return wrap(op, err)
}

func (s *Sandbox) get[T any](ctx context.Context, op string, call func() (T, error)) (v T, err error) {
	err = s.do(ctx, op, func() error {
		v, err = call()
		return err
	})
	return v, err
}
