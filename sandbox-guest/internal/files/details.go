//go:build linux

package files

import (
	"errors"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox/driver"
)

const (
	userAttributes = "user."
	// maxAttribute is Linux's bound on a list of attributes, and on each value.
	maxAttribute = 64 << 10
)

// A detailer looks up each owner and group once.
type detailer struct{ owners, groups map[uint32]string }

func newDetailer() detailer { return detailer{map[uint32]string{}, map[uint32]string{}} }

func (d detailer) fill(info *driver.FileInfo, name string) {
	if d.owners[info.UID] == "" {
		d.owners[info.UID] = strconv.FormatUint(uint64(info.UID), 10)
		if u, err := user.LookupId(d.owners[info.UID]); err == nil {
			d.owners[info.UID] = u.Username
		}
	}
	if d.groups[info.GID] == "" {
		d.groups[info.GID] = strconv.FormatUint(uint64(info.GID), 10)
		if g, err := user.LookupGroupId(d.groups[info.GID]); err == nil {
			d.groups[info.GID] = g.Name
		}
	}
	details := &info.Details
	details.Owner, details.Group = d.owners[info.UID], d.groups[info.GID]
	if info.Mode&fs.ModeSymlink != 0 {
		resolved, err := filepath.EvalSymlinks(name)
		if target, statErr := os.Stat(name); err == nil && statErr == nil {
			details.Resolved, details.ResolvedMode = resolved, target.Mode()
		}
		return
	}
	var value []byte
	for _, attr := range attributeNames(userAttributes, func(buf []byte) (int, error) { return unix.Listxattr(name, buf) }) {
		if value == nil {
			value, details.Attributes = make([]byte, maxAttribute), map[string]string{}
		}
		if n, err := unix.Getxattr(name, attr, value); err == nil {
			details.Attributes[attr[len(userAttributes):]] = string(value[:n])
		}
	}
}

func attributeNames(prefix string, list func([]byte) (int, error)) (names []string) {
	if size, _ := list(nil); size <= 0 {
		return nil
	}
	buf := make([]byte, maxAttribute)
	size, _ := list(buf)
	for name := range strings.SplitSeq(string(buf[:max(size, 0)]), "\x00") {
		if strings.HasPrefix(name, prefix) {
			names = append(names, name)
		}
	}
	return names
}

// setAttributes replaces a namespace's attributes. Only a file that mayHave any is searched.
func setAttributes(file rawFile, attrs driver.Attributes, mayHave bool) error {
	if attrs.Namespace == "" {
		return nil
	}
	prefix := userAttributes + attrs.Namespace + "."
	if mayHave {
		for _, name := range attributeNames(prefix, func(buf []byte) (int, error) { return unix.Flistxattr(int(file), buf) }) {
			if err := unix.Fremovexattr(int(file), name); err != nil {
				return err
			}
		}
	}
	for key, value := range attrs.Values {
		switch err := unix.Fsetxattr(int(file), prefix+key, []byte(value), 0); err {
		case nil:
		case unix.EOPNOTSUPP:
			return driver.Errorf(errors.ErrUnsupported, "the file system there has no extended attributes")
		case unix.ERANGE, unix.E2BIG:
			return driver.Errorf(fs.ErrInvalid, "the attribute %.100q is too long for the file system", key)
		default:
			return err
		}
	}
	return nil
}
