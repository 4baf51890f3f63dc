package checkpoint

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox-workspace/internal/objects"
)

// A node is one entry of a stored directory.
type node struct {
	name  string
	mode  fs.FileMode
	flags flags
	// Only a regular file's time is kept, so directories with the same files are one object.
	sec, nsec int64
	link      string
	// File is a regular file's content. Its Hash is also a directory's listing.
	objects.File
}

type flags uint8

const (
	// ignored is what git's ignore files name.
	ignored flags = 1 << iota
	// foreign is a mount, a secret, or what cannot be read. Only its name is stored.
	foreign
	// skipped is what a review has no use for. Only its name is stored.
	skipped
	// pinned is a directory with something foreign below it.
	pinned
)

// emptyDir is never stored.
var emptyDir = objects.Hash(sha256.Sum256(nil))

// held reports whether n is something whose content is stored.
func (n *node) held() bool {
	return n != nil && n.flags&(foreign|skipped) == 0 && (n.mode.IsRegular() || n.mode.IsDir() || n.isLink())
}

func (n *node) isDir() bool        { return n.held() && n.mode.IsDir() }
func (n *node) isFile() bool       { return n.held() && n.mode.IsRegular() }
func (n *node) isLink() bool       { return n.mode.Type() == fs.ModeSymlink }
func (n *node) is(f flags) bool    { return n != nil && n.flags&f != 0 }
func (n *node) modTime() time.Time { return time.Unix(n.sec, n.nsec) }

// below is the listing of n, which is empty unless n is a directory.
func (n *node) below() objects.Hash {
	if n.isDir() {
		return n.Hash
	}
	return emptyDir
}

func (n *node) append(b []byte) []byte {
	b = append(binary.AppendUvarint(appendText(b, n.name), uint64(n.mode)), byte(n.flags))
	switch {
	case !n.held():
		return b
	case n.isLink():
		return appendText(b, n.link)
	case n.mode.IsRegular():
		b = binary.AppendUvarint(binary.AppendUvarint(binary.AppendUvarint(b, uint64(n.sec)), uint64(n.nsec)), uint64(n.Size))
	}
	return append(b, n.Hash[:]...)
}

func appendText(b []byte, text string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(text))), text...)
}

// A parser returns zeros after its first failure.
type parser struct {
	rest []byte
	bad  bool
}

func (p *parser) take(n uint64) []byte {
	if n > uint64(len(p.rest)) {
		p.rest, p.bad = nil, true
		return nil
	}
	taken := p.rest[:n]
	p.rest = p.rest[n:]
	return taken
}

func (p *parser) number() uint64 {
	n, size := binary.Uvarint(p.rest)
	if size <= 0 {
		p.rest, p.bad = nil, true
		return 0
	}
	p.rest = p.rest[size:]
	return n
}

func (p *parser) text() string { return string(p.take(p.number())) }

func (p *parser) hash() (h objects.Hash) {
	copy(h[:], p.take(uint64(len(h))))
	return h
}

func legalName(base string) bool {
	return base != "" && base != "." && base != ".." && len(base) <= 255 && strings.IndexByte(base, '/') < 0 && strings.IndexByte(base, 0) < 0
}

func parseDir(data []byte) (nodes []node, ok bool) {
	for p, last := (parser{rest: data}), ""; len(p.rest) > 0; {
		n := node{name: p.text(), mode: fs.FileMode(p.number()), flags: flags(p.number())}
		switch {
		case !n.held():
		case n.isLink():
			n.link = p.text()
		case n.mode.IsRegular():
			n.sec, n.nsec, n.Size, n.Hash = int64(p.number()), int64(p.number()), int64(p.number()), p.hash()
		default:
			n.Hash = p.hash()
		}
		if p.bad || n.Size < 0 || !legalName(n.name) || n.name <= last {
			return nil, false
		}
		nodes, last = append(nodes, n), n.name
	}
	return nodes, true
}

func (s *session) readDir(h objects.Hash) ([]node, error) {
	if h == emptyDir {
		return nil, nil
	}
	data, err := s.set.Get(h)
	if err != nil {
		return nil, err
	}
	nodes, ok := parseDir(data)
	if !ok {
		return nil, objects.Damaged("object %.6x is not a directory", h[:])
	}
	return nodes, nil
}

func (s *session) putDir(listing []byte) (objects.Hash, error) {
	if len(listing) == 0 {
		return emptyDir, nil
	}
	return s.set.Put(listing)
}

// compare calls fn with each name of two directories whose nodes differ. One of the two may be nil.
func (s *session) compare(prefix string, from, to objects.Hash, fn func(name string, was, now *node) error) error {
	if from == to {
		return nil
	}
	old, errOld := s.readDir(from)
	next, errNext := s.readDir(to)
	err := cmp.Or(errOld, errNext)
	for err == nil && len(old)+len(next) > 0 {
		var was, now *node
		if len(next) == 0 || len(old) > 0 && old[0].name <= next[0].name {
			was, old = &old[0], old[1:]
		}
		if len(next) > 0 && (was == nil || was.name == next[0].name) {
			now, next = &next[0], next[1:]
		}
		if was == nil || now == nil || *was != *now {
			err = fn(prefix+cmp.Or(was, now).name, was, now)
		}
	}
	return err
}

// A finder looks paths up in one stored tree.
type finder struct {
	s    *session
	root objects.Hash
	dirs map[objects.Hash][]node
}

func (s *session) finder(root objects.Hash) *finder {
	return &finder{s, root, map[objects.Hash][]node{}}
}

// find returns nil if the tree has no such name.
func (f *finder) find(name string) (n *node, err error) {
	dir := f.root
	for base := range strings.SplitSeq(name, "/") {
		nodes, ok := f.dirs[dir]
		if !ok {
			if nodes, err = f.s.readDir(dir); err != nil {
				return nil, err
			}
			f.dirs[dir] = nodes
		}
		i, found := slices.BinarySearchFunc(nodes, base, func(n node, base string) int { return strings.Compare(n.name, base) })
		if !found {
			return nil, nil
		}
		n = &nodes[i]
		dir = n.below()
	}
	return n, nil
}

// split cuts a name into its directory, which is "" at the top, and its last element.
func split(name string) (dir, base string) {
	i := strings.LastIndexByte(name, '/')
	return name[:max(i, 0)], name[i+1:]
}

// inside reports whether name lies below dir.
func inside(dir, name string) bool {
	return dir == "" || len(name) > len(dir) && name[len(dir)] == '/' && name[:len(dir)] == dir
}
