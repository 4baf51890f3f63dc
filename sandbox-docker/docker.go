// Package docker makes sandboxes that are containers of a Docker or Podman
// engine, on this machine or another. Any Linux image works: nothing in it has
// to run.
//
// Importing it registers the URL "docker:", whose parameters are the fields of
// [Options]: host, context, certs, image, pull, build, dockerfile, target,
// runtime, network, root, mounts, container, grace, creates and dir.
package docker

import (
	"cmp"
	"context"
	"io/fs"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/spawn"
)

// DefaultImage is Debian with bash, git and curl.
const DefaultImage = "docker.io/library/buildpack-deps:bookworm-scm"

// DefaultCreates is how many sandboxes a provider makes, or ends, at a time.
const DefaultCreates = 8

// A PullPolicy says when an image is fetched from its registry.
type PullPolicy string

// The pull policies. Empty means PullMissing.
const (
	PullMissing PullPolicy = "missing"
	PullAlways  PullPolicy = "always"
	PullNever   PullPolicy = "never"
)

// Options configures a provider. The zero value works.
type Options struct {
	// Host is the engine's address: unix://, npipe://, tcp:// or ssh://. With
	// neither it nor Context, the engine is found as the docker command finds it.
	Host string
	// Context names a Docker context.
	Context string
	// Certs is a directory with ca.pem, cert.pem and key.pem, for a tcp:// Host.
	Certs string

	// Image is that of a Spec that names none. It defaults to [DefaultImage].
	Image string
	// Build, if it has a Dir, makes that image from a Dockerfile instead.
	Build Build
	Pull  PullPolicy

	// Runtime names one of the engine's runtimes, such as runsc or kata.
	Runtime string
	// Network is the engine's network that [sandbox.NetworkOpen] joins. It
	// defaults to the bridge.
	Network string
	// ReadOnlyRoot leaves only the workspace, /tmp and the mounts writable.
	ReadOnlyRoot bool
	// Setuid lets setuid programs such as sudo work, so that a command of any
	// user can become the container's root.
	Setuid bool
	// EngineMounts says that the sources of host mounts are paths on the engine's
	// machine. Without it, an engine that does not share our disk refuses them.
	EngineMounts bool

	// Container names a running container that the user started. Create then
	// joins it in place of making one, and Close leaves it standing.
	Container string

	// Grace is how long a sandbox waits for a client whose connection was cut.
	// It defaults to [spawn.DefaultGrace].
	Grace time.Duration
	// Creates defaults to [DefaultCreates].
	Creates int
	// Dir holds an empty directory for each sandbox of an engine on this machine.
	// It defaults to $XDG_STATE_HOME/sandseam, or ~/.local/state/sandseam.
	Dir string
}

func init() {
	sandbox.Register("docker", func(_ context.Context, u *url.URL) (*sandbox.Provider, error) {
		opts, err := parseURL(u)
		if err != nil {
			return nil, err
		}
		return New(opts)
	})
}

func invalid(format string, args ...any) error { return driver.Errorf(fs.ErrInvalid, format, args...) }

func parseURL(u *url.URL) (opts Options, err error) {
	if u.Host != "" || u.User != nil || u.Path != "" || u.Opaque != "" {
		return opts, invalid(`a docker URL has no host or path: write "docker:" or "docker:?host=unix:///path/to/socket"`)
	}
	var root, mounts, setuid string
	err = sandbox.ParseQuery(u, map[string]any{
		"host": &opts.Host, "context": &opts.Context, "certs": &opts.Certs, "image": &opts.Image, "pull": (*string)(&opts.Pull),
		"build": &opts.Build.Dir, "dockerfile": &opts.Build.Dockerfile, "target": &opts.Build.Target,
		"runtime": &opts.Runtime, "network": &opts.Network, "root": &root, "mounts": &mounts, "setuid": &setuid,
		"container": &opts.Container, "grace": &opts.Grace, "creates": &opts.Creates, "dir": &opts.Dir,
	})
	if err = cmp.Or(err, oneOf("root", root, "ro", "rw"), oneOf("mounts", mounts, "local", "engine"), oneOf("setuid", setuid, "on", "off")); err != nil {
		return opts, err
	}
	opts.ReadOnlyRoot, opts.EngineMounts, opts.Setuid = root == "ro", mounts == "engine", setuid == "on"
	return opts, nil
}

func oneOf[S ~string](name string, value S, choices ...S) error {
	if value != "" && !slices.Contains(choices, value) {
		return invalid("bad %s %q: use one of %q", name, value, choices)
	}
	return nil
}

func (o *Options) check() error {
	switch {
	case o.Grace < 0 || o.Creates < 0:
		return invalid("Grace and Creates cannot be negative")
	case o.Host != "" && o.Context != "":
		return invalid("name the engine by host or by context, not by both")
	case o.Certs != "" && !strings.HasPrefix(o.Host, "tcp://"):
		return invalid("certs needs a host that starts with tcp://")
	case o.Build.Dir == "" && (o.Build.Dockerfile != "" || o.Build.Target != "" || len(o.Build.Args) > 0):
		return invalid("a build needs its directory: add ?build=DIR")
	case o.Build.Dir != "" && o.Image != "":
		return invalid("name an image or a build, not both")
	case o.Network == "host" || o.Network == "none" || strings.Contains(o.Network, ":"):
		return invalid("the network %q is not one of the engine's own: name a network from `docker network ls`, other than host and none", o.Network)
	case o.Container != "" && (cmp.Or(o.Image, o.Build.Dir, string(o.Pull), o.Runtime, o.Network) != "" || o.ReadOnlyRoot || o.EngineMounts):
		return invalid("the container %q exists already, so image, build, pull, runtime, network, root and mounts cannot apply", o.Container)
	}
	return oneOf("pull", o.Pull, PullMissing, PullAlways, PullNever)
}

// New returns a provider of containers. It contacts nothing until it is used.
func New(opts Options) (*sandbox.Provider, error) {
	if err := opts.check(); err != nil {
		return nil, err
	}
	opts.Grace = cmp.Or(opts.Grace, spawn.DefaultGrace)
	at, err := discover(opts, usualSockets())
	if err != nil {
		return nil, err
	}
	e, err := newEngine(at)
	if err != nil {
		return nil, err
	}
	most := cmp.Or(opts.Creates, DefaultCreates)
	p := &provider{engine: e, opts: opts, turns: make(gate, most), endings: make(gate, most), links: newLinks(opts.Dir, at)}
	if opts.Container != "" {
		return sandbox.NewProvider(visitor{p}), nil
	}
	return sandbox.NewProvider(p), nil
}
