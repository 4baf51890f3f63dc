//go:build linux

package confine

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox-guest/internal/account"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire"
)

// rootCapabilities are what package managers and daemons need of root. None of
// them changes a mount, a network device or the kernel, or reads the guest.
const rootCapabilities = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID | 1<<unix.CAP_KILL |
	1<<unix.CAP_SETGID | 1<<unix.CAP_SETUID | 1<<unix.CAP_SETPCAP | 1<<unix.CAP_SETFCAP | 1<<unix.CAP_NET_BIND_SERVICE |
	1<<unix.CAP_NET_RAW | 1<<unix.CAP_SYS_CHROOT | 1<<unix.CAP_MKNOD | 1<<unix.CAP_AUDIT_WRITE

// Instance confines the root of a system container or VM, who has new process
// and mount namespaces. The directory own holds the guest's program, and in
// disks/N the Nth of setup's host mounts and volumes. Commands do not see it.
func Instance(setup *wire.Setup, user *account.User, own string) error {
	p := &Plan{Setup: *setup}
	err := p.overlayRoot(user, own)
	if errors.Is(err, unix.ENOSYS) {
		return driver.Errorf(errors.ErrUnsupported, "the instance's kernel must be Linux 5.12 or later (%s)", err.Error())
	} else if err != nil {
		return err
	}
	// The loopback is down where no init has run. The instance keeps its name.
	name, err := os.Hostname()
	if err == nil {
		err = cmp.Or(p.setUpNetwork(), unix.Sethostname([]byte(name)))
	}
	if err != nil {
		return err
	}
	return cmp.Or(keepCapabilities(rootCapabilities), installFilter(buildFilter(false, p.online())))
}

func (p *Plan) overlayRoot(user *account.User, own string) error {
	// From here on, what a booting init mounts is no longer seen.
	resolver := p.awaitResolver()
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return os.NewSyscallError("mount", err)
	}
	if err := p.takeDisks(user, own); err != nil {
		return err
	}
	base, err := instanceItems(own, resolver)
	if err != nil {
		return err
	}
	asked, err := p.mountItems()
	if err != nil {
		return err
	}
	_ = os.Remove(stageDir) // left by a start that was cut short
	var r rootFS
	if err := r.placeInOrder(base); err != nil {
		return err
	}
	if err := sealKernel(); err != nil {
		return err
	}
	masks := slices.DeleteFunc(slices.Clone(asked), func(it item) bool { return !it.mask })
	if err := r.placeInOrder(slices.Concat(asked, masks, []item{{target: own, mask: true}})); err != nil {
		return err
	}
	// Unlike a local sandbox's, this root stays writable.
	return cmp.Or(r.seal(), os.NewSyscallError("mount_setattr", unix.MountSetattr(unix.AT_FDCWD, "/", 0, &unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY})), r.pinOnRoot())
}

// pinOnRoot holds in place the parents of masks and read-only mounts that seal
// passes over for being on the root's device. Here that is writable, and may be
// the device of host mounts and volumes too.
func (r *rootFS) pinOnRoot() error {
	for _, it := range r.asked {
		if !it.mask && (it.tree == 0 || unix.Access(it.target, unix.W_OK) != unix.EROFS) {
			continue
		}
		for dir := path.Dir(it.target); dir != "/"; dir = path.Dir(dir) {
			var st unix.Statx_t
			if !r.isOurs(path.Dir(dir)) || unix.Statx(unix.AT_FDCWD, dir, 0, 0, &st) != nil || st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 {
				continue
			}
			tree, err := cloneTree(dir, 0)
			if err == nil {
				err = attach(tree, dir)
			}
			if err != nil {
				return fmt.Errorf("cannot hold %s in place: %w", dir, err)
			}
		}
	}
	return nil
}

// awaitResolver returns the directory below /run that resolv.conf leads to, if
// any. A booting init may make it a little after the network is up.
func (p *Plan) awaitResolver() string {
	const conf = "/etc/resolv.conf"
	if _, err := os.Readlink(conf); err != nil || !p.online() {
		return ""
	}
	for range 500 {
		if name, err := filepath.EvalSymlinks(conf); err == nil {
			if !driver.Within("/run", name) {
				return ""
			} else if path.Dir(name) == "/run" {
				return name
			}
			return path.Dir(name)
		}
		time.Sleep(10 * time.Millisecond)
	}
	return ""
}

// instanceItems hides what leads to the instance's own processes: the sockets
// of its init, whose root has every capability, and the terminals of its users.
func instanceItems(own, resolver string) ([]item, error) {
	// An init empties /tmp as it boots, and may keep it in memory.
	tmp := own + "/tmp"
	if err := cmp.Or(os.MkdirAll(tmp, 0o777), os.Chmod(tmp, fs.ModeSticky|0o777)); err != nil {
		return nil, err
	}
	private, err := bind(tmp, "/tmp", writable)
	if err != nil {
		return nil, err
	}
	items := []item{
		private,
		{target: "/proc", fsType: "proc"},
		{target: "/proc/keys", mask: true},
		{target: "/run", fsType: "tmpfs", options: "mode=755", follow: true},
		{target: "/run/lock", fsType: "tmpfs", options: "mode=1777"},
		{target: "/dev/shm", fsType: "tmpfs", options: "mode=1777", follow: true},
		{target: "/dev/pts", fsType: "devpts", options: "newinstance,ptmxmode=0666,mode=0620"},
		{target: "/dev/console", mask: true},
		{target: "/dev/lxd", mask: true},
		{target: "/dev/incus", mask: true},
		{target: "/dev/.lxd-mounts", mask: true},
		{target: "/dev/.incus-mounts", mask: true},
	}
	if resolver == "" {
		return items, nil
	}
	names, err := bind(resolver, resolver, readOnly)
	return append(items, names), err
}

// sealKernel makes the kernel's settings read-only, with the count of kills for
// memory in sight.
func sealKernel() error {
	const cgroups, flags = "/sys/fs/cgroup", unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	err := cmp.Or(unix.Mount("tmpfs", cgroups, "tmpfs", flags, "mode=755"), unix.Mkdir(cgroups+"/memory", 0o755))
	if err != nil || unix.Mount("cgroup", cgroups+"/memory", "cgroup", flags, "memory") != nil {
		_ = unix.Mount("cgroup2", cgroups, "cgroup2", flags, "") // with neither, no kill is put down to memory
	}
	for _, m := range []struct {
		source, target string
		attr           uint64
	}{
		{"/dev/pts/ptmx", "/dev/ptmx", 0},
		{"/proc/sys", "/proc/sys", readOnly},
		{"/proc/sysrq-trigger", "/proc/sysrq-trigger", readOnly},
		{"/sys", "/sys", readOnly},
	} {
		tree, err := cloneTree(m.source, m.attr)
		if err == nil {
			err = attach(tree, m.target)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// takeDisks takes hold of what the server has mounted for the plan.
func (p *Plan) takeDisks(user *account.User, own string) (err error) {
	p.Trees = make([]int, len(p.Setup.Info.Mounts))
	next := 0
	for i, m := range p.Setup.Info.Mounts {
		if m.Kind != driver.MountVolume && m.Kind != driver.MountHost {
			continue
		}
		source := own + "/disks/" + strconv.Itoa(next)
		switch p.Trees[i], err = cloneTree(source, 0); {
		case err != nil:
		case m.Kind == driver.MountVolume && !m.ReadOnly:
			err = openVolume(source)
		case m.Kind == driver.MountHost && m.Writable:
			err = checkOwner(p.Trees[i], m.Source, user)
		}
		if err != nil {
			return fmt.Errorf("cannot mount at %q: %w", m.Target, err)
		}
		next++
	}
	return nil
}

// openVolume lets every user list a volume that is as the server made it.
func openVolume(dir string) error {
	info, err := os.Stat(dir)
	if err != nil || info.Mode().Perm() != 0o711 {
		return err
	}
	return os.Chmod(dir, 0o755)
}

// checkOwner refuses a writable mount that the user cannot write, or whose new
// files would belong to a stranger on the host.
func checkOwner(tree int, source string, user *account.User) error {
	var st unix.Stat_t
	if err := unix.Fstat(tree, &st); err != nil {
		return err
	}
	owner := int(st.Uid)
	stranger := st.Mode&unix.S_IFMT == unix.S_IFDIR && owner != user.UID && owner != 0
	if !stranger && user.Do(func() error { return unix.Faccessat2(tree, "", unix.W_OK, unix.AT_EACCESS|unix.AT_EMPTY_PATH) }) == nil {
		return nil
	}
	if owner == Nobody {
		return driver.Errorf(errors.ErrUnsupported, "the server cannot map the owner of %s, as it has no idmapped mounts there: use a source on this machine that root does not own, or copy the files in", source)
	}
	return driver.Errorf(errors.ErrUnsupported, "user %s cannot write %s as its owner: set User to \"%d:%d\", or mount it read-only", user.Name, source, st.Uid, st.Gid)
}

// keepCapabilities leaves every thread only those, and no program that it runs more.
func keepCapabilities(keep uint32) error {
	for c := range uintptr(64) {
		if uint64(keep)&(1<<c) != 0 {
			continue
		}
		if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, c, 0); errno == unix.EINVAL {
			break // past the kernel's last
		} else if errno != 0 {
			return os.NewSyscallError("prctl", errno)
		}
	}
	header, sets := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &[2]unix.CapUserData{{Effective: keep, Permitted: keep}}
	if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(header)), uintptr(unsafe.Pointer(sets)), 0); errno != 0 {
		return os.NewSyscallError("capset", errno)
	}
	return nil
}
