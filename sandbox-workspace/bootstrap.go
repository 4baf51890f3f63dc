package workspace

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
	"github.com/sandseam/sandseam/sandbox/seed"
)

const (
	defaultSkills = "~/.agents/skills"
	agentsFile    = "AGENTS.md"
)

func (w *Workspace) bootstrap(ctx context.Context) error {
	if err := w.restore(ctx, func(h Hooks) restorer { return h.Restore }); err != nil {
		return err
	} else if w.Origin == Restored {
		return first(ctx, w.putSecrets, w.putOutside)
	}
	inWorkspace := func(ctx context.Context) error { return w.putFiles(ctx, true) }
	if err := first(ctx, w.seed, w.putSecrets, inWorkspace, w.putOutside, w.hook(func(h Hooks) hook { return h.Seeded })); err != nil {
		return err
	}
	if err := w.restore(ctx, func(h Hooks) restorer { return h.Reuse }); err != nil || w.Origin == Restored {
		return err
	}
	return first(ctx, w.setUp, w.hook(func(h Hooks) hook { return h.SetUp }))
}

type restorer = func(context.Context, *Workspace) (bool, error)

// restore asks hooks until one has restored the workspace.
func (w *Workspace) restore(ctx context.Context, pick func(Hooks) restorer) error {
	for _, hooks := range w.opts.Hooks {
		if fn := pick(hooks); fn != nil {
			if restored, err := fn(ctx, w); err != nil {
				return err
			} else if restored {
				w.Origin = Restored
				break
			}
		}
	}
	return nil
}

func (w *Workspace) seed(ctx context.Context) error {
	s := w.Definition.Source
	if s == (Source{}) {
		return nil
	}
	hide := w.Definition.hider()
	opts := seed.Options{Overwrite: s.Overwrite, Progress: w.opts.Progress, Warn: w.warn}
	opts.Through = func(src tree.Source) tree.Source {
		for _, hooks := range w.opts.Hooks {
			if hooks.Through != nil {
				src = hooks.Through(w, src)
			}
		}
		return src
	}
	if len(hide.relative) > 0 {
		opts.Omit = hide.below(realPath(s.Dir))
	}
	switch {
	case s.Dir != "":
		if err := hide.check(s.Dir); err != nil {
			return err
		}
		return seed.Dir(ctx, w.Sandbox, s.Dir, seed.DirOptions{Options: opts, IncludeIgnored: s.IncludeIgnored, Confined: s.Confined})
	case s.Git != "":
		return seed.Git(ctx, w.Sandbox, s.Git, seed.GitOptions{Options: opts, Ref: s.Ref, Depth: s.Depth, Submodules: s.Submodules, Token: s.Token})
	case s.Tar != "":
		if err := hide.check(s.Tar); err != nil {
			return err
		}
		f, err := os.Open(s.Tar)
		if err != nil {
			return fmt.Errorf("seed from an archive: %w", err)
		}
		defer f.Close()
		defer context.AfterFunc(ctx, func() { f.Close() })() // it may be a pipe
		return seed.Tar(ctx, w.Sandbox, f, opts)
	case s.Archive != nil:
		return seed.Tar(ctx, w.Sandbox, s.Archive, opts)
	}
	return nil
}

// putOutside puts in place all that a copy of the workspace lacks.
func (w *Workspace) putOutside(ctx context.Context) error {
	return cmp.Or(w.putIdentity(ctx), w.putFiles(ctx, false))
}

// putFiles puts either the files that lie in the workspace, or the others.
func (w *Workspace) putFiles(ctx context.Context, inWorkspace bool) error {
	d := w.Definition
	wanted := func(target string) bool { return driver.Within(w.Workspace(), w.abs(target)) == inWorkspace }
	files := d.Files[:len(d.Files):len(d.Files)]
	for _, skill := range d.Skills {
		if skill.Target = cmp.Or(d.Agent.Skills, defaultSkills) + "/" + skill.Target; skill.Path+skill.Git == "" {
			skill.Target += "/SKILL.md"
		}
		files = append(files, skill)
	}
	for _, f := range files {
		if !wanted(f.Target) {
			continue
		}
		w.step("copying " + f.Target)
		if err := w.putFile(ctx, f); err != nil {
			return fmt.Errorf("put %s: %w", f.Target, err)
		}
	}
	agents := agentsFile
	if w.onHost(agents) {
		agents = "~/" + agentsFile
	}
	if d.Instructions == "" || !wanted(agents) {
		return nil
	}
	if err := w.addInstructions(ctx, w.abs(agents)); err != nil {
		return fmt.Errorf("add to %s: %w", agents, err)
	}
	return nil
}

var errOnHost = invalid("it is in a host mount, whose files a bootstrap never changes: choose another place")

func (w *Workspace) putFile(ctx context.Context, f File) error {
	target, hide := w.abs(f.Target), w.Definition.hider()
	switch {
	case w.onHost(target):
		return errOnHost
	case f.Git != "":
		hidden := hide.below("")
		omit := func(name string) bool { return isGit(name) || hidden(name) }
		all := seed.GitTree(ctx, f.Git, seed.GitOptions{Ref: f.Ref, Depth: 1, Omit: omit})
		return w.WriteTree(ctx, target, subtree(all, path.Clean(f.Path)), tree.Replace)
	case f.Path == "" && f.Executable:
		return w.WriteFile(ctx, target, []byte(f.Content), 0o755)
	case f.Path == "":
		return w.WriteFile(ctx, target, []byte(f.Content), 0o644)
	}
	info, err := os.Stat(f.Path)
	if err = cmp.Or(hide.check(f.Path), err); err != nil {
		return err
	}
	if !info.IsDir() {
		if !info.Mode().IsRegular() {
			return invalid("%s is neither a regular file nor a directory", f.Path)
		}
		file, err := os.Open(f.Path)
		if err != nil {
			return err
		}
		defer file.Close()
		return w.WriteFrom(ctx, target, file, info.Mode().Perm())
	}
	root, err := os.OpenRoot(f.Path)
	if err != nil {
		return err
	}
	defer root.Close()
	hidden := hide.below(realPath(f.Path))
	return w.WriteTree(ctx, target, tree.Dir(root, func(name string, _ bool) bool { return !isGit(name) && !hidden(name) }), tree.Replace)
}

// isGit picks out repositories, whose config can hold credentials.
func isGit(name string) bool { return fold(filepath.Base(name)) == ".git" }

// subtree is what src has below dir.
func subtree(src tree.Source, dir string) tree.Source {
	if dir == "." {
		return src
	}
	return func(visit tree.Visitor) error {
		found := false
		err := src(func(e tree.Entry, content io.Reader) error {
			var below bool
			if e.Name, below = strings.CutPrefix(e.Name, dir+"/"); !below {
				return nil
			}
			found = true
			return visit(e, content)
		})
		if err == nil && !found {
			return driver.Errorf(fs.ErrNotExist, "the repository has no directory %q", dir)
		}
		return err
	}
}

// addInstructions keeps what the project's own file says.
func (w *Workspace) addInstructions(ctx context.Context, name string) error {
	if w.onHost(name) {
		return errOnHost
	}
	text, err := w.ReadFile(ctx, name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	added := strings.TrimRight(w.Definition.Instructions, "\n") + "\n"
	if bytes.Contains(text, []byte(added)) {
		return nil
	}
	if text = bytes.TrimRight(text, "\n"); len(text) > 0 {
		text = append(text, "\n\n"...)
	}
	return w.WriteFile(ctx, name, append(text, added...), 0o644)
}

var gitQuote = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace

// putIdentity writes the lowest of git's layers, so a repository's own still wins.
func (w *Workspace) putIdentity(ctx context.Context) error {
	if w.Definition.Identity == nil {
		return nil
	}
	id, name := w.Definition.Identity(), w.abs("~/.gitconfig")
	// A container that is only visited has no time of creation, and is the user's.
	if id == (Identity{}) || w.Info().Created.IsZero() || w.mountAt(name).Kind != "" {
		return nil
	}
	if _, err := w.Lstat(ctx, name); !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	text := []byte("[user]\n")
	for _, pair := range [][2]string{{"name", id.Name}, {"email", id.Email}} {
		if pair[1] != "" {
			text = fmt.Appendf(text, "\t%s = \"%s\"\n", pair[0], gitQuote(pair[1]))
		}
	}
	// With a read-only root there is no home to write in.
	if err := w.WriteFile(ctx, name, text, 0o644); err != nil && !errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("give git a name: %w", err)
	}
	return nil
}
