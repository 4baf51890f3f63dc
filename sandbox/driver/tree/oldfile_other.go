//go:build !linux

package tree

import (
	"io/fs"
	"os"
)

// An oldFile is a quicker way to read a file, which only Linux has.
type oldFile struct{ *os.File }

func (*oldFile) openUnchanged(*os.Root, fs.FileInfo) bool { return false }

func (*oldFile) release() {}
