// Package local makes sandboxes on this machine: directories that the guest
// confines itself to. It needs Linux, and no other program or privilege.
//
// Importing it registers the URL "local:", whose parameters dir, isolation and
// cgroup are the fields of [Options].
package local

import (
	"context"
	"io/fs"
	"net/url"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/spawn"
	"github.com/sandseam/sandseam/sandbox/wire"
)

// Options configures a provider. The zero value works.
type Options struct {
	// Dir holds the sandboxes, volumes and unpacked images. It defaults to
	// $XDG_STATE_HOME/sandseam, or ~/.local/state/sandseam.
	Dir string
	// Isolation is the level of a Spec that names none. It defaults to
	// [sandbox.IsolationNamespace].
	Isolation sandbox.Isolation
	// Cgroup is the directory of a delegated cgroup (v2) with no processes of
	// its own, below which limits are enforced. It defaults to this process's.
	Cgroup string
}

func init() {
	sandbox.Register("local", func(_ context.Context, u *url.URL) (*sandbox.Provider, error) {
		if u.Host != "" || u.User != nil || u.Path != "" || u.Opaque != "" {
			return nil, driver.Errorf(fs.ErrInvalid, `a local URL has no host or path: write "local:" or "local:?dir=DIR"`)
		}
		var opts Options
		err := sandbox.ParseQuery(u, map[string]any{"dir": &opts.Dir, "isolation": (*string)(&opts.Isolation), "cgroup": &opts.Cgroup})
		if err != nil {
			return nil, err
		}
		return New(opts)
	})
}

// New returns a provider of local sandboxes. It touches nothing until it is used.
func New(opts Options) (*sandbox.Provider, error) {
	if err := spawn.CheckIsolation(opts.Isolation); err != nil {
		return nil, err
	}
	dir, err := wire.StateDir(opts.Dir)
	if err != nil {
		return nil, err
	}
	launch, err := newLauncher(dir)
	if err != nil {
		return nil, err
	}
	return sandbox.NewProvider(&spawn.Machine{Launch: launch, Dir: dir, Cgroup: opts.Cgroup, Isolation: opts.Isolation}), nil
}
