//go:build linux

// Package ignore decides which paths git's ignore rules leave out, and holds
// the wildcard patterns that those rules and globs are made of.
package ignore

import (
	"fmt"
	"strings"
)

// Rules is an immutable stack of ignore files. The nil value ignores nothing.
type Rules struct {
	outer *Rules
	// base is the length of the directory that starts every path below it.
	base  int
	rules []rule
}

type rule struct {
	pattern                    Pattern
	negated, dirOnly, anchored bool
}

// With returns r overridden by the text of an ignore file in dir, which is
// empty or ends in a slash. As in git, a malformed line matches nothing and the
// others hold; the error describes the first such line.
func (r *Rules) With(dir, text string) (*Rules, error) {
	var rules []rule
	var malformed error
	for line := range strings.SplitSeq(strings.TrimPrefix(text, "\ufeff"), "\n") {
		line = trimSpaces(strings.TrimSuffix(line, "\r"))
		if line == "" || line[0] == '#' {
			continue
		}
		if parsed, err := parseRule(line); err == nil {
			rules = append(rules, parsed)
		} else if malformed == nil {
			malformed = fmt.Errorf("bad pattern %q: %w", line, err)
		}
	}
	if rules != nil {
		r = &Rules{outer: r, base: len(dir), rules: rules}
	}
	return r, malformed
}

func parseRule(line string) (r rule, err error) {
	line, r.negated = strings.CutPrefix(line, "!")
	line, r.dirOnly = strings.CutSuffix(line, "/")
	r.anchored = strings.Contains(line, "/")
	r.pattern, err = Compile(strings.TrimPrefix(line, "/"), Bytes)
	return r, err
}

// trimSpaces drops the spaces at the end that no backslash protects.
func trimSpaces(line string) string {
	trimmed := strings.TrimRight(line, " ")
	if escapes := len(trimmed) - len(strings.TrimRight(trimmed, `\`)); escapes%2 == 1 && trimmed != line {
		return line[:len(trimmed)+1]
	}
	return trimmed
}

// Ignored reports whether the rules leave out path, which lies below each
// directory given to With. It judges the last name only: the caller does not
// enter an ignored directory.
func (r *Rules) Ignored(path string, isDir bool) bool {
	name := path[strings.LastIndexByte(path, '/')+1:]
	for ; r != nil; r = r.outer {
		for i := len(r.rules) - 1; i >= 0; i-- {
			rule, subject := &r.rules[i], name
			if rule.anchored {
				subject = path[r.base:]
			}
			if (isDir || !rule.dirOnly) && rule.pattern.Match(subject) {
				return !rule.negated
			}
		}
	}
	return false
}
