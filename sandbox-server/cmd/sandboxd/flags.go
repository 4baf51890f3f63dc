package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"

	"github.com/sandseam/sandseam/sandbox"
	server "github.com/sandseam/sandseam/sandbox-server"
)

const usage = `Usage: sandboxd --base DIR (--token T | --token-file F) [--host 127.0.0.1] [--port 0] [--backend URL]

Sandboxd serves sandboxes over HTTP. The --allow flags that take a value can be repeated.

`

type config struct {
	server.Options
	egress           egressPolicy
	base, backend    string
	token, tokenFile string
	host             string
	port             int
	tlsCert, tlsKey  string
	insecureHTTP     bool
	auditLog         string
	logLevel         slog.Level
	drain            time.Duration
	version          bool
	// cluster keeps the daemon's records in Kubernetes, where every replica finds them.
	cluster bool
}

// A size is a number of bytes, such as 512m.
type size int64

func (s *size) String() string {
	if *s == 0 {
		return "0"
	}
	return units.BytesSize(float64(*s))
}

func (s *size) Set(text string) error {
	n, err := units.RAMInBytes(text)
	*s = size(n)
	return err
}

func (c *config) flags() *flag.FlagSet {
	f := flag.NewFlagSet("sandboxd", flag.ContinueOnError)
	f.StringVar(&c.base, "base", "", "the `directory` that holds local sandboxes, and the daemon's records")
	f.StringVar(&c.backend, "backend", "local:", "the backend's `URL`, of: "+strings.Join(sandbox.Schemes(), ", "))
	f.StringVar(&c.Realm, "realm", "", "a `name` that tells this daemon's sandboxes from another's on the same backend (default the path of --base, but none on k8s:)")
	f.IntVar(&c.Pool, "pool", 0, "keep this `number` of sandboxes warm, for requests that leave the image, mounts, network and limits to the daemon")
	f.BoolVar(&c.Replicated, "replicated", false, "share sandboxes with the other daemons that have this --base and this flag; always so on k8s:")
	f.StringVar(&c.token, "token", "", "the one tenant's `token`")
	f.StringVar(&c.tokenFile, "token-file", "", "a `file` with one token, or with a tenant and a token on each line")
	f.StringVar(&c.host, "host", "127.0.0.1", "the `address` to listen on")
	f.IntVar(&c.port, "port", 0, "the `port` to listen on; 0 takes a free one")
	f.StringVar(&c.tlsCert, "tls-cert", "", "the certificate chain's PEM `file`")
	f.StringVar(&c.tlsKey, "tls-key", "", "the private key's PEM `file`")
	f.BoolVar(&c.insecureHTTP, "insecure-http", false, "serve plain HTTP on an address that is not loopback")
	f.StringVar(&c.auditLog, "audit-log", "", "append the audit log to this `file`, not to standard error")
	f.TextVar(&c.logLevel, "log-level", slog.LevelInfo, "the least `level` logged; warn leaves out requests, but not the audit log")
	f.DurationVar(&c.drain, "shutdown-timeout", 30*time.Second, "how long running commands get after SIGTERM")
	f.BoolVar(&c.version, "version", false, "print the version")

	c.Limits = server.DefaultLimits()
	l := &c.Limits
	f.IntVar(&l.Sandboxes, "max-sandboxes", l.Sandboxes, "a tenant's most sandboxes, stopped ones too")
	f.IntVar(&l.Commands, "max-commands", l.Commands, "a tenant's most running commands")
	f.IntVar(&l.Requests, "max-requests", l.Requests, "a tenant's most requests under way, with its wire sessions")
	f.IntVar(&l.Streams, "max-streams", l.Streams, "a tenant's most file transfers, logs, watches and port connections on the wire")
	f.Var((*size)(&l.Body), "max-body", "the largest `size` of a JSON body")
	f.Var((*size)(&l.Upload), "max-upload", "the largest `size` of a raw file or an archive")
	f.DurationVar(&l.Grace, "max-grace", l.Grace, "the longest that a wire session may outlast its connection")
	f.DurationVar(&l.Stall, "client-timeout", l.Stall, "how long a client may keep a request or its reply waiting")
	f.DurationVar(&l.Idle, "idle-timeout", l.Idle, "stop an idle plain session, and end an idle temporary sandbox with no owner, after this long")

	p := &c.Policy
	f.StringVar(&p.Image, "image", "", "the `image` of a sandbox that names none")
	f.Var((*size)(&p.Limits.Memory), "memory", "each sandbox's default and largest `size` of memory")
	f.Float64Var(&p.Limits.CPUs, "cpus", 0, "each sandbox's default and most CPUs")
	f.IntVar(&p.Limits.Processes, "processes", 0, "each sandbox's default and most processes")
	f.BoolVar(&p.OpenNetwork, "allow-network", false, "let sandboxes ask for an open network")
	repeated := func(name, usage string, add func(string)) {
		f.Func(name, usage, func(value string) error {
			if value == "" {
				return errors.New("it is empty")
			}
			add(value)
			return nil
		})
	}
	repeated("allow-image", "allow an `image`: a pattern, NAME=IMAGE, or * for any", func(value string) {
		if name, image, named := strings.Cut(value, "="); named {
			p.NamedImages[name] = image
		} else {
			p.Images = append(p.Images, value)
		}
	})
	repeated("allow-mount", "allow mounting exactly this `path` of the host; PATH:rw for writing too, * for everything", func(value string) {
		path, writable := strings.CutSuffix(strings.TrimSuffix(value, ":ro"), ":rw")
		p.Mounts = append(p.Mounts, server.HostPath{Path: path, Writable: writable || value == server.Any})
	})
	repeated("allow-isolation", "allow a lesser `level` of isolation", func(value string) { p.Isolation = append(p.Isolation, sandbox.Isolation(value)) })
	p.NamedImages = map[string]string{}
	c.egress.flags(repeated)

	g := &c.Git
	g.Bytes = server.DefaultGitBytes
	f.BoolVar(&g.Private, "allow-git-private", false, "allow git seeds from loopback and private addresses")
	repeated("allow-git-host", "allow git seeds from this `host`, HOST:PORT or network, whatever its address", func(value string) { g.Hosts = append(g.Hosts, value) })
	repeated("git-schemes", "the `schemes` of git seeds, of http, https and file (default http,https)", func(value string) { g.Schemes = strings.Split(value, ",") })
	f.DurationVar(&g.Timeout, "git-timeout", server.DefaultGitTimeout, "the longest that a git seed may take")
	f.Var((*size)(&g.Bytes), "max-git", "the largest `size` of a clone")
	return f
}

// parseFlags returns [flag.ErrHelp] once it has printed what was asked for.
func parseFlags(args []string, stdout io.Writer) (*config, error) {
	c := &config{}
	f := c.flags()
	f.SetOutput(io.Discard)
	switch err := f.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprint(stdout, usage)
		f.SetOutput(stdout)
		f.PrintDefaults()
		return nil, err
	case err != nil:
		return nil, fmt.Errorf("%w; see sandboxd --help", err)
	case c.version:
		fmt.Fprintln(stdout, "sandboxd", buildVersion())
		return nil, flag.ErrHelp
	case f.NArg() > 0:
		return nil, errors.New("there is an argument that is not a flag; see sandboxd --help") // it may be a token
	case c.base == "" && !strings.HasPrefix(c.backend, "k8s"):
		return nil, errors.New("name a directory for the sandboxes with --base")
	case (c.tlsCert == "") != (c.tlsKey == ""):
		return nil, errors.New("--tls-cert and --tls-key go together")
	}
	return c, cmp.Or(checkLimits(f), c.readTokens(), c.egress.install(&c.Options), c.placeBackend())
}

// checkLimits refuses a 0, which the server would take for its default.
func checkLimits(f *flag.FlagSet) (err error) {
	f.Visit(func(set *flag.Flag) {
		limit := strings.HasPrefix(set.Name, "max-") || strings.HasSuffix(set.Name, "-timeout") && set.Name != "shutdown-timeout"
		if n, bad := strconv.Atoi(strings.TrimSuffix(set.Value.String(), "s")); limit && bad == nil && n == 0 {
			err = fmt.Errorf("--%s must be above 0", set.Name)
		}
	})
	return err
}

func (c *config) readTokens() error {
	if (c.token == "") == (c.tokenFile == "") {
		return errors.New("give either --token or --token-file: there is no default token")
	}
	if c.token != "" {
		c.Tenants = []server.Tenant{{Name: server.DefaultTenant, Tokens: []string{strings.TrimSpace(c.token)}}}
		return nil
	}
	data, err := os.ReadFile(c.tokenFile)
	if err != nil {
		return fmt.Errorf("cannot read the --token-file: %w", errors.Unwrap(err)) // its name may be a token
	}
	if c.Tenants, err = server.ParseTokens(data); err != nil {
		return fmt.Errorf("%s: %w", c.tokenFile, err)
	}
	return nil
}

// placeBackend puts the local backend in the base directory, and lets a Spec
// name the level of isolation that it would get anyway.
func (c *config) placeBackend() error {
	base, err := filepath.Abs(c.base)
	if err != nil {
		return err
	}
	head, rawQuery, _ := strings.Cut(c.backend, "?")
	scheme, _, _ := strings.Cut(head, ":")
	query, err := url.ParseQuery(rawQuery)
	if err != nil {
		return fmt.Errorf("bad --backend: %w", err)
	}
	if query.Has("container") || query.Has("instance") {
		return errors.New("a --backend that attaches to one container or instance would put every tenant in it")
	}
	c.Store = server.DirStore(filepath.Join(base, "store"))
	c.Policy.Isolation = append(c.Policy.Isolation, cmp.Or(sandbox.Isolation(query.Get("isolation")), sandbox.IsolationContainer))
	if scheme == "k8s" { // the namespace is the realm, wherever each replica has its --base
		c.cluster, c.Replicated = true, true
		return nil
	}
	if scheme != "local" || query.Has("dir") {
		c.Realm = cmp.Or(c.Realm, base)
		return nil
	}
	// The directory is this daemon's alone, so it needs no realm, and can be moved.
	query.Set("dir", base)
	c.backend = head + "?" + query.Encode()
	return nil
}
