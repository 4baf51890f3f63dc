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

// lockDir returns nil if it cannot have the lock at once.
func lockDir(name string) *os.File {
	dir, err := os.Open(name)
	if err != nil {
		return nil
	}
	if syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) != nil {
		dir.Close()
		return nil
	}
	return dir
}
