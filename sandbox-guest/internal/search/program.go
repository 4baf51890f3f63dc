//go:build linux

package search

import (
	"io/fs"
	"regexp/syntax"
	"slices"
	"unicode"
	"unicode/utf8"

	"github.com/sandseam/sandseam/sandbox/driver"
)

const (
	maxPattern      = 64 << 10
	maxInstructions = 100_000
)

// A program is a compiled pattern. Goroutines share it.
type program struct {
	*syntax.Prog
	// needles, if there are any, has one that is in each matching line.
	needles []needle
	// bounds splits the runes beyond ASCII into ranges that the pattern cannot
	// tell apart. It holds the last rune of each.
	bounds []rune
	// anchored is whether a match can begin only where a line does.
	anchored bool
}

func compile(req driver.GrepRequest) (*program, error) {
	if len(req.Pattern) > maxPattern {
		return nil, driver.Errorf(fs.ErrInvalid, "the pattern is longer than %d bytes; split it into several searches", maxPattern)
	}
	flags := syntax.Perl
	if req.Literal {
		flags |= syntax.Literal
	}
	if req.IgnoreCase {
		flags |= syntax.FoldCase
	}
	re, err := syntax.Parse(req.Pattern, flags)
	switch {
	case !utf8.ValidString(req.Pattern):
		return nil, driver.Errorf(fs.ErrInvalid, "the pattern %q is not UTF-8", req.Pattern)
	case err != nil:
		return nil, driver.Errorf(fs.ErrInvalid, "%w; escape it, or set Literal to search for plain text", err)
	case needsNewline(re):
		return nil, driver.Errorf(fs.ErrInvalid,
			"the pattern %q needs a line break, but lines are matched one by one; search for one line and set Before or After", req.Pattern)
	case expandedSize(re) > maxInstructions:
		return nil, driver.Errorf(fs.ErrInvalid, "the pattern's repeats make it longer than %d steps; use smaller counts", maxInstructions)
	}
	prog, err := syntax.Compile(re.Simplify())
	if err != nil {
		return nil, driver.Errorf(fs.ErrInvalid, "%w", err)
	}
	return &program{
		Prog: prog, needles: chooseNeedles(re), bounds: runeBounds(re),
		anchored: prog.StartCond()&(syntax.EmptyBeginText|syntax.EmptyBeginLine) != 0,
	}, nil
}

// needsNewline reports whether each match has a line feed in it.
func needsNewline(re *syntax.Regexp) bool {
	switch re.Op {
	case syntax.OpLiteral:
		return slices.Contains(re.Rune, '\n')
	case syntax.OpAlternate:
		return !slices.ContainsFunc(re.Sub, func(sub *syntax.Regexp) bool { return !needsNewline(sub) })
	}
	return slices.ContainsFunc(mandatory(re), needsNewline)
}

// mandatory returns the parts of re that each of its matches goes through.
func mandatory(re *syntax.Regexp) []*syntax.Regexp {
	if re.Op == syntax.OpConcat || re.Op == syntax.OpCapture || re.Op == syntax.OpPlus || re.Op == syntax.OpRepeat && re.Min > 0 {
		return re.Sub
	}
	return nil
}

// expandedSize estimates the instructions that re compiles to.
func expandedSize(re *syntax.Regexp) int {
	size := 0
	if re.Op == syntax.OpLiteral {
		size = len(re.Rune)
	}
	for _, sub := range re.Sub {
		size += expandedSize(sub)
	}
	if re.Op == syntax.OpRepeat {
		size *= max(re.Min, re.Max, 1)
	}
	return size + 1
}

func runeBounds(re *syntax.Regexp) []rune {
	bounds := []rune{unicode.MaxRune}
	var visit func(*syntax.Regexp)
	visit = func(re *syntax.Regexp) {
		for i, r := range re.Rune {
			if re.Op == syntax.OpCharClass {
				bounds = append(bounds, r-1+rune(i%2))
				continue
			}
			for _, r := range cases(r, re.Flags&syntax.FoldCase != 0) {
				bounds = append(bounds, r-1, r)
			}
		}
		for _, sub := range re.Sub {
			visit(sub)
		}
	}
	visit(re)
	bounds = slices.DeleteFunc(bounds, func(r rune) bool { return r < utf8.RuneSelf })
	slices.Sort(bounds)
	return slices.Compact(bounds)
}

// cases returns r and, if fold is set, its other cases.
func cases(r rune, fold bool) []rune {
	all := []rune{r}
	for other := unicode.SimpleFold(r); fold && other != r; other = unicode.SimpleFold(other) {
		all = append(all, other)
	}
	return all
}
