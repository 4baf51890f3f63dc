// Command sandseam runs programs in sandboxes, and manages sandboxes, their
// files and their processes. Run "sandseam help" for its verbs.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox-workspace/config"
)

// version is set by the linker in a release build.
var version string

func main() {
	ctx, cancel := context.WithCancelCause(context.Background())
	a := &app{stdout: output{os.Stdout, cancel}, stderr: output{os.Stderr, cancel}}
	a.watchSignals(cancel)
	err := a.root(os.Args[1:]).ExecuteContext(ctx)
	// After a signal or a closed pipe, the verb's own error is only an echo of it.
	os.Exit(a.report(cmp.Or(context.Cause(ctx), err)))
}

// app is what the verbs share.
type app struct {
	stdout, stderr io.Writer
	// backend is empty until a flag, the environment or a file has named one.
	backend string
	// files is --config.
	files    string
	top      *cobra.Command
	terminal terminal
}

func (a *app) root(args []string) *cobra.Command {
	root := &cobra.Command{
		Use:   "sandseam",
		Short: "Run commands in a sandbox",
		Long: `Run commands in a sandbox.

The exit status is the command's own, or 124 after a timeout, 125 when sandseam
itself fails, 126 when the program cannot be run and 127 when it is missing.`,
		Example:       "  sandseam run --dir . -- sh -c 'git log -1 --oneline; ls'",
		Version:       buildVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetArgs(args)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w: see %s --help", err, cmd.CommandPath())
	})
	a.backend = os.Getenv("SANDSEAM_ON")
	root.PersistentFlags().StringVar(&a.backend, "on", a.backend, "the backend's `URL`")
	root.PersistentFlags().Lookup("on").DefValue = "$SANDSEAM_ON, else the config's, else " + config.DefaultBackend() // the URL may hold a password
	completeWith(root, "on", schemes()...)
	root.PersistentFlags().StringVar(&a.files, "config", "", "the project's `FILE` (default the nearest "+config.FileName+"), or none to read no files")
	a.top = root

	completing := len(args) > 0 && strings.HasPrefix(args[0], cobra.ShellCompRequestCmd)
	root.AddCommand(a.runVerb(), a.createVerb(), a.execVerb(completing), a.shellVerb(), a.cpVerb(), a.lsVerb(), a.rmVerb(), a.pruneVerb(),
		a.psVerb(), a.logsVerb(), a.killVerb(), a.forwardVerb(), a.mcpVerb(), a.doctorVerb(), a.configVerb(), a.trustVerb())
	root.AddCommand(a.checkpointVerb(), a.checkpointsVerb(), a.rollbackVerb(), a.forkVerb(), a.diffVerb(), a.applyVerb(), a.egressVerb())
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		if cmd.Name() == "completion" {
			// Cobra would answer an unknown shell with help and status 0.
			cmd.Args, cmd.RunE = nil, func(*cobra.Command, []string) error {
				return errors.New("usage: sandseam completion bash|zsh|fish|powershell")
			}
		}
	}
	return root
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return cmp.Or(info.Main.Version, "(devel)")
	}
	return version
}

// arguments accepts from least to most arguments; a negative most is no bound.
func arguments(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || most >= 0 && len(args) > most {
			return usage(cmd)
		}
		return nil
	}
}

func usage(cmd *cobra.Command) error { return fmt.Errorf("usage: %s", cmd.UseLine()) }

// withProvider calls fn with the backend, and then closes it and its sandboxes.
func (a *app) withProvider(ctx context.Context, fn func(*sandbox.Provider) error) error {
	if err := a.findBackend(); err != nil {
		return err
	}
	p, err := sandbox.OpenProvider(ctx, a.backend)
	if err != nil {
		return err
	}
	err = fn(p)
	if closeErr := p.Close(); closeErr != nil {
		// Said here, so that neither a signal nor the command's status hides it.
		a.warn("%v", closeErr)
		return cmp.Or(err, error(statusFailure))
	}
	return err
}

// withSandbox calls fn with the sandbox of that name.
func (a *app) withSandbox(ctx context.Context, name string, fn func(*sandbox.Sandbox) error) error {
	return a.withProvider(ctx, func(p *sandbox.Provider) error {
		sb, err := p.Open(ctx, name)
		if err != nil {
			return hintAtList(err)
		}
		return fn(sb)
	})
}
