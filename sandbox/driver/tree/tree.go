// Package tree moves directory trees as streams of entries: out of directories
// and tar archives, and into them. The host and the guest both use it, so the
// rules for names, links and limits are the same on both sides.
package tree

import (
	"io"
	"io/fs"
	"time"
)

// An Entry is a directory, a regular file or a symlink.
type Entry struct {
	// Name is relative, clean and slash-separated, and is never ".". It need
	// not be UTF-8.
	Name    string
	Mode    fs.FileMode
	ModTime time.Time
	// Size is the exact length of a regular file's content.
	Size int64
	// Link is a symlink's text. On a regular file it is the Name of an earlier
	// entry of which this is a hard link, and Size is then 0.
	Link string

	// Stamp and Marks are set only by a scan's listing. While a regular file keeps
	// its Stamp, it keeps its content. Zero promises nothing: the file changed a moment ago.
	Stamp uint64
	Marks Marks
}

// Marks are what a scan found out about an entry.
type Marks uint8

const (
	// Ignored is what git's ignore files name, and all below it.
	Ignored Marks = 1 << iota
	// Mounted is another mount's top. Nothing below it is listed.
	Mounted
	// Unreadable is what the user may not read. Nothing below it is listed.
	Unreadable
)

// A Visitor receives one entry. The reader holds a regular file's content, is
// never nil, and is valid until the call returns.
type Visitor func(e Entry, content io.Reader) error

// A Source passes each entry of a tree to visit, one at a time, and stops at
// the first error. Parents may be left out.
type Source func(visit Visitor) error

// Policy says what happens when a tree arrives where there are files already.
type Policy uint8

const (
	// RequireEmpty refuses a directory that has files, with [fs.ErrExist].
	RequireEmpty Policy = iota
	// NoReplace merges directories, but refuses to replace anything.
	NoReplace
	// Replace merges directories and replaces files and symlinks.
	Replace
)

// Limits bound a tree. A zero field means its value in [DefaultLimits].
type Limits struct {
	Entries int
	// Bytes is the sum of the files' sizes.
	Bytes int64
}

// DefaultLimits applies wherever no other is given.
var DefaultLimits = Limits{Entries: 2_000_000, Bytes: 64 << 30}
