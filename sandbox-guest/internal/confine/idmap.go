//go:build linux

package confine

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox-guest/internal/fdpass"
	"github.com/sandseam/sandseam/sandbox/driver"
)

// ownedTree returns, for a sandbox that root made, a copy of m's source in which
// the source's owner appears as the sandbox's user. So the sandbox can use the
// files, and those that it writes belong to that owner. It returns nil where
// the guest should mount the source as it is.
func (p *Plan) ownedTree(m driver.Mount) (*os.File, error) {
	if !p.AsNobody || m.Kind != driver.MountHost || p.level() != driver.IsolationNamespace {
		return nil, nil
	}
	tree, err := mapOwner(m.Source)
	if err != nil && m.Writable {
		return nil, driver.Errorf(errors.ErrUnsupported, "cannot let the sandbox write %q: when root makes a sandbox, that needs a file system "+
			"with ID-mapped mounts (%s). Run as the directory's owner, or use a volume", m.Source, err.Error())
	}
	return tree, nil
}

func mapOwner(source string) (*os.File, error) {
	fd, err := cloneTree(source, 0)
	if err != nil {
		return nil, err
	}
	tree := os.NewFile(uintptr(fd), source)
	var st unix.Stat_t
	if err = unix.Fstat(fd, &st); err == nil {
		err = withMapping(int(st.Uid), int(st.Gid), func(userns *os.File) error {
			attr := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(userns.Fd()), Propagation: unix.MS_PRIVATE}
			return unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &attr)
		})
	}
	if err != nil {
		tree.Close()
		return nil, err
	}
	return tree, nil
}

// withMapping lends fn a user namespace that maps uid and gid to Nobody. Only a
// process can make one, so it starts a guest that never gets a plan.
func withMapping(uid, gid int, fn func(userns *os.File) error) error {
	lifeline, theirs, err := fdpass.Pair()
	if err != nil {
		return err
	}
	defer lifeline.Close()
	defer unix.Close(theirs)
	fd := uintptr(theirs)
	pid, err := syscall.ForkExec(Self, []string{"sandseam-guest", Mode}, &syscall.ProcAttr{
		Files: []uintptr{fd, fd, fd, lifelineFD: fd},
		Sys: &syscall.SysProcAttr{
			Cloneflags:  unix.CLONE_NEWUSER,
			UidMappings: []syscall.SysProcIDMap{{ContainerID: uid, HostID: Nobody, Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: gid, HostID: Nobody, Size: 1}},
		},
	})
	if err != nil {
		return err
	}
	defer func() {
		_ = unix.Kill(pid, unix.SIGKILL)
		_, _ = unix.Wait4(pid, nil, 0, nil)
	}()
	userns, err := os.Open(fmt.Sprintf("/proc/%d/ns/user", pid))
	if err != nil {
		return err
	}
	defer userns.Close()
	return fn(userns)
}
