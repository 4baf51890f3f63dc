package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"io/fs"
	"strings"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// MaxReadFile is the largest file that [Sandbox.ReadFile] holds in memory.
const MaxReadFile = 1 << 30

const (
	maxPath  = 4095
	modeBits = fs.ModePerm | fs.ModeSetuid | fs.ModeSetgid | fs.ModeSticky
)

// ReadFile returns a file's content. [Sandbox.ReadTo] streams one of any size.
func (s *Sandbox) ReadFile(ctx context.Context, name string) ([]byte, error) {
	var buf fileBuffer
	if err := s.ReadTo(ctx, name, &buf); err != nil {
		return nil, err
	}
	return buf.data, nil
}

// ReadTo copies a file to w.
func (s *Sandbox) ReadTo(ctx context.Context, name string, w io.Writer) error {
	return s.ReadRange(ctx, name, 0, -1, w)
}

// ReadRange copies at most length bytes at offset to w, or all that follow if
// length is negative.
func (s *Sandbox) ReadRange(ctx context.Context, name string, offset, length int64, w io.Writer) error {
	return s.file(ctx, "read", name, func(p driver.Path) error {
		if offset < 0 {
			return invalid("negative offset")
		}
		return s.conn.driver.ReadFile(ctx, driver.ReadRequest{Path: p, Offset: offset, Length: length}, w)
	})
}

// WriteFile replaces a file's content, all or nothing. It makes parents and
// goes through symlinks. A new file gets exactly perm, or 0644 if that is 0; an
// existing one keeps its mode.
func (s *Sandbox) WriteFile(ctx context.Context, name string, data []byte, perm fs.FileMode) error {
	return s.WriteFrom(ctx, name, bytes.NewReader(data), perm)
}

// WriteFrom is [Sandbox.WriteFile] for a stream. If r fails, nothing changes.
// A call that fails does not wait for a Read of r that is under way.
func (s *Sandbox) WriteFrom(ctx context.Context, name string, r io.Reader, perm fs.FileMode) error {
	return s.write(ctx, name, driver.WriteRequest{Mode: perm}, r)
}

// WriteRange overwrites a file at offset and leaves the rest, making the file if
// need be. Unlike WriteFile, it can fail halfway.
func (s *Sandbox) WriteRange(ctx context.Context, name string, offset int64, r io.Reader) error {
	if offset < 0 {
		return &fs.PathError{Op: "write", Path: name, Err: invalid("negative offset")}
	}
	return s.write(ctx, name, driver.WriteRequest{InPlace: true, Offset: offset}, r)
}

// Append is [Sandbox.WriteRange] at the file's end.
func (s *Sandbox) Append(ctx context.Context, name string, r io.Reader) error {
	return s.write(ctx, name, driver.WriteRequest{InPlace: true, Offset: -1}, r)
}

func (s *Sandbox) write(ctx context.Context, name string, req driver.WriteRequest, r io.Reader) error {
	return s.file(ctx, "write", name, func(p driver.Path) error {
		if s.masked(name) {
			return driver.Errorf(fs.ErrPermission, "a mask hides that path")
		}
		req.Path, req.Mode = p, cmp.Or(req.Mode&modeBits, 0o644)
		return s.conn.driver.WriteFile(ctx, req, r)
	})
}

// Stat describes a file, following symlinks.
func (s *Sandbox) Stat(ctx context.Context, name string) (FileInfo, error) {
	return s.stat(ctx, "stat", name, driver.StatRequest{})
}

// Lstat describes a file, or a symlink itself.
func (s *Sandbox) Lstat(ctx context.Context, name string) (FileInfo, error) {
	return s.stat(ctx, "lstat", name, driver.StatRequest{NoFollow: true})
}

func (s *Sandbox) stat(ctx context.Context, op, name string, req driver.StatRequest) (info FileInfo, err error) {
	err = s.file(ctx, op, name, func(p driver.Path) error {
		req.Name, req.User = p.Name, p.User
		info, err = s.conn.driver.Stat(ctx, req)
		return err
	})
	return info, err
}

// ReadDir describes a directory's entries as Lstat would, sorted by name.
func (s *Sandbox) ReadDir(ctx context.Context, name string) ([]FileInfo, error) {
	return s.readDir(ctx, name, false)
}

func (s *Sandbox) readDir(ctx context.Context, name string, details bool) (list []FileInfo, err error) {
	err = s.file(ctx, "list", name, func(p driver.Path) error {
		p.Details = details
		if list, err = s.conn.driver.ReadDir(ctx, p); err != nil {
			return err
		}
		for _, e := range list {
			// Callers join these names to paths of their own.
			if e.Name == "" || e.Name == "." || e.Name == ".." || strings.ContainsAny(e.Name, "/\x00") {
				list = nil
				return invalid("the sandbox listed the impossible name %q", e.Name)
			}
		}
		return nil
	})
	return list, err
}

// Mkdir makes a directory with exactly perm, or 0755 if that is 0, and its
// parents. A directory that exists is no error.
func (s *Sandbox) Mkdir(ctx context.Context, name string, perm fs.FileMode) error {
	return s.change(ctx, "mkdir", name, driver.Change{Op: driver.ChangeMkdir, Mode: cmp.Or(perm&modeBits, 0o755)})
}

// Rename moves a file or directory. It makes the parents of to, and replaces a file there.
func (s *Sandbox) Rename(ctx context.Context, from, to string) error {
	return s.change(ctx, "rename", from, driver.Change{Op: driver.ChangeRename, To: to})
}

// Remove deletes a file, a symlink or an empty directory.
func (s *Sandbox) Remove(ctx context.Context, name string) error {
	return s.change(ctx, "remove", name, driver.Change{Op: driver.ChangeRemove})
}

// RemoveAll deletes a tree without following symlinks. A missing one is no error.
func (s *Sandbox) RemoveAll(ctx context.Context, name string) error {
	return s.change(ctx, "remove", name, driver.Change{Op: driver.ChangeRemoveAll})
}

// Symlink makes name, and its parents, a link to target.
func (s *Sandbox) Symlink(ctx context.Context, target, name string) error {
	return s.change(ctx, "symlink", name, driver.Change{Op: driver.ChangeSymlink, To: target})
}

// Chmod sets a file's mode, following symlinks.
func (s *Sandbox) Chmod(ctx context.Context, name string, mode fs.FileMode) error {
	return s.change(ctx, "chmod", name, driver.Change{Op: driver.ChangeChmod, Mode: mode & modeBits})
}

func (s *Sandbox) change(ctx context.Context, op, name string, req driver.Change) error {
	return s.file(ctx, op, name, func(p driver.Path) error {
		if req.Op == driver.ChangeRename || req.Op == driver.ChangeSymlink {
			if err := checkPath(req.To); err != nil {
				return err
			}
		}
		req.Path = p
		return s.conn.driver.Change(ctx, req)
	})
}

// file makes one call about name, and puts the name in its error.
func (s *Sandbox) file(ctx context.Context, op, name string, call func(driver.Path) error) error {
	err := cmp.Or(checkPath(name), s.ready(ctx))
	if err == nil {
		err = call(driver.Path{Name: name, User: s.user})
	}
	if err != nil {
		return &fs.PathError{Op: op, Path: name[:min(len(name), maxPath)], Err: err}
	}
	return nil
}

func checkPath(name string) error {
	switch {
	case name == "":
		return invalid(`the path is empty: the workspace is "."`)
	case len(name) > maxPath:
		return invalid("the path has %d bytes: the most is %d", len(name), maxPath)
	case strings.ContainsRune(name, 0):
		return invalid("a path cannot hold a NUL byte")
	}
	return nil
}

// masked reports whether a mask covers name. A mask on a path that was missing
// at creation has no mount, so this keeps the host from bringing the file in.
func (s *Sandbox) masked(name string) bool { return s.mountAt(name).Kind == MountMask }

// mountAt returns the deepest mount that holds name, if any.
func (s *Sandbox) mountAt(name string) (deepest Mount) {
	for _, m := range s.conn.info.Mounts {
		if len(m.Target) > len(deepest.Target) && driver.Within(m.Target, driver.Abs(s.Workspace(), name)) {
			deepest = m
		}
	}
	return deepest
}

// fileBuffer collects a file of at most MaxReadFile bytes.
type fileBuffer struct{ data []byte }

// Expect implements [driver.SizeHinter].
func (b *fileBuffer) Expect(size int64) error {
	if size > MaxReadFile {
		return invalid("the file is larger than %d MiB: stream it with ReadTo", MaxReadFile>>20)
	}
	if size > int64(cap(b.data)) {
		b.data = append(make([]byte, 0, size), b.data...)
	}
	return nil
}

func (b *fileBuffer) Write(p []byte) (int, error) {
	if size := int64(len(b.data) + len(p)); size > MaxReadFile {
		return 0, b.Expect(size)
	}
	b.data = append(b.data, p...)
	return len(p), nil
}
