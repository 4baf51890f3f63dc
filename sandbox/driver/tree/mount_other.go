//go:build !linux

package tree

import (
	"io/fs"
	"os"
)

// isMount reports whether the child of dir that info describes is a mount point.
func isMount(dir *os.Root, info fs.FileInfo) (bool, error) {
	parent, err := dir.Stat(".")
	if err != nil {
		return false, err
	}
	outer, _ := identify(parent)
	inner, _ := identify(info)
	return outer.dev != inner.dev, nil
}
