package tree

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"
)

// Extract puts a tree below root, all or nothing. It checks src against
// [DefaultLimits], writes it to a hidden directory in root, and moves it into
// place once nothing is in the way.
//
// It writes through no symlink and into no other mount. Permissions, the sticky
// bit and the times of files and directories are kept; setuid and setgid are
// dropped. Of two entries with one name the later wins. A conflict with what is
// there matches [fs.ErrExist]. All the work is done on the calling goroutine.
func Extract(root *os.Root, src Source, policy Policy) (err error) {
	if policy > Replace {
		return invalid("unknown policy %d", policy)
	}
	if policy == RequireEmpty {
		if err := requireEmpty(root, ""); err != nil {
			return err
		}
	}
	hidden := hiddenName()
	if err := root.Mkdir(hidden, 0o700); err != nil {
		return named("write in", "", err)
	}
	m := mover{root: root, hidden: hidden, policy: policy}
	defer func() {
		if !m.stuck {
			err = errors.Join(err, RemoveAll(root, hidden))
		}
	}()
	if err := root.Mkdir(m.staged(""), 0o700); err != nil {
		return named("write in", "", err)
	}
	top, err := root.OpenRoot(m.staged(""))
	if err != nil {
		return named("write in", "", err)
	}
	defer top.Close()
	s := stage{top: top, dirs: map[string]*directory{}, buf: make([]byte, bufferSize), direct: map[fs.FileMode]bool{}}
	err = check(src, Limits{}, s.add)
	s.close()
	s.file.release()
	if err != nil {
		return err
	}
	return m.commit(&s)
}

// requireEmpty fails if there is anything below dir but directories and mounts.
func requireEmpty(dir *os.Root, name string) error {
	list, err := readDir(dir)
	if err != nil {
		return named("read", name, err)
	}
	for _, info := range list {
		child := join(name, info.Name())
		mount, err := isMount(dir, info)
		switch {
		case err != nil:
			return named("read", child, err)
		case mount, child == "lost+found" && info.IsDir():
			continue
		case !info.IsDir() || len(child) > maxPath:
			return exists("the directory already has files, such as %q: choose an empty one, or ask to overwrite", child)
		}
		sub, err := openDir(dir, info.Name())
		if err != nil {
			return named("read", child, err)
		}
		err = requireEmpty(sub, child)
		sub.Close()
		if err != nil {
			return err
		}
	}
	return nil
}

// A stage is a tree being written where nothing else is.
type stage struct {
	cursor
	dirs  map[string]*directory
	order []*directory // parents first
	buf   []byte
	file  newFile
	// direct has the modes that a file was seen to get when it was created,
	// whatever the umask or default ACL is. They need no chmod.
	direct map[fs.FileMode]bool
}

// A directory gets its mode and time last, when nothing more is written in it.
type directory struct {
	name    string
	mode    fs.FileMode
	modTime time.Time
	listed  bool // it has an entry of its own
	merged  bool // it was there before
}

const keptBits = fs.ModePerm | fs.ModeSticky

func (s *stage) add(e Entry, content io.Reader, again bool) error {
	if os.PathSeparator != '/' && strings.ContainsAny(e.Name, `\:`) {
		return invalid("%q is not a possible name on this system", e.Name)
	}
	if e.Mode.IsDir() {
		d, err := s.mkdir(e.Name)
		if err == nil {
			d.mode, d.modTime, d.listed = e.Mode&keptBits, e.ModTime, true
		}
		return err
	}
	dir, base, err := s.parent(e.Name)
	if err != nil {
		return err
	}
	if again {
		if err := dir.Remove(base); err != nil {
			return named("replace", e.Name, err)
		}
	}
	switch {
	case !e.Mode.IsRegular():
		return named("symlink", e.Name, dir.Symlink(e.Link, base))
	case e.Link != "":
		return named("link", e.Name, s.top.Link(e.Link, e.Name))
	}
	return s.create(dir, base, e, content)
}

// create makes a file with O_EXCL, which follows no symlink, and notices names
// that this file system takes for one.
func (s *stage) create(dir *os.Root, base string, e Entry, content io.Reader) error {
	f := &s.file
	if err := f.create(dir, base, e.Mode.Perm()); err != nil {
		return named("create", e.Name, err)
	}
	if _, err := io.CopyBuffer(entryWriter{f, e.Name}, content, s.buf); err != nil {
		_ = f.finish(time.Time{}) // it is about to be deleted
		return err
	}
	return named("write", e.Name, cmp.Or(s.chmod(dir, base, e.Mode&keptBits), f.finish(e.ModTime)))
}

func (s *stage) chmod(dir *os.Root, base string, mode fs.FileMode) error {
	direct, known := s.direct[mode]
	if !known {
		info, err := dir.Lstat(base)
		direct = err == nil && info.Mode() == mode
		s.direct[mode] = direct
	}
	if direct {
		return nil
	}
	return s.file.Chmod(mode)
}

// entryWriter names the entry in errors, and hides the file's ReadFrom, which
// would allocate a buffer.
type entryWriter struct {
	f    *newFile
	name string
}

func (w entryWriter) Write(p []byte) (int, error) {
	n, err := w.f.Write(p)
	return n, named("write", w.name, err)
}

// parent opens the directory that will hold name, and makes it if need be.
func (s *stage) parent(name string) (dir *os.Root, base string, err error) {
	parent, base := split(name)
	if parent != "" {
		if _, err := s.mkdir(parent); err != nil {
			return nil, "", err
		}
	}
	dir, err = s.open(parent)
	return dir, base, err
}

func (s *stage) mkdir(name string) (*directory, error) {
	if d := s.dirs[name]; d != nil {
		return d, nil
	}
	dir, base, err := s.parent(name)
	if err != nil {
		return nil, err
	}
	if err := dir.Mkdir(base, 0o700); err != nil {
		return nil, named("mkdir", name, err)
	}
	d := &directory{name: name, mode: 0o755}
	s.dirs[name], s.order = d, append(s.order, d)
	return d, nil
}

// A cursor keeps one directory and its parents open, since the next entry is
// nearly always close to the last.
type cursor struct {
	top   *os.Root
	names []string
	dirs  []*os.Root
}

// open returns a directory that is valid until the next call.
func (c *cursor) open(name string) (*os.Root, error) {
	if name == "" {
		return c.top, nil
	}
	depth := strings.Count(name, "/")
	if depth < len(c.names) && c.names[depth] == name {
		return c.dirs[depth], nil
	}
	parent, base := split(name)
	dir, err := c.open(parent)
	if err != nil {
		return nil, err
	}
	c.trim(depth)
	if dir, err = openDir(dir, base); err != nil {
		return nil, named("open", name, err)
	}
	c.names, c.dirs = append(c.names, name), append(c.dirs, dir)
	return dir, nil
}

func (c *cursor) trim(depth int) {
	for _, dir := range c.dirs[depth:] {
		dir.Close()
	}
	c.names, c.dirs = c.names[:depth], c.dirs[:depth]
}

func (c *cursor) close() { c.trim(0) }
