package tree

import (
	"cmp"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"io/fs"
	"strings"
)

// The longest path and path element that Linux takes.
const (
	maxPath    = 4095
	maxElement = 255
)

// Check passes on the entries of an untrusted source for as long as they are
// legal and within l. No entry lies below a file or a symlink, and no name is
// both a directory and something else. Parents that were left out count as
// entries. Its own errors match [fs.ErrInvalid].
func Check(src Source, l Limits) Source {
	return func(visit Visitor) error {
		return check(src, l, func(e Entry, content io.Reader, _ bool) error { return visit(e, content) })
	}
}

// check also tells visit whether an earlier entry had or implied the same name.
func check(src Source, l Limits, visit func(e Entry, content io.Reader, again bool) error) error {
	c := checker{
		limits: Limits{cmp.Or(l.Entries, DefaultLimits.Entries), cmp.Or(l.Bytes, DefaultLimits.Bytes)},
		seeds:  [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()},
		types:  map[[2]uint64]fs.FileMode{},
	}
	var body sized
	var failed error // kept, since a source may go on after an error
	one := func(e Entry, content io.Reader) error {
		again, err := c.admit(&e)
		if err != nil {
			return err
		}
		if content == nil || !e.hasContent() {
			content = empty{}
		}
		body = sized{r: content, name: e.Name, left: e.Size, wrong: "does not have the size that its entry states"}
		if err := visit(e, &body, again); err != nil || body.err == io.EOF { //nolint:errorlint // Read returns EOF bare
			return err
		}
		_, err = io.Copy(io.Discard, &body)
		return err
	}
	err := src(func(e Entry, content io.Reader) error {
		if failed == nil {
			failed = one(e, content)
		}
		return failed
	})
	return cmp.Or(err, failed)
}

type checker struct {
	limits, used Limits
	// Names are kept as hashes, so that long ones cannot use up memory.
	seeds [2]maphash.Seed
	types map[[2]uint64]fs.FileMode
}

func (c *checker) key(name string) [2]uint64 {
	return [2]uint64{maphash.String(c.seeds[0], name), maphash.String(c.seeds[1], name)}
}

func (c *checker) admit(e *Entry) (again bool, err error) {
	if err := cmp.Or(checkName(e.Name), c.checkType(e)); err != nil {
		return false, err
	}
	key := c.key(e.Name)
	was, again := c.types[key]
	if again && was.IsDir() != e.Mode.IsDir() {
		return false, invalid("%q is both a directory and a file in the tree", e.Name)
	}
	c.types[key] = e.Mode.Type()
	c.used.Entries++
	for dir, _ := split(e.Name); dir != ""; dir, _ = split(dir) {
		key := c.key(dir)
		if t, ok := c.types[key]; ok {
			if !t.IsDir() {
				return false, invalid("%q lies below %q, which is not a directory", e.Name, dir)
			}
			break
		}
		c.types[key] = fs.ModeDir
		c.used.Entries++
	}
	if c.used.Entries > c.limits.Entries {
		return false, invalid("the tree is over the limit of %d entries", c.limits.Entries)
	}
	if e.Size > c.limits.Bytes-c.used.Bytes {
		return false, invalid("with %q the tree is over the limit of %d bytes", e.Name, c.limits.Bytes)
	}
	c.used.Bytes += e.Size
	return again, nil
}

// checkType also clears the fields that mean nothing for the entry's type.
func (c *checker) checkType(e *Entry) error {
	switch e.Mode.Type() {
	case fs.ModeDir:
		e.Size, e.Link = 0, ""
	case fs.ModeSymlink:
		e.Size = 0
		if e.Link == "" || len(e.Link) > maxPath || strings.ContainsRune(e.Link, 0) {
			return invalid("the symlink %q needs a target of 1 to %d bytes, none of them NUL", e.Name, maxPath)
		}
	case 0:
		if e.Size < 0 || e.Size > 0 && e.Link != "" {
			return invalid("%q has the impossible size %d", e.Name, e.Size)
		}
		if e.Link == "" {
			break
		}
		if t, ok := c.types[c.key(e.Link)]; !ok || !t.IsRegular() || e.Link == e.Name {
			return invalid("%q is a hard link to %.200q, which is not an earlier file of the tree", e.Name, e.Link)
		}
	default:
		return invalid("%q is not a directory, a regular file or a symlink", e.Name)
	}
	return nil
}

func checkName(name string) error {
	switch {
	case len(name) > maxPath:
		return invalid("the name %.60q... is over the limit of %d bytes", name, maxPath)
	case strings.ContainsRune(name, 0):
		return invalid("the name %q holds a NUL byte", name)
	case strings.HasPrefix(name, "/"):
		return invalid("the name %q is absolute: it must be relative", name)
	}
	for part := range strings.SplitSeq(name, "/") {
		switch {
		case part == "..":
			return invalid(`the name %q has a ".." in it, which could lead out of the tree`, name)
		case part == "" || part == ".":
			return invalid("the name %q is not a clean relative path", name)
		case len(part) > maxElement:
			return invalid("a part of the name %q is over the limit of %d bytes", name, maxElement)
		}
	}
	return nil
}

func (e Entry) hasContent() bool { return e.Mode.IsRegular() && e.Link == "" }

// split and join work on entries' names, where the top directory is "".
func split(name string) (dir, base string) {
	i := strings.LastIndexByte(name, '/')
	return name[:max(i, 0)], name[i+1:]
}

func join(dir, base string) string {
	if dir == "" {
		return base
	}
	return dir + "/" + base
}

// sized reads exactly left bytes, and fails if r has fewer or more.
type sized struct {
	r           io.Reader
	name, wrong string
	left        int64
	err         error
	probe       [1]byte
	// regular means that r is a regular file, where a short read is the end.
	regular bool
}

func (s *sized) Read(p []byte) (int, error) {
	if s.err != nil || len(p) == 0 {
		return 0, s.err
	}
	if s.left == 0 {
		p = s.probe[:]
	}
	n, err := s.r.Read(p)
	s.left -= int64(n)
	if s.left < 0 || s.left > 0 && err == io.EOF { //nolint:errorlint // a wrapped EOF is a failure
		n, err = 0, invalid("%q %s", s.name, s.wrong)
	} else if s.regular && s.left == 0 && n < len(p) && err == nil {
		err = io.EOF
	}
	s.err = err
	return n, err
}

type empty struct{}

func (empty) Read([]byte) (int, error) { return 0, io.EOF }

// classed is driver.Errorf, which this package cannot import.
type classed struct {
	error
	class error
}

func (e classed) Unwrap() []error { return []error{e.error, e.class} }

func invalid(format string, args ...any) error {
	return classed{fmt.Errorf(format, args...), fs.ErrInvalid}
}

func exists(format string, args ...any) error {
	return classed{fmt.Errorf(format, args...), fs.ErrExist}
}

// named puts an entry's name in place of the partial or staged one in an error
// from package os.
func named(op, name string, err error) error {
	if err == nil {
		return nil
	}
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		err = e.Err
	} else if e := errors.Unwrap(err); e != nil {
		err = e
	}
	return &fs.PathError{Op: op, Path: cmp.Or(name, "."), Err: err}
}
