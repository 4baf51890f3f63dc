package tools

import (
	"context"
	"crypto/rand"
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
	mounts   []string // where those of both really are, and the workspace
}

// carry makes the workspace of to, and each tmpfs that both have, a copy of from's.
func carry(ctx context.Context, from, to *sandbox.Sandbox) error {
	if was, is := from.Capabilities(), to.Capabilities(); from.Workspace() != to.Workspace() || was.Isolation != is.Isolation || was.Network != is.Network {
		return fmt.Errorf("the new sandbox's workspace (%q), isolation or network differs from the old one's", to.Workspace())
	}
	c := carrier{from: from, to: to}
	dirs, err := c.survey(ctx)
	if err != nil {
		return err
	}
	for _, dir := range dirs {
		// The image may have put files there that have been deleted since.
		err := c.empty(ctx, dir)
		if err == nil {
			src := tree.Check(func(visit tree.Visitor) error { return c.read(ctx, dir, "", visit) }, tree.Limits{})
			err = to.Driver().WriteTree(ctx, driver.TreeRequest{Name: dir, Policy: tree.Replace}, src)
		}
		if err != nil {
			return fmt.Errorf("copy %q: %w", dir, err)
		}
	}
	return nil
}

// survey finds the mounts, and returns the directories to copy. A path alone does
// not tell whose files are there: a symlink of the image can lead a mount into the
// workspace, and emptying that would delete the host's files.
func (c *carrier) survey(ctx context.Context) (dirs []string, err error) {
	workspace, _, err := realPath(ctx, c.to, c.to.Workspace())
	if err != nil {
		return nil, err
	}
	was, is := c.from.Info().Mounts, c.to.Info().Mounts
	has := func(mounts []sandbox.Mount, target string) bool {
		return slices.ContainsFunc(mounts, func(m sandbox.Mount) bool { return m.Target == target })
	}
	c.mounts = []string{workspace}
	for _, m := range was {
		if !has(is, m.Target) {
			c.mounts = append(c.mounts, m.Target)
		}
	}
	var shared, inMount bool
	for _, m := range is {
		at, missing, err := realPath(ctx, c.to, m.Target)
		switch {
		case err != nil:
			return nil, err
		case at != m.Target && !has(was, m.Target):
			return nil, fmt.Errorf("in a new sandbox, a symlink leads %q to %q: choose another path", m.Target, at)
		case m.Kind == sandbox.MountMask && missing:
			continue // it hides nothing, so what commands made there is work like any other
		case m.Kind == sandbox.MountTmpfs:
			if at != workspace && has(was, m.Target) {
				dirs = append(dirs, at)
			}
		case driver.Within(at, workspace):
			shared, inMount = shared || m.Target == c.to.Workspace(), true
		}
		c.mounts = append(c.mounts, at)
	}
	if inMount && !shared {
		shared, err = c.shares(ctx, workspace)
	}
	if !shared {
		dirs = append(dirs, workspace)
	}
	return dirs, err
}

// shares reports whether both sandboxes have the same directory at dir, which lies
// in a mount: a backend may put a workspace of the sandbox's own over it.
func (c carrier) shares(ctx context.Context, dir string) (bool, error) {
	probe := path.Join(dir, ".sandseam-"+rand.Text())
	if err := c.to.WriteFile(ctx, probe, nil, 0); errors.Is(err, fs.ErrPermission) {
		return true, nil // a sandbox can write in a workspace of its own
	} else if err != nil {
		return false, err
	}
	_, err := c.from.Lstat(ctx, probe)
	seen := err == nil
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return seen, errors.Join(err, c.to.Remove(context.WithoutCancel(ctx), probe))
}

// realPath follows the symlinks in an absolute path, as far as sb's user can see.
func realPath(ctx context.Context, sb *sandbox.Sandbox, name string) (at string, missing bool, err error) {
	const maxLinks = 40
	at, rest := "/", name
	for links := 0; rest != ""; {
		var element string
		if element, rest, _ = strings.Cut(rest, "/"); element == "" {
			continue
		}
		next := path.Join(at, element)
		switch info, err := sb.Lstat(ctx, next); {
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, fs.ErrPermission), errors.Is(err, fs.ErrInvalid):
			return path.Join(next, rest), errors.Is(err, fs.ErrNotExist), nil
		case err != nil:
			return "", false, err
		case info.Link == "":
			at = next
		case links == maxLinks:
			return "", false, fmt.Errorf("%q leads through too many symlinks", name)
		default:
			if links, rest = links+1, info.Link+"/"+rest; path.IsAbs(info.Link) {
				at = "/"
			}
		}
	}
	return at, false, nil
}

// mounted reports whether a mount is at name, and whether one is below it.
func (c carrier) mounted(name string) (at, below bool) {
	for _, m := range c.mounts {
		at, below = at || m == name, below || strings.HasPrefix(m, name+"/")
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
