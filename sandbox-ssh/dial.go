package ssh

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/sandseam/sandseam/sandbox-ssh/internal/config"
	"github.com/sandseam/sandseam/sandbox-ssh/internal/hostkey"
	"github.com/sandseam/sandseam/sandbox/driver"
)

const (
	// connectWait bounds reaching a server and seeing its key, unless ConnectTimeout does.
	connectWait = 30 * time.Second
	// loginWait leaves time to type a passphrase or touch a key. It is sshd's own bound.
	loginWait = 2 * time.Minute
	// busyTries is how often we call a server that hangs up before it shows its
	// key, as sshd does at random when many log in at once.
	busyTries = 5
	maxHops   = 10
)

// systemDir holds the system's SSH configuration. Tests replace it.
var systemDir = func() string {
	if runtime.GOOS == "windows" {
		return filepath.Join(os.Getenv("ProgramData"), "ssh")
	}
	return "/etc/ssh"
}

// A dialer makes connections, one at a time.
type dialer struct {
	target  config.Target
	opts    Options
	sources config.Sources
	// route has the jump hosts and then the server. It is found once, so that a
	// redial leads to the same machine.
	route []*config.Host
	// unlocked holds keys by their files' text, so that a redial asks for no passphrase.
	unlocked map[string]ssh.Signer
}

func newDialer(target config.Target, opts Options) *dialer {
	return &dialer{target: target, opts: opts, unlocked: map[string]ssh.Signer{}}
}

func (d *dialer) findRoute(ctx context.Context) ([]*config.Host, error) {
	me, err := user.Current()
	if err != nil {
		me = &user.User{}
	}
	home, _ := os.UserHomeDir()
	// With no home at all, nothing must be read from the working directory instead.
	home = cmp.Or(home, me.HomeDir, string(filepath.Separator))
	d.sources = config.Sources{File: d.opts.Config, Home: home, SystemDir: systemDir(), LocalUser: me.Username[strings.LastIndex(me.Username, `\`)+1:]}

	var route []*config.Host
	for jumps := []config.Target{d.target}; len(jumps) > 0; {
		if len(route) > maxHops {
			return nil, driver.Errorf(fs.ErrInvalid, "the way to %s has more than %d hops: a ProxyJump that also applies to its jump host needs a \"ProxyJump none\" there", d.target.Host, maxHops)
		}
		h, err := d.sources.Resolve(ctx, jumps[len(jumps)-1])
		if err != nil {
			return nil, err
		}
		if d.opts.KnownHosts != "" {
			h.UserKnownHosts, h.GlobalKnownHosts = []string{d.sources.Path(d.opts.KnownHosts)}, nil
		}
		route = slices.Insert(route, 0, h)
		// Only the first of a list is reached as its own configuration says.
		if jumps = jumps[:len(jumps)-1]; len(jumps) == 0 {
			jumps = h.Jumps
		}
	}
	if d.opts.Identity != "" {
		last := route[len(route)-1]
		last.Identities, last.IdentitiesOnly = nil, true
		for _, h := range route {
			h.Identities = slices.Insert(h.Identities, 0, d.sources.Path(d.opts.Identity))
		}
	}
	return route, nil
}

func (d *dialer) dial(ctx context.Context) (c *conn, err error) {
	if d.route == nil {
		if d.route, err = d.findRoute(ctx); err != nil {
			return nil, err
		}
	}
	for try := 1; ; try++ {
		c, err = d.dialRoute(ctx)
		pause := time.Second
		switch {
		case errors.Is(err, errHungUp) && try < busyTries:
			pause = rand.N(50 * time.Millisecond << try)
		case !errors.Is(err, driver.ErrUnavailable) || try >= d.route[0].Attempts:
			return c, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(pause):
		}
	}
}

func (d *dialer) dialRoute(ctx context.Context) (*conn, error) {
	c := &conn{dead: make(chan struct{})}
	for _, h := range d.route {
		if err := d.extend(ctx, c, h); err != nil {
			c.cut()
			return nil, cmp.Or(ctx.Err(), err)
		}
	}
	return c, nil
}

var (
	errHungUp  = errors.New("it hung up before showing its key")
	errTimeout = errors.New("it did not answer in time")
)

// extend logs in to h, through the host that c leads to if there is one yet.
func (d *dialer) extend(ctx context.Context, c *conn, h *config.Host) error {
	known, err := hostkey.Load(h)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timer := time.AfterFunc(loginWait, func() { cancel(errTimeout) })
	defer timer.Stop()
	l := &login{dialer: d, host: h}
	l.gather(ctx)
	timer.Reset(cmp.Or(h.ConnectTimeout, connectWait))
	down := func(err error) error {
		return driver.Errorf(driver.ErrUnavailable, "cannot reach the SSH server at %s: %w%s: check the host and port, and that it is running", h.Addr(), err, c.said())
	}
	transport, err := c.reach(ctx, h)
	if err != nil {
		// As text, or a timeout would pass for that of the caller's context.
		return down(errors.New(cmp.Or(context.Cause(ctx), err).Error()))
	}

	stop := context.AfterFunc(ctx, c.cut)
	var trusted atomic.Pointer[ssh.PublicKey]
	sc, channels, requests, err := ssh.NewClientConn(transport, h.Addr(), &ssh.ClientConfig{
		Config: h.Transport, User: h.User, HostKeyAlgorithms: known.Algorithms(), AuthCallback: l.next,
		HostKeyCallback: func(_ string, _ net.Addr, key ssh.PublicKey) error {
			if first := trusted.Load(); first != nil { // this is a later key exchange
				if !hostkey.Same(*first, key) {
					return errors.New("the host key changed in mid-connection")
				}
				return nil
			}
			timer.Reset(loginWait)
			if err := known.Check(key); err != nil {
				return err
			}
			trusted.Store(&key)
			return nil
		},
	})
	_, noCommon := errors.AsType[*ssh.AlgorithmNegotiationError](err)
	switch {
	case !stop():
		return down(errors.New(context.Cause(ctx).Error()))
	case err == nil:
		c.client, c.host = ssh.NewClient(sc, channels, requests), h
		return nil
	case errors.Is(err, fs.ErrPermission):
		return errors.Unwrap(err)
	case noCommon:
		return driver.Errorf(errors.ErrUnsupported, "%s: %s: allow one of the server's in the SSH configuration", h.Addr(), errors.Unwrap(err).Error())
	case errors.Is(err, errRefused):
		return driver.Errorf(fs.ErrPermission, "%s refused to log in %q (%s): check the user, and name a key that it authorizes with ?identity= or ssh-add", h.Addr(), h.User, l.account())
	case strings.Contains(err.Error(), "Too many authentication failures"): // the library has no type for a disconnect
		return driver.Errorf(fs.ErrPermission, "%s allows no more tries to log in %q (%s): name the right key with ?identity=", h.Addr(), h.User, l.account())
	case trusted.Load() == nil:
		c.cut() // so that a proxy has said all
		return down(errHungUp)
	}
	return down(errors.New(err.Error()))
}

// reach makes the byte stream to h.
func (c *conn) reach(ctx context.Context, h *config.Host) (transport net.Conn, err error) {
	switch {
	case c.client != nil:
		defer c.nudge()()
		return c.client.DialContext(ctx, "tcp", h.Addr())
	case h.ProxyCommand != "":
		c.proxySaid = new(tail)
		transport, err = startProxy(h.ProxyCommand, c.proxySaid)
	default:
		var dialer net.Dialer
		if h.BindAddress != "" {
			if dialer.LocalAddr, err = net.ResolveTCPAddr(h.Network, net.JoinHostPort(h.BindAddress, "0")); err != nil {
				return nil, err
			}
		}
		transport, err = dialer.DialContext(ctx, h.Network, h.Addr())
		if op, ok := errors.AsType[*net.OpError](err); ok {
			err = op.Err // the caller names the address
		}
	}
	if err != nil {
		return nil, err
	}
	c.socket = &socket{Conn: transport, arrived: make(chan struct{}, 1)}
	return c.socket, nil
}
