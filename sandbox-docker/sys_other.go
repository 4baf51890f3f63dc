//go:build !linux

package docker

import "os"

func ownerOf(string) (uid, gid int) { return -1, -1 }

func lockDir(string) *os.File { return nil }
