//go:build linux

package watch

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox/driver"
)

const dirMask = arrivals | departures | unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_MOVE_SELF

// A node is a name below the root.
type node struct {
	parent   *node
	name     string
	children map[string]*node // nil unless it is a directory
	wd       int              // 0 unless it is watched
	// since is the last event that belongs to where the directory was before.
	since uint64
	// denied is whether the user may not read it.
	denied bool
}

func (n *node) isDir() bool { return n.children != nil }

func (n *node) path() string {
	if n.parent == nil || n.parent.parent == nil {
		return n.name
	}
	return n.parent.path() + "/" + n.name
}

// add records a name in dir and all below it.
func (w *watcher) add(ctx context.Context, dir *node, name string, isDir, report bool) error {
	n := &node{parent: dir, name: name}
	if strings.HasPrefix(name, temporaryPrefix) || w.rules != nil && w.rules.Ignored(n.path(), isDir) {
		return nil
	}
	if dir.children[name] = n; isDir {
		n.children = map[string]*node{}
	}
	// A directory is watched before it is reported, so that what the reader
	// then does in it is seen as it happens.
	entries, err := w.open(ctx, n)
	if err == nil && report {
		err = w.emit(driver.EventCreate, n)
	}
	if err != nil {
		return err
	}
	return w.addAll(ctx, n, entries, report)
}

// cover watches n, which is already recorded, and adds what is in it.
func (w *watcher) cover(ctx context.Context, n *node, report bool) error {
	entries, err := w.open(ctx, n)
	if err != nil {
		return err
	}
	return w.addAll(ctx, n, entries, report)
}

func (w *watcher) addAll(ctx context.Context, dir *node, entries []fs.DirEntry, report bool) error {
	for _, e := range entries {
		if err := w.add(ctx, dir, e.Name(), e.IsDir(), report); err != nil {
			return err
		}
	}
	return nil
}

// open starts to watch n if it is a directory, and returns those of its entries
// that no waiting event will account for.
func (w *watcher) open(ctx context.Context, n *node) ([]fs.DirEntry, error) {
	if err := ctx.Err(); err != nil || !n.isDir() || n.wd != 0 {
		return nil, err
	}
	entries, err := w.watchAndList(n)
	w.queue.readAhead()
	denied := errors.Is(err, fs.ErrPermission)
	switch gone := errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR); {
	case err != nil && (n == w.top || !denied && !gone):
		return nil, err
	case err != nil || w.outdated(n):
		// The path may lead to a later directory. Its own event is on the way.
		w.unwatch(n)
		n.denied, w.denied = denied, w.denied || denied
		return nil, nil
	}
	return slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return w.waiting(n, e.Name()) }), nil
}

func (w *watcher) watchAndList(n *node) (_ []fs.DirEntry, err error) {
	if n.wd, err = w.queue.add(path.Join(w.root, n.path()), dirMask); err != nil {
		return nil, err
	}
	if w.dirs[n.wd] = append(w.dirs[n.wd], n); len(w.dirs[n.wd]) > 1 {
		w.queue.readAhead()
		n.since = w.queue.serial
	}
	dir, err := w.openDir(n)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	entries, err := dir.ReadDir(-1)
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return entries, err
}

func (w *watcher) openDir(n *node) (*os.File, error) {
	// The dot asks for the right to enter, without which nothing below is reached.
	return os.Open(path.Join(w.root, n.path()) + "/.")
}

// waiting reports whether an event that is yet to be handled brings or takes a name.
func (w *watcher) waiting(dir *node, name string) bool {
	return w.queue.last[slot{dir.wd, name}] > dir.since
}

// outdated reports whether n's path has changed hands since the event in hand.
func (w *watcher) outdated(n *node) bool {
	return n.parent != nil && (w.waiting(n.parent, n.name) || w.outdated(n.parent))
}

// remove reports and forgets n and all below it, from the inside out.
func (w *watcher) remove(n *node) error {
	w.unwatch(n)
	for _, name := range slices.Sorted(maps.Keys(n.children)) {
		if err := w.remove(n.children[name]); err != nil {
			return err
		}
	}
	delete(n.parent.children, n.name)
	return w.emit(driver.EventRemove, n)
}

func (w *watcher) unwatch(n *node) {
	if n.wd == 0 {
		return
	}
	w.dirs[n.wd] = slices.DeleteFunc(w.dirs[n.wd], func(other *node) bool { return other == n })
	if len(w.dirs[n.wd]) == 0 {
		delete(w.dirs, n.wd)
		if _, isAbove := w.above[n.wd]; !isAbove {
			w.queue.remove(n.wd)
		}
	}
	n.wd = 0
}
