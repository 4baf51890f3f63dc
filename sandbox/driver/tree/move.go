package tree

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"time"
)

// A mover brings a staged tree into place, and takes it back if that fails.
type mover struct {
	root   *os.Root
	hidden string
	policy Policy

	moves []move
	// unlocked has the old modes of directories that were made writable.
	unlocked map[string]fs.FileMode
	undo     []func() error
	// stuck means that replaced files could not be put back, so hidden must stay.
	stuck bool
}

// A move is one rename: of a file, or of a whole directory that is new.
type move struct {
	name    string
	replace bool
}

func (m *mover) staged(name string) string { return m.hidden + "/new/" + name }

func (m *mover) commit(s *stage) error {
	m.unlocked = map[string]fs.FileMode{}
	dest := cursor{top: m.root}
	defer dest.close()
	defer s.close()
	err := m.plan(s, &dest, "")
	if err == nil {
		err = m.move()
	}
	if err == nil {
		err = m.finish(s, &dest)
	}
	if err == nil {
		return nil
	}
	for _, undo := range slices.Backward(m.undo) {
		if failed := undo(); failed != nil && !m.stuck {
			m.stuck = true
			err = fmt.Errorf("%w; undoing failed too (%w), and any replaced files are in %s", err, failed, m.hidden)
		}
	}
	return err
}

// plan compares a staged directory with the one that it merges into.
func (m *mover) plan(s *stage, dest *cursor, parent string) error {
	from, err := s.open(parent)
	if err != nil {
		return err
	}
	names, err := readNames(from)
	if err != nil {
		return named("read", parent, err)
	}
	slices.Sort(names)
	for _, base := range names {
		name := join(parent, base)
		dir, err := dest.open(parent)
		if err != nil {
			return err
		}
		old, err := dir.Lstat(base)
		if errors.Is(err, fs.ErrNotExist) {
			m.moves = append(m.moves, move{name: name})
			continue
		} else if err != nil {
			return named("stat", name, err)
		}
		d := s.dirs[name]
		if err := m.conflict(dir, name, old, d != nil); err != nil {
			return err
		}
		if d == nil {
			m.moves = append(m.moves, move{name: name, replace: true})
			continue
		}
		d.merged = true
		// If it is another's, a move into it will say so.
		if mode := old.Mode(); mode&0o700 != 0o700 && dir.Chmod(base, mode|0o700) == nil {
			m.unlocked[name] = mode
			m.undo = append(m.undo, func() error { return m.root.Chmod(name, mode) })
		}
		if err := m.plan(s, dest, name); err != nil {
			return err
		}
	}
	return nil
}

func (m *mover) conflict(dir *os.Root, name string, old fs.FileInfo, isDir bool) error {
	mount, err := isMount(dir, old)
	switch {
	case err != nil:
		return named("stat", name, err)
	case mount:
		return exists("%q is a mount point: leave it out of the tree, or mount elsewhere", name)
	case isDir && old.Mode().Type() == fs.ModeSymlink:
		return exists("%q is a symlink, and a directory neither follows nor replaces one: remove it first", name)
	case isDir && !old.IsDir():
		return exists("%q is a file, and a directory does not replace one: remove it first", name)
	case !isDir && old.IsDir():
		return exists("%q is a directory, and a file does not replace one: remove it first", name)
	case !isDir && m.policy != Replace:
		return exists("%q already exists", name)
	}
	return nil
}

func (m *mover) move() error {
	for i, mv := range m.moves {
		if mv.replace {
			if err := m.rename(mv.name, m.hidden+"/"+strconv.Itoa(i)); err != nil {
				return named("replace", mv.name, err)
			}
		}
		if err := m.rename(m.staged(mv.name), mv.name); err != nil {
			return named("create", mv.name, err)
		}
	}
	return nil
}

func (m *mover) rename(from, to string) error {
	err := m.root.Rename(from, to)
	if err == nil {
		m.undo = append(m.undo, func() error { return m.root.Rename(to, from) })
	}
	return err
}

// finish gives directories their modes and times, children first. It comes
// after the moves, since a read-only directory cannot be moved.
func (m *mover) finish(s *stage, dest *cursor) error {
	for _, d := range slices.Backward(s.order) {
		mode, modTime := d.mode, d.modTime
		if d.merged && (!d.listed || m.policy == NoReplace) {
			old, unlocked := m.unlocked[d.name]
			if !unlocked {
				continue
			}
			mode, modTime = old, time.Time{}
		}
		parent, base := split(d.name)
		dir, err := dest.open(parent)
		if err != nil {
			return err
		}
		err = errors.Join(dir.Chtimes(base, time.Time{}, modTime), dir.Chmod(base, mode))
		// Another's directory keeps its mode, though we may write in it.
		if err != nil && (!d.merged || !errors.Is(err, fs.ErrPermission)) {
			return named("chmod", d.name, err)
		}
		if !d.merged && mode&0o700 != 0o700 {
			m.undo = append(m.undo, func() error { return m.root.Chmod(d.name, 0o700) })
		}
	}
	return nil
}
