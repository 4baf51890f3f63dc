package tree

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
)

const changed = "changed while it was being read: try again when nothing writes to it"

// Dir reads what is below root: parents first, sorted by name, and without
// following symlinks. It leaves out sockets, FIFOs and devices, and whatever
// keep refuses, with all below it. A nil keep takes everything.
func Dir(root *os.Root, keep func(name string, isDir bool) bool) Source {
	return func(visit Visitor) error {
		w := walker{keep: keep, visit: visit, linked: map[fileID]string{}}
		defer w.old.release()
		return w.dir(root, "")
	}
}

type fileID struct{ dev, ino uint64 }

type walker struct {
	keep   func(name string, isDir bool) bool
	visit  Visitor
	linked map[fileID]string // the first name of each file that has several
	body   sized
	old    oldFile
}

func (w *walker) dir(dir *os.Root, name string) error {
	list, err := readDir(dir)
	if err != nil {
		return named("read", name, err)
	}
	slices.SortFunc(list, func(a, b fs.FileInfo) int { return strings.Compare(a.Name(), b.Name()) })
	for _, info := range list {
		e := Entry{Name: join(name, info.Name()), Mode: info.Mode(), ModTime: info.ModTime()}
		// An Extract under way may be writing this very tree there.
		if info.IsDir() && strings.HasPrefix(info.Name(), StagingPrefix) {
			continue
		}
		if w.keep != nil && !w.keep(e.Name, info.IsDir()) {
			continue
		}
		if err := checkName(e.Name); err != nil {
			return err
		}
		switch e.Mode.Type() {
		case fs.ModeDir:
			err = w.subdir(dir, info.Name(), e)
		case fs.ModeSymlink:
			if e.Link, err = dir.Readlink(info.Name()); err == nil {
				err = w.visit(e, empty{})
			} else {
				err = unlessGone(e.Name, err)
			}
		case 0:
			err = w.file(dir, info, e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *walker) subdir(dir *os.Root, base string, e Entry) error {
	sub, err := openDir(dir, base)
	if err != nil {
		return unlessGone(e.Name, err)
	}
	defer sub.Close()
	if err := w.visit(e, empty{}); err != nil {
		return err
	}
	return w.dir(sub, e.Name)
}

func (w *walker) file(dir *os.Root, listed fs.FileInfo, e Entry) error {
	if w.old.openUnchanged(dir, listed) {
		defer w.old.Close()
		return w.content(&w.old, listed, e)
	}
	// The name may be a FIFO's or a symlink's by now.
	f, err := dir.OpenFile(listed.Name(), os.O_RDONLY|nonblock, 0)
	if err != nil {
		return unlessGone(e.Name, err)
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return named("read", e.Name, err)
	}
	if !info.Mode().IsRegular() || !os.SameFile(info, listed) && !isAt(dir, listed.Name(), info) {
		return invalid("%q %s", e.Name, changed)
	}
	return w.content(f, info, e)
}

func (w *walker) content(f io.Reader, info fs.FileInfo, e Entry) error {
	e.Mode, e.ModTime = info.Mode(), info.ModTime()
	if id, links := identify(info); links > 1 {
		if e.Link = w.linked[id]; e.Link != "" {
			return w.visit(e, empty{})
		}
		w.linked[id] = e.Name
	}
	e.Size = info.Size()
	w.body = sized{r: f, name: e.Name, left: e.Size, wrong: changed, regular: true}
	if err := w.visit(e, &w.body); err != nil || w.body.left > 0 && w.body.err == nil {
		return err
	}
	if _, err := w.body.Read(w.body.probe[:]); err != io.EOF { //nolint:errorlint // a wrapped EOF is a failure
		return err
	}
	return nil
}

// unlessGone forgives a file that was deleted since its directory was listed.
func unlessGone(name string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return named("read", name, err)
}

func readDir(dir *os.Root) ([]fs.FileInfo, error) {
	f, err := dir.OpenFile(".", os.O_RDONLY|nonblock, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Readdir(-1)
}

// openDir opens a directory's child, but not through a symlink, which
// [os.Root] alone would follow.
func openDir(dir *os.Root, base string) (*os.Root, error) {
	sub, err := dir.OpenRoot(base)
	if err != nil {
		return nil, err
	}
	info, err := sub.Stat(".")
	if err == nil && !isAt(dir, base, info) {
		err = invalid("it was replaced meanwhile")
	}
	if err != nil {
		sub.Close()
		return nil, err
	}
	return sub, nil
}

func isAt(dir *os.Root, base string, info fs.FileInfo) bool {
	now, err := dir.Lstat(base)
	return err == nil && os.SameFile(info, now)
}
