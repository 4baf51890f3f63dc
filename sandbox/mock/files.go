package mock

import (
	"cmp"
	"context"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
)

// files runs fn on the box's files as user, with the lock held.
func (c *conn) files(ctx context.Context, user string, fn func(view) error) error {
	c.m.mu.Lock()
	defer c.m.mu.Unlock()
	who, err := c.box.lookupUser(user)
	if err = cmp.Or(ctx.Err(), err); err != nil {
		return err
	}
	v := c.box.as(who)
	if err = fn(v); err != nil {
		for _, parent := range *v.made {
			parent.put(nil)
		}
	}
	return err
}

// fileCall is a call that is all done with the lock held.
func (c *conn) fileCall(ctx context.Context, call Call, user string, fn func(view) error) error {
	return c.call(ctx, &call, func(ctx context.Context) error { return c.files(ctx, user, fn) })
}

// ReadFile implements [driver.Files].
func (c *conn) ReadFile(ctx context.Context, req driver.ReadRequest, w io.Writer) error {
	return c.call(ctx, &Call{Op: OpRead, Path: req.Name}, func(ctx context.Context) error {
		var data []byte
		err := c.files(ctx, req.User, func(v view) error {
			at, err := v.find(req.Name, true)
			if err != nil {
				return err
			}
			if at.node.mode.IsDir() {
				return errIsDir
			}
			data = at.node.data
			return v.may(at.node, mayRead)
		})
		if err != nil {
			return err
		}
		if data = data[min(req.Offset, int64(len(data))):]; req.Length >= 0 {
			data = data[:min(req.Length, int64(len(data)))]
		}
		for piece := range slices.Chunk(data, 64<<10) {
			if _, err := w.Write(piece); err != nil || ctx.Err() != nil {
				return cmp.Or(err, ctx.Err())
			}
		}
		return nil
	})
}

// WriteFile implements [driver.Files].
func (c *conn) WriteFile(ctx context.Context, req driver.WriteRequest, r io.Reader) error {
	return c.call(ctx, &Call{Op: OpWrite, Path: req.Name}, func(ctx context.Context) error {
		data, err := io.ReadAll(io.LimitReader(interruptible{ctx, r}, maxFile+1))
		if err != nil {
			return err
		}
		return c.files(ctx, req.User, func(v view) error { return v.write(req, data) })
	})
}

// maxFile is the size at which the mock's disk is full.
const maxFile = sandbox.MaxReadFile

func (v view) write(req driver.WriteRequest, data []byte) error {
	at, err := v.place(req.Name, true)
	if err != nil {
		return err
	}
	file := newNode(v.who, req.Mode)
	switch {
	case strings.HasSuffix(req.Name, "/"), at.node != nil && at.node.mode.IsDir():
		return errIsDir
	case at.node == nil:
		err = v.mayPut(at)
	default:
		file, err = at.node, v.mayChange(at)
	}
	if err != nil {
		return err
	}
	if req.InPlace {
		offset := req.Offset
		if offset < 0 {
			offset = int64(len(file.data))
		}
		if offset > maxFile {
			return errFull
		}
		whole := make([]byte, max(int(offset)+len(data), len(file.data)))
		copy(whole, file.data)
		copy(whole[offset:], data)
		data = whole
	}
	if len(data) > maxFile || !at.mount.fits(len(data)-len(file.data)) {
		return errFull
	}
	file.data, file.modTime = data, time.Now()
	if at.node == nil {
		at.put(file)
	}
	return nil
}

func (m *mount) fits(more int) bool { return m.size == 0 || m.top.usage()+int64(more) <= m.size }

// Stat implements [driver.Files].
func (c *conn) Stat(ctx context.Context, req driver.StatRequest) (info driver.FileInfo, err error) {
	err = c.fileCall(ctx, Call{Op: OpStat, Path: req.Name}, req.User, func(v view) error {
		at, err := v.find(req.Name, !req.NoFollow)
		if err == nil {
			info = at.node.describe(path.Base(req.Name))
		}
		return err
	})
	return info, err
}

// ReadDir implements [driver.Files].
func (c *conn) ReadDir(ctx context.Context, dir driver.Path) (list []driver.FileInfo, err error) {
	err = c.fileCall(ctx, Call{Op: OpReadDir, Path: dir.Name}, dir.User, func(v view) error {
		at, err := v.find(dir.Name, true)
		if err != nil {
			return err
		}
		children, err := v.list(at)
		for _, child := range children {
			list = append(list, child.node.describe(path.Base(child.path)))
		}
		return err
	})
	return list, err
}

func (v view) list(dir *spot) (children []*spot, err error) {
	if !dir.node.mode.IsDir() {
		return nil, syscall.ENOTDIR
	}
	if err := v.may(dir.node, mayRead|mayEnter); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(dir.node.children)) {
		children = append(children, v.child(dir, name))
	}
	return children, nil
}

var changeOps = map[driver.ChangeOp]Op{
	driver.ChangeMkdir: OpMkdir, driver.ChangeRename: OpRename, driver.ChangeRemove: OpRemove,
	driver.ChangeRemoveAll: OpRemove, driver.ChangeSymlink: OpSymlink, driver.ChangeChmod: OpChmod,
}

// Change implements [driver.Files].
func (c *conn) Change(ctx context.Context, req driver.Change) error {
	return c.fileCall(ctx, Call{Op: changeOps[req.Op], Path: req.Name, To: req.To}, req.User, func(v view) error {
		switch req.Op {
		case driver.ChangeMkdir:
			return v.mkdir(req.Name, req.Mode)
		case driver.ChangeRename:
			return v.rename(req.Name, req.To)
		case driver.ChangeRemove, driver.ChangeRemoveAll:
			return v.remove(req.Name, req.Op == driver.ChangeRemoveAll)
		case driver.ChangeSymlink:
			return v.symlink(req.To, req.Name)
		case driver.ChangeChmod:
			return v.chmod(req.Name, req.Mode)
		}
		return errInvalid
	})
}

// create puts n at a name where there is nothing.
func (v view) create(name string, n *node) error {
	at, err := v.place(name, false)
	if err != nil {
		return err
	}
	if at.node != nil {
		return syscall.EEXIST
	}
	if err := v.mayPut(at); err != nil {
		return err
	}
	at.put(n)
	return nil
}

func (v view) mkdir(name string, mode fs.FileMode) error {
	if at, err := v.find(name, true); err == nil && at.node.mode.IsDir() {
		return nil
	}
	return v.create(name, newNode(v.who, fs.ModeDir|mode))
}

func (v view) symlink(target, name string) error {
	link := newNode(v.who, fs.ModeSymlink|fs.ModePerm)
	link.data = []byte(target)
	return v.create(name, link)
}

func (v view) chmod(name string, mode fs.FileMode) error {
	at, err := v.find(name, true)
	switch {
	case err != nil:
		return err
	case at.mount.readOnly:
		return errReadOnly
	case !v.owns(at.node):
		return syscall.EPERM
	}
	at.node.mode = at.node.mode.Type() | mode
	return nil
}

func isDot(name string) bool { return path.Base(name) == "." || path.Base(name) == ".." }

func (v view) rename(oldName, newName string) error {
	from, err := v.find(oldName, false)
	if err != nil {
		return err
	}
	to, err := v.place(newName, false)
	switch {
	case err != nil:
		return err
	case isDot(oldName) || isDot(newName):
		return syscall.EBUSY
	case from.node == to.node:
		return nil
	case driver.Within(from.path, to.path):
		return errInvalid
	}
	if err := cmp.Or(v.mayPut(from), v.mayPut(to)); err != nil {
		return err
	}
	for target := range v.mounts {
		if driver.Within(from.path, target) {
			return syscall.EBUSY
		}
	}
	switch {
	case from.mount != to.mount:
		return syscall.EXDEV
	case to.node == nil:
	case from.node.mode.IsDir() && !to.node.mode.IsDir():
		return syscall.ENOTDIR
	case !from.node.mode.IsDir() && to.node.mode.IsDir():
		return errIsDir
	case len(to.node.children) > 0:
		return syscall.ENOTEMPTY
	}
	to.put(from.node)
	from.put(nil)
	return nil
}

func (v view) remove(name string, all bool) error {
	at, err := v.find(name, false)
	switch {
	case isDot(name):
		return errInvalid
	case all && err == syscall.ENOENT: //nolint:errorlint // find wraps nothing
		return nil
	case err != nil:
		return err
	case all && at.path == v.info.Workspace:
		return driver.Errorf(fs.ErrInvalid, "cannot remove the workspace: remove its entries")
	}
	return v.unlink(at, all)
}

func (v view) unlink(at *spot, all bool) error {
	if err := v.mayPut(at); err != nil {
		return err
	}
	if len(at.node.children) > 0 {
		if !all {
			return syscall.ENOTEMPTY
		}
		if v.owns(at.node) {
			at.node.mode |= 0o700
		}
		children, err := v.list(at)
		for _, child := range children {
			err = cmp.Or(err, v.unlink(child, true))
		}
		if err != nil {
			return err
		}
	}
	at.put(nil)
	return nil
}
