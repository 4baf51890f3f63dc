package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandseam/sandseam/sandbox"
	workspace "github.com/sandseam/sandseam/sandbox-workspace"
	"github.com/sandseam/sandseam/sandbox-workspace/config"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/tools"
	"github.com/sandseam/sandseam/tools/mcp"
)

// mcpFlags say what sandbox to serve, and what the model may do in it.
type mcpFlags struct {
	createFlags
	opts         tools.Options
	env, secrets []string
}

func (a *app) mcpVerb() *cobra.Command {
	var f mcpFlags
	cmd := &cobra.Command{
		Use:   "mcp",
		Short: "Serve an agent's tools in a new sandbox, over MCP on standard input and output",
		Example: `  sandseam mcp --dir .
  sandseam mcp --mount .:/workspace:rw --mask .env --deny-tool 'bash(git push)'`,
		Args:              arguments(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.prepare(); err != nil {
				return err
			}
			return a.withWorkspace(cmd, &f.createFlags, func(p *sandbox.Provider, w *workspace.Workspace) error {
				f.offerMounts(p, w)
				if f.store != nil && f.store.Tracked(w.Info()) {
					f.opts.Checkpoints = f.store.Tools()
				}
				if f.outlet.gate != nil {
					f.opts.Egress = f.outlet.gate
				}
				box, err := tools.New(w.Sandbox, f.opts)
				if err != nil {
					return err
				}
				ctx := cmd.Context()
				return unlessStalled(ctx, func() error { return mcp.Serve(ctx, box, buildVersion(), interruptible(ctx, stdin{}), a.stdout) })
			})
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringArrayVar(&f.opts.Allow, "allow-tool", nil, "allow a `RULE` without asking: TOOL, or TOOL(PATTERN) such as 'bash(go test)'")
	flags.StringArrayVar(&f.opts.Ask, "ask-tool", nil, "ask the user about a `RULE`")
	flags.StringArrayVar(&f.opts.Deny, "deny-tool", nil, "refuse a `RULE`")
	flags.BoolVar(&f.opts.ReadOnly, "read-only", false, "refuse every tool that could change anything, bash too")
	flags.StringArrayVar(&f.opts.Mounts.ProjectRoots, "project-root", nil, "let the model ask to mount a directory below `DIR`")
	flags.StringArrayVar(&f.secrets, "offer-secret", nil, "let the model ask to mount a secret: `NAME=FILE`")
	flags.StringVar(&f.spec.Name, "name", "", "the sandbox's `NAME` (default a generated one)")
	envFlag(cmd, &f.env)
	f.register(cmd)
	cobra.CheckErr(cmd.MarkFlagDirname("project-root"))
	return cmd
}

func (f *mcpFlags) prepare() (err error) {
	mounts := &f.opts.Mounts
	switch {
	case f.seed.tar == "-":
		return errors.New("standard input carries the protocol, so --tar needs the archive's file")
	case f.resume && len(mounts.ProjectRoots)+len(f.secrets) > 0:
		return errors.New("a change of mounts replaces the sandbox, so --resume cannot go with --project-root or --offer-secret")
	}
	f.check = func(cfg *config.Config) error {
		if len(mounts.ProjectRoots) > 0 && cfg.Options.Remote {
			return errors.New("--project-root needs a backend on this machine, where its symlinks can be checked: use --mount")
		}
		return nil
	}
	f.diffs = true
	mounts.Secrets = map[string][]byte{}
	for _, word := range f.secrets {
		name, file, _ := strings.Cut(word, "=")
		if _, again := mounts.Secrets[name]; again || file == "" {
			return fmt.Errorf("bad --offer-secret %q: write NAME=FILE, and each NAME once", name)
		}
		if mounts.Secrets[name], err = readSecret(file); err != nil {
			// The file's name is left out: it may be the secret itself, by mistake.
			return fmt.Errorf("--offer-secret %s: read its file: %w", name, cmp.Or(errors.Unwrap(err), err))
		}
		mounts.Withheld = append(mounts.Withheld, file)
	}
	f.passing, err = parseEnv(f.env)
	return err
}

func readSecret(name string) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, sandbox.MaxSecret+1))
	if len(data) > sandbox.MaxSecret {
		return nil, fmt.Errorf("it holds more than %d MiB", sandbox.MaxSecret>>20)
	}
	return data, err
}

// offerMounts lets the model change the mounts of a temporary sandbox. What is
// hidden, masked or secret must not come back in a project.
func (f *mcpFlags) offerMounts(p *sandbox.Provider, w *workspace.Workspace) {
	mounts, def, info := &f.opts.Mounts, w.Definition, w.Info()
	if info.Keep {
		return
	}
	mounts.Provider, mounts.Spec = p, w.Spec
	mounts.Adopt = func(ctx context.Context, next *sandbox.Sandbox) (*sandbox.Sandbox, error) {
		err := w.Move(ctx, next)
		return w.Sandbox, err
	}
	mounts.Withheld = append(mounts.Withheld, def.Guarded()...)
	for _, m := range info.Mounts {
		if def.Source.Dir != "" && m.Kind == sandbox.MountMask && driver.Within(info.Workspace, m.Target) {
			mounts.Withheld = append(mounts.Withheld, filepath.Join(def.Source.Dir, m.Target[len(info.Workspace):]))
		}
	}
}
