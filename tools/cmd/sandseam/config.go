package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandseam/sandseam/sandbox"
	workspace "github.com/sandseam/sandseam/sandbox-workspace"
	"github.com/sandseam/sandseam/sandbox-workspace/config"
)

// configOptions say where the files are, for the project in dir.
func (a *app) configOptions(dir string) config.Options {
	if a.files == "none" {
		return config.Options{Dir: dir, Backend: a.backend, NoFiles: true}
	}
	return config.Options{Dir: dir, Backend: a.backend, File: a.files}
}

func (a *app) findBackend() (err error) {
	if err := notEmpty(a.top, "on", "config"); err != nil {
		return err
	}
	a.backend, err = config.Backend(a.configOptions(""))
	return err
}

// loadConfig merges the files and the flags, and settles the backend.
func (a *app) loadConfig(cmd *cobra.Command, flags *createFlags) (*config.Config, error) {
	if err := notEmpty(a.top, "on", "config"); err != nil {
		return nil, err
	}
	opts := a.configOptions(flags.seed.dir)
	backend, _ := config.Backend(opts) // Load fails too, and says more
	spec, err := flags.build(backend)
	if err != nil {
		return nil, err
	}
	if flags.from == "" { // a fork has no flags for a source
		err = flags.seed.check(cmd)
	}
	if err != nil {
		return nil, err
	}
	def := workspace.Definition{Spec: spec, Source: flags.seed.build(cmd.Context())}
	for _, name := range slices.Sorted(maps.Keys(flags.passing)) {
		def.Secrets = append(def.Secrets, workspace.Secret{Name: name, Value: func(context.Context) ([]byte, error) { return []byte(flags.passing[name]), nil }})
	}
	if flags.resume {
		// A secret mount could not change while the sandbox runs.
		def.Spec.Keep, def.Spec.Mounts = true, nil
		for _, m := range spec.Mounts {
			if m.Kind == sandbox.MountSecret {
				def.Secrets = append(def.Secrets, workspace.Secret{File: m.Source, Target: m.Target})
			} else {
				def.Spec.Mounts = append(def.Spec.Mounts, m)
			}
		}
	}
	opts.Flags, opts.Unmount = def, flags.unmount
	if opts.Egress, err = flags.egress.build(); err != nil {
		return nil, err
	}
	cfg, err := config.Load(cmd.Context(), opts)
	if err != nil {
		return nil, err
	}
	if a.backend = cfg.Backend; flags.check != nil {
		err = flags.check(cfg)
	}
	return cfg, err
}

func (a *app) configVerb() *cobra.Command {
	var (
		flags createFlags
		env   []string
	)
	cmd := &cobra.Command{
		Use:               "config",
		Short:             "Print the merged config, with the layer of each value",
		Example:           "  sandseam config --network open",
		Args:              arguments(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	cmd.Flags().SortFlags = false
	asJSON := jsonFlag(cmd)
	flags.register(cmd)
	envFlag(cmd, &env)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if flags.passing, err = parseEnv(env); err != nil {
			return err
		}
		cfg, err := a.loadConfig(cmd, &flags)
		if err != nil {
			return err
		}
		if i := slices.IndexFunc(cfg.Settings, func(s config.Setting) bool { return s.Key == "git_identity" }); cfg.Definition.Identity != nil {
			id := cfg.Definition.Identity()
			cfg.Settings[i].Value += fmt.Sprintf(": %s <%s>", id.Name, id.Email)
		}
		if *asJSON {
			return printJSON(a.stdout, cfg.Settings)
		}
		rows := [][]string{{"KEY", "LAYER", "VALUE", "FROM"}}
		for _, s := range cfg.Settings {
			const widest = 100
			value, from := []rune(s.Value), ""
			if len(value) > widest {
				value = append(value[:widest-1], '…')
			}
			if s.File != "" {
				from = s.Place()
			}
			rows = append(rows, []string{s.Key, string(s.Layer), string(value), from})
		}
		return printTable(a.stdout, rows)
	}
	return cmd
}

func (a *app) trustVerb() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "trust [DIR]",
		Short: "Show a project's " + config.FileName + ", and trust exactly that file",
		Args:  arguments(0, 1),
	}
	yes := cmd.Flags().BoolP("yes", "y", false, "trust it without the question")
	revoke := cmd.Flags().Bool("revoke", false, "stop trusting it")
	cmd.MarkFlagsMutuallyExclusive("yes", "revoke")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := notEmpty(a.top, "config"); err != nil {
			return err
		}
		review, err := config.Inspect(a.configOptions(strings.Join(args, "")))
		if err != nil {
			return err
		} else if *revoke {
			return review.Revoke()
		}
		if err := a.show(review); err != nil {
			return err
		}
		if !*yes && !review.Trusted {
			if !a.confirm(cmd.Context(), "Trust this file?") {
				return errors.New("the file is not trusted: answer y, or pass --yes")
			}
		}
		if err := review.Trust(); err != nil {
			return err
		}
		_, err = fmt.Fprintln(a.stdout, "It is trusted until it changes.")
		return err
	}
	return cmd
}

func (a *app) confirm(ctx context.Context, question string) bool {
	fmt.Fprint(a.stdout, question, " [y/N] ")
	answer, _ := bufio.NewReader(interruptible(ctx, stdin{})).ReadString('\n')
	return slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(answer)))
}

// show puts the requests last, where no length of file can scroll them away.
func (a *app) show(review *config.Review) error {
	out := bufio.NewWriter(a.stdout)
	fmt.Fprintf(out, "%s\n\n", printable(review.File))
	for i, line := range slices.Collect(strings.Lines(review.Text)) {
		fmt.Fprintf(out, "%4d  %s\n", i+1, printableLine(line))
	}
	fmt.Fprintf(out, "\nSettings that need your trust: %d\n", len(review.Requests))
	for _, r := range review.Requests {
		fmt.Fprintf(out, "  line %d: %s\n", r.Line, printable(r.Key+" = "+r.Value+": "+r.Why))
	}
	return out.Flush()
}

func printableLine(line string) string {
	return printable(strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "    "))
}
