//go:build linux

package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox-guest/internal/proc"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// Change implements [driver.Files].
func (f *Files) Change(_ context.Context, req driver.Change) error {
	return f.at(req.Path, func(name string) error {
		switch req.Op {
		case driver.ChangeMkdir:
			return withParents(name, true, func() error { return mkdir(name, unixMode(req.Mode)) })
		case driver.ChangeRename:
			to := proc.Join(f.workspace, req.To)
			return withParents(to, true, func() error { return rename(name, to) })
		case driver.ChangeRemove:
			return bare(os.Remove(name))
		case driver.ChangeRemoveAll:
			return f.removeAll(name)
		case driver.ChangeSymlink:
			return withParents(name, true, func() error { return unix.Symlink(req.To, name) })
		case driver.ChangeChmod:
			return unix.Chmod(name, unixMode(req.Mode))
		}
		return driver.Errorf(fs.ErrInvalid, "unknown change %d", req.Op)
	})
}

func mkdir(name string, mode uint32) error {
	err := unix.Mkdir(name, mode&0o700)
	if err == nil {
		return unix.Chmod(name, mode)
	}
	if info, statErr := os.Stat(name); statErr == nil && info.IsDir() {
		return nil
	}
	return err
}

func rename(from, to string) error {
	err := unix.Rename(from, to)
	if err == unix.EXDEV {
		return fmt.Errorf("%q is on another mount: copy and remove instead, or run mv (%w)", to, err)
	}
	return err
}

func (f *Files) removeAll(name string) error {
	base := path.Base(name)
	if base == "." || base == ".." || base == "/" || path.Clean(name) == f.workspace {
		return driver.Errorf(fs.ErrInvalid, "cannot remove the workspace, / or a path that ends in . or ..: remove its entries")
	}
	root, err := os.OpenRoot(parent(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return bare(err)
	}
	defer root.Close()
	return tree.RemoveAll(root, base)
}

// openRoot adds "/." so that a FIFO is refused rather than waited for.
func openRoot(name string) (*os.Root, error) {
	root, err := os.OpenRoot(name + "/.")
	return root, bare(err)
}

// ReadTree implements [driver.Files].
func (f *Files) ReadTree(ctx context.Context, dir driver.Path, visit tree.Visitor) error {
	return f.at(dir, func(name string) error {
		root, err := openRoot(name)
		if err != nil {
			return err
		}
		defer root.Close()
		return tree.Dir(root, nil)(func(e tree.Entry, content io.Reader) error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return f.turns.outside(func() error { return visit(e, gatedReader{f.turns.inside, cancellable{ctx, content}}) })
		})
	})
}

// WriteTree implements [driver.Files].
func (f *Files) WriteTree(_ context.Context, req driver.TreeRequest, src tree.Source) error {
	return f.at(req.Path, func(name string) error {
		return withParents(name+"/.", true, func() error {
			root, err := openRoot(name)
			if err != nil {
				return err
			}
			defer root.Close()
			return tree.Extract(root, func(visit tree.Visitor) error {
				return f.turns.outside(func() error {
					return src(func(e tree.Entry, content io.Reader) error {
						return f.turns.inside(func() error { return visit(e, gatedReader{f.turns.outside, content}) })
					})
				})
			}, req.Policy)
		})
	})
}
