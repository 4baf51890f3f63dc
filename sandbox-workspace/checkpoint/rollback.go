package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
)

// Rollback makes the workspace what it was at a checkpoint, which may be another
// sandbox's. It touches only what differs, and never a mount, a mask or a secret.
//
// First it takes the checkpoint undo, and verifies all that either direction
// needs. If it fails later, undo is set: call it again to finish, or go back to undo.
func (s *Store) Rollback(ctx context.Context, sb *sandbox.Sandbox, id string) (undo Checkpoint, err error) {
	err = s.with(ctx, "roll back "+sb.Name(), instance(sb.Info()), func(s *session) error {
		m, err := s.planBothWays(ctx, sb, id)
		if errors.Is(err, ErrDamaged) {
			// What was found damaged now counts as absent, so the workspace's own files are stored anew.
			m, err = s.planBothWays(ctx, sb, id)
		}
		if err != nil {
			return err
		}
		m.from.Kind = Undo
		if err := s.add(m.from); err != nil {
			return err
		}
		undo = m.from.Checkpoint
		if err := s.carryOut(ctx, sb, m.plan); err != nil {
			return fmt.Errorf("%w (the workspace as it was is checkpoint %s)", err, undo.ID)
		}
		return nil
	})
	return undo, err
}

// Restore makes a sandbox, on any backend, whose workspace is a checkpoint's.
// On failure it leaves none.
func (s *Store) Restore(ctx context.Context, p *sandbox.Provider, spec sandbox.Spec, id string) (*sandbox.Sandbox, error) {
	if _, err := s.record(id); err != nil {
		return nil, err
	}
	sb, err := p.Create(ctx, spec)
	if err != nil {
		return nil, err
	}
	if err := s.Fill(ctx, sb, id); err != nil {
		return nil, errors.Join(err, sb.Destroy(context.WithoutCancel(ctx)))
	}
	return sb, nil
}

// Fork takes a checkpoint of sb, and restores it on p.
func (s *Store) Fork(ctx context.Context, sb *sandbox.Sandbox, p *sandbox.Provider, spec sandbox.Spec) (*sandbox.Sandbox, error) {
	c, err := s.Take(ctx, sb, "")
	if err != nil {
		return nil, err
	}
	return s.Restore(ctx, p, spec, c.ID)
}

// Fill is [Store.Restore] for a sandbox that was just made, in which nothing
// runs. What its image put in the workspace is replaced, and there is no undo.
// The sandbox gets the baseline that the checkpoint's own had.
func (s *Store) Fill(ctx context.Context, sb *sandbox.Sandbox, id string) error {
	return s.with(ctx, "restore into "+sb.Name(), instance(sb.Info()), func(s *session) error {
		m, err := s.planMove(ctx, sb, id)
		if err == nil {
			err = s.carryOut(ctx, sb, m.plan)
		}
		if err != nil {
			return err
		}
		// With the stamps learnt now, the first checkpoint has nothing to read.
		c := capture{session: s, sb: sb, fresh: map[string]written{}}
		for _, w := range m.writes {
			c.fresh[w.path] = written{w.File, w.modTime()}
		}
		if _, err := c.run(ctx); err != nil || m.to.Baseline == nil {
			return err
		}
		return s.setBaseline(sb.Info(), m.to.Baseline)
	})
}

// A move leads from the workspace as it is to a checkpoint. All that it writes has been verified.
type move struct {
	from, to *record
	*plan
}

func (s *session) planMove(ctx context.Context, sb *sandbox.Sandbox, id string) (m *move, err error) {
	if mount, shared := sharedWorkspace(sb.Info()); shared {
		return nil, driver.Errorf(fs.ErrPermission, "the workspace is in the %s mount %s, and nothing is written through a mount: fork into a sandbox with its own workspace", mount.Kind, mount.Target)
	}
	m = new(move)
	if m.to, err = s.record(id); err != nil {
		return nil, err
	}
	if m.from, err = (&capture{session: s, sb: sb}).run(ctx); err != nil {
		return nil, err
	}
	if m.plan, err = s.plan(m.from.Root, m.to.Root); err != nil {
		return nil, err
	}
	if m.blocked != "" {
		return nil, driver.Errorf(fs.ErrExist, "the checkpoint has a file at %q, where the sandbox has a directory with a mount or something unreadable in it", m.blocked)
	}
	// A mask on a path that is missing shows in no listing.
	mounts := mountsBelow(sb.Info())
	m.writes = slices.DeleteFunc(m.writes, func(w write) bool { return covers(mounts, w.path) })
	return m, s.verify(ctx, m.writes)
}

func (s *session) planBothWays(ctx context.Context, sb *sandbox.Sandbox, id string) (*move, error) {
	m, err := s.planMove(ctx, sb, id)
	if err != nil {
		return nil, err
	}
	back, err := s.plan(m.to.Root, m.from.Root)
	if err != nil {
		return nil, err
	}
	return m, s.verify(ctx, back.writes)
}

// sharedWorkspace finds a mount that makes the workspace's files someone else's too.
func sharedWorkspace(info sandbox.Info) (holder sandbox.Mount, shared bool) {
	for _, m := range info.Mounts {
		if driver.Within(m.Target, info.Workspace) && len(m.Target) > len(holder.Target) {
			holder = m
		}
	}
	return holder, holder.Kind == sandbox.MountHost || holder.Kind == sandbox.MountVolume
}

// mountsBelow returns the targets in the workspace, relative to it.
func mountsBelow(info sandbox.Info) (names []path) {
	for _, m := range info.Mounts {
		if name, ok := strings.CutPrefix(m.Target, strings.TrimSuffix(info.Workspace, "/")+"/"); ok {
			names = append(names, path(name))
		}
	}
	return names
}

func covers(dirs []path, name string) bool {
	return slices.ContainsFunc(dirs, func(dir path) bool { return string(dir) == name || inside(string(dir), name) })
}
