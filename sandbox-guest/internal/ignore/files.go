//go:build linux

package ignore

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"
)

// The names in a directory that bear on its rules.
const (
	GitDir = ".git"
	File   = ".gitignore"
)

const maxFile = 1 << 20

// Above returns the rules that dir, an absolute path without symlinks that
// ends in a slash, inherits. It inherits none if they leave out dir itself:
// whoever names an ignored directory wants to see inside it.
func Above(dir string) *Rules {
	var r *Rules
	for end := 1; end < len(dir); {
		// What lies outside the search and cannot be read hides nothing.
		r, _ = r.Enter(dir[:end])
		end += strings.IndexByte(dir[end:], '/') + 1
		if child := dir[:end-1]; path.Base(child) == GitDir || r.Ignored(child, true) {
			r = nil
		}
	}
	return r
}

// Enter returns the rules that hold in dir, which ends in a slash, given those
// of its parent. The top of a repository inherits none. If a file cannot be
// read, the error is an [*fs.PathError] and the rules are those of the others.
func (r *Rules) Enter(dir string) (*Rules, error) {
	var excludeErr error
	if info, err := os.Stat(dir + GitDir); err == nil {
		gitDir := dir + GitDir
		if !info.IsDir() {
			gitDir = follow(follow(dir, GitDir, "gitdir: "), "commondir", "")
		}
		r, excludeErr = (*Rules)(nil).withFile(dir, path.Join(gitDir, "info/exclude"), 0)
	}
	r, err := r.withFile(dir, dir+File, syscall.O_NOFOLLOW)
	return r, cmp.Or(err, excludeErr)
}

// follow returns the directory that a file in dir points to, or else dir. That
// is how a submodule or a linked work tree finds its repository.
func follow(dir, name, prefix string) string {
	text, _ := read(path.Join(dir, name), 0)
	target := strings.TrimRight(strings.TrimPrefix(text, prefix), "\r\n")
	if path.IsAbs(target) {
		return target
	}
	return path.Join(dir, target)
}

func (r *Rules) withFile(dir, name string, flags int) (*Rules, error) {
	text, err := read(name, flags)
	r, _ = r.With(dir, text)
	return r, err
}

// read returns the text of a regular file, and nothing for anything else.
func read(name string, flags int) (string, error) {
	f, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY|flags, 0)
	if err != nil {
		for _, absent := range []error{fs.ErrNotExist, syscall.ENOTDIR, syscall.ELOOP, syscall.ENXIO} {
			if errors.Is(err, absent) {
				return "", nil
			}
		}
		return "", err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return "", err
	}
	data, err := io.ReadAll(io.LimitReader(f, maxFile+1))
	if len(data) > maxFile {
		return "", &fs.PathError{Op: "read", Path: name, Err: syscall.EFBIG}
	}
	return string(data), err
}
