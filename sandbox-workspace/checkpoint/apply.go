package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/sandseam/sandseam/sandbox-workspace/internal/patch"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// A ConflictError lists the paths that keep a review from being applied.
type ConflictError struct {
	Conflicts []Conflict
}

// A Conflict is a change that would cost the user something of their own.
type Conflict struct{ Path, Reason string }

func (e *ConflictError) Error() string {
	const most = 20
	var b strings.Builder
	b.WriteString("the project has changed too: apply the other paths by name, or merge the patch")
	for _, c := range e.Conflicts[:min(len(e.Conflicts), most)] {
		fmt.Fprintf(&b, "\n  %s: %s", patch.Quote(c.Path), c.Reason)
	}
	if len(e.Conflicts) > most {
		fmt.Fprintf(&b, "\n  and %d more", len(e.Conflicts)-most)
	}
	return b.String()
}

// staging is where new content waits in the project. Seeds pass over it.
const staging = tree.StagingPrefix + "apply"

// Apply makes the review's changes in dir, or with "" in its project. If the user
// has changed any of the same paths, it changes nothing and returns a [*ConflictError].
//
// Each file is replaced whole, and one that is as it should be is left alone,
// so after an interruption the same call finishes the job. Changes that were
// applied to the project leave the sandbox's later reviews.
func (r *Review) Apply(ctx context.Context, dir string) error {
	if dir = cmp.Or(dir, r.Project()); dir == "" {
		return driver.Errorf(fs.ErrInvalid, "apply: the workspace is no copy of a directory: name the one to change")
	}
	resolved, err := realPath(dir)
	if err != nil {
		return wrap("apply", err)
	}
	err = r.session.alone(ctx, digest(resolved), func() error { return r.apply(ctx, resolved) })
	if project, _ := realPath(r.Project()); err == nil && len(r.changes) > 0 && (r.Project() == "" || project == resolved) {
		// The files are in place, so the record of that is worth finishing.
		err = r.session.alone(context.WithoutCancel(ctx), r.key, func() error {
			return r.advance(func(b *baseline) (err error) {
				if b.Root, err = r.session.graft(b.Root, r.root, 0, r.changes); err != nil {
					return err
				}
				return r.session.set.Commit()
			})
		})
	}
	return wrap("apply to "+dir, err)
}

func realPath(name string) (string, error) {
	name, err := filepath.Abs(name)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(name)
}

// A task is a change that the project lacks, and what is at its path now.
type task struct {
	Change
	found fs.FileInfo
}

func (r *Review) apply(ctx context.Context, dir string) (err error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := tree.RemoveAll(root, staging); err != nil {
		return err
	}
	p := project{root}
	tasks, err := p.check(ctx, r.changes)
	if err != nil {
		return err
	}
	if err := root.Mkdir(staging, 0o700); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, tree.RemoveAll(root, staging)) }()
	if err := r.stage(ctx, root, tasks); err != nil {
		return err
	}
	// Staging took time, in which the user may have saved a file.
	for _, t := range tasks {
		if err := p.unchanged(t); err != nil && t.found != nil {
			return err
		}
	}
	for i, t := range tasks {
		if err := p.commit(t, staged(i)); err != nil {
			return fmt.Errorf("after %d of %d changes: %w", i, len(tasks), err)
		}
	}
	return r.prune(p)
}

func staged(i int) string { return staging + "/" + strconv.Itoa(i) }

// stage writes all new content to disk, so damage or a full disk stops the work before any file is touched.
func (r *Review) stage(ctx context.Context, root *os.Root, tasks []task) (err error) {
	var syncing errgroup.Group
	syncing.SetLimit(32) // together they share the journal's commits
	for i := 0; i < len(tasks) && err == nil; i++ {
		switch t := tasks[i]; {
		case t.now.isFile():
			var f *os.File
			if f, err = r.stageFile(root, staged(i), t); err == nil {
				syncing.Go(func() error { return cmp.Or(f.Sync(), f.Close()) })
			}
		case t.now != nil && t.now.isLink():
			err = root.Symlink(t.now.link, staged(i))
		}
		err = cmp.Or(err, ctx.Err())
	}
	return cmp.Or(err, syncing.Wait())
}

func (r *Review) stageFile(root *os.Root, name string, t task) (*os.File, error) {
	f, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, t.now.mode.Perm()&^0o002|0o600)
	if err != nil {
		return nil, err
	}
	_, err = io.Copy(f, r.session.set.Content(t.now.File))
	// A file that is replaced keeps the permissions that the user gave it.
	if err == nil && t.found != nil && t.found.Mode().IsRegular() && t.was.isFile() {
		mode := t.found.Mode().Perm()
		if executable(t.was) && !executable(t.now) {
			mode &^= 0o111
		} else if !executable(t.was) && executable(t.now) {
			mode |= mode&0o444>>2 | 0o100
		}
		err = f.Chmod(mode)
	}
	if err != nil {
		f.Close()
		return nil, fmt.Errorf("%q: %w", t.Path, err)
	}
	return f, nil
}

// prune removes the directories that the sandbox removed, unless the user has files there.
func (r *Review) prune(p project) error {
	next := r.session.finder(r.root)
	for _, c := range r.changes {
		for dir, _ := split(c.Path); dir != "" && c.Op == Deleted; dir, _ = split(dir) {
			n, err := next.find(dir)
			if err != nil {
				return err
			}
			if n != nil {
				break
			}
			if info, _, _ := p.lstat(dir); info != nil && (!info.IsDir() || p.Remove(dir) != nil) {
				break
			}
		}
	}
	return nil
}
