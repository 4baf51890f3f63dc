//go:build linux

package keeper

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox-guest/internal/confine"
	"github.com/sandseam/sandseam/sandbox/driver"
)

// defaultUID is the sandbox's user and group as it sees them, in a namespace.
const defaultUID = 1000

const home, spareHome = "/home/sandbox", "/sandbox-home"

func unsupported(format string, args ...any) error {
	return driver.Errorf(errors.ErrUnsupported, format, args...)
}

func checkPlatform(platform string) error {
	if own := "linux/" + runtime.GOARCH; platform != "" && platform != own {
		return unsupported("this machine is %s and cannot run %s: use the docker backend", own, platform)
	}
	return nil
}

// canBeNobody reports whether this is a root that has other users, and not an
// ordinary user who is called root inside a namespace.
var canBeNobody = sync.OnceValue(func() bool {
	if os.Geteuid() != 0 {
		return false
	}
	text, err := os.ReadFile("/proc/self/uid_map")
	for line := range strings.Lines(string(text)) {
		var inside, outside, count int64
		if _, err := fmt.Sscan(line, &inside, &outside, &count); err == nil && inside <= confine.Nobody && confine.Nobody < inside+count {
			return true
		}
	}
	return err != nil
})

// plan says how to confine r with those mounts, or refuses what cannot be enforced.
func (k *keeper) plan(r *record, mounts []driver.Mount) (p confine.Plan, err error) {
	info := r.info(driver.StateRunning)
	if info.Capabilities, err = confine.Capabilities(r.Isolation, r.Network); err != nil {
		return p, err
	}
	info.Capabilities.Pause, info.Capabilities.Stats = true, true
	p = confine.Plan{
		Data:    filepath.Join(cmp.Or(r.Outside, filepath.Join(k.store.dir, sandboxesDir, r.Name)), r.ID),
		Volumes: volumesDir, Hide: []string{os.Getenv("HOME"), k.store.dir},
		AsNobody: r.Isolation != driver.IsolationNone && canBeNobody(),
	}
	if r.Processes == 0 && r.Isolation != driver.IsolationNone {
		p.MaxProcesses = driver.DefaultProcesses + driver.GuestThreads
	}
	if r.Isolation == driver.IsolationNamespace {
		// Relative, since the guest may have no right to pass the state directory's parents.
		p.Data = filepath.Join(sandboxesDir, r.Name, r.ID)
		info.Workspace, info.Home = cmp.Or(r.Workspace, driver.DefaultWorkspace), home
		// The home must not have to be made inside something else.
		if info.Workspace == "/home" || slices.ContainsFunc(mounts, func(m driver.Mount) bool { return m.Target == "/home" }) {
			info.Home = spareHome
		}
		if p.UserName = "sandbox"; r.User == "user" {
			if p.UserName = r.User; info.Workspace == "/home/user" {
				info.Home = info.Workspace
			}
		}
		p.UID, p.GID, err = parseUser(r.User)
		err = cmp.Or(err, checkWorkspace(info.Workspace))
	} else {
		info.Workspace, info.Home = p.Data+"/"+confine.DataDirs[0], p.Data+"/"+confine.DataDirs[1]
		if err = checkWithoutNamespaces(r, mounts, p.AsNobody); p.MaxProcesses > 0 {
			p.MaxProcesses += machineThreads() // here the limit counts all of the user's
		}
	}
	if r.Processes > 0 {
		info.Capabilities.Gaps = slices.DeleteFunc(info.Capabilities.Gaps, func(g driver.Gap) bool { return g == driver.GapProcessCap })
	}
	for _, m := range mounts {
		if m.Target = driver.Abs(info.Workspace, m.Target); m.Kind == driver.MountHost && err == nil {
			err = checkSource(m.Source)
		}
		info.Mounts = append(info.Mounts, m)
	}
	if err == nil && r.Isolation != driver.IsolationNone {
		info.Mounts, err = k.store.hideIn(info.Mounts, r.Isolation)
	}
	p.Setup.Info, p.Setup.Env, p.Setup.IdleTimeout = info, r.Env, r.IdleTimeout
	return p, err
}

// hideIn masks the state directory wherever a host mount would show it, as one
// of the user's home does: it leads into every other sandbox.
func (s *store) hideIn(mounts []driver.Mount, level driver.Isolation) ([]driver.Mount, error) {
	for _, m := range mounts {
		source, _ := filepath.EvalSymlinks(m.Source)
		if m.Kind != driver.MountHost || !driver.Within(source, s.dir) {
			continue
		}
		if source == s.dir || level != driver.IsolationNamespace {
			return nil, unsupported("the mount of %s would expose the other sandboxes in %s: mount less, or keep them elsewhere with ?dir=", m.Source, s.dir)
		}
		mask := driver.Mount{Kind: driver.MountMask, Target: filepath.Join(m.Target, strings.TrimPrefix(s.dir, source))}
		if !slices.ContainsFunc(mounts, func(o driver.Mount) bool { return o.Target == mask.Target }) {
			mounts = append(mounts, mask)
		}
	}
	return mounts, nil
}

func checkWorkspace(dir string) error {
	if dir == home || dir == spareHome || dir == "/tmp" || dir == "/etc" || driver.Within("/proc", dir) || driver.Within("/dev", dir) {
		return driver.Errorf(fs.ErrInvalid, "the workspace cannot be at %s, which the sandbox needs for itself", dir)
	}
	return nil
}

func checkSource(source string) error {
	if !filepath.IsAbs(source) {
		return driver.Errorf(fs.ErrInvalid, "the mount source %q must be an absolute path", source)
	}
	if _, err := os.Stat(source); err != nil {
		return fmt.Errorf("mount source %q: %w", source, errors.Unwrap(err))
	}
	return nil
}

// parseUser reads the numbers under which the one user of a namespace appears.
func parseUser(user string) (uid, gid int, err error) {
	name, group, _ := strings.Cut(cmp.Or(user, "sandbox"), ":")
	ids := [2]int{}
	for i, text := range []string{name, cmp.Or(group, name)} {
		switch id, err := strconv.ParseUint(text, 10, 31); {
		case text == "sandbox" || user == "user":
			ids[i] = defaultUID
		case text == "root":
		case err != nil || id == confine.Nobody:
			return 0, 0, unsupported("cannot run as %q: this backend has one user, which can be called sandbox, user, root or a number other than %d", user, confine.Nobody)
		default:
			ids[i] = int(id)
		}
	}
	return ids[0], ids[1], nil
}

func checkWithoutNamespaces(r *record, mounts []driver.Mount, asNobody bool) error {
	needs := func(what string) error {
		return unsupported("%s needs the namespace level, and this sandbox is at the level %q", what, r.Isolation)
	}
	switch {
	case r.Image != "":
		return needs("an image")
	case r.Workspace != "":
		return needs("choosing the workspace's path")
	case r.User != "":
		return needs("choosing the user")
	}
	for _, m := range mounts {
		// All that can be done here is to allow a path where it is.
		switch {
		case m.Kind != driver.MountHost:
			return needs("a " + string(m.Kind) + " mount")
		case filepath.Clean(m.Source) != m.Target:
			return needs("mounting " + m.Source + " at another path")
		case asNobody:
			return needs("a mount in a sandbox that root makes")
		case !m.Writable && r.Isolation == driver.IsolationNone:
			return needs("a read-only mount")
		case !m.Writable && slices.ContainsFunc(mounts, func(o driver.Mount) bool { return o.Writable && driver.Within(o.Target, m.Target) }):
			return needs("a read-only mount inside a writable one")
		}
	}
	return nil
}

func machineThreads() uint64 {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // it cannot fail
	return uint64(info.Procs)
}
