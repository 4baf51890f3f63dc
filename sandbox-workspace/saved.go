package workspace

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

const (
	// savedItem is the persisted file or directory itself, within its store.
	savedItem = "current"
	// maxStateFile bounds what is held in memory.
	maxStateFile = 256 << 20
)

// saved is this machine's copy of one persisted path, while it is locked.
type saved struct {
	w    *Workspace
	root *os.Root
	// top is the path in the sandbox.
	top string
}

func (w *Workspace) withSaved(ctx context.Context, p Persist, fn func(saved) error) error {
	scope := w.scope
	if p.User {
		scope = "user"
	}
	if m := w.mountAt(w.abs(p.Path)); m.Kind != "" && m.Kind != sandbox.MountTmpfs {
		return invalid("it lies in the mount at %s: mount only the paths beside it", m.Target)
	}
	name := "agent-1/" + scope + "/" + digest(path.Clean(p.Path))
	dir, err := w.store.path(name)
	if err != nil {
		return err
	}
	unlock, err := w.store.lock(ctx, name)
	if err != nil {
		return err
	}
	defer unlock()
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return fn(saved{w, root, w.abs(p.Path)})
}

// entries visits the copy under the sandbox's own absolute names.
func (s saved) entries(visit tree.Visitor) error {
	current := func(name string, _ bool) bool { return driver.Within(savedItem, name) }
	return tree.Dir(s.root, current)(func(e tree.Entry, content io.Reader) error {
		e.Name = s.top + e.Name[len(savedItem):]
		return visit(e, content)
	})
}

func (s saved) local(name string) string { return savedItem + name[len(s.top):] }

func (s saved) list() (listing, error) {
	files := listing{}
	return files, s.entries(func(e tree.Entry, _ io.Reader) error {
		if !e.Mode.IsDir() {
			files[e.Name] = sandbox.FileInfo{Size: e.Size, Mode: e.Mode, ModTime: e.ModTime, Link: e.Link}
		}
		return nil
	})
}

func (s saved) load(ctx context.Context) error {
	info, err := s.root.Lstat(savedItem)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	// The parent of a directory need not be writable.
	dir := s.top
	if !info.IsDir() {
		dir = path.Dir(dir)
	}
	return s.w.WriteTree(ctx, dir, func(visit tree.Visitor) error {
		return s.entries(func(e tree.Entry, content io.Reader) error {
			if m := s.w.mountAt(e.Name); e.Name == dir || m.Kind != "" && driver.Within(dir, m.Target) && m.Target != dir {
				return nil
			}
			e.Name = strings.TrimPrefix(e.Name[len(dir):], "/")
			return visit(e, content)
		})
	}, tree.Replace)
}

// save copies those names from the sandbox, or deletes them if now lacks them.
// Whatever is not as in known was saved by another run, and is not lost.
func (s saved) save(ctx context.Context, names []string, now, known listing) (replaced []string, err error) {
	stored, err := s.list()
	if err != nil {
		return nil, err
	}
	var written []string
	aside := "replaced-" + time.Now().UTC().Format("20060102T150405.000000000")
	for _, name := range names {
		_, is := now[name]
		_, there := stored[name]
		other := there && stored.changed(name, known)
		switch {
		case is && other:
			to := aside + "/" + path.Base(s.top) + name[len(s.top):]
			if err := cmp.Or(s.root.MkdirAll(path.Dir(to), 0o700), s.root.Link(s.local(name), to)); err != nil {
				return replaced, err
			}
			replaced = append(replaced, filepath.Join(s.root.Name(), to))
		case !is && there && !other:
			if err := s.remove(s.local(name)); err != nil {
				return replaced, err
			}
		}
		if is {
			written = append(written, name)
		}
		stored.copy(name, now)
	}
	var size int64
	for _, info := range stored {
		if size += max(0, min(info.Size, MaxStateBytes+1)); size > MaxStateBytes || len(stored) > MaxStateFiles {
			return replaced, driver.Errorf(sandbox.ErrNoCapacity, "it holds more than %d GiB or %d files: persist less, or use a cache", MaxStateBytes>>30, MaxStateFiles)
		}
	}
	if err := tree.Extract(s.root, s.read(ctx, written, now), tree.Replace); err != nil {
		return replaced, err
	}
	stored, err = s.list()
	for _, name := range names {
		known.copy(name, stored)
	}
	return replaced, err
}

// remove takes the directories that it empties too, since a file may take their place.
func (s saved) remove(name string) error {
	err := s.root.Remove(name)
	for dir := path.Dir(name); err == nil && dir != "." && s.root.Remove(dir) == nil; {
		dir = path.Dir(dir)
	}
	return err
}

func (s saved) read(ctx context.Context, names []string, now listing) tree.Source {
	return func(visit tree.Visitor) error {
		var content bytes.Buffer
		var total int64
		for _, name := range names {
			info := now[name]
			// This machine's user must be able to read it back.
			e := tree.Entry{Name: s.local(name), Mode: info.Mode | 0o400, ModTime: info.ModTime}
			if content.Reset(); !info.Mode.IsRegular() {
				e.Link = info.Link
			} else if err := s.w.ReadRange(ctx, name, 0, maxStateFile+1, &content); errors.Is(err, fs.ErrNotExist) {
				continue
			} else if err != nil {
				return err
			}
			e.Size = int64(content.Len())
			if total += e.Size; e.Size > maxStateFile || total > MaxStateBytes {
				return driver.Errorf(sandbox.ErrNoCapacity, "%s is too large: the most is %d MiB a file", name, maxStateFile>>20)
			}
			if err := visit(e, &content); err != nil {
				return err
			}
		}
		return nil
	}
}
