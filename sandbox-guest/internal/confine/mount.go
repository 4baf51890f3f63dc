//go:build linux

package confine

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox/driver"
)

const (
	writable = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	readOnly = writable | unix.MOUNT_ATTR_RDONLY

	// stageDir holds files on their way to being mounted, and is gone before any command runs.
	stageDir = "/.stage"
)

// An item is one thing to put in the sandbox's file system: a tree, a new file
// system, a symlink, a mask, or else a file that holds data.
type item struct {
	target string
	// follow puts it where target leads, if that is a symlink.
	follow bool
	// asked is whether it comes from the Spec.
	asked bool

	tree            int  // a detached mount
	isDir           bool // for a mask: it has mounts below, so it is made if missing
	fsType, options string
	link            string
	mask            bool
	data            []byte
	secret          bool
}

func (it item) discard() {
	if it.tree != 0 {
		unix.Close(it.tree)
	}
}

// cloneTree returns a detached copy of the mounts at and below source.
func cloneTree(source string, attr uint64) (int, error) {
	fd, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil {
		return 0, &fs.PathError{Op: "mount", Path: source, Err: err}
	}
	if err := restrictTree(fd, attr); err != nil {
		unix.Close(fd)
		return 0, err
	}
	return fd, nil
}

func restrictTree(fd int, attr uint64) error {
	return os.NewSyscallError("mount_setattr", unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: attr}))
}

func attach(tree int, target string) error {
	defer unix.Close(tree)
	return os.NewSyscallError("move_mount", unix.MoveMount(tree, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH))
}

func bind(source, target string, attr uint64) (item, error) {
	fd, err := cloneTree(source, attr)
	if err != nil {
		return item{}, err
	}
	return fromTree(fd, target)
}

func fromTree(fd int, target string) (item, error) {
	var st unix.Stat_t
	err := unix.Fstat(fd, &st)
	return item{target: target, tree: fd, isDir: st.Mode&unix.S_IFMT == unix.S_IFDIR}, err
}

// mirror returns items that rebuild the entries of source, read-only, in target.
func mirror(source, target string, keep func(name string) bool) (items []item, err error) {
	entries, err := os.ReadDir(source)
	if err != nil {
		return nil, err
	}
	for _, e := range entries {
		if !keep(e.Name()) {
			continue
		}
		from, it := path.Join(source, e.Name()), item{target: path.Join(target, e.Name())}
		if e.Type()&fs.ModeSymlink != 0 {
			it.link, err = os.Readlink(from)
		} else {
			// Mounts below keep their own flags; the entry's own is read-only already.
			attr := uint64(0)
			if source != target {
				attr = readOnly
			}
			it, err = bind(from, it.target, attr)
		}
		if err != nil {
			return nil, err
		}
		items = append(items, it)
	}
	return items, nil
}

// A rootFS is the sandbox's file system while it is being put together.
type rootFS struct {
	// unsealed are our own file systems, which turn read-only at the end.
	unsealed []int
	// masks are the devices that masks are on.
	masks  []uint64
	staged int
	// asked are the items from the Spec, with their targets resolved.
	asked []item
}

func (r *rootFS) placeInOrder(items []item) error {
	for _, it := range items {
		if err := r.place(it); err != nil {
			return fmt.Errorf("cannot mount at %q: %w", it.target, err)
		}
	}
	return nil
}

func (r *rootFS) place(it item) error {
	if it.mask && it.isDir {
		if _, err := os.Stat(it.target); errors.Is(err, fs.ErrNotExist) {
			_ = r.mountPoint(it.target, true) // the mount below it reports a failure
		}
	}
	if it.follow || it.mask {
		resolved, err := filepath.EvalSymlinks(it.target)
		if it.mask && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, fs.ErrPermission)) {
			return nil // nothing that a command could reach
		}
		it.target = cmp.Or(resolved, it.target)
	}
	if it.asked {
		r.asked = append(r.asked, it)
	}
	switch {
	case it.mask:
		return r.mask(it.target)
	case it.link != "":
		err := r.create(it.target, func() error { return os.Symlink(it.link, it.target) })
		if errors.Is(err, fs.ErrExist) {
			return nil // a mount of the parent has its own
		}
		return err
	case it.fsType != "":
		if err := r.mountPoint(it.target, true); err != nil {
			return err
		}
		return unix.Mount(it.fsType, it.target, it.fsType, unix.MS_NOSUID, it.options)
	case it.tree != 0:
		if err := r.mountPoint(it.target, it.isDir); err != nil {
			return err
		}
		return attach(it.tree, it.target)
	}
	if !it.secret && r.isOurs(path.Dir(it.target)) && writeNew(it.target, it.data, 0o444) == nil {
		return nil
	}
	if err := r.mountPoint(it.target, false); err != nil {
		return err
	}
	return r.mountFile(it.target, it.data)
}

// isOurs reports whether dir is on the root's tmpfs, and not on a mount of the user's.
func (r *rootFS) isOurs(dir string) bool {
	var root, st unix.Stat_t
	return unix.Stat("/", &root) == nil && unix.Stat(dir, &st) == nil && st.Dev == root.Dev
}

func writeNew(name string, data []byte, mode uint32) error {
	fd, err := unix.Open(name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, mode)
	if err != nil {
		return err
	}
	f := os.NewFile(uintptr(fd), name)
	_, err = f.Write(data)
	return cmp.Or(err, f.Close())
}

// mountFile mounts a read-only file that holds data. It is on a ramfs, which
// unlike a tmpfs is never swapped to disk.
func (r *rootFS) mountFile(target string, data []byte) error {
	if r.staged == 0 {
		if err := cmp.Or(unix.Mkdir(stageDir, 0o700), unix.Mount("ramfs", stageDir, "ramfs", 0, "")); err != nil {
			return err
		}
	}
	r.staged++
	name := stageDir + "/" + strconv.Itoa(r.staged)
	if err := writeNew(name, data, 0o400); err != nil {
		return err
	}
	tree, err := cloneTree(name, readOnly)
	if err != nil {
		return err
	}
	return attach(tree, target)
}

func (r *rootFS) mask(target string) error {
	var st unix.Stat_t
	err := unix.Stat(target, &st)
	isDir := st.Mode&unix.S_IFMT == unix.S_IFDIR
	switch {
	case err != nil || slices.Contains(r.masks, st.Dev) && (isDir || st.Size == 0):
		return err
	case isDir:
		err = r.cover(target)
	default:
		err = r.mountFile(target, nil)
	}
	if err = cmp.Or(err, unix.Stat(target, &st)); err == nil {
		r.masks = append(r.masks, st.Dev)
	}
	return err
}

// cover mounts an empty directory that stays writable until seal.
func (r *rootFS) cover(dir string) error {
	if err := unix.Mount("tmpfs", dir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=755"); err != nil {
		return err
	}
	fd, err := unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0)
	r.unsealed = append(r.unsealed, fd)
	return err
}

func (r *rootFS) mountPoint(target string, isDir bool) error {
	err := r.create(target, func() error {
		if isDir {
			return unix.Mkdir(target, 0o755)
		}
		return unix.Mknod(target, unix.S_IFREG|0o644, 0)
	})
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	info, err := os.Lstat(target)
	if err == nil && info.IsDir() != isDir {
		return driver.Errorf(fs.ErrInvalid, "one of the source and the target is a directory and the other is not")
	}
	return err
}

// create runs add, after making target's parents if they are missing. A
// read-only system directory is first rebuilt on a tmpfs, so the host's is never touched.
func (r *rootFS) create(target string, add func() error) error {
	parent := path.Dir(target)
	err := add()
	if errors.Is(err, fs.ErrNotExist) && parent != target {
		if err = r.mountPoint(parent, true); err == nil {
			err = add()
		}
	}
	if !errors.Is(err, unix.EROFS) {
		return err
	}
	if parent, err = filepath.EvalSymlinks(parent); err != nil {
		return err
	}
	// A rebuilt directory no longer follows its source, which a system one need not.
	if slices.ContainsFunc(r.asked, func(it item) bool { return it.tree != 0 && driver.Within(it.target, parent) }) {
		return driver.Errorf(fs.ErrNotExist, "%s is missing from a read-only mount: make it in that mount's source first", target)
	}
	items, err := mirror(parent, parent, func(string) bool { return true })
	if err == nil {
		err = r.cover(parent)
	}
	for _, it := range items {
		if err == nil {
			err = r.place(it)
		}
	}
	if err != nil {
		return err
	}
	return add()
}
