package seed

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// underWay are the files of a git directory whose objects no ref need reach.
var underWay = []string{
	"ORIG_HEAD", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD", "BISECT_HEAD", "AUTO_MERGE", "MERGE_AUTOSTASH",
	"rebase-merge/onto", "rebase-merge/orig-head", "rebase-merge/autostash", "rebase-apply/onto", "rebase-apply/orig-head", "rebase-apply/autostash",
}

// emptyTrees are listed by git whether it has stored them or not.
var emptyTrees = []string{"4b825dc642cb6eb9a060e54bf8d69288fbee4904", "6ef19b41225c5369f1c104d45d8d85efa9b057b53b14b4b9b939dd74decc5321"}

// CheckHistory looks at the repository whose work tree is dir, if there is one. If
// its index or its history may hold a name that hidden picks, the error says so, and
// store is the directory where git keeps them.
func CheckHistory(ctx context.Context, dir string, hidden func(name string) bool) (store string, err error) {
	repo, _ := findRepository(dir) // a link to a repository that is gone holds nothing
	if repo == nil {
		return "", nil
	}
	_, err = repo.reachable(ctx, hidden, io.Discard)
	return repo.common, err
}

// reachable lists and counts the objects of refs, reflogs and the index. It fails at a hidden one.
func (r *repository) reachable(ctx context.Context, hidden func(string) bool, list io.Writer) (count int, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var tips strings.Builder
	for _, name := range underWay {
		text, _ := readText(filepath.Join(r.private, name)) // most are absent
		for id := range strings.FieldsSeq(text) {
			if strings.Trim(id, "0123456789abcdef") == "" {
				tips.WriteString(id + "\n")
			}
		}
	}
	cmd := r.git(ctx, r.private, "--no-replace-objects", "rev-list", "--objects", "--all", "--reflog", "--indexed-objects",
		"--missing=allow-any", "--ignore-missing", "--stdin")
	cmd.Stdin, cmd.Env = strings.NewReader(tips.String()), append(cmd.Env, "GIT_FLUSH=0")
	out, err := cmd.StdoutPipe()
	if err != nil {
		return 0, err
	}
	if err := cmd.Start(); err != nil {
		return 0, fmt.Errorf("its history cannot be checked for hidden paths: %w", cmd.explain(err))
	}
	lines, w, seen := bufio.NewScanner(out), bufio.NewWriter(list), map[string]bool{"": true, ".": true, "/": true}
	for err == nil && lines.Scan() {
		id, name, _ := strings.Cut(lines.Text(), " ")
		for ; err == nil && !seen[name]; name = path.Dir(name) {
			if seen[name] = true; hidden(name) {
				err = fmt.Errorf("git has recorded the hidden path %q", name)
			}
		}
		if fmt.Fprintln(w, id); !slices.Contains(emptyTrees, id) {
			count++
		}
	}
	if err = cmp.Or(err, lines.Err(), w.Flush()); err != nil {
		cancel()
	}
	if failed := cmd.explain(cmd.Wait()); err == nil && failed != nil {
		err = fmt.Errorf("its history cannot be checked for hidden paths: %w", failed)
	}
	return count, err
}

// holdsOnly tells whether the repository stores just that many objects.
func (r *repository) holdsOnly(ctx context.Context, count int) bool {
	out, err := r.git(ctx, r.private, "count-objects", "-v").output()
	for line := range strings.Lines(out) {
		switch key, value, _ := strings.Cut(strings.TrimSpace(line), ": "); key {
		case "count", "in-pack", "garbage":
			n, _ := strconv.Atoi(value)
			count -= n
		case "alternate":
			return false
		}
	}
	return err == nil && count == 0
}

// copyChecked copies a repository, whose files are at prefix, unless it holds an omitted name.
func (w *walk) copyChecked(repo *repository, name, prefix string) error {
	list, err := os.CreateTemp("", "sandseam-objects-")
	if err != nil {
		return err
	}
	defer os.Remove(list.Name())
	defer list.Close()
	count, err := repo.reachable(w.ctx, func(name string) bool { return w.omitted(prefix + name) }, list)
	switch {
	case w.ctx.Err() != nil:
		return w.ctx.Err()
	case err != nil:
		w.leftOut(cmp.Or(name, "."), err)
		return nil
	case repo.holdsOnly(w.ctx, count):
		return repo.copy(w.ctx, name, nil, w.visit)
	}
	// An object that nothing reaches has no name. It may be a hidden file that was once added.
	if _, err := list.Seek(0, io.SeekStart); err != nil {
		return err
	}
	return repo.copy(w.ctx, name, list, w.visit)
}
