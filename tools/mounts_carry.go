package tools

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// A carrier copies directories between two sandboxes. It neither reads nor
// writes the mounts below them, whose files are not the sandbox's.
type carrier struct {
	from, to *sandbox.Sandbox
	mounts   []sandbox.Mount // of both
}

// carry makes the workspace of to, and each tmpfs that both have, a copy of from's.
func carry(ctx context.Context, from, to *sandbox.Sandbox) error {
	if was, is := from.Capabilities(), to.Capabilities(); from.Workspace() != to.Workspace() || was.Isolation != is.Isolation || was.Network != is.Network {
		return fmt.Errorf("the new sandbox's workspace (%q), isolation or network differs from the old one's", to.Workspace())
	}
	c := carrier{from, to, slices.Concat(from.Info().Mounts, to.Info().Mounts)}
	// A mask on a missing path hides nothing, so what commands made there is
	// work like any other. Only the drivers' own trees include it.
	c.mounts = slices.DeleteFunc(c.mounts, func(m sandbox.Mount) bool {
		if m.Kind != sandbox.MountMask {
			return false
		}
		_, err := to.Lstat(ctx, m.Target)
		return errors.Is(err, fs.ErrNotExist)
	})
	var dirs []string
	if !slices.ContainsFunc(c.mounts, func(m sandbox.Mount) bool { return driver.Within(m.Target, from.Workspace()) }) {
		dirs = append(dirs, from.Workspace())
	}
	for _, m := range from.Info().Mounts {
		if m.Kind == sandbox.MountTmpfs && slices.ContainsFunc(to.Info().Mounts, func(o sandbox.Mount) bool { return o.Target == m.Target }) {
			dirs = append(dirs, m.Target)
		}
	}
	for _, dir := range dirs {
		// The image may have put files there that have been deleted since.
		err := c.empty(ctx, dir)
		if err == nil {
			src := tree.Check(func(visit tree.Visitor) error { return c.read(ctx, dir, "", visit) }, tree.Limits{})
			err = to.Driver().WriteTree(ctx, driver.TreeRequest{Path: driver.Path{Name: dir}, Policy: tree.Replace}, src)
		}
		if err != nil {
			return fmt.Errorf("copy %q: %w", dir, err)
		}
	}
	return nil
}

// mounted reports whether a mount is at name, and whether one is below it.
func (c carrier) mounted(name string) (at, below bool) {
	for _, m := range c.mounts {
		at, below = at || m.Target == name, below || strings.HasPrefix(m.Target, name+"/")
	}
	return at, below
}

func (c carrier) empty(ctx context.Context, dir string) error {
	entries, err := c.to.ReadDir(ctx, dir)
	for i := 0; err == nil && i < len(entries); i++ {
		name := path.Join(dir, entries[i].Name)
		switch at, below := c.mounted(name); {
		case at:
		case below && entries[i].Mode.IsDir():
			err = c.empty(ctx, name)
		default:
			err = c.to.RemoveAll(ctx, name)
		}
	}
	return err
}

// read visits what is below dir, with prefix before each name.
func (c carrier) read(ctx context.Context, dir, prefix string, visit tree.Visitor) error {
	if _, below := c.mounted(dir); !below {
		return c.from.Driver().ReadTree(ctx, driver.Path{Name: dir}, func(e tree.Entry, content io.Reader) error {
			if e.Name = prefix + e.Name; e.Mode.IsRegular() && e.Link != "" {
				e.Link = prefix + e.Link
			}
			return visit(e, content)
		})
	}
	entries, err := c.from.ReadDir(ctx, dir)
	for i := 0; err == nil && i < len(entries); i++ {
		info := entries[i]
		name, e := path.Join(dir, info.Name), tree.Entry{Name: prefix + info.Name, Mode: info.Mode, ModTime: info.ModTime, Link: info.Link}
		switch at, _ := c.mounted(name); {
		case at:
		case info.Mode.IsDir():
			if err = visit(e, strings.NewReader("")); err == nil {
				err = c.read(ctx, name, e.Name+"/", visit)
			}
		case info.Link != "":
			err = visit(e, strings.NewReader(""))
		case info.Mode.IsRegular():
			e.Size = info.Size
			err = c.readFile(ctx, name, e, visit)
		}
	}
	return err
}

func (c carrier) readFile(ctx context.Context, name string, e tree.Entry, visit tree.Visitor) error {
	r, w := io.Pipe()
	read := make(chan error, 1)
	go func() {
		err := c.from.ReadTo(ctx, name, w)
		w.CloseWithError(err)
		read <- err
	}()
	err := visit(e, r)
	r.Close()
	if readErr := <-read; err == nil {
		return readErr
	}
	return err
}
