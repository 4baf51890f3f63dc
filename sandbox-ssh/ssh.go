// Package ssh makes sandboxes on another Linux machine, confined there as
// package local confines them here. Nothing has to be installed on it but an
// SSH server: the guest program is sent when it is first needed.
//
// Importing it registers the URL "ssh://user@host:port", whose parameters
// identity, known_hosts, config, dir, isolation, cgroup and grace are fields of
// [Options].
package ssh

import (
	"cmp"
	"context"
	"io/fs"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox-ssh/internal/config"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/spawn"
)

// Options configures a provider. Only Host is required: the rest of how to
// connect comes from the user's SSH configuration, as it does for ssh.
type Options struct {
	// Host is a name, an address, or an alias of the SSH configuration.
	Host string
	// User and Port win over the configuration's.
	User string
	Port int
	// Identity is the file of the only key to offer to Host.
	Identity string
	// KnownHosts is the only file in which host keys are looked up.
	KnownHosts string
	// Config replaces ~/.ssh/config and the system's file. "none" reads neither.
	Config string
	// Passphrase is asked for that of a key which the server would accept, and
	// which no agent holds. It defaults to running the program in $SSH_ASKPASS.
	Passphrase func(ctx context.Context, file string) ([]byte, error)

	// Dir holds the sandboxes, volumes and unpacked images on the far machine. A
	// relative one starts at the home there. It defaults to
	// $XDG_STATE_HOME/sandseam, or ~/.local/state/sandseam.
	Dir string
	// Isolation is the level of a Spec that names none. It defaults to
	// [sandbox.IsolationNamespace].
	Isolation sandbox.Isolation
	// Cgroup is the directory of a delegated cgroup (v2) on the far machine,
	// below which limits are enforced. It defaults to the login's own.
	Cgroup string
	// Grace is how long commands and temporary sandboxes outlast a lost
	// connection. It defaults to [spawn.DefaultGrace].
	Grace time.Duration
}

func init() {
	sandbox.Register("ssh", func(_ context.Context, u *url.URL) (*sandbox.Provider, error) {
		opts, err := parseURL(u)
		if err != nil {
			return nil, err
		}
		return New(opts)
	})
}

func parseURL(u *url.URL) (Options, error) {
	target, err := config.TargetOf(u)
	if err != nil {
		return Options{}, err
	}
	opts := Options{Host: target.Host, User: target.User, Port: target.Port}
	err = sandbox.ParseQuery(u, map[string]any{
		"identity": &opts.Identity, "known_hosts": &opts.KnownHosts, "config": &opts.Config,
		"dir": &opts.Dir, "isolation": (*string)(&opts.Isolation), "cgroup": &opts.Cgroup, "grace": &opts.Grace,
	})
	return opts, err
}

// New returns a provider of sandboxes on opts.Host. It reads no file and makes
// no connection until it is used.
func New(opts Options) (*sandbox.Provider, error) {
	target := config.Target{Host: opts.Host, User: opts.User, Port: opts.Port}
	if err := cmp.Or(target.Check(), spawn.CheckIsolation(opts.Isolation)); err != nil {
		return nil, err
	}
	if opts.Grace < 0 {
		return nil, driver.Errorf(fs.ErrInvalid, "the grace period is negative")
	}
	opts.Grace = cmp.Or(opts.Grace, spawn.DefaultGrace)
	if first, rest, _ := strings.Cut(opts.Dir, "/"); first == "~" {
		opts.Dir = path.Join(".", rest) // the keeper starts in the home
	} else if strings.HasPrefix(first, "~") {
		return nil, driver.Errorf(fs.ErrInvalid, "dir %q names another user's home: write its full path", opts.Dir)
	}
	conns := newPool(opts.Host, opts.Grace, newDialer(target, opts).dial)
	return sandbox.NewProvider(&machine{conns: conns, Machine: spawn.Machine{
		Launch: newLauncher(conns).launch, Dir: opts.Dir, Cgroup: opts.Cgroup, Isolation: opts.Isolation, Grace: opts.Grace,
	}}), nil
}

type machine struct {
	spawn.Machine
	conns *pool
}

// Close implements [driver.Provider].
func (m *machine) Close() error {
	m.conns.close()
	return m.Machine.Close()
}
