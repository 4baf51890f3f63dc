package mock

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"io/fs"
	"maps"
	"path"
	"strings"
	"syscall"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// An entry is a tree's entry with its content.
type entry struct {
	tree.Entry
	data []byte
}

// ReadTree implements [driver.Files].
func (c *conn) ReadTree(ctx context.Context, dir driver.Path, visit tree.Visitor) error {
	return c.call(ctx, &Call{Op: OpReadTree, Path: dir.Name}, func(ctx context.Context) error {
		var entries []entry
		err := c.files(ctx, dir.User, func(v view) (err error) {
			entries, err = v.snapshot(dir.Name)
			return err
		})
		for i := 0; i < len(entries) && err == nil; i++ {
			if err = ctx.Err(); err == nil {
				err = visit(entries[i].Entry, bytes.NewReader(entries[i].data))
			}
		}
		return err
	})
}

// snapshot lists what is below dir, parents first.
func (v view) snapshot(dir string) (entries []entry, err error) {
	var add func(prefix string, dir *spot) error
	add = func(prefix string, dir *spot) error {
		children, err := v.list(dir)
		for i := 0; i < len(children) && err == nil; i++ {
			n := children[i].node
			info := n.describe(path.Join(prefix, path.Base(children[i].path)))
			e := entry{Name: info.Name, Mode: info.Mode, ModTime: info.ModTime, Link: info.Link}
			if n.mode.IsRegular() {
				e.Size, e.data, err = info.Size, n.data, v.may(n, mayRead)
			}
			if entries = append(entries, e); n.mode.IsDir() {
				err = add(e.Name, children[i])
			}
		}
		return err
	}
	top, err := v.find(dir, true)
	if err == nil {
		err = add("", top)
	}
	return entries, err
}

// WriteTree implements [driver.Files].
func (c *conn) WriteTree(ctx context.Context, req driver.TreeRequest, src tree.Source) error {
	return c.call(ctx, &Call{Op: OpWriteTree, Path: req.Name}, func(ctx context.Context) error {
		var entries []entry
		err := tree.Check(src, tree.Limits{})(func(e tree.Entry, content io.Reader) error {
			if e.Size > maxFile {
				return errFull
			}
			data, err := io.ReadAll(interruptible{ctx, content})
			entries = append(entries, entry{e, data})
			return err
		})
		if err != nil {
			return err
		}
		return c.files(ctx, req.User, func(v view) error {
			undo := v.checkpoint()
			err := v.extract(req, entries)
			if err != nil {
				undo()
			}
			return err
		})
	})
}

// checkpoint returns a function that puts every node back as it is now.
func (v view) checkpoint() (undo func()) {
	saved := map[*node]node{}
	var save func(n *node)
	save = func(n *node) {
		was := *n
		was.children = maps.Clone(n.children)
		saved[n] = was
		for _, child := range n.children {
			save(child)
		}
	}
	save(v.root)
	for _, m := range v.mounts {
		save(m.top)
	}
	return func() {
		for n, was := range saved {
			*n = was
		}
	}
}

func (v view) extract(req driver.TreeRequest, entries []entry) error {
	if err := v.mkdir(req.Name, 0o755); err != nil {
		return err
	}
	top, err := v.find(req.Name, true)
	if err != nil {
		return err
	}
	if req.Policy == tree.RequireEmpty && v.hasFiles(top) {
		return driver.Errorf(fs.ErrExist, "the directory already has files")
	}
	made := map[string]*node{}
	for _, e := range entries {
		if err := v.extractOne(top, e, req.Policy, made); err != nil {
			return &fs.PathError{Op: "extract", Path: e.Name, Err: err}
		}
	}
	// Modes come last, so that a read-only directory can be filled.
	for _, e := range entries {
		if n := made[e.Name]; n != nil && e.Mode.IsDir() {
			e.stamp(n)
		}
	}
	return nil
}

func (e entry) stamp(n *node) {
	n.mode, n.modTime = e.Mode&^(fs.ModeSetuid|fs.ModeSetgid), cmp.Or(e.ModTime, n.modTime)
}

// hasFiles reports whether dir holds anything but directories and mounts.
func (v view) hasFiles(dir *spot) bool {
	for name := range dir.node.children {
		if at := v.child(dir, name); v.mounts[at.path] == nil && (!at.node.mode.IsDir() || v.hasFiles(at)) {
			return true
		}
	}
	return false
}

// extractOne places one entry below top, and follows no symlink on the way.
func (v view) extractOne(top *spot, e entry, policy tree.Policy, made map[string]*node) error {
	at := top
	for elem := range strings.SplitSeq(e.Name, "/") {
		if at.node != nil && !at.node.mode.IsDir() {
			return driver.Errorf(fs.ErrExist, "%q is not a directory", at.path)
		}
		if err := v.descend(at, elem, true); err != nil {
			return err
		}
		if at = v.child(at, elem); v.mounts[at.path] != nil {
			return driver.Errorf(fs.ErrExist, "%q is a mount point", at.path)
		}
	}
	switch {
	case at.node == nil:
	case at.node.mode.IsDir() != e.Mode.IsDir():
		return syscall.EEXIST
	case e.Mode.IsDir():
		if policy != tree.NoReplace || made[e.Name] != nil {
			made[e.Name] = at.node
		}
		return nil
	case policy != tree.Replace && made[e.Name] == nil:
		return syscall.EEXIST
	}
	if err := v.mayPut(at); err != nil {
		return err
	}
	n := newNode(v.who, e.Mode)
	switch {
	case e.Mode.IsDir():
		n.mode |= 0o700
	case n.isLink():
		n.data, n.mode = []byte(e.Link), n.mode|fs.ModePerm
	case e.Link != "":
		n = made[e.Link]
	case !at.mount.fits(len(e.data)):
		return errFull
	default:
		n.data = e.data
		e.stamp(n)
	}
	made[e.Name] = n
	at.put(n)
	return nil
}
