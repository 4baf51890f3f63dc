//go:build linux

package checkpoint

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	workspace "github.com/sandseam/sandseam/sandbox-workspace"
)

func TestChangesOutlastATTL(t *testing.T) {
	const ttl = time.Hour
	for name, c := range map[string]struct {
		lasts time.Duration
		moves bool
		want  []string
	}{
		"closed early":     {time.Minute, false, []string{"A first", "A last"}},
		"closed just then": {ttl - time.Second, false, []string{"A first", "A last"}},
		"expired":          {2 * ttl, false, []string{"A first"}},
		"moved, expired":   {2 * ttl, true, []string{"A first"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t)
				var told []string
				hooks := r.Hooks(HookOptions{Kept: func(c Checkpoint, _ Leftovers) { told = append(told, c.ID) }})
				w, err := workspace.Create(ctx, r.p, workspace.Definition{Spec: sandbox.Spec{TTL: ttl}, Source: workspace.Source{Dir: t.TempDir()}},
					workspace.Options{StateDir: t.TempDir(), Hooks: []workspace.Hooks{hooks}})
				require.NoError(t, err)
				if old := w.Sandbox; c.moves {
					time.Sleep(ttl / 2)
					next, err := r.p.Create(ctx, w.Spec)
					require.NoError(t, err)
					require.NoError(t, w.Move(ctx, next))
					require.NoError(t, old.Close())
				}
				put(t, w.Sandbox, files{"first": plain("")})
				if time.Sleep(c.lasts); c.lasts < ttl {
					put(t, w.Sandbox, files{"last": plain("")})
					require.NoError(t, w.Close())
				} else {
					_, err := r.Collect(ctx)
					require.NoError(t, err)
					require.ErrorContains(t, w.Close(), "has them as they were at")
				}

				list, err := r.List()
				require.NoError(t, err)
				require.Len(t, list, 1)
				assert.Equal(t, []string{list[0].ID}, told)
				review, err := r.ReviewCheckpoint(ctx, list[0].ID)
				require.NoError(t, err)
				defer review.Close()
				assert.Equal(t, c.want, summary(review))
			})
		})
	}
}
