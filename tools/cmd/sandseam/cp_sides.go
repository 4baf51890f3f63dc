package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

type sandboxSide struct{ sb *sandbox.Sandbox }

func (s sandboxSide) stat(ctx context.Context, name string, follow bool) (sandbox.FileInfo, error) {
	if follow {
		return s.sb.Stat(ctx, name)
	}
	return s.sb.Lstat(ctx, name)
}

func (s sandboxSide) readFile(ctx context.Context, name string, w io.Writer) error {
	return s.sb.ReadTo(ctx, name, w)
}

func (s sandboxSide) writeFile(ctx context.Context, name string, mode fs.FileMode, r io.Reader) error {
	if err := s.sb.WriteFrom(ctx, name, r, mode); err != nil {
		return err
	}
	return s.sb.Chmod(ctx, name, mode) // a file that was there kept its own
}

func (s sandboxSide) readTree(ctx context.Context, dir string, visit tree.Visitor) error {
	return s.sb.ReadTree(ctx, dir, visit)
}

func (s sandboxSide) writeTree(ctx context.Context, dir string, src tree.Source) error {
	return s.sb.WriteTree(ctx, dir, src, tree.Replace)
}

// hostSide writes only through an os.Root on a directory that the user named.
type hostSide struct{}

func (hostSide) stat(_ context.Context, name string, follow bool) (sandbox.FileInfo, error) {
	stat := os.Lstat
	if follow {
		stat = os.Stat
	}
	fi, err := stat(name)
	if err != nil {
		return sandbox.FileInfo{}, err
	}
	info := sandbox.FileInfo{Name: fi.Name(), Size: fi.Size(), Mode: fi.Mode(), ModTime: fi.ModTime()}
	if info.Mode&fs.ModeSymlink != 0 {
		info.Link, err = os.Readlink(name)
	}
	return info, err
}

func (hostSide) readFile(_ context.Context, name string, w io.Writer) error {
	f, err := os.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(w, f)
	return err
}

// writeFile does not go through tree.Extract, which needs the size beforehand:
// a log that grows, or a file of /proc, has none.
func (hostSide) writeFile(_ context.Context, name string, mode fs.FileMode, r io.Reader) error {
	dir, base := path.Split(name)
	root, err := os.OpenRoot(cmp.Or(dir, "."))
	if err != nil {
		return err
	}
	defer root.Close()
	// A link may have come from the sandbox in an earlier copy, or be /dev/stdout.
	if old, err := root.Lstat(base); err == nil && !old.Mode().IsRegular() {
		return fmt.Errorf("%s is a symlink or another thing that a file cannot replace: remove it, or choose another name", name)
	}
	staged := ".sandseam-" + rand.Text()
	f, err := root.OpenFile(staged, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return fmt.Errorf("write %s: %w", name, errors.Unwrap(err))
	}
	_, err = io.Copy(f, r)
	if err = cmp.Or(err, f.Chmod(mode), f.Close()); err == nil {
		err = root.Rename(staged, base)
	}
	if err != nil {
		return errors.Join(err, root.Remove(staged))
	}
	return nil
}

func (hostSide) readTree(_ context.Context, dir string, visit tree.Visitor) error {
	return inRoot(dir, func(root *os.Root) error { return tree.Dir(root, nil)(visit) })
}

func (hostSide) writeTree(_ context.Context, dir string, src tree.Source) error {
	return inRoot(dir, func(root *os.Root) error { return tree.Extract(root, src, tree.Replace) })
}

func inRoot(dir string, fn func(*os.Root) error) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return fn(root)
}
