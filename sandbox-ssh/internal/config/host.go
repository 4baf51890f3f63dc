package config

import (
	"cmp"
	"maps"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
)

// A Host is how to reach one server, and log in to it.
type Host struct {
	Name, User string
	Port       int
	// Network is tcp, tcp4 or tcp6.
	Network     string
	BindAddress string
	// At most one of these is set.
	Jumps        []Target
	ProxyCommand string

	// These are 0 if they were not set.
	ConnectTimeout, AliveInterval time.Duration
	Attempts, AliveCount          int

	// Identities is empty if none was named.
	Identities, Certificates []string
	IdentitiesOnly, Batch    bool
	// Agent is its socket, or empty.
	Agent string

	KeyAlias                         string
	UserKnownHosts, GlobalKnownHosts []string
	AcceptNew, HashKnownHosts        bool

	Transport                              ssh.Config
	HostKeyAlgos, UserKeyAlgos, CAKeyAlgos []string
	MinRSABits                             int
}

// Addr returns host:port.
func (h *Host) Addr() string { return net.JoinHostPort(h.Name, strconv.Itoa(h.Port)) }

// A taker reads settings. It notes the keys asked for, and the first error.
type taker struct {
	*reader
	taken map[string]bool
	err   error
}

func (r *reader) host() (*Host, error) {
	t := &taker{reader: r, taken: map[string]bool{}}
	h := &Host{
		Name: r.hostName(), User: r.user(), BindAddress: t.word("bindaddress"), KeyAlias: strings.ToLower(t.word("hostkeyalias")),
		Network:        t.choose("addressfamily", "tcp", map[string]string{"any": "tcp", "inet": "tcp4", "inet6": "tcp6"}),
		ConnectTimeout: t.duration("connecttimeout"), AliveInterval: t.duration("serveraliveinterval"),
		Attempts: t.number("connectionattempts"), AliveCount: t.number("serveralivecountmax"), MinRSABits: max(t.number("requiredrsasize"), 1024),
		Identities: t.everyPath("identityfile"), Certificates: t.everyPath("certificatefile"), Agent: t.agent(),
		IdentitiesOnly: t.flag("identitiesonly"), Batch: t.flag("batchmode"), HashKnownHosts: t.flag("hashknownhosts"),
		UserKnownHosts:   t.paths("userknownhostsfile", filepath.Join(r.Home, ".ssh", "known_hosts")),
		GlobalKnownHosts: t.paths("globalknownhostsfile", filepath.Join(r.SystemDir, "ssh_known_hosts")),
		AcceptNew: t.choose("stricthostkeychecking", false, map[string]bool{
			"yes": false, "true": false, "ask": false, "accept-new": true, "no": true, "false": true, "off": true,
		}),
	}
	t.address(h)
	t.proxy(h)
	t.algorithms(h)
	for _, key := range slices.Sorted(maps.Keys(r.found)) {
		if d := r.found[key][0]; !t.taken[key] && !tolerated(d, r.value("ignoreunknown")) {
			t.fail(d.unsupported(d.args[0]))
		}
	}
	return h, t.err
}

func (t *taker) fail(err error) { t.err = cmp.Or(t.err, err) }

func (t *taker) take(key string) (d directive, ok bool) {
	if t.taken[key] = true; t.found[key] == nil {
		return d, false
	}
	return t.found[key][0], true
}

// single takes a directive that has one word.
func (t *taker) single(key string) (directive, bool) {
	d, ok := t.take(key)
	if ok {
		t.checkSingle(d)
	}
	return d, ok
}

func (t *taker) checkSingle(d directive) {
	if len(d.args) > 1 {
		t.fail(d.invalid("it takes one value: put quotes round one that has spaces"))
	}
}

func (t *taker) word(key string) string {
	t.single(key)
	return t.value(key)
}

func (t *taker) choose[T any](key string, unset T, choices map[string]T) T {
	d, ok := t.single(key)
	if !ok {
		return unset
	}
	choice, ok := choices[strings.ToLower(d.args[0])]
	if !ok {
		t.fail(d.invalid("it is one of " + strings.Join(slices.Sorted(maps.Keys(choices)), ", ")))
	}
	return choice
}

func (t *taker) flag(key string) bool {
	return t.choose(key, false, map[string]bool{"yes": true, "true": true, "no": false, "false": false})
}

func (t *taker) number(key string) int {
	d, ok := t.single(key)
	if !ok {
		return 0
	}
	n, err := strconv.ParseUint(d.args[0], 10, 31)
	if err != nil {
		t.fail(d.invalid("it is a number"))
	}
	return int(n)
}

func (t *taker) duration(key string) time.Duration {
	d, ok := t.single(key)
	if !ok || d.args[0] == "none" {
		return 0
	}
	text := strings.ToLower(d.args[0])
	if strings.TrimRight(text, "0123456789") != text {
		text += "s"
	}
	span, err := time.ParseDuration(text)
	if err != nil || span < 0 {
		t.fail(d.invalid("it is a time, such as 30 or 1m30s"))
	}
	return span
}

func (t *taker) expandAll(d directive) (paths []string) {
	for _, arg := range d.args {
		path, err := t.expandPath(d, arg)
		t.fail(err)
		paths = append(paths, path)
	}
	return paths
}

// everyPath is for the directives that add up.
func (t *taker) everyPath(key string) (paths []string) {
	t.take(key)
	for _, d := range t.found[key] {
		t.checkSingle(d)
		if path := t.expandAll(d)[0]; !slices.Contains(paths, path) {
			paths = append(paths, path)
		}
	}
	return paths
}

func (t *taker) paths(key, unset string) []string {
	d, ok := t.take(key)
	switch {
	case !ok:
		return []string{unset, unset + "2"}
	case d.args[0] == "none":
		return nil
	}
	return t.expandAll(d)
}

func (t *taker) agent() string {
	d, ok := t.single("identityagent")
	switch {
	case !ok || d.args[0] == "SSH_AUTH_SOCK":
		return os.Getenv("SSH_AUTH_SOCK")
	case d.args[0] == "none":
		return ""
	case strings.HasPrefix(d.args[0], "$") && !strings.HasPrefix(d.args[0], "${"):
		return os.Getenv(d.args[0][1:])
	}
	return t.expandAll(d)[0]
}

func (t *taker) address(h *Host) {
	t.single("user")
	if d, ok := t.single("hostname"); ok && (Target{Host: h.Name}).Check() != nil {
		t.fail(d.invalid("it is a host's name or address"))
	}
	d, _ := t.single("port")
	var err error
	if h.Port, err = parsePort(t.port()); err != nil {
		t.fail(d.invalid("it is a number from 1 to 65535"))
	}
}

func (t *taker) proxy(h *Host) {
	d, ok := t.take("proxycommand")
	if !ok || strings.EqualFold(d.args[0], "none") {
		return
	}
	var err error
	if strings.EqualFold(d.name, "proxycommand") {
		h.ProxyCommand, err = t.expand(d, d.raw)
		t.fail(err)
		return
	}
	t.checkSingle(d)
	list, err := t.expand(d, d.args[0])
	t.fail(err)
	for hop := range strings.SplitSeq(list, ",") {
		var jump Target
		u, err := url.Parse("ssh://" + strings.TrimPrefix(hop, "ssh://"))
		if err == nil {
			jump, err = TargetOf(u)
		}
		if err != nil || u.RawQuery != "" || u.Fragment != "" {
			t.fail(d.invalid("each hop is [user@]host[:port]"))
		}
		h.Jumps = append(h.Jumps, jump)
	}
}
