//go:build linux

package files

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox-guest/internal/ignore"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// Scan implements [driver.Search].
func (f *Files) Scan(ctx context.Context, req driver.ScanRequest, visit tree.Visitor) error {
	return f.at(req.Dir, func(name string) error {
		fd, err := unix.Open(name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		top, err := look(fd, ".")
		if err != nil {
			return err
		}
		s := scanner{root: name + "/", device: top.device(), buf: make([]byte, 32<<10)}
		s.visit = func(e tree.Entry, content io.Reader) error {
			if err := ctx.Err(); err != nil {
				return err
			}
			if content != (nothing{}) {
				content = gatedReader{f.turns.inside, cancellable{ctx, content}}
			}
			return f.turns.outside(func() error { return visit(e, content) })
		}
		if len(req.Read) > 0 {
			return s.read(fd, "", req.Read)
		}
		s.stamper = newStamper()
		return s.list(fd, "", nil, 0)
	})
}

// A scanner goes by descriptors, so a directory that becomes a symlink meanwhile leads it nowhere.
type scanner struct {
	stamper
	root   string // ends in a slash
	device [2]uint32
	visit  tree.Visitor
	buf    []byte
}

type status struct{ unix.Statx_t }

func look(dir int, name string) (st status, err error) {
	err = unix.Statx(dir, name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT, unix.STATX_BASIC_STATS, &st.Statx_t)
	return st, err
}

func (st *status) device() [2]uint32 { return [2]uint32{st.Dev_major, st.Dev_minor} }

func (st *status) entry(name string) tree.Entry {
	e := tree.Entry{Name: name, Mode: goMode(uint32(st.Mode)), ModTime: time.Unix(st.Mtime.Sec, int64(st.Mtime.Nsec))}
	if e.Mode.IsRegular() {
		e.Size = int64(st.Size)
	}
	return e
}

func (s *scanner) mounted(st *status) bool {
	if st.Attributes_mask&unix.STATX_ATTR_MOUNT_ROOT != 0 {
		return st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
	}
	// Before Linux 5.8. On an overlay, only directories are sure to share a device.
	return st.Mode&unix.S_IFMT == unix.S_IFDIR && st.device() != s.device
}

// list visits what a directory holds. Its prefix is empty or ends in a slash.
func (s *scanner) list(dir int, prefix string, rules *ignore.Rules, inherited tree.Marks) error {
	var names []string
	for {
		n, err := unix.Getdents(dir, s.buf)
		if err != nil && !gone(err) {
			return &fs.PathError{Op: "read", Path: prefix, Err: err}
		} else if n <= 0 {
			break
		}
		if _, _, names = unix.ParseDirent(s.buf[:n], -1, names); len(names) > maxEntries {
			return driver.Errorf(fs.ErrInvalid, "the directory %q has more than %d entries", prefix, maxEntries)
		}
	}
	slices.Sort(names)
	if inherited == 0 && (slices.Contains(names, ignore.File) || slices.Contains(names, ignore.GitDir)) {
		rules, _ = rules.Enter(s.root + prefix) // a file that cannot be read hides nothing
	}
	for _, base := range names {
		if err := s.describe(dir, prefix, base, rules, inherited); err != nil {
			return err
		}
	}
	return nil
}

func (s *scanner) describe(dir int, prefix, base string, rules *ignore.Rules, marks tree.Marks) error {
	st, err := look(dir, base)
	e := st.entry(prefix + base)
	if base == ignore.GitDir {
		rules = nil
	}
	if e.Marks = marks; marks == 0 && rules != nil && rules.Ignored(s.root+e.Name, e.Mode.IsDir()) {
		e.Marks = tree.Ignored
	}
	switch {
	case err != nil:
	case s.mounted(&st):
		e.Marks |= tree.Mounted
	case e.Mode.IsRegular():
		e.Stamp = s.stamp(&st)
	case e.Mode.Type() == fs.ModeSymlink:
		e.Link, err = readLink(dir, base)
	case !e.Mode.IsDir():
	case strings.HasPrefix(base, tree.StagingPrefix):
		return nil
	case len(e.Name) >= unix.PathMax:
		e.Marks |= tree.Unreadable
	default:
		var opened bool
		if opened, err = within(dir, base, &st, func(sub int) error {
			if err := s.visit(e, nothing{}); err != nil {
				return err
			}
			return s.list(sub, e.Name+"/", rules, e.Marks)
		}); opened {
			return err
		}
	}
	switch {
	case gone(err):
		return nil
	case errors.Is(err, fs.ErrPermission):
		e.Marks |= tree.Unreadable
	case err != nil:
		return &fs.PathError{Op: "read", Path: e.Name, Err: err}
	}
	return s.visit(e, nothing{})
}

// read visits the named files, all of which start with prefix.
func (s *scanner) read(dir int, prefix string, names []string) error {
	for len(names) > 0 {
		base, _, deeper := strings.Cut(names[0][len(prefix):], "/")
		name, run := prefix+base, 1
		for deeper && run < len(names) && strings.HasPrefix(names[run], names[0][:len(name)+1]) {
			run++
		}
		if base == "" || base == "." || base == ".." {
			return driver.Errorf(fs.ErrInvalid, "the name %q is not a clean relative path", names[0])
		}
		st, err := look(dir, base)
		e, opened := st.entry(name), false
		switch {
		case err != nil, s.mounted(&st):
		case deeper && e.Mode.IsDir():
			opened, err = within(dir, base, &st, func(sub int) error { return s.read(sub, name+"/", names[:run]) })
		case !deeper && e.Mode.IsRegular():
			opened, err = within(dir, base, &st, func(file int) error { return s.visit(e, io.LimitReader(rawFile(file), e.Size)) })
		}
		switch {
		case opened, err == nil:
		case gone(err):
			err = nil
		case errors.Is(err, fs.ErrPermission):
			e.Marks, e.Size = tree.Unreadable, 0
			err = s.visit(e, nothing{})
		default:
			err = &fs.PathError{Op: "read", Path: name, Err: err}
		}
		if names = names[run:]; err != nil {
			return err
		}
	}
	return nil
}

// within runs fn on an open file or directory. One whose mode locks out its
// owner is unlocked meanwhile, or a chmod would put it beyond a rollback.
func within(dir int, base string, st *status, fn func(fd int) error) (opened bool, err error) {
	flags, need := unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, uint16(0o400)
	if st.Mode&unix.S_IFMT == unix.S_IFDIR {
		flags, need = flags|unix.O_DIRECTORY, 0o500
	}
	if st.Mode&need != need && !mayRead(dir, base, need) {
		handle, err := unix.Openat(dir, base, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err != nil {
			return false, err
		}
		defer unix.Close(handle)
		// By way of the handle, as chmod would follow a symlink that took the name.
		if name := descriptorPath(handle); os.Chmod(name, goMode(uint32(st.Mode|need))) == nil {
			defer os.Chmod(name, goMode(uint32(st.Mode))) //nolint:errcheck // it has just worked
		}
	}
	fd, err := unix.Openat(dir, base, flags, 0)
	if err != nil {
		return false, err
	}
	defer unix.Close(fd)
	return true, fn(fd)
}

func mayRead(dir int, base string, need uint16) bool {
	return unix.Faccessat(dir, base, uint32(need>>6), unix.AT_EACCESS) == nil
}

// gone reports whether a name was removed, or given to another type of file.
func gone(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.EINVAL)
}

type nothing struct{}

func (nothing) Read([]byte) (int, error) { return 0, io.EOF }
