package seed

import (
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
	"github.com/sandseam/sandseam/sandbox/mock"
)

const canary = "c4nary-t0ken"

// host makes a directory with the repositories "lib" and "app", and a home
// whose git config is the test's own. Then it runs script there.
func host(t *testing.T, script string) string {
	dir, home := t.TempDir(), t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("XDG_CONFIG_HOME", home)
	t.Setenv("GIT_CONFIG_NOSYSTEM", "1")
	t.Setenv("GIT_CONFIG_GLOBAL", home+"/.gitconfig")
	t.Setenv("CANARY", canary)
	sh(t, dir, `printf '[user]\nname=T\nemail=t@example.com\n[init]\ndefaultBranch=main\n[protocol "file"]\nallow=always\n[maintenance]\nauto=false\n' >~/.gitconfig
		for r in lib app; do git init -q $r; echo $r >$r/file; git -C $r add .; git -C $r commit -qm "first $r"; done
		`+script)
	return dir
}

func sh(t *testing.T, dir, script string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "%s\n%s", out, &stderr)
	return strings.TrimSpace(string(out))
}

// inside runs script in a copy of the workspace, in which it finds no canary.
func inside(t *testing.T, sb *sandbox.Sandbox, script string) string {
	t.Helper()
	root, err := os.OpenRoot(t.TempDir())
	require.NoError(t, err)
	defer root.Close()
	src := func(visit tree.Visitor) error { return sb.ReadTree(t.Context(), ".", visit) }
	require.NoError(t, tree.Extract(root, src, tree.RequireEmpty))
	require.NoError(t, src(func(e tree.Entry, content io.Reader) error {
		data, err := io.ReadAll(content)
		assert.NotContains(t, string(data), canary, e.Name)
		return err
	}))
	return sh(t, root.Name(), script)
}

func seeded(t *testing.T, dir string, opts DirOptions) *sandbox.Sandbox {
	t.Helper()
	sb := mock.New(t).Sandbox()
	require.NoError(t, Dir(t.Context(), sb, dir, opts))
	return sb
}

func TestDirLeavesOutWhatGitIgnores(t *testing.T) {
	dir := host(t, `cd app
		printf '*.log\r\n!keep.log\nbuild/\n.env\n' >.gitignore; echo private >.git/info/exclude
		mkdir -p build/deep empty logs new/sub :odd ~/git; echo global >~/git/ignore
		touch a.log keep.log build/out build/deep/out build/tracked logs/b.log new/sub/.env new/sub/f private global :x.log
		git add -f build/tracked
		git init -q nested; echo own >nested/.gitignore; touch nested/own nested/c.log nested-z.log`)
	t.Setenv("GIT_INDEX_FILE", "/nonexistent")
	assert.Equal(t, []string{
		".git/", ".gitignore", ":odd/", "build/", "build/tracked", "empty/", "file", "keep.log", "logs/",
		"nested/", "nested/.git/", "nested/.gitignore", "nested/c.log", "new/", "new/sub/", "new/sub/f",
	}, names(t, seeded(t, dir+"/app", DirOptions{})))
	assert.Subset(t, names(t, seeded(t, dir+"/app", DirOptions{IncludeIgnored: true})), []string{"a.log", "build/deep/out", "nested/own"})
	assert.Equal(t, []string{"sub/", "sub/f"}, names(t, seeded(t, dir+"/app/new", DirOptions{})), "a subdirectory")
	assert.Equal(t, []string{"out"}, names(t, seeded(t, dir+"/app/build/deep", DirOptions{})), "an ignored directory")
	assert.Empty(t, names(t, seeded(t, dir+"/app/logs", DirOptions{})))
	assert.NotContains(t, names(t, seeded(t, dir, DirOptions{})), "app/a.log", "a directory of repositories")
}

func TestDirLayouts(t *testing.T) {
	const submodule = `git -C app submodule -q add ../lib sub; git -C app commit -qm sub; `
	for name, c := range map[string]struct{ script, dir string }{
		"plain":             {`cd app; echo more >>file; git stash -q; echo x >staged; git add staged; echo y >file`, "app"},
		"packed":            {`git -C app gc -q; git -C app update-index --split-index`, "app"},
		"no commits":        {`git init -q new`, "new"},
		"merging":           {`cd app; git checkout -qb b; echo b >file; git commit -qam b; git checkout -q main; echo m >file; git commit -qam m; ! git merge b`, "app"},
		"worktree":          {`git -C app worktree add -q ../wt; echo x >wt/x; git -C wt add x; echo y >app/y; git -C app add y`, "wt"},
		"worktree of bare":  {`git clone -q --bare app b.git; git -C b.git worktree add -q ../wt`, "wt"},
		"sparse worktree":   {`cd app; mkdir a b; touch a/f b/f; git add .; git commit -qm d; git worktree add -q ../wt; git -C ../wt sparse-checkout set --sparse-index a`, "wt"},
		"submodule":         {submodule, "app"},
		"submodule alone":   {submodule, "app/sub"},
		"worktree with sub": {submodule + `git -C app worktree add -q ../wt; git -C wt submodule -q update --init`, "wt"},
		"alternates":        {`git clone -q --shared app c; git -C c commit -q --allow-empty -m own`, "c"},
		"shallow":           {`git -C app commit -q --allow-empty -m two; git clone -q --depth 1 file://$PWD/app c`, "c"},
		"sha256":            {`git init -q --object-format=sha256 c; git -C c commit -q --allow-empty -m one`, "c"},
		"through a symlink": {`ln -s app link`, "link"},
	} {
		t.Run(name, func(t *testing.T) {
			const state = `git fsck --no-dangling 2>/dev/null; git status -sb; git log --all --oneline; git stash list
				git submodule -q foreach 'git log --oneline; cat file'; git rev-parse -q --verify MERGE_HEAD || true`
			dir := host(t, c.script)
			sb := seeded(t, filepath.Join(dir, c.dir), DirOptions{})
			want := sh(t, filepath.Join(dir, c.dir), state)
			require.NoError(t, os.RemoveAll(dir))
			assert.Equal(t, want, inside(t, sb, state))
		})
	}
}

func TestDirTakesOnlyItsOwnBorrowedObjects(t *testing.T) {
	dir := host(t, `git clone -q --shared app c`)
	other := sh(t, dir, `echo other | git -C app hash-object -w --stdin`)
	inside(t, seeded(t, dir+"/c", DirOptions{}), `git cat-file -e HEAD; ! git cat-file -e `+other)
}

func TestDirCarriesNoCredential(t *testing.T) {
	dir := host(t, `cd app; git submodule -q add ../lib sub; git commit -qm sub
		git clone -q --bare . mirror.git; git init -q nested; git init -q --separate-git-dir $PWD/.store split; git init -q broken; rm broken/.git/HEAD
		for g in .git .git/modules/sub mirror.git nested/.git .store broken/.git; do
			set -- git config -f $g/config
			"$@" remote.origin.url https://me:$CANARY@example.com/r.git
			"$@" remote.origin.pushurl https://example.com/r.git?t=$CANARY
			"$@" remote.https://$CANARY@example.com/.fetch +refs/heads/*:refs/remotes/x/*
			"$@" submodule.sub.url https://$CANARY@example.com/s.git
			"$@" http.https://example.com/.extraheader "Authorization: $CANARY"
			"$@" credential.helper "!echo password=$CANARY"
			"$@" url.https://$CANARY@example.com/.insteadOf https://example.com/
			"$@" github.token $CANARY
			echo "# $CANARY" >>$g/config
			for f in FETCH_HEAD credentials hooks/pre-push config.bak; do echo https://x:$CANARY@example.com >$g/$f; done
		done
		for g in . sub; do GIT_REFLOG_ACTION="pull https://$CANARY@example.com/r" git -C $g commit -q --allow-empty -m x; done`)
	for _, all := range []bool{false, true} {
		sb := seeded(t, dir+"/app", DirOptions{IncludeIgnored: all})
		assert.Equal(t, "https://example.com/r.git\npull https://example.com/r: x\nsub",
			inside(t, sb, `git -C sub remote get-url origin; git reflog -1 --format=%gs; git -C mirror.git log -1 --format=%s`))
	}
}

func TestDirKeepsTrackedTestRepositories(t *testing.T) {
	dir := host(t, `git clone -q --bare lib app/data.git; cd app; git add .; git commit -qm data`)
	assert.Empty(t, inside(t, seeded(t, dir+"/app", DirOptions{}), `git status -s`))
}

func TestDirRunsNothingAndChangesNothing(t *testing.T) {
	dir := host(t, `printf '#!/bin/sh\ntouch %s/ran\n' $PWD >prog; chmod +x prog; p=$PWD/prog
		git clone -q --shared app c; cd c; mkdir empty; cp $p .git/hooks/post-index-change; echo '* filter=f' >.gitattributes
		for k in core.fsmonitor core.pager pager.ls-files core.alternateRefsCommand core.sshCommand filter.f.clean; do git config $k $p; done`)
	if os.Getuid() == 0 {
		sh(t, dir, `chown -R 12345 c`) // which git calls dubious ownership
	}
	const list = `find . -printf '%p %T@\n'`
	before := sh(t, dir, list)
	assert.Equal(t, "first app", inside(t, seeded(t, dir+"/c", DirOptions{}), `git log --format=%s`))
	assert.Equal(t, before, sh(t, dir, list))
}

func TestDirRefusals(t *testing.T) {
	dir := host(t, `mkdir file link common gone; echo "gitdir: $PWD/lib/.git" >file/.git; ln -s ../lib/.git link/.git
		git init -q common; echo ../../lib/.git >common/.git/commondir; echo 'gitdir: /nonexistent' >gone/.git
		git init -q bad; echo '[oops' >>bad/.git/config; git clone -q app index; echo x >index/.git/index`)
	for name, want := range map[string]string{
		"file": "does not name", "link": "does not name", "common": "does not list", "gone": "does not lead to a repository",
		"bad": "not valid git config", "index": "index file", "missing": "seed from " + dir + "/missing: no such file", "app/file": "not a directory",
	} {
		sb := mock.New(t).Sandbox()
		assert.ErrorContains(t, Dir(t.Context(), sb, filepath.Join(dir, name), DirOptions{}), want)
		assert.Empty(t, names(t, sb))
	}
}

func TestDirWithoutGit(t *testing.T) {
	dir := host(t, `mkdir plain; touch plain/f`)
	t.Setenv("PATH", "/nonexistent")
	assert.Equal(t, []string{"f"}, names(t, seeded(t, dir+"/plain", DirOptions{})))
	assert.Equal(t, []string{".git/", "file"}, names(t, seeded(t, dir+"/app", DirOptions{IncludeIgnored: true})))
	assert.ErrorContains(t, Dir(t.Context(), mock.New(t).Sandbox(), dir+"/app", DirOptions{}), "install git on this machine, or ask to include ignored")
}

func TestDirOverAnEarlierSeed(t *testing.T) {
	dir := host(t, ``)
	sb := seeded(t, dir+"/app", DirOptions{})
	sh(t, dir+"/app", `echo new >file; git commit -qam second; git pack-refs --all`)
	require.ErrorIs(t, Dir(t.Context(), sb, dir+"/app", DirOptions{}), fs.ErrExist)
	require.NoError(t, Dir(t.Context(), sb, dir+"/app", DirOptions{Overwrite: true}))
	assert.Equal(t, "second", inside(t, sb, `git status -s; git log -1 --format=%s`))
}

func TestDirDoesNotReadMasks(t *testing.T) {
	dir := host(t, `cd app; mkdir cache; ln file cache/file`)
	sb, err := mock.New(t).Provider().Create(t.Context(), sandbox.Spec{Mounts: []sandbox.Mount{
		{Kind: sandbox.MountMask, Target: "in/cache"}, {Kind: sandbox.MountMask, Target: "in/.git"},
	}})
	require.NoError(t, err)
	defer sb.Close()
	require.NoError(t, Dir(t.Context(), sb, dir+"/app", DirOptions{Into: "in"}))
	assert.Equal(t, []string{"in/", "in/file"}, names(t, sb))
}

func TestConfigIsReadAsGitReadsIt(t *testing.T) {
	settings, err := parseConfig(oddConfig)
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(dir+"/theirs", []byte(oddConfig), 0o600))
	require.NoError(t, os.WriteFile(dir+"/ours", []byte(formatConfig(settings)), 0o600))
	want := strings.Replace(sh(t, dir, `git config -f theirs -l`), "filemode", "filemode=true", 1)
	assert.Equal(t, want, sh(t, dir, `git config -f ours -l`))
}

func TestDirWithReftables(t *testing.T) {
	dir := host(t, ``)
	if exec.Command("git", "init", "--ref-format=reftable", dir+"/r").Run() != nil {
		t.Skip("this test needs git 2.45 or later")
	}
	sh(t, dir+"/r", `export GIT_REFLOG_ACTION="pull https://$CANARY@example.com/r"
		for i in 1 2 3; do git commit -q --allow-empty -m $i; git tag v$i; done; git reflog delete HEAD@{1}`)
	assert.Equal(t, "3\nv1\nv2\nv3", inside(t, seeded(t, dir+"/r", DirOptions{}),
		`git fsck --no-dangling; git reflog --all; git log -1 --format=%s; git tag; git commit -q --allow-empty -m 4; git pack-refs --all`))

	sh(t, dir+"/r", `git worktree add -q ../wt v2; git -C ../wt checkout -qb side`)
	assert.Equal(t, "side\n4\n2\n1\nmain\nside", inside(t, seeded(t, dir+"/wt", DirOptions{}),
		`git fsck --no-dangling; git branch --show-current; git commit -q --allow-empty -m 4; git pack-refs --all
		git log --format=%s; git branch --format='%(refname:short)'`))
}
