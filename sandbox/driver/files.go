package driver

import (
	"io/fs"
	"path"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// A Path is a file's name and the user who asks for it.
type Path struct {
	Name string
	// User is empty for the sandbox's own.
	User string
	// Details makes Stat and ReadDir fill in [FileInfo.Details].
	Details bool
}

// A ReadRequest selects a file's bytes. A range past the end is just shorter.
type ReadRequest struct {
	Path
	Offset int64
	// Length is negative for all that follows Offset.
	Length int64
}

// A WriteRequest says where bytes go.
type WriteRequest struct {
	Path
	// Mode is the exact permissions of a new file; no umask applies.
	Mode fs.FileMode
	// InPlace writes at Offset, or at the end if Offset is negative, and leaves
	// the rest of the file. Unlike a whole write, it can fail halfway.
	InPlace bool
	Offset  int64
	// Attributes change together with the content of a whole write.
	Attributes Attributes
}

// Attributes are the extended attributes "user.NAMESPACE.KEY" of a file. They
// replace all that the namespace held. With no Namespace, none changes.
type Attributes struct {
	Namespace string
	Values    map[string]string
}

// A StatRequest asks about one file.
type StatRequest struct {
	Path
	// NoFollow describes a symlink itself.
	NoFollow bool
}

// FileInfo describes a file.
type FileInfo struct {
	// Name is the last element of the path.
	Name     string
	Size     int64
	Mode     fs.FileMode
	ModTime  time.Time
	UID, GID uint32
	// Link is a symlink's target.
	Link string
	// Details is set only on request.
	Details FileDetails
}

// FileDetails is what takes more to find out than a stat.
type FileDetails struct {
	// Owner and Group are names, or numbers where the sandbox has no name.
	Owner, Group string
	// Attributes are the extended attributes "user.NAME" that can be read, by NAME.
	Attributes map[string]string
	// Resolved is the absolute path where a symlink ends up, and ResolvedMode the
	// mode of what is there. Both are empty if it leads nowhere.
	Resolved     string
	ResolvedMode fs.FileMode
}

// ChangeOp is what a [Change] does.
type ChangeOp uint8

const (
	// ChangeMkdir makes a directory with exactly Mode, and its parents. One
	// that exists is left as it is.
	ChangeMkdir ChangeOp = iota + 1
	// ChangeRename moves Name to To, making To's parents and replacing a file there.
	ChangeRename
	// ChangeRemove deletes a file, a symlink or an empty directory.
	ChangeRemove
	// ChangeRemoveAll deletes a tree, and follows no symlink. A missing one is no error.
	ChangeRemoveAll
	// ChangeSymlink makes Name, and its parents, a link whose text is To.
	ChangeSymlink
	// ChangeChmod sets Mode.
	ChangeChmod
)

// A Change is one change to the file system's structure.
type Change struct {
	Path
	Op   ChangeOp
	To   string
	Mode fs.FileMode
}

// A TreeRequest names the directory that receives a tree. It is made if missing.
type TreeRequest struct {
	Path
	Policy tree.Policy
}

// Abs returns the clean path that name has when relative names start at dir.
// It goes by the text alone, so it is for comparing paths, not for opening them.
func Abs(dir, name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(dir, name)
}

// Within reports whether the clean path name is dir or lies below it.
func Within(dir, name string) bool {
	rest, ok := strings.CutPrefix(name, dir)
	return ok && (rest == "" || rest[0] == '/' || dir == "/")
}

// A SizeHinter is a writer that wants to know how many bytes a ReadFile is
// likely to bring, before they come. Its error ends the call.
type SizeHinter interface {
	Expect(size int64) error
}
