package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"

	"github.com/sandseam/sandseam/sandbox-workspace/internal/objects"
	"github.com/sandseam/sandseam/sandbox-workspace/internal/patch"
)

// A project is the user's directory. [os.Root] keeps every name inside it, but
// follows links there, so each path's parents are looked at first.
type project struct{ *os.Root }

// lstat describes name, or gives nil if it is absent. If a parent is a file or a symlink, that is the obstacle.
func (p project) lstat(name string) (info fs.FileInfo, obstacle string, err error) {
	for end := 0; ; end++ {
		if next := strings.IndexByte(name[end:], '/'); next >= 0 {
			end += next
		} else {
			end = len(name)
		}
		switch info, err = p.Lstat(name[:end]); {
		case errors.Is(err, fs.ErrNotExist):
			return nil, "", nil
		case err != nil || end == len(name):
			return info, "", err
		case info.Mode().Type() != fs.ModeDir:
			return nil, name[:end], nil
		}
	}
}

// holds reports whether the project has, at name, the content of n.
func (p project) holds(name string, info fs.FileInfo, n *node) (bool, error) {
	switch {
	case n == nil || info == nil:
		return n == nil && info == nil, nil
	case info.Mode().Type() != n.mode.Type():
		return false, nil
	case n.isDir():
		return true, nil
	case n.isLink():
		link, err := p.Readlink(name)
		return filepath.ToSlash(link) == n.link || link == n.link, err
	case info.Size() != n.Size:
		return false, nil
	}
	f, err := p.Open(name)
	if err != nil {
		return false, err
	}
	defer f.Close()
	var w objects.FileWriter
	if _, err := io.Copy(&w, f); err != nil {
		return false, err
	}
	content, err := w.End()
	return content == n.File, err
}

// check returns what is left to do, deletions first, or else every conflict.
func (p project) check(ctx context.Context, changes []Change) ([]task, error) {
	var tasks []task
	var conflicts []Conflict
	c := checker{project: p, going: map[string]bool{}, added: map[string]bool{}, leaving: map[string]fs.FileInfo{}, arriving: map[string]bool{}, repositories: map[string]bool{}}
	for _, change := range changes {
		for name := fold(change.Path); name != "" && change.Op != Deleted && !c.arriving[name]; name, _ = split(name) {
			c.arriving[name] = true
		}
		c.added[change.Path] = c.added[change.Path] || change.Op == Added
		for dir, _ := split(change.Path); dir != "" && change.Op == Added && !c.added[dir]; dir, _ = split(dir) {
			c.added[dir] = true
		}
	}
	for _, deletions := range []bool{true, false} {
		for _, change := range changes {
			if (change.Op == Deleted) != deletions {
				continue
			}
			t, reason, err := c.judge(change)
			switch err = errors.Join(err, ctx.Err()); {
			case err != nil:
				return nil, err
			case reason != "":
				conflicts = append(conflicts, Conflict{change.Path, reason})
			case t != nil:
				tasks = append(tasks, *t)
			}
		}
	}
	if conflicts != nil {
		slices.SortFunc(conflicts, func(a, b Conflict) int { return strings.Compare(a.Path, b.Path) })
		return nil, &ConflictError{conflicts}
	}
	return tasks, nil
}

type checker struct {
	project
	// going has the paths that will be deleted, and added those that will be made, with their parents.
	going, added map[string]bool
	// leaving has the files of going, and arriving all that will be written, by their folded paths.
	leaving  map[string]fs.FileInfo
	arriving map[string]bool
	// repositories remembers the answers of isRepository.
	repositories map[string]bool
}

// fold spells alike the names that some file system takes for one.
func fold(name string) string {
	if !strings.ContainsFunc(name, func(r rune) bool { return r >= utf8.RuneSelf }) {
		return strings.ToLower(name)
	}
	return cases.Fold().String(norm.NFD.String(name))
}

// goes reports whether the file at name will be deleted, perhaps under another
// spelling: a rename that changes only letter case must not look as if it were done.
func (c checker) goes(name string, info fs.FileInfo) bool {
	old := c.leaving[fold(name)]
	return c.going[name] || old != nil && os.SameFile(old, info)
}

// isRepository reports whether git would take dir for its own, now or after the apply.
// That needs no ".git" in its name, and git runs what the config and the hooks there say.
func (c checker) isRepository(dir string) bool {
	is, known := c.repositories[dir]
	if !known {
		has := func(base string) bool {
			name := strings.TrimPrefix(dir+"/"+base, "/")
			_, err := c.Lstat(name)
			return err == nil || c.arriving[fold(name)]
		}
		is = has("HEAD") && (has("commondir") || has("objects") && has("refs"))
		c.repositories[dir] = is
	}
	return is
}

// judge returns the task for a change, or why there cannot be one, or neither if it is done already.
func (c checker) judge(change Change) (t *task, conflict string, err error) {
	name := change.Path
	if runtime.GOOS == "windows" && (strings.Contains(name, `\`) || !filepath.IsLocal(name)) {
		return nil, "this system cannot have that name", nil
	}
	for dir := name; dir != ""; {
		if dir, _ = split(dir); c.isRepository(dir) {
			return nil, "git takes " + patch.Quote(cmp.Or(dir, ".")) + " for a repository's own directory, and nothing is changed in one", nil
		}
	}
	info, obstacle, err := c.lstat(name)
	switch {
	case err != nil:
		return nil, "", err
	case obstacle != "" && !c.going[obstacle] && (change.Op != Deleted || !c.added[obstacle]):
		return nil, patch.Quote(obstacle) + " is a symlink or a file here, and nothing is changed through one", nil
	case change.Op == Deleted && (info == nil || info.IsDir() != change.IsDir && c.added[name]):
		return nil, "", nil
	case change.Op == Added && info != nil && (info.IsDir() && !change.IsDir && c.emptied(name) || (!info.IsDir() || change.IsDir) && c.goes(name, info)):
		return &task{Change: change}, "", nil
	}
	t = &task{change, info}
	if change.Op != Deleted {
		done, err := c.holds(name, info, change.now)
		if done && change.was.isFile() && change.now.isFile() && executable(change.was) != executable(change.now) && (info.Mode()&0o100 != 0) != executable(change.now) {
			return t, "", err
		} else if done || err != nil {
			return nil, "", err
		}
	}
	switch untouched, err := c.holds(name, info, change.was); {
	case untouched || err != nil:
		if change.Op == Deleted {
			c.going[name], c.leaving[fold(name)] = true, info
		}
		return t, "", err
	case info == nil:
		return nil, "changed in the sandbox, and missing here", nil
	case change.Op == Added:
		return nil, "new in the sandbox, and here too", nil
	}
	return nil, string(change.Op) + " in the sandbox, and changed here", nil
}

// emptied reports whether a directory will hold nothing but directories once the deletions are done.
func (c checker) emptied(dir string) bool {
	entries, err := c.list(dir)
	return err == nil && !slices.ContainsFunc(entries, func(e fs.DirEntry) bool {
		name := dir + "/" + e.Name()
		if e.IsDir() {
			return !c.emptied(name)
		}
		return !c.going[name]
	})
}

func (p project) list(dir string) ([]fs.DirEntry, error) {
	f, err := p.Open(dir)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.ReadDir(-1)
}

// removeDirs removes a tree of directories, and fails at any file.
func (p project) removeDirs(dir string) error {
	entries, err := p.list(dir)
	for i := 0; i < len(entries) && err == nil; i++ {
		if entries[i].IsDir() {
			err = p.removeDirs(dir + "/" + entries[i].Name())
		}
	}
	if err != nil {
		return err
	}
	return p.Remove(dir)
}

// unchanged fails unless a path is as the check found it. That also catches two
// names of the sandbox that this file system takes for one.
func (p project) unchanged(t task) error {
	now, obstacle, err := p.lstat(t.Path)
	was := t.found
	if err != nil || obstacle == "" && was == nil && (now == nil || now.IsDir()) {
		return err
	}
	if was != nil && now != nil && os.SameFile(was, now) && (was.IsDir() || was.Size() == now.Size() && was.ModTime().Equal(now.ModTime())) {
		return nil
	}
	return &ConflictError{[]Conflict{{t.Path, "changed here during the apply"}}}
}

// commit makes one change, from the staged file if it needs one.
func (p project) commit(t task, staged string) error {
	if err := p.unchanged(t); err != nil {
		return err
	}
	dir, _ := split(t.Path)
	switch {
	case t.Op == Deleted && t.IsDir:
		_ = p.Remove(t.Path) // it stays if the user has files there
		return nil
	case t.Op == Deleted:
		return p.Remove(t.Path)
	case t.IsDir:
		return p.MkdirAll(t.Path, 0o777)
	case dir != "":
		if err := p.MkdirAll(dir, 0o777); err != nil {
			return err
		}
	}
	if info, err := p.Lstat(t.Path); err == nil && info.IsDir() {
		if err := p.removeDirs(t.Path); err != nil {
			return err
		}
	}
	return p.Rename(staged, t.Path)
}
