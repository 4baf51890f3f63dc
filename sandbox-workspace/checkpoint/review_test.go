//go:build linux

package checkpoint

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandseam/sandseam/sandbox"
)

func init() { syscall.Umask(0o022) }

func withoutDirs(f files) files {
	f = maps.Clone(f)
	maps.DeleteFunc(f, func(_ string, f file) bool { return f.mode.IsDir() })
	return f
}

func TestThePatchAndApplyLeadToTheResult(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		r := newRig(t)
		before := edited(rt, files{}, false)
		after := edited(rt, before, false)
		project, sb := r.tracked(before)
		replace(rt, sb, after)
		review := r.review(sb)

		if text := patchOf(rt, review, Exact); text != "" {
			dir := hostCopy(t, withoutDirs(before)) // git knows no empty directories
			git := exec.Command("git", "apply", "--whitespace=nowarn")
			git.Dir, git.Stdin = dir, strings.NewReader(text)
			git.Env = []string{"GIT_CONFIG_NOSYSTEM=1", "GIT_CEILING_DIRECTORIES=" + filepath.Dir(dir)}
			out, err := git.CombinedOutput()
			require.NoError(rt, err, "%s\n%s", out, text)
			require.Equal(rt, withoutDirs(after), withoutDirs(onHost(rt, dir)), text)
		} else {
			require.Equal(rt, withoutDirs(before), withoutDirs(after))
		}

		for range 2 { // the second finds it done
			require.NoError(rt, review.Apply(ctx, ""))
			require.Equal(rt, after, onHost(rt, project))
		}
		require.Empty(rt, summary(r.review(sb)))
	})
}

func TestApplyKeepsTheUsersWork(t *testing.T) {
	r := newRig(t)
	project, sb := r.tracked(files{"both": plain("old"), "deleted": plain("old"), "gone": plain("old"), "dir/f": plain("old"), "free": {0o600, "old"}})
	replace(t, sb, files{"both": plain("new"), "gone": plain("new"), "dir": plain("new"), "added": plain("new"), "free": {0o755, "new"}})
	for _, name := range []string{"both", "deleted", "added", "dir/mine"} {
		require.NoError(t, os.WriteFile(filepath.Join(project, name), []byte("own"), 0o644))
		require.NoError(t, os.Chtimes(filepath.Join(project, name), always, always))
	}
	require.NoError(t, os.Remove(filepath.Join(project, "gone")))
	before := onHost(t, project)

	review := r.review(sb)
	var failure *ConflictError
	require.ErrorAs(t, review.Apply(ctx, ""), &failure)
	var paths []string
	for _, c := range failure.Conflicts {
		paths = append(paths, c.Path)
	}
	assert.Equal(t, []string{"added", "both", "deleted", "dir", "gone"}, paths)
	assert.Equal(t, before, onHost(t, project))

	for _, bad := range []string{"fre", "../free", "/free", ""} {
		assert.ErrorIs(t, review.Select(bad), fs.ErrNotExist, bad)
	}
	require.NoError(t, review.Select("./free"))
	put(t, sb, files{"free": {0o755, "later"}})
	require.NoError(t, review.Apply(ctx, ""))
	assert.Equal(t, file{0o700, "new"}, onHost(t, project)["free"], "what was reviewed, as private as it was")

	review = r.review(sb)
	require.NoError(t, review.Select("free"))
	require.NoError(t, review.Apply(ctx, ""), "our own last apply is no conflict")
	assert.Equal(t, file{0o700, "later"}, onHost(t, project)["free"])
}

func TestApplyGoesThroughNoLink(t *testing.T) {
	r := newRig(t)
	outside := hostCopy(t, files{"f": plain("old")})
	for _, target := range []string{outside, "real"} {
		for _, change := range []files{{"d/f": plain("new")}, {"d/f": plain("old"), "d/g": plain("new")}, {"d": directory}} {
			project, sb := r.tracked(files{"d/f": plain("old"), "real/f": plain("old")})
			require.NoError(t, sb.Remove(ctx, "d/f"))
			put(t, sb, change)
			require.NoError(t, os.RemoveAll(filepath.Join(project, "d")))
			require.NoError(t, os.Symlink(target, filepath.Join(project, "d")))
			before := onHost(t, project)
			assert.ErrorContains(t, r.review(sb).Apply(ctx, ""), "d is a symlink")
			assert.Equal(t, before, onHost(t, project))
		}
	}
	assert.Equal(t, files{"f": plain("old")}, onHost(t, outside))
}

func TestGitAndMountsAreNoPartOfAReview(t *testing.T) {
	r := newRig(t)
	project, sb := r.tracked(files{".git/config": plain("old"), "sub/.git": plain("old"), "sub/f": plain(""), "private/key": plain("old")},
		sandbox.Mount{Kind: sandbox.MountMask, Target: "private"})
	want := onHost(t, project)
	require.NoError(t, sb.RemoveAll(ctx, "sub"))
	for _, name := range []string{".git", ".GIT", "x/.Git", ".git. ", "GIT~1", ".g\u200cit", ".git::$INDEX_ALLOCATION", "PRIVATE"} {
		put(t, sb, files{name + "/config": plain("new")})
	}
	put(t, sb, files{".gitignore": plain("")})
	review := r.review(sb)
	assert.Equal(t, []string{"A .gitignore", "D sub/f"}, summary(review))
	require.NoError(t, review.Apply(ctx, ""))
	want[".gitignore"] = plain("")
	delete(want, "sub/f")
	assert.Equal(t, want, onHost(t, project))
}

func TestApplyLeavesARepositoryOfAnyNameAlone(t *testing.T) {
	r := newRig(t)
	bare := files{"store/HEAD": plain("ref"), "store/objects/o": plain(""), "store/refs/r": plain("")}
	for _, c := range []struct{ before, change files }{
		{bare, files{"store/hooks/pre-commit": {0o755, "new"}}},
		{files{}, bare},
		{files{"store/commondir": plain("..")}, files{"store/head": plain("ref")}},
	} {
		project, sb := r.tracked(c.before)
		want := onHost(t, project)
		put(t, sb, c.change)
		assert.ErrorContains(t, r.review(sb).Apply(ctx, ""), "git takes store for a repository's own directory")
		assert.Equal(t, want, onHost(t, project))
	}
}

// A hard link stands for a file system that takes both spellings for one file.
func TestANewSpellingOfANameIsWritten(t *testing.T) {
	r := newRig(t)
	for old, name := range map[string]string{"Readme": "README", "e\u0301": "é"} {
		dir, sb := r.tracked(files{old: plain("text")})
		replace(t, sb, files{name: plain("text")})
		require.NoError(t, os.Link(filepath.Join(dir, old), filepath.Join(dir, name)))
		root, err := os.OpenRoot(dir)
		require.NoError(t, err)
		tasks, err := project{root}.check(ctx, r.review(sb).changes)
		require.NoError(t, errors.Join(err, root.Close()))
		require.Len(t, tasks, 2, "the deletion alone would lose the file")
		assert.Equal(t, []string{"D " + old, "A " + name}, []string{tasks[0].String(), tasks[1].String()})
	}
}

func TestTheListShowsLinksAndNoStagedNames(t *testing.T) {
	r := newRig(t)
	_, sb := r.tracked(files{})
	put(t, sb, files{"log": link("/etc/some file"), staging: link("."), strings.ToUpper(staging) + "/1": plain("other")})
	assert.Equal(t, []string{`A log -> "/etc/some file"`}, summary(r.review(sb)))
}

func TestAPatchForPeopleSendsNoControls(t *testing.T) {
	r := newRig(t)
	_, sb := r.tracked(files{"f": plain("same\nold\n")})
	put(t, sb, files{"f": plain("same\n\x1b]0;t\a\r\u009b\x9b\u202e\té\n"), "n\x1b[2J": plain("\x00")})
	review := r.review(sb)
	assert.Equal(t, `diff --git a/f b/f
--- a/f
+++ b/f
@@ -1,2 +1,2 @@
 same
-old
+\x1b]0;t\a\r\u009b\x9b\u202e	é
diff --git "a/n\033[2J" "b/n\033[2J"
new file mode 100644
Binary files /dev/null and "b/n\033[2J" differ
`, patchOf(t, review, Plain))
	assert.Equal(t, patchOf(t, review, Plain), strings.NewReplacer("\x1b[1m", "", "\x1b[31m", "", "\x1b[32m", "", "\x1b[36m", "", "\x1b[m", "").Replace(patchOf(t, review, Color)))
	assert.Equal(t, []string{"M f", `A "n\033[2J"`}, summary(review))
	added, removed, binary, err := review.Lines(review.Changes()[0])
	assert.Equal(t, []any{1, 1, false, nil}, []any{added, removed, binary, err})
}

func TestACheckpointIsReviewedWithoutItsSandbox(t *testing.T) {
	r := newRig(t)
	project, sb := r.tracked(files{"f": plain("old")})
	put(t, sb, files{"f": plain("new")})
	id := r.take(sb)
	require.NoError(t, r.Retire(ctx, sb.Info()))
	require.NoError(t, sb.Close())
	_, err := r.Collect(ctx)
	require.NoError(t, err)

	fork, err := r.Restore(ctx, r.p, sandbox.Spec{}, id)
	require.NoError(t, err)
	assert.Equal(t, []string{"M f"}, summary(r.review(fork)))
	for _, want := range [][]string{{"M f"}, nil} {
		review, err := r.ReviewCheckpoint(ctx, id)
		require.NoError(t, err)
		assert.Equal(t, want, summary(review))
		require.NoError(t, review.Apply(ctx, ""))
		require.NoError(t, review.Close())
	}
	assert.Equal(t, files{"f": plain("new")}, onHost(t, project))
}
