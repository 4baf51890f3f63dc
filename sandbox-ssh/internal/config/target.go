package config

import (
	"io/fs"
	"net/url"
	"strconv"
	"strings"
	"unicode"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// A Target is what a person types to name a server. User and Port may be unset.
type Target struct {
	Host, User string
	Port       int
}

// TargetOf reads ssh://user@host:port.
func TargetOf(u *url.URL) (t Target, err error) {
	if _, has := u.User.Password(); has {
		return t, driver.Errorf(fs.ErrInvalid, "an ssh URL holds no password: log in with a key, from the agent or ?identity=FILE")
	}
	if u.Opaque != "" || u.Host == "" || u.Path != "" && u.Path != "/" {
		return t, driver.Errorf(fs.ErrInvalid, `an ssh URL has a host and no path: write "ssh://user@host:port" or "ssh://host?dir=DIR"`)
	}
	t = Target{Host: u.Hostname(), User: u.User.Username()}
	if u.Port() != "" {
		if t.Port, err = parsePort(u.Port()); err != nil {
			return t, err
		}
	}
	return t, t.Check()
}

func parsePort(text string) (int, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, driver.Errorf(fs.ErrInvalid, "bad port %q: it is a number from 1 to 65535", text)
	}
	return int(port), nil
}

// Check refuses names that would not stay text in a ProxyCommand, a file's name
// or a line of known_hosts.
func (t Target) Check() error {
	switch {
	case t.Host == "" || !plain(t.Host, ".-_:%+"):
		return driver.Errorf(fs.ErrInvalid, "bad host %q: give only its name, its address or an alias", t.Host)
	case !plain(t.User, `.-_@+:\`) || strings.HasSuffix(t.User, `\`):
		return driver.Errorf(fs.ErrInvalid, "bad user %q: write such a name in the SSH configuration, as User", t.User)
	case t.Port != 0:
		_, err := parsePort(strconv.Itoa(t.Port))
		return err
	}
	return nil
}

func plain(name, marks string) bool {
	return !strings.HasPrefix(name, "-") && !strings.ContainsFunc(name, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune(marks, r)
	})
}
