// Package lxd makes sandboxes that are containers or virtual machines of an LXD
// or Incus server, reached by its Unix socket or by HTTPS.
//
// Importing it registers the URLs "lxd:" and "lxd://host:port", and the same with
// "incus". Their parameters are the fields of [Options], in snake case, with
// commas between profiles.
package lxd

import (
	"cmp"
	"context"
	"io/fs"
	"net/url"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/spawn"
)

// DefaultImage is the image of a Spec that names none, unless [Options] does.
const DefaultImage = "images:debian/12"

// Options configures a provider. The zero value uses this machine's server.
type Options struct {
	// Socket is the server's Unix socket. It defaults to the one in $LXD_DIR or
	// $INCUS_DIR, and then to the first of the usual ones that exists.
	Socket string
	// Incus makes that search pass over LXD.
	Incus bool

	// Address is the "host" or "host:port" of a server to reach by HTTPS instead.
	Address string
	// Cert and Key are the PEM files of a client certificate that it trusts.
	Cert, Key string
	// ServerCert is the PEM file of the only certificate that it may show.
	// Without one, it needs a certificate that this machine's authorities accept.
	ServerCert string

	// Project holds the sandboxes. It defaults to "default".
	Project string
	// Profiles are copied into each new sandbox, over the root disk, NICs and
	// limits of the profile "default". One that would weaken it is refused.
	Profiles []string
	// Target is the cluster member, or "@group", that gets new sandboxes.
	Target string

	// Image defaults to [DefaultImage].
	Image string
	// Remotes are the image servers that "name:alias" can name, beside "images"
	// and "ubuntu".
	Remotes map[string]Remote

	// Instance makes Create join this running instance, and leave it standing.
	Instance string
	// Grace is how long a sandbox waits for a client that lost its connection.
	// It defaults to [spawn.DefaultGrace].
	Grace time.Duration
}

// A Remote is a server of images. It is the LXD or Incus server that contacts it.
type Remote struct {
	URL string
	// Protocol is "simplestreams", which is the default, "lxd" or "incus".
	Protocol string
	// Certificate is the PEM text of one that no authority signed.
	Certificate string
}

func init() {
	sandbox.Register("lxd", openURL)
	sandbox.Register("incus", openURL)
}

func openURL(_ context.Context, u *url.URL) (*sandbox.Provider, error) {
	opts, err := parseURL(u)
	if err != nil {
		return nil, err
	}
	return New(opts)
}

func parseURL(u *url.URL) (Options, error) {
	opts := Options{Address: u.Host, Incus: u.Scheme == "incus"}
	if u.User != nil || u.Opaque != "" || strings.Trim(u.Path, "/") != "" {
		return opts, invalid(`bad %s URL: write "%[1]s:", "%[1]s:?socket=PATH" or "%[1]s://HOST:PORT?cert=FILE&key=FILE&server_cert=FILE"`, u.Scheme)
	}
	var profiles string
	err := sandbox.ParseQuery(u, map[string]any{
		"socket": &opts.Socket, "cert": &opts.Cert, "key": &opts.Key, "server_cert": &opts.ServerCert, "project": &opts.Project,
		"profiles": &profiles, "target": &opts.Target, "image": &opts.Image, "instance": &opts.Instance, "grace": &opts.Grace,
	})
	if err != nil {
		return opts, err
	}
	if profiles != "" {
		opts.Profiles = strings.Split(profiles, ",")
	}
	return opts, nil
}

// New returns a provider. It contacts nothing until it is used.
func New(opts Options) (*sandbox.Provider, error) {
	switch {
	case opts.Grace < 0:
		return nil, invalid("the grace period cannot be negative")
	case opts.Address != "" && opts.Socket != "":
		return nil, invalid("give a socket or an address, not both")
	case opts.Address == "" && opts.Cert+opts.Key+opts.ServerCert != "":
		return nil, invalid("certificates are for HTTPS: give the server's address too")
	case opts.Instance != "" && (len(opts.Profiles) > 0 || opts.Target != "" || opts.Image != ""):
		return nil, invalid("profiles, a target and an image are for new instances, and %q exists", opts.Instance)
	}
	opts.Grace, opts.Project = cmp.Or(opts.Grace, spawn.DefaultGrace), cmp.Or(opts.Project, "default")
	api, err := newAPI(opts)
	if err != nil {
		return nil, err
	}
	p := &provider{api: api, opts: opts, settle: spawn.Settle}
	if opts.Instance != "" {
		return sandbox.NewProvider(visitor{p}), nil
	}
	return sandbox.NewProvider(p), nil
}

func invalid(format string, args ...any) error { return driver.Errorf(fs.ErrInvalid, format, args...) }
