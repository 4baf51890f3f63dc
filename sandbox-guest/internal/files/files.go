//go:build linux

// Package files does the sandbox's file calls, with the rights of their user.
package files

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox-guest/internal/account"
	"github.com/sandseam/sandseam/sandbox-guest/internal/proc"
	"github.com/sandseam/sandseam/sandbox/driver"
)

// maxEntries bounds one listing.
const maxEntries = 1_000_000

// Files implements [driver.Files] and [driver.Search].
type Files struct {
	workspace string
	// tempDir holds a write on its way to a file that cannot be replaced.
	tempDir string
	users   account.Book
	// A call that is in the kernel takes a thread, and the guest dies if it
	// needs a new one while commands fill the cap on processes. So calls take
	// turns, and searches, which have workers, go one by one.
	turns, searching gate
	// freeing counts the replaced files that are still held.
	freeing gate
}

// New returns the file calls of the sandbox with that workspace.
func New(workspace, tempDir string, users account.Book) *Files {
	return &Files{workspace, tempDir, users, make(gate, 3), make(gate, 1), make(gate, 2)}
}

// at runs fn on p's absolute name, as p's user, and in its turn.
func (f *Files) at(p driver.Path, fn func(name string) error) error {
	return f.turns.inside(func() error { return f.as(p, fn) })
}

func (f *Files) as(p driver.Path, fn func(name string) error) error {
	u, err := f.users.Find(p.User)
	if err != nil {
		return err
	}
	return classify(u.Do(func() error { return fn(proc.Join(f.workspace, p.Name)) }))
}

// classify gives a class to the causes that package syscall leaves without one.
func classify(err error) error {
	for _, rule := range []struct {
		class  error
		causes []unix.Errno
	}{
		{driver.ErrNoCapacity, []unix.Errno{unix.ENOSPC, unix.EDQUOT, unix.EFBIG}},
		{fs.ErrPermission, []unix.Errno{unix.EROFS}},
		{fs.ErrInvalid, []unix.Errno{unix.EISDIR, unix.EINVAL, unix.ENAMETOOLONG}},
	} {
		if errno, ok := errors.AsType[unix.Errno](err); ok && slices.Contains(rule.causes, errno) {
			return driver.Errorf(rule.class, "%w", err)
		}
	}
	return err
}

// bare drops the path from an error of package os, as the client adds its own.
func bare(err error) error {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return errno
	}
	return err
}

// A rawFile is a descriptor without the poller's set-up, which costs as much as
// a small read.
type rawFile int

func (f rawFile) Write(p []byte) (done int, err error) {
	for done < len(p) && (err == nil || err == unix.EINTR) {
		var n int
		n, err = unix.Write(int(f), p[done:])
		done += max(n, 0)
	}
	return done, err
}

func (f rawFile) Read(p []byte) (int, error) {
	for {
		switch n, err := unix.Read(int(f), p); {
		case err == unix.EINTR:
		case err != nil:
			return 0, err
		case n == 0:
			return 0, io.EOF
		default:
			return n, nil
		}
	}
}

func (f rawFile) close() error { return unix.Close(int(f)) }

// openRegular never waits, as opening a FIFO would.
func openRegular(name string, flags int, mode uint32) (rawFile, unix.Stat_t, error) {
	var st unix.Stat_t
	fd, err := unix.Open(name, flags|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, mode)
	if errors.Is(err, unix.ENXIO) {
		err = errIrregular
	}
	if err != nil {
		return -1, st, err
	}
	if err = unix.Fstat(fd, &st); err == nil {
		err = checkRegular(&st)
	}
	if err != nil {
		unix.Close(fd)
	}
	return rawFile(fd), st, err
}

var errIrregular = driver.Errorf(fs.ErrInvalid, "not a regular file: use a command for a pipe, a socket or a device")

func checkRegular(st *unix.Stat_t) error {
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		return nil
	case unix.S_IFDIR:
		return unix.EISDIR
	}
	return errIrregular
}

// cancellable stops a long copy when its call is cancelled.
type cancellable struct {
	ctx context.Context
	r   io.Reader
}

func (c cancellable) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.r.Read(p)
}

const (
	// hintAbove is the size from which a reader gains by knowing it ahead.
	hintAbove = 256 << 10
	// lendAbove is the size from which a loan saves more than its round trip costs.
	lendAbove = 1 << 20
)

// A lender is a writer whose client may read an open file by itself.
type lender interface {
	Lend(fd int) (done bool, err error)
}

// ReadFile implements [driver.Files].
func (f *Files) ReadFile(ctx context.Context, req driver.ReadRequest, w io.Writer) error {
	var file rawFile
	var st unix.Stat_t
	if err := f.at(req.Path, func(name string) (err error) {
		file, st, err = openRegular(name, unix.O_RDONLY, 0)
		return err
	}); err != nil {
		return err
	}
	defer file.close()
	if req.Offset > 0 {
		if _, err := unix.Seek(int(file), req.Offset, io.SeekStart); err == unix.EINVAL {
			return nil // past the largest possible file
		} else if err != nil {
			return err
		}
	}
	size, src := st.Size-req.Offset, io.Reader(file)
	if req.Length >= 0 {
		size, src = min(size, req.Length), io.LimitReader(file, req.Length)
	}
	if hinter, ok := w.(driver.SizeHinter); ok && size > hintAbove {
		if err := hinter.Expect(size); err != nil {
			return err
		}
	}
	if l, ok := w.(lender); ok && size > lendAbove {
		if done, err := l.Lend(int(file)); done || err != nil {
			return err
		}
	}
	_, err := io.Copy(w, gatedReader{f.turns.inside, cancellable{ctx, src}})
	return err
}

// Stat implements [driver.Files].
func (f *Files) Stat(_ context.Context, req driver.StatRequest) (info driver.FileInfo, err error) {
	err = f.at(req.Path, func(name string) error {
		flags := 0
		if req.NoFollow {
			flags = unix.AT_SYMLINK_NOFOLLOW
		}
		if info, err = describe(unix.AT_FDCWD, name, flags); err == nil && req.Details {
			newDetailer().fill(&info, name)
		}
		info.Name = path.Base(req.Name)
		return err
	})
	return info, err
}

// ReadDir implements [driver.Files].
func (f *Files) ReadDir(ctx context.Context, p driver.Path) (list []driver.FileInfo, err error) {
	err = f.at(p, func(name string) error {
		fd, err := unix.Open(name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		dir := os.NewFile(uintptr(fd), name)
		defer dir.Close()
		names, err := dir.Readdirnames(maxEntries + 1)
		if err != nil && !errors.Is(err, io.EOF) {
			return bare(err)
		}
		if len(names) > maxEntries {
			return driver.Errorf(fs.ErrInvalid, "the directory has more than %d entries: use Glob", maxEntries)
		}
		slices.Sort(names)
		list = make([]driver.FileInfo, 0, len(names))
		details := newDetailer()
		for _, name := range names {
			switch info, err := describe(fd, name, unix.AT_SYMLINK_NOFOLLOW); {
			case err == nil:
				if p.Details {
					details.fill(&info, dir.Name()+"/"+name)
				}
				list = append(list, info)
			case !errors.Is(err, unix.ENOENT): // which means that it was removed meanwhile
				return &fs.PathError{Op: "stat", Path: name, Err: err}
			}
		}
		return ctx.Err()
	})
	if err != nil {
		return nil, err
	}
	return list, nil
}

func describe(dir int, name string, flags int) (driver.FileInfo, error) {
	var st unix.Stat_t
	if err := unix.Fstatat(dir, name, &st, flags); err != nil {
		return driver.FileInfo{}, err
	}
	info := driver.FileInfo{Name: name, Size: st.Size, Mode: goMode(st.Mode), ModTime: time.Unix(st.Mtim.Unix()), UID: st.Uid, GID: st.Gid}
	if info.Mode&fs.ModeSymlink != 0 {
		info.Link, _ = readLink(dir, name) // those in /proc may be unreadable
	}
	return info, nil
}

func readLink(dir int, name string) (string, error) {
	var buf [unix.PathMax]byte
	n, err := unix.Readlinkat(dir, name, buf[:])
	return string(buf[:max(n, 0)]), err
}

var specialBits = [...]struct {
	unix uint32
	mode fs.FileMode
}{{unix.S_ISUID, fs.ModeSetuid}, {unix.S_ISGID, fs.ModeSetgid}, {unix.S_ISVTX, fs.ModeSticky}}

func goMode(raw uint32) fs.FileMode {
	mode := fs.FileMode(raw & 0o777)
	for _, bit := range specialBits {
		if raw&bit.unix != 0 {
			mode |= bit.mode
		}
	}
	switch raw & unix.S_IFMT {
	case unix.S_IFDIR:
		mode |= fs.ModeDir
	case unix.S_IFLNK:
		mode |= fs.ModeSymlink
	case unix.S_IFIFO:
		mode |= fs.ModeNamedPipe
	case unix.S_IFSOCK:
		mode |= fs.ModeSocket
	case unix.S_IFCHR:
		mode |= fs.ModeDevice | fs.ModeCharDevice
	case unix.S_IFBLK:
		mode |= fs.ModeDevice
	}
	return mode
}

func unixMode(mode fs.FileMode) uint32 {
	raw := uint32(mode.Perm())
	for _, bit := range specialBits {
		if mode&bit.mode != 0 {
			raw |= bit.unix
		}
	}
	return raw
}
