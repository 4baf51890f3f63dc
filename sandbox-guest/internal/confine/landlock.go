//go:build linux

package confine

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// The versions of Landlock's ABI that matter here.
const (
	// abiTruncate is the first that stops truncation, and the least that we accept.
	abiTruncate = 3
	// abiScopes keeps signals and abstract sockets inside a domain.
	abiScopes = 6
)

const (
	mayRead = unix.LANDLOCK_ACCESS_FS_EXECUTE | unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_READ_DIR
	// allRights is every right up to abiTruncate.
	allRights = unix.LANDLOCK_ACCESS_FS_TRUNCATE<<1 - 1
	mayWrite  = allRights &^ (unix.LANDLOCK_ACCESS_FS_MAKE_CHAR | unix.LANDLOCK_ACCESS_FS_MAKE_BLOCK)
	// fileRights are those that a rule on a file, and not a directory, may have.
	fileRights = unix.LANDLOCK_ACCESS_FS_EXECUTE | unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_WRITE_FILE | unix.LANDLOCK_ACCESS_FS_TRUNCATE
)

// landlockABI returns 0 where there is no Landlock.
func landlockABI() int {
	abi, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 {
		return 0
	}
	return int(abi)
}

// Capabilities describes a sandbox of that level on this machine, or refuses.
func Capabilities(level driver.Isolation, network driver.Network) (can driver.Capabilities, err error) {
	can = driver.Capabilities{Isolation: level, Network: driver.NetworkNone}
	if network == driver.NetworkOpen {
		can.Network = network
	}
	switch level {
	case driver.IsolationNamespace:
		can.MountKinds = []driver.MountKind{driver.MountHost, driver.MountTmpfs, driver.MountVolume, driver.MountSecret, driver.MountMask}
		if network == driver.NetworkOpen && landlockABI() < abiScopes {
			can.Gaps = []driver.Gap{driver.GapSockets}
		}
	case driver.IsolationLandlock:
		can.Gaps = []driver.Gap{driver.GapMetadata, driver.GapProcessList, driver.GapSharedTmp}
		if abi := landlockABI(); abi < abiTruncate {
			return can, driver.Errorf(errors.ErrUnsupported, "the landlock level needs Linux 6.2 or later, with landlock among its security modules "+
				"and allowed by any container's seccomp profile (found ABI %d): use another level or backend", abi)
		} else if abi < abiScopes {
			can.Gaps = append(can.Gaps, driver.GapSignals)
		}
	case driver.IsolationNone:
		if network == driver.NetworkNone {
			return can, driver.Errorf(errors.ErrUnsupported, "isolation \"none\" cannot take the network away: use another level")
		}
		can.Network, can.Gaps = driver.NetworkOpen, []driver.Gap{
			driver.GapFiles, driver.GapMetadata, driver.GapProcessList, driver.GapSignals,
			driver.GapSockets, driver.GapSharedTmp, driver.GapKernel, driver.GapProcessCap,
		}
	default:
		return can, driver.Errorf(errors.ErrUnsupported, "this backend has no isolation %q: use namespace, landlock or none, or the docker or lxd backend", level)
	}
	return can, nil
}

// usesLandlock also holds for a namespace that shares the host's network, and
// with it the host's abstract sockets.
func (p *Plan) usesLandlock() bool {
	return p.level() == driver.IsolationLandlock || p.level() == driver.IsolationNamespace && p.online() && landlockABI() >= abiScopes
}

// applyLandlock confines the calling thread.
func (p *Plan) applyLandlock() error {
	var attr unix.LandlockRulesetAttr
	if landlockABI() >= abiScopes {
		attr.Scoped = unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET | unix.LANDLOCK_SCOPE_SIGNAL
	}
	if p.level() == driver.IsolationLandlock {
		attr.Handled_access_fs = allRights
	}
	fd, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr), 0)
	if errno != 0 {
		return os.NewSyscallError("landlock_create_ruleset", errno)
	}
	defer unix.Close(int(fd))
	if attr.Handled_access_fs != 0 {
		if err := p.grantAll(ruleset(fd)); err != nil {
			return err
		}
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return os.NewSyscallError("prctl", err)
	}
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, fd, 0, 0); errno != 0 {
		return os.NewSyscallError("landlock_restrict_self", errno)
	}
	return nil
}

func (p *Plan) grantAll(rules ruleset) error {
	readable := append(systemPaths(), Self, "/proc", "/etc/passwd", "/etc/group", "/etc/nsswitch.conf")
	if p.online() {
		readable = append(readable, "/etc/hosts", "/etc/resolv.conf")
	}
	hidden := p.hidden()
	// What the host lacks is no matter: a rule that fails only allows less.
	for _, name := range readable {
		rules.grantExcept(name, hidden)
	}
	for _, name := range devices {
		_ = rules.grant(name, mayWrite)
	}
	var err error
	for _, dir := range DataDirs {
		err = errors.Join(err, rules.grant(p.Data+"/"+dir, mayWrite))
	}
	for _, m := range p.Setup.Info.Mounts {
		if m.Writable {
			err = errors.Join(err, rules.grant(m.Source, mayWrite))
		} else {
			err = errors.Join(err, rules.grant(m.Source, mayRead))
		}
	}
	return err
}

type ruleset int

// grantExcept allows reading name, but for what is hidden below it. A rule
// covers a whole tree, so it goes round a hidden path entry by entry.
func (r ruleset) grantExcept(name string, hidden []string) {
	if !slices.ContainsFunc(hidden, func(h string) bool { return driver.Within(name, h) }) {
		_ = r.grant(name, mayRead)
	} else if !slices.Contains(hidden, name) {
		entries, _ := os.ReadDir(name)
		for _, e := range entries {
			if e.Type()&os.ModeSymlink == 0 {
				r.grantExcept(path.Join(name, e.Name()), hidden)
			}
		}
	}
}

func (r ruleset) grant(name string, rights uint64) error {
	fd, err := unix.Open(name, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("cannot allow %q: %w", name, err)
	}
	defer unix.Close(fd)
	var st unix.Stat_t
	if unix.Fstat(fd, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFDIR {
		rights &= fileRights
	}
	rule := unix.LandlockPathBeneathAttr{Allowed_access: rights, Parent_fd: int32(fd)}
	if _, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, uintptr(r), unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&rule)), 0, 0, 0); errno != 0 {
		return fmt.Errorf("cannot allow %q: %w", name, errno)
	}
	return nil
}
