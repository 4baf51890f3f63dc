package tools

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// maxEdited is the largest file that edit reads or writes.
const maxEdited = 64 << 20

type editArgs struct {
	Path string `json:"path" doc:"The file: absolute, or relative to the workspace."`
	Old  string `json:"old" doc:"The exact text to replace, without read's line numbers."`
	New  string `json:"new" text:"any" doc:"The text to put in its place."`
	All  bool   `json:"all,omitempty" doc:"Replace every match. Otherwise there must be exactly one."`
}

func (b *Toolbox) defineEdit() {
	define(b, definition[editArgs]{
		name: "edit",
		description: "Replace exact text in a file, and change nothing else. Write line breaks as plain newlines: " +
			"the file keeps its own line endings and encoding.",
		hints: Hints{Destructive: true},
		check: func(_ context.Context, a *editArgs) (Request, error) {
			if a.Old == a.New {
				return Request{}, errors.New(`arguments "old" and "new" are the same, so nothing would change`)
			}
			return b.fileRequest("Edit", &a.Path, true), nil
		},
		run: b.edit,
	})
}

func (b *Toolbox) edit(ctx context.Context, a editArgs) (Result, error) {
	unlock, err := b.lockChanges(ctx)
	if err != nil {
		return Result{}, err
	}
	defer unlock()
	sb := b.sandbox()
	var raw bytes.Buffer
	if err := sb.ReadRange(ctx, a.Path, 0, maxEdited+1, presized{&raw}); err != nil {
		return Result{}, b.explain(ctx, a.Path, err)
	}
	edited, summary, err := replace(raw.Bytes(), a)
	if err != nil {
		return Result{}, err
	}
	return textResult(summary), sb.WriteFile(ctx, a.Path, edited, 0)
}

// presized is a [driver.SizeHinter] that refuses a file too large to edit before it comes.
type presized struct{ *bytes.Buffer }

var errTooLarge = fmt.Errorf("edit handles files of up to %d MiB: use bash, with sed", maxEdited>>20)

func (p presized) Expect(size int64) error {
	if size > maxEdited {
		return errTooLarge
	}
	p.Grow(int(max(size, 0)))
	return nil
}

// replace returns raw with the edit made, and what to tell the model.
func replace(raw []byte, a editArgs) (edited []byte, summary string, err error) {
	form, bom := formOf(raw)
	if len(raw) > maxEdited {
		return nil, "", errTooLarge
	} else if form.binary(raw[bom:]) {
		return nil, "", errBinary(a.Path)
	}
	// A CR in old asks for line endings to be taken literally.
	s := splicer{form: form, fold: !strings.Contains(a.Old, "\r"), encode: form.encoder(raw), raw: raw[bom:]}
	s.text = form.decode(s.raw, s.fold)
	first, err := findOnce(s.text, a)
	if err != nil {
		return nil, "", err
	}

	// What old and new share at either end keeps its very bytes.
	head, tail := shared(a.Old, a.New)
	s.out = append(make([]byte, 0, len(raw)+2*len(a.New)), raw[:bom]...)
	count := 0
	for at := 0; ; count++ {
		i := strings.Index(s.text[at:], a.Old)
		if i < 0 {
			break
		}
		at += i + len(a.Old)
		if err := s.splice(at-len(a.Old)+head, at-tail, a.New[head:len(a.New)-tail]); err != nil {
			return nil, "", err
		}
	}
	line := 1 + strings.Count(s.text[:first], "\n")
	if summary = fmt.Sprintf("Replaced the text at line %d of %s.", line, display(a.Path)); count > 1 {
		summary = fmt.Sprintf("Replaced %d matches in %s, the first at line %d.", count, display(a.Path), line)
	}
	return append(s.out, s.raw...), summary, nil
}

// findOnce returns the first match, which must be the only one unless all are wanted.
func findOnce(text string, a editArgs) (int, error) {
	first := strings.Index(text, a.Old)
	if first < 0 {
		hint := "Read the file again and copy the text exactly, without line numbers"
		if old := squeeze(a.Old); old != "" && strings.Contains(squeeze(text), old) {
			hint = "It matches but for spaces, tabs or line endings: read the file again and copy them exactly, with plain newlines"
		}
		return 0, fmt.Errorf(`argument "old" is not in %s. %s`, display(a.Path), hint)
	}
	if a.All || !strings.Contains(text[first+1:], a.Old) {
		return first, nil
	}
	const most = 10
	var lines []string
	for at, i := 0, first; i >= 0; i = strings.Index(text[at:], a.Old) {
		if at += i + 1; len(lines) == most {
			lines = append(lines, "…")
			break
		}
		lines = append(lines, strconv.Itoa(1+strings.Count(text[:at-1], "\n")))
	}
	return 0, fmt.Errorf(`argument "old" matches more than once in %s, at lines %s. Add text around it until it matches once, or set "all"`,
		display(a.Path), strings.Join(lines, ", "))
}

func squeeze(text string) string {
	return strings.NewReplacer(" ", "", "\t", "", "\r", "", "\n", "").Replace(text)
}

// shared returns the lengths of the whole characters that start, and end, both texts.
func shared(before, after string) (head, tail int) {
	for head < len(before) {
		_, size := utf8.DecodeRuneInString(before[head:])
		if !strings.HasPrefix(after[head:], before[head:head+size]) {
			break
		}
		head += size
	}
	for before, after = before[head:], after[head:]; before != ""; {
		_, size := utf8.DecodeLastRuneInString(before)
		rest, ok := strings.CutSuffix(after, before[len(before)-size:])
		if !ok || before[len(before)-1] == '\n' && strings.HasSuffix(rest, "\r") {
			break
		}
		before, after, tail = before[:len(before)-size], rest, tail+size
	}
	return head, tail
}

// A splicer copies a file's bytes to out, and replaces ranges of its text on the way.
type splicer struct {
	form   form
	fold   bool
	encode encoder
	text   string
	out    []byte

	// raw is the bytes of text[at:].
	raw []byte
	at  int
	// crlf is the ending of the line that ends at text[lineEnd].
	crlf    bool
	lineEnd int
}

// span returns how many bytes of raw stand for the text from s.at to end.
func (s *splicer) span(end int) int {
	if n := end - s.at; s.form == formBytes && n <= len(s.raw) && string(s.raw[:n]) == s.text[s.at:end] {
		return n
	}
	n := 0
	for at := s.at; at < end; {
		r, size := s.form.next(s.raw[n:], s.fold)
		n, at = n+size, at+utf8.RuneLen(r)
	}
	return n
}

func (s *splicer) take(end int) (raw []byte) {
	n := s.span(end)
	raw, s.raw, s.at = s.raw[:n], s.raw[n:], end
	return raw
}

// endsInCRLF reports whether the newline at text[i] is a CRLF in the file.
func (s *splicer) endsInCRLF(i int) bool {
	r, _ := s.form.next(s.raw[s.span(i):], false)
	return r == '\r'
}

// noteEnding finds the ending of the line at start. A last line without one
// goes by the line before it.
func (s *splicer) noteEnding(start int) {
	if start < s.lineEnd {
		return
	}
	i := strings.IndexByte(s.text[start:], '\n')
	if s.lineEnd = start + i; i < 0 {
		s.lineEnd = len(s.text)
		if i = strings.LastIndexByte(s.text[s.at:start], '\n'); i >= 0 {
			s.crlf = s.endsInCRLF(s.at + i)
		}
		return
	}
	s.crlf = s.endsInCRLF(s.lineEnd)
}

// splice puts with in place of text[start:end]. Its newlines take the endings
// of those that it replaces, in turn, and then that of the line.
func (s *splicer) splice(start, end int, with string) (err error) {
	if s.fold {
		s.noteEnding(start)
	}
	s.out = append(s.out, s.take(start)...)
	crlf := s.crlf
	for i, r := range with {
		if r == '\n' && s.fold {
			if next := strings.IndexByte(s.text[s.at:end], '\n'); next >= 0 {
				crlf = s.endsInCRLF(s.at + next)
				s.take(s.at + next + 1)
			}
			if crlf && !strings.HasSuffix(with[:i], "\r") {
				s.out, _ = s.encode(s.out, '\r') // every encoding has it
			}
		}
		if s.out, err = s.encode(s.out, r); err != nil {
			return err
		}
	}
	s.take(end)
	if len(s.out) > maxEdited {
		return errTooLarge
	}
	return nil
}
