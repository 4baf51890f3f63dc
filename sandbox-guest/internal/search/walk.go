//go:build linux

// Package search finds paths and lines below a directory.
package search

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox-guest/internal/ignore"
	"github.com/sandseam/sandseam/sandbox/driver"
)

// maxResult bounds the bytes of a result.
const maxResult = 16 << 20

// An entry is a path below the root, or the failure to read one.
type entry struct {
	path string
	kind uint8 // a unix.DT_ value
	err  error
}

// A walker yields the paths below a directory in byte order, so that a search
// can stop at its limit. It holds one descriptor however deep it goes.
type walker struct {
	root      string // has no symlinks, and ends in a slash
	fd        int
	gitIgnore bool
	filter    globs
	todo      []step // the next one is last
	buf       []byte
}

// A step yields an entry or, if its path ends in a slash, lists a directory.
// The two are apart because "a.txt" sorts between "a" and "a/b".
type step struct {
	entry
	rules *ignore.Rules
}

func newWalker(ctx context.Context, root string, filter globs, gitIgnore bool) (*walker, error) {
	resolved, err := filepath.EvalSymlinks(root)
	if err != nil {
		return nil, err
	}
	fd, err := open(unix.AT_FDCWD, resolved, unix.O_DIRECTORY)
	if errors.Is(err, unix.ENOTDIR) {
		return nil, driver.Errorf(fs.ErrInvalid, "%s: %w", root, err)
	} else if err != nil {
		return nil, &fs.PathError{Op: "open", Path: root, Err: err}
	}
	w := &walker{
		root: strings.TrimSuffix(resolved, "/") + "/", fd: fd,
		gitIgnore: gitIgnore, filter: filter, buf: make([]byte, 32<<10),
	}
	var rules *ignore.Rules
	if gitIgnore {
		rules = ignore.Above(w.root)
	}
	if err := w.list(ctx, "", rules); err != nil {
		w.close()
		return nil, &fs.PathError{Op: "read", Path: root, Err: err}
	}
	return w, nil
}

func (w *walker) close() { unix.Close(w.fd) }

// next returns false at the end of the walk or of ctx.
func (w *walker) next(ctx context.Context) (entry, bool) {
	for len(w.todo) > 0 && ctx.Err() == nil {
		s := w.todo[len(w.todo)-1]
		w.todo = w.todo[:len(w.todo)-1]
		if dir, isListing := strings.CutSuffix(s.path, "/"); isListing {
			if err := w.list(ctx, s.path, s.rules); err != nil && !vanished(err) {
				return entry{path: dir, err: err}, true
			}
		} else if s.err != nil || w.filter.match(s.path, s.kind == unix.DT_DIR) {
			return s.entry, true
		}
	}
	return entry{}, false
}

// list adds the steps for what dir holds.
func (w *walker) list(ctx context.Context, dir string, rules *ignore.Rules) error {
	entries, err := w.readDir(dir)
	if err != nil {
		return err
	}
	first := len(w.todo)
	if w.gitIgnore && slices.ContainsFunc(entries, func(e entry) bool {
		return e.path[len(dir):] == ignore.File || e.path[len(dir):] == ignore.GitDir
	}) {
		rules, err = rules.Enter(w.root + dir)
		if failed, ok := errors.AsType[*fs.PathError](err); ok {
			w.todo = append(w.todo, step{path: strings.TrimPrefix(failed.Path, w.root), err: failed.Err})
		}
	}
	for _, e := range entries {
		if err := ctx.Err(); err != nil {
			return err
		}
		isDir := e.kind == unix.DT_DIR
		if w.gitIgnore && e.path[len(dir):] == ignore.GitDir || rules != nil && rules.Ignored(w.root+e.path, isDir) {
			continue
		}
		w.todo = append(w.todo, step{entry: e})
		if isDir && w.filter.matchBelow(e.path) {
			w.todo = append(w.todo, step{entry{path: e.path + "/"}, rules})
		}
	}
	slices.SortFunc(w.todo[first:], func(a, b step) int { return strings.Compare(b.path, a.path) })
	return nil
}

func (w *walker) readDir(dir string) (entries []entry, err error) {
	fd, err := open(w.fd, filepath.Clean(dir), unix.O_DIRECTORY|unix.O_NOFOLLOW)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	for {
		n, err := retry(func() (int, error) { return unix.Getdents(fd, w.buf) })
		if n <= 0 {
			return entries, err
		}
		for rest := w.buf[:n]; len(rest) > 0; {
			var d unix.Dirent
			size := binary.NativeEndian.Uint16(rest[unsafe.Offsetof(d.Reclen):])
			name, _, _ := bytes.Cut(rest[unsafe.Offsetof(d.Name):size], []byte{0})
			e := entry{path: dir + string(name), kind: rest[unsafe.Offsetof(d.Type)]}
			if rest = rest[size:]; string(name) == "." || string(name) == ".." {
				continue
			}
			if e.kind == unix.DT_UNKNOWN {
				var st unix.Stat_t
				e.err = unix.Fstatat(fd, string(name), &st, unix.AT_SYMLINK_NOFOLLOW)
				e.kind = uint8(st.Mode & unix.S_IFMT >> 12)
			}
			if !vanished(e.err) {
				entries = append(entries, e)
			}
		}
	}
}

// open never waits, even if a FIFO has taken the place of a file.
func open(dir int, path string, flags int) (int, error) {
	flags |= unix.O_RDONLY | unix.O_CLOEXEC | unix.O_NONBLOCK | unix.O_NOCTTY
	return retry(func() (int, error) { return unix.Openat(dir, path, flags, 0) })
}

func retry(call func() (int, error)) (int, error) {
	for {
		if n, err := call(); !errors.Is(err, unix.EINTR) {
			return n, err
		}
	}
}

// vanished reports whether a path was removed or replaced after it was listed.
func vanished(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}
