//go:build linux

package search

import (
	"context"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandseam/sandseam/sandbox/driver"
)

func TestGlob(t *testing.T) {
	root := newTree(t, files{".ci/a.yml": "", "a/b/c.go": "", "a.go": "", "é.go": "", "[id]/{x}": "", "\xff": ""})
	require.NoError(t, os.Symlink("a", root+"/link"))
	for pattern, want := range map[string]string{
		".ci/*.yml": ".ci/a.yml", "**/*.yml": ".ci/a.yml", "./a//b": "a/b", "?.go": "a.go é.go", "**/*.go": "a.go a/b/c.go é.go",
		"a/**": "a/b a/b/c.go", "*/": ".ci [id] a", "{a/b,.ci}/*": ".ci/a.yml a/b/c.go", "{a,a{,.go}}": "a a.go",
		`\[id]/\{x}`: "[id]/{x}", "*/[{]*": "[id]/{x}", "l*": "link", "link/*": "", "\xff": "\xff", "\xfe": "",
	} {
		res, err := Glob(t.Context(), root, driver.GlobRequest{Pattern: pattern, Limit: 9})
		require.NoError(t, err)
		assert.Equal(t, want, strings.Join(res.Paths, " "), pattern)
	}
}

func TestGlobFails(t *testing.T) {
	root := newTree(t, files{"f": ""})
	for pattern, hint := range map[string]string{
		"/etc/*": "in Dir", "../*": "in Dir", "{a,..}/*": "in Dir", "[a": "not closed", "{a": "not closed", `a\`: "backslash",
		strings.Repeat("{a,b}", 60): "more than", strings.Repeat("a", maxGlob+1): "longer than",
	} {
		_, err := Glob(t.Context(), root, driver.GlobRequest{Pattern: pattern, Limit: 1})
		require.ErrorIs(t, err, fs.ErrInvalid)
		require.ErrorContains(t, err, hint)
	}
	all := driver.GlobRequest{Pattern: "*", Limit: 1}
	_, err := Glob(t.Context(), root+"/missing", all)
	require.ErrorIs(t, err, fs.ErrNotExist)
	_, err = Glob(t.Context(), root+"/f", all)
	require.ErrorIs(t, err, fs.ErrInvalid)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = Glob(ctx, root, all)
	require.ErrorIs(t, err, context.Canceled)
}

// sampleTree has the same few names at three depths.
func sampleTree(names ...string) files {
	content := files{}
	for _, dir := range []string{"", "a/", "b/", "a/a/", "a/b/", "b/a/"} {
		for _, name := range names {
			content[dir+name] = "x"
		}
	}
	return content
}

func TestGlobAgreesWithDoublestar(t *testing.T) {
	root := newTree(t, sampleTree("ab", "a.b", ".a", "é"))
	var all []string
	require.NoError(t, fs.WalkDir(os.DirFS(root), ".", func(name string, _ fs.DirEntry, err error) error {
		all = append(all, name)
		return err
	}))
	all = slices.Sorted(slices.Values(all[1:]))
	name := rapid.SampledFrom([]string{"a", "b", "*", "?", "a*", "*b", "[a-b]", "{a,é}", "{a/b,b}", "*.*", "**/*", "**/a", "**/b"})
	rapid.Check(t, func(t *rapid.T) {
		pattern := strings.Join(rapid.SliceOfN(name, 1, 3).Draw(t, "names"), "/")
		limit := rapid.IntRange(1, 40).Draw(t, "limit")
		want := slices.DeleteFunc(slices.Clone(all), func(p string) bool { return !doublestar.MatchUnvalidated(pattern, p) })
		res, err := Glob(t.Context(), root, driver.GlobRequest{Pattern: pattern, Limit: limit})
		require.NoError(t, err)
		require.Equal(t, want[:min(limit, len(want))], append([]string{}, res.Paths...))
		require.Equal(t, len(want) > limit, res.Truncated)
	})
}

func FuzzGlobPattern(f *testing.F) {
	f.Add(`./{a,b{c,[}]}}/**/\{`, "a/x/{")
	f.Fuzz(func(t *testing.T, pattern, name string) {
		gs, err := compileGlobs(pattern, false)
		if err != nil {
			require.ErrorIs(t, err, fs.ErrInvalid)
		} else if dir, _, nested := strings.Cut(name, "/"); nested && fs.ValidPath(name) && gs.match(name, true) {
			require.True(t, gs.matchBelow(dir))
		}
	})
}
