package server

import (
	"context"
	"log/slog"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/sandseam/sandseam/sandbox/driver"
)

const (
	// maxLogged bounds a user's text in a log.
	maxLogged = 4096
	// minMasked is the shortest secret that is looked for; a shorter one would
	// match by chance, and the gaps would give it away.
	minMasked = 8
	mask      = "***"
)

// An auditor writes who did what, and keeps secrets out of it.
type auditor struct {
	logger *slog.Logger
	tokens []string
	number atomic.Uint64
}

func newAuditor(opts Options) *auditor {
	a := &auditor{logger: opts.Audit}
	for _, t := range opts.Tenants {
		a.tokens = append(a.tokens, t.Tokens...)
	}
	return a
}

func (a *auditor) log(event, tenant, sandbox string, attrs ...slog.Attr) {
	who := [...]slog.Attr{slog.String("tenant", tenant), slog.String("sandbox", a.text(sandbox))}
	a.logger.LogAttrs(context.Background(), slog.LevelInfo, event, slices.Concat(who[:], attrs)...)
}

var (
	shellWord   = regexp.MustCompile(`(?s)(?:[^\s'"\\;&|()]|\\.|'[^']*'?|"(?:[^"\\]|\\.)*"?)+`)
	assignment  = regexp.MustCompile(`(?s)^(['"]?[A-Za-z_]\w*=).+`)
	urlUserinfo = regexp.MustCompile(`://[^/\s]*@`)
)

// text returns the start of a user's text, without the daemon's tokens, the
// values of env, or the credentials of URLs.
func (a *auditor) text(s string, env ...string) string {
	for _, secrets := range [][]string{a.tokens, env} {
		for _, secret := range secrets {
			// A secret that begins before the cut is masked whole.
			if end := min(len(s), maxLogged+len(secret)); len(secret) >= minMasked && strings.Contains(s[:end], secret) {
				s = strings.ReplaceAll(s, secret, mask)
			}
		}
	}
	if strings.Contains(s, "://") {
		s = urlUserinfo.ReplaceAllString(s[:min(len(s), 2*maxLogged)], "://"+mask+"@")
	}
	return s[:min(len(s), maxLogged)]
}

func maskAssignment(word string) string { return assignment.ReplaceAllString(word, "${1}"+mask) }

// script is text that also masks words of the form NAME=value, which is how a
// client of the plain protocol passes variables.
func (a *auditor) script(s string, env []string) string {
	if s = a.text(s, env...); strings.Contains(s, "=") {
		s = shellWord.ReplaceAllStringFunc(s, maskAssignment)
	}
	return s
}

func (a *auditor) args(args, env []string) (shown []string) {
	size := 0
	for _, arg := range args {
		if size += len(arg) + 1; len(shown) > 0 && size > 2*maxLogged {
			return append(shown, "…")
		}
		shown = append(shown, a.script(maskAssignment(arg), env))
	}
	return shown
}

func (l *lease) audit(event string, attrs ...slog.Attr) {
	v := l.view
	if attrs = append(attrs, slog.String("via", v.via)); v.remote != "" {
		attrs = append(attrs, slog.String("remote", v.remote))
	}
	v.server.audit.log(event, v.name, l.instance.Name, attrs...)
}

// auditCommand comes before the command, so that no crash can lose it. It
// returns what ties later lines to this one.
func (l *lease) auditCommand(event string, cmd driver.Cmd) slog.Attr {
	a := l.view.server.audit
	number := slog.Uint64("command", a.number.Add(1))
	attrs, env := append(make([]slog.Attr, 0, 8), number), slices.Collect(maps.Values(cmd.Env))
	if len(cmd.Args) > 0 {
		attrs = append(attrs, slog.Any("args", a.args(cmd.Args, env)))
	}
	if cmd.Script != "" {
		attrs = append(attrs, slog.String("script", a.script(cmd.Script, env)))
	}
	if cmd.Dir != "" {
		attrs = append(attrs, slog.String("dir", a.text(cmd.Dir)))
	}
	if cmd.User != "" {
		attrs = append(attrs, slog.String("user", a.text(cmd.User)))
	}
	if len(cmd.Env) > 0 {
		attrs = append(attrs, slog.Any("env", a.args(slices.Sorted(maps.Keys(cmd.Env)), nil)))
	}
	l.audit(event, attrs...)
	return number
}
