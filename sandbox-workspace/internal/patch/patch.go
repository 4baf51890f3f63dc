// Package patch writes the difference between two versions of a file in git's format.
package patch

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/rogpeppe/go-internal/diff"
)

// MaxText is the largest file that is compared by lines. A larger one counts as binary.
const MaxText = 16 << 20

// Git's modes.
const (
	Regular    = 0o100644
	Executable = 0o100755
	Symlink    = 0o120000
)

// A Version is one side of a change. The zero Version is a file that is absent.
type Version struct {
	Mode int
	Size int64
	// Open reads the content, or a symlink's text, from the start.
	Open func() io.Reader
}

// Text is the Version that holds data.
func Text(mode int, data []byte) Version {
	return Version{mode, int64(len(data)), func() io.Reader { return bytes.NewReader(data) }}
}

func (v Version) open() io.Reader {
	if v.Mode == 0 {
		return strings.NewReader("")
	}
	return v.Open()
}

// A File is a change to one path.
type File struct {
	Name     string
	Old, New Version
	// SameContent says that only the mode changed.
	SameContent bool
}

// Style says who a patch is for.
type Style uint8

const (
	// Exact is for git apply: every byte, binary files too.
	Exact Style = iota
	// Plain is for reading. It holds no control characters, and only names binary files.
	Plain
	// Color is Plain for a terminal.
	Color
)

// hunks returns the changed lines with their context, unless a side is not text.
func (f File) hunks() (hunks []byte, binary bool, err error) {
	if f.SameContent {
		return nil, false, nil
	}
	var sides [2][]byte
	for i, v := range [...]Version{f.Old, f.New} {
		if v.Size > MaxText {
			return nil, true, nil
		}
		if sides[i], err = io.ReadAll(v.open()); err != nil {
			return nil, false, err
		}
		// As in git. A NUL further on must not hide a script from its reviewer.
		if bytes.IndexByte(sides[i][:min(len(sides[i]), 8000)], 0) >= 0 {
			return nil, true, nil
		}
	}
	hunks = diff.Diff("", sides[0], "", sides[1])
	return hunks[max(0, bytes.Index(hunks, []byte("@@"))):], false, nil
}

// Count returns the numbers of lines added and removed.
func (f File) Count() (added, removed int, binary bool, err error) {
	hunks, binary, err := f.hunks()
	return bytes.Count(hunks, []byte("\n+")), bytes.Count(hunks, []byte("\n-")), binary, err
}

// Write writes the patch. Errors from w come with its Flush.
func (f File) Write(w *bufio.Writer, style Style) error {
	if f.Old.Mode != 0 && f.New.Mode != 0 && (f.Old.Mode == Symlink) != (f.New.Mode == Symlink) {
		return cmp.Or(File{Name: f.Name, Old: f.Old}.Write(w, style), File{Name: f.Name, New: f.New}.Write(w, style))
	}
	hunks, binary, err := f.hunks()
	if err != nil {
		return err
	}
	header := func(format string, args ...any) { style.line(w, bold, fmt.Sprintf(format, args...)) }
	from, to := Quote("a/"+f.Name), Quote("b/"+f.Name)
	header("diff --git %s %s", from, to)
	switch {
	case f.Old.Mode == 0:
		header("new file mode %o", f.New.Mode)
		from = "/dev/null"
	case f.New.Mode == 0:
		header("deleted file mode %o", f.Old.Mode)
		to = "/dev/null"
	case f.Old.Mode != f.New.Mode:
		header("old mode %o", f.Old.Mode)
		header("new mode %o", f.New.Mode)
	}
	switch {
	case binary && style == Exact:
		return f.writeBinary(w)
	case binary:
		header("Binary files %s and %s differ", from, to)
	case len(hunks) > 0:
		header("--- %s", from)
		header("+++ %s", to)
		for line := range strings.Lines(string(hunks)) {
			style.line(w, colors[line[0]], strings.TrimSuffix(line, "\n"))
		}
	}
	return nil
}

const bold = "1"

var colors = map[byte]string{'@': "36", '+': "32", '-': "31"}

func (s Style) line(w *bufio.Writer, color, text string) {
	if s != Exact {
		text = Printable(text)
	}
	if s == Color && color != "" {
		text = "\x1b[" + color + "m" + text + "\x1b[m"
	}
	_, _ = w.WriteString(text + "\n")
}

// unsafe reports whether a terminal would act on r, or reorder or hide text for it.
func unsafe(r rune) bool {
	return r != '\t' && unicode.IsControl(r) || r >= 0x80 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// Printable spells out control characters, and bytes that are not UTF-8.
func Printable(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, unsafe) {
		return text
	}
	var b strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if piece := text[:size]; unsafe(r) || r == utf8.RuneError && size == 1 {
			quoted := fmt.Sprintf("%+q", piece)
			b.WriteString(quoted[1 : len(quoted)-1])
		} else {
			b.WriteString(piece)
		}
		text = text[size:]
	}
	return b.String()
}

// Quote writes a name as git does, so that it is one printable word.
func Quote(name string) string {
	if Printable(name) == name && !strings.ContainsAny(name, " \t\"\\") {
		return name
	}
	quoted := []byte{'"'}
	for _, c := range []byte(name) {
		switch {
		case c == '"' || c == '\\':
			quoted = append(quoted, '\\', c)
		case c < ' ' || c > '~':
			quoted = fmt.Appendf(quoted, `\%03o`, c)
		default:
			quoted = append(quoted, c)
		}
	}
	return string(quoted) + `"`
}
