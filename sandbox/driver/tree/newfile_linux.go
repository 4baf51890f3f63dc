package tree

import (
	"cmp"
	"io/fs"
	"os"
	"syscall"
	"time"
	"unsafe"
)

// A newFile is one file after another that a stage writes. A small file takes
// four system calls here, where package os needs nearly twice as many.
type newFile struct{ rawFile }

// A rawFile is a descriptor, and the directory in which it was opened.
type rawFile struct {
	fd int
	// dir is root as a descriptor.
	root *os.Root
	dir  *os.File
}

func again(call func() error) error {
	for {
		if err := call(); err != syscall.EINTR { //nolint:errorlint // system calls return it bare
			return err
		}
	}
}

func (f *newFile) create(root *os.Root, base string, perm fs.FileMode) error {
	return f.open(root, base, syscall.O_WRONLY|syscall.O_CREAT|syscall.O_EXCL, perm)
}

// open is as safe as root's own if base is one checked element, and flags follow no symlink.
func (f *rawFile) open(root *os.Root, base string, flags int, perm fs.FileMode) (err error) {
	if f.root != root {
		f.release()
		if f.dir, err = root.Open("."); err != nil {
			return err
		}
		f.root = root
	}
	return again(func() (err error) {
		f.fd, err = syscall.Openat(int(f.dir.Fd()), base, flags|syscall.O_CLOEXEC, uint32(perm))
		return err
	})
}

func (f *newFile) Write(p []byte) (done int, err error) {
	for done < len(p) && err == nil {
		err = again(func() error {
			n, err := syscall.Write(f.fd, p[done:])
			done += max(n, 0)
			return err
		})
	}
	return done, err
}

func (f *newFile) Chmod(mode fs.FileMode) error {
	bits := uint32(mode.Perm())
	if mode&fs.ModeSticky != 0 {
		bits |= syscall.S_ISVTX
	}
	return again(func() error { return syscall.Fchmod(f.fd, bits) })
}

// finish closes the file, and first sets its time unless that is zero.
func (f *newFile) finish(modTime time.Time) (err error) {
	if !modTime.IsZero() {
		const omit = 1<<30 - 2 // UTIME_OMIT
		times := [2]syscall.Timespec{{Nsec: omit}, syscall.NsecToTimespec(modTime.UnixNano())}
		err = again(func() error {
			// With no path this is futimens, which package syscall lacks.
			if _, _, errno := syscall.Syscall6(syscall.SYS_UTIMENSAT, uintptr(f.fd), 0, uintptr(unsafe.Pointer(&times)), 0, 0, 0); errno != 0 {
				return errno
			}
			return nil
		})
	}
	return cmp.Or(err, syscall.Close(f.fd))
}

func (f *rawFile) release() {
	f.dir.Close()
	f.root, f.dir = nil, nil
}
