package checkpoint

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox-workspace/internal/objects"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// A plan turns one tree into another, in three steps.
type plan struct {
	unlock  []write // directories that their owner may not change, parents first
	removes []string
	writes  []write // parents first
	// blocked is a path that cannot get its new type.
	blocked string
}

type write struct {
	path string
	*node
}

func (s *session) plan(from, to objects.Hash) (*plan, error) {
	p := new(plan)
	var step func(name string, was, now *node) error
	step = func(name string, was, now *node) error {
		switch {
		case was.is(foreign) || now.is(foreign|skipped):
			return nil
		case !was.held() && !now.held():
			return nil // a socket or a FIFO may be in use, and could not be made again
		case was.isDir() && !now.isDir() && was.is(pinned):
			// It stays, for the sake of what is mounted below it.
			if now.held() {
				p.blocked = name
			}
			now = &node{mode: was.mode, Hash: emptyDir}
		case was != nil && (!now.held() || was.isDir() != now.isDir()):
			p.removes, was = append(p.removes, name), nil
		case was.held() && !was.isDir() && was.mode == now.mode && was.File == now.File && was.link == now.link && was.modTime().Equal(now.modTime()):
			return nil
		}
		if was.isDir() && was.mode&0o700 != 0o700 {
			p.unlock = append(p.unlock, write{name, was})
		}
		if now.held() {
			p.writes = append(p.writes, write{name, now})
		}
		return s.compare(name+"/", was.below(), now.below(), step)
	}
	return p, s.compare("", from, to, step)
}

func (s *session) verify(ctx context.Context, writes []write) error {
	for _, w := range writes {
		if !w.isFile() {
			continue
		}
		if _, err := io.Copy(io.Discard, s.set.Content(w.File)); err != nil {
			return fmt.Errorf("%q: %w", w.path, err)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return nil
}

// carryOut removes before it writes, which also gets a sandbox out of a full disk.
func (s *session) carryOut(ctx context.Context, sb *sandbox.Sandbox, p *plan) error {
	unlockTop(ctx, sb)
	for _, w := range p.unlock {
		_ = sb.Chmod(ctx, w.path, w.mode|0o700) // if it is another's, it may be open to us as it is
	}
	var removing errgroup.Group
	removing.SetLimit(32)
	for _, name := range p.removes {
		removing.Go(func() error { return sb.RemoveAll(ctx, name) })
	}
	if err := removing.Wait(); err != nil || len(p.writes) == 0 {
		return err
	}
	now := time.Now()
	err := sb.WriteTree(ctx, ".", func(visit tree.Visitor) error {
		for _, w := range p.writes {
			e, content := tree.Entry{Name: w.path, Mode: w.mode, ModTime: now, Link: w.link}, io.Reader(nil)
			if w.isFile() {
				e.ModTime, e.Size, content = w.modTime(), w.Size, s.set.Content(w.File)
			}
			if err := visit(e, content); err != nil {
				return err
			}
		}
		return nil
	}, tree.Replace)
	// A tree arrives without these bits.
	for _, w := range p.writes {
		if err == nil && w.mode&(fs.ModeSetuid|fs.ModeSetgid) != 0 && !w.isLink() {
			err = sb.Chmod(ctx, w.path, w.mode&^fs.ModeType)
		}
	}
	return err
}
