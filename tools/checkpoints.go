package tools

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
)

// Checkpoints is what the tools checkpoint, rollback and diff stand on. Package
// sandbox-workspace/checkpoint has one. Its text is fit to show, and calls may overlap.
type Checkpoints interface {
	// Take saves the workspace, and names what it left out.
	Take(ctx context.Context, sb *sandbox.Sandbox, label string) (id string, omitted []string, err error)
	// Rollback goes back to the checkpoint with an ID or label, or with "" to
	// the latest. It returns that one's ID, and that of one that undoes it.
	Rollback(ctx context.Context, sb *sandbox.Sandbox, ref string) (id, undo string, err error)
	// Diff writes the changes so far at or below a path that is relative to the workspace.
	Diff(ctx context.Context, sb *sandbox.Sandbox, path string, namesOnly bool, w io.Writer) error
}

type checkpointArgs struct {
	Label string `json:"label,omitempty" doc:"A short name to find it by."`
}

type rollbackArgs struct {
	Checkpoint string `json:"checkpoint,omitempty" doc:"An ID or a label. The default is the latest checkpoint."`
}

type diffArgs struct {
	Path      string `json:"path,omitempty" doc:"Only this file or directory."`
	NamesOnly bool   `json:"names_only,omitempty" doc:"List the changed paths, without their lines."`
}

func (b *Toolbox) defineCheckpoints() {
	store := b.opts.Checkpoints
	if store == nil {
		return
	}
	define(b, definition[checkpointArgs]{
		name:        "checkpoint",
		description: "Save the workspace's files, so that rollback can bring them back. Do so before a risky change. Processes, mounts and files outside the workspace are not saved.",
		run: func(ctx context.Context, a checkpointArgs) (Result, error) {
			id, omitted, err := store.Take(ctx, b.sandbox(), a.Label)
			text := "Saved checkpoint " + id + "."
			if len(omitted) > 0 {
				text = withNotes(text, shorten("Left out: "+strings.Join(omitted, ", "), maxMessage))
			}
			return textResult(text), err
		},
	})
	define(b, definition[rollbackArgs]{
		name:        "rollback",
		description: "Make the workspace's files, .git too, what they were at a checkpoint. Files made since are deleted. It names a checkpoint that undoes it.",
		hints:       Hints{Destructive: true},
		check: func(_ context.Context, a *rollbackArgs) (Request, error) {
			question := fmt.Sprintf("Roll the workspace back to checkpoint %q?", cmp.Or(a.Checkpoint, "latest"))
			return Request{Paths: []string{b.sandbox().Workspace()}, Changes: true, Question: question}, nil
		},
		run: func(ctx context.Context, a rollbackArgs) (Result, error) {
			unlock, err := b.lockChanges(ctx)
			if err != nil {
				return Result{}, err
			}
			defer unlock()
			id, undo, err := store.Rollback(ctx, b.sandbox(), a.Checkpoint)
			return textResult(fmt.Sprintf("Rolled back to checkpoint %s. To undo that, roll back to %s.", id, undo)), err
		},
	})
	define(b, definition[diffArgs]{
		name:        "diff",
		description: "Show what has changed in the workspace so far, as the user will review it. It needs no git, and leaves out .git and new files that git ignores.",
		hints:       Hints{ReadOnly: true, Idempotent: true},
		check: func(_ context.Context, a *diffArgs) (Request, error) {
			req, top := b.fileRequest("Show the changes in", &a.Path, false), b.sandbox().Workspace()
			if !driver.Within(top, req.Paths[0]) {
				return req, fmt.Errorf("%s is outside the workspace, %s", display(req.Paths[0]), top)
			}
			a.Path = cmp.Or(strings.TrimPrefix(req.Paths[0][len(top):], "/"), ".")
			return req, nil
		},
		run: func(ctx context.Context, a diffArgs) (Result, error) {
			var out output
			if err := store.Diff(ctx, b.sandbox(), a.Path, a.NamesOnly, &out); err != nil {
				return Result{}, err
			}
			text := cmp.Or(string(out.head), "Nothing has changed.")
			if rest := out.total.Load() - maxOutput; rest > 0 {
				text = withNotes(string(wholeRunes(out.head)), fmt.Sprintf("%d more bytes are left out: use names_only, or a path.", rest))
			}
			return textResult(text), nil
		},
	})
}
