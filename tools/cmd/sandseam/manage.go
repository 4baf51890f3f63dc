package main

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandseam/sandseam/sandbox"
	workspace "github.com/sandseam/sandseam/sandbox-workspace"
)

func (a *app) lsVerb() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "ls",
		Short:             "List the sandboxes",
		Args:              arguments(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return a.withProvider(cmd.Context(), func(p *sandbox.Provider) error {
			list, err := p.List(cmd.Context())
			if err != nil {
				return err
			}
			if *asJSON {
				return printJSON(a.stdout, listed(list))
			}
			rows := [][]string{{"NAME", "STATE", "LIFE", "IMAGE", "CREATED", "EXPIRES", "LABELS"}}
			for _, info := range list {
				rows = append(rows, sandboxRow(info))
			}
			return printTable(a.stdout, rows)
		})
	}
	return cmd
}

func sandboxRow(info sandbox.Info) []string {
	life := "temporary"
	if info.Keep {
		life = "kept"
	}
	labels := slices.DeleteFunc(slices.Sorted(maps.Keys(info.Labels)), func(key string) bool { return strings.HasPrefix(key, "sandseam.") })
	for i, key := range labels {
		labels[i] += "=" + info.Labels[key]
	}
	return []string{info.Name, string(info.State), life, info.Image, timestamp(info.Created), timestamp(info.Expires), strings.Join(labels, ",")}
}

func (a *app) rmVerb() *cobra.Command {
	return &cobra.Command{
		Use:               "rm NAME...",
		Short:             "Destroy sandboxes and their files",
		Args:              arguments(1, -1),
		ValidArgsFunction: a.completeNames,
		RunE: func(cmd *cobra.Command, names []string) error {
			return a.withProvider(cmd.Context(), func(p *sandbox.Provider) error {
				return a.withProgress("removing", func(line *progress) (err error) {
					known, _ := p.List(cmd.Context()) // Destroy fails too, and says more
					for _, name := range names {
						line.set(sandbox.Progress{Step: "removing " + name})
						failed := p.Destroy(cmd.Context(), name)
						if failed == nil {
							workspace.Forget(known, name, workspace.Options{})
							forgetRules(known, name)
							failed = retire(cmd.Context(), known, name)
						}
						err = errors.Join(err, failed)
					}
					return hintAtList(err)
				})
			})
		},
	}
}

func (a *app) pruneVerb() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "prune [NAME]",
		Short:             "Delete expired and abandoned sandboxes, or one sandbox's finished processes",
		Args:              arguments(0, 1),
		ValidArgsFunction: a.completeName,
	}
	age := cmd.Flags().Duration("older-than", 0, "with NAME: only the processes, and their logs, that finished this long ago")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := needs(cmd, len(args) > 0, "a sandbox's NAME", "older-than"); err != nil {
			return err
		}
		ctx := cmd.Context()
		sweep := func(prune func(context.Context) (sandbox.PruneReport, error)) error {
			var report sandbox.PruneReport
			err := a.withProgress("pruning", func(*progress) (err error) {
				report, err = prune(ctx)
				return err
			})
			if err != nil && len(report.Removed) == 0 {
				return err
			}
			return errors.Join(err, a.printPruned(report, *asJSON))
		}
		if len(args) == 0 {
			return a.withProvider(ctx, func(p *sandbox.Provider) error {
				return sweep(func(ctx context.Context) (sandbox.PruneReport, error) {
					known, _ := p.List(ctx) // Prune fails too, and says more
					report, err := p.Prune(ctx)
					for _, item := range report.Removed {
						forgetRules(known, item.Name)
					}
					return report, err
				})
			})
		}
		return a.withSandbox(ctx, args[0], func(sb *sandbox.Sandbox) error {
			return sweep(func(ctx context.Context) (sandbox.PruneReport, error) { return sb.Prune(ctx, *age) })
		})
	}
	return cmd
}

func (a *app) printPruned(report sandbox.PruneReport, asJSON bool) error {
	if asJSON {
		return printJSON(a.stdout, sandbox.PruneReport{Removed: listed(report.Removed), Kept: listed(report.Kept)})
	}
	rows := [][]string{{"NAME", "OUTCOME", "REASON"}}
	for _, item := range report.Removed {
		rows = append(rows, []string{item.Name, "removed", item.Reason})
	}
	for _, item := range report.Kept {
		rows = append(rows, []string{item.Name, "kept", item.Reason})
	}
	return printTable(a.stdout, rows)
}
