package checkpoint

import (
	"context"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox-workspace/internal/patch"
)

// Leftovers are what a temporary workspace would have lost with its sandbox.
type Leftovers struct {
	// Changes counts what a review shows.
	Changes int
	// Unreviewed names the other places that were written to: .git, hidden paths
	// and what git ignores. Only restoring the checkpoint brings those back.
	Unreviewed []string
	// Missed is lost with the sandbox: see [Omission.Missed].
	Missed []Omission
}

func (l Leftovers) any() bool { return l.Changes+len(l.Unreviewed)+len(l.Missed) > 0 }

// A keepsake is a checkpoint of a workspace that is ending, and what it has.
type keepsake struct {
	Checkpoint
	left Leftovers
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

// keepBeforeTTL keeps the changes shortly before the sandbox's TTL passes, since nothing can be read after that.
func (t *tracker) keepBeforeTTL() {
	sb := t.w.Sandbox
	info := sb.Info()
	if !t.tracked || !t.ready || !t.ending() || info.Expires.IsZero() {
		return
	}
	left := time.Until(info.Expires)
	t.waiting.Go(func() {
		select {
		case <-t.open.Done():
		case <-time.After(left - min(left/4, time.Minute)):
			// The close tries again, and says why it cannot.
			if k, _ := t.keepChanges(t.open, sb, false); k != nil {
				t.early.Store(k)
			}
		}
	})
}

// keepAtEnd keeps the changes and tells of them, or else of those that were kept earlier.
func (t *tracker) keepAtEnd(ctx context.Context, whole bool) error {
	k, err := t.keepChanges(ctx, t.w.Sandbox, whole)
	switch early := t.early.Load(); {
	case early == nil:
	case k == nil && err != nil:
		k, err = early, fmt.Errorf("%w: checkpoint %s has them as they were at %s", err, early.ID, early.Created.Format(time.TimeOnly))
	case err == nil:
		_ = t.Delete(ctx, early.ID) // or it expires
	}
	if k != nil && k.left.any() && t.opts.Kept != nil {
		t.opts.Kept(k.Checkpoint, k.left)
	}
	return err
}

// keepChanges takes the [Kept] checkpoint, or if whole a [Run] one, of a workspace
// that is ending. It returns nil if it took none, and may return a part beside an error.
func (t *tracker) keepChanges(ctx context.Context, sb *sandbox.Sandbox, whole bool) (k *keepsake, err error) {
	err = t.with(ctx, "keep the changes in "+sb.Name(), instance(sb.Info()), func(s *session) error {
		r, c, err := s.reviewable(ctx, sb, nil)
		if err != nil {
			return err
		}
		changes, err := s.changes(r)
		if err != nil {
			return err
		}
		now := c.unreviewed(r.Baseline)
		maps.DeleteFunc(now, func(name string, sum uint64) bool { return t.places[name] == sum })
		left := Leftovers{len(changes), slices.Sorted(maps.Keys(now)), s.newlyMissed(r)}
		if !left.any() && !whole {
			return nil
		}
		// The changes are safe first: the rest can be large, and fail or be cut short.
		if r.Kind = Kept; whole {
			r.Kind = Run
		}
		if err := s.add(r); err != nil {
			return err
		}
		err = s.widen(ctx, sb, r, inGit)
		if err == nil && (whole || slices.ContainsFunc(left.Unreviewed, func(name string) bool { return !inGit(name) })) {
			err = s.widen(ctx, sb, r, func(name string) bool {
				_, written := now[name]
				return whole || written || inGit(name)
			})
		}
		left.Missed = s.newlyMissed(r)
		left.Unreviewed = slices.DeleteFunc(left.Unreviewed, func(name string) bool {
			return err != nil || slices.ContainsFunc(left.Missed, func(o Omission) bool { return o.Path == name })
		})
		k = &keepsake{r.Checkpoint, left}
		return wrap("checkpoint "+r.ID+" may lack .git, and lacks what git ignores", err)
	})
	return k, err
}

// newlyMissed passes over what the baseline lacks too, such as an image's file that was never readable.
func (s *session) newlyMissed(r *record) []Omission {
	base := s.finder(r.Baseline.Root)
	return slices.DeleteFunc(slices.Clone(r.Omitted), func(o Omission) bool {
		was, _ := base.find(o.Path) // with damage there, it counts as new
		return !o.Missed() || was.is(foreign)
	})
}

// widen replaces a checkpoint's files with more of them.
func (s *session) widen(ctx context.Context, sb *sandbox.Sandbox, r *record, also func(name string) bool) error {
	wide, _, err := s.reviewable(ctx, sb, also)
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
