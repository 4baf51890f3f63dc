package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// An Opener makes a provider from a URL.
type Opener func(ctx context.Context, u *url.URL) (*Provider, error)

var (
	openersMu sync.Mutex
	openers   = map[string]Opener{}
)

// Register makes [OpenProvider] know a scheme. A backend calls it from init.
// It panics if the scheme is taken.
func Register(scheme string, open Opener) {
	openersMu.Lock()
	defer openersMu.Unlock()
	if openers[scheme] != nil {
		panic("sandbox: scheme " + scheme + " is registered twice")
	}
	openers[scheme] = open
}

// Schemes lists the schemes of the backends that are linked in.
func Schemes() []string {
	openersMu.Lock()
	defer openersMu.Unlock()
	return slices.Sorted(maps.Keys(openers))
}

// OpenProvider makes a provider from a URL such as "local:" or "ssh://host".
// Importing a backend registers its scheme.
func OpenProvider(ctx context.Context, rawURL string) (*Provider, error) {
	if !strings.Contains(rawURL, ":") {
		scheme, query, _ := strings.Cut(rawURL, "?")
		rawURL = strings.TrimSuffix(scheme+":?"+query, "?")
	}
	u, err := url.Parse(rawURL)
	if err != nil {
		// Unwrapped, since the outer error repeats the URL and any password in it.
		return nil, driver.Errorf(fs.ErrInvalid, "bad backend URL: %w", errors.Unwrap(err))
	}
	openersMu.Lock()
	open := openers[u.Scheme]
	openersMu.Unlock()
	if open == nil {
		return nil, driver.Errorf(fs.ErrInvalid, "unknown backend %q: this program has %q; a backend is added by importing its package", u.Scheme, Schemes())
	}
	return open(ctx, u)
}

// ParseQuery stores each parameter of u in the variable that params has for its
// name: a *string, a *bool, or an *int or *[time.Duration], which must be given
// a value above zero. An unknown, empty or repeated parameter is an error.
func ParseQuery(u *url.URL, params map[string]any) error {
	if u.Fragment != "" {
		return driver.Errorf(fs.ErrInvalid, "a %s URL has no fragment: write # as %%23", u.Scheme)
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return driver.Errorf(fs.ErrInvalid, "bad %s URL: %w", u.Scheme, err)
	}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		dst, values := params[name], query[name]
		switch {
		case dst == nil:
			return driver.Errorf(fs.ErrInvalid, "unknown parameter %q in a %s URL: it takes %s", name, u.Scheme, strings.Join(slices.Sorted(maps.Keys(params)), ", "))
		case len(values) != 1 || values[0] == "":
			return driver.Errorf(fs.ErrInvalid, "parameter %q in a %s URL needs exactly one value", name, u.Scheme)
		}
		if want := store(dst, values[0]); want != "" {
			return driver.Errorf(fs.ErrInvalid, "bad %s %q in a %s URL: use %s", name, values[0], u.Scheme, want)
		}
	}
	return nil
}

// store parses text into dst, or says what the text should have been.
func store(dst any, text string) (want string) {
	var err error
	switch dst := dst.(type) {
	case *string:
		*dst = text
	case *bool:
		if *dst, err = strconv.ParseBool(text); err != nil {
			return "true or false"
		}
	case *int:
		if *dst, err = strconv.Atoi(text); err != nil || *dst <= 0 {
			return "a number above zero"
		}
	case *time.Duration:
		if *dst, err = time.ParseDuration(text); err != nil || *dst <= 0 {
			return "a duration above zero, such as 30s"
		}
	default:
		panic(fmt.Sprintf("sandbox: ParseQuery cannot fill a %T", dst))
	}
	return ""
}
