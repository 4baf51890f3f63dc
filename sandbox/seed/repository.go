package seed

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A repository is one work tree and the directories where git keeps its state.
type repository struct {
	// work is empty for a bare repository.
	work string
	// private has HEAD and the index, and common the objects and branches. They
	// differ after git worktree add.
	private, common string
}

// findRepository returns the repository whose work tree is dir, or nil.
func findRepository(dir string) (*repository, error) {
	dotGit := filepath.Join(dir, ".git")
	info, err := os.Stat(dotGit)
	if err != nil {
		return nil, nil // if dir itself cannot be read, the walk will say so
	}
	r := &repository{work: dir}
	if info.IsDir() {
		r.private, err = realPath(dotGit)
	} else {
		r.private, err = follow(dotGit, "gitdir: ")
	}
	if err == nil {
		if r.common, err = follow(filepath.Join(r.private, "commondir"), ""); errors.Is(err, fs.ErrNotExist) {
			r.common, err = r.private, nil
		}
	}
	switch {
	case err == nil && hasAll(r.private, "HEAD") && hasAll(r.common, "objects", "refs"):
		return r, nil
	case info.IsDir():
		return nil, nil
	}
	return nil, invalid("%s does not lead to a repository: run git worktree repair, or ask to include ignored files", dotGit)
}

func isGitDir(dir string) bool { return hasAll(dir, "HEAD", "objects", "refs") }

func hasAll(dir string, names ...string) bool {
	return !slices.ContainsFunc(names, func(name string) bool {
		_, err := os.Lstat(filepath.Join(dir, name))
		return err != nil
	})
}

// follow resolves the path that a file holds after prefix.
func follow(file, prefix string) (string, error) {
	text, err := readText(file)
	if err != nil {
		return "", err
	}
	return resolve(filepath.Dir(file), strings.TrimPrefix(strings.TrimRight(text, "\r\n"), prefix))
}

func resolve(dir, name string) (string, error) {
	if !filepath.IsAbs(name) {
		name = filepath.Join(dir, name)
	}
	return realPath(name)
}

// maxText bounds the files of a git directory that are held in memory.
const maxText = 256 << 20

// readText reads a regular file, and follows no symlink to it.
func readText(file string) (string, error) {
	info, err := os.Lstat(file)
	if err != nil {
		return "", err
	}
	if !info.Mode().IsRegular() {
		return "", invalid("%s is not a regular file: seed from a clone of this repository", file)
	}
	f, err := os.Open(file)
	if err != nil {
		return "", err
	}
	defer f.Close()
	return readAll(file, f, info.Size())
}

func readAll(name string, r io.Reader, size int64) (string, error) {
	if size > maxText {
		return "", invalid("%s is over the limit of %d MiB", name, maxText>>20)
	}
	data, err := io.ReadAll(io.LimitReader(r, maxText))
	return string(data), err
}

func (r *repository) settings() ([]setting, error) {
	var all []setting
	for _, file := range []string{filepath.Join(r.common, "config"), filepath.Join(r.private, "config.worktree")} {
		text, err := readText(file)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		some, err := parseConfig(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		all = append(all, some...)
	}
	return all, nil
}

// belongs refuses a repository outside top unless it names this work tree.
// Otherwise one line in a .git file would bring in any repository of the host.
func (r *repository) belongs(top string) error {
	if rel, err := filepath.Rel(top, r.common); err == nil && filepath.IsLocal(rel) && r.private == r.common {
		return nil
	}
	if r.private != r.common {
		back, _ := follow(filepath.Join(r.private, "gitdir"), "")
		if sameFile(filepath.Dir(back), r.work) && sameFile(filepath.Dir(r.private), filepath.Join(r.common, "worktrees")) {
			return nil
		}
		return invalid("the repository %s does not list %s as a work tree: if it is one, run git worktree repair there", r.common, r.work)
	}
	settings, err := r.settings()
	if err != nil {
		return err
	}
	for _, s := range settings {
		if s.section == "core" && s.key == "worktree" {
			if back, _ := resolve(r.private, s.value); sameFile(back, r.work) {
				return nil
			}
		}
	}
	return invalid(`the repository %s does not name %s as its work tree: if it is, run git config core.worktree "$PWD" there`, r.common, r.work)
}

func sameFile(a, b string) bool {
	x, errA := os.Stat(a)
	y, errB := os.Stat(b)
	return errA == nil && errB == nil && filepath.IsAbs(a) && os.SameFile(x, y)
}

// git prepares a command that only reads. Naming the directories makes git
// accept another user's repository, which is safe because the command has no
// protocol to fetch with and runs nothing that the config names.
func (r *repository) git(ctx context.Context, dir string, args ...string) *command {
	where := []string{"--git-dir=" + r.private}
	if r.work != "" {
		where = append(where, "--work-tree="+r.work)
	}
	return git(ctx, dir, "none", append(where, args...)...)
}
