//go:build linux

package serve

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// guardMounts ends the sandbox if a mount that hides or protects a part of a
// host mount goes away. The kernel unmounts it when the host replaces or deletes
// what is beneath, as an editor does when it saves, and nothing here has the
// right to mount it again.
func (g *Guest) guardMounts(mounts []driver.Mount) error {
	var guarded []string
	for _, m := range mounts {
		protects := m.Kind == driver.MountMask || m.Kind == driver.MountSecret || m.ReadOnly || m.Kind == driver.MountHost && !m.Writable
		inHost := slices.ContainsFunc(mounts, func(parent driver.Mount) bool {
			return parent.Kind == driver.MountHost && parent.Target != m.Target && driver.Within(parent.Target, m.Target)
		})
		if !protects || !inHost {
			continue
		}
		if target, err := filepath.EvalSymlinks(m.Target); err == nil && isMounted(target) {
			guarded = append(guarded, target)
		}
	}
	if len(guarded) == 0 {
		return nil
	}
	table, err := unix.Open("/proc/self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("open mountinfo", err)
	}
	go func() {
		for {
			if i := slices.IndexFunc(guarded, func(target string) bool { return !isMounted(target) }); i >= 0 {
				g.Stop(Stopped, fmt.Sprintf("the host replaced or deleted %s, which lifted the mount that guarded it: start the sandbox again", guarded[i]))
				g.runner.Close()
				return
			}
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(table), Events: unix.POLLPRI}}, -1)
		}
	}()
	return nil
}

func isMounted(name string) bool {
	var st unix.Statx_t
	return unix.Statx(unix.AT_FDCWD, name, unix.AT_SYMLINK_NOFOLLOW, 0, &st) == nil && st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}
