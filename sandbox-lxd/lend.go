package lxd

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox/spawn"
)

// guestDevice is the disk that is a lent guest.
const guestDevice = prefix + "guest"

// staleCopy is the age at which a copy of the guest makes way for a new one.
// An instance that has it mounted does not notice.
const staleCopy = 30 * 24 * time.Hour

// lendable returns a copy of the guest in the user's cache, for the server to
// mount, or "" if there can be none. That spares a push, for which the server
// starts a helper and syncs its whole pool.
func lendable(guest *spawn.Binary) string {
	if runtime.GOOS != "linux" { // then the server is in a VM
		return ""
	}
	program, err := guest.Bytes()
	cache, cacheErr := os.UserCacheDir()
	dir := filepath.Join(cache, "sandseam", "lxd")
	if err != nil || cacheErr != nil || os.MkdirAll(dir, 0o700) != nil {
		return ""
	}
	if info, err := os.Lstat(dir); err != nil || info.Mode().Perm()&0o077 != 0 || ownerOf(info).uid != os.Geteuid() {
		return ""
	}
	entries, _ := os.ReadDir(dir) // or else another copy is made
	for _, entry := range entries {
		if name := filepath.Join(dir, entry.Name()); strings.HasPrefix(entry.Name(), guest.FileName()) {
			if found, err := os.ReadFile(name); err == nil && bytes.Equal(found, program) {
				return name
			}
		}
	}
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > staleCopy {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
	// The socket may lead to another machine, where nobody can guess this name.
	name := filepath.Join(dir, guest.FileName()+"-"+rand.Text())
	// The instance's root is not the file's owner.
	const mode fs.FileMode = 0o555
	draft := filepath.Join(dir, "draft-"+rand.Text())
	defer os.Remove(draft)
	if os.WriteFile(draft, program, mode) != nil || os.Chmod(draft, mode) != nil || os.Rename(draft, name) != nil {
		return ""
	}
	return name
}

// mayBeTheLoan reports whether err can come of a server that cannot see, may not
// mount or cannot run our copy of the guest.
func mayBeTheLoan(err error) bool {
	return refused(err) || errors.Is(err, errNoProgram) || errors.Is(err, errors.ErrUnsupported)
}
