package seed

import (
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox/mock"
)

func hidingEnv(told *[]string) Options {
	return Options{Omit: func(name string) bool { return path.Base(name) == ".env" }, Warn: func(text string) { *told = append(*told, text) }}
}

func TestAnOmittedFileIsNotInTheHistory(t *testing.T) {
	const committed, merging = `git add .; git commit -qm env; `, `git checkout -q --detach; echo b >file; git commit -qam b; b=$(git rev-parse HEAD)
		git checkout -q main; echo m >file; git commit -qam m; git merge $b || git reflog expire --expire=all --all`
	for name, c := range map[string]struct{ script, leftOut string }{
		"untracked":           {`true`, ""},
		"once added":          {`git add .; git reset -q`, ""},
		"packed, unreachable": {committed + `git gc -q; git reset -q HEAD~; git reflog expire --expire=all --all; rm .git/ORIG_HEAD`, ""},
		"during a merge":      {`git add .; git reset -q; ` + merging, ""},
		"staged":              {`git add .`, ".git"},
		"committed":           {committed, ".git"},
		"deleted since":       {committed + `git rm -q d/.env; git commit -qm gone`, ".git"},
		"in the reflog":       {committed + `git reset -q HEAD~; rm .git/ORIG_HEAD`, ".git"},
		"stashed":             {`git stash -qu`, ".git"},
		"nested":              {`cd d; git init -q; git add .`, "d/.git"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := host(t, `cd app; mkdir d; echo $CANARY >d/.env; `+c.script) + "/app"
			var told []string
			sb := seeded(t, dir, DirOptions{Options: hidingEnv(&told)})
			if c.leftOut != "" {
				assert.NotContains(t, names(t, sb), c.leftOut+"/")
				require.Len(t, told, 1)
				assert.Regexp(t, `^`+c.leftOut+` is left out: .*\.env`, told[0])
				return
			}
			const state = `git fsck --no-dangling; git log --all --oneline $(cat .git/MERGE_HEAD || true); git status -suno`
			assert.Empty(t, told)
			assert.Equal(t, sh(t, dir, state), inside(t, sb, state))
			assert.NotContains(t, inside(t, sb, `git cat-file --batch-all-objects --batch`), canary)
		})
	}
}

func TestNoObjectIsPackedThroughASymlink(t *testing.T) {
	dir := host(t, `cd app; echo x | git hash-object -w --stdin; mv .git/objects ../elsewhere; ln -s ../../elsewhere .git/objects`)
	require.ErrorContains(t, Dir(t.Context(), mock.New(t).Sandbox(), dir+"/app", DirOptions{Options: hidingEnv(new([]string))}), "is a symlink")
}

func TestAnArchivesHistoryCannotBeChecked(t *testing.T) {
	archive := sh(t, host(t, ""), `tar -cf - -C app .`)
	var told []string
	sb := mock.New(t).Sandbox()
	require.NoError(t, Tar(t.Context(), sb, strings.NewReader(archive), hidingEnv(&told)))
	assert.Equal(t, []string{"file"}, names(t, sb))
	assert.Len(t, told, 1)
}
