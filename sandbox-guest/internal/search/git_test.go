//go:build linux

package search

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/sandseam/sandseam/sandbox-guest/internal/ignore"
	"github.com/sandseam/sandseam/sandbox/driver"
)

func git(t require.TestingT, dir string, args ...string) string {
	cmd := exec.Command("git", append([]string{"-c", "user.name=test", "-c", "user.email=test@example.com"}, args...)...)
	cmd.Dir, cmd.Env = dir, []string{"GIT_CONFIG_NOSYSTEM=1", "PATH=" + os.Getenv("PATH")}
	out, err := cmd.Output()
	require.NoError(t, err, args)
	return string(out)
}

// searched lists the files, other than ignore files, that Grep looks into.
func searched(t require.TestingT, dir string) []string {
	res, err := Grep(context.Background(), dir, driver.GrepRequest{Pattern: "^x$", Limit: 1000}, direct)
	require.NoError(t, err)
	require.Empty(t, res.Unreadable)
	paths := []string{}
	for _, l := range res.Lines {
		paths = append(paths, l.Path)
	}
	return paths
}

func TestIgnoreRulesAgreeWithGit(t *testing.T) {
	root := newTree(t, sampleTree("ab", "a.b", "c", "c ", "#c", "!c", "é", "-", "]", "*", `\`))
	git(t, root, "init")
	name := rapid.OneOf(
		rapid.SampledFrom([]string{"a", "b", "*", "**", "***"}),
		// Against its manual, git can take the stars of "a**/b" for a whole name.
		joined(3, "a", "b", "c", "*", "?", ".", " ", `\ `, "#", `\#`, `\!`, `\*`, `\\`, "é", "[a-c]", "[!a]", "[]-]", "[c-a]", "[a/]",
			"[[:punct:]]", "[[:alpha:]-]", "[[:a]", `[\]]`, "[", "]", "-").Filter(func(s string) bool { return !strings.Contains(s, "**") }),
	)
	line := rapid.Custom(func(t *rapid.T) string {
		return rapid.SampledFrom([]string{"", "", "!", "/", "!/"}).Draw(t, "start") +
			strings.Join(rapid.SliceOfN(name, 1, 3).Draw(t, "names"), "/") +
			rapid.SampledFrom([]string{"\n", "\n", "/\n", "\r\n", "/ \r\n", "\\\n"}).Draw(t, "end")
	})
	rapid.Check(t, func(t *rapid.T) {
		for _, file := range []string{".git/info/exclude", ".gitignore", "a/.gitignore", "a/b/.gitignore"} {
			mark := rapid.SampledFrom([]string{"", "\ufeff"}).Draw(t, "mark")
			write(t, root, files{file: mark + strings.Join(rapid.SliceOfN(line, 0, 3).Draw(t, file), "")})
		}
		for _, dir := range []string{root, root + "/a/b"} {
			want := strings.Split(git(t, dir, "ls-files", "-z", "--others", "--exclude-standard"), "\x00")
			want = slices.DeleteFunc(want, func(p string) bool { return p == "" || strings.HasSuffix(p, ignore.File) })
			// An ignored root is searched all the same, unlike in git.
			if dir == root || len(want) > 0 {
				require.Equal(t, want, searched(t, dir))
			}
		}
	})
}

func TestIgnoreRulesAtTheEdges(t *testing.T) {
	root := newTree(t, files{
		".gitignore": "*.js\ndist/\n", "a.js": "x", "src/a.js": "x", "src/a.ts": "x", "dist/lib/a.js": "x",
		"repo/.git/config": "x", "repo/a.js": "x", "odd/f": "x", "linked/f": "x", "rules": "f",
	})
	require.NoError(t, unix.Mkfifo(root+"/odd/.gitignore", 0o644))
	require.NoError(t, os.Symlink("../rules", root+"/linked/.gitignore"))
	assert.Equal(t, []string{"linked/f", "odd/f", "repo/a.js", "src/a.ts"}, searched(t, root))
	for dir, want := range map[string]string{
		"src": "a.ts", "a.js": "a.js", "dist": "lib/a.js", "dist/lib": "a.js", "repo": "a.js", "repo/.git": "config",
	} {
		assert.Equal(t, []string{want}, searched(t, root+"/"+dir), dir)
	}
	assert.Len(t, mustGrep(t, root, driver.GrepRequest{Pattern: "^x$", NoIgnore: true}).Lines, 8)
	for gitIgnore, want := range map[bool]int{true: 1, false: 5} {
		res, err := Glob(t.Context(), root, driver.GlobRequest{Pattern: "**/{*.js,config}", GitIgnore: gitIgnore, Limit: 9})
		require.NoError(t, err)
		assert.Len(t, res.Paths, want)
	}

	write(t, root, files{"src/.gitignore": strings.Repeat("#", 1<<20+1)})
	assert.Equal(t, []string{"src/.gitignore"}, mustGrep(t, root, driver.GrepRequest{Pattern: "x"}).Unreadable)
}

func TestLinkedWorkTreeUsesItsRepositorysExcludes(t *testing.T) {
	root := newTree(t, nil)
	git(t, root, "init", "main")
	git(t, root+"/main", "commit", "--allow-empty", "-m", "first")
	git(t, root+"/main", "worktree", "add", "../linked")
	write(t, root, files{"main/.git/info/exclude": "/a", "linked/a": "x", "linked/b": "x"})
	assert.Equal(t, []string{"b"}, searched(t, root+"/linked"))
}
