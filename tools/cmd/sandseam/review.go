package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox-workspace/checkpoint"
)

// withReview calls fn with the changes of the sandbox or checkpoint args[0], at the paths that follow.
func (a *app) withReview(ctx context.Context, args []string, fn func(*checkpoint.Review) error) error {
	return a.withStore(ctx, func(store *checkpoint.Store) (err error) {
		var review *checkpoint.Review
		if _, err = store.Get(args[0]); errors.Is(err, fs.ErrNotExist) {
			err = a.withSandbox(ctx, args[0], func(sb *sandbox.Sandbox) error {
				return a.withProgress("looking for changes", func(*progress) (err error) {
					review, err = store.Review(ctx, sb)
					return err
				})
			})
		} else {
			review, err = store.ReviewCheckpoint(ctx, args[0])
		}
		if err != nil {
			return err
		}
		defer review.Close()
		paths := args[1:]
		for i, name := range paths {
			if rel, err := filepath.Rel(review.Project(), name); err == nil && filepath.IsAbs(name) {
				name = rel
			}
			paths[i] = filepath.ToSlash(name)
		}
		if err := review.Select(paths...); err != nil {
			return err
		}
		a.warnOmitted("left out", review.Missed())
		return fn(review)
	})
}

func (a *app) diffVerb() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diff NAME|ID [PATH...]",
		Short: "Show what changed in a sandbox's workspace, or in a checkpoint, since it was seeded",
		Example: `  sandseam diff dev --stat
  sandseam diff dev | git apply`,
		Args:              arguments(1, -1),
		ValidArgsFunction: a.completeName,
	}
	stat := cmd.Flags().Bool("stat", false, "list the paths, with their numbers of lines")
	color := cmd.Flags().String("color", "auto", "`WHEN` to color the patch: auto, always or never")
	completeWith(cmd, "color", "auto", "always", "never")
	asJSON := jsonFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("stat", "json")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		style, terminal := checkpoint.Exact, isTerminal(os.Stdout)
		switch {
		case *color != "auto" && *color != "always" && *color != "never":
			return fmt.Errorf("bad --color %q: write auto, always or never", *color)
		case *color == "always", *color == "auto" && terminal && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb":
			style = checkpoint.Color
			enableEscapes(os.Stdout)
		case terminal:
			style = checkpoint.Plain
		}
		return a.withReview(cmd.Context(), args, func(r *checkpoint.Review) error {
			switch {
			case *stat:
				return a.printStat(r)
			case *asJSON:
				changes := r.Changes()
				for i := 0; terminal && i < len(changes); i++ {
					changes[i].Path = printable(changes[i].Path) // JSON passes some controls as they are
				}
				return printJSON(a.stdout, listed(changes))
			}
			for _, c := range r.Changes() {
				if c.IsDir {
					a.warn("no patch can hold an empty directory: %s", c)
				}
			}
			return r.Patch(a.stdout, style)
		})
	}
	return cmd
}

func (a *app) printStat(r *checkpoint.Review) error {
	out := bufio.NewWriter(a.stdout)
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	changes, plus, minus := r.Changes(), 0, 0
	for _, c := range changes {
		added, removed, binary, err := r.Lines(c)
		if err != nil {
			return err
		}
		lines := fmt.Sprintf("+%d -%d", added, removed)
		if plus, minus = plus+added, minus+removed; binary {
			lines = "binary"
		}
		fmt.Fprintf(table, "%s\t%s\n", c, lines)
	}
	fmt.Fprintf(table, "%s, +%d -%d\n", count(len(changes), "change"), plus, minus)
	return cmp.Or(table.Flush(), out.Flush())
}

func (a *app) applyVerb() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply NAME|ID [PATH...]",
		Short: "Make the changes that diff shows in the directory that was copied",
		Example: `  sandseam apply dev
  sandseam apply dev src README.md --yes`,
		Args:              arguments(1, -1),
		ValidArgsFunction: a.completeName,
	}
	yes := cmd.Flags().BoolP("yes", "y", false, "apply them without the question")
	to := cmd.Flags().String("to", "", "change `DIR` instead, such as a clone of what was seeded")
	cobra.CheckErr(cmd.MarkFlagDirname("to"))
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := notEmpty(cmd, "to"); err != nil {
			return err
		}
		ctx := cmd.Context()
		return a.withReview(ctx, args, func(r *checkpoint.Review) error {
			dir, changes := cmp.Or(*to, r.Project()), count(len(r.Changes()), "change")
			if len(r.Changes()) == 0 {
				_, err := fmt.Fprintln(a.stdout, "There is nothing to apply.")
				return err
			} else if dir == "" {
				return errors.New("the workspace is no copy of a directory: name the one to change with --to")
			}
			if !*yes {
				if err := a.printStat(r); err != nil {
					return err
				}
				if !a.confirm(ctx, fmt.Sprintf("Apply to %s?", printable(dir))) {
					return errors.New("nothing was applied: answer y, or pass --yes")
				}
			}
			if err := a.withProgress("applying", func(*progress) error { return r.Apply(ctx, dir) }); err != nil {
				return err
			}
			_, err := fmt.Fprintf(a.stdout, "Applied %s to %s.\n", changes, printable(dir))
			return err
		})
	}
	return cmd
}
