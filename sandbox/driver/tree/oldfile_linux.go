package tree

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// An oldFile is one file after another that a walker reads, without package
// os's set-up, which costs as much as reading a small one.
type oldFile struct {
	rawFile
	name string
}

// openUnchanged opens a file, but only if it is still just as it was listed.
func (f *oldFile) openUnchanged(root *os.Root, listed fs.FileInfo) bool {
	if f.open(root, listed.Name(), syscall.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NOCTTY|nonblock, 0) != nil {
		return false
	}
	f.name = listed.Name()
	var now syscall.Stat_t
	if syscall.Fstat(f.fd, &now) != nil || now != *listed.Sys().(*syscall.Stat_t) {
		f.Close()
		return false
	}
	return true
}

func (f *oldFile) Read(p []byte) (n int, err error) {
	if err = again(func() (err error) {
		n, err = syscall.Read(f.fd, p)
		return err
	}); err != nil {
		return 0, &fs.PathError{Op: "read", Path: filepath.Join(f.root.Name(), f.name), Err: err}
	}
	if n == 0 && len(p) > 0 {
		return 0, io.EOF
	}
	return n, nil
}

func (f *oldFile) Close() error { return syscall.Close(f.fd) }
