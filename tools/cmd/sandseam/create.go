package main

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/sandseam/sandseam/sandbox"
)

// createFlags say what sandbox to make, and what to fill its workspace with.
type createFlags struct {
	specFlags
	seed seedFlags
}

func (f *createFlags) register(cmd *cobra.Command) {
	f.seed.register(cmd)
	f.specFlags.register(cmd)
}

func (a *app) createVerb() *cobra.Command {
	var (
		flags createFlags
		env   []string
	)
	cmd := &cobra.Command{
		Use:               "create NAME",
		Short:             "Make a sandbox that lasts until it is removed",
		Example:           "  sandseam create dev --dir . --ttl 8h",
		Args:              arguments(1, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if args[0] == "" {
				return usage(cmd)
			}
			flags.spec.Name, flags.spec.Keep = args[0], true
			if flags.spec.Env, err = parseEnv(env); err != nil {
				return err
			}
			return a.withNewSandbox(cmd, &flags, func(*sandbox.Sandbox) error { return nil })
		},
	}
	cmd.Flags().SortFlags = false
	flags.register(cmd)
	envFlag(cmd, &env)
	return cmd
}

// withNewSandbox makes and fills a sandbox, and calls fn with it.
func (a *app) withNewSandbox(cmd *cobra.Command, flags *createFlags, fn func(*sandbox.Sandbox) error) error {
	return a.withNewSandboxOf(cmd, flags, func(_ *sandbox.Provider, _ sandbox.Spec, sb *sandbox.Sandbox) error { return fn(sb) })
}

// withNewSandboxOf also tells fn what the sandbox was made from.
func (a *app) withNewSandboxOf(cmd *cobra.Command, flags *createFlags, fn func(*sandbox.Provider, sandbox.Spec, *sandbox.Sandbox) error) error {
	ctx := cmd.Context()
	spec, err := flags.build(a.backend)
	if err != nil {
		return err
	}
	if err := flags.seed.check(cmd); err != nil {
		return err
	}
	return a.withProvider(ctx, func(p *sandbox.Provider) error {
		var sb *sandbox.Sandbox
		err := a.withProgress("creating the sandbox", func(line *progress) (err error) {
			spec.Progress = line.set
			if sb, err = p.Create(ctx, spec); err != nil {
				return err
			}
			return flags.seed.fill(ctx, sb, line)
		})
		if err = cmp.Or(err, ctx.Err()); err == nil {
			return fn(p, spec, sb)
		}
		if sb != nil {
			if err := sb.Destroy(context.WithoutCancel(ctx)); err != nil {
				a.warn("%v: remove it with sandseam rm %s", err, sb.Name())
			}
		}
		return err
	})
}
