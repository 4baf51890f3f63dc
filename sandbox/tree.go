package sandbox

import (
	"context"
	"io"
	"io/fs"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// WriteTree puts a tree below dir, all or nothing, as [tree.Extract] does. It
// makes dir if need be. Entries at or below a mask are left out, and so are
// later hard links to them, which are the same hidden files.
func (s *Sandbox) WriteTree(ctx context.Context, dir string, src tree.Source, policy tree.Policy) error {
	return s.file(ctx, "write tree", dir, func(p driver.Path) error {
		switch {
		case policy > tree.Replace:
			return invalid("unknown policy %d", policy)
		case s.masked(dir):
			return driver.Errorf(fs.ErrPermission, "a mask hides that path")
		}
		masks := func(m Mount, _ tree.Entry) bool { return m.Kind == MountMask }
		return s.conn.driver.WriteTree(ctx, driver.TreeRequest{Path: p, Policy: policy}, s.without(dir, checked(ctx, src), masks))
	})
}

// ReadTree visits what is below dir, as [tree.Dir] does. What the sandbox sends
// goes through [tree.Check] first. Secrets are left out, and so is the empty file
// that stands for a masked one, which would replace the real one if copied back.
func (s *Sandbox) ReadTree(ctx context.Context, dir string, visit tree.Visitor) error {
	return s.file(ctx, "read tree", dir, func(p driver.Path) error {
		src := checked(ctx, func(v tree.Visitor) error { return s.conn.driver.ReadTree(ctx, p, v) })
		return s.without(dir, src, func(m Mount, e tree.Entry) bool {
			return m.Kind == MountSecret || m.Kind == MountMask && m.Target == driver.Abs(s.Workspace(), dir+"/"+e.Name) && e.Mode.IsRegular() && e.Size == 0
		})(visit)
	})
}

// WriteTar is [Sandbox.WriteTree] for a tar or tar.gz archive.
func (s *Sandbox) WriteTar(ctx context.Context, dir string, r io.Reader, policy tree.Policy) error {
	return s.WriteTree(ctx, dir, tree.Tar(r), policy)
}

// ReadTar writes what is below dir to w, as a tar archive.
func (s *Sandbox) ReadTar(ctx context.Context, dir string, w io.Writer) error {
	return tree.WriteTar(w, func(visit tree.Visitor) error { return s.ReadTree(ctx, dir, visit) })
}

// checked is src, validated, for as long as ctx lasts.
func checked(ctx context.Context, src tree.Source) tree.Source {
	return func(visit tree.Visitor) error {
		return tree.Check(src, tree.Limits{})(func(e tree.Entry, content io.Reader) error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return visit(e, content)
		})
	}
}

// without leaves out of src, which is at dir, the entries that omit picks by
// the mount that holds them.
func (s *Sandbox) without(dir string, src tree.Source, omit func(Mount, tree.Entry) bool) tree.Source {
	if len(s.conn.info.Mounts) == 0 {
		return src
	}
	hidden := func(e tree.Entry) bool { return omit(s.mountAt(dir+"/"+e.Name), e) }
	return func(visit tree.Visitor) error {
		aliases := map[string]bool{} // hard links that were left out
		return src(func(e tree.Entry, content io.Reader) error {
			if hidden(e) {
				return nil
			}
			if e.Mode.IsRegular() && e.Link != "" && (aliases[e.Link] || hidden(tree.Entry{Name: e.Link})) {
				aliases[e.Name] = true
				return nil
			}
			delete(aliases, e.Name)
			return visit(e, content)
		})
	}
}
