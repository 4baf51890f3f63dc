package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"github.com/sandseam/sandseam/sandbox-workspace/checkpoint"
)

func (a *app) checkpointsVerb() *cobra.Command {
	// No verb here tidies: one may be on its way to keep a checkpoint that has expired.
	verb := func(use, short string, least, most int, run func(context.Context, *checkpoint.Store, []string) error) *cobra.Command {
		return &cobra.Command{
			Use: use, Short: short, Args: arguments(least, most), ValidArgsFunction: cobra.NoFileCompletions,
			RunE: func(cmd *cobra.Command, args []string) error {
				store, err := checkpoint.Open("")
				if err != nil {
					return err
				}
				return run(cmd.Context(), store, args)
			},
		}
	}
	var only string
	var asJSON *bool
	cmd := verb("checkpoints", "List the checkpoints on this machine, or label, delete, collect or verify them", 0, 0,
		func(_ context.Context, store *checkpoint.Store, _ []string) error {
			list, err := store.List()
			list = slices.DeleteFunc(list, func(c checkpoint.Checkpoint) bool { return only != "" && c.Sandbox != only })
			return cmp.Or(a.printCheckpoints(list, *asJSON), err)
		})
	cmd.Flags().StringVar(&only, "of", "", "only those of the sandbox `NAME`")
	asJSON = jsonFlag(cmd)
	cmd.AddCommand(
		verb("label ID TEXT", "Label a checkpoint, and keep it until it is deleted", 2, 2, func(ctx context.Context, store *checkpoint.Store, args []string) error {
			return store.Label(ctx, args[0], args[1])
		}),
		verb("rm ID...", "Delete checkpoints", 1, -1, func(ctx context.Context, store *checkpoint.Store, ids []string) (err error) {
			for _, id := range ids {
				err = errors.Join(err, store.Delete(ctx, id))
			}
			return err
		}),
		verb("gc", "Delete expired checkpoints, and free the space that none needs", 0, 0, func(ctx context.Context, store *checkpoint.Store, _ []string) error {
			var done checkpoint.Collection
			err := a.withProgress("collecting, once nothing else uses the store", func(*progress) (err error) {
				done, err = store.Collect(ctx)
				return err
			})
			if err == nil {
				_, err = fmt.Fprintf(a.stdout, "%s expired, %s freed, %s in use\n", count(done.Expired, "checkpoint"), amount(max(done.Freed, 0)), amount(done.Left))
			}
			return err
		}),
		verb("verify", "Read every checkpoint, and name those that are damaged", 0, 0, func(ctx context.Context, store *checkpoint.Store, _ []string) error {
			return a.withProgress("verifying", func(*progress) error { return store.Verify(ctx) })
		}),
	)
	return cmd
}

func amount(n int64) string { return units.BytesSize(float64(n)) }

func (a *app) printCheckpoints(list []checkpoint.Checkpoint, asJSON bool) error {
	if asJSON {
		return printJSON(a.stdout, listed(list))
	}
	rows := [][]string{{"ID", "SANDBOX", "KIND", "FILES", "SIZE", "CREATED", "EXPIRES", "LABEL"}}
	for _, c := range list {
		rows = append(rows, []string{c.ID, c.Sandbox, string(c.Kind), fmt.Sprint(c.Files), amount(c.Bytes), timestamp(c.Created), timestamp(c.Expires), c.Label})
	}
	return printTable(a.stdout, rows)
}
