//go:build linux

package search

import (
	"context"
	"maps"
	"math/rand/v2"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// naiveGrep runs package regexp over each line.
func naiveGrep(re *regexp.Regexp, content files, req driver.GrepRequest) (res driver.GrepResult) {
	left := req.Limit
	for _, name := range slices.Sorted(maps.Keys(content)) {
		var lines []driver.GrepLine
		shown := map[int]bool{}
		for line := range strings.Lines(content[name]) {
			line = strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r")
			l := driver.GrepLine{Path: name, Number: len(lines) + 1, Text: line, Context: !re.MatchString(line)}
			if !l.Context {
				if res.Truncated = left == 0; res.Truncated {
					break
				}
				left--
				for n := l.Number - req.Before; n <= l.Number+req.After; n++ {
					shown[n] = true
				}
			}
			lines = append(lines, l)
		}
		res.Lines = append(res.Lines, slices.DeleteFunc(lines, func(l driver.GrepLine) bool { return !shown[l.Number] })...)
		if res.Truncated {
			break
		}
	}
	return res
}

func checkGrep(t require.TestingT, root string, content files, req driver.GrepRequest) {
	write(t, root, content)
	got, err := Grep(context.Background(), root, req, direct)
	pattern := req.Pattern
	if req.Literal {
		pattern = regexp.QuoteMeta(pattern)
	}
	if req.IgnoreCase {
		pattern = "(?i)" + pattern
	}
	want := naiveGrep(regexp.MustCompile(pattern), content, req)
	if err != nil && strings.Contains(err.Error(), "line break") {
		require.Empty(t, want.Lines)
		return
	}
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func joined(most int, parts ...string) *rapid.Generator[string] {
	return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(parts), 1, most), func(s []string) string { return strings.Join(s, "") })
}

func patterns(depth int) *rapid.Generator[string] {
	atoms := joined(3, "a", "Q", "k", "S", "é", "Qa", " ", "\ufffd", ".", `\w`, `\W`, `\s`, `\b`, `\B`, "^", "$", `\A`, `\z`,
		"(?m:^)", "(?s:.)", `\r`, `\n`, "[^a]", "[Qq]", "[à-ü]", `\pL`, "(?i:sk)", "(?i:É)", "(?:)")
	if depth == 0 {
		return atoms
	}
	sub := patterns(depth - 1)
	return rapid.OneOf(atoms, rapid.Custom(func(t *rapid.T) string {
		form := rapid.SampledFrom([]string{"12", "1|2", "(1)*2", "(1)+2", "1(2)?", "(1){2}", "(1){0,2}2", "(1|2)1"}).Draw(t, "form")
		return strings.NewReplacer("{2}", "{2}", "{0,2}", "{0,2}", "1", sub.Draw(t, "1"), "2", sub.Draw(t, "2")).Replace(form)
	}))
}

func TestGrepAgreesWithRegexp(t *testing.T) {
	root := t.TempDir()
	text := joined(40, "a", "A", "Q", "q", "k", "\u212a", "s", "S", "ſ", "é", "É", "😀", " ", "_", "\xc3", "\ufffd", "\r", "\n", "\n", "\r\n")
	rapid.Check(t, func(t *rapid.T) {
		content := files{}
		for _, name := range []string{"a.b", "a/b", "a0", "b"} {
			content[name] = text.Draw(t, name)
		}
		checkGrep(t, root, content, driver.GrepRequest{
			Pattern: patterns(2).Draw(t, "pattern"), Limit: rapid.IntRange(1, 30).Draw(t, "limit"),
			Literal: rapid.IntRange(0, 9).Draw(t, "literal") == 9, IgnoreCase: rapid.Bool().Draw(t, "fold"),
			Before: rapid.IntRange(0, 2).Draw(t, "before"), After: rapid.IntRange(0, 2).Draw(t, "after"),
		})
	})
}

func TestGrepAgreesWithRegexpAcrossBuffers(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var text strings.Builder
	for text.Len() < 2*bufferSize+1000 {
		for range random.IntN(60) {
			text.WriteByte("aQ"[random.IntN(2)])
		}
		text.WriteString("\r\n"[random.IntN(2):])
	}
	for _, req := range []driver.GrepRequest{
		{Pattern: "Q{16}", Before: 1000, After: 3},
		{Pattern: "Q{16}", Before: 3, After: 1000},
		{Pattern: "^$", Before: 40},
		{Pattern: "Q[aQ]{14}$"}, // has more states than a dfa holds
	} {
		req.Limit = 1e6
		checkGrep(t, t.TempDir(), files{"f": text.String()}, req)
	}
}

func FuzzGrep(f *testing.F) {
	f.Add(`(?i)\bkiss|é+$`, "a \u212aiſs\r\nÉ\n\xff")
	f.Add(`^\s*(foo|ba[rz]){2,}\B`, " foobarx\n\nbaz\r")
	root := f.TempDir()
	f.Fuzz(func(t *testing.T, pattern, text string) {
		re, err := syntax.Parse(pattern, syntax.Perl)
		if err != nil || len(pattern) > maxPattern || expandedSize(re) > 2000 || len(text) > maxText {
			return
		}
		text = "\n" + strings.ReplaceAll(text, "\x00", "") // neither binary nor marked
		checkGrep(t, root, files{"f": text}, driver.GrepRequest{Pattern: pattern, Before: 1, After: 1, Limit: 5})
	})
}
