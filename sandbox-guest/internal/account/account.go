//go:build linux

// Package account finds the sandbox's users, and does file work with their rights.
package account

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"os/user"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// A User is someone whom commands and file calls act as.
type User struct {
	// Name is the number, for a user with no entry in /etc/passwd.
	Name, Home string
	UID, GID   int
	Groups     []int
	// Other is whether the user is not the one that the guest runs as.
	Other bool
}

// Lookup finds "name", "uid" or either with ":group". Empty is the guest's own user.
func Lookup(spec string) (*User, error) {
	name, group, hasGroup := strings.Cut(spec, ":")
	if spec == "" {
		name = strconv.Itoa(os.Getuid())
	}
	u := &User{Name: name, Home: "/"}
	id, numeric := parseID(name)
	find := user.Lookup
	if numeric {
		find = user.LookupId
	}
	entry, err := find(name)
	switch {
	case err == nil:
		u.Name, u.Home = entry.Username, cmp.Or(entry.HomeDir, "/")
		u.UID, _ = parseID(entry.Uid)
		u.GID, _ = parseID(entry.Gid)
	case numeric:
		u.UID, u.GID = id, id
	case name == "root":
	default:
		return nil, driver.Errorf(fs.ErrNotExist, "the sandbox has no user %q: use one from its /etc/passwd, or a number", name)
	}
	if spec == "" {
		u.GID = os.Getgid()
	}
	if hasGroup {
		if u.GID, err = lookupGroup(group); err != nil {
			return nil, err
		}
	}
	if u.Other = u.UID != os.Getuid() || u.GID != os.Getgid(); u.Other && entry != nil && !hasGroup {
		ids, _ := entry.GroupIds() // an image may have no /etc/group
		for _, text := range ids {
			id, _ := parseID(text)
			u.Groups = append(u.Groups, id)
		}
	}
	return u, nil
}

func parseID(text string) (int, bool) {
	id, err := strconv.ParseUint(text, 10, 31)
	return int(id), err == nil
}

func lookupGroup(name string) (int, error) {
	if id, ok := parseID(name); ok {
		return id, nil
	}
	g, err := user.LookupGroup(name)
	if err != nil {
		return 0, driver.Errorf(fs.ErrNotExist, "the sandbox has no group %q", name)
	}
	id, _ := parseID(g.Gid)
	return id, nil
}

// Credential returns what starts a process as u, or nil for the guest's own user.
func (u *User) Credential() *syscall.Credential {
	if !u.Other {
		return nil
	}
	c := &syscall.Credential{Uid: uint32(u.UID), Gid: uint32(u.GID)}
	for _, id := range u.Groups {
		c.Groups = append(c.Groups, uint32(id))
	}
	return c
}

// Do runs fn with u's rights over files. They hold for the calling goroutine only.
func (u *User) Do(fn func() error) error {
	if !u.Other {
		return fn()
	}
	own, err := unix.Getgroups()
	if err != nil {
		return err
	}
	runtime.LockOSThread()
	defer func() {
		// A thread that cannot be restored stays locked, and so ends with its goroutine.
		if become(os.Getuid(), os.Getgid(), own) == nil {
			runtime.UnlockOSThread()
		}
	}()
	if err := become(u.UID, u.GID, u.Groups); err != nil {
		return driver.Errorf(fs.ErrPermission, "cannot act as user %s: %w", u.Name, err)
	}
	return fn()
}

// become changes one thread: unlike package syscall's, these calls touch no other.
func become(uid, gid int, groups []int) error {
	if err := unix.Setgroups(groups); err != nil {
		return err
	}
	// These never fail, and tell the value that they found.
	_, _ = unix.Setfsgid(gid), unix.Setfsuid(uid)
	nowGID, _ := unix.SetfsgidRetGid(-1)
	nowUID, _ := unix.SetfsuidRetUid(-1)
	if nowUID != uid || nowGID != gid {
		return unix.EPERM
	}
	return nil
}

// A Book knows the sandbox's user, and whether others may be asked for.
type Book struct {
	Default   *User
	CanSwitch bool
}

// Find returns the user that a request names.
func (b Book) Find(spec string) (*User, error) {
	if spec == "" || spec == b.Default.Name {
		return b.Default, nil
	}
	u, err := Lookup(spec)
	switch {
	case err == nil && u.UID == b.Default.UID && u.GID == b.Default.GID:
		return b.Default, nil
	case !b.CanSwitch:
		return nil, driver.Errorf(errors.ErrUnsupported, "cannot act as %q: this sandbox has only the user %s", spec, b.Default.Name)
	}
	return u, err
}
