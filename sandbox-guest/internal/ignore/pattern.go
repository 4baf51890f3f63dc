//go:build linux

package ignore

import (
	"errors"
	"slices"
	"strings"
	"unicode/utf8"
)

// A Unit is what ? and a [class] stand for.
type Unit bool

// Git counts in bytes and a shell in characters.
const (
	Bytes Unit = false
	Runes Unit = true
)

// next returns the first unit of s. A byte that is not UTF-8 gets a value of
// its own, so that it matches only itself.
func (u Unit) next(s string) (r rune, size int) {
	if s[0] < utf8.RuneSelf || u == Bytes {
		return rune(s[0]), 1
	}
	if r, size = utf8.DecodeRuneInString(s); size == 1 {
		r = utf8.MaxRune + rune(s[0])
	}
	return r, size
}

// A Pattern matches slash-separated paths with *, ?, [class] and **.
type Pattern struct {
	segments []segment
	unit     Unit
	// suffix ends every match, which turns most paths away at once.
	suffix string
}

// A segment matches one name or, if deep, any number of them.
type segment struct {
	tokens []token
	deep   bool
}

// A token is a star, or one unit that is within ranges (pairs of bounds) or,
// if negated, outside them.
type token struct {
	ranges        []rune
	negated, star bool
}

var (
	errEscape = errors.New(`it ends in a backslash; write \\ to match one`)
	errClass  = errors.New(`a [ is not closed; write \[ to match one`)
	errNamed  = errors.New("it has an unknown [:class:]")
)

// Compile parses a pattern. A final /** matches all that is inside a directory
// but not the directory itself.
func Compile(text string, unit Unit) (Pattern, error) {
	p := Pattern{unit: unit, suffix: text[strings.LastIndexAny(text, `*?]\/`)+1:]}
	var tokens []token
	endSegment := func() (deep bool) {
		deep = len(tokens) > 1 && !slices.ContainsFunc(tokens, func(t token) bool { return !t.star })
		p.segments, tokens = append(p.segments, segment{tokens, deep}), nil
		return deep
	}
	for text != "" {
		var t token
		var err error
		switch {
		case text[0] == '/' || strings.HasPrefix(text, `\/`):
			endSegment()
			_, text, _ = strings.Cut(text, "/")
			continue
		case text[0] == '*':
			t.star, text = true, text[1:]
		case text[0] == '?':
			t.negated, text = true, text[1:]
		case text[0] == '[':
			t, text, err = unit.class(text[1:])
		default:
			var r rune
			r, text, err = unit.literal(text)
			t.ranges = []rune{r, r}
		}
		if err != nil {
			return Pattern{}, err
		}
		tokens = append(tokens, t)
	}
	if endSegment() {
		p.segments = append(p.segments, segment{tokens: []token{{star: true}}})
	}
	return p, nil
}

// literal takes one unit, which may be escaped, off s.
func (u Unit) literal(s string) (r rune, rest string, err error) {
	if s = strings.TrimPrefix(s, `\`); s == "" {
		return 0, "", errEscape
	}
	r, size := u.next(s)
	return r, s[size:], nil
}

// class takes what follows a [ off s.
func (u Unit) class(s string) (t token, rest string, err error) {
	if s != "" && (s[0] == '!' || s[0] == '^') {
		t.negated, s = true, s[1:]
	}
	for s != "" {
		if s[0] == ']' && t.ranges != nil {
			return t, s[1:], nil
		}
		if name, ok := strings.CutPrefix(s, "[:"); ok {
			if name, after, ok := strings.Cut(name, "]"); ok && strings.HasSuffix(name, ":") {
				ranges := namedClass(name[:len(name)-1])
				if ranges == "" {
					return t, "", errNamed
				}
				t.ranges, s = append(t.ranges, []rune(ranges)...), after
				continue
			}
		}
		var lo, hi rune
		if lo, s, err = u.literal(s); err == nil && len(s) > 1 && s[0] == '-' && s[1] != ']' {
			hi, s, err = u.literal(s[1:])
		}
		if err != nil {
			return t, "", err
		}
		t.ranges = append(t.ranges, lo, max(lo, hi))
	}
	return t, "", errClass
}

// ClassLen returns the length of the [class] that s starts with, or 0.
func ClassLen(s string) int {
	if _, rest, err := Runes.class(s[1:]); err == nil {
		return len(s) - len(rest)
	}
	return 0
}

func namedClass(name string) (ranges string) {
	return map[string]string{
		"alnum": "09AZaz", "alpha": "AZaz", "blank": "\t\t  ", "cntrl": "\x00\x1f\x7f\x7f",
		"digit": "09", "graph": "!~", "lower": "az", "print": " ~", "punct": "!/:@[`{~",
		"space": "\t\n\r\r  ", "upper": "AZ", "xdigit": "09AFaf",
	}[name]
}

// Match reports whether the whole of path matches. Only the latest ** is ever
// retried, so the cost is at most the product of the two lengths.
func (p *Pattern) Match(path string) bool {
	if !strings.HasSuffix(path, p.suffix) {
		return false
	}
	next, retry, retryPath := 0, -1, ""
	for path != "" {
		name, rest, _ := strings.Cut(path, "/")
		switch more := next < len(p.segments); {
		case more && p.segments[next].deep:
			next++
			retry, retryPath = next, rest
		case more && p.matchName(p.segments[next].tokens, name):
			next, path = next+1, rest
		case retry >= 0:
			next, path = retry, retryPath
			_, retryPath, _ = strings.Cut(path, "/")
		default:
			return false
		}
	}
	return next == len(p.segments)
}

// MatchBelow reports whether a path inside the directory dir could match.
func (p *Pattern) MatchBelow(dir string) bool {
	for _, s := range p.segments[:len(p.segments)-1] {
		if s.deep {
			return true
		}
		name, rest, _ := strings.Cut(dir, "/")
		if dir != "" && !p.matchName(s.tokens, name) {
			return false
		}
		if dir = rest; dir == "" {
			return true
		}
	}
	return false
}

func (p *Pattern) matchName(tokens []token, name string) bool {
	next, retry, retryName := 0, -1, ""
	for name != "" {
		r, size := p.unit.next(name)
		switch more := next < len(tokens); {
		case more && tokens[next].star:
			next++
			retry, retryName = next, name
		case more && tokens[next].matches(r):
			next, name = next+1, name[size:]
		case retry >= 0:
			_, size = p.unit.next(retryName)
			retryName = retryName[size:]
			next, name = retry, retryName
		default:
			return false
		}
	}
	for next < len(tokens) && tokens[next].star {
		next++
	}
	return next == len(tokens)
}

func (t *token) matches(r rune) bool {
	for i := 0; i < len(t.ranges); i += 2 {
		if t.ranges[i] <= r && r <= t.ranges[i+1] {
			return !t.negated
		}
	}
	return t.negated
}
