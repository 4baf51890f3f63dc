package seed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// DirOptions are the options of [Dir].
type DirOptions struct {
	Options
	// IncludeIgnored copies the files that git ignores too.
	IncludeIgnored bool
	// Confined refuses a repository that borrows objects from another, which
	// could be any of the host's.
	Confined bool
}

// Dir copies a directory of the host. Within a git repository it leaves out
// what git ignores, and needs git to find that out.
//
// Each repository in the directory arrives with a .git directory of its own that
// holds its history and state, but no credentials and no hooks. A repository
// that begins above the directory only lends its rules for ignoring.
func Dir(ctx context.Context, sb *sandbox.Sandbox, dir string, opts DirOptions) error {
	return opts.seed(ctx, sb, dir, func(t target) error {
		// Later, a mistyped name would read as a failure to write in the sandbox.
		if _, err := os.Stat(dir); err != nil {
			return errors.Unwrap(err)
		}
		return t.write(ctx, hostDir(ctx, dir, walk{includeIgnored: opts.IncludeIgnored, confined: opts.Confined, omission: t.omission()}))
	})
}

func hostDir(ctx context.Context, dir string, how walk) tree.Source {
	return tree.Gather(func(visit tree.Visitor) error {
		root, err := os.OpenRoot(dir)
		if err != nil {
			return err
		}
		defer root.Close()
		w := how
		w.ctx, w.visit = ctx, visit
		if w.top, err = realPath(dir); err != nil {
			return err
		}
		defer w.leave("")
		if err := w.start(); err != nil || w.stores[""] {
			return err
		}
		err = tree.Dir(root, w.keep)(func(e tree.Entry, content io.Reader) error {
			err := w.err
			if err == nil {
				err = visit(e, content)
			}
			if err == nil && e.Mode.IsDir() {
				err = w.enter(e.Name)
			}
			return err
		})
		return cmp.Or(w.err, err)
	})
}

// A walk follows [tree.Dir] through the repositories that it meets.
type walk struct {
	ctx            context.Context
	visit          tree.Visitor
	top            string
	includeIgnored bool
	confined       bool
	omission
	// cloned says that the files are a stranger's. What looks like a bare
	// repository is then only files, whose links and paths are never followed.
	cloned bool

	// rules has the repositories around the current entry, outermost first.
	rules []*rules
	// stores are the git directories that were copied, which the walk must not
	// copy again as they are. The top is "".
	stores map[string]bool
	err    error // the first that keep met
}

func (w *walk) start() error {
	w.stores = map[string]bool{}
	for dir := w.top; ; dir = filepath.Dir(dir) {
		repo, err := findRepository(dir)
		if err != nil && !w.includeIgnored {
			return err
		}
		if repo != nil && dir != w.top {
			r := &rules{ctx: w.ctx, repo: repo, dir: w.top}
			w.rules = append(w.rules, r)
			// Someone who names an ignored directory wants what is in it.
			if !w.includeIgnored {
				ignored, err := r.ignores(".")
				if err != nil {
					return err
				}
				if ignored {
					w.leave("")
				}
			}
		}
		if repo != nil || dir == filepath.Dir(dir) {
			return w.enter("")
		}
	}
}

// enter copies the repository that begins at a directory, if one does.
func (w *walk) enter(name string) error {
	dir, prefix := filepath.Join(w.top, name), ""
	if name != "" {
		prefix = name + "/"
	}
	// A link to a repository that is gone is just a file.
	if repo, _ := findRepository(dir); repo != nil {
		w.rules = append(w.rules, &rules{ctx: w.ctx, repo: repo, dir: dir, prefix: prefix})
		w.stores[prefix+".git"] = true
		if w.omitted(prefix + ".git") {
			return nil
		}
		if err := repo.belongs(w.top); err != nil {
			return err
		}
		return w.copy(repo, prefix+".git", prefix)
	}
	if path.Base(name) != ".git" && (w.cloned || !isGitDir(dir)) {
		return nil
	}
	// A bare or broken repository, unless it is another's tracked test data.
	if len(w.rules) > 0 {
		r := w.rules[len(w.rules)-1]
		if tracked, err := r.tracks(prefix[len(r.prefix):] + "HEAD"); tracked || err != nil && !errors.Is(err, exec.ErrNotFound) {
			return err
		}
	}
	w.stores[name] = true
	return w.copy(&repository{private: dir, common: dir}, name, prefix)
}

func (w *walk) copy(repo *repository, name, prefix string) error {
	if w.confined && hasAll(repo.common, "objects/info/alternates") {
		return invalid("%s borrows another repository's objects: seed from it by your own choice, or from a clone of it", repo.common)
	}
	if w.selective {
		return w.copyChecked(repo, name, prefix)
	}
	return repo.copy(w.ctx, name, nil, w.visit)
}

// leave ends the repositories that name is not in. For "" that is all of them.
func (w *walk) leave(name string) {
	for n := len(w.rules) - 1; n >= 0 && (name == "" || !strings.HasPrefix(name, w.rules[n].prefix)); n-- {
		w.rules[n].close()
		w.rules = w.rules[:n]
	}
}

func (w *walk) keep(name string, _ bool) bool {
	w.leave(name)
	if w.err != nil || w.omitted(name) || w.stores[name] || w.stores[path.Dir(name)] {
		return false
	}
	if w.includeIgnored || len(w.rules) == 0 {
		return true
	}
	r := w.rules[len(w.rules)-1]
	ignored, err := r.ignores(name[len(r.prefix):])
	if err != nil {
		w.err = fmt.Errorf("find what git ignores in %s: %w", r.dir, err)
	}
	return err == nil && !ignored
}

func realPath(name string) (string, error) {
	name, err := filepath.Abs(name)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(name)
}
