//go:build unix

package tree

import (
	"io/fs"
	"syscall"
)

// nonblock keeps an open from waiting on a FIFO. It also spares package os
// four system calls a file.
const nonblock = syscall.O_NONBLOCK

func identify(info fs.FileInfo) (id fileID, links uint64) {
	st := info.Sys().(*syscall.Stat_t)
	return fileID{uint64(st.Dev), uint64(st.Ino)}, uint64(st.Nlink) //nolint:unconvert // the types vary by platform
}
