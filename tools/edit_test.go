package tools

import (
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestReplace(t *testing.T) {
	for _, c := range []struct {
		raw, old, new string
		all           bool
		want, refusal string
	}{
		{raw: "a\r\nb\nc\r\nd", old: "a\nb\nc\nd", new: "1\n2\n3\n4", want: "1\r\n2\n3\r\n4"},
		{raw: "a\r\nb", old: "b", new: "b\nc", want: "a\r\nb\r\nc"},
		{raw: "a\r\nb\r\n", old: "a\n", new: "", want: "b\r\n"},
		{raw: "x\r\nx\n", old: "x", new: "y\nz", all: true, want: "y\r\nz\r\ny\nz\n"},
		{raw: "a\r\nb\r\n", old: "\r\n", new: "\n", all: true, want: "a\nb\n"},
		{raw: "a\nb\n", old: "\n", new: "\r\n", all: true, want: "a\r\nb\r\n"},
		{raw: "a\r\nb\r\n", old: "a\n", new: "c\r\n", want: "c\r\nb\r\n"},
		{raw: "é \xff x", old: "é ÿ x", new: "é ÿ y", want: "é \xff y"},
		{raw: "é \xff x", old: "x", new: "è", refusal: "iconv"},
		{raw: "\xe9 x", old: "x", new: "世", refusal: "iconv"},
		{raw: "aaa", old: "aa", new: "b", refusal: "more than once"},
		{raw: "a\nb\na", old: "a", new: "b", refusal: "lines 1, 3"},
		{raw: "\tif x", old: "  if x", new: "b", refusal: "but for spaces"},
		{raw: "a\x00", old: "a", new: "b", refusal: "binary"},
	} {
		got, _, err := replace([]byte(c.raw), editArgs{Path: "f", Old: c.old, New: c.new, All: c.all})
		if c.refusal != "" {
			assert.ErrorContains(t, err, c.refusal)
		} else if assert.NoError(t, err) {
			assert.Equal(t, c.want, string(got))
		}
	}
}

func utf16Of(text string, high int) string {
	var out []byte
	for _, u := range utf16.Encode([]rune(text)) {
		out = append(out, byte(u>>(8*high)), byte(u>>(8*(1-high))))
	}
	return string(out)
}

// Whatever surrounds the match, however broken, keeps its bytes.
func TestAnEditChangesNoOtherByte(t *testing.T) {
	same := func(s string) string { return s }
	encodings := []struct {
		bom    string
		encode func(string) string
		stray  []string
	}{
		{"", same, []string{"\x81", "\xe9", "\xc3", "\xf0\x9f"}},
		{"\uFEFF", same, nil},
		{"\xff\xfe", func(s string) string { return utf16Of(s, 0) }, []string{"\x01\xd8", "\x01\xdc"}},
		{"\xfe\xff", func(s string) string { return utf16Of(s, 1) }, []string{"\xd8\x01", "\xdc\x01"}},
	}
	rapid.Check(t, func(t *rapid.T) {
		e := rapid.SampledFrom(encodings).Draw(t, "encoding")
		pieces := e.stray
		for _, s := range []string{"a", "\n", "\r\n", "\r", "é", "😀", "\uFFFD"} {
			pieces = append(pieces, e.encode(s))
		}
		words := func(from []string, label string) string {
			return strings.Join(rapid.SliceOfN(rapid.SampledFrom(from), 0, 8).Draw(t, label), "")
		}
		ending := rapid.SampledFrom([]string{"\n", "\r\n"}).Draw(t, "ending")
		saved := func(s string) string { return e.encode(strings.ReplaceAll(s+"\n", "\n", ending)) }
		inner := []string{"x", "y", "\n"}
		a := editArgs{Old: "<" + words(inner, "old") + ">", New: words(inner, "new"), All: true}

		before, want := e.bom, e.bom
		for range rapid.IntRange(1, 3).Draw(t, "matches") {
			gap := words(pieces, "gap")
			before, want = before+gap+saved(a.Old), want+gap+saved(a.New)
		}
		rest := words(pieces, "rest")
		got, _, err := replace([]byte(before+rest), a)
		require.NoError(t, err)
		require.Equal(t, want+rest, string(got))
	})
}
