package seed

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// A part says how a file of a git directory is copied. Only known files are,
// since tools keep tokens there under names of their own.
type part uint8

const (
	omitted  part = iota
	verbatim      // data
	scrubbed      // text that may quote a URL
)

// classify also tells whether the work trees of a repository share the file.
func classify(name string) (p part, shared bool) {
	under := func(dirs ...string) bool {
		return slices.ContainsFunc(dirs, func(dir string) bool { return name == dir || strings.HasPrefix(name, dir+"/") })
	}
	top, _, _ := strings.Cut(name, "/")
	switch {
	case strings.HasSuffix(name, ".lock"), under("objects/info/alternates", "objects/info/http-alternates", "FETCH_HEAD"):
		return omitted, false
	case under("refs/bisect", "refs/worktree", "refs/rewritten", "info/sparse-checkout"):
		return verbatim, false
	case under("objects", "refs", "packed-refs", "shallow", "rr-cache", "lfs/objects", "info/exclude", "info/attributes", "info/grafts"),
		name == "info", name == "lfs", name == "logs":
		return verbatim, true
	case under("logs/refs"):
		return scrubbed, true
	case under("logs/HEAD", "MERGE_MSG", "SQUASH_MSG"):
		return scrubbed, false
	case under("HEAD", "index", "MERGE_MODE", "MERGE_RR", "MERGE_AUTOSTASH", "AUTO_MERGE", "rebase-merge", "rebase-apply", "sequencer"),
		strings.HasPrefix(top, "sharedindex."), strings.HasPrefix(top, "BISECT_"), strings.HasSuffix(top, "_HEAD"):
		return verbatim, false
	}
	return omitted, false
}

// copy visits the repository as one git directory that needs no other path.
// If only is not nil, it lists the objects to copy.
func (r *repository) copy(ctx context.Context, name string, only io.Reader, visit tree.Visitor) error {
	c := copier{repository: r, name: name, visit: visit, noObjects: only != nil}
	if r.work != "" {
		if err := visit(tree.Entry{Name: name, Mode: fs.ModeDir | 0o755, ModTime: time.Now()}, strings.NewReader("")); err != nil {
			return err
		}
	}
	linked := r.private != r.common
	err := c.dir(r.common, func(shared bool) bool { return shared || !linked })
	if err == nil && linked {
		err = c.dir(r.private, func(shared bool) bool { return !shared })
	}
	if err == nil {
		err = c.config()
	}
	if err == nil {
		err = c.branch()
	}
	if err == nil && hasAll(r.common, "reftable") {
		err = c.reftables()
	}
	if err == nil && (only != nil || hasAll(r.common, "objects/info/alternates")) {
		err = c.pack(ctx, only)
	}
	if err != nil {
		return fmt.Errorf("copy %s: %w", r.private, err)
	}
	return nil
}

type copier struct {
	*repository
	name  string
	visit tree.Visitor
	// noObjects leaves the objects to pack.
	noObjects bool
}

func (c copier) dir(dir string, want func(shared bool) bool) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return tree.Dir(root, func(name string, isDir bool) bool {
		p, shared := classify(name)
		// These hold files of both kinds.
		mixed := isDir && (name == "refs" || name == "logs" || name == "info")
		return p != omitted && (mixed || want(shared))
	})(func(e tree.Entry, content io.Reader) error {
		p, _ := classify(e.Name)
		switch {
		case e.Mode.Type() == fs.ModeSymlink && e.Name != "HEAD" && !strings.HasPrefix(e.Name, "info/"):
			return invalid("%s is a symlink: seed from a clone of this repository", e.Name)
		case c.noObjects && driver.Within("objects", e.Name):
			return nil // they are walked only for symlinks, which git would follow
		case e.Mode.IsRegular() && e.Link != "":
			e.Link = path.Join(c.name, e.Link)
		case e.Mode.IsRegular() && p == scrubbed:
			text, err := readAll(e.Name, content, e.Size)
			if err != nil {
				return err
			}
			text = scrub(text)
			e.Size, content = int64(len(text)), strings.NewReader(text)
		}
		e.Name = path.Join(c.name, e.Name)
		return c.visit(e, content)
	})
}

func (c copier) file(name, text string) error {
	e := tree.Entry{Name: path.Join(c.name, name), Mode: 0o644, ModTime: time.Now(), Size: int64(len(text))}
	return c.visit(e, strings.NewReader(text))
}

func (c copier) config() error {
	settings, err := c.settings()
	if err != nil {
		return err
	}
	// A work tree of a bare repository is not bare.
	settings = slices.DeleteFunc(settings, func(s setting) bool { return c.work != "" && s.section == "core" && s.key == "bare" })
	return c.file("config", formatConfig(settings))
}

// branch gives the current branch a file of its own. When a seed overwrites a
// repository, an old file would otherwise outrank the new packed-refs.
func (c copier) branch() error {
	head, _ := readText(filepath.Join(c.private, "HEAD"))
	ref, ok := strings.CutPrefix(strings.TrimSpace(head), "ref: ")
	if !ok || !strings.HasPrefix(ref, "refs/heads/") || path.Clean(ref) != ref || hasAll(c.common, ref) {
		return nil
	}
	packed, err := readText(filepath.Join(c.common, "packed-refs"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if before, _, found := strings.Cut(packed, " "+ref+"\n"); found {
		return c.file(ref, before[strings.LastIndexByte(before, '\n')+1:]+"\n")
	}
	return nil
}

// pack packs the objects that only lists, or else all that the repository uses.
// Copying its alternates whole would bring in other repositories' history.
func (c copier) pack(ctx context.Context, only io.Reader) error {
	tmp, err := os.MkdirTemp("", "sandseam-objects-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(tmp)
	// Git writes in its object directory, so it gets one that is not the user's.
	objects := filepath.Join(tmp, "objects")
	err = errors.Join(
		os.MkdirAll(filepath.Join(objects, "info"), 0o755),
		os.MkdirAll(filepath.Join(objects, "pack"), 0o755),
		os.WriteFile(filepath.Join(objects, "info", "alternates"), []byte(filepath.Join(c.common, "objects")+"\n"), 0o600),
	)
	if err != nil {
		return err
	}
	which, base := []string{"--all", "--reflog", "--indexed-objects", "--missing=allow-promisor"}, filepath.Join(objects, "pack", "pack")
	if only != nil {
		which = []string{"--window=0"} // it keeps the deltas that there are, and seeks no more
	}
	cmd := c.git(ctx, tmp, slices.Concat([]string{"pack-objects", "--quiet", "--non-empty", "--delta-base-offset"}, which, []string{base})...)
	cmd.Stdin, cmd.Env = only, append(cmd.Env, "GIT_OBJECT_DIRECTORY="+objects)
	packs, err := cmd.output()
	if err != nil {
		return fmt.Errorf("pack its objects: %w", err)
	}
	// The mark tells git that what a partial clone lacks is no damage.
	if marks, _ := fs.Glob(os.DirFS(c.common), "objects/pack/*.promisor"); only != nil && len(marks) > 0 {
		for id := range strings.FieldsSeq(packs) {
			if err := os.WriteFile(base+"-"+id+".promisor", nil, 0o600); err != nil {
				return err
			}
		}
	}
	c.noObjects = false
	return c.dir(tmp, func(bool) bool { return true })
}
