//go:build linux

package search

import (
	"bytes"
	"context"
	"encoding/binary"
	"regexp/syntax"
	"slices"
	"unicode/utf8"
)

// A state is the offset of a row in a dfa's table, or one of the values below
// lineStart.
type state int32

const (
	unknown   state = iota // not worked out yet, or not a matter of one byte
	matched                // the line matches
	failed                 // the rest of the line cannot match
	lineStart              // the first row
)

// A row has a column for each byte, and then these.
const (
	returnColumn = 256 + iota // a carriage return that does not end a line
	boundsColumn              // the first of one for each of program.bounds
)

// maxDFA bounds the bytes of a dfa's states. A full one starts afresh.
const maxDFA = 4 << 20

// What came before a position, as far as ^ and \b care.
const (
	afterNothing = -1
	afterWord    = 'a'
	afterOther   = ' '
)

// A dfa finds matching lines at the cost of one look-up a byte, where package
// regexp steps through each live instruction. States are built as the text
// calls for them.
type dfa struct {
	prog  *program
	table []state
	width int
	// A state's key is what came before, then the instructions that are live.
	keys   []string
	states map[string]state
	size   int

	seen  []bool
	stack []uint32
}

func newDFA(prog *program) *dfa {
	d := &dfa{prog: prog, width: boundsColumn + len(prog.bounds), seen: make([]bool, len(prog.Inst))}
	d.reset()
	return d
}

func (d *dfa) reset() {
	d.table, d.keys, d.size = append(d.table[:0], make([]state, lineStart)...), nil, 0
	d.states = map[string]state{}
	d.intern(stateKey(afterNothing, nil))
}

// run goes from s over data[at:to], and may look a few bytes further. It returns
// the state and position reached; for matched, that is where the first match ends.
// If ctx ends it returns early, without a match.
func (d *dfa) run(ctx context.Context, s state, data []byte, at, to int) (state, int) {
	for at < to {
		if s == failed {
			skip := bytes.IndexByte(data[at:to], '\n')
			if skip < 0 {
				return failed, to
			}
			s, at = lineStart, at+skip+1
		}
		if s, at = d.glide(s, data[:to], at); at == to {
			break
		}
		r, size, column := rune(data[at]), 1, int(data[at])
		switch {
		case r >= utf8.RuneSelf:
			r, size = utf8.DecodeRune(data[at:])
			column, _ = slices.BinarySearch(d.prog.bounds, r)
			column += boundsColumn
		case r == '\r' && data[at+1] == '\n':
			r, size, column = '\n', 2, '\n'
		case r == '\r':
			column = returnColumn
		}
		next := d.table[int(s)+column]
		if next == unknown {
			if ctx.Err() != nil {
				return failed, to
			}
			if d.size > maxDFA {
				key := d.key(s)
				d.reset()
				s = d.intern(key)
			}
			next = d.step(s, r, column)
		}
		if next == matched {
			return matched, at
		}
		s, at = next, at+size
	}
	return s, at
}

// glide follows the plain transitions that are known. It is the inner loop.
func (d *dfa) glide(s state, data []byte, at int) (state, int) {
	table, row := d.table, uint(s)
	for i, c := range data[at:] {
		next := table[row+uint(c)]
		if next < lineStart {
			return state(row), at + i
		}
		row = uint(uint32(next))
	}
	return state(row), len(data)
}

// step works out and records where r leads from s.
func (d *dfa) step(s state, r rune, column int) state {
	next := d.table[int(s)+column]
	if next == unknown {
		next = d.follow(s, r, column)
		d.table[int(s)+column] = next
	}
	return next
}

func (d *dfa) follow(s state, r rune, column int) state {
	before, live := parseKey(d.key(s))
	var out []uint32
	if len(live) == 0 {
		live = []uint32{uint32(d.prog.Start)}
	} else {
		// A match may also begin here. Where that leads is the same for all
		// states, and for a list of words it is most of the work.
		switch fresh := d.step(d.intern(stateKey(before, nil)), r, column); fresh {
		case matched:
			return matched
		case failed:
		default:
			_, out = parseKey(d.key(fresh))
		}
	}
	if r == '\n' {
		r = afterNothing
	}
	out, isMatch := d.advance(out, live, before, r)
	switch {
	case isMatch:
		return matched
	case r == afterNothing:
		return lineStart
	case len(out) == 0 && d.prog.anchored:
		return failed
	case syntax.IsWordChar(r):
		return d.intern(stateKey(afterWord, out))
	}
	return d.intern(stateKey(afterOther, out))
}

// advance adds to out the instructions that follow from live by reading r, or
// reports that a match ends before r.
func (d *dfa) advance(out, live []uint32, before, r rune) (_ []uint32, isMatch bool) {
	holds := syntax.EmptyOpContext(before, r)
	clear(d.seen)
	for d.stack = append(d.stack[:0], live...); len(d.stack) > 0; {
		pc := d.stack[len(d.stack)-1]
		if d.stack = d.stack[:len(d.stack)-1]; d.seen[pc] {
			continue
		}
		d.seen[pc] = true
		switch inst := &d.prog.Inst[pc]; inst.Op {
		case syntax.InstMatch:
			return nil, true
		case syntax.InstAlt, syntax.InstAltMatch:
			d.stack = append(d.stack, inst.Out, inst.Arg)
		case syntax.InstCapture, syntax.InstNop:
			d.stack = append(d.stack, inst.Out)
		case syntax.InstEmptyWidth:
			if syntax.EmptyOp(inst.Arg)&^holds == 0 {
				d.stack = append(d.stack, inst.Out)
			}
		case syntax.InstRune, syntax.InstRune1, syntax.InstRuneAny, syntax.InstRuneAnyNotNL:
			if inst.MatchRune(r) {
				out = append(out, inst.Out)
			}
		}
	}
	return out, false
}

func (d *dfa) intern(key string) state {
	s, ok := d.states[key]
	if !ok {
		s = state(len(d.table))
		d.table, d.keys = append(d.table, make([]state, d.width)...), append(d.keys, key)
		d.states[key] = s
		d.size += 4*d.width + len(key)
	}
	return s
}

func (d *dfa) key(s state) string { return d.keys[int(s-lineStart)/d.width] }

func stateKey(before rune, live []uint32) string {
	slices.Sort(live)
	key := append(make([]byte, 0, 1+4*len(live)), byte(before))
	for _, pc := range slices.Compact(live) {
		key = binary.LittleEndian.AppendUint32(key, pc)
	}
	return string(key)
}

func parseKey(key string) (before rune, live []uint32) {
	live = make([]uint32, len(key)/4)
	for i := range live {
		live[i] = binary.LittleEndian.Uint32([]byte(key[1+4*i:][:4]))
	}
	return rune(int8(key[0])), live
}
