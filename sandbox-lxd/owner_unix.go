//go:build unix

package lxd

import (
	"io/fs"
	"syscall"
)

func ownerOf(info fs.FileInfo) owner {
	st := info.Sys().(*syscall.Stat_t)
	return owner{int(st.Uid), int(st.Gid)}
}
