package workspace

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/seed"
)

// CheckPattern tells whether pattern can be in [Definition.Hide].
func CheckPattern(pattern string) error {
	// Each combination of alternatives is tried on each name.
	if n := strings.Count(pattern, "{"); n > 1 && (n > 3 || strings.Count(pattern, ",") > 20) {
		return invalid("the pattern %.80q has too many alternatives: write several patterns", pattern)
	}
	if clean := path.Clean(pattern); clean == "." || clean == "/" || slices.Contains(strings.Split(clean, "/"), "..") || !doublestar.ValidatePattern(pattern) {
		return invalid("bad pattern to hide, %q: write a name or a path below the project, with *, ?, [a-z] and ** as in .gitignore", pattern)
	}
	return nil
}

// Hidden tells whether Hide, or a mask, covers a slash-separated name of the workspace.
//
// As in .gitignore, a pattern with no slash matches at any depth, and what is
// below a match is hidden too. One with a slash starts at the project, and also
// at the source. One that begins with "/" or "~/" is a path of this machine as well.
func (d Definition) Hidden(name string) bool {
	d = d.complete()
	masks := func(m Mount) bool {
		return m.Kind == sandbox.MountMask && driver.Within(driver.Abs(d.workspace(), m.Target), driver.Abs(d.workspace(), name))
	}
	return slices.ContainsFunc(d.allMounts(), masks) || d.hider().below(realPath(d.Source.Dir))(name)
}

// A hider applies Hide to this machine's files.
type hider struct {
	// relative patterns start at each root, and absolute ones at the top.
	relative, absolute, roots []string
}

func (d Definition) hider() (h hider) {
	workspace := d.workspace() + "/"
	for _, pattern := range d.Hide {
		if rest, ok := strings.CutPrefix(pattern, "~/"); ok {
			home, _ := os.UserHomeDir()
			pattern = literal(filepath.ToSlash(home)) + "/" + rest
		}
		anchored := strings.Contains(strings.TrimRight(pattern, "/"), "/")
		if pattern = path.Clean(pattern); path.IsAbs(pattern) || filepath.IsAbs(pattern) {
			base, rest := doublestar.SplitPattern(pattern)
			h.absolute = append(h.absolute, pattern, path.Join(literal(filepath.ToSlash(realPath(base))), rest), path.Join(literal(filepath.ToSlash(realPath(pattern)))))
			h.relative = append(h.relative, strings.TrimPrefix(pattern, workspace), strings.TrimPrefix(pattern, "/"))
		} else if anchored {
			h.relative = append(h.relative, pattern)
		} else {
			h.relative = append(h.relative, "**/"+pattern)
		}
	}
	if len(h.relative) > 0 {
		h.roots = slices.DeleteFunc([]string{d.Project, realPath(d.Source.Dir)}, func(root string) bool { return root == "" })
	}
	return h
}

var literal = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, "{", `\{`).Replace

// fold spells alike the names that this machine's usual file system takes as one.
func fold(name string) string {
	if runtime.GOOS == "darwin" || runtime.GOOS == "windows" {
		return strings.ToLower(name)
	}
	return name
}

func matches(patterns []string, name string) bool {
	for name = fold(name); len(patterns) > 0 && name != path.Dir(name); name = path.Dir(name) {
		if slices.ContainsFunc(patterns, func(p string) bool { return doublestar.MatchUnvalidated(fold(p), name) }) {
			return true
		}
	}
	return false
}

// inside returns the slash-separated name that file has in dir.
func inside(dir, file string) (name string, ok bool) {
	name, err := filepath.Rel(fold(dir), fold(file))
	return filepath.ToSlash(name), err == nil && filepath.IsLocal(name)
}

// hides takes a path of this machine that has no symlinks.
func (h hider) hides(file string) bool {
	return matches(h.absolute, filepath.ToSlash(file)) || slices.ContainsFunc(h.roots, func(root string) bool {
		name, ok := inside(root, file)
		return ok && matches(h.relative, name)
	})
}

// below answers for the names in a copy of dir, or of a tree from elsewhere if dir is empty.
func (h hider) below(dir string) func(name string) bool {
	if len(h.absolute) == 0 && !slices.ContainsFunc(h.roots, func(root string) bool { return root != dir }) {
		dir = "" // its paths would tell no more than the names do
	}
	return func(name string) bool {
		return matches(h.relative, name) || dir != "" && h.hides(filepath.Join(dir, name))
	}
}

// check refuses to bring in a path that is hidden as a whole.
func (h hider) check(file string) error {
	if h.hides(realPath(file)) || h.hides(absolute(file)) {
		return driver.Errorf(fs.ErrPermission, "%s is hidden, and so cannot enter the sandbox: take it out of hide, or do without it", file)
	}
	return nil
}

// tops are the paths at or below which anything is hidden.
func (h hider) tops() []string {
	tops := slices.Clone(h.roots)
	for _, pattern := range h.absolute {
		base, rest := doublestar.SplitPattern(pattern)
		if rest == literal(rest) {
			base = path.Join(base, rest)
		}
		tops = append(tops, filepath.FromSlash(base))
	}
	return tops
}

// Guarded lists the paths of this machine that hold a secret, or may hold
// something hidden. A mount that is added later must keep clear of them.
func (d Definition) Guarded() (paths []string) {
	if len(d.Hide) > 0 {
		paths = d.complete().hider().tops()
	}
	for _, s := range d.Secrets {
		if s.File != "" {
			paths = append(paths, s.File)
		}
	}
	return paths
}

// masks covers what is hidden in a host mount. A mask cannot match a pattern, so
// they are those of the files that exist now.
func (h hider) masks(ctx context.Context, m Mount, warn func(string)) (masks []sandbox.Mount, err error) {
	if len(h.relative) == 0 && !m.Confined {
		return nil, nil
	}
	source := realPath(m.Source)
	tops := h.tops()
	if m.Confined {
		tops = []string{source}
	}
	seen := map[string]bool{}
	var covered []string
	for _, top := range tops {
		if _, ok := inside(top, source); ok {
			top = source
		} else if _, ok := inside(source, top); !ok {
			continue
		}
		if seen[top] {
			continue
		}
		seen[top] = true
		err := filepath.WalkDir(top, func(file string, e fs.DirEntry, err error) error {
			if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || err == nil && file == source {
				return nil
			} else if err != nil {
				return err
			}
			if !h.hides(file) && (!m.Confined || !isGit(file) && e.Type()&(fs.ModeSocket|fs.ModeNamedPipe) == 0) {
				if !isGit(file) {
					return nil
				}
				// A submodule's history is elsewhere, perhaps in the mount too.
				store, why := seed.CheckHistory(ctx, filepath.Dir(file), h.below(filepath.Dir(file)))
				if _, mounted := inside(source, store); why == nil || !mounted || ctx.Err() != nil {
					return ctx.Err()
				}
				warn(fmt.Sprintf("%s is masked: %v", store, why))
				file = store
			}
			if covered = append(covered, file); len(covered) > sandbox.MaxMounts {
				return invalid("more than %d hidden paths are in the mount of %s: hide their directories, or copy it instead", sandbox.MaxMounts, m.Source)
			}
			if e.IsDir() {
				return fs.SkipDir
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	slices.Sort(covered)
	for i, file := range covered {
		if !slices.ContainsFunc(covered[:i], func(dir string) bool { _, ok := inside(dir, file); return ok }) {
			name, _ := filepath.Rel(source, file)
			masks = append(masks, sandbox.Mount{Kind: sandbox.MountMask, Target: path.Join(m.Target, filepath.ToSlash(name))})
		}
	}
	return masks, nil
}
