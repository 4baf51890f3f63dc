package tools

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/sandseam/sandseam/sandbox"
)

// maxSearchPath is far below the size at which no program could start any more.
const maxSearchPath = 32 << 10

type pathEntryArgs struct {
	Entry string `json:"entry" doc:"A directory: absolute, or relative to the workspace."`
}

type pathSetArgs struct {
	Entries []string `json:"entries" doc:"Directories, in the order in which they are searched. An empty list restores the default."`
}

// A pathChange returns the new entries of PATH, given those now and the sandbox's own.
type pathChange func(now, defaults []string) ([]string, error)

func (b *Toolbox) definePath() {
	define(b, definition[struct{}]{
		name:        "path_list",
		description: "List the directories in the shell's PATH, in order.",
		hints:       Hints{ReadOnly: true, Idempotent: true},
		check: func(context.Context, *struct{}) (Request, error) {
			return Request{Question: "List the shell's PATH?"}, nil
		},
		run: func(ctx context.Context, _ struct{}) (Result, error) {
			now, defaults, err := b.searchPaths(ctx)
			return listPath(now, defaults), err
		},
	})
	define(b, definition[pathSetArgs]{
		name:        "path_set",
		description: "Set the shell's PATH to these directories, followed by the default ones that are not among them.",
		hints:       Hints{Idempotent: true},
		check: func(_ context.Context, a *pathSetArgs) (Request, error) {
			for i := range a.Entries {
				if err := b.checkEntry("entries", &a.Entries[i]); err != nil {
					return Request{}, err
				}
			}
			return Request{Changes: true, Paths: a.Entries, Question: fmt.Sprintf("Set the shell's PATH to %q and the default directories?", a.Entries)}, nil
		},
		run: func(ctx context.Context, a pathSetArgs) (Result, error) {
			return b.changePath(ctx, func(_, defaults []string) ([]string, error) { return slices.Concat(a.Entries, defaults), nil })
		},
	})
	define(b, definition[pathEntryArgs]{
		name:        "path_add",
		description: "Put a directory at the front of the shell's PATH.",
		hints:       Hints{Idempotent: true},
		check: func(_ context.Context, a *pathEntryArgs) (Request, error) {
			err := b.checkEntry("entry", &a.Entry)
			return Request{Changes: true, Paths: []string{a.Entry}, Question: fmt.Sprintf("Put %q at the front of the shell's PATH?", a.Entry)}, err
		},
		run: func(ctx context.Context, a pathEntryArgs) (Result, error) {
			return b.changePath(ctx, func(now, _ []string) ([]string, error) { return append([]string{a.Entry}, now...), nil })
		},
	})
	define(b, definition[pathEntryArgs]{
		name:        "path_remove",
		description: "Take a directory out of the shell's PATH. A default one cannot be removed.",
		hints:       Hints{Idempotent: true},
		check: func(ctx context.Context, a *pathEntryArgs) (Request, error) {
			now, defaults, err := b.searchPaths(ctx)
			if err == nil {
				_, err = b.without(a.Entry)(now, defaults)
			}
			return Request{Changes: true, Question: fmt.Sprintf("Take %q out of the shell's PATH?", a.Entry)}, err
		},
		run: func(ctx context.Context, a pathEntryArgs) (Result, error) {
			return b.changePath(ctx, b.without(a.Entry))
		},
	})
}

// checkEntry makes an entry absolute, so that it means the same after a cd.
func (b *Toolbox) checkEntry(argument string, entry *string) error {
	given := *entry
	if *entry = b.locate(entry)[0]; given == "" || strings.ContainsAny(*entry, ":\x00") || strings.HasPrefix(given, "$") {
		return fmt.Errorf("argument %q: %q is not one directory: give its path, with no colon or variable", argument, shorten(given, maxQuoted))
	}
	return nil
}

func (b *Toolbox) without(entry string) pathChange {
	given, whole := entry, b.locate(&entry)[0]
	same := func(other string) bool { return other == given || path.Clean(other) == whole }
	return func(now, defaults []string) ([]string, error) {
		switch {
		case slices.ContainsFunc(defaults, same):
			return nil, fmt.Errorf(`argument "entry": %s is a default entry and cannot be removed: put another before it with path_add`, display(whole))
		case !slices.ContainsFunc(now, same):
			return nil, fmt.Errorf(`argument "entry": %s is not in PATH, which is %s`, display(whole), strings.Join(now, ":"))
		}
		return slices.DeleteFunc(now, same), nil
	}
}

// searchPaths asks for the shell's PATH, which a command may have changed, and the sandbox's.
func (b *Toolbox) searchPaths(ctx context.Context) (now, defaults []string, err error) {
	cmd := sandbox.Cmd{Script: `\command printf %s "$PATH"`, Timeout: defaultTimeout}
	shell, err := b.shell.Fork().Run(ctx, cmd)
	if err != nil {
		return nil, nil, err
	}
	plain, err := b.sandbox().Run(ctx, cmd)
	if err == nil && (shell.ExitCode != 0 || plain.ExitCode != 0) {
		err = fmt.Errorf("cannot read PATH: %s%s", shell.Stderr, plain.Stderr)
	}
	colon := func(r rune) bool { return r == ':' }
	return strings.FieldsFunc(string(shell.Stdout), colon), strings.FieldsFunc(string(plain.Stdout), colon), err
}

func (b *Toolbox) changePath(ctx context.Context, change pathChange) (Result, error) {
	unlock, err := b.lockChanges(ctx)
	if err != nil {
		return Result{}, err
	}
	defer unlock()
	now, defaults, err := b.searchPaths(ctx)
	if err == nil {
		now, err = change(now, defaults)
	}
	if err != nil {
		return Result{}, err
	}
	seen := map[string]bool{}
	now = slices.DeleteFunc(now, func(entry string) bool {
		defer func() { seen[entry] = true }()
		return seen[entry]
	})
	value := strings.Join(now, ":")
	if len(value) > maxSearchPath {
		return Result{}, fmt.Errorf("PATH would hold %d bytes: the most is %d", len(value), maxSearchPath)
	}
	return listPath(now, defaults), b.shell.Setenv("PATH", value)
}

func listPath(now, defaults []string) Result {
	var list page
	list.add("PATH, in order:")
	for _, entry := range now {
		line := display(entry)
		if slices.Contains(defaults, entry) {
			line += " (default)"
		}
		list.add(line)
	}
	return list.result(false, "More entries follow.")
}
