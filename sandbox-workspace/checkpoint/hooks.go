package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sandseam/sandseam/sandbox"
	workspace "github.com/sandseam/sandseam/sandbox-workspace"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// HookOptions are the options of [Store.Hooks].
type HookOptions struct {
	// Kept hears of the checkpoint that keeps a temporary workspace's changes.
	Kept func(Checkpoint, Leftovers)
	// From is the ID of a checkpoint that takes the place of the source and of setup.
	From string
}

// Hooks returns what [workspace.Options] need for these:
//
//   - A new workspace is tracked, and what its setup made is no change.
//   - A kept one is restored from the checkpoint taken after an earlier setup, if
//     the definition and the source's files are the same and that setup changed only the workspace.
//   - Closing a temporary one that has a source and changes takes a [Kept] checkpoint.
//     If its TTL has passed by then, that is one taken shortly before.
//   - Closing any takes a [Run] checkpoint, if its definition asks for that.
//
// A workspace that is a host mount or a volume is not tracked.
func (s *Store) Hooks(opts HookOptions) workspace.Hooks {
	var all sync.Map
	of := func(w *workspace.Workspace) *tracker {
		stored, known := all.LoadOrStore(w, &tracker{Store: s, opts: opts, w: w})
		t := stored.(*tracker)
		if !known {
			t.open, t.closing = context.WithCancel(context.Background())
			w.OnClose(func(ctx context.Context) error {
				defer all.Delete(w)
				return t.close(ctx)
			})
		}
		return t
	}
	return workspace.Hooks{
		Attach:  func(ctx context.Context, w *workspace.Workspace) error { return of(w).attach(ctx) },
		Restore: func(ctx context.Context, w *workspace.Workspace) (bool, error) { return of(w).restore(ctx) },
		Through: func(w *workspace.Workspace, src tree.Source) tree.Source { return of(w).through(src) },
		Seeded:  func(ctx context.Context, w *workspace.Workspace) error { return of(w).seeded(ctx) },
		Reuse:   func(ctx context.Context, w *workspace.Workspace) (bool, error) { return of(w).reuse(ctx) },
		SetUp:   func(ctx context.Context, w *workspace.Workspace) error { return of(w).setUp(ctx) },
	}
}

// A tracker follows one workspace.
type tracker struct {
	*Store
	opts HookOptions
	w    *workspace.Workspace

	// homes are the sandboxes that it has been in, oldest first.
	homes []sandbox.Info
	// seed is nil for a workspace that is not to be tracked.
	seed           *Seed
	tracked, ready bool
	// key names the input of setup, and outside is the rest of the sandbox before it.
	key, outside string
	// places are those outside reviews, as they were after setup.
	places places

	// open ends when the workspace closes, and with it the waiting for a TTL. Early is what that kept.
	open    context.Context
	closing context.CancelFunc
	waiting sync.WaitGroup
	early   atomic.Pointer[keepsake]
}

// ending reports whether closing the workspace destroys files that came from somewhere.
func (t *tracker) ending() bool {
	return t.w.Origin != workspace.Resumed && !t.w.Info().Keep && (t.w.Definition.Source != workspace.Source{} || t.opts.From != "")
}

func (t *tracker) attach(ctx context.Context) error {
	info := t.w.Info()
	if t.homes = append(t.homes, info); len(t.homes) == 1 {
		if _, shared := sharedWorkspace(info); !shared {
			t.seed = t.NewSeed(ctx, t.w.Sandbox)
		}
		t.ready = t.w.Origin == workspace.Resumed
		return nil
	}
	defer t.keepBeforeTTL()
	return t.with(ctx, "move the baseline", instance(info), func(s *session) error {
		b, err := s.baseline(t.homes[len(t.homes)-2])
		if b == nil {
			return err
		}
		return s.setBaseline(info, b)
	})
}

func (t *tracker) restore(ctx context.Context) (bool, error) {
	if t.opts.From == "" {
		return false, nil
	}
	err := t.Fill(ctx, t.w.Sandbox, t.opts.From)
	t.tracked, t.ready = err == nil, err == nil
	t.keepBeforeTTL()
	return true, err
}

func (t *tracker) through(src tree.Source) tree.Source {
	if t.seed == nil {
		return src
	}
	return t.seed.Through(src)
}

func (t *tracker) hasSetup() bool { return len(t.w.Definition.Install)+len(t.w.Definition.Setup) > 0 }

func (t *tracker) seeded(ctx context.Context) (err error) {
	if t.seed == nil {
		return nil
	}
	def := t.w.Definition
	t.places, err = t.track(ctx, t.w.Sandbox, TrackOptions{Project: def.Source.Dir, Hide: def.Hide, Seed: t.seed},
		&baseline{HideFrom: path(def.Project), AfterRun: def.Checkpoints.AfterRun})
	if t.seed, t.tracked = nil, err == nil; errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}

func (t *tracker) reuse(ctx context.Context) (restored bool, err error) {
	sb := t.w.Sandbox
	if !t.tracked || !sb.Info().Keep || !t.hasSetup() {
		return false, nil
	}
	if t.key, err = t.setupKey(ctx, t.w); err != nil {
		return false, err
	}
	records, _ := t.records() // without a damaged one, setup just runs
	for _, r := range slices.Backward(records) {
		if r.Key != t.key || expired(r.Expires) {
			continue
		}
		// Damage is found before anything is written.
		if err = t.Fill(ctx, sb, r.ID); !errors.Is(err, ErrDamaged) {
			t.ready = err == nil
			return true, err
		}
	}
	t.outside, err = outside(ctx, sb)
	return false, err
}

func (t *tracker) setUp(ctx context.Context) (err error) {
	sb := t.w.Sandbox
	if t.tracked && t.hasSetup() {
		if t.places, err = t.accept(ctx, sb); err != nil {
			return err
		}
	}
	if t.key != "" {
		after, err := outside(ctx, sb)
		if err == nil && after == t.outside {
			_, err = t.take(ctx, sb, func(r *record) { r.Kind, r.Key = Setup, t.key })
		}
		if err != nil {
			return err
		}
	}
	t.ready = true
	t.keepBeforeTTL()
	return nil
}

func (t *tracker) close(ctx context.Context) error {
	t.closing()
	t.waiting.Wait()
	sb := t.w.Sandbox
	info, made := sb.Info(), t.w.Origin != workspace.Resumed
	b, err := t.baseline(info)
	switch {
	case b == nil && t.early.Load() == nil || !t.ready: // a baseline can be collected once the TTL has passed
	case t.ending():
		err = t.keepAtEnd(ctx, b != nil && b.AfterRun)
	case b.AfterRun:
		err = t.with(ctx, "keep the changes in "+sb.Name(), instance(info), func(s *session) error { return t.keepRun(ctx, s) })
	}
	if made && (!info.Keep || !t.ready) {
		for _, home := range t.homes {
			err = cmp.Or(err, t.untrack(home))
		}
	}
	return err
}
