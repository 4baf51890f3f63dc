package mock

import (
	"io/fs"
	"math"
	"path"
	"strings"
	"syscall"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// Linux's limits.
const (
	maxName  = 255
	maxLinks = 40
)

// Rights, as in one digit of a mode.
const (
	mayRead  = 4
	mayWrite = 2
	mayEnter = 1
)

var (
	errReadOnly = driver.Errorf(fs.ErrPermission, "%w", syscall.EROFS)
	errFull     = driver.Errorf(driver.ErrNoCapacity, "%w", syscall.ENOSPC)
	errIsDir    = driver.Errorf(fs.ErrInvalid, "%w", syscall.EISDIR)
	errLongName = driver.Errorf(fs.ErrInvalid, "%w", syscall.ENAMETOOLONG)
	errInvalid  = driver.Errorf(fs.ErrInvalid, "%w", syscall.EINVAL)
)

// A node is a directory, a regular file or a symlink.
type node struct {
	mode    fs.FileMode
	owner   user
	modTime time.Time
	// data is a file's content or a link's text. Its bytes are never changed,
	// so a reader can go on with it unlocked.
	data     []byte
	children map[string]*node
}

func newNode(owner user, mode fs.FileMode) *node {
	return &node{mode: mode, owner: owner, modTime: time.Now(), children: map[string]*node{}}
}

func (n *node) isLink() bool { return n.mode&fs.ModeSymlink != 0 }

func (n *node) describe(name string) driver.FileInfo {
	info := driver.FileInfo{Name: name, Size: int64(len(n.data)), Mode: n.mode, ModTime: n.modTime, UID: n.owner.uid, GID: n.owner.gid}
	if n.isLink() {
		info.Link = string(n.data)
	}
	return info
}

func (n *node) usage() int64 {
	size := int64(len(n.data))
	for _, child := range n.children {
		size += child.usage()
	}
	return size
}

// A mount covers a path with another tree.
type mount struct {
	top      *node
	readOnly bool
	size     int64 // 0 for no bound
}

// A spot is where a path leads. Its node is nil if nothing is there.
type spot struct {
	parent *spot // nil at the root
	path   string
	node   *node
	mount  *mount
}

func (s *spot) put(n *node) {
	if dir := s.parent.node; n == nil {
		delete(dir.children, path.Base(s.path))
	} else {
		dir.children[path.Base(s.path)] = n
	}
	s.node, s.parent.node.modTime = n, time.Now()
}

// A view is a box's files as one user sees them.
type view struct {
	*box
	who      user
	mounting bool     // lets mount points be made below a read-only mount
	made     *[]*spot // the parents made so far
}

func (b *box) as(who user) view { return view{box: b, who: who, made: new([]*spot)} }

var rootMount = &mount{}

func (v view) may(n *node, want fs.FileMode) error {
	rights := n.mode.Perm()
	switch {
	case v.who.uid == 0:
		return nil
	case v.who.uid == n.owner.uid:
		rights >>= 6
	case v.who.gid == n.owner.gid:
		rights >>= 3
	}
	if rights&want != want {
		return syscall.EACCES
	}
	return nil
}

// mayChange checks the right to change what is at s.
func (v view) mayChange(s *spot) error {
	if s.mount.readOnly && !v.mounting {
		return errReadOnly
	}
	return v.may(s.node, mayWrite)
}

// mayPut checks the right to make, replace or remove the name s.
func (v view) mayPut(s *spot) error {
	if s.parent == nil {
		return syscall.EBUSY
	}
	if err := v.mayChange(s.parent); err != nil || s.node == nil {
		return err
	}
	if dir := s.parent.node; dir.mode&fs.ModeSticky != 0 && !v.owns(dir) && !v.owns(s.node) {
		return syscall.EPERM
	}
	if v.mounts[s.path] != nil {
		return syscall.EBUSY
	}
	return nil
}

func (v view) owns(n *node) bool { return v.who.uid == 0 || v.who.uid == n.owner.uid }

func (v view) child(dir *spot, name string) *spot {
	s := &spot{parent: dir, path: path.Join(dir.path, name), node: dir.node.children[name], mount: dir.mount}
	if m := v.mounts[s.path]; m != nil {
		s.node, s.mount = m.top, m
	}
	return s
}

// walk resolves a name as the kernel does: one element at a time, so that ".."
// after a symlink leaves the link's target. With parents, it makes those missing.
func (v view) walk(name string, follow, parents bool) (*spot, error) {
	if !path.IsAbs(name) {
		name = v.info.Workspace + "/" + name
	}
	top := &spot{path: "/", node: v.root, mount: rootMount}
	at, links := top, 0
	// A dangling link is no parent, so nothing is made until fewer elements are left.
	makeBelow := math.MaxInt
	for todo := strings.Split(name, "/"); len(todo) > 0; {
		elem := todo[0]
		todo = todo[1:]
		if at.node == nil && elem == "" {
			continue
		}
		if err := v.descend(at, elem, parents && len(todo) < makeBelow); err != nil {
			return nil, err
		}
		switch {
		case elem == ".." && at.parent != nil:
			at = at.parent
		case elem != "" && elem != "." && elem != "..":
			at = v.child(at, elem)
		}
		if at.node == nil || !at.node.isLink() || len(todo) == 0 && !follow {
			continue
		}
		if links++; links > maxLinks {
			return nil, syscall.ELOOP
		}
		if len(todo) > 0 {
			makeBelow = min(makeBelow, len(todo)-1)
		}
		target := string(at.node.data)
		todo = append(strings.Split(target, "/"), todo...)
		if at = at.parent; path.IsAbs(target) {
			at = top
		}
	}
	return at, nil
}

// descend checks that elem can be looked up in dir.
func (v view) descend(dir *spot, elem string, create bool) error {
	if dir.node == nil {
		if !create {
			return syscall.ENOENT
		}
		if err := v.mayPut(dir); err != nil {
			return err
		}
		owner := v.who
		if v.mounting {
			owner = dir.parent.node.owner
		}
		dir.put(newNode(owner, fs.ModeDir|0o755))
		*v.made = append(*v.made, dir)
	}
	switch {
	case !dir.node.mode.IsDir():
		return syscall.ENOTDIR
	case len(elem) > maxName:
		return errLongName
	case elem == "":
		return nil
	}
	return v.may(dir.node, mayEnter)
}

// find resolves the name of something that exists.
func (v view) find(name string, follow bool) (*spot, error) {
	at, err := v.walk(name, follow, false)
	if err == nil && at.node == nil {
		return nil, syscall.ENOENT
	}
	return at, err
}

// place resolves a name that is about to be made, and makes its parents.
func (v view) place(name string, follow bool) (*spot, error) { return v.walk(name, follow, true) }

// enter checks that name can be a command's directory.
func (v view) enter(name string) error {
	if _, err := v.find(name+"/.", true); err != nil {
		return &fs.PathError{Op: "chdir", Path: name, Err: err}
	}
	return nil
}
