//go:build linux

package search

import (
	"bytes"
	"context"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox/driver"
)

const (
	// bufferSize is how much of a file is in memory at once.
	bufferSize = 256 << 10
	// binaryProbe is how far into a file a NUL byte marks it as binary.
	binaryProbe = 64 << 10
	// maxText is the most bytes of one line in a result.
	maxText = 2048
)

// A scanner searches one file after another for one goroutine.
type scanner struct {
	req       driver.GrepRequest
	dfa       *dfa
	prefilter prefilter
	text      text

	found
	number int               // of the last line passed
	after  int               // lines of context still owed to the last match
	held   []driver.GrepLine // the context that a match on the next line would get
}

func newScanner(prog *program, req driver.GrepRequest) *scanner {
	return &scanner{req: req, dfa: newDFA(prog), prefilter: newPrefilter(prog.needles)}
}

// file searches the file at path, up to just past the bounds of a result, and
// reports it as name. Only the root of a search may be a symlink.
func (s *scanner) file(ctx context.Context, dir int, path, name string) found {
	flags := unix.O_NOFOLLOW
	if dir == unix.AT_FDCWD {
		flags = 0
	}
	fd, err := open(dir, path, flags)
	if err != nil {
		return found{path: name, err: err}
	}
	defer unix.Close(fd)
	s.found, s.number, s.after, s.held = found{path: name}, 0, 0, s.held[:0]
	t := &s.text
	if isText := t.start(fd); isText {
		for len(t.data) > 0 && s.wanted(ctx) {
			if end := bytes.LastIndexByte(t.data, '\n') + 1; end > 0 {
				s.wholeLines(ctx, t.data[:end])
				t.advance(end)
			} else {
				s.longLine(ctx)
			}
		}
	}
	s.err = t.err
	return s.found
}

func (s *scanner) wanted(ctx context.Context) bool { return !s.over(s.req.Limit) && ctx.Err() == nil }

func (s *scanner) wholeLines(ctx context.Context, data []byte) {
	s.prefilter.reset()
	passed := 0
	for next := 0; next < len(data) && s.wanted(ctx); {
		from, to := s.prefilter.candidate(data, next)
		state, at := s.dfa.run(ctx, lineStart, data, from, to)
		if next = to; state == matched {
			from, next = lineAround(data, from, at)
			s.pass(data[passed:from])
			s.match(clip(data[from:next], at-from))
			passed = next
		}
	}
	// Most files fit in the buffer and have no match: their lines go uncounted.
	if (!s.text.ended || s.after > 0) && s.wanted(ctx) {
		s.pass(data[passed:])
	}
}

// longLine searches a line that overfills the buffer, a piece at a time.
// Margins keep the text on both sides of a match at hand.
func (s *scanner) longLine(ctx context.Context) {
	const margin = 2 * maxText
	t := &s.text
	text, _ := clip(t.data, 0)
	state, at := lineStart, 0
	for ctx.Err() == nil {
		end := bytes.IndexByte(t.data, '\n') + 1
		piece, to := t.data[:end], end
		if end == 0 {
			piece, to = t.data, len(t.data)-margin
		}
		if state != matched {
			if state, at = s.dfa.run(ctx, state, piece, at, to); state == matched {
				text, _ = clip(piece, at)
			}
		}
		if end > 0 {
			t.advance(end)
			break
		}
		at = margin + max(at-to, 0) // the last rune may reach past to
		t.advance(to - margin)
	}
	if state == matched {
		s.match(text, true)
	} else {
		s.context(text, true)
	}
}

// pass goes over lines that do not match.
func (s *scanner) pass(data []byte) {
	for s.after > 0 && len(data) > 0 {
		_, end := lineAround(data, 0, 0)
		s.context(clip(data[:end], 0))
		data = data[end:]
	}
	near := len(data)
	for n := 0; n < s.req.Before && near > 0; n++ {
		near, _ = lineAround(data, 0, near-1)
	}
	s.number += bytes.Count(data[:near], []byte{'\n'})
	for line := range bytes.Lines(data[near:]) {
		s.context(clip(line, 0))
	}
}

func (s *scanner) context(text string, cut bool) {
	s.number++
	l := driver.GrepLine{Path: s.path, Number: s.number, Text: text, Context: true, Cut: cut}
	if s.after > 0 {
		s.after--
		s.emit(l)
	} else if s.held = append(s.held, l); len(s.held) > s.req.Before {
		s.held = s.held[1:]
	}
}

func (s *scanner) match(text string, cut bool) {
	for _, l := range s.held {
		s.emit(l)
	}
	s.number, s.after, s.held = s.number+1, s.req.After, s.held[:0]
	s.emit(driver.GrepLine{Path: s.path, Number: s.number, Text: text, Cut: cut})
}

func (s *scanner) emit(l driver.GrepLine) {
	s.lines = append(s.lines, l)
	s.add(l)
}

// lineAround returns the bounds of the line that holds data[at], with its
// ending. A line starts at floor.
func lineAround(data []byte, floor, at int) (from, to int) {
	return floor + bytes.LastIndexByte(data[floor:at], '\n') + 1, at + bytes.IndexByte(data[at:], '\n') + 1
}

// clip returns a line without its ending, or the part of it around at.
func clip(line []byte, at int) (text string, cut bool) {
	if body, ended := bytes.CutSuffix(line, []byte{'\n'}); ended {
		line = bytes.TrimSuffix(body, []byte{'\r'})
	}
	if len(line) <= maxText {
		return string(line), false
	}
	from := min(max(at-maxText/2, 0), len(line)-maxText)
	to := from + maxText
	for range utf8.UTFMax - 1 {
		if from > 0 && !utf8.RuneStart(line[from]) {
			from++
		}
		if to < len(line) && !utf8.RuneStart(line[to]) {
			to--
		}
	}
	return string(line[from:to]), true
}
