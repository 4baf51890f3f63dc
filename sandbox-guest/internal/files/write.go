//go:build linux

package files

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox-guest/internal/proc"
	"github.com/sandseam/sandseam/sandbox/driver"
)

// maxLinks is Linux's own bound on a chain of symlinks.
const maxLinks = 40

// WriteFile implements [driver.Files].
func (f *Files) WriteFile(_ context.Context, req driver.WriteRequest, src io.Reader) error {
	return f.at(req.Path, func(name string) error {
		name, existing, err := follow(name)
		if err != nil {
			return err
		}
		mode := unixMode(req.Mode)
		if existing != nil {
			// Renaming over the file would not ask for the right to write it.
			if err := cmp.Or(checkRegular(existing), unix.Faccessat(unix.AT_FDCWD, name, unix.W_OK, unix.AT_EACCESS)); err != nil {
				return err
			}
			mode = existing.Mode &^ unix.S_IFMT
		}
		return withParents(name, existing == nil, func() error {
			if req.InPlace {
				return f.writeInPlace(name, existing == nil, mode, req.Offset, src)
			}
			return f.replace(name, existing, mode, req.Attributes, src)
		})
	})
}

// follow resolves the last element of name, which may not exist yet.
func follow(name string) (string, *unix.Stat_t, error) {
	for range maxLinks {
		var st unix.Stat_t
		dir, base := path.Split(name)
		switch err := unix.Lstat(name, &st); {
		case err == unix.ENOENT && (base == "" || base == "." || base == ".."):
			return "", nil, unix.EISDIR
		case err == unix.ENOENT:
			return name, nil, nil
		case err != nil || st.Mode&unix.S_IFMT != unix.S_IFLNK:
			return name, &st, err
		}
		target, err := readLink(unix.AT_FDCWD, name)
		if err != nil {
			return "", nil, err
		}
		name = proc.Join(dir, target)
	}
	return "", nil, unix.ELOOP
}

// withParents runs fn once name's parents exist, and takes back those that it
// made if fn fails.
func withParents(name string, mayLack bool, fn func() error) (err error) {
	var made []string
	if mayLack {
		err = makeDirs(parent(name), &made)
	}
	if err == nil {
		err = fn()
	}
	if err != nil {
		for _, dir := range slices.Backward(made) {
			_ = unix.Rmdir(dir) // another call may have put something there
		}
	}
	return err
}

// parent is path.Dir without the cleaning.
func parent(name string) string {
	dir, _ := path.Split(strings.TrimRight(name, "/"))
	return cmp.Or(strings.TrimRight(dir, "/"), "/")
}

func makeDirs(dir string, made *[]string) error {
	if err := unix.Stat(dir, new(unix.Stat_t)); err != unix.ENOENT {
		return err
	}
	if err := makeDirs(parent(dir), made); err != nil {
		return err
	}
	switch err := unix.Mkdir(dir, 0o755); err {
	case nil:
		*made = append(*made, dir)
	case unix.EEXIST:
	default:
		return err
	}
	return nil
}

func createTemp(dir string) (string, rawFile, error) {
	name := dir + "/.sandseam-" + strconv.FormatUint(rand.Uint64(), 36)
	fd, err := unix.Open(name, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	return name, rawFile(fd), err
}

// replace fills a new file and renames it over name. Where name can be written
// but not replaced (a mount, or in a directory that is not the user's), the
// content is copied into it, but only once all of it has arrived.
func (f *Files) replace(name string, old *unix.Stat_t, mode uint32, attrs driver.Attributes, src io.Reader) error {
	temp, file, err := createTemp(parent(name))
	exists, beside := old != nil, err == nil
	if exists && (errors.Is(err, unix.EACCES) || errors.Is(err, unix.EROFS)) {
		temp, file, err = createTemp(f.tempDir)
	}
	if err != nil {
		return err
	}
	defer file.close() // on a local file system, write reports what close would
	dst := &flusher{rawFile: file, turns: f.turns, on: exists && beside}
	err = f.turns.receive(dst, src)
	if _ = f.turns.outside(dst.wait); err == nil && beside {
		if exists {
			inherit(file, name, old)
			if call, ok := src.(postponer); ok {
				f.freeLater(call, file, name, old)
			}
		}
		if err = cmp.Or(setAttributes(file, attrs, exists), unix.Fchmod(int(file), mode)); err == nil {
			if err = unix.Rename(temp, name); err == nil {
				return nil
			}
		}
		if exists && (errors.Is(err, unix.EBUSY) || errors.Is(err, unix.EPERM)) {
			err = nil
		}
	}
	_ = unix.Unlink(temp)
	if err != nil {
		return err
	}
	return copyOver(name, file, attrs)
}

// A postponer is a body whose call can run a function once it has replied.
type postponer interface{ AfterReply(func()) }

// freeLater holds the file that is about to be replaced until the call is
// answered, as freeing its blocks can take longer than the whole write. It does
// so only where there is too much room for anyone to miss them.
func (f *Files) freeLater(call postponer, beside rawFile, name string, old *unix.Stat_t) {
	const plenty = 256 << 20
	var disk unix.Statfs_t
	// Others free in the background already, or, like NFS, keep a held file under a new name.
	if unix.Fstatfs(int(beside), &disk) != nil || disk.Type != unix.EXT4_SUPER_MAGIC && disk.Type != unix.OVERLAYFS_SUPER_MAGIC ||
		disk.Bavail*uint64(disk.Bsize) < plenty+4*uint64(old.Size) {
		return
	}
	select {
	case f.freeing <- struct{}{}:
	default:
		return // the disk is behind already
	}
	held, err := unix.Open(name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		<-f.freeing
		return
	}
	call.AfterReply(func() {
		_ = f.turns.inside(rawFile(held).close)
		<-f.freeing
	})
}

// inherit gives file the owner, group and attributes of the one that it replaces,
// as far as the user may. ACLs are among the attributes.
func inherit(file rawFile, name string, old *unix.Stat_t) {
	var now unix.Stat_t
	same := unix.Fstat(int(file), &now) == nil && now.Uid == old.Uid && now.Gid == old.Gid
	if !same && unix.Fchown(int(file), int(old.Uid), int(old.Gid)) != nil {
		_ = unix.Fchown(int(file), -1, int(old.Gid))
	}
	if size, _ := unix.Llistxattr(name, nil); size <= 0 {
		return
	}
	const most = 64 << 10 // Linux's bound on the list, and on each value
	list, value := make([]byte, most), make([]byte, most)
	size, _ := unix.Llistxattr(name, list)
	for attr := range strings.SplitSeq(string(list[:max(size, 0)]), "\x00") {
		// A write drops a file's capabilities.
		if n, err := unix.Lgetxattr(name, attr, value); err == nil && attr != "security.capability" {
			_ = unix.Fsetxattr(int(file), attr, value[:n], 0)
		}
	}
}

func copyOver(name string, src rawFile, attrs driver.Attributes) error {
	size, err := unix.Seek(int(src), 0, io.SeekCurrent)
	if err != nil {
		return err
	}
	dst, _, err := openRegular(name, unix.O_WRONLY, 0)
	if err != nil {
		return err
	}
	// Claiming the space first keeps a full disk from costing the old content.
	if err = unix.Fallocate(int(dst), unix.FALLOC_FL_KEEP_SIZE, 0, max(size, 1)); errors.Is(err, unix.EOPNOTSUPP) {
		err = nil
	}
	if err == nil {
		err = setAttributes(dst, attrs, true)
	}
	if err == nil {
		_, err = unix.Seek(int(src), 0, io.SeekStart)
	}
	if err == nil {
		_, err = io.Copy(dst, src)
	}
	if err == nil {
		err = unix.Ftruncate(int(dst), size)
	}
	return cmp.Or(err, dst.close())
}

func (f *Files) writeInPlace(name string, create bool, mode uint32, offset int64, src io.Reader) error {
	flags := unix.O_WRONLY | unix.O_CREAT
	if offset < 0 {
		flags |= unix.O_APPEND
	}
	file, _, err := openRegular(name, flags, mode)
	if err != nil {
		return err
	}
	if create {
		err = unix.Fchmod(int(file), mode)
	}
	if err == nil && offset > 0 {
		_, err = unix.Seek(int(file), offset, io.SeekStart)
	}
	if err == nil {
		err = f.turns.receive(file, src)
	}
	return cmp.Or(err, file.close())
}
