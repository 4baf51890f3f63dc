package config

import (
	"cmp"
	"crypto/sha1"
	"fmt"
	"os"
	"strconv"
	"strings"
)

// value returns the first word of the directive that counts, if there is one.
func (r *reader) value(key string) string {
	if ds := r.found[key]; ds != nil {
		return ds[0].args[0]
	}
	return ""
}

func (r *reader) hostName() string {
	name := strings.NewReplacer("%%", "%", "%h", r.target.Host).Replace(cmp.Or(r.value("hostname"), "%h"))
	if !strings.Contains(name, ":") { // the zone of an IPv6 address has a case
		name = strings.ToLower(name)
	}
	return cmp.Or(r.pinned, name)
}

func (r *reader) user() string { return cmp.Or(r.target.User, r.value("user"), r.LocalUser) }

func (r *reader) port() string {
	if r.target.Port != 0 {
		return strconv.Itoa(r.target.Port)
	}
	return cmp.Or(r.value("port"), "22")
}

// expand replaces the % tokens of ssh_config(5).
func (r *reader) expand(d directive, text string) (string, error) {
	var out strings.Builder
	for {
		before, after, found := strings.Cut(text, "%")
		if out.WriteString(before); !found {
			return out.String(), nil
		}
		if after == "" {
			return "", d.invalid("it ends in %: write %%")
		}
		local, _ := os.Hostname() // empty if there is none
		short, _, _ := strings.Cut(local, ".")
		value, known := map[byte]string{
			'%': "%", 'd': r.Home, 'h': r.hostName(), 'i': strconv.Itoa(os.Getuid()), 'k': cmp.Or(r.value("hostkeyalias"), r.target.Host),
			'L': short, 'l': local, 'n': r.target.Host, 'p': r.port(), 'r': r.user(), 'u': r.LocalUser,
			'C': fmt.Sprintf("%x", sha1.Sum([]byte(local+r.hostName()+r.port()+r.user()))),
		}[after[0]]
		if !known {
			return "", d.unsupported("with %" + after[:1])
		}
		out.WriteString(value)
		text = after[1:]
	}
}

// expandPath also replaces ~ and ${VARIABLE}.
func (r *reader) expandPath(d directive, text string) (string, error) {
	if strings.HasPrefix(text, "~") && r.Path(text) == text {
		return "", d.unsupported("with ~user")
	}
	var out strings.Builder
	for {
		before, after, found := strings.Cut(text, "${")
		before, err := r.expand(d, before)
		if out.WriteString(before); err != nil || !found {
			return r.Path(out.String()), err
		}
		name, rest, closed := strings.Cut(after, "}")
		value, set := os.LookupEnv(name)
		if !closed || !set {
			return "", d.invalid("the variable " + name + " is not set")
		}
		out.WriteString(value)
		text = rest
	}
}
