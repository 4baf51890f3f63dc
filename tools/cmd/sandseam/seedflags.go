package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strings"

	"github.com/spf13/cobra"

	workspace "github.com/sandseam/sandseam/sandbox-workspace"
	"github.com/sandseam/sandseam/sandbox/seed"
)

// tokenVariable holds the token for --git. Other users can read arguments.
const tokenVariable = "SANDSEAM_GIT_TOKEN"

// seedFlags say what to fill a workspace with.
type seedFlags struct {
	dir, git, tar  string
	includeIgnored bool
	overwrite      bool
	clone          seed.GitOptions
}

func (f *seedFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.dir, "dir", "", "copy `DIR` into the workspace, without what git ignores")
	flags.BoolVar(&f.includeIgnored, "include-ignored", false, "with --dir: copy what git ignores too")
	flags.StringVar(&f.git, "git", "", "clone `URL` into the workspace, with the token in $"+tokenVariable)
	flags.StringVar(&f.clone.Ref, "ref", "", "with --git: the branch, tag or commit `REF`")
	flags.IntVar(&f.clone.Depth, "depth", 0, "with --git: fetch only `N` commits")
	flags.BoolVar(&f.clone.Submodules, "submodules", false, "with --git: fill submodules")
	flags.StringVar(&f.tar, "tar", "", "unpack a tar or tar.gz `FILE`, or - for standard input, into the workspace")
	flags.BoolVar(&f.overwrite, "overwrite", false, "fill a workspace that has files already, replacing those of the same name")
	cobra.CheckErr(cmd.MarkFlagDirname("dir"))
}

func (f *seedFlags) check(cmd *cobra.Command) error {
	if err := notEmpty(cmd, "dir", "git", "tar"); err != nil {
		return err
	}
	sources := 0
	for _, value := range []string{f.dir, f.git, f.tar} {
		if value != "" {
			sources++
		}
	}
	if sources > 1 {
		return errors.New("choose one of --dir, --git and --tar: cp adds more files")
	}
	if authority, web := f.webHost(); web {
		if at := strings.LastIndexByte(authority, '@'); strings.Contains(authority[:at+1], ":") {
			return errors.New("the --git URL holds a password, which other users can read in the arguments: put it in " + tokenVariable)
		}
	}
	return cmp.Or(
		needs(cmd, f.dir != "", "--dir", "include-ignored"),
		needs(cmd, f.git != "", "--git", "ref", "depth", "submodules"),
		needs(cmd, sources > 0, "--dir, --git or --tar", "overwrite"))
}

// webHost returns the user, host and port of --git, if it is an http or https URL.
func (f *seedFlags) webHost() (authority string, ok bool) {
	scheme, rest, _ := strings.Cut(f.git, "://")
	authority, _, _ = strings.Cut(rest, "/")
	return authority, strings.EqualFold(scheme, "http") || strings.EqualFold(scheme, "https")
}

func (f *seedFlags) build(ctx context.Context) workspace.Source {
	source := workspace.Source{
		Dir: f.dir, Git: f.git, Tar: f.tar, IncludeIgnored: f.includeIgnored, Overwrite: f.overwrite,
		Ref: f.clone.Ref, Depth: f.clone.Depth, Submodules: f.clone.Submodules,
	}
	if _, web := f.webHost(); web {
		source.Token = strings.TrimSpace(os.Getenv(tokenVariable))
	}
	if f.tar == "-" {
		source.Tar, source.Archive = "", interruptible(ctx, stdin{})
	}
	return source
}
