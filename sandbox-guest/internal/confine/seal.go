//go:build linux

package confine

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"strconv"

	"golang.org/x/sys/unix"
)

// pinParents stops commands from renaming a directory above a mount, after which
// the next start would look for the target in vain. The kernel refuses to rename
// what is a mount point by any path, so each gets a mount out of sight; one in
// place would make renames across it fail too.
func (r *rootFS) pinParents() error {
	const pins = "/dev/.pins"
	pinned := map[string]bool{}
	for _, it := range r.asked {
		for dir := path.Dir(it.target); dir != "/"; dir = path.Dir(dir) {
			parent := path.Dir(dir)
			if pinned[dir] || r.isOurs(parent) || unix.Access(parent, unix.W_OK) == unix.EROFS {
				continue
			}
			pinned[dir] = true
			alias := pins + "/" + strconv.Itoa(len(pinned))
			tree, err := cloneTree(parent, 0)
			if err == nil {
				err = cmp.Or(os.MkdirAll(alias, 0o700), attach(tree, alias))
			}
			if info, _ := os.Lstat(dir); err == nil && info != nil && info.IsDir() {
				err = unix.Mount("tmpfs", alias+"/"+path.Base(dir), "tmpfs", unix.MS_RDONLY, "")
			}
			if err != nil {
				return fmt.Errorf("cannot hold %s in place: %w", dir, err)
			}
		}
	}
	if len(pinned) == 0 {
		return nil
	}
	return r.cover(pins)
}

func (r *rootFS) seal() error {
	if err := r.pinParents(); err != nil {
		return err
	}
	if r.staged > 0 {
		if err := cmp.Or(unix.Unmount(stageDir, unix.MNT_DETACH), unix.Rmdir(stageDir)); err != nil {
			return os.NewSyscallError("umount", err)
		}
	}
	attr := &unix.MountAttr{Attr_set: readOnly}
	err := unix.MountSetattr(unix.AT_FDCWD, "/", 0, attr)
	for _, fd := range r.unsealed {
		err = cmp.Or(err, unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, attr), unix.Close(fd))
	}
	return os.NewSyscallError("mount_setattr", err)
}
