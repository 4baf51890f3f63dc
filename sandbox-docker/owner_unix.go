//go:build unix

package docker

import (
	"os"
	"syscall"
)

// ownerOf returns our own user for a file that it cannot see.
func ownerOf(name string) (uid, gid int) {
	var st syscall.Stat_t
	if syscall.Stat(name, &st) != nil {
		return os.Getuid(), os.Getgid()
	}
	return int(st.Uid), int(st.Gid)
}
