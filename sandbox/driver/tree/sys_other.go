//go:build !unix

package tree

import "io/fs"

const nonblock = 0

func identify(fs.FileInfo) (id fileID, links uint64) { return fileID{}, 1 }
