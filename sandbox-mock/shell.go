package replay

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// This file knows how package sandbox/shell travels: its own code and its state
// go out in variables, and the state comes back in marked lines on stderr.

const shellPrefix = "__sandseam"

var shellPatterns = sync.OnceValue(func() (p struct{ mark, export, line, seam, quotes *regexp.Regexp }) {
	p.mark = regexp.MustCompile(`__sandseam_id=([0-9a-f]{16})`)
	p.export = regexp.MustCompile(`(?m)^(?:unset \w+; )?export (\w+)='((?:[^']|'\\'')*)'$`)
	p.line = regexp.MustCompile("\x1e[0-9a-f]{16}l")
	p.seam = regexp.MustCompile("\n\x1e[0-9a-f]{16}q")
	p.quotes = regexp.MustCompile(`'+`)
	return p
})

// describeCmd leaves the shell's own variables out, so that a recording outlasts
// changes to its code. What stays is the mark, which is a hash of a script that
// may hold a secret, and the variables of Shell.Setenv.
func describeCmd(cmd driver.Cmd) []field {
	var own strings.Builder
	env := cmd.Env
	cmd.Env = maps.Clone(env)
	for _, name := range slices.SortedFunc(maps.Keys(env), func(a, b string) int { return cmp.Or(len(a)-len(b), cmp.Compare(a, b)) }) {
		if strings.HasPrefix(name, shellPrefix) {
			if delete(cmd.Env, name); strings.Trim(name[len(shellPrefix):], "_0123456789") == "" {
				own.WriteString(env[name])
			}
			if name == shellPrefix {
				own.WriteString("\n")
			}
		}
	}
	fields := flatten("", cmd)
	if own.Len() == 0 {
		return fields
	}
	if m := shellPatterns().mark.FindStringSubmatch(own.String()); m != nil {
		fields = append(fields, field{key: shellKey, text: m[1]})
	}
	for _, m := range shellPatterns().export.FindAllStringSubmatch(own.String(), -1) {
		fields = append(fields, field{key: shellKey + "." + envKey + m[1], text: strings.ReplaceAll(m[2], `'\''`, "'")})
	}
	return fields
}

const shellKey = "Shell"

// shellExports lists the variables in the state that a shell other than bash
// sent. They go out again as those of Setenv do, but were not given by the caller.
func shellExports(stderr string) (exports []pair) {
	if !strings.Contains(stderr, "\x1e") {
		return nil
	}
	for _, m := range shellPatterns().export.FindAllStringSubmatch(shellPatterns().line.ReplaceAllString(stderr, ""), -1) {
		exports = append(exports, pair{m[1], m[2]})
	}
	return exports
}

// stateForms returns a value as the state holds it. Bash quotes it in one of the
// two ways of declare -p, as an alias or, in a function, not at all, and then by
// printf %q. Other shells put its single quotes in double ones.
func stateForms(ref, value string) []part {
	double := value
	for _, c := range []string{`\`, `"`, "$", "`"} {
		double = strings.ReplaceAll(double, c, `\`+c)
	}
	posix := shellPatterns().quotes.ReplaceAllString(value, `'"$0"'`)
	return []part{
		{dollarQuote(double), ref + ":state"}, {dollarQuote(dollarQuote(value)), ref + ":state2"},
		{dollarQuote(value), ref + ":state3"}, {dollarQuote(strings.ReplaceAll(value, "'", `'\''`)), ref + ":state4"},
		{strings.TrimSuffix(posix, "'"), ref + ":state5"},
	}
}

// dollarQuote returns what stands between $' and ' in the C locale.
func dollarQuote(text string) string {
	var b strings.Builder
	for _, c := range []byte(text) {
		if i := strings.IndexByte("\\'\a\b\x1b\f\n\r\t\v", c); i >= 0 {
			b.Write([]byte{'\\', `\'abEfnrtv`[i]})
		} else if c < ' ' || c > '~' {
			fmt.Fprintf(&b, `\%03o`, c)
		} else {
			b.WriteByte(c)
		}
	}
	return b.String()
}

// gatherState keeps each of bash's states in one field, though stdout came amid it.
func gatherState(output []field) (gathered []field) {
	const kindAt = len("\x1e0123456789abcdef")
	open := -1
	for _, f := range output {
		if f.key == keyStderr && open >= 0 {
			gathered[open].text += f.text
		} else if gathered = append(gathered, f); f.key == keyStderr {
			open = len(gathered) - 1
		} else {
			continue
		}
		text := gathered[open].text
		if at := strings.LastIndexByte(text, '\x1e'); at < 0 || at+kindAt < len(text) && text[at+kindAt] != 'q' {
			open = -1
		}
	}
	return gathered
}

// joinState puts bash's state on one line. It comes cut into pieces of a fixed
// length, which could split a secret.
func joinState(stderr string) string {
	if !strings.Contains(stderr, "\x1e") {
		return stderr
	}
	var b strings.Builder
	at, joining := 0, false
	for _, seam := range shellPatterns().seam.FindAllStringIndex(stderr, -1) {
		before := stderr[at:seam[0]]
		b.WriteString(before)
		// The line that ends here must be a piece too.
		last := strings.LastIndexByte(before, '\n') + 1
		if (!joining || last > 0) && !strings.Contains(before[last:], stderr[seam[0]+1:seam[1]]) {
			b.WriteString(stderr[seam[0]:seam[1]])
		}
		at, joining = seam[1], true
	}
	return b.String() + stderr[at:]
}
