package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandseam/sandseam/sandbox"
	workspace "github.com/sandseam/sandseam/sandbox-workspace"
	"github.com/sandseam/sandseam/sandbox-workspace/checkpoint"
	"github.com/sandseam/sandseam/sandbox-workspace/config"
)

// createFlags are the highest layer of a workspace's config.
type createFlags struct {
	specFlags
	seed            seedFlags
	egress          egressFlags
	unmount         []string
	resume, verbose bool
	// passing are variables for this run alone, which are never stored.
	passing map[string]string
	// check can refuse the merged config before anything is made.
	check func(*config.Config) error
	// discard does without checkpoints, and diffs needs them whatever the source.
	discard, diffs bool
	// from is the checkpoint that fills the workspace, and store is set once it is in use.
	from  string
	store *checkpoint.Store
	// outlet is the proxy, once the config is loaded.
	outlet outlet
}

func (f *createFlags) register(cmd *cobra.Command) {
	f.seed.register(cmd)
	f.specFlags.register(cmd)
	f.egress.register(cmd)
	flags := cmd.Flags()
	flags.StringArrayVar(&f.unmount, "unmount", nil, "leave out the config's mount at `DST`")
	flags.BoolVar(&f.resume, "resume", false, "keep the sandbox, and use the same one whenever the config is the same")
	flags.BoolVar(&f.discard, "discard", false, "keep no baseline and no changes on this machine: diff and apply will not work")
	flags.BoolVarP(&f.verbose, "verbose", "v", false, "show the output of the setup steps")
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
			return a.withWorkspace(cmd, &flags, func(*sandbox.Provider, *workspace.Workspace) error { return nil })
		},
	}
	cmd.Flags().SortFlags = false
	flags.register(cmd)
	envFlag(cmd, &env)
	return cmd
}

// withWorkspace makes or resumes what the config describes, calls fn with it, and closes it.
func (a *app) withWorkspace(cmd *cobra.Command, flags *createFlags, fn func(*sandbox.Provider, *workspace.Workspace) error) error {
	ctx := cmd.Context()
	cfg, err := a.loadConfig(cmd, flags)
	if err != nil {
		return err
	}
	get, opts := workspace.Create, cfg.Options
	if flags.resume {
		get = workspace.Ensure
	}
	if flags.verbose {
		opts.Output = a.stderr
	}
	flags.outlet.app = a
	defer flags.outlet.close()
	if err := flags.outlet.configure(cfg, &opts); err != nil {
		return err
	}
	if err := a.track(flags, cfg.Definition, &opts); err != nil {
		return err
	} else if flags.store != nil {
		defer a.tidy(ctx, flags.store)
	}
	return a.withProvider(ctx, func(p *sandbox.Provider) error {
		p = flags.outlet.wrap(p)
		var w *workspace.Workspace
		ready := func(line *progress) (err error) {
			opts.Progress = line.set
			w, err = get(ctx, p, cfg.Definition, opts)
			return err
		}
		var warnings []string // they wait for the progress line to go
		opts.Warn = func(text string) { warnings = append(warnings, text) }
		var err error
		if flags.verbose {
			err = ready(&progress{})
		} else {
			err = a.withProgress("creating the sandbox", ready)
		}
		for _, text := range warnings {
			a.warn("%s", text)
		}
		if err != nil {
			return a.explain(err, flags)
		}
		return a.finish(ctx, w, fn(p, w))
	})
}

// explain keeps an error to one line, by printing a step's output before it.
func (a *app) explain(err error, flags *createFlags) error {
	if step, ok := errors.AsType[*workspace.StepError](err); ok {
		if !flags.verbose {
			for line := range strings.Lines(step.Output) {
				fmt.Fprintln(a.stderr, printableLine(line))
			}
		}
		return errors.New(strings.Replace(err.Error(), ":\n"+step.Output, "", 1))
	}
	if errors.Is(err, fs.ErrExist) && strings.HasPrefix(err.Error(), "seed from") {
		return fmt.Errorf("%w (the flag is --overwrite)", err)
	}
	return err
}

// finish closes w after work that ended with err, and tells of the agent's state.
func (a *app) finish(ctx context.Context, w *workspace.Workspace, err error) error {
	const most = 20
	report, _ := w.SaveState(context.WithoutCancel(ctx)) // Close tries again, and says why not
	for _, name := range report.Discarded[:min(len(report.Discarded), most)] {
		a.warn("discarding %s", name)
	}
	if n := len(report.Discarded); n > 0 {
		a.warn("the agent wrote %d files that are not kept: to keep one, list it in agent.persist_project or agent.persist_user", n)
	}
	for _, name := range report.Replaced {
		a.warn("another run changed the same state; its version is in %s", name)
	}
	if closeErr := w.Close(); closeErr != nil {
		// Said here, so that neither a signal nor the command's status hides it.
		a.warn("%v", closeErr)
		return cmp.Or(err, error(statusFailure))
	}
	return err
}
