package server

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
	"github.com/sandseam/sandseam/sandbox/seed"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

// The defaults of a [GitPolicy].
const (
	DefaultGitTimeout = 10 * time.Minute
	DefaultGitBytes   = 4 << 30
)

// A GitPolicy says what a git seed, which is cloned on the server's machine, may
// reach. The zero GitPolicy allows http and https to public addresses.
type GitPolicy struct {
	// Schemes are some of http, https and file. The last allows every
	// repository that the server can read.
	Schemes []string
	// Private allows loopback and private networks, but no link-local or
	// metadata address.
	Private bool
	// Hosts are allowed whatever their addresses: each is a name or an address,
	// with or without a port, or a network such as "10.1.0.0/16".
	Hosts []string
	// Timeout bounds a seed, and Bytes its clone on disk.
	Timeout time.Duration
	Bytes   int64

	// Resolve and Dial replace those of package net. Dial gets only addresses
	// that were checked.
	Resolve func(ctx context.Context, network, host string) ([]netip.Addr, error)
	Dial    func(ctx context.Context, network, address string) (net.Conn, error)
}

func (g *GitPolicy) prepare() error {
	if len(g.Schemes) == 0 {
		g.Schemes = []string{"http", "https"}
	}
	for _, scheme := range g.Schemes {
		if !slices.Contains([]string{"http", "https", "file"}, scheme) {
			return invalid("git seeds cannot use %q: only http, https and file can be kept from the daemon's own keys and network", scheme)
		}
	}
	for _, host := range g.Hosts {
		if _, err := netip.ParsePrefix(host); host == "" || strings.ContainsAny(host, "/*@ ,") && err != nil {
			return invalid("bad git host %q: use a name or an address, perhaps with a port, or a network such as 10.1.0.0/16", host)
		}
	}
	if g.Timeout < 0 || g.Bytes < 0 {
		return invalid("a limit cannot be negative")
	}
	g.Timeout, g.Bytes = cmp.Or(g.Timeout, DefaultGitTimeout), cmp.Or(g.Bytes, DefaultGitBytes)
	if g.Resolve == nil {
		g.Resolve = net.DefaultResolver.LookupNetIP
	}
	if g.Dial == nil {
		g.Dial = (&net.Dialer{Timeout: 15 * time.Second}).DialContext
	}
	return nil
}

// admit checks a URL's form. Git is held to the same schemes, and the proxy checks hosts.
func (g *GitPolicy) admit(address string) error {
	if address = strings.TrimSpace(address); address == "" {
		return invalid("the seed names no git URL")
	}
	scheme, _, found := strings.Cut(address, "://")
	if strings.HasPrefix(address, "/") {
		scheme, found = "file", true
	}
	if !found || !slices.Contains(g.Schemes, scheme) {
		return driver.Errorf(errRefused, "this daemon clones only URLs that start with %s://", strings.Join(g.Schemes, ":// or "))
	}
	return nil
}

func seedLimits(bytes int64) seed.Limits {
	return seed.Limits{Bytes: min(bytes, tree.DefaultLimits.Bytes)}
}

func (c *call) seedGit(sb *sandbox.Sandbox, req httpapi.Seed) error {
	policy := &c.server.opts.Git
	if err := c.view.clones.take(1); err != nil {
		return err
	}
	defer c.view.clones.give(1)
	if u, err := url.Parse(strings.TrimSpace(req.Git)); err == nil {
		shown := url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}
		leaseOf(sb).audit("seed", slog.String("git", c.server.audit.text(shown.String(), req.Token)))
	} else {
		return invalid("the URL is not valid: check its host, and percent-encode any password in it")
	}
	ctx, cancel := context.WithTimeout(c.ctx, policy.Timeout)
	defer cancel()
	proxy, err := startProxy(ctx, policy)
	if err != nil {
		return err
	}
	defer proxy.close()
	err = seed.Git(ctx, sb, req.Git, seed.GitOptions{
		Into: req.Into, Overwrite: req.Overwrite, Limits: seedLimits(policy.Bytes),
		Ref: req.Ref, Depth: req.Depth, Submodules: req.Submodules, Username: req.Username, Token: req.Token,
		Guard: &seed.Guard{Protocols: policy.Schemes, Proxy: proxy.url},
	})
	switch cause := proxy.failure.Load(); {
	case err == nil:
		return nil
	case errors.Is(err, context.DeadlineExceeded):
		return driver.Errorf(context.DeadlineExceeded, "the seed took longer than this daemon's limit of %v", policy.Timeout)
	case cause != nil:
		return *cause
	case errors.Is(err, seed.ErrGit):
		return driver.Errorf(fs.ErrInvalid, "%w", err)
	}
	return err
}
