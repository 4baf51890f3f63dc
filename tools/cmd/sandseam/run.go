package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/sandseam/sandseam/sandbox"
	workspace "github.com/sandseam/sandseam/sandbox-workspace"
)

// commandFlags say how to run a command.
type commandFlags struct {
	cmd sandbox.Cmd
	env []string
}

func (f *commandFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVarP(&f.cmd.Dir, "workdir", "w", "", "start in `DIR` (default the workspace)")
	envFlag(cmd, &f.env)
	flags.StringArrayVar(&f.cmd.Unset, "unset", nil, "take the variable `NAME` out of the environment")
	flags.BoolVar(&f.cmd.Login, "login", false, "read the user's shell profile first")
	flags.DurationVar(&f.cmd.Timeout, "timeout", 0, "end the command and its descendants after this long, such as 30s")
}

func (f *commandFlags) registerTTY(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&f.cmd.TTY, "tty", "t", false, "run on a terminal")
}

func (f *commandFlags) build(args []string) (cmd sandbox.Cmd, err error) {
	cmd = f.cmd
	cmd.Args = args
	if cmd.Env, err = parseEnv(f.env); err != nil {
		return cmd, err
	}
	if _, set := cmd.Env["TERM"]; cmd.TTY && !set && os.Getenv("TERM") != "" {
		cmd.Env["TERM"] = os.Getenv("TERM")
	}
	return cmd, nil
}

func (a *app) runVerb() *cobra.Command {
	var (
		create  createFlags
		command commandFlags
	)
	cmd := &cobra.Command{
		Use:   "run [flags] -- PROGRAM [ARG...]",
		Short: "Run a command in a new sandbox, and then destroy it",
		Example: `  sandseam run --dir . -- make test
  sandseam run --git https://example.com/app.git --network open -t -- bash`,
		Args:              arguments(1, -1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := command.build(args)
			if err != nil {
				return err
			}
			if create.seed.tar != "-" {
				c.Stdin = stdin{}
			} else if c.TTY {
				return errors.New("--tar - and --tty both need standard input: name the archive's file")
			}
			create.passing = c.Env
			return a.withWorkspace(cmd, &create, func(_ *sandbox.Provider, w *workspace.Workspace) error {
				return a.foreground(cmd.Context(), w.Sandbox, c)
			})
		},
	}
	cmd.Flags().SetInterspersed(false)
	command.register(cmd)
	command.registerTTY(cmd)
	cmd.Flags().StringVar(&create.spec.Name, "name", "", "the sandbox's `NAME` while it runs (default a generated one)")
	create.register(cmd)
	return cmd
}

// joinFlags say how to run a command in a sandbox that exists.
type joinFlags struct {
	commandFlags
	mounts mountFlags
	egress egressFlags
}

func (f *joinFlags) register(cmd *cobra.Command) {
	f.commandFlags.register(cmd)
	cmd.Flags().StringVarP(&f.cmd.User, "user", "u", "", "run as `USER`: a name, UID or UID:GID")
	cmd.Flags().StringArrayVar(&f.mounts.secret, "secret", nil, "give a secret again, in case the sandbox has stopped: `FILE:DST`")
	f.egress.register(cmd)
}

// join opens a sandbox and hands it to run, with the command that the flags describe.
func (a *app) join(ctx context.Context, name string, flags *joinFlags, args []string, run func(context.Context, *sandbox.Sandbox, sandbox.Cmd) error) error {
	c, err := flags.build(args)
	if err != nil {
		return err
	}
	secrets, err := flags.mounts.build(true)
	if err != nil {
		return err
	}
	extra, err := flags.egress.build()
	if err != nil {
		return err
	} else if c.Detach && !rulesOf(extra).equal(egressRules{}) {
		return fmt.Errorf("these egress flags would end with this program, before the process does: give them to sandseam egress %s", name)
	}
	out := &outlet{app: a, extra: rulesOf(extra), lasting: true}
	defer out.close()
	return a.withProvider(ctx, func(p *sandbox.Provider) error {
		w, err := workspace.Open(ctx, out.recall(p), name, a.rejoining(), secrets...)
		if err != nil {
			return hintAtList(err)
		}
		if c.Detach && out.gate != nil {
			a.warn("the process has egress only while a client is attached, such as: sandseam egress %s --serve", name)
		}
		return a.finish(ctx, w, run(ctx, w.Sandbox, c))
	})
}

func (a *app) execVerb(completing bool) *cobra.Command {
	var (
		flags joinFlags
		feed  bool
	)
	cmd := &cobra.Command{
		Use:   "exec NAME [flags] -- PROGRAM [ARG...]",
		Short: "Run a command in a sandbox",
		Example: `  sandseam exec dev --timeout 5m -- make test
  sandseam exec dev --detach --name web -- npm start`,
		Args:              arguments(1, -1),
		ValidArgsFunction: a.completeName,
		RunE: func(cmd *cobra.Command, args []string) error {
			// Parsing stopped at NAME. It stops again at PROGRAM, whose flags are its own.
			if err := cmd.Flags().Parse(args[1:]); err != nil {
				return cmd.FlagErrorFunc()(cmd, err)
			}
			if cmd.Flags().Changed("help") {
				return cmd.Help()
			}
			program := cmd.Flags().Args()
			if err := cmp.Or(cmd.ValidateArgs(program), needs(cmd, flags.cmd.Detach, "--detach", "name", "key", "log-size", "stdin")); err != nil {
				return err
			}
			if feed || !flags.cmd.Detach {
				flags.cmd.Stdin = stdin{}
			}
			if flags.cmd.Detach {
				return a.join(cmd.Context(), args[0], &flags, program, a.detach)
			}
			return a.join(cmd.Context(), args[0], &flags, program, a.foreground)
		},
	}
	cmd.Flags().SetInterspersed(completing) // or flags would not complete after NAME
	flags.register(cmd)
	flags.registerTTY(cmd)
	cmd.Flags().BoolVarP(&flags.cmd.Detach, "detach", "d", false, "leave it running, with its output going to a log, and print its ID")
	cmd.Flags().StringVar(&flags.cmd.Name, "name", "", "with --detach: a `NAME` that stands for its ID")
	cmd.Flags().StringVar(&flags.cmd.Key, "key", "", "with --detach: start only once for this `KEY`")
	cmd.Flags().Var((*size)(&flags.cmd.MaxOutput), "log-size", "with --detach: keep this `SIZE` of output (default 16m)")
	cmd.Flags().BoolVar(&feed, "stdin", false, "with --detach: feed it all of standard input first")
	return cmd
}

func (a *app) shellVerb() *cobra.Command {
	var flags joinFlags
	cmd := &cobra.Command{
		Use:               "shell NAME",
		Short:             "Open bash, or sh, in a sandbox",
		Args:              arguments(1, 1),
		ValidArgsFunction: a.completeName,
		RunE: func(cmd *cobra.Command, args []string) error {
			// A script runs under the best shell there is, and only bash sets BASH.
			flags.cmd.Script = `exec "${BASH:-sh}"`
			flags.cmd.Stdin, flags.cmd.TTY = stdin{}, isTerminal(os.Stdin)
			return a.join(cmd.Context(), args[0], &flags, nil, a.foreground)
		},
	}
	flags.register(cmd)
	return cmd
}

// foreground runs cmd on this program's streams.
func (a *app) foreground(ctx context.Context, sb *sandbox.Sandbox, cmd sandbox.Cmd) error {
	cmd.Stdout, cmd.Stderr = a.stdout, a.stderr
	run := sb.Run
	if cmd.TTY {
		defer a.terminal.restore()
		run = func(ctx context.Context, cmd sandbox.Cmd) (sandbox.Result, error) {
			return a.terminal.run(ctx, sb, cmd)
		}
	}
	return unlessStalled(ctx, func() error {
		res, err := run(ctx, cmd)
		if errors.Is(err, sandbox.ErrTimeout) {
			return fmt.Errorf("%w after %v: raise --timeout to allow it longer", sandbox.ErrTimeout, cmd.Timeout)
		}
		if err != nil {
			return err
		}
		return a.exited(res.Exit)
	})
}

// detach starts cmd in the background and prints its ID.
func (a *app) detach(ctx context.Context, sb *sandbox.Sandbox, cmd sandbox.Cmd) error {
	if cmd.Stdin != nil {
		cmd.Stdin = interruptible(ctx, cmd.Stdin)
	}
	p, err := sb.Start(ctx, cmd)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(a.stdout, printable(p.ID()))
	return err
}
