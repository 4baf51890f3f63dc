package tools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"github.com/sandseam/sandseam/sandbox"
)

const (
	defaultPaths   = 500
	defaultMatches = 100
)

type listArgs struct {
	Path   string `json:"path,omitempty" doc:"The directory: absolute, or relative to the workspace. Default: the workspace."`
	Offset int    `json:"offset,omitempty" min:"0" doc:"The first entry to show, counted from 1."`
}

type globArgs struct {
	Pattern string `json:"pattern" doc:"Such as **/*.go or src/*.{js,ts}. * stays within one name, and ** crosses directories."`
	Path    string `json:"path,omitempty" doc:"The directory where the pattern starts. Default: the workspace."`
	Ignored bool   `json:"ignored,omitempty" doc:"Include .git and what git ignores."`
	Limit   int    `json:"limit,omitempty" min:"0" max:"10000" doc:"The most paths. Default: 500."`
}

type grepArgs struct {
	Pattern    string `json:"pattern" doc:"A regular expression in RE2 syntax, matched within one line."`
	Path       string `json:"path,omitempty" doc:"A directory or one file. Default: the workspace."`
	Glob       string `json:"glob,omitempty" doc:"Search only such files, like *.go."`
	Literal    bool   `json:"literal,omitempty" doc:"Take the pattern as plain text."`
	IgnoreCase bool   `json:"ignore_case,omitempty" doc:"Match letters in any case."`
	Context    int    `json:"context,omitempty" min:"0" max:"100" doc:"Lines to show before and after each match."`
	Ignored    bool   `json:"ignored,omitempty" doc:"Include .git and what git ignores."`
	Limit      int    `json:"limit,omitempty" min:"0" max:"10000" doc:"The most matching lines. Default: 100."`
}

func (b *Toolbox) defineSearch() {
	hints := Hints{ReadOnly: true, Idempotent: true}
	define(b, definition[listArgs]{
		name:        "list",
		description: "List one directory, hidden names too: directories end in /, files have their size in bytes, and symlinks their target.",
		hints:       hints,
		check: func(_ context.Context, a *listArgs) (Request, error) {
			a.Path = cmp.Or(a.Path, ".")
			return b.fileRequest("List", &a.Path, false), nil
		},
		run: b.list,
	})
	define(b, definition[globArgs]{
		name:        "glob",
		description: "Find files and directories by a pattern of their path, hidden ones too.",
		hints:       hints,
		check: func(_ context.Context, a *globArgs) (Request, error) {
			if a.Path == "" && path.IsAbs(a.Pattern) {
				a.Path, a.Pattern = splitPattern(a.Pattern)
			}
			return b.fileRequest("Search the names in", &a.Path, false), nil
		},
		run: b.glob,
	})
	define(b, definition[grepArgs]{
		name:        "grep",
		description: "Find lines in text files. A match is shown as path:line:text, and a line of context as path-line-text.",
		hints:       hints,
		check: func(_ context.Context, a *grepArgs) (Request, error) {
			return b.fileRequest("Search", &a.Path, false), nil
		},
		run: b.grep,
	})
}

// splitPattern takes the plain directories off the front of an absolute pattern.
func splitPattern(pattern string) (dir, rest string) {
	plain := strings.TrimSuffix(pattern, "/")
	if i := strings.IndexAny(pattern, `*?[{\`); i >= 0 {
		plain = pattern[:i]
	}
	dir, _ = path.Split(plain)
	return cmp.Or(dir, "/"), pattern[max(len(dir), 1):]
}

func (b *Toolbox) list(ctx context.Context, a listArgs) (Result, error) {
	entries, err := b.sandbox().ReadDir(ctx, a.Path)
	first := max(a.Offset, 1)
	switch {
	case err != nil:
		return Result{}, b.explain(ctx, a.Path, err)
	case len(entries) == 0:
		return textResult("[The directory is empty.]"), nil
	case first > len(entries):
		return Result{}, fmt.Errorf(`argument "offset" is past the end: the last entry is %d`, len(entries))
	}
	var out page
	for _, e := range entries[first-1:] {
		line := display(e.Name)
		switch {
		case e.Mode.IsDir():
			line += "/"
		case e.Mode&fs.ModeSymlink != 0:
			line += " -> " + display(e.Link)
		case e.Mode.IsRegular():
			line += fmt.Sprintf("\t%d", e.Size)
		default:
			line += "\t(not a regular file)"
		}
		if !out.add(line) {
			break
		}
	}
	return out.result(false, fmt.Sprintf("There are %d entries: go on with offset %d, or use glob.", len(entries), first+out.lines)), nil
}

// below gives a search's result the path that the other tools know it by.
func below(dir, name string) string {
	if dir == "" || dir == "." {
		return display(name)
	}
	return display(strings.TrimSuffix(dir, "/") + "/" + name)
}

func noMatch(ignored bool) string {
	if ignored {
		return "Nothing matches."
	}
	return `Nothing matches. What git ignores was left out: set "ignored" to include it.`
}

func (b *Toolbox) searchError(ctx context.Context, dir string, err error) error {
	if errors.Is(err, fs.ErrInvalid) {
		return fmt.Errorf(`check the arguments "pattern" and "path": %w`, err)
	}
	return b.explain(ctx, dir, err)
}

func (b *Toolbox) glob(ctx context.Context, a globArgs) (Result, error) {
	res, err := b.sandbox().Glob(ctx, a.Pattern, sandbox.GlobOptions{Dir: a.Path, GitIgnore: !a.Ignored, Limit: cmp.Or(a.Limit, defaultPaths)})
	if err != nil {
		return Result{}, b.searchError(ctx, a.Path, err)
	}
	var out page
	for _, name := range res.Paths {
		out.add(below(a.Path, name))
	}
	var none string
	if out.lines == 0 {
		if none = noMatch(a.Ignored); !strings.Contains(a.Pattern, "**") {
			none += " Start the pattern with **/ to search at any depth."
		}
	}
	return out.result(res.Truncated, fmt.Sprintf("More match than these %d: narrow the pattern or the path.", out.lines), none), nil
}

func (b *Toolbox) grep(ctx context.Context, a grepArgs) (Result, error) {
	sb := b.sandbox()
	res, err := sb.Grep(ctx, a.Pattern, sandbox.GrepOptions{
		Dir: a.Path, Glob: a.Glob, Literal: a.Literal, IgnoreCase: a.IgnoreCase,
		Before: a.Context, After: a.Context, NoIgnore: a.Ignored, Limit: cmp.Or(a.Limit, defaultMatches),
	})
	if err != nil {
		return Result{}, b.searchError(ctx, a.Path, err)
	}
	// A search of one file gives its bare name, as would a directory that holds its namesake.
	oneFile := false
	if len(res.Lines) > 0 && res.Lines[0].Path == path.Base(a.Path) {
		info, err := sb.Stat(ctx, a.Path)
		oneFile = err == nil && !info.Mode.IsDir()
	}
	var out page
	for _, l := range res.Lines {
		name, sep, text := below(a.Path, l.Path), ":", formBytes.decode([]byte(l.Text), false)
		if oneFile {
			name = display(a.Path)
		}
		if l.Context {
			sep = "-"
		}
		if l.Cut {
			text += " [part of a long line]"
		}
		if !out.add(fmt.Sprint(name, sep, l.Number, sep, text)) {
			break
		}
	}
	var notes []string
	if out.lines == 0 {
		notes = append(notes, noMatch(a.Ignored)+" Binary files are never searched.")
	}
	if len(res.Unreadable) > 0 {
		notes = append(notes, shorten(fmt.Sprintf("These could not be read: %q", res.Unreadable), maxLine))
	}
	return out.result(res.Truncated, "More lines match: narrow the pattern, the path or the glob.", notes...), nil
}
