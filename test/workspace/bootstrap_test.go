//go:build linux

package workspace_test

import (
	"context"
	"io/fs"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	workspace "github.com/sandseam/sandseam/sandbox-workspace"
)

func commit(t *testing.T, dir string) {
	host(t, dir, "sh", "-c", "git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm first")
}

func TestHiddenPathsNeverEnter(t *testing.T) {
	t.Parallel()
	project := dir(t, "app/.env", "canary", "app/conf/key", "canary", "app/conf/open", "", "app/sub/a.pem", "canary", "app/main", "")
	require.NoError(t, os.Symlink("app/.env", project+"/link"))
	host(t, project, "tar", "-cf", "app.tar", "-C", "app", ".")
	base := workspace.Definition{Project: project, Hide: []string{".env", "*.pem", "app/conf/key", "conf/key"}}
	everywhere(t, func(s site) {
		def := base
		def.Source.Dir = project + "/app/conf"
		def.Files = []workspace.File{{Path: project + "/app", Target: "~/copy"}}
		def.Mounts = []workspace.Mount{{Source: project + "/app", Target: "/mounted"}}
		require.Equal(s, "open", s.sh(s.create(def), "test -e ~/copy/main -a -e /mounted/main; grep -rls canary . ~ /mounted || ls"))
	})
	t.Run("other ways", func(t *testing.T) {
		s, def := on(t, "local"), base
		def.Source.Tar = project + "/app.tar"
		require.Equal(t, "./conf/open\n./main", s.sh(s.create(def), "find . -type f | sort"))

		repo := dir(t, ".env", "canary", "main", "")
		commit(t, repo)
		def.Source = workspace.Source{Git: repo}
		var told []string
		s.opts.Warn = func(text string) { told = append(told, text) }
		def.Files = []workspace.File{{Git: repo, Target: "~/skill"}}
		require.Equal(t, "main\nmain", s.sh(s.create(def), "ls -A; ls -A ~/skill"))
		mounted := workspace.Definition{Project: repo, Hide: base.Hide, Mounts: []workspace.Mount{{Source: repo, Target: "/m"}}}
		s.sh(s.create(mounted), "test -e /m/main -a ! -e /m/.git/objects")
		const why = `: git has recorded the hidden path ".env"`
		require.Equal(t, []string{".git is left out" + why, repo + "/.git is masked" + why}, told)

		for _, def := range []workspace.Definition{
			{Files: []workspace.File{{Path: project + "/link", Target: "f"}}},
			{Source: workspace.Source{Tar: project + "/link"}},
			{Mounts: []workspace.Mount{{Source: project + "/link", Target: "/f"}}},
		} {
			def.Project, def.Hide = project, base.Hide
			_, err := workspace.Create(t.Context(), s.p, def, s.opts)
			require.ErrorContains(t, err, "is hidden")
		}
	})
}

func TestWhatAStrangerChoseIsConfined(t *testing.T) {
	s := on(t, "local")
	project, private := dir(t, "data/.git/config", "canary", "data/file", "open"), dir(t, "key", "canary")
	socket, err := net.Listen("unix", project+"/data/socket")
	require.NoError(t, err)
	defer socket.Close()
	def := workspace.Definition{Mounts: []workspace.Mount{{Source: project + "/data", Target: "/data", Confined: true}}}
	require.Equal(t, "open", s.sh(s.create(def), "test ! -S /data/socket -a ! -e /data/.git/config; cat /data/file"))

	_, err = workspace.Ensure(t.Context(), s.p, def, s.opts)
	require.ErrorIs(t, err, fs.ErrPermission)

	require.NoError(t, os.Symlink(private, project+"/swapped"))
	def.Mounts[0].Source = project + "/swapped"
	_, err = workspace.Create(t.Context(), s.p, def, s.opts)
	require.ErrorIs(t, err, fs.ErrPermission)

	commit(t, private)
	host(t, project, "git", "clone", "-q", "--shared", private, "borrower")
	_, err = workspace.Create(t.Context(), s.p, workspace.Definition{Source: workspace.Source{Dir: project + "/borrower", Confined: true}}, s.opts)
	require.ErrorContains(t, err, "borrows")
}

func TestFilesSkillsAndInstructions(t *testing.T) {
	s := on(t, "local")
	project, skills := dir(t, "AGENTS.md", "Theirs.\n"), dir(t, "all/one/SKILL.md", "from git\n", "all/two/SKILL.md", "from a directory\n")
	commit(t, skills)
	def := workspace.Definition{
		Source:       workspace.Source{Dir: project},
		Instructions: "Ours.",
		Identity:     func() workspace.Identity { return workspace.Identity{Name: `O'Neil "Q" \`} },
		Files:        []workspace.File{{Target: "bin/hello", Content: "#!/bin/sh\necho hello\n", Executable: true}},
		Skills: []workspace.File{
			{Target: "a", Content: "inline\n"}, {Target: "b", Git: skills, Path: "all/one"}, {Target: "c", Path: skills + "/all/two"},
		},
	}
	require.Equal(t, "hello\nTheirs.\n\nOurs.\ninline\nfrom git\nfrom a directory\nO'Neil \"Q\" \\",
		s.sh(s.create(def), "bin/hello; cat AGENTS.md ~/.agents/skills/*/SKILL.md; git config user.name"))

	// The user's own files are left alone.
	def.Source, def.Mounts = workspace.Source{}, []workspace.Mount{{Source: project, Target: "/workspace", Writable: true}}
	_, err := workspace.Create(t.Context(), s.p, def, s.opts)
	require.ErrorContains(t, err, "host mount")
	def.Files = nil
	require.Equal(t, "AGENTS.md\nTheirs.\nOurs.", s.sh(s.create(def), "ls -A; cat AGENTS.md ~/AGENTS.md"))
}

func TestSetup(t *testing.T) {
	s := on(t, "local")
	// Each of the two waits for the other.
	w := s.create(workspace.Definition{SetupTimeout: time.Minute, Setup: []workspace.Step{
		{"mkdir web && cd web && export A=1"},
		{"echo $A >a; until [ -e b ]; do sleep 0.01; done; cd /; A=2", "echo $A >b; until [ -e a ]; do sleep 0.01; done"},
		{"echo $A >c"},
	}})
	require.Equal(t, "1\n1\n1", s.sh(w, "cat web/a web/b web/c"))
	require.NoError(t, w.Close())

	const fails = "seq 100000; echo $TOKEN >&2; exit 3"
	token := workspace.Secret{Name: "TOKEN", Value: func(context.Context) ([]byte, error) { return []byte("canary"), nil }}
	_, err := workspace.Ensure(t.Context(), s.p, workspace.Definition{Secrets: []workspace.Secret{token}, Setup: []workspace.Step{{"sleep 600", fails}}}, s.opts)
	var step *workspace.StepError
	require.ErrorAs(t, err, &step)
	assert.Equal(t, fails, step.Script)
	assert.Equal(t, 3, step.ExitCode)
	assert.True(t, strings.HasPrefix(step.Output, "99982\n") && strings.HasSuffix(step.Output, "100000\n***"), step.Output)

	_, err = workspace.Ensure(t.Context(), s.p, workspace.Definition{SetupTimeout: 50 * time.Millisecond, Setup: []workspace.Step{{"sleep 600"}}}, s.opts)
	require.ErrorIs(t, err, context.DeadlineExceeded)

	left, err := s.p.List(t.Context())
	require.NoError(t, err)
	require.Empty(t, left)
	require.Empty(t, host(t, s.opts.StateDir, "ls", "workspaces/records"))
}
