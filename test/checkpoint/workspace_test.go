//go:build linux

package checkpoint_test

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	workspace "github.com/sandseam/sandseam/sandbox-workspace"
	"github.com/sandseam/sandseam/sandbox-workspace/checkpoint"
	"github.com/sandseam/sandseam/tools"
)

func (r rig) options(opts checkpoint.HookOptions) workspace.Options {
	return workspace.Options{Backend: r.url, StateDir: r.t.TempDir(), Hooks: []workspace.Hooks{r.Hooks(opts)}}
}

func TestEnsureResumesElseRestoresElseCreates(t *testing.T) {
	r := newRig(t)
	opts, dir := r.options(checkpoint.HookOptions{}), project(t, "f", "one")
	def := workspace.Definition{Source: workspace.Source{Dir: dir}, Setup: []workspace.Step{{"cat f >made; date +%N >>made; mkdir -p ~/.cache/x"}}}
	ensure := func(want workspace.Origin) (w *workspace.Workspace, made string) {
		t.Helper()
		w, err := workspace.Ensure(ctx, r.p, def, opts)
		require.NoError(t, err)
		require.Equal(t, want, w.Origin)
		assert.Empty(t, changes(t)(r.Review(ctx, w.Sandbox)), "what setup made is no change")
		return w, sh(t, w.Sandbox, "cat made")
	}
	w, first := ensure(workspace.Created)
	require.NoError(t, w.Close())
	w, _ = ensure(workspace.Resumed)
	require.NoError(t, w.Destroy(ctx))
	w, again := ensure(workspace.Restored)
	assert.Equal(t, first, again)
	require.NoError(t, w.Destroy(ctx))

	require.NoError(t, os.WriteFile(filepath.Join(dir, "f"), []byte("two"), 0o644))
	w, again = ensure(workspace.Created)
	assert.Contains(t, again, "two", "a source that changed is never stale")
	require.NoError(t, w.Destroy(ctx))

	def.Setup = append(def.Setup, workspace.Step{"touch ~/tool"})
	for range 2 {
		w, _ = ensure(workspace.Created)
		sh(t, w.Sandbox, "test -e ~/tool")
		require.NoError(t, w.Destroy(ctx))
	}
}

func TestWhatARunLeavesToReview(t *testing.T) {
	r := newRig(t)
	dir := project(t, ".gitignore", "node_modules\n*.log\n", "seeded.log", "old", "f", "old", ".env", "canary")
	var kept checkpoint.Checkpoint
	w, err := workspace.Create(ctx, r.p, workspace.Definition{
		Source: workspace.Source{Dir: dir}, Hide: []string{".env", "*.key"},
		Secrets: []workspace.Secret{{Target: "token", Value: func(context.Context) ([]byte, error) { return []byte("canary"), nil }}},
		Setup:   []workspace.Step{{"mkdir node_modules; touch node_modules/a generated"}},
	}, r.options(checkpoint.HookOptions{Kept: func(c checkpoint.Checkpoint, _ checkpoint.Leftovers) { kept = c }}))
	require.NoError(t, err)
	sh(t, w.Sandbox, "echo new | tee f seeded.log new.log node_modules/a .env new.key; mkdir .git cache; echo ref >.git/HEAD; echo '*' >cache/.gitignore")

	// A change of mounts moves the work to another sandbox.
	old := w.Sandbox
	next, err := r.Fork(ctx, old, r.p, w.Spec)
	require.NoError(t, err)
	require.NoError(t, r.Retire(ctx, next.Info()))
	require.NoError(t, w.Move(ctx, next))
	require.NoError(t, old.Close())
	require.NoError(t, w.Close())

	assert.Equal(t, checkpoint.Kept, kept.Kind)
	assert.Equal(t, []checkpoint.Omission{{Path: "token", Reason: "secret"}}, kept.Omitted)
	assert.False(t, r.Tracked(old.Info()) || r.Tracked(next.Info()))
	_, err = r.Collect(ctx)
	require.NoError(t, err)
	assert.Equal(t, []string{"M f", "M seeded.log"}, changes(t)(r.ReviewCheckpoint(ctx, kept.ID)))
	fork, err := r.Restore(ctx, r.p, sandbox.Spec{}, kept.ID)
	require.NoError(t, err)
	assert.Equal(t, "ref\nnew\nnew\n", sh(t, fork, "cat .git/HEAD node_modules/a new.log"))
}

func TestWorkThatNoReviewShowsIsKept(t *testing.T) {
	r := newRig(t)
	def := workspace.Definition{
		Source: workspace.Source{Dir: project(t, ".gitignore", "deps\nout\n")}, Hide: []string{"*.key"},
		Setup: []workspace.Step{{"mkdir -p deps .git/refs; echo old | tee deps/a .git/index >.git/HEAD"}},
	}
	for file, place := range map[string]string{".git/index": "", ".git/refs/work": ".git", "out/report": "out", "new.key": "new.key"} {
		var id, places string
		w, err := workspace.Create(ctx, r.p, def, r.options(checkpoint.HookOptions{Kept: func(c checkpoint.Checkpoint, left checkpoint.Leftovers) {
			id, places = c.ID, left.Places()
			assert.Zero(t, left.Changes)
		}}))
		require.NoError(t, err)
		sh(t, w.Sandbox, "mkdir out; echo work >"+file)
		require.NoError(t, w.Close())
		if require.Equal(t, place, places); place == "" {
			assert.Empty(t, id)
			continue
		}
		fork, err := r.Restore(ctx, r.p, sandbox.Spec{}, id)
		require.NoError(t, err)
		assert.Equal(t, "old\nwork\n", sh(t, fork, "test ! -e deps; cat .git/HEAD "+file))
	}
}

func TestAFileOverTheLimitCostsOnlyItself(t *testing.T) {
	r := newRig(t)
	def := workspace.Definition{Source: workspace.Source{Dir: project(t, ".gitignore", "out\n*.log\n", "seeded", "old")}}
	var id string
	var left checkpoint.Leftovers
	w, err := workspace.Create(ctx, r.p, def, r.options(checkpoint.HookOptions{Kept: func(c checkpoint.Checkpoint, l checkpoint.Leftovers) { id, left = c.ID, l }}))
	require.NoError(t, err)
	// The first would fit by itself, and leave no room for the work.
	sh(t, w.Sandbox, "mkdir out; echo work | tee out/small >small; truncate -s 64G huge; truncate -s 65G huge.log out/huge seeded")
	require.NoError(t, w.Close())

	var missed []checkpoint.Omission
	for _, name := range []string{"huge", "huge.log", "out/huge", "seeded"} {
		missed = append(missed, checkpoint.Omission{Path: name, Reason: "too large"})
	}
	assert.Equal(t, checkpoint.Leftovers{Changes: 1, Unreviewed: []string{"out"}, Missed: missed}, left)
	assert.Equal(t, []string{"A small"}, changes(t)(r.ReviewCheckpoint(ctx, id)), "a file that was left out is not deleted")
	fork, err := r.Restore(ctx, r.p, sandbox.Spec{}, id)
	require.NoError(t, err)
	assert.Equal(t, "work\nwork\n", sh(t, fork, "cat small out/*"))
}

func TestTheModelsTools(t *testing.T) {
	r := newRig(t)
	sb, others := r.create(sandbox.Spec{}), r.take(r.create(sandbox.Spec{}))
	sh(t, sb, "echo old >f")
	require.NoError(t, r.Track(ctx, sb, checkpoint.TrackOptions{}))
	box, err := tools.New(sb, tools.Options{Checkpoints: r.Tools()})
	require.NoError(t, err)
	defer box.Close()
	call := func(name, args string, fails bool) string {
		t.Helper()
		res := box.Call(ctx, name, json.RawMessage(args))
		require.Equal(t, fails, res.IsError, res.Text())
		return res.Text()
	}
	assert.Contains(t, call("rollback", `{}`, true), "has no checkpoint")
	assert.Equal(t, "Nothing has changed.", call("diff", `{}`, false))
	call("checkpoint", `{"label": "start"}`, false)
	call("bash", `{"command": "echo new >f; seq 20000 >long"}`, false)
	assert.Equal(t, "M f\nA long\n", call("diff", `{"names_only": true}`, false))
	assert.Contains(t, call("diff", `{"path": "/workspace/f"}`, false), "-old\n+new\n")
	assert.Contains(t, call("diff", `{}`, false), "more bytes are left out")
	call("diff", `{"path": "../etc"}`, true)
	call("rollback", `{"checkpoint": "`+others.ID+`"}`, true)

	ids := regexp.MustCompile(`[0-9a-f]{12}`).FindAllString(call("rollback", `{"checkpoint": "start"}`, false), 2)
	assert.Equal(t, "old\n", sh(t, sb, "cat *"))
	call("rollback", `{"checkpoint": "`+ids[1]+`"}`, false)
	assert.Equal(t, "new\n", sh(t, sb, "cat f"))
}
