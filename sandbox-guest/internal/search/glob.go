//go:build linux

package search

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/sandseam/sandseam/sandbox-guest/internal/ignore"
	"github.com/sandseam/sandseam/sandbox/driver"
)

const (
	maxGlob         = 4096
	maxAlternatives = 1024
	// pathCost is what a path adds to a result beside its own bytes.
	pathCost = 16
)

// Glob lists the paths below root that match req.Pattern.
func Glob(ctx context.Context, root string, req driver.GlobRequest) (res driver.GlobResult, err error) {
	filter, err := compileGlobs(req.Pattern, false)
	if err != nil {
		return res, err
	}
	w, err := newWalker(ctx, root, filter, req.GitIgnore)
	if err != nil {
		return res, err
	}
	defer w.close()
	var size int
	var unreadable error
	for e, ok := w.next(ctx); ok; e, ok = w.next(ctx) {
		if e.err != nil {
			err := &fs.PathError{Op: "read", Path: e.path, Err: e.err}
			if !errors.Is(err, fs.ErrPermission) {
				return driver.GlobResult{}, err
			}
			unreadable = cmp.Or(unreadable, error(err))
			continue
		}
		if size += len(e.path) + pathCost; len(res.Paths) == req.Limit || size > maxResult {
			res.Truncated = true
			break
		}
		res.Paths = append(res.Paths, e.path)
	}
	if err := ctx.Err(); err != nil {
		return driver.GlobResult{}, err
	}
	if res.Paths == nil && unreadable != nil {
		return res, fmt.Errorf("nothing matched, but not all could be searched: %w", unreadable)
	}
	return res, nil
}

// globs holds the alternatives that a pattern's braces stand for.
type globs []glob

type glob struct {
	ignore.Pattern
	dirOnly bool
}

func (gs globs) match(path string, isDir bool) bool {
	return slices.ContainsFunc(gs, func(g glob) bool { return (isDir || !g.dirOnly) && g.Match(path) })
}

func (gs globs) matchBelow(dir string) bool {
	return slices.ContainsFunc(gs, func(g glob) bool { return g.MatchBelow(dir) })
}

// compileGlobs parses a pattern. If it picks files for Grep, an alternative
// without a slash matches at any depth, and one that ends in a slash matches
// all that is inside.
func compileGlobs(pattern string, forGrep bool) (gs globs, err error) {
	if len(pattern) > maxGlob {
		return nil, driver.Errorf(fs.ErrInvalid, "the glob is longer than %d bytes; split it into several searches", maxGlob)
	}
	err = expandBraces(pattern, func(text string) error {
		if len(gs) == maxAlternatives {
			return fmt.Errorf("its braces make more than %d patterns; split it into several searches", maxAlternatives)
		}
		names := strings.Split(text, "/")
		if strings.HasPrefix(text, "/") || slices.Contains(names, "..") {
			return errors.New("it must stay below the directory searched; put the start of the path in Dir")
		}
		dirOnly := strings.HasSuffix(text, "/")
		switch {
		case forGrep && dirOnly:
			names = append(names, "**")
		case forGrep && len(names) == 1:
			names = []string{"**", text}
		}
		names = slices.DeleteFunc(names, func(name string) bool { return name == "" || name == "." })
		p, err := ignore.Compile(strings.Join(names, "/"), ignore.Runes)
		gs = append(gs, glob{p, dirOnly && !forGrep})
		return err
	})
	if err != nil {
		return nil, driver.Errorf(fs.ErrInvalid, "bad glob %q: %w", pattern, err)
	}
	return gs, nil
}

// expandBraces calls fn with each pattern that the {a,b} groups stand for.
func expandBraces(pattern string, fn func(string) error) error {
	var depth int
	var marks []int // the first group's braces and its own commas
	for i := 0; i < len(pattern); i++ {
		switch c := pattern[i]; {
		case c == '\\':
			i++
		case c == '[':
			i += max(ignore.ClassLen(pattern[i:])-1, 0)
		case c == '{' && depth == 0:
			marks, depth = append(marks, i), 1
		case c == '{':
			depth++
		case c == ',' && depth == 1:
			marks = append(marks, i)
		case c == '}' && depth > 1:
			depth--
		case c == '}' && depth == 1:
			marks = append(marks, i)
			for j, end := range marks[1:] {
				if err := expandBraces(pattern[:marks[0]]+pattern[marks[j]+1:end]+pattern[i+1:], fn); err != nil {
					return err
				}
			}
			return nil
		}
	}
	if depth > 0 {
		return errors.New(`a { is not closed; write \{ to match one`)
	}
	return fn(pattern)
}
