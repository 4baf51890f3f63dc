package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandseam/sandseam/sandbox"
)

// completionWait keeps a backend that is down from freezing the user's shell.
const completionWait = 3 * time.Second

func completeWith(cmd *cobra.Command, flag string, choices ...string) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)))
}

func schemes() []string {
	list := sandbox.Schemes()
	for i := range list {
		list[i] += ":"
	}
	return list
}

// candidates returns the words of list that start with prefix. Shells expand
// what they are offered, so only plain words are.
func (a *app) candidates(cmd *cobra.Command, prefix string, list func(context.Context, *sandbox.Provider) ([]string, error)) (words []string) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionWait)
	defer cancel()
	err := a.withProvider(ctx, func(p *sandbox.Provider) (err error) {
		words, err = list(ctx, p)
		return err
	})
	if err != nil {
		cobra.CompDebugln(err.Error(), false)
	}
	return slices.DeleteFunc(words, func(word string) bool {
		return !strings.HasPrefix(word, prefix) || !isName(strings.ToLower(word))
	})
}

func sandboxNames(ctx context.Context, p *sandbox.Provider) (names []string, err error) {
	list, err := p.List(ctx)
	for _, info := range list {
		names = append(names, info.Name)
	}
	return names, err
}

// completeNames completes every argument as a sandbox's name.
func (a *app) completeNames(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	names := a.candidates(cmd, prefix, sandboxNames)
	return slices.DeleteFunc(names, func(name string) bool { return slices.Contains(args, name) }), cobra.ShellCompDirectiveNoFileComp
}

// completeName completes only the first argument.
func (a *app) completeName(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return a.completeNames(cmd, args, prefix)
}

// completeProcess completes a sandbox's name, and then one of its processes.
func (a *app) completeProcess(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	if len(args) != 1 {
		return a.completeName(cmd, args, prefix)
	}
	return a.candidates(cmd, prefix, func(ctx context.Context, p *sandbox.Provider) (ids []string, err error) {
		// Opening a stopped sandbox would start it.
		all, err := p.List(ctx)
		if !slices.ContainsFunc(all, func(i sandbox.Info) bool { return i.Name == args[0] && i.State == sandbox.StateRunning }) {
			return nil, err
		}
		sb, err := p.Open(ctx, args[0])
		if err != nil {
			return nil, err
		}
		list, err := sb.Processes(ctx)
		for _, info := range list {
			ids = append(ids, info.ID, info.Name)
		}
		return ids, err
	}), cobra.ShellCompDirectiveNoFileComp
}

// completeCopy offers "NAME:", or leaves the word to the shell's own file names.
func (a *app) completeCopy(cmd *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
	names := a.candidates(cmd, prefix, sandboxNames)
	if len(names) == 0 {
		return nil, cobra.ShellCompDirectiveDefault
	}
	for i := range names {
		names[i] += ":"
	}
	return names, cobra.ShellCompDirectiveNoSpace
}
