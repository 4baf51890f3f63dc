package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandseam/sandseam/sandbox"
	workspace "github.com/sandseam/sandseam/sandbox-workspace"
	"github.com/sandseam/sandseam/sandbox-workspace/checkpoint"
	"github.com/sandseam/sandseam/sandbox-workspace/config"
	"github.com/sandseam/sandseam/sandbox/driver"
)

const keptDays = int(checkpoint.Retention / (24 * time.Hour))

// withStore calls fn with the checkpoint store, and then lets that clear out what has expired.
func (a *app) withStore(ctx context.Context, fn func(*checkpoint.Store) error) error {
	store, err := checkpoint.Open("")
	if err != nil {
		return err
	}
	defer a.tidy(ctx, store)
	return fn(store)
}

func (a *app) tidy(ctx context.Context, store *checkpoint.Store) {
	if ctx.Err() != nil {
		return
	}
	if err := a.withProgress("collecting old checkpoints", func(*progress) error { return store.Tidy(ctx) }); err != nil && ctx.Err() == nil {
		a.warn("%v", err)
	}
}

// track adds checkpoints to the making of a workspace, unless they could be of no use.
func (a *app) track(flags *createFlags, def workspace.Definition, opts *workspace.Options) (err error) {
	if flags.discard || !flags.diffs && !def.Spec.Keep && !def.Checkpoints.AfterRun && def.Source == (workspace.Source{}) {
		return nil
	}
	if flags.store, err = checkpoint.Open(""); err != nil {
		return fmt.Errorf("%w (--discard does without it)", err)
	}
	opts.Hooks = append(opts.Hooks, flags.store.Hooks(checkpoint.HookOptions{From: flags.from, Kept: func(c checkpoint.Checkpoint, left checkpoint.Leftovers) {
		apply := "sandseam apply " + c.ID
		if def.Source.Dir == "" {
			apply += " --to DIR"
		}
		review := fmt.Sprintf("%s kept for %d days: see `sandseam diff %s`, then `%s`", count(left.Changes, "change"), keptDays, c.ID, apply)
		a.warnOmitted("not kept", left.Missed)
		switch fork := "`sandseam fork " + c.ID + " NAME`"; {
		case left.Changes+len(left.Unreviewed) == 0:
		case len(left.Unreviewed) == 0:
			a.warn("%s", review)
		case left.Changes == 0:
			a.warn("new work in %s kept for %d days: %s brings it back", left.Places(), keptDays, fork)
		default:
			a.warn("%s; %s also has the new work in %s", review, fork, left.Places())
		}
	}}))
	return nil
}

// rejoining are the options for a sandbox that exists, whose definition may want a checkpoint after each run.
func (a *app) rejoining() workspace.Options {
	store, err := checkpoint.Open("")
	if err != nil {
		a.warn("%v", err)
		return workspace.Options{}
	}
	return workspace.Options{Hooks: []workspace.Hooks{store.Hooks(checkpoint.HookOptions{})}}
}

// retire starts the clock on the checkpoints of a sandbox that was removed.
func retire(ctx context.Context, known []sandbox.Info, name string) error {
	i := slices.IndexFunc(known, func(info sandbox.Info) bool { return info.Name == name })
	store, err := checkpoint.Open("")
	if i < 0 || err != nil {
		return nil // then nothing of it can be there
	}
	return store.Retire(ctx, known[i])
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// withBoth calls fn with the store and the sandbox of that name.
func (a *app) withBoth(ctx context.Context, name string, fn func(*checkpoint.Store, *sandbox.Sandbox) error) error {
	return a.withStore(ctx, func(store *checkpoint.Store) error {
		return a.withSandbox(ctx, name, func(sb *sandbox.Sandbox) error { return fn(store, sb) })
	})
}

func (a *app) take(ctx context.Context, store *checkpoint.Store, sb *sandbox.Sandbox, label string) (c checkpoint.Checkpoint, err error) {
	err = a.withProgress("taking a checkpoint", func(*progress) (err error) {
		c, err = store.Take(ctx, sb, label)
		return err
	})
	a.warnOmitted("left out", c.Omitted)
	return c, err
}

func (a *app) warnOmitted(fate string, list []checkpoint.Omission) {
	const most = 10
	var names []string
	for _, o := range list[:min(len(list), most)] {
		names = append(names, o.String())
	}
	if len(list) > most {
		names = append(names, "and more")
	}
	if names != nil {
		a.warn("%s: %s", fate, strings.Join(names, ", "))
	}
}

func (a *app) checkpointVerb() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "checkpoint NAME",
		Short:             "Save a sandbox's workspace on this machine, and print the checkpoint's ID",
		Example:           "  sandseam checkpoint dev --label before-upgrade",
		Args:              arguments(1, 1),
		ValidArgsFunction: a.completeName,
	}
	label := cmd.Flags().StringP("label", "l", "", "a `TEXT` to find it by")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return a.withBoth(cmd.Context(), args[0], func(store *checkpoint.Store, sb *sandbox.Sandbox) error {
			c, err := a.take(cmd.Context(), store, sb, *label)
			if err != nil {
				return err
			} else if *asJSON {
				return printJSON(a.stdout, c)
			}
			_, err = fmt.Fprintln(a.stdout, c.ID)
			return err
		})
	}
	return cmd
}

func findCheckpoint(store *checkpoint.Store, sb *sandbox.Sandbox, ref string) (checkpoint.Checkpoint, error) {
	c, err := store.Find(sb.Info(), ref)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w (sandseam checkpoints lists them)", err)
	}
	return c, err
}

func (a *app) rollbackVerb() *cobra.Command {
	return &cobra.Command{
		Use:               "rollback NAME [ID|LABEL]",
		Short:             "Put a sandbox's workspace back as it was at a checkpoint, by default its latest",
		Args:              arguments(1, 2),
		ValidArgsFunction: a.completeName,
		RunE: func(cmd *cobra.Command, args []string) error {
			if slices.Contains(args, "") {
				return usage(cmd)
			}
			return a.withBoth(cmd.Context(), args[0], func(store *checkpoint.Store, sb *sandbox.Sandbox) error {
				c, err := findCheckpoint(store, sb, strings.Join(args[1:], ""))
				if err != nil {
					return err
				}
				var undo checkpoint.Checkpoint
				if err := a.withProgress("rolling back", func(*progress) (err error) {
					undo, err = store.Rollback(cmd.Context(), sb, c.ID)
					return err
				}); undo.ID != "" && errors.Is(err, fs.ErrPermission) {
					return fmt.Errorf("%w: if another user made it, remove it with sandseam exec %s --user root, and roll back again", err, sb.Name())
				} else if err != nil {
					return err
				}
				a.warnOmitted("left alone", slices.DeleteFunc(undo.Omitted, func(o checkpoint.Omission) bool { return !o.Missed() }))
				// A fork and after_run take checkpoints too, so the latest may be no step back.
				if len(args) == 1 && store.Same(c.ID, undo.ID) {
					_, err = fmt.Fprintf(a.stdout, "Nothing differs from the latest checkpoint, %s. For earlier ones: sandseam checkpoints --of %s\n", c.ID, sb.Name())
					return err
				}
				_, err = fmt.Fprintf(a.stdout, "Rolled back to %s. To undo that: sandseam rollback %s %s\n", c.ID, sb.Name(), undo.ID)
				return err
			})
		},
	}
}

func (a *app) forkVerb() *cobra.Command {
	var (
		flags  createFlags
		env    []string
		to, at string
	)
	cmd := &cobra.Command{
		Use:   "fork NAME|ID NEW",
		Short: "Make a sandbox whose workspace is a copy of another's, or of a checkpoint",
		Example: `  sandseam fork dev try-2
  sandseam fork dev remote --at before-upgrade --to ssh://build-box`,
		Args:              arguments(2, 2),
		ValidArgsFunction: a.completeName,
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().StringVar(&to, "to", "", "the new sandbox's backend, a `URL` (default that of --on)")
	cmd.Flags().StringVar(&at, "at", "", "copy the checkpoint with this `ID` or label, not the workspace as it is")
	flags.specFlags.register(cmd)
	envFlag(cmd, &env)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if flags.spec.Env, err = parseEnv(env); slices.Contains(args, "") {
			return usage(cmd)
		} else if err = cmp.Or(err, notEmpty(cmd, "to", "at")); err != nil {
			return err
		}
		var source sandbox.Info
		if flags.from, source, err = a.forkPoint(cmd.Context(), args[0], at); err != nil {
			return err
		}
		flags.spec.Name, flags.spec.Keep = args[1], true
		flags.check = func(cfg *config.Config) error {
			spec := &cfg.Definition.Spec
			if to == "" {
				spec.Image = cmp.Or(spec.Image, source.Image)
			}
			// Without a mount namespace the path is the backend's choice, and that sandbox's alone.
			level := source.Capabilities.Isolation
			if level != sandbox.IsolationLandlock && level != sandbox.IsolationNone && source.Workspace != driver.DefaultWorkspace {
				spec.Workspace = cmp.Or(spec.Workspace, source.Workspace)
			}
			return nil
		}
		a.backend = cmp.Or(to, a.backend)
		return a.withWorkspace(cmd, &flags, func(*sandbox.Provider, *workspace.Workspace) error { return nil })
	}
	return cmd
}

// forkPoint returns the checkpoint to copy, and the sandbox if one was named.
func (a *app) forkPoint(ctx context.Context, name, at string) (id string, source sandbox.Info, err error) {
	err = a.withStore(ctx, func(store *checkpoint.Store) error {
		c, err := store.Get(name)
		if id = c.ID; at == "" && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return a.withSandbox(ctx, name, func(sb *sandbox.Sandbox) error {
			if at == "" {
				c, err = a.take(ctx, store, sb, "")
			} else {
				c, err = findCheckpoint(store, sb, at)
			}
			id, source = c.ID, sb.Info()
			return err
		})
	})
	return id, source, err
}
