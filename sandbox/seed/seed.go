// Package seed fills a sandbox's workspace from a directory, a tar archive,
// single files or a git repository.
//
// A seed is all or nothing, writes only in the workspace, and replaces no file
// unless asked. Git runs on the host, so the sandbox needs neither git nor a
// network, and credentials stay outside it.
package seed

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// Limits bound a seed's entries and bytes.
type Limits = tree.Limits

// Options are those that every kind of seed has.
type Options struct {
	// Into is a directory of the workspace, made if missing. Empty means the
	// workspace itself.
	Into string
	// Overwrite merges the seed into a directory that has files, and replaces
	// those with the same names.
	Overwrite bool
	// Omit picks names to leave out of a directory, an archive or a clone. It must
	// also pick what is below them. A repository that has recorded such a name, or
	// that cannot be checked for one, comes without its git directory.
	Omit func(name string) bool
	// Warn hears of each git directory that is left out so, and why.
	Warn func(text string)
	// Limits can lower [tree.DefaultLimits].
	Limits Limits
	// Progress hears of each step, and of the bytes copied so far. Calls do
	// not overlap.
	Progress func(sandbox.Progress)
	// Through wraps the tree on its way into the sandbox, so that a baseline can
	// be kept without reading the files back.
	Through func(tree.Source) tree.Source
}

// Tar unpacks a tar or tar.gz stream, as [tree.Tar] reads it.
func Tar(ctx context.Context, sb *sandbox.Sandbox, r io.Reader, opts Options) error {
	return opts.seed(ctx, sb, "an archive", func(t target) error { return t.write(ctx, omit(tree.Tar(r), t.omission())) })
}

// A File is a regular file, a directory or a symlink.
type File struct {
	Data []byte
	// Mode has [fs.ModeDir] for a directory. No permissions means 0644, or 0755
	// for a directory.
	Mode fs.FileMode
	// Link makes a symlink with this text.
	Link string
}

// Files writes files by their relative, slash-separated names. Unlike the other
// seeds it adds to a directory that has files, but it too replaces none without
// Overwrite.
func Files(ctx context.Context, sb *sandbox.Sandbox, files map[string]File, opts Options) error {
	return opts.seed(ctx, sb, "files", func(t target) error {
		t.policy = max(t.policy, tree.NoReplace)
		return t.write(ctx, func(visit tree.Visitor) error {
			now, seen := time.Now(), map[string]bool{}
			for _, name := range slices.Sorted(maps.Keys(files)) {
				e, err := files[name].entry(name, now)
				if err != nil {
					return err
				}
				if seen[e.Name] {
					return invalid("%q is given twice", e.Name)
				}
				seen[e.Name] = true
				if err := visit(e, bytes.NewReader(files[name].Data)); err != nil {
					return err
				}
			}
			return nil
		})
	})
}

func (f File) entry(name string, now time.Time) (tree.Entry, error) {
	e := tree.Entry{Name: path.Clean(name), Mode: f.Mode, ModTime: now, Size: int64(len(f.Data)), Link: f.Link}
	perm := fs.FileMode(0o644)
	if f.Link != "" {
		e.Mode, perm = e.Mode|fs.ModeSymlink, 0o777
	} else if f.Mode.IsDir() {
		perm = 0o755
	}
	if e.Mode.Perm() == 0 {
		e.Mode |= perm
	}
	if !e.Mode.IsRegular() && e.Size > 0 {
		return e, invalid("%q has Data, but is not a regular file", name)
	}
	return e, nil
}

// A target is where a seed goes, under checked options.
type target struct {
	Options
	sb     *sandbox.Sandbox
	dir    string // relative to the workspace
	policy tree.Policy
}

func (o Options) seed(ctx context.Context, sb *sandbox.Sandbox, from string, fill func(target) error) error {
	t := target{Options: o, sb: sb}
	if o.Overwrite {
		t.policy = tree.Replace
	}
	err := t.check(ctx)
	if err == nil {
		err = fill(t)
	}
	if err != nil {
		return fmt.Errorf("seed from %s: %w", from, err)
	}
	return nil
}

func (t *target) check(ctx context.Context) error {
	if l, most := t.Limits, tree.DefaultLimits; l.Entries < 0 || l.Bytes < 0 || l.Entries > most.Entries || l.Bytes > most.Bytes {
		return invalid("limits can be at most %d entries and %d bytes, and not negative", most.Entries, most.Bytes)
	}
	workspace := t.sb.Workspace()
	abs := driver.Abs(workspace, t.Into)
	if !driver.Within(workspace, abs) {
		return invalid("%q is outside the workspace %s", t.Into, workspace)
	}
	t.dir = cmp.Or(strings.TrimPrefix(abs[len(workspace):], "/"), ".")
	for dir := t.dir; dir != "."; dir = path.Dir(dir) {
		info, err := t.sb.Lstat(ctx, dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if info.Mode.Type() == fs.ModeSymlink {
			return invalid("%q is a symlink, which could lead out of the workspace: name the directory itself", dir)
		}
	}
	return nil
}

func (t target) write(ctx context.Context, src tree.Source) error {
	if t.Limits != (Limits{}) {
		src = tree.Check(src, t.Limits)
	}
	if t.Progress != nil {
		src = metered(src, t.Progress)
	}
	if t.Through != nil {
		src = t.Through(src)
	}
	return t.sb.WriteTree(ctx, t.dir, src, t.policy)
}

// An omission is what a seed leaves out.
type omission struct {
	// omitted tells which of the seed's own names are masked, or picked by Omit.
	omitted func(name string) bool
	// selective is whether any can be.
	selective bool
	warn      func(string)
}

func (o omission) leftOut(gitDir string, why error) {
	if o.warn != nil {
		o.warn(fmt.Sprintf("%s is left out: %v", gitDir, why))
	}
}

func (t target) omission() omission {
	masks := map[string]bool{}
	dir := strings.TrimSuffix(driver.Abs(t.sb.Workspace(), t.dir), "/") + "/"
	for _, m := range t.sb.Info().Mounts {
		if name, ok := strings.CutPrefix(m.Target, dir); ok && m.Kind == sandbox.MountMask {
			masks[name] = true
		}
	}
	return t.omitting(masks)
}

func (o Options) omitting(masks map[string]bool) omission {
	omitted := func(name string) bool { return masks[name] || o.Omit != nil && o.Omit(name) }
	return omission{omitted, len(masks) > 0 || o.Omit != nil, o.Warn}
}

// omit also leaves out later hard links to what it leaves out.
func omit(src tree.Source, o omission) tree.Source {
	if !o.selective {
		return src
	}
	told := map[string]bool{}
	picks := func(name string) bool {
		prefix, _, inGit := strings.Cut("/"+name+"/", "/.git/")
		if dir := (prefix + "/.git")[1:]; inGit && !told[dir] && !o.omitted(dir) {
			told[dir] = true
			o.leftOut(dir, errors.New("the history in an archive cannot be checked for hidden paths"))
		}
		return inGit || o.omitted(name)
	}
	return func(visit tree.Visitor) error {
		aliases := map[string]bool{}
		return src(func(e tree.Entry, content io.Reader) error {
			if picks(e.Name) {
				return nil
			}
			if e.Mode.IsRegular() && e.Link != "" && (aliases[e.Link] || picks(e.Link)) {
				aliases[e.Name] = true
				return nil
			}
			delete(aliases, e.Name)
			return visit(e, content)
		})
	}
}

func (t target) step(name string) {
	if t.Progress != nil {
		t.Progress(sandbox.Progress{Step: name})
	}
}

// metered reports the bytes read from src, at the start, the end, and about ten
// times a second between.
func metered(src tree.Source, report func(sandbox.Progress)) tree.Source {
	return func(visit tree.Visitor) error {
		m := meter{report: report, state: sandbox.Progress{Step: "copy files"}}
		m.add(0)
		err := src(func(e tree.Entry, content io.Reader) error {
			m.content = content
			return visit(e, &m)
		})
		if err == nil {
			m.state.Total = m.state.Done
			report(m.state)
		}
		return err
	}
}

type meter struct {
	content io.Reader
	report  func(sandbox.Progress)
	state   sandbox.Progress
	last    time.Time
}

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.content.Read(p)
	m.add(n)
	return n, err
}

func (m *meter) add(n int) {
	m.state.Done += int64(n)
	if time.Since(m.last) >= 100*time.Millisecond {
		m.report(m.state)
		m.last = time.Now()
	}
}

func invalid(format string, args ...any) error {
	return driver.Errorf(fs.ErrInvalid, format, args...)
}
