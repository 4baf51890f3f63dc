package shell

import (
	"bytes"
	"io"
	"strconv"
	"strings"
)

// A splitter takes the lines that carry the state out of a command's stderr, and
// passes every other byte on. Such a line is \x1e, the mark, and one of:
//
//	q TEXT   a piece of bash's dump, quoted by printf %q
//	l TEXT   a line of another shell's dump
//	. FORMAT the end of a dump: sh, bash, or named for one of bash that parseNamed reads
//	!        the dump is too large
//	g        the directory could not be entered
//	d        the directory is gone, from a command that sends no dump
type splitter struct {
	w      io.Writer
	prefix []byte
	held   []byte // what may be the start of prefix

	inLine bool
	line   []byte
	pieces []byte

	// dump is the last whole one, unless err says why there is none.
	dump    string
	format  string
	err     error
	lostDir bool
	goneDir bool
}

func newSplitter(w io.Writer, mark string) *splitter {
	return &splitter{w: w, prefix: []byte("\x1e" + mark), err: errNotSaved}
}

func (s *splitter) Write(p []byte) (int, error) {
	n := len(p)
	if len(s.held) > 0 {
		p, s.held = append(s.held, p...), nil
	}
	for len(p) > 0 {
		if s.inLine {
			text, rest, ended := bytes.Cut(p, []byte("\n"))
			if p = rest; len(s.line) <= maxDump {
				s.line = append(s.line, text...)
			}
			if ended {
				s.take(s.line)
				s.line, s.inLine = s.line[:0], false
			}
			continue
		}
		var output []byte
		if output, p, s.inLine = bytes.Cut(p, s.prefix); !s.inLine {
			from := max(0, len(output)-len(s.prefix))
			if i := bytes.LastIndexByte(output[from:], s.prefix[0]); i >= 0 && bytes.HasPrefix(s.prefix, output[from+i:]) {
				output, s.held = output[:from+i], bytes.Clone(output[from+i:])
			}
		}
		if len(output) > 0 {
			if _, err := s.w.Write(output); err != nil {
				return 0, err
			}
		}
	}
	return n, nil
}

func (s *splitter) take(line []byte) {
	if len(line) == 0 {
		return
	}
	switch text := line[1:]; line[0] {
	case 'g':
		s.lostDir = true
	case 'd':
		s.goneDir = true
	case 'l':
		text = append(text, '\n')
		fallthrough
	case 'q':
		if s.err = errNotSaved; len(s.pieces) <= maxDump {
			s.pieces = append(s.pieces, text...)
		}
	case '!':
		s.pieces, s.err = nil, errTooLarge
	case '.':
		s.dump, s.format, s.err = string(s.pieces), string(text), nil
		if s.pieces = nil; len(s.dump) > maxDump {
			s.err = errTooLarge
		} else if s.format != "sh" {
			s.dump, s.err = unquote(s.dump)
		}
	}
}

// state returns what the dump makes of before, and whether its directory no longer exists.
func (s *splitter) state(mark string, before state) (after state, gone bool, err error) {
	if s.format == "named" {
		return parseNamed(s.dump, mark, before)
	}
	return parseState(s.dump, mark, s.format == "bash")
}

func (s *splitter) flush() (err error) {
	if len(s.held) > 0 {
		_, err = s.w.Write(s.held)
	}
	return err
}

// unquote reads the $'...' that bash's printf %q makes of several lines.
func unquote(text string) (string, error) {
	text, opened := strings.CutPrefix(text, "$'")
	text, closed := strings.CutSuffix(text, "'")
	if !opened || !closed {
		return "", errNotSaved
	}
	out := make([]byte, 0, len(text))
	for text != "" {
		switch {
		case text[0] != '\\':
			out, text = append(out, text[0]), text[1:]
		case strings.HasPrefix(text, `\E`):
			out, text = append(out, '\x1b'), text[2:]
		default:
			c, _, rest, err := strconv.UnquoteChar(text, '\'')
			if err != nil {
				return "", errNotSaved
			}
			out, text = append(out, byte(c)), rest
		}
	}
	return string(out), nil
}

// ends keeps the first and the last bytes of a stream, limit in all.
type ends struct {
	limit, total int64
	kept         []byte
}

func (e *ends) Write(p []byte) (int, error) {
	e.total += int64(len(p))
	if e.kept = append(e.kept, p...); int64(len(e.kept))/2 > e.limit {
		e.trim()
	}
	return len(p), nil
}

func (e *ends) trim() {
	if over := int64(len(e.kept)) - e.limit; over > 0 {
		e.kept = append(e.kept[:e.limit/2], e.kept[e.limit/2+over:]...)
	}
}

func (e *ends) result() (kept []byte, dropped int64) {
	e.trim()
	return e.kept, e.total - int64(len(e.kept))
}
