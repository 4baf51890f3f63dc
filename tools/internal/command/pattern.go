package command

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// A Pattern is a program and some of its arguments. In each, * stands for any text.
type Pattern []string

// ParsePattern reads one simple command, quoted as in a shell.
func ParsePattern(text string) (Pattern, error) {
	var p Pattern
	for w, err := range syntax.NewParser().WordsSeq(strings.NewReader(text)) {
		if err != nil {
			return nil, fmt.Errorf("write one program and its arguments, with no operator: %w", err)
		}
		word := evaluate(w, true)
		if word.Open {
			return nil, errors.New("it cannot hold a variable or a substitution: write * for any text")
		}
		p = append(p, word.Text)
	}
	if len(p) == 0 || p[0] == "" || strings.Contains(p[0], "=") {
		return nil, errors.New("it must start with a program")
	}
	// Further arguments are always accepted, so "git push *" is "git push".
	for len(p) > 1 && p[len(p)-1] == "*" {
		p = p[:len(p)-1]
	}
	return p, nil
}

// A Match is how sure it is that a script runs something.
type Match uint8

// The answers of [Script.Runs], from the weakest.
const (
	No Match = iota
	Maybe
	Yes
)

// Runs is for deny and ask rules, so it errs towards matching: the program may
// be in any directory, and the arguments anywhere among others.
func (s *Script) Runs(p Pattern) Match {
	best := No
	if s.Unknown {
		best = Maybe
	}
	for _, words := range s.Commands {
		if !wildcard(path.Base(p[0]), path.Base(words[0].Text)) {
			continue
		}
		all := Yes
		for _, want := range p[1:] {
			all = min(all, among(words[1:], want))
		}
		best = max(best, all)
	}
	return best
}

func among(args []Word, want string) Match {
	best := No
	for _, arg := range args {
		best = max(best, matches(arg, want))
	}
	if !isCluster(want) {
		return best
	}
	// -rf is also -fr, and -r -f.
	all := Yes
	for _, letter := range want[1:] {
		found := No
		for _, arg := range args {
			switch {
			case isCluster(arg.Text) && strings.ContainsRune(arg.Text, letter):
				found = Yes
			case arg.Open && (arg.Text == "" || arg.Text == "-" || isCluster(arg.Text)):
				found = max(found, Maybe)
			}
		}
		all = min(all, found)
	}
	return max(best, all)
}

func isCluster(word string) bool {
	return len(word) > 1 && word[0] == '-' && !strings.ContainsAny(word[1:], "-*=")
}

func matches(arg Word, want string) Match {
	name, _, valued := strings.Cut(arg.Text, "=")
	start, _, starred := strings.Cut(want, "*")
	switch {
	case valued && wildcard(want, name), !arg.Open && wildcard(want, arg.Text):
		return Yes
	case !arg.Open && strings.Contains(arg.Text, "/") && wildcard(path.Clean(want), path.Clean(arg.Text)):
		return Yes
	case arg.Open && (strings.HasPrefix(start, arg.Text) || starred && strings.HasPrefix(arg.Text, start)):
		return Maybe
	}
	return No
}

// CoveredBy is for allow rules, so it errs against matching: every command must
// start with exactly the words of some pattern, and the script do nothing else.
func (s *Script) CoveredBy(patterns []Pattern) bool {
	for _, words := range s.Commands {
		if !slices.ContainsFunc(patterns, func(p Pattern) bool {
			return len(words) >= len(p) && slices.EqualFunc(words[:len(p)], p, func(w Word, want string) bool { return !w.Open && wildcard(want, w.Text) })
		}) {
			return false
		}
	}
	return len(patterns) > 0 && !s.Unknown && !s.Effects
}

// wildcard is not [path.Match], whose * stops at a slash.
func wildcard(pattern, text string) bool {
	part, pattern, more := strings.Cut(pattern, "*")
	text, ok := strings.CutPrefix(text, part)
	if !ok || !more {
		return ok && text == ""
	}
	for ok {
		if part, pattern, more = strings.Cut(pattern, "*"); !more {
			return strings.HasSuffix(text, part)
		}
		_, text, ok = strings.Cut(text, part)
	}
	return false
}
