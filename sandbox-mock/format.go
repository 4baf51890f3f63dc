package replay

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sandseam/sandseam/sandbox-mock/internal/call"
)

const (
	header  = "sandseam recording "
	version = 1
	// lineBytes is the most content on one line of the file.
	lineBytes = 1000
)

// An entry is one recorded call.
type entry struct {
	op   string
	conn int
	// overlaps is how many later calls began before this one ended.
	overlaps int
	// line is where the entry starts in its file.
	line int

	request, input, output, result, failure []field
}

// marks start the lines of each of an entry's sections.
const marks = ">|<=!"

func (e *entry) sections() []*[]field {
	return []*[]field{&e.request, &e.input, &e.output, &e.result, &e.failure}
}

func (e *entry) title() string {
	if e.conn == 0 {
		return e.op
	}
	return fmt.Sprintf("%s on %d", e.op, e.conn)
}

// A field is a key and a value. While a call is live the value is text alone;
// in a recording it is parts.
type field struct {
	key   string
	text  string
	parts []part
	// plain marks a number or a word of the API, which is never a secret.
	plain bool
}

// A part is literal text, or a reference to a value that was left out.
type part struct{ text, ref string }

func literal(parts []part) string {
	var b strings.Builder
	for _, p := range parts {
		b.WriteString(p.text)
	}
	return b.String()
}

// lines renders fields, with one line of the file for each line of text.
func lines(mark byte, fields []field) (out []string) {
	for _, f := range fields {
		line, full := []byte(string(mark)+" "+f.key), false
		add := func(word string, ends bool) {
			if full {
				out, line = append(out, string(line)), append(line[:0], ' ', ' ', ' ')
			}
			line, full = append(append(line, ' '), word...), ends
		}
		for _, p := range f.parts {
			switch {
			case p.ref != "":
				add("$"+p.ref, false)
			case f.plain && p.text != "" && strings.Trim(p.text, wordBytes) == "":
				add(p.text, false)
			default:
				for text := range strings.Lines(p.text) {
					for ; len(text) > lineBytes; text = text[lineBytes:] {
						add(strconv.Quote(text[:lineBytes]), true)
					}
					add(strconv.Quote(text), strings.HasSuffix(text, "\n"))
				}
			}
		}
		out = append(out, string(line))
	}
	return out
}

const wordBytes = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.:+-µ"

func encode(entries []*entry) []byte {
	var b bytes.Buffer
	fmt.Fprintf(&b, "%s%d\n", header, version)
	for _, e := range entries {
		fmt.Fprintf(&b, "\ncall %s", e.title())
		if e.overlaps > 0 {
			fmt.Fprintf(&b, " overlaps %d", e.overlaps)
		}
		b.WriteByte('\n')
		for i, section := range e.sections() {
			for _, line := range lines(marks[i], *section) {
				b.WriteString(line + "\n")
			}
		}
	}
	b.WriteString("\nend\n")
	return b.Bytes()
}

func decode(file string) ([]*entry, error) {
	first, rest, _ := strings.Cut(strings.TrimPrefix(file, "\ufeff"), "\n")
	if err := checkHeader(strings.TrimSpace(first)); err != nil {
		return nil, err
	}
	var d decoder
	number := 1
	for line := range strings.Lines(rest) {
		number++
		if err := d.line(strings.TrimRight(line, " \t\r\n"), number); err != nil {
			return nil, fmt.Errorf("line %d is damaged: %w", number, err)
		}
	}
	if !d.ended {
		return nil, errors.New(`it is cut short: the line "end" is missing`)
	}
	for _, e := range d.entries {
		if _, err := e.answer(&bindings{}); err != nil {
			return nil, fmt.Errorf("the call at line %d is damaged: %w", e.line, err)
		}
	}
	return d.entries, nil
}

func checkHeader(line string) error {
	number, ok := strings.CutPrefix(line, header)
	switch n, err := strconv.Atoi(number); {
	case !ok || err != nil || n < 1:
		return fmt.Errorf("it is not a recording in UTF-8: the first line should be \"%s%d\"", header, version)
	case n > version:
		return fmt.Errorf("it has format %d, and this release reads up to %d: upgrade sandseam, or record again", n, version)
	}
	return nil
}

type decoder struct {
	entries []*entry
	last    *field // what an indented line continues
	ended   bool
}

func (d *decoder) line(line string, number int) error {
	word, rest, _ := strings.Cut(line, " ")
	switch {
	case line == "":
		return nil
	case d.ended:
		return errors.New(`text follows "end"`)
	case line == "end":
		d.ended = true
		return nil
	case word == "call":
		e := &entry{line: number}
		d.entries, d.last = append(d.entries, e), nil
		return e.parseTitle(strings.Fields(rest))
	case word == "" && d.last != nil:
		return d.last.parse(rest)
	case len(word) == 1 && strings.Contains(marks, word) && len(d.entries) > 0:
		key, value, _ := strings.Cut(strings.TrimLeft(rest, " "), " ")
		if key == "" {
			return errors.New("it has no key")
		}
		section := d.entries[len(d.entries)-1].sections()[strings.Index(marks, word)]
		*section = append(*section, field{key: key})
		d.last = &(*section)[len(*section)-1]
		return d.last.parse(value)
	case strings.HasPrefix(line, "<<<<<<<"):
		return errors.New("it marks a merge conflict")
	}
	return fmt.Errorf("it starts with %.20q", word)
}

func (e *entry) parseTitle(words []string) error {
	if len(words)%2 == 0 || !slices.Contains(call.Ops, words[0]) {
		return fmt.Errorf("unknown call %.40q", strings.Join(words, " "))
	}
	e.op = words[0]
	for pair := range slices.Chunk(words[1:], 2) {
		n, err := strconv.ParseUint(pair[1], 10, 30)
		dst := map[string]*int{"on": &e.conn, "overlaps": &e.overlaps}[pair[0]]
		if err != nil || dst == nil {
			return fmt.Errorf("unknown %.40q after the call's name", strings.Join(pair, " "))
		}
		*dst = int(n)
	}
	return nil
}

func (f *field) parse(value string) error {
	for {
		value = strings.TrimLeft(value, " ")
		word, _, _ := strings.Cut(value, " ")
		switch {
		case value == "":
			return nil
		case word[0] == '"':
			word, _ = strconv.QuotedPrefix(value)
			text, err := strconv.Unquote(word)
			if err != nil {
				return errors.New("a quoted text is not closed, or has a bad escape")
			}
			f.parts = append(f.parts, part{text: text})
		case word[0] == '$' && len(word) > 1:
			f.parts = append(f.parts, part{ref: word[1:]})
		case strings.Trim(word, wordBytes) == "":
			f.parts, f.plain = append(f.parts, part{text: word}), true
		default:
			return fmt.Errorf("%.20q should be in quotes", word)
		}
		value = value[len(word):]
	}
}
