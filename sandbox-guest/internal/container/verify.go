//go:build linux

package container

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// verifyMounts looks at what an engine has made, since engines and their
// runtimes leave out what they do not know and say nothing.
func verifyMounts(mounts []driver.Mount) error {
	// A command could point such a link at a program of its own.
	if dir := filepath.Dir(os.Args[0]); resolve(dir) != dir || !readOnly(dir) {
		return driver.Errorf(driver.ErrImage, "%s is not a read-only directory: use an image that has nothing at that path", dir)
	}
	var masks []string
	for _, m := range mounts {
		if m.Kind == driver.MountMask {
			masks = append(masks, resolve(m.Target))
		}
	}
	for _, m := range mounts {
		target := resolve(m.Target)
		hiddenBy := slices.IndexFunc(masks, func(mask string) bool { return driver.Within(mask, target) })
		var err error
		switch {
		case m.Kind == driver.MountMask:
			err = verifyMask(m.Target)
		case hiddenBy >= 0:
			err = unsupported("the mask at %s would hide the mount at %s: use a tmpfs in place of the mask", masks[hiddenBy], m.Target)
		case m.Kind == driver.MountTmpfs && !inMemory(target):
			err = unsupported("the engine did not put %s in memory: use its default runtime", m.Target)
		case m.Kind == driver.MountSecret:
			err = verifySecret(m)
		case m.Kind == driver.MountHost && !m.Writable || m.ReadOnly:
			err = verifyReadOnly(target, mounts)
		}
		if err == nil && (m.Kind == driver.MountMask || m.Kind == driver.MountHost && !m.Writable) {
			err = verifyPinned(target, mounts)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// verifyPinned refuses to guard a host's file whose parent a command could rename,
// which would take the file from under the guard at the next start.
func verifyPinned(target string, mounts []driver.Mount) error {
	if _, err := os.Stat(target); err != nil {
		return nil //nolint:nilerr // there is nothing to guard
	}
	for _, m := range mounts {
		if m.Kind != driver.MountHost || !m.Writable {
			continue
		}
		top, points := resolve(m.Target), mountPoints()
		for dir := filepath.Dir(target); dir != top && driver.Within(top, dir); dir = filepath.Dir(dir) {
			if !slices.Contains(points, dir) && !readOnly(dir) {
				return unsupported("a command could rename %s and so get at %s: give that directory a mount of its own too", dir, target)
			}
		}
	}
	return nil
}

func unsupported(format string, args ...any) error {
	return driver.Errorf(errors.ErrUnsupported, format, args...)
}

// resolve returns where name leads, or name itself if that is nowhere.
func resolve(name string) string {
	if resolved, err := filepath.EvalSymlinks(name); err == nil {
		return resolved
	}
	return name
}

func readOnly(name string) bool {
	var st unix.Statfs_t
	return unix.Statfs(name, &st) == nil && st.Flags&unix.ST_RDONLY != 0
}

func inMemory(name string) bool {
	var st unix.Statfs_t
	return unix.Statfs(name, &st) == nil && (uint32(st.Type) == unix.TMPFS_MAGIC || uint32(st.Type) == unix.RAMFS_MAGIC)
}

func verifyMask(target string) error {
	info, err := os.Stat(target)
	if err != nil {
		return nil //nolint:nilerr // what root cannot reach, no command can
	}
	null, _ := os.Stat(os.DevNull)
	entries, _ := os.ReadDir(target)
	if os.SameFile(info, null) || info.IsDir() && len(entries) == 0 && readOnly(target) {
		return nil
	}
	return unsupported("the engine did not mask %s: use its default runtime", target)
}

func verifySecret(m driver.Mount) error {
	data, err := os.ReadFile(m.Target)
	if err != nil || !bytes.Equal(data, m.Data) || !readOnly(m.Target) {
		return driver.Errorf(driver.ErrUnavailable, "the secret at %s is not the one that was given: another program may have started the sandbox meanwhile", m.Target)
	}
	return nil
}

// verifyReadOnly also finds the mounts below a source, which Docker before 25
// and Podman leave writable.
func verifyReadOnly(target string, mounts []driver.Mount) error {
	for _, point := range mountPoints() {
		if !driver.Within(target, point) || readOnly(point) || unix.Access(point, unix.F_OK) != nil {
			continue
		}
		asked := slices.ContainsFunc(mounts, func(m driver.Mount) bool {
			inner := resolve(m.Target)
			return inner != target && driver.Within(target, inner) && driver.Within(inner, point)
		})
		if !asked {
			return unsupported("the engine left %s writable, inside the read-only mount at %s: give it a mount or a mask of its own", point, target)
		}
	}
	return nil
}

func mountPoints() (points []string) {
	text, _ := os.ReadFile("/proc/self/mounts") // a guest cannot work without /proc
	for line := range strings.Lines(string(text)) {
		if fields := strings.Split(line, " "); len(fields) > 1 {
			points = append(points, unescape(fields[1]))
		}
	}
	return points
}

// unescape undoes the octal escapes of /proc/self/mounts.
func unescape(field string) string {
	parts := strings.Split(field, `\`)
	for i, part := range parts[1:] {
		if b, err := strconv.ParseUint(part[:min(3, len(part))], 8, 8); err == nil {
			parts[i+1] = string([]byte{byte(b)}) + part[min(3, len(part)):]
		}
	}
	return strings.Join(parts, "")
}
