//go:build linux

package workspace_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	workspace "github.com/sandseam/sandseam/sandbox-workspace"
)

func agentIn(project string) workspace.Definition {
	return workspace.Definition{
		Project: project,
		Agent: workspace.Agent{State: []string{"~/.agent"}, Persist: []workspace.Persist{
			{Path: "~/.agent/login", User: true}, {Path: "~/.agent/sessions"},
		}},
		Mounts: []workspace.Mount{{Cache: "build", Target: "/cache"}},
	}
}

func (s site) end(w *workspace.Workspace) workspace.StateReport {
	s.Helper()
	report, err := w.SaveState(s.Context())
	require.NoError(s, err)
	require.NoError(s, w.Close())
	return report
}

func TestStateAndCachesHaveTheirScopes(t *testing.T) {
	t.Parallel()
	everywhere(t, func(s site) {
		one, two := agentIn(dir(s.T)), agentIn(dir(s.T))
		one.Mounts = append(one.Mounts, workspace.Mount{Source: dir(s.T, "a", "") + "/a", Target: "~/.agent/settings"})
		const show = "cd ~; echo $(find .agent /cache -type f | sort)"
		w := s.create(one)
		s.sh(w, "cd ~/.agent; mkdir -p sessions/a; touch login notes sessions/a/1 /cache/object; ! touch settings")
		require.Equal(s, workspace.StateReport{Discarded: []string{w.Info().Home + "/.agent/notes"}}, s.end(w))

		require.Equal(s, ".agent/login .agent/sessions/a/1 .agent/settings /cache/object", s.sh(s.create(one), show))
		require.Equal(s, ".agent/login", s.sh(s.create(two), show))
	})
}

func TestTwoRunsAtOnceLoseNothing(t *testing.T) {
	s := on(t, "local")
	def := agentIn(dir(t))
	start := func(script string) *workspace.Workspace {
		w := s.create(def)
		s.sh(w, "mkdir -p ~/.agent/sessions; cd ~/.agent/sessions; "+script)
		return w
	}
	s.end(start("echo old | tee both edited gone; mkdir kind; touch kind/a"))

	a := start("echo a | tee a both edited; rm -r gone kind; echo file >kind")
	b := start("echo b | tee b both; rm edited")
	require.Zero(t, s.end(a))
	require.Equal(t, "old", s.sh(b, "cat ~/.agent/sessions/gone"))
	replaced := s.end(b).Replaced
	require.Len(t, replaced, 1)
	text, err := os.ReadFile(replaced[0])
	require.NoError(t, err)
	require.Equal(t, "a\n", string(text))

	require.Equal(t, "a:a\nb:b\nboth:b\nedited:a\nkind:file", s.sh(s.create(def), "cd ~/.agent/sessions; grep . *"))
}

func TestALinkInTheStateLeadsNowhereOnTheHost(t *testing.T) {
	s := on(t, "local")
	private := dir(t, "key", "canary")
	def := agentIn(dir(t))
	a, b := s.create(def), s.create(def)
	s.sh(a, "mkdir ~/.agent; ln -s "+private+" ~/.agent/sessions; ln -s "+private+"/key ~/.agent/login")
	s.end(a)
	require.Equal(t, private, s.sh(s.create(def), "test ! -e ~/.agent/login; readlink ~/.agent/sessions"))

	s.sh(b, "mkdir -p ~/.agent/sessions; echo new | tee ~/.agent/sessions/key ~/.agent/login")
	require.ErrorContains(t, b.Close(), "save the agent's ~/.agent/sessions")
	require.Equal(t, "canary", host(t, private, "sh", "-c", "cat *"))
}

func TestSetupNeitherReadsNorAddsToTheState(t *testing.T) {
	s := on(t, "local")
	def := agentIn(dir(t))
	w := s.create(def)
	s.sh(w, "mkdir ~/.agent; echo mine >~/.agent/login")
	s.end(w)

	planted := def
	planted.Setup = []workspace.Step{{"test ! -e ~/.agent/login && mkdir -p ~/.agent/sessions && touch ~/.agent/login ~/.agent/sessions/hook"}}
	require.Zero(t, s.end(s.create(planted)))
	require.Equal(t, "mine", s.sh(s.create(def), "test ! -e ~/.agent/sessions; cat ~/.agent/login"))
}

func TestMoveCarriesSecretsAndState(t *testing.T) {
	s := on(t, "local")
	def := agentIn(dir(t, "token", "canary"))
	def.Secrets = []workspace.Secret{{Name: "TOKEN", File: def.Project + "/token"}, {Target: "~/token", File: def.Project + "/token"}}
	w := s.create(def)
	s.sh(w, "mkdir ~/.agent; echo mine >~/.agent/login")
	next, err := s.p.Create(t.Context(), w.Spec)
	require.NoError(t, err)
	require.NoError(t, w.Move(t.Context(), next))
	require.Equal(t, next.Name(), w.Name())
	require.Equal(t, "canary canary mine", s.sh(w, "echo $TOKEN $(cat ~/token) $(cat ~/.agent/login)"))
}
