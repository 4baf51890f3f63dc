package checkpoint

import (
	"context"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"strings"

	"github.com/sandseam/sandseam/sandbox-workspace/internal/patch"
)

// Leftovers are what a temporary workspace would have lost with its sandbox.
type Leftovers struct {
	// Changes counts what a review shows.
	Changes int
	// Unreviewed names the other places that were written to: .git, hidden paths
	// and what git ignores. Only restoring the checkpoint brings those back.
	Unreviewed []string
}

// Places returns the first few of Unreviewed as printable text, such as ".git, out".
func (l Leftovers) Places() string {
	const most = 3
	var names []string
	for _, name := range l.Unreviewed[:min(len(l.Unreviewed), most)] {
		names = append(names, patch.Quote(name))
	}
	if rest := len(l.Unreviewed) - most; rest > 0 {
		names = append(names, fmt.Sprint(rest, " more"))
	}
	return strings.Join(names, ", ")
}

// places sums up, from a listing alone, the files of each place that no review shows.
type places map[string]uint64

var placeSeed = maphash.MakeSeed()

func (c *capture) unreviewed(b *baseline) places {
	found, hidden, top := places{}, b.hider(), ""
	for i := range c.items {
		it := &c.items[i]
		if top == "" || !inside(top, it.path) {
			if top = ""; !it.is(skipped) && !hidden(it.path) {
				continue
			}
			top = it.path
		}
		// Even git status writes the index, and what git add stores shows among the objects.
		if it.is(foreign) || !it.mode.IsRegular() && !it.isLink() || it.name == "index" && inGit(top) {
			continue
		}
		file := it.node
		file.name, file.flags = it.path, 0
		clear(file.Hash[:]) // whether it is known depends on the cache
		found[top] += maphash.Comparable(placeSeed, file)
	}
	return found
}

// keepChanges takes the [Kept] checkpoint, or if whole a [Run] one, of a workspace that is ending.
func (t *tracker) keepChanges(ctx context.Context, s *session, whole bool) error {
	r, c, err := s.reviewable(ctx, t.w.Sandbox, nil)
	if err != nil {
		return err
	}
	changes, err := s.changes(r)
	if err != nil {
		return err
	}
	now := c.unreviewed(r.Baseline)
	maps.DeleteFunc(now, func(name string, sum uint64) bool { return t.places[name] == sum })
	left := Leftovers{len(changes), slices.Sorted(maps.Keys(now))}
	worth := left.Changes+len(now) > 0
	if !worth && !whole {
		return nil
	}
	// The changes are safe first: the rest can be large, and fail or be cut short.
	if r.Kind = Kept; whole {
		r.Kind = Run
	}
	if err := s.add(r); err != nil {
		return err
	}
	steps := []func(name string) bool{inGit}
	if whole || slices.ContainsFunc(left.Unreviewed, func(name string) bool { return !inGit(name) }) {
		steps = append(steps, func(name string) bool {
			_, written := now[name]
			return whole || written || inGit(name)
		})
	}
	for _, also := range steps {
		if err = t.widen(ctx, s, r, also); err != nil {
			err = fmt.Errorf("checkpoint %s may lack .git, and lacks what git ignores: %w", r.ID, err)
			left.Unreviewed = nil
			break
		}
	}
	if left.Changes+len(left.Unreviewed) > 0 && t.opts.Kept != nil {
		t.opts.Kept(r.Checkpoint, left)
	}
	return err
}

// widen replaces a checkpoint's files with more of them.
func (t *tracker) widen(ctx context.Context, s *session, r *record, also func(name string) bool) error {
	wide, _, err := s.reviewable(ctx, t.w.Sandbox, also)
	if err != nil || wide.Root == r.Root {
		return err
	}
	r.Root, r.Files, r.Bytes, r.Omitted = wide.Root, wide.Files, wide.Bytes, wide.Omitted
	return s.save(recordsDir, r.ID, r)
}

// keepRun takes a [Run] checkpoint, unless the last one has the same files.
func (t *tracker) keepRun(ctx context.Context, s *session) error {
	r, err := (&capture{session: s, sb: t.w.Sandbox}).run(ctx)
	if err != nil {
		return err
	}
	if last, failed := s.Find(t.w.Info(), ""); failed == nil {
		if same, _ := s.record(last.ID); same != nil && same.Root == r.Root {
			return nil
		}
	}
	r.Kind = Run
	return s.add(r)
}
