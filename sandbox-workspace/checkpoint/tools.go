package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"

	"github.com/sandseam/sandseam/sandbox"
)

// Tools is the Checkpoints of package tools, for one model's session. It reaches
// only the checkpoints of the sandboxes that it was called with, of which a change
// of mounts makes several.
type Tools struct {
	store *Store
	seen  sync.Map // instances
}

// Tools returns a new [Tools].
func (s *Store) Tools() *Tools { return &Tools{store: s} }

// Take takes a [Model] checkpoint.
func (t *Tools) Take(ctx context.Context, sb *sandbox.Sandbox, label string) (id string, omitted []string, err error) {
	if err := checkLabel(label); err != nil {
		return "", nil, err
	}
	t.seen.Store(instance(sb.Info()), true)
	c, err := t.store.take(ctx, sb, func(r *record) { r.Kind, r.Label = Model, label })
	for _, o := range c.Omitted {
		omitted = append(omitted, o.String())
	}
	return c.ID, omitted, err
}

// Rollback is [Store.Find] and [Store.Rollback].
func (t *Tools) Rollback(ctx context.Context, sb *sandbox.Sandbox, ref string) (id, undo string, err error) {
	t.seen.Store(instance(sb.Info()), true)
	c, err := t.store.find(sb.Name(), ref, func(c Checkpoint) bool {
		_, own := t.seen.Load(c.Instance)
		return own
	})
	if err != nil {
		return "", "", err
	}
	before, err := t.store.Rollback(ctx, sb, c.ID)
	return c.ID, before.ID, err
}

// Diff writes a [Plain] patch, or a line for each change.
func (t *Tools) Diff(ctx context.Context, sb *sandbox.Sandbox, path string, namesOnly bool, w io.Writer) error {
	r, err := t.store.Review(ctx, sb)
	if err != nil {
		return err
	}
	defer r.Close()
	if errors.Is(r.Select(path), fs.ErrNotExist) {
		return nil
	}
	for _, o := range r.missed {
		if _, err := fmt.Fprintln(w, "left out:", o); err != nil {
			return err
		}
	}
	for _, c := range r.changes {
		if namesOnly || c.IsDir {
			if _, err := fmt.Fprintln(w, c); err != nil {
				return err
			}
		}
	}
	if namesOnly {
		return nil
	}
	return r.Patch(w, Plain)
}
