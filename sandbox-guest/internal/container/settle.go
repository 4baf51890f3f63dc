//go:build linux

package container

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

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox-guest/internal/account"
	"github.com/sandseam/sandseam/sandbox/driver"
)

// isOurs is false in a container that the user made, which has no record and so
// no time of creation. Nothing that exists there is changed.
func isOurs(info *driver.Info) bool { return !info.Created.IsZero() }

// makeTempDir serves an image that has none, or has an empty volume there.
func makeTempDir(dir string, mounts []driver.Mount) {
	if slices.ContainsFunc(mounts, func(m driver.Mount) bool { return m.Kind == driver.MountHost && resolve(m.Target) == dir }) {
		return
	}
	_ = os.Mkdir(dir, 0o755) // the caller has another place
	var st unix.Stat_t
	if unix.Lstat(dir, &st) == nil && st.Mode == unix.S_IFDIR|0o755 && st.Uid == 0 {
		_ = unix.Chmod(dir, 0o1777)
	}
}

// nameLoopback fills the hosts file that Docker leaves empty when it sets up no network.
func nameLoopback() {
	const name = "/etc/hosts"
	if info, err := os.Lstat(name); err != nil || !info.Mode().IsRegular() || info.Size() > 0 || slices.Contains(mountPoints(), name) {
		return
	}
	host, _ := os.Hostname()
	_ = os.WriteFile(name, []byte("127.0.0.1\tlocalhost\n::1\tlocalhost\n127.0.1.1\t"+host+"\n"), 0o644) // only names depend on it
}

// settle gives the user a workspace, a home and the volumes.
func settle(info *driver.Info, user *account.User, tempDir string) error {
	s := settler{user: user, kinds: map[string]driver.MountKind{}}
	for _, m := range info.Mounts {
		s.kinds[resolve(m.Target)] = m.Kind
	}
	err := s.makeDir(info.Workspace)
	if err == nil && isOurs(info) {
		err = s.takeWorkspace(info.Workspace)
	}
	if err != nil {
		return fmt.Errorf("cannot make the workspace: %w", err)
	}
	if !isOurs(info) {
		return nil
	}
	info.Home = s.home(cmp.Or(info.Home, user.Home), tempDir)
	own := []string{info.Workspace, info.Home}
	for _, m := range info.Mounts {
		if m.Kind == driver.MountVolume && !m.ReadOnly || m.Kind == driver.MountTmpfs {
			s.takeFromRoot(m.Target)
			own = append(own, m.Target)
		}
		// The engine has made the missing parents of a mount as root.
		below := func(dir string) bool {
			return slices.ContainsFunc(own, func(top string) bool { return driver.Within(top, dir) })
		}
		for dir := path.Dir(m.Target); dir != "/" && m.Kind != driver.MountMask && below(dir); dir = path.Dir(dir) {
			s.takeFromRoot(dir)
		}
	}
	return nil
}

type settler struct {
	user *account.User
	// kinds are those of the mounts, by where their targets lead.
	kinds map[string]driver.MountKind
}

// ownerOf tells whose dir is, unless it is the host's, is open to all anyway,
// or is behind a symlink, which a command may have left before a restart.
func (s settler) ownerOf(dir string) (uid int, mayTake bool) {
	var st unix.Stat_t
	if resolve(dir) != dir || unix.Lstat(dir, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFDIR || st.Mode&unix.S_ISVTX != 0 {
		return 0, false
	}
	return int(st.Uid), !s.onHost(dir)
}

func (s settler) onHost(dir string) bool { return s.kindAt(dir) == driver.MountHost }

// kindAt returns the kind of the innermost mount that holds dir, if any.
func (s settler) kindAt(dir string) driver.MountKind {
	for s.kinds[dir] == "" && dir != path.Dir(dir) {
		dir = path.Dir(dir)
	}
	return s.kinds[dir]
}

func (s settler) takeFromRoot(dir string) {
	if uid, ok := s.ownerOf(dir); ok && uid == 0 && s.user.UID != 0 {
		_ = os.Lchown(dir, s.user.UID, s.user.GID) // a read-only one stays as it is
	}
}

func (s settler) makeDir(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// Where the user can make it, as in a host mount, its parents are the user's too.
	if s.user.Do(func() error { return os.MkdirAll(dir, 0o755) }) == nil {
		return nil
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return os.Lchown(dir, s.user.UID, s.user.GID)
}

// takeWorkspace hands over what the image has there. The directory itself comes
// last, so that the next start finishes what a crash interrupts.
func (s settler) takeWorkspace(top string) error {
	previous, ok := s.ownerOf(top)
	if !ok || previous == s.user.UID || s.kindAt(top) == driver.MountVolume {
		return nil
	}
	points := mountPoints()
	err := filepath.WalkDir(top, func(name string, d fs.DirEntry, err error) error {
		var st unix.Stat_t
		switch mounted := slices.Contains(points, name); {
		case err != nil || name == top:
			return err
		case mounted && d.IsDir():
			return fs.SkipDir
		case mounted || unix.Lstat(name, &st) != nil || int(st.Uid) != previous:
			return nil
		}
		return os.Lchown(name, s.user.UID, s.user.GID)
	})
	if err != nil {
		return err
	}
	return os.Lchown(top, s.user.UID, s.user.GID)
}

// home returns the first usual place that the user can write, or else named.
func (s settler) home(named, tempDir string) string {
	own := path.Join("/home", s.user.Name)
	if s.user.UID == 0 {
		own = "/root"
	}
	for _, dir := range []string{named, own, tempDir + "/home-" + strconv.Itoa(s.user.UID)} {
		if dir == "/" || dir == "/nonexistent" || !path.IsAbs(dir) {
			continue
		}
		if s.onHost(dir) {
			if _, err := os.Stat(dir); err == nil && dir == named {
				return dir // it was mounted there to be the home
			}
			continue
		}
		if s.makeDir(dir) != nil {
			continue
		}
		if dir == own {
			s.takeFromRoot(dir)
		}
		if s.user.Do(func() error { return unix.Faccessat(unix.AT_FDCWD, dir, unix.W_OK, unix.AT_EACCESS) }) == nil {
			return dir
		}
	}
	return named
}
