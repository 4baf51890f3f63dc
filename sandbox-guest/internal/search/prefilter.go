//go:build linux

package search

import (
	"bytes"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	// maxNeedle bounds the cost of checking one position.
	maxNeedle = 32
	// dfaCost is what it costs to run the dfa over everything, in the unit of
	// [frequency]: one stop of a scan in 10,000 bytes.
	dfaCost = 1500
	// passCost is what one more scan costs, even if it never stops.
	passCost = 20
)

// A needle is text that is found by scanning for its rarest byte.
type needle struct {
	text   []byte // in lower case if fold is set
	fold   bool   // of ASCII letters only
	rare   byte
	offset int // of rare in text
}

// chooseNeedles returns needles of which each match of re holds one, or nil if
// no such set is cheaper than the dfa.
func chooseNeedles(re *syntax.Regexp) (best []needle) {
	consider := func(set []needle) {
		if cost(set) < cost(best) {
			best = set
		}
	}
	switch re.Op {
	case syntax.OpLiteral:
		fold := re.Flags&syntax.FoldCase != 0
		varies := func(r rune) bool { return r >= utf8.RuneSelf && len(cases(r, fold)) > 1 }
		// U+FFFD also matches bytes that are not UTF-8.
		for run := range strings.FieldsFuncSeq(string(re.Rune), func(r rune) bool { return r == utf8.RuneError || varies(r) }) {
			consider(literalNeedles(run, fold))
		}
		// Needles fold ASCII only, so each case of another letter gets its own.
		if i := slices.IndexFunc(re.Rune, varies); i >= 0 {
			var set []needle
			for _, r := range cases(re.Rune[i], fold) {
				set = append(set, literalNeedles(string(r), false)...)
			}
			consider(set)
		}
	case syntax.OpAlternate:
		var union []needle
		for _, sub := range re.Sub {
			set := chooseNeedles(sub)
			if set == nil {
				return nil
			}
			union = append(union, set...)
		}
		consider(union)
	}
	for _, sub := range mandatory(re) {
		consider(chooseNeedles(sub))
	}
	return best
}

func literalNeedles(run string, fold bool) (set []needle) {
	text := []byte(run)
	weight := frequency
	if fold {
		for i, c := range text {
			text[i] = lower(c)
		}
		weight = func(c byte) int { return frequency(c) + frequency(upper(c)) }
	}
	rare := slices.MinFunc(text, func(a, b byte) int { return weight(a) - weight(b) })
	offset := bytes.IndexByte(text, rare)
	from := max(offset-maxNeedle/2, 0)
	text, offset = text[from:min(from+maxNeedle, len(text))], offset-from
	set = []needle{{text, fold, rare, offset}}
	if fold && upper(rare) != rare {
		set = append(set, needle{text, fold, upper(rare), offset})
	}
	// These two letters have a third case, beyond ASCII.
	if fold && bytes.Contains(text, []byte("k")) {
		set = append(set, literalNeedles("\u212a", false)...)
	}
	if fold && bytes.Contains(text, []byte("s")) {
		set = append(set, literalNeedles("\u017f", false)...)
	}
	return set
}

func cost(set []needle) (sum int) {
	if set == nil {
		return dfaCost
	}
	for _, n := range set {
		// A short needle is found in more lines, which the dfa must then read.
		stops := frequency(n.rare)
		sum += passCost + stops + 8*stops/(len(n.text)*len(n.text))
	}
	return sum
}

// frequency guesses how often c occurs in 10,000 bytes of source code.
func frequency(c byte) int {
	const commonFirst = " et\tr0,nsaiocl\nxdfu1p)(.m2_g/=\"hb:Sv6A34TyE8RC5I{}OPM9LN7DFwkV-B*U[]GX'z<>+|&!H\\W;YqKj%Z`Q#$J^@?~"
	if rank := strings.IndexByte(commonFirst, c); rank >= 0 {
		return 1500 / (2 + rank + rank*rank/40)
	}
	if c >= 0xc0 {
		return 8 // a script has few leading bytes, so each is common in it
	}
	return 4
}

func lower(c byte) byte {
	if 'A' <= c && c <= 'Z' {
		return c + 'a' - 'A'
	}
	return c
}

func upper(c byte) byte {
	if 'a' <= c && c <= 'z' {
		return c - ('a' - 'A')
	}
	return c
}

// index returns where n first starts in data at or after from, or len(data).
func (n *needle) index(data []byte, from int) int {
scan:
	for last := len(data) - len(n.text); from <= last; from++ {
		skip := bytes.IndexByte(data[from+n.offset:], n.rare)
		if from += skip; skip < 0 || from > last {
			break
		}
		for i, want := range n.text {
			if c := data[from+i]; c != want && (!n.fold || lower(c) != want) {
				continue scan
			}
		}
		return from
	}
	return len(data)
}

// A prefilter skips the lines of a buffer that hold none of the needles.
type prefilter struct {
	needles []needle
	// next is where each needle was last found, so that none scans a byte twice.
	next []int
}

func newPrefilter(needles []needle) prefilter { return prefilter{needles, make([]int, len(needles))} }

// reset prepares for another buffer.
func (p *prefilter) reset() {
	for i := range p.next {
		p.next[i] = -1
	}
}

// candidate returns the next lines that may match, starting at the line at.
func (p *prefilter) candidate(data []byte, at int) (from, to int) {
	if len(p.needles) == 0 {
		return at, len(data)
	}
	for i := range p.needles {
		if p.next[i] < at {
			p.next[i] = p.needles[i].index(data, at)
		}
	}
	if first := slices.Min(p.next); first < len(data) {
		return lineAround(data, at, first)
	}
	return len(data), len(data)
}
