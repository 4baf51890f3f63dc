package mock

import (
	"bytes"
	"context"
	"hash/fnv"
	"path"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// Scan implements [driver.Search], though the mock has none of the rest. It
// reads no ignore files, so nothing is [tree.Ignored].
func (c *conn) Scan(ctx context.Context, req driver.ScanRequest, visit tree.Visitor) error {
	wanted := map[string]bool{}
	for _, name := range req.Read {
		wanted[name] = true
	}
	return c.call(ctx, &Call{Op: OpScan, Path: req.Dir.Name}, func(ctx context.Context) error {
		var entries []entry
		err := c.files(ctx, req.Dir.User, func(v view) error {
			top, err := v.find(req.Dir.Name, true)
			if err == nil {
				entries, err = v.scan(nil, "", top)
			}
			return err
		})
		for _, e := range entries {
			if len(wanted) == 0 {
				e.data = nil
			} else if !wanted[e.Name] || !e.Mode.IsRegular() || e.Marks != 0 {
				continue
			}
			if err == nil {
				err = visit(e.Entry, bytes.NewReader(e.data))
			}
		}
		return err
	})
}

func (v view) scan(entries []entry, prefix string, dir *spot) ([]entry, error) {
	// A scan reads what the user owns, whatever its mode.
	reader := v
	if v.owns(dir.node) {
		reader.who.uid = 0
	}
	children, err := reader.list(dir)
	for i := 0; i < len(children) && err == nil; i++ {
		n := children[i].node
		info := n.describe(path.Join(prefix, path.Base(children[i].path)))
		e := entry{Name: info.Name, Mode: info.Mode, ModTime: info.ModTime, Link: info.Link}
		switch {
		case children[i].mount != dir.mount:
			e.Marks = tree.Mounted
		case !v.owns(n) && (v.may(n, mayRead) != nil || n.mode.IsDir() && v.may(n, mayEnter) != nil):
			e.Marks = tree.Unreadable
		case n.mode.IsRegular():
			sum := fnv.New64a()
			sum.Write(n.data)
			e.Size, e.Stamp, e.data = info.Size, sum.Sum64(), n.data
		}
		if entries = append(entries, e); n.mode.IsDir() && e.Marks == 0 {
			entries, err = v.scan(entries, e.Name, children[i])
		}
	}
	return entries, err
}
