package e2b

import (
	"errors"
	"io/fs"
	"path"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
)

const (
	// namespace is that of the extended attributes which hold a file's metadata.
	namespace  = "e2b"
	maxEntries = 250_000
)

// path starts a relative name, or one that begins with a tilde, at the user's home.
func (c *call) path(name string) string {
	if name == "~" || strings.HasPrefix(name, "~/") {
		name = "." + name[1:]
	}
	return driver.Abs(c.home, name)
}

type entry struct {
	Name        string            `json:"name"`
	Type        string            `json:"type,omitempty"`
	Path        string            `json:"path"`
	Size        int64             `json:"size,string"`
	Mode        fs.FileMode       `json:"mode"`
	Permissions string            `json:"permissions"`
	Owner       string            `json:"owner"`
	Group       string            `json:"group"`
	Modified    time.Time         `json:"modifiedTime,omitzero"`
	Target      string            `json:"symlinkTarget,omitempty"`
	IsSymlink   bool              `json:"isSymlink,omitempty"`
	Metadata    map[string]string `json:"metadata,omitempty"`
}

// entryOf gives a symlink the type and mode of what it leads to, as E2B does.
func entryOf(name string, info sandbox.FileInfo) entry {
	d, mode := info.Details, info.Mode
	e := entry{Name: path.Base(name), Path: name, Size: info.Size, Permissions: mode.String(), Owner: d.Owner, Group: d.Group, Target: info.Link}
	if e.IsSymlink = mode.Type() == fs.ModeSymlink; d.Resolved != "" {
		e.Target, mode = d.Resolved, d.ResolvedMode
	}
	switch e.Mode = mode.Perm(); mode.Type() {
	case 0:
		e.Type = "FILE_TYPE_FILE"
	case fs.ModeDir:
		e.Type = "FILE_TYPE_DIRECTORY"
	case fs.ModeSymlink:
		e.Type = "FILE_TYPE_SYMLINK"
	}
	if at := info.ModTime.UTC(); at.Year() >= 1 && at.Year() <= 9999 { // no other can be written
		e.Modified = at
	}
	for name, value := range d.Attributes {
		if key, ours := strings.CutPrefix(name, namespace+"."); ours {
			e.Metadata = filled(e.Metadata)
			e.Metadata[key] = value
		}
	}
	return e
}

type pathRequest struct {
	Path string `json:"path"`
}

func (c *call) stat(req pathRequest) (object, error) {
	name := c.path(req.Path)
	info, err := c.sb.LstatDetails(c.ctx, name)
	return object{"entry": entryOf(name, info)}, err
}

func (c *call) makeDir(req pathRequest) (object, error) {
	name := c.path(req.Path)
	switch info, err := c.sb.Stat(c.ctx, name); {
	case err == nil && info.Mode.IsDir():
		return nil, driver.Errorf(fs.ErrExist, "the directory %s exists already", name)
	case err == nil:
		return nil, invalid("%s exists, and is not a directory", name)
	}
	if err := c.sb.Mkdir(c.ctx, name, 0); err != nil {
		return nil, err
	}
	return c.stat(req)
}

func (c *call) move(req struct {
	From string `json:"source"`
	To   string `json:"destination"`
}) (object, error) {
	if req.From == "" || req.To == "" {
		return nil, invalid("a move needs a source and a destination")
	}
	if err := c.sb.Rename(c.ctx, c.path(req.From), c.path(req.To)); err != nil {
		return nil, err
	}
	return c.stat(pathRequest{req.To})
}

func (c *call) remove(req pathRequest) (object, error) {
	if req.Path == "" {
		return nil, invalid("the path is empty") // it would mean the whole home
	}
	return object{}, c.sb.RemoveAll(c.ctx, c.path(req.Path))
}

func (c *call) listDir(req struct {
	pathRequest
	Depth number `json:"depth"`
}) (object, error) {
	name, entries := c.path(req.Path), []entry{}
	if info, err := c.sb.Stat(c.ctx, name); err == nil && !info.Mode.IsDir() {
		return nil, invalid("%s is not a directory", name)
	}
	err := c.collect(&entries, name, max(req.Depth, 1))
	return object{"entries": entries}, err
}

func (c *call) collect(entries *[]entry, dir string, depth number) error {
	list, err := c.sb.ReadDirDetails(c.ctx, dir)
	for _, info := range list {
		name := path.Join(dir, info.Name)
		if *entries = append(*entries, entryOf(name, info)); len(*entries) > maxEntries {
			return invalid("there are more than %d entries: list to a smaller depth", maxEntries)
		}
		if depth == 1 || !info.Mode.IsDir() {
			continue
		}
		if err := c.collect(entries, name, depth-1); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return err
}
