// Package http makes sandboxes on a sandboxd, the project's daemon. Importing it
// registers the URL schemes http and https.
//
// Lifetime goes through the daemon's /v1 routes, and all else through one
// WebSocket for each sandbox, which is redialled if it is cut. Where there is no
// WebSocket, [Options.Plain] runs commands, reads, writes and seeds with one
// request and one reply each.
package http

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"
	"unicode"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
)

const (
	tokenVariable = "SANDSEAM_TOKEN" //nolint:gosec // a variable's name
	defaultGrace  = 30 * time.Second
)

// Options say where the daemon is and how to reach it.
type Options struct {
	// URL is "https://host:port", with a path if a proxy serves the daemon below one.
	URL string
	// Token defaults to the variable SANDSEAM_TOKEN.
	Token string
	// CA is a PEM file of the authorities to trust in place of the system's.
	CA string
	// Transport sends every request, in place of one made for this provider. It
	// must neither follow redirects nor resend a request.
	Transport http.RoundTripper
	// Plain uses no WebSocket, and so offers only commands, files and seeds. It
	// is always on under GOOS=js.
	Plain bool
	// Grace is how long commands and temporary sandboxes outlast a lost
	// connection, which is redialled meanwhile. The default is 30 seconds.
	Grace time.Duration
}

func init() {
	for _, scheme := range []string{"http", "https"} {
		sandbox.Register(scheme, func(_ context.Context, u *url.URL) (*sandbox.Provider, error) {
			opts, err := parseURL(*u)
			if err != nil {
				return nil, err
			}
			return New(opts)
		})
	}
}

func invalid(format string, args ...any) error { return driver.Errorf(fs.ErrInvalid, format, args...) }

var errTokenInURL = invalid("a token does not go in the URL, where logs would keep it: set %s or Options.Token", tokenVariable)

func parseURL(u url.URL) (opts Options, err error) {
	if u.Query().Has("token") {
		return opts, errTokenInURL
	}
	if err := sandbox.ParseQuery(&u, map[string]any{"ca": &opts.CA, "plain": &opts.Plain, "grace": &opts.Grace}); err != nil {
		return opts, err
	}
	u.RawQuery, u.ForceQuery = "", false
	opts.URL = u.String()
	return opts, nil
}

// New returns a provider of the daemon's sandboxes. It makes no request.
func New(opts Options) (*sandbox.Provider, error) {
	u, err := url.Parse(strings.TrimSpace(opts.URL))
	// A token read from a file comes with a line end, and perhaps a byte order mark.
	token := strings.TrimSpace(strings.TrimPrefix(cmp.Or(opts.Token, os.Getenv(tokenVariable)), "\ufeff"))
	switch {
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "":
		return nil, invalid(`bad daemon URL: write it as "https://host:port" or "http://host:port"`)
	case u.User != nil || u.Query().Has("token"):
		return nil, errTokenInURL
	case u.RawQuery != "" || u.Fragment != "":
		return nil, invalid("Options.URL has no query or fragment: use the other options")
	case token == "":
		return nil, invalid("the daemon needs a token: set %s or Options.Token", tokenVariable)
	case strings.ContainsFunc(token, unicode.IsControl):
		return nil, invalid("the token holds a line break or another control character: give only the token itself")
	case opts.Grace < 0:
		return nil, invalid("the grace period cannot be negative")
	case opts.CA != "" && (opts.Transport != nil || u.Scheme != "https"):
		return nil, invalid("CA needs an https URL, and no Transport: an injected one has its own trust")
	}
	u.ForceQuery = false
	c := &client{base: strings.TrimRight(u.String(), "/"), token: token, transport: opts.Transport}
	p := &provider{client: c, plain: opts.Plain || !hasWebSocket, grace: cmp.Or(opts.Grace, defaultGrace)}
	if opts.Transport == nil {
		config, err := trust(opts.CA)
		if err != nil {
			return nil, err
		}
		if c.transport, err = newTransport(config); err != nil {
			return nil, err
		}
		p.ownsTransport = true
	}
	c.transport = withoutRedirects(c.transport)
	return sandbox.NewProvider(p), nil
}

func trust(file string) (*tls.Config, error) {
	if file == "" {
		return nil, nil
	}
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, invalid("read the CA: %s", err.Error())
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM([]byte(strings.TrimPrefix(string(text), "\ufeff"))) {
		return nil, invalid("the CA file %q holds no certificate in PEM form", file)
	}
	return &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}, nil
}
