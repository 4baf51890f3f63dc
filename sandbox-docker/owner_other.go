//go:build !unix

package docker

func ownerOf(string) (uid, gid int) { return -1, -1 }
