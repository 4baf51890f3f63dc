//go:build linux

package confine

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox/driver"
)

const hostname = "sandbox"

// buildRoot replaces this process's view of the file system with the sandbox's.
// It first takes hold of every source and only then leaves the host's root, so
// that no symlink on the way to a target can lead back to the host.
func (p *Plan) buildRoot() error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return p.explain(os.NewSyscallError("mount", err))
	}
	base, err := p.baseItems()
	if err != nil {
		return err
	}
	own, err := p.ownItems()
	if err != nil {
		return err
	}
	asked, err := p.mountItems()
	if err != nil {
		return err
	}
	for _, step := range []func() error{p.becomeUser, p.pivot, p.setUpNetwork} {
		if err := step(); err != nil {
			return p.explain(err)
		}
	}
	// The system comes first, so that a target can lead through its links, but
	// puts nothing where another mount will be.
	upper := inOrder(slices.Concat(asked, own))
	base = slices.DeleteFunc(base, func(it item) bool {
		covered := slices.ContainsFunc(upper, func(u item) bool { return driver.Within(u.target, it.target) })
		if covered {
			it.discard()
		}
		return covered
	})
	// A mask on a symlink may lead into a mount that came after it.
	masks := slices.DeleteFunc(slices.Clone(asked), func(it item) bool { return !it.mask })
	var r rootFS
	if err := r.placeInOrder(slices.Concat(inOrder(base), upper, masks)); err != nil {
		return err
	}
	_ = os.MkdirAll(p.Setup.Info.Workspace, 0o755) // within a mount; the guest refuses one that is missing
	return r.seal()
}

// inOrder puts parents before children, and keeps the first item for each target.
func inOrder(items []item) (kept []item) {
	slices.SortStableFunc(items, func(a, b item) int { return cmp.Compare(a.target, b.target) })
	for i, it := range items {
		if i > 0 && it.target == items[i-1].target {
			it.discard()
		} else {
			kept = append(kept, it)
		}
	}
	return kept
}

// pivot makes an empty tmpfs with a new /proc the root.
func (p *Plan) pivot() error {
	const flags = unix.MS_NOSUID | unix.MS_NODEV
	for _, step := range []struct {
		name string
		run  func() error
	}{
		{"mount the root", func() error { return unix.Mount("sandbox", p.Data, "tmpfs", flags, "mode=755") }},
		{"enter the root", func() error { return unix.Chdir(p.Data) }},
		{"make /proc", func() error { return unix.Mkdir("proc", 0o555) }},
		// The kernel allows a new /proc only while the old one is in sight.
		{"mount /proc", func() error { return unix.Mount("proc", "proc", "proc", flags|unix.MS_NOEXEC, "") }},
		{"pivot_root", func() error { return unix.PivotRoot(".", ".") }},
		{"leave the old root", func() error { return cmp.Or(unix.Unmount(".", unix.MNT_DETACH), unix.Chdir("/")) }},
	} {
		if err := step.run(); err != nil {
			return fmt.Errorf("%s: %w", step.name, err)
		}
	}
	// The settings of the sandbox's own namespaces would be its user's to change.
	settings, err := cloneTree("/proc/sys", readOnly)
	if err != nil {
		return err
	}
	return attach(settings, "/proc/sys")
}

func (p *Plan) setUpNetwork() error {
	if err := unix.Sethostname([]byte(hostname)); err != nil || p.online() {
		return os.NewSyscallError("sethostname", err)
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	defer unix.Close(fd)
	lo, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	lo.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return os.NewSyscallError("bring up the loopback", unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, lo))
}

// ownItems are the sandbox's writable directories.
func (p *Plan) ownItems() (items []item, err error) {
	for i, target := range [len(DataDirs)]string{p.Setup.Info.Workspace, p.Setup.Info.Home, "/tmp"} {
		if i == 0 && p.workspaceIsMounted() || i == 1 && target == p.Setup.Info.Workspace {
			continue
		}
		it, err := bind(p.Data+"/"+DataDirs[i], target, writable)
		if err != nil {
			return nil, p.explain(err)
		}
		it.follow = true
		items = append(items, it)
	}
	return items, nil
}

// workspaceIsMounted reports whether the workspace is a part of a host mount or
// a volume, which a directory of the sandbox's own would hide.
func (p *Plan) workspaceIsMounted() bool {
	var deepest driver.Mount
	for _, m := range p.Setup.Info.Mounts {
		if driver.Within(m.Target, p.Setup.Info.Workspace) && len(m.Target) > len(deepest.Target) {
			deepest = m
		}
	}
	return deepest.Kind == driver.MountHost || deepest.Kind == driver.MountVolume
}

// baseItems is the system that every sandbox has.
func (p *Plan) baseItems() (items []item, err error) {
	for _, name := range devices {
		it, err := bind(name, name, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_RDONLY)
		if err == nil {
			items = append(items, it)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	items = append(items,
		item{target: "/dev/pts", fsType: "devpts", options: "newinstance,ptmxmode=0666,mode=0620"},
		item{target: "/dev/shm", fsType: "tmpfs", options: "mode=1777"},
		item{target: "/dev/ptmx", link: "pts/ptmx"},
		item{target: "/dev/fd", link: "/proc/self/fd"},
		item{target: "/dev/stdin", link: "/proc/self/fd/0"},
		item{target: "/dev/stdout", link: "/proc/self/fd/1"},
		item{target: "/dev/stderr", link: "/proc/self/fd/2"},
		item{target: "/proc/keys", mask: true}, // it lists the host user's
	)
	system, err := p.systemItems()
	return slices.Concat(items, p.etcItems(), system), err
}

func (p *Plan) systemItems() (items []item, err error) {
	if p.Image != "" {
		return mirror(p.Image, "/", func(name string) bool { return name != "dev" && name != "proc" && name != "sys" && name != "tmp" })
	}
	for _, name := range systemPaths() {
		it := item{target: name}
		// /bin and the like are links into /usr, and a zone's name is its link's text.
		if it.link, _ = os.Readlink(name); !strings.Contains("/"+it.link, "/usr/") {
			it, err = bind(name, name, readOnly)
		}
		if err == nil {
			items = append(items, it)
		} else if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
			return nil, p.explain(err)
		}
		err = nil
	}
	for _, name := range p.hidden() {
		items = append(items, item{target: name, mask: true})
	}
	return append(items, item{target: "/var/tmp", link: "/tmp"}, item{target: "/etc/mtab", link: "/proc/self/mounts"},
		item{target: "/etc/nsswitch.conf", data: []byte("passwd: files\ngroup: files\nhosts: files dns\n")}), nil
}

// etcItems names the sandbox's user and machine.
func (p *Plan) etcItems() []item {
	passwd := []byte("root:x:0:0::" + p.Setup.Info.Home + ":/bin/sh\nnobody:x:65534:65534::/:/bin/false\n")
	group := []byte("root:x:0:\nnogroup:x:65534:\n")
	if p.Image != "" {
		passwd, group = readInside(p.Image, "etc/passwd"), readInside(p.Image, "etc/group")
	}
	// The first entry for a number wins.
	if p.UID != 0 {
		passwd = append(fmt.Appendf(nil, "%s:x:%d:%d::%s:/bin/sh\n", p.UserName, p.UID, p.GID, p.Setup.Info.Home), passwd...)
	}
	if p.GID != 0 {
		group = append(fmt.Appendf(nil, "%s:x:%d:\n", p.UserName, p.GID), group...)
	}
	hosts := []byte("127.0.0.1 localhost " + hostname + "\n::1 localhost\n")
	var items []item
	if p.online() {
		// A host with neither file has no names to pass on.
		resolver, _ := os.ReadFile("/etc/resolv.conf")
		known, _ := os.ReadFile("/etc/hosts")
		hosts, items = append(hosts, known...), []item{{target: "/etc/resolv.conf", data: resolver}}
	}
	return append(items, item{target: "/etc/passwd", data: passwd}, item{target: "/etc/group", data: group},
		item{target: "/etc/hosts", data: hosts}, item{target: "/etc/hostname", data: []byte(hostname + "\n")})
}

// readInside returns nothing for a file that an image lacks, or that links out of it.
func readInside(dir, name string) []byte {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil
	}
	defer root.Close()
	data, _ := root.ReadFile(name)
	return data
}

// mountItems is what the Spec asked for.
func (p *Plan) mountItems() (items []item, err error) {
	for i, m := range p.Setup.Info.Mounts {
		it, attr := item{target: m.Target}, uint64(writable)
		if m.ReadOnly || m.Kind == driver.MountHost && !m.Writable {
			attr = readOnly
		}
		switch {
		case p.Trees[i] != 0:
			it, err = fromTree(p.Trees[i], m.Target)
			err = cmp.Or(err, restrictTree(p.Trees[i], attr))
		case m.Kind == driver.MountHost:
			it, err = bind(m.Source, m.Target, attr)
		case m.Kind == driver.MountVolume:
			it, err = bind(p.Volumes+"/"+m.Source, m.Target, attr)
		case m.Kind == driver.MountTmpfs:
			if it.fsType, it.options = "tmpfs", "mode=1777"; m.Size > 0 {
				it.options += fmt.Sprintf(",size=%d", m.Size)
			}
		case m.Kind == driver.MountSecret:
			it.data, it.secret = m.Data, true
		case m.Kind == driver.MountMask:
			it.mask = true
			it.isDir = slices.ContainsFunc(p.Setup.Info.Mounts, func(o driver.Mount) bool {
				return o.Kind != driver.MountMask && o.Target != m.Target && driver.Within(m.Target, o.Target)
			})
		}
		if err != nil {
			return nil, fmt.Errorf("cannot mount at %q: %w", m.Target, err)
		}
		it.follow, it.asked = true, true
		items = append(items, it)
	}
	return items, nil
}
