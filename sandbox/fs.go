package sandbox

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"time"
)

// FS returns the workspace as a read-only file system, whose calls last as long
// as ctx. It is also an [fs.ReadDirFS], [fs.ReadFileFS], [fs.StatFS] and
// [fs.ReadLinkFS], and its files can Seek and ReadAt. Symlinks are followed as
// a command would follow them, also out of the workspace.
//
// An open file holds nothing in the sandbox: each read goes by name, and sees a
// file that was replaced meanwhile.
func (s *Sandbox) FS(ctx context.Context) fs.FS { return &view{ctx, s} }

type view struct {
	ctx context.Context
	sb  *Sandbox
}

// call makes a call about a name that must be valid for package io/fs.
func (v *view) call[T any](op, name string, call func(context.Context, string) (T, error)) (T, error) {
	if !fs.ValidPath(name) {
		var zero T
		return zero, &fs.PathError{Op: op, Path: name, Err: fs.ErrInvalid}
	}
	result, err := call(v.ctx, name)
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		err = &fs.PathError{Op: op, Path: name, Err: e.Err}
	}
	return result, err
}

func (v *view) Open(name string) (fs.File, error) {
	info, err := v.stat("open", name, v.sb.Stat)
	if err != nil {
		return nil, err
	}
	h := handle{view: v, name: name, info: info}
	if info.IsDir() {
		return &viewDir{handle: h}, nil
	}
	return &viewFile{handle: h}, nil
}

func (v *view) Stat(name string) (fs.FileInfo, error)  { return v.stat("stat", name, v.sb.Stat) }
func (v *view) Lstat(name string) (fs.FileInfo, error) { return v.stat("lstat", name, v.sb.Lstat) }

func (v *view) stat(op, name string, call func(context.Context, string) (FileInfo, error)) (fs.FileInfo, error) {
	info, err := v.call(op, name, call)
	if err != nil {
		return nil, err
	}
	info.Name = path.Base(name)
	return viewInfo{info}, nil
}

func (v *view) ReadLink(name string) (string, error) {
	info, err := v.call("readlink", name, v.sb.Lstat)
	if err == nil && info.Mode.Type() != fs.ModeSymlink {
		return "", &fs.PathError{Op: "readlink", Path: name, Err: invalid("not a symlink")}
	}
	return info.Link, err
}

func (v *view) ReadFile(name string) ([]byte, error) {
	return v.call("read", name, v.sb.ReadFile)
}

func (v *view) ReadDir(name string) ([]fs.DirEntry, error) {
	list, err := v.call("readdir", name, v.sb.ReadDir)
	if err != nil {
		return nil, err
	}
	entries := make([]fs.DirEntry, len(list))
	for i, info := range list {
		entries[i] = fs.FileInfoToDirEntry(viewInfo{info})
	}
	return entries, nil
}

// viewInfo's Sys is the [FileInfo].
type viewInfo struct{ info FileInfo }

func (i viewInfo) Name() string       { return i.info.Name }
func (i viewInfo) Size() int64        { return i.info.Size }
func (i viewInfo) Mode() fs.FileMode  { return i.info.Mode }
func (i viewInfo) ModTime() time.Time { return i.info.ModTime }
func (i viewInfo) IsDir() bool        { return i.info.Mode.IsDir() }
func (i viewInfo) Sys() any           { return i.info }

// handle is what open files and directories share.
type handle struct {
	view   *view
	name   string
	info   fs.FileInfo
	closed bool
}

func (h *handle) fail(op string, err error) error {
	return &fs.PathError{Op: op, Path: h.name, Err: err}
}

func (h *handle) usable(op string) error {
	if h.closed {
		return h.fail(op, fs.ErrClosed)
	}
	return nil
}

func (h *handle) Stat() (fs.FileInfo, error) { return h.info, h.usable("stat") }

func (h *handle) Close() error {
	err := h.usable("close")
	h.closed = true
	return err
}

type viewDir struct {
	handle
	rest []fs.DirEntry // nil until listed
}

func (d *viewDir) Read([]byte) (int, error) { return 0, d.fail("read", invalid("is a directory")) }

func (d *viewDir) ReadDir(n int) ([]fs.DirEntry, error) {
	err := d.usable("readdir")
	if err == nil && d.rest == nil {
		d.rest, err = d.view.ReadDir(d.name)
	}
	switch {
	case err != nil:
		return nil, err
	case n > 0 && len(d.rest) == 0:
		return nil, io.EOF
	case n <= 0 || n > len(d.rest):
		n = len(d.rest)
	}
	list := d.rest[:n:n]
	d.rest = d.rest[n:]
	return list, nil
}

// Read asks for more than it needs, since each request is a round trip, and for
// twice as much each time.
const minAhead, maxAhead = 64 << 10, 4 << 20

type viewFile struct {
	handle
	offset int64
	buf    []byte
	ahead  []byte // the part of buf that follows offset
	atEnd  bool   // the file ended after ahead
}

func (f *viewFile) Read(p []byte) (int, error) {
	if err := f.usable("read"); err != nil || len(p) == 0 {
		return 0, err
	}
	if len(f.ahead) == 0 && !f.atEnd {
		if len(f.buf) < maxAhead {
			f.buf = make([]byte, max(minAhead, 2*len(f.buf)))
		}
		n, err := f.ReadAt(f.buf, f.offset)
		if err != nil && err != io.EOF { //nolint:errorlint // a wrapped EOF is a failure
			return 0, err
		}
		f.ahead, f.atEnd = f.buf[:n], err != nil
	}
	if len(f.ahead) == 0 {
		f.atEnd = false // it may grow
		return 0, io.EOF
	}
	n := copy(p, f.ahead)
	f.ahead, f.offset = f.ahead[n:], f.offset+int64(n)
	return n, nil
}

func (f *viewFile) ReadAt(p []byte, offset int64) (int, error) {
	if err := f.usable("read"); err != nil {
		return 0, err
	}
	w := sliceWriter{p}
	err := f.view.sb.ReadRange(f.view.ctx, f.name, offset, int64(len(p)), &w)
	if err == nil && len(w.room) > 0 {
		err = io.EOF
	}
	return len(p) - len(w.room), err
}

// WriteTo streams the rest of the file in one request.
func (f *viewFile) WriteTo(w io.Writer) (int64, error) {
	if err := f.usable("read"); err != nil {
		return 0, err
	}
	out := countingWriter{w: w}
	err := f.view.sb.ReadRange(f.view.ctx, f.name, f.offset, -1, &out)
	f.offset, f.ahead, f.atEnd = f.offset+out.n, nil, false
	return out.n, err
}

func (f *viewFile) Seek(offset int64, whence int) (int64, error) {
	if err := f.usable("seek"); err != nil {
		return 0, err
	}
	switch whence {
	case io.SeekStart:
	case io.SeekCurrent:
		offset += f.offset
	case io.SeekEnd:
		offset += f.info.Size()
	default:
		offset = -1
	}
	if offset < 0 {
		return 0, f.fail("seek", fs.ErrInvalid)
	}
	if skip := offset - f.offset; skip >= 0 && skip <= int64(len(f.ahead)) {
		f.ahead = f.ahead[skip:]
	} else {
		f.buf, f.ahead, f.atEnd = nil, nil, false
	}
	f.offset = offset
	return offset, nil
}

type sliceWriter struct{ room []byte }

func (w *sliceWriter) Write(p []byte) (int, error) {
	if len(p) > len(w.room) {
		return 0, invalid("the sandbox sent more bytes than were asked for")
	}
	w.room = w.room[copy(w.room, p):]
	return len(p), nil
}

type countingWriter struct {
	w io.Writer
	n int64
}

func (c *countingWriter) Write(p []byte) (int, error) {
	n, err := c.w.Write(p)
	c.n += int64(n)
	return n, err
}
