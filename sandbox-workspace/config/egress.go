package config

import (
	"cmp"
	"path/filepath"
	"regexp"
	"strings"
)

// Egress is the table [egress], for a program to give to package egress. Its
// rules have not been checked.
type Egress struct {
	Allow, Deny []string
	Secrets     []BoundSecret
	// AuditLog is a file of this machine.
	AuditLog string
}

// A BoundSecret refers to a value that only Hosts get. It converts to an egress.Binding.
type BoundSecret struct {
	Name string
	// The value is in File, or else in the variable Env, or else Name.
	Env, File string
	Hosts     []string
}

func readEgress(v value) {
	v.only("allow", "deny", "secrets", "audit_log")
	each(func(v value) { v.add(allowSetting(v.word())) })(v.get("allow"))
	each(func(v value) { v.add(denySetting(v.word())) })(v.get("deny"))
	if log := v.get("audit_log"); log.given() {
		log.add(auditSetting(log.hostPath()))
	}
	if !v.get("secrets").given() {
		return
	}
	v.get("secrets").variables(func(name string, v value) {
		// The message must not quote the value, which may be the secret itself.
		as[map[string]any](v, `a reference, such as { hosts = ["api.example.com"], env = "NAME" }`)
		v.only("env", "file", "hosts")
		v.needs(!v.get("file").given(), "a secret that has no file", "env")
		s := BoundSecret{Name: name, Env: v.get("env").ifGiven(value.word), File: v.get("file").ifGiven(value.hostPath)}
		each(func(v value) { s.Hosts = append(s.Hosts, v.word()) })(v.get("hosts"))
		if len(s.Hosts) == 0 {
			v.fail("%s needs hosts, the only ones that get its value", v.key)
		}
		v.add(boundSetting(s))
	})
}

func (e Egress) settings() (all []Setting) {
	for _, rule := range e.Allow {
		all = append(all, allowSetting(rule))
	}
	for _, rule := range e.Deny {
		all = append(all, denySetting(rule))
	}
	for _, s := range e.Secrets {
		all = append(all, boundSetting(s))
	}
	if e.AuditLog != "" {
		all = append(all, auditSetting(e.AuditLog))
	}
	return all
}

// Rules only add up, so no layer takes away another's denial.
func allowSetting(rule string) Setting {
	return Setting{Key: "egress.allow", Value: maskURLs(rule), apply: func(c *Config) { c.Egress.Allow = append(c.Egress.Allow, rule) }}
}

func denySetting(rule string) Setting {
	return Setting{Key: "egress.deny", Value: maskURLs(rule), apply: func(c *Config) { c.Egress.Deny = append(c.Egress.Deny, rule) }}
}

func auditSetting(file string) Setting {
	return Setting{Key: "egress.audit_log", Value: file, id: "egress.audit_log", apply: func(c *Config) { c.Egress.AuditLog = file }}
}

var patternMarks = regexp.MustCompile(`[\\*?\[{]`)

// boundSetting shares its id with [env] and [secrets], so that a name is never both.
func boundSetting(s BoundSecret) Setting {
	shown := masked + " from " + cmp.Or(s.File, "$"+cmp.Or(s.Env, s.Name)) + ", for " + strings.Join(s.Hosts, ", ")
	return Setting{Key: "egress.secrets." + s.Name, Value: shown, id: variable + s.Name, data: s, apply: func(c *Config) {
		c.Egress.Secrets = append(c.Egress.Secrets, s)
	}}
}

// boundFiles hides those of every layer, or a project could remove the secret and copy its file.
func boundFiles(all []Setting) (patterns []string) {
	for _, s := range all {
		if secret, _ := s.data.(BoundSecret); secret.File != "" {
			patterns = append(patterns, patternMarks.ReplaceAllString(filepath.ToSlash(secret.File), `\$0`))
		}
	}
	return patterns
}

// whyEgress lets an untrusted file only take away.
func whyEgress(s Setting) string {
	switch {
	case s.Key == "egress.deny" || s.apply == nil:
		return ""
	case s.Key == "egress.allow":
		return "lets the sandbox reach a host"
	case s.Key == "egress.audit_log":
		return "writes a file of this machine"
	}
	return "sends a secret of this machine to a host"
}
