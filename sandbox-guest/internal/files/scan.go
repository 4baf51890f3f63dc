//go:build linux

package files

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox-guest/internal/account"
	"github.com/sandseam/sandseam/sandbox-guest/internal/ignore"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// Scan implements [driver.Search].
func (f *Files) Scan(ctx context.Context, req driver.ScanRequest, visit tree.Visitor) error {
	return f.at(req.Dir, func(name string) error {
		fd, err := unix.Open(name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		top, err := look(fd, ".")
		if err != nil {
			return err
		}
		s := scanner{ctx: ctx, turns: f.turns, device: top.device(), visit: visit}
		if len(req.Read) > 0 {
			return s.read(fd, "", req.Read)
		}
		user, err := f.users.Find(req.Dir.User)
		if err != nil {
			return err
		}
		l := lister{scanner: s, stamper: newStamper(), user: user, root: name + "/", buf: make([]byte, 32<<10)}
		return l.run(fd)
	})
}

// A scanner goes by descriptors, so a directory that becomes a symlink meanwhile leads it nowhere.
type scanner struct {
	ctx    context.Context
	turns  gate
	device [2]uint32
	visit  tree.Visitor
}

type status struct{ unix.Statx_t }

func look(dir int, name string) (st status, err error) {
	err = unix.Statx(dir, name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT, unix.STATX_BASIC_STATS, &st.Statx_t)
	return st, err
}

func (st *status) device() [2]uint32 { return [2]uint32{st.Dev_major, st.Dev_minor} }

func (st *status) entry(name string) tree.Entry {
	e := tree.Entry{Name: name, Mode: goMode(uint32(st.Mode)), ModTime: time.Unix(st.Mtime.Sec, int64(st.Mtime.Nsec))}
	if e.Mode.IsRegular() {
		e.Size = int64(st.Size)
	}
	return e
}

func (s *scanner) mounted(st *status) bool {
	if st.Attributes_mask&unix.STATX_ATTR_MOUNT_ROOT != 0 {
		return st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
	}
	// Before Linux 5.8. On an overlay, only directories are sure to share a device.
	return st.Mode&unix.S_IFMT == unix.S_IFDIR && st.device() != s.device
}

// A lister walks the directories on the calling goroutine, and gathers their
// entries in batches. Looking at the files is most of the work, so a batch gets a
// goroutine of its own whenever a turn is free. That needs no thread beyond those
// that the turns stand for, and holds none while the client is slow.
type lister struct {
	scanner
	stamper
	user *account.User
	root string // ends in a slash
	buf  []byte

	// queue has the batches that are yet to be visited, of which the last is being filled.
	queue []*batch
	// spare has the memory of visited batches.
	spare [][]listed
}

// These bound the memory and the descriptors of what a lister has not visited yet.
const (
	batchEntries = 256
	batchDirs    = 16
	batchesAhead = 5
)

type batch struct {
	entries []listed
	// left has the directories that the walk has left, which entries up to here still need.
	left []opened
	// done is closed once all the entries are complete.
	done chan struct{}
}

// A listed is an entry, and the place where it was found.
type listed struct {
	tree.Entry
	dir          int
	prefix, base string
	rules        *ignore.Rules
	complete     bool
	err          error
}

func (l *lister) run(top int) error {
	l.queue = []*batch{{}}
	defer func() {
		for _, b := range l.queue {
			b.release()
		}
	}()
	if err := l.list(top, "", nil, 0); err != nil {
		return err
	}
	for len(l.queue) > 0 {
		if err := l.visitFirst(); err != nil {
			return err
		}
	}
	return nil
}

func (l *lister) filling() *batch { return l.queue[len(l.queue)-1] }

// list adds what a directory holds. Its prefix is empty or ends in a slash.
func (l *lister) list(dir int, prefix string, rules *ignore.Rules, inherited tree.Marks) error {
	children, err := l.children(dir, prefix)
	if err != nil {
		return err
	}
	if inherited == 0 && slices.ContainsFunc(children, func(c child) bool { return c.base == ignore.File || c.base == ignore.GitDir }) {
		rules, _ = rules.Enter(l.root + prefix) // a file that cannot be read hides nothing
	}
	for _, c := range children {
		e := listed{Marks: inherited, dir: dir, prefix: prefix, base: c.base, rules: rules}
		if e.base == ignore.GitDir {
			e.rules = nil
		}
		if c.mayBeDir {
			err = l.enter(&e)
		} else {
			err = l.add(&e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// enter adds an entry and, if it is a directory, all below it.
func (l *lister) enter(e *listed) error {
	st, isDir := l.describe(e)
	switch {
	case !isDir:
		return l.add(e)
	case strings.HasPrefix(e.base, tree.StagingPrefix):
		return nil
	case len(e.Name) >= unix.PathMax:
		e.Marks |= tree.Unreadable
		return l.add(e)
	}
	var sub opened
	if sub, e.err = open(e.dir, e.base, &st); e.err != nil {
		return l.add(e)
	}
	err := l.add(e)
	if err == nil {
		err = l.list(sub.fd, e.Name+"/", e.rules, e.Marks)
	}
	b := l.filling()
	b.left = append(b.left, sub)
	return err
}

// describe completes an entry, and reports whether it is a directory of this mount.
func (l *lister) describe(e *listed) (st status, isDir bool) {
	st, e.err = look(e.dir, e.base)
	marks := e.Marks
	e.Entry, e.complete = st.entry(e.prefix+e.base), true
	if e.Marks = marks; marks == 0 && e.rules != nil && e.rules.Ignored(l.root+e.Name, e.Mode.IsDir()) {
		e.Marks = tree.Ignored
	}
	switch {
	case e.err != nil:
	case l.mounted(&st):
		e.Marks |= tree.Mounted
	case e.Mode.IsRegular():
		e.Stamp = l.stamp(&st)
	case e.Mode.Type() == fs.ModeSymlink:
		e.Link, e.err = readLink(e.dir, e.base)
	default:
		isDir = e.Mode.IsDir()
	}
	return st, isDir
}

func (l *lister) add(e *listed) error {
	b := l.filling()
	if b.entries = append(b.entries, *e); len(b.entries) < batchEntries && len(b.left) < batchDirs {
		return nil
	}
	l.handOver(b)
	next := &batch{}
	l.queue = append(l.queue, next)
	for len(l.queue) > batchesAhead || l.queue[0].isDone() {
		if err := l.visitFirst(); err != nil {
			return err
		}
	}
	if last := len(l.spare) - 1; last >= 0 {
		next.entries, l.spare = l.spare[last], l.spare[:last]
	}
	return nil
}

// handOver finishes a batch, in the background if a turn is free.
func (l *lister) handOver(b *batch) {
	b.done = make(chan struct{})
	select {
	case l.turns <- struct{}{}:
		go func() {
			defer close(b.done)
			defer func() { <-l.turns }()
			// If this fails, the entries stay incomplete for visitFirst.
			_ = l.user.Do(func() error {
				l.finish(b)
				return nil
			})
		}()
	default:
		l.finish(b)
		close(b.done)
	}
}

func (l *lister) finish(b *batch) {
	for i := range b.entries {
		if e := &b.entries[i]; !e.complete {
			// It has become a directory since the walk passed it, and must not look like an empty one.
			if _, isDir := l.describe(e); isDir {
				e.Marks |= tree.Unreadable
			}
		}
	}
}

// visitFirst takes the first batch off the queue.
func (l *lister) visitFirst() error {
	b := l.queue[0]
	b.wait()
	l.finish(b)
	b.release()
	l.queue, l.spare = slices.Delete(l.queue, 0, 1), append(l.spare, b.entries[:0])
	return l.turns.outside(func() error {
		for i := range b.entries {
			e := &b.entries[i]
			switch {
			case e.err == nil:
			case gone(e.err):
				continue
			case errors.Is(e.err, fs.ErrPermission):
				e.Marks |= tree.Unreadable
			default:
				return &fs.PathError{Op: "read", Path: e.Name, Err: e.err}
			}
			if err := l.ctx.Err(); err != nil {
				return err
			}
			if err := l.visit(e.Entry, nothing{}); err != nil {
				return err
			}
		}
		return nil
	})
}

func (b *batch) isDone() bool {
	select {
	case <-b.done:
		return true
	default:
		return false
	}
}

func (b *batch) wait() {
	if b.done != nil {
		<-b.done
	}
}

// release is for batches in their order, as an earlier one may use the same directories.
func (b *batch) release() {
	b.wait()
	for _, dir := range b.left {
		dir.close()
	}
}

type child struct {
	base     string
	mayBeDir bool
}

// children returns what a directory holds, sorted.
func (l *lister) children(dir int, prefix string) (list []child, _ error) {
	const lengthAt, typeAt, nameAt, shortest = 16, 18, 19, 24 // in the kernel's linux_dirent64
	for {
		n, err := unix.Getdents(dir, l.buf)
		if err != nil && !gone(err) {
			return nil, &fs.PathError{Op: "read", Path: prefix, Err: err}
		} else if n <= 0 {
			slices.SortFunc(list, func(a, b child) int { return strings.Compare(a.base, b.base) })
			return list, nil
		}
		list = slices.Grow(list, n/shortest)
		for rest := l.buf[:n]; len(rest) > 0; rest = rest[binary.NativeEndian.Uint16(rest[lengthAt:]):] {
			base := rest[nameAt:]
			if base = base[:bytes.IndexByte(base, 0)]; string(base) != "." && string(base) != ".." {
				list = append(list, child{string(base), rest[typeAt] == unix.DT_DIR || rest[typeAt] == unix.DT_UNKNOWN})
			}
		}
		if len(list) > maxEntries {
			return nil, driver.Errorf(fs.ErrInvalid, "the directory %q has more than %d entries", prefix, maxEntries)
		}
	}
}

// send visits a file that was asked for.
func (s *scanner) send(e tree.Entry, content io.Reader) error {
	if err := s.ctx.Err(); err != nil {
		return err
	}
	return s.turns.outside(func() error { return s.visit(e, gatedReader{s.turns.inside, cancellable{s.ctx, content}}) })
}

// read visits the named files, all of which start with prefix.
func (s *scanner) read(dir int, prefix string, names []string) error {
	for len(names) > 0 {
		base, _, deeper := strings.Cut(names[0][len(prefix):], "/")
		name, run := prefix+base, 1
		for deeper && run < len(names) && strings.HasPrefix(names[run], names[0][:len(name)+1]) {
			run++
		}
		if base == "" || base == "." || base == ".." {
			return driver.Errorf(fs.ErrInvalid, "the name %q is not a clean relative path", names[0])
		}
		st, err := look(dir, base)
		e, entered := st.entry(name), false
		switch {
		case err != nil, s.mounted(&st):
		case deeper && e.Mode.IsDir():
			entered, err = within(dir, base, &st, func(sub int) error { return s.read(sub, name+"/", names[:run]) })
		case !deeper && e.Mode.IsRegular():
			entered, err = within(dir, base, &st, func(file int) error { return s.send(e, io.LimitReader(rawFile(file), e.Size)) })
		}
		switch {
		case entered, err == nil:
		case gone(err):
			err = nil
		case errors.Is(err, fs.ErrPermission):
			e.Marks, e.Size = tree.Unreadable, 0
			err = s.send(e, nothing{})
		default:
			err = &fs.PathError{Op: "read", Path: name, Err: err}
		}
		if names = names[run:]; err != nil {
			return err
		}
	}
	return nil
}

// within runs fn on an open file or directory.
func within(dir int, base string, st *status, fn func(fd int) error) (entered bool, err error) {
	f, err := open(dir, base, st)
	if err != nil {
		return false, err
	}
	defer f.close()
	return true, fn(f.fd)
}

// An opened is a file or a directory. One whose mode locks out its owner is
// unlocked until it is closed, or a chmod would put it beyond a rollback.
type opened struct {
	fd     int
	relock func()
}

func open(dir int, base string, st *status) (f opened, err error) {
	flags, need := unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, uint16(0o400)
	if st.Mode&unix.S_IFMT == unix.S_IFDIR {
		flags, need = flags|unix.O_DIRECTORY, 0o500
	}
	f.relock = func() {}
	if mode := st.Mode; mode&need != need && !mayRead(dir, base, need) {
		handle, err := unix.Openat(dir, base, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err != nil {
			return f, err
		}
		// By way of the handle, as chmod would follow a symlink that took the name.
		name := descriptorPath(handle)
		unlocked := os.Chmod(name, goMode(uint32(mode|need))) == nil
		f.relock = func() {
			if unlocked {
				_ = os.Chmod(name, goMode(uint32(mode))) // it has just worked
			}
			unix.Close(handle)
		}
	}
	if f.fd, err = unix.Openat(dir, base, flags, 0); err != nil {
		f.relock()
	}
	return f, err
}

func (f opened) close() {
	unix.Close(f.fd)
	f.relock()
}

func mayRead(dir int, base string, need uint16) bool {
	return unix.Faccessat(dir, base, uint32(need>>6), unix.AT_EACCESS) == nil
}

// gone reports whether a name was removed, or given to another type of file.
func gone(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.EINVAL)
}

type nothing struct{}

func (nothing) Read([]byte) (int, error) { return 0, io.EOF }
