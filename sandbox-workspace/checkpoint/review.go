package checkpoint

import (
	"bufio"
	"context"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox-workspace/internal/objects"
	"github.com/sandseam/sandseam/sandbox-workspace/internal/patch"
	"github.com/sandseam/sandseam/sandbox/driver"
)

// Op is what happened to a path.
type Op string

// The kinds of change. A rename is one of each of the first two.
const (
	Added    Op = "added"
	Deleted  Op = "deleted"
	Modified Op = "modified"
)

// A Change is a file, a symlink or an empty directory that differs from the
// baseline. As in git, of a file's mode only whether it is executable counts.
type Change struct {
	// Path is relative to the workspace, and is the sandbox's text: show String instead.
	Path  string `json:"path"`
	Op    Op     `json:"op"`
	IsDir bool   `json:"isDir,omitempty"`

	was, now *node
}

// String returns printable text such as "M src/main.go". It says where a symlink leads.
func (c Change) String() string {
	name := c.Path
	if c.IsDir {
		name += "/"
	}
	text := strings.ToUpper(string(c.Op[:1])) + " " + patch.Quote(name)
	if c.now != nil && c.now.isLink() {
		text += " -> " + patch.Quote(c.now.link)
	}
	return text
}

// A Review is the changes that a workspace had at one moment: what is applied is
// what was shown, whatever the sandbox has done since. It leaves out .git, mounts,
// hidden paths, and new files that git ignores. It is for one goroutine at a time.
type Review struct {
	session *session
	base    *baseline
	root    objects.Hash
	changes []Change
	missed  []Omission
	// advance changes the stored baseline, for a caller that has key alone.
	key     string
	advance func(move func(*baseline) error) error
}

func errUntracked(what string) error {
	return driver.Errorf(fs.ErrNotExist, "%s has no baseline on this machine, so its changes are unknown: it was made elsewhere, or without tracking", what)
}

// Review compares a sandbox with its baseline. Close the review when done.
func (s *Store) Review(ctx context.Context, sb *sandbox.Sandbox) (*Review, error) {
	return s.review(ctx, "review "+sb.Name(), instance(sb.Info()), func(s *session, r *Review) (*record, error) {
		r.advance = func(move func(*baseline) error) error {
			b, err := s.baseline(sb.Info())
			if b == nil {
				return err
			}
			if err := move(b); err != nil {
				return err
			}
			return s.setBaseline(sb.Info(), b)
		}
		now, _, err := s.reviewable(ctx, sb, nil)
		return now, err
	})
}

// ReviewCheckpoint compares a checkpoint with the baseline that its sandbox had. The sandbox may be gone.
func (s *Store) ReviewCheckpoint(ctx context.Context, id string) (*Review, error) {
	return s.review(ctx, "review", digest(id), func(s *session, r *Review) (*record, error) {
		r.advance = func(move func(*baseline) error) error {
			return s.update(id, func(stored *record) error { return move(stored.Baseline) })
		}
		stored, err := s.record(id)
		if err == nil && stored.Baseline == nil {
			err = errUntracked("checkpoint " + id)
		}
		return stored, err
	})
}

func (s *Store) review(ctx context.Context, doing, key string, get func(*session, *Review) (*record, error)) (*Review, error) {
	session, err := s.begin(ctx)
	if err != nil {
		return nil, err
	}
	r := &Review{session: session, key: key}
	if err := session.alone(ctx, key, func() error {
		now, err := get(session, r)
		if err == nil {
			r.base, r.root, r.missed = now.Baseline, now.Root, now.missed()
			r.changes, err = session.changes(now)
		}
		return err
	}); err != nil {
		session.end()
		return nil, wrap(doing, err)
	}
	return r, nil
}

func executable(n *node) bool { return n.mode&0o100 != 0 }

func sameContent(a, b *node) bool {
	return a.mode.Type() == b.mode.Type() && a.File == b.File && a.link == b.link
}

func (s *session) changes(r *record) (list []Change, err error) {
	hidden := r.Baseline.hider()
	var step func(name string, was, now *node) error
	step = func(name string, was, now *node) error {
		if was.is(foreign) || now.is(foreign|skipped) || !was.held() && now.is(ignored) || hidden(name) {
			return nil
		}
		if was.held() && now.held() && !was.isDir() && !now.isDir() {
			if !sameContent(was, now) || was.isFile() && executable(was) != executable(now) {
				list = append(list, Change{Path: name, Op: Modified, was: was, now: now})
			}
			return nil
		}
		// A directory is a change only if it is empty: otherwise its files speak for it.
		both := was.isDir() && now.isDir()
		if was.held() && !both && was.below() == emptyDir {
			list = append(list, Change{Path: name, Op: Deleted, IsDir: was.isDir(), was: was})
		}
		err := s.compare(name+"/", was.below(), now.below(), step)
		if now.held() && !both && now.below() == emptyDir {
			list = append(list, Change{Path: name, Op: Added, IsDir: now.isDir(), now: now})
		}
		return err
	}
	err = s.compare("", r.Baseline.Root, r.Root, step)
	return list, err
}

// Close lets the store be collected again.
func (r *Review) Close() error {
	r.session.end()
	return nil
}

// Project returns the host's directory that the workspace was copied from, or "".
func (r *Review) Project() string { return string(r.base.Project) }

// Changes lists what changed, in the order of the tree.
func (r *Review) Changes() []Change { return slices.Clone(r.changes) }

// Missed lists the paths whose changes are unknown, as they are unreadable or too large.
func (r *Review) Missed() []Omission { return slices.Clone(r.missed) }

func (r *record) missed() []Omission {
	hidden := r.Baseline.hider()
	return slices.DeleteFunc(slices.Clone(r.Omitted), func(o Omission) bool { return !o.Missed() || hidden(o.Path) })
}

// Select narrows the review to those paths, and all below them. A path without a change is [fs.ErrNotExist].
func (r *Review) Select(paths ...string) error {
	if len(paths) == 0 {
		return nil
	}
	used := map[string]bool{}
	for _, name := range paths {
		used[clean(name)] = false
	}
	selected := slices.DeleteFunc(r.Changes(), func(c Change) bool {
		wanted := false
		for name := c.Path; ; name, _ = split(name) {
			if _, ok := used[name]; ok {
				used[name], wanted = true, true
			}
			if name == "" {
				return !wanted
			}
		}
	})
	for _, name := range paths {
		if name == "" || !used[clean(name)] && clean(name) != "" {
			return driver.Errorf(fs.ErrNotExist, "nothing changed at %q: name a path relative to the workspace", name)
		}
	}
	r.changes = selected
	return nil
}

// clean gives "" for the top.
func clean(name string) string {
	if name = driver.Abs("", name); name == "." {
		return ""
	}
	return name
}

// Style says who a patch is for.
type Style = patch.Style

const (
	// Exact is what git apply takes: every byte, and binary files too.
	Exact = patch.Exact
	// Plain is for reading. Control characters are spelt out, and binary files only named.
	Plain = patch.Plain
	// Color is Plain with colors for a terminal.
	Color = patch.Color
)

// Patch writes the changes in git's format, which cannot hold empty directories.
func (r *Review) Patch(w io.Writer, style Style) error {
	out := bufio.NewWriter(w)
	for _, c := range r.changes {
		if !c.IsDir {
			if err := r.file(c).Write(out, style); err != nil {
				return err
			}
		}
	}
	return out.Flush()
}

// Lines counts what one of the review's changes adds and removes. A binary file has no lines.
func (r *Review) Lines(c Change) (added, removed int, binary bool, err error) {
	if c.IsDir {
		return 0, 0, false, nil
	}
	return r.file(c).Count()
}

func (r *Review) file(c Change) patch.File {
	return patch.File{Name: c.Path, Old: r.session.version(c.was), New: r.session.version(c.now), SameContent: c.Op == Modified && sameContent(c.was, c.now)}
}

func gitMode(mode fs.FileMode) int {
	if mode&0o100 != 0 {
		return patch.Executable
	}
	return patch.Regular
}

func (s *session) version(n *node) patch.Version {
	switch {
	case n.isFile():
		return patch.Version{Mode: gitMode(n.mode), Size: n.Size, Open: func() io.Reader { return s.set.Content(n.File) }}
	case n.held() && n.isLink():
		return patch.Text(patch.Symlink, []byte(n.link))
	}
	return patch.Version{}
}
