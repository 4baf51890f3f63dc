package sandboxtest

import (
	"cmp"
	"fmt"
	"io/fs"
	"strings"

	"github.com/sandseam/sandseam/sandbox"
)

func (c *check) searchable(files map[string]string) {
	c.Helper()
	c.need(c.caps.Search, "Capabilities.Search")
	c.writeAll(files)
}

func (c *check) globs(pattern string, opts sandbox.GlobOptions, want ...string) sandbox.GlobResult {
	c.Helper()
	opts.Dir = c.at(cmp.Or(opts.Dir, "."))
	res, err := c.sb.Glob(c.ctx, pattern, opts)
	c.ok(err)
	sameBytes(c, "glob "+pattern, strings.Join(res.Paths, "|"), strings.Join(want, "|"))
	return res
}

// greps wants lines as grep -n prints them: path:1:match or path-2-context.
func (c *check) greps(pattern string, opts sandbox.GrepOptions, want ...string) sandbox.GrepResult {
	c.Helper()
	opts.Dir = c.at(cmp.Or(opts.Dir, "."))
	res, err := c.sb.Grep(c.ctx, pattern, opts)
	c.ok(err)
	var got []string
	for _, line := range res.Lines {
		mark := ":"
		if line.Context {
			mark = "-"
		}
		got = append(got, fmt.Sprint(line.Path, mark, line.Number, mark, line.Text))
	}
	sameBytes(c, "grep "+pattern, strings.Join(got, "|"), strings.Join(want, "|"))
	return res
}

var ignoring = map[string]string{
	".git/config": "hit", ".gitignore": "*.log\n!keep.log\nbuild/\n", "a.log": "hit", "keep.log": "hit",
	"build/out": "hit", "src/.gitignore": "/local\n", "src/local": "hit", "src/main": "hit",
}

var searchCases = []testCase{
	{"search/glob", quick, func(c *check) {
		c.searchable(map[string]string{".ci/a.yml": "", "a.go": "", "b.txt": "", "x/c.go": "", "x/y/.d.go": "", "odd\n\xff.go": ""})
		c.symlink("x", "link")
		var all sandbox.GlobOptions
		c.globs(".ci/*.yml", all, ".ci/a.yml")
		c.globs("**/*.go", all, "a.go", "odd\n\xff.go", "x/c.go", "x/y/.d.go")
		c.globs("[ab].{go,txt}", all, "a.go", "b.txt")
		c.globs("*/?.yml", all, ".ci/a.yml")
		c.globs("nothing*", all)
		c.globs("*.go", sandbox.GlobOptions{Dir: "x"}, "c.go")
		c.that(c.globs("[ab].*", sandbox.GlobOptions{Limit: 1}, "a.go").Truncated, "a cut result is not marked")
		c.that(!c.globs("[ab].*", sandbox.GlobOptions{Limit: 2}, "a.go", "b.txt").Truncated, "a whole result is marked as cut")
	}},
	{"search/grep-names-and-lines-are-exact", quick, func(c *check) {
		c.searchable(map[string]string{"log:12:x y.txt": "a\nuse --flag:3: \xff\n", "binary": "\x00--flag\n", ".ci/run": "--flag\r\n", "z": "no newline --flag"})
		c.symlink("z", "link")
		c.greps("--flag", sandbox.GrepOptions{}, ".ci/run:1:--flag", "log:12:x y.txt:2:use --flag:3: \xff", "z:1:no newline --flag")
		c.greps("--flag", sandbox.GrepOptions{Dir: ".ci"}, "run:1:--flag")
		c.greps("--flag", sandbox.GrepOptions{Dir: ".ci/run"}, "run:1:--flag")
	}},
	{"search/grep-options", quick, func(c *check) {
		c.searchable(map[string]string{"d/f.txt": "a.c\nabc\nx\nABC\ny\nz\n", "g.md": "abc\n"})
		c.greps("a.c", sandbox.GrepOptions{Literal: true}, "d/f.txt:1:a.c")
		c.greps(`^a\wc$`, sandbox.GrepOptions{}, "d/f.txt:2:abc", "g.md:1:abc")
		c.greps(`abc\sx`, sandbox.GrepOptions{})
		c.greps("abc", sandbox.GrepOptions{IgnoreCase: true, Glob: "*.txt", Before: 1, After: 1},
			"d/f.txt-1-a.c", "d/f.txt:2:abc", "d/f.txt-3-x", "d/f.txt:4:ABC", "d/f.txt-5-y")
		c.that(c.greps("abc", sandbox.GrepOptions{Limit: 1}, "d/f.txt:2:abc").Truncated, "a cut result is not marked")
	}},
	{"search/grep-a-very-long-line", quick, func(c *check) {
		c.searchable(map[string]string{"f": strings.Repeat("x", 6<<20) + "needle\nneedle\n"})
		res, err := c.sb.Grep(c.ctx, "needle", sandbox.GrepOptions{Dir: c.dir})
		c.ok(err)
		c.that(len(res.Lines) == 2 && res.Lines[0].Cut && len(res.Lines[0].Text) < 1<<20 && res.Lines[1].Number == 2, "got %.200v", res.Lines)
	}},
	{"search/git-ignore", quick, func(c *check) {
		c.searchable(ignoring)
		c.greps("hit", sandbox.GrepOptions{}, "keep.log:1:hit", "src/main:1:hit")
		c.greps("hit", sandbox.GrepOptions{NoIgnore: true},
			".git/config:1:hit", "a.log:1:hit", "build/out:1:hit", "keep.log:1:hit", "src/local:1:hit", "src/main:1:hit")
		c.globs("**/{*.log,config,out,local}", sandbox.GlobOptions{GitIgnore: true}, "keep.log")
		c.globs("*.log", sandbox.GlobOptions{}, "a.log", "keep.log")
	}},
	{"search/a-failure-is-no-empty-result", quick, func(c *check) {
		c.searchable(nil)
		c.fails("a bad glob", errOf(c.sb.Glob(c.ctx, "[a", sandbox.GlobOptions{Dir: c.dir})), fs.ErrInvalid)
		c.fails("a bad expression", errOf(c.sb.Grep(c.ctx, "(a", sandbox.GrepOptions{Dir: c.dir})), fs.ErrInvalid)
		c.fails("glob in a missing directory", errOf(c.sb.Glob(c.ctx, "*", sandbox.GlobOptions{Dir: c.at("missing")})), fs.ErrNotExist)
		c.fails("grep in one", errOf(c.sb.Grep(c.ctx, "a", sandbox.GrepOptions{Dir: c.at("missing")})), fs.ErrNotExist)
		c.fails("watching one", errOf(c.sb.Watch(c.ctx, c.at("missing"), sandbox.WatchOptions{})), fs.ErrNotExist)
	}},
	{"search/has-only-the-users-rights", quick, func(c *check) {
		c.searchable(nil)
		c = c.unprivileged()
		c.writeAll(map[string]string{"d/closed": "hit", "d/open": "hit"})
		c.ok(c.sb.Chmod(c.ctx, c.at("d/closed"), 0))
		same(c, "what was unreadable", c.greps("hit", sandbox.GrepOptions{Dir: "d"}, "open:1:hit").Unreadable, []string{"closed"})
	}},
	{"search/a-fifo-hangs-no-grep", quick, func(c *check) {
		c.searchable(map[string]string{"z": "hit"})
		c.sh("mkfifo pipe .gitignore")
		c.greps("hit", sandbox.GrepOptions{}, "z:1:hit")
	}},
}
