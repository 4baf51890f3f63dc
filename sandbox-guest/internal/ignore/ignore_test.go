//go:build linux

package ignore

import (
	"path"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRules(t *testing.T) {
	for _, c := range []struct {
		text          string
		ignored, kept []string // a final slash marks a directory
	}{
		{"*.log\n!keep.log", []string{"a.log", "d/a.log", ".log", "d.log/"}, []string{"keep.log", "d/keep.log", "a.logs"}},
		{"/top\nmid/dle", []string{"top", "mid/dle"}, []string{"d/top", "d/mid/dle"}},
		{"out/", []string{"out/", "d/out/"}, []string{"out"}},
		{"a/**", []string{"a/b", "a/b/c"}, []string{"a/"}},
		{"a/**/b\n**/z", []string{"a/b", "a/x/y/b", "z", "x/z"}, []string{"ab", "x/a/b"}},
		{"a**b/c", []string{"axb/c"}, []string{"a/b/c"}},
		{"#x\n\\#y\n\\!z", []string{"#y", "!z"}, []string{"#x", "z"}},
		{"a  \nb\\  \nc\\\\ ", []string{"a", "b ", `c\`}, []string{"a ", "b", "b  "}},
		{"\ufeffa\r\nb/\r\nc \r\n", []string{"a", "b/", "c"}, []string{"a\r"}},
		{"[]a-c]\n[![:lower:]]x", []string{"]", "b", "1x"}, []string{"d", "ax"}},
		{"{a,b}\n?", []string{"{a,b}", "c"}, []string{"é"}},
		{"/\n!\n//", nil, []string{"a", "a/"}},
	} {
		rules, err := (*Rules)(nil).With("base/", c.text)
		require.NoError(t, err)
		for want, paths := range map[bool][]string{true: c.ignored, false: c.kept} {
			for _, p := range paths {
				name, isDir := strings.CutSuffix(p, "/")
				assert.Equal(t, want, rules.Ignored("base/"+name, isDir), "%q on %q", c.text, p)
			}
		}
	}
}

func TestMalformedLineLeavesTheOthers(t *testing.T) {
	for _, line := range []string{"[a", `a\`, "[[:vowel:]]"} {
		rules, err := (*Rules)(nil).With("", line+"\nb")
		require.ErrorContains(t, err, "bad pattern")
		assert.True(t, rules.Ignored("b", false))
		assert.False(t, rules.Ignored(line, false))
	}
}

func TestManyStarsDoNotBacktrackExponentially(t *testing.T) {
	p, err := Compile(strings.Repeat("**/"+strings.Repeat("*a", 30)+"/", 30)+"[b]", Bytes)
	require.NoError(t, err)
	assert.False(t, p.Match(strings.Repeat(strings.Repeat("a", 60)+"/", 60)+"c"))
}

func FuzzRules(f *testing.F) {
	f.Add("*.go\n!a/**/[b-d]?\\ \n", "a/x/c1 ")
	f.Add("[[:alpha:]-z]/**", "é/b")
	f.Add("a*[^b]\\?", "aéc?")
	f.Fuzz(func(t *testing.T, text, name string) {
		rules, _ := (*Rules)(nil).With("", text)
		rules.Ignored(name, true)
		p, err := Compile(text, Runes)
		if err != nil || name != path.Clean("/" + name)[1:] || name == "" {
			return
		}
		got := p.Match(name)
		if dir := path.Dir(name); got && dir != "." {
			require.True(t, p.MatchBelow(dir))
		}
		// Where the two dialects agree, package path is the oracle. It can
		// give up a star too early on runes of several bytes.
		want, err := path.Match(text, name)
		if err == nil && utf8.ValidString(text) && utf8.RuneCountInString(name) == len(name) && utf8.ValidString(name) &&
			!strings.Contains(text, "**") && !strings.Contains(text, "[") {
			require.Equal(t, want, got)
		}
	})
}
