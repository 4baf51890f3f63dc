package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandseam/sandseam/sandbox"
)

func (a *app) egressVerb() *cobra.Command {
	var flags egressFlags
	cmd := &cobra.Command{
		Use:   "egress NAME",
		Short: "Show or change what a sandbox may reach, also while it runs",
		Example: `  sandseam egress dev --allow @pypi --remove example.com
  sandseam egress dev --serve`,
		Args:              arguments(1, 1),
		ValidArgsFunction: a.completeName,
	}
	cmd.Flags().SortFlags = false
	flags.register(cmd)
	remove := cmd.Flags().StringArray("remove", nil, "take away a `RULE` as it is listed, or the secret of that name")
	serve := cmd.Flags().Bool("serve", false, "stay, as the proxy of its detached processes")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		added, err := flags.build()
		if err != nil {
			return err
		}
		var rules egressRules
		if err := a.withSandbox(ctx, args[0], func(sb *sandbox.Sandbox) (err error) {
			rules, err = changeRules(ctx, sb.Info(), rulesOf(added), splitCommas(*remove))
			return err
		}); err != nil {
			return err
		}
		switch {
		case *serve:
			return a.serveEgress(ctx, args[0])
		case *asJSON:
			return printJSON(a.stdout, rules)
		}
		return printTable(a.stdout, rules.rows())
	}
	return cmd
}

func (r egressRules) rows() [][]string {
	rows := [][]string{{"KIND", "RULE"}}
	for _, rule := range r.Allow {
		rows = append(rows, []string{"allow", rule})
	}
	for _, rule := range r.Deny {
		rows = append(rows, []string{"deny", rule})
	}
	for _, b := range r.Secrets {
		rows = append(rows, []string{"secret", b.Name + "=" + strings.Join(b.Hosts, ",")})
	}
	if r.AuditLog != "" {
		rows = append(rows, []string{"audit log", r.AuditLog})
	}
	return rows
}

// changeRules returns the saved rules, after any change.
func changeRules(ctx context.Context, info sandbox.Info, added egressRules, removed []string) (rules egressRules, err error) {
	file := rulesFileOf(info)
	unlock, err := file.Lock(ctx)
	if err != nil {
		return rules, err
	}
	defer unlock()
	if rules, err = file.read(); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return rules, err
	}
	switch can := info.Capabilities; {
	case len(removed) == 0 && added.equal(egressRules{}):
		return rules, nil
	case can.Network == sandbox.NetworkOpen || !can.Ports:
		return rules, errors.New("egress rules need a sandbox that has no network, and a loopback of its own")
	case err != nil && !info.Keep:
		return rules, errors.New("the program that runs this sandbox has no proxy: start it with --allow")
	}
	for _, name := range removed {
		before := rules
		if rules = rules.without(name); rules.equal(before) {
			return rules, fmt.Errorf("there is no rule or secret %q: sandseam egress %s lists them", name, info.Name)
		}
	}
	if _, err := added.policy(); err != nil {
		return rules, err
	}
	rules = rules.with(added)
	return rules, file.Write(rules)
}

func (a *app) serveEgress(ctx context.Context, name string) error {
	out := &outlet{app: a}
	defer out.close()
	return a.withProvider(ctx, func(p *sandbox.Provider) error {
		sb, err := out.recall(p).Open(ctx, name)
		if err != nil {
			return hintAtList(err)
		}
		defer sb.Close()
		if out.gate == nil {
			return errors.New("there is nothing to serve: give it a rule with --allow")
		}
		fmt.Fprintln(a.stdout, "serving egress for", name)
		<-ctx.Done()
		return ctx.Err()
	})
}
