//go:build !unix

package lxd

import "io/fs"

func ownerOf(fs.FileInfo) owner { return owner{} }
