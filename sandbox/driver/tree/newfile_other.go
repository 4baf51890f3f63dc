//go:build !linux

package tree

import (
	"cmp"
	"io/fs"
	"os"
	"time"
)

// A newFile is one file after another that a stage writes.
type newFile struct {
	*os.File
	root *os.Root
	base string
}

func (f *newFile) create(root *os.Root, base string, perm fs.FileMode) (err error) {
	f.root, f.base = root, base
	f.File, err = root.OpenFile(base, os.O_WRONLY|os.O_CREATE|os.O_EXCL|nonblock, perm)
	return err
}

// finish closes the file, and sets its time unless that is zero.
func (f *newFile) finish(modTime time.Time) error {
	return cmp.Or(f.Close(), f.root.Chtimes(f.base, time.Time{}, modTime))
}

func (*newFile) release() {}
