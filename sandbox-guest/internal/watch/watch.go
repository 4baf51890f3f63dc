//go:build linux

// Package watch reports the changes below a directory, with inotify.
package watch

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox-guest/internal/ignore"
	"github.com/sandseam/sandseam/sandbox/driver"
)

// temporaryPrefix starts the names that the guest writes under before it renames.
const temporaryPrefix = ".sandseam-"

var errOverflow = errors.New("events were lost")

// Watch calls fn with [driver.EventReady] and then with each change below root,
// until ctx ends, fn fails or root is gone.
func Watch(ctx context.Context, root string, req driver.WatchRequest, fn func(driver.Event) error) error {
	rules, err := (*ignore.Rules)(nil).With("", strings.Join(req.Ignore, "\n"))
	if err != nil {
		return driver.Errorf(fs.ErrInvalid, "Ignore has a %w", err)
	}
	if root, err = filepath.EvalSymlinks(root); err != nil {
		return err
	}
	if info, err := os.Stat(root); err == nil && !info.IsDir() {
		return driver.Errorf(fs.ErrInvalid, "%s: %w; watch the directory that holds it", root, unix.ENOTDIR)
	}
	// An overflow is announced only once the watch is whole again, so a scan
	// that it prompts misses nothing.
	for first := driver.EventReady; ; first = driver.EventOverflow {
		w := &watcher{root: root, rules: rules, fn: fn, dirs: map[int][]*node{}, above: map[int]string{}}
		if err := w.run(ctx, first); !errors.Is(err, errOverflow) {
			return err
		}
	}
}

// A watcher lasts until events are lost. It keeps the names below the root as
// it has reported them, which tells a new file from a replaced one and keeps a
// listing from repeating an event.
type watcher struct {
	root  string
	rules *ignore.Rules
	fn    func(driver.Event) error
	queue *queue
	top   *node
	// dirs has several nodes for a directory that is mounted twice, or that a
	// listing found in a new place before its departure was handled.
	dirs map[int][]*node
	// above has the name that leads to the root, for each watched ancestor.
	above map[int]string
	// denied is whether any node ever was.
	denied bool
}

func (w *watcher) run(ctx context.Context, first driver.EventOp) (err error) {
	if w.queue, err = newQueue(); err != nil {
		return err
	}
	defer w.queue.close()
	if err := w.watchAbove(); err != nil {
		return err
	}
	w.top = &node{children: map[string]*node{}}
	if err := w.cover(ctx, w.top, false); err != nil {
		return err
	}
	err = w.fn(driver.Event{Op: first})
	for err == nil {
		var e event
		if e, err = w.queue.next(ctx); err == nil {
			err = w.handle(ctx, e)
		}
	}
	return err
}

// watchAbove watches for the end of the root from outside: the root itself hears
// nothing of an ancestor's move, nor of its own removal while it is in use.
func (w *watcher) watchAbove() error {
	mask := uint32(unix.IN_MOVE_SELF | unix.IN_DELETE | unix.IN_MOVED_TO)
	for child := w.root; child != "/"; child, mask = path.Dir(child), unix.IN_MOVE_SELF {
		if wd, err := w.queue.add(path.Dir(child), mask); err == nil {
			w.above[wd] = path.Base(child)
		} else if !errors.Is(err, fs.ErrPermission) {
			return err
		}
	}
	return nil
}

func (w *watcher) handle(ctx context.Context, e event) error {
	toRoot, isAbove := w.above[e.wd]
	switch {
	case e.mask&(unix.IN_Q_OVERFLOW|unix.IN_UNMOUNT) != 0:
		return errOverflow
	case (isAbove || e.wd == w.top.wd) && e.mask&(unix.IN_MOVE_SELF|unix.IN_IGNORED) != 0,
		isAbove && e.name == toRoot && e.mask&(arrivals|departures) != 0:
		return driver.Errorf(fs.ErrNotExist, "%s was removed or moved", w.root)
	case e.name == "":
		return nil // the parent's watch reports it by name
	}
	for _, dir := range slices.Clone(w.dirs[e.wd]) {
		if dir.wd == e.wd && e.serial > dir.since {
			if err := w.change(ctx, dir, e); err != nil {
				return err
			}
		}
	}
	return nil
}

// change applies an event to the name in dir.
func (w *watcher) change(ctx context.Context, dir *node, e event) error {
	n, isDir := dir.children[e.name], e.mask&unix.IN_ISDIR != 0
	switch {
	case n == nil && e.mask&arrivals != 0:
		return w.add(ctx, dir, e.name, isDir, true)
	case n == nil, e.mask&unix.IN_CREATE != 0:
		return nil // ignored, gone before it was listed, or already reported
	case e.mask&unix.IN_MOVED_TO != 0:
		return w.replace(ctx, n, isDir)
	case e.mask&unix.IN_MOVED_FROM != 0 && w.exchanged(n):
		return w.cover(ctx, n, true)
	case e.mask&departures != 0:
		return w.remove(n)
	case e.mask&unix.IN_MODIFY != 0 && !n.isDir():
		return w.emit(driver.EventWrite, n)
	}
	if err := w.emit(driver.EventChmod, n); err != nil {
		return err
	}
	if w.denied && w.opened(n) {
		return errOverflow // what happened in there is unknown
	}
	return nil
}

// replace handles a rename onto a name that was taken.
func (w *watcher) replace(ctx context.Context, old *node, isDir bool) error {
	if !isDir && !old.isDir() {
		return w.emit(driver.EventWrite, old)
	}
	if err := w.remove(old); err != nil {
		return err
	}
	return w.add(ctx, old.parent, old.name, isDir, true)
}

// exchanged reports whether the departure in hand is that of what n replaced.
// The kernel reports an exchange of two names as it would a move there and back.
func (w *watcher) exchanged(n *node) bool {
	if _, err := os.Lstat(path.Join(w.root, n.path())); err != nil {
		return false
	}
	if w.queue.readAhead(); w.outdated(n) {
		return false
	}
	// A new name shows before its event is queued. Reading the directory waits
	// for the lock that covers both.
	if dir, err := w.openDir(n.parent); err == nil {
		_, _ = dir.Readdirnames(1)
		dir.Close()
	}
	w.queue.readAhead()
	return !w.outdated(n)
}

// opened reports whether a directory at or below n has stopped being denied.
func (w *watcher) opened(n *node) bool {
	if n.denied {
		dir, err := w.openDir(n)
		return err == nil && dir.Close() == nil
	}
	for _, child := range n.children {
		if w.opened(child) {
			return true
		}
	}
	return false
}

func (w *watcher) emit(op driver.EventOp, n *node) error {
	return w.fn(driver.Event{Op: op, Path: n.path(), IsDir: n.isDir()})
}
