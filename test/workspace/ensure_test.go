//go:build linux

package workspace_test

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	workspace "github.com/sandseam/sandseam/sandbox-workspace"
)

const callerVariable = "SANDSEAM_TEST_CALLER"

// slow has a setup that waits for a secret to let it end. A secret is not in the key.
func slow(name, hold string) workspace.Definition {
	return workspace.Definition{
		Spec:    sandbox.Spec{Name: name},
		Setup:   []workspace.Step{{"echo half >>log; echo started; sleep $HOLD"}, {"echo whole >>log"}},
		Secrets: []workspace.Secret{{Name: "HOLD", Value: func(context.Context) ([]byte, error) { return []byte(hold), nil }}},
	}
}

// caller is another process, in which three goroutines call Ensure.
func caller(url string) {
	ctx := context.Background()
	p, err := sandbox.OpenProvider(ctx, url)
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()
	var wg sync.WaitGroup
	for range 3 {
		wg.Go(func() {
			w, err := workspace.Ensure(ctx, p, slow(os.Args[2], os.Args[3]), workspace.Options{Backend: url, StateDir: os.Args[1], Output: os.Stdout})
			if err != nil {
				log.Fatal(err)
			}
			text, err := w.ReadFile(ctx, "log")
			fmt.Printf("%s %q %v\n", w.Origin, text, err)
		})
	}
	wg.Wait()
}

func (s site) caller(name, hold string) *exec.Cmd {
	cmd := exec.CommandContext(s.Context(), "/proc/self/exe", s.opts.StateDir, name, hold)
	cmd.Env, cmd.Stderr = append(os.Environ(), callerVariable+"="+s.opts.Backend, "GORACE=atexit_sleep_ms=0"), os.Stderr
	return cmd
}

func (s site) name() string {
	name := "ws-" + strings.ToLower(rand.Text())
	s.destroyLater(name)
	return name
}

// crash kills a caller in the middle of its setup.
func (s site) crash(name string) {
	cmd := s.caller(name, "600")
	out, err := cmd.StdoutPipe()
	require.NoError(s, err)
	require.NoError(s, cmd.Start())
	line, err := bufio.NewReader(out).ReadString('\n')
	require.NoError(s, errors.Join(err, cmd.Process.Kill()))
	require.Error(s, cmd.Wait())
	require.Equal(s, "started\n", line)
}

func TestManyCallersCreateOnceAfterACrash(t *testing.T) {
	t.Parallel()
	everywhere(t, func(s site) {
		name := s.name()
		s.crash(name)
		_, err := workspace.Open(s.Context(), s.p, name, s.opts)
		require.ErrorContains(s, err, "cut short")

		var wg sync.WaitGroup
		outputs := make([]string, 3)
		for i := range outputs {
			wg.Go(func() {
				out, err := s.caller(name, "0.1").Output()
				assert.NoError(s, err)
				outputs[i] = string(out)
			})
		}
		wg.Wait()
		all := strings.Join(outputs, "")
		assert.Equal(s, 1, strings.Count(all, `created "half\nwhole\n" <nil>`), all)
		assert.Equal(s, 8, strings.Count(all, `resumed "half\nwhole\n" <nil>`), all)
	})
}

func TestOnlyWhatIsProvenHalfMadeIsDestroyed(t *testing.T) {
	s := on(t, "local")
	name := s.name()
	s.crash(name)
	other := s
	other.opts.StateDir = t.TempDir()
	def := slow(name, "0")
	_, err := workspace.Ensure(t.Context(), s.p, def, other.opts)
	require.ErrorIs(t, err, sandbox.ErrUnavailable)

	def.Spec.Keep = true
	s.sh(s.create(def), "echo mine >work")
	_, err = workspace.Create(t.Context(), s.p, def, s.opts)
	require.ErrorIs(t, err, fs.ErrExist)
	_, err = workspace.Ensure(t.Context(), s.p, workspace.Definition{Spec: def.Spec}, s.opts)
	require.ErrorIs(t, err, fs.ErrExist)

	s.sh(other.ensure(def, workspace.Resumed), "rm ~/.sandseam-ready")
	require.Equal(t, "mine", s.sh(s.ensure(def, workspace.Resumed), "cat work"))
}

func TestSecretsAreAppliedAgainAndNeverStored(t *testing.T) {
	t.Parallel()
	everywhere(t, func(s site) {
		vault := dir(s.T, "token", "\ufeffcanary-one\r\n", "other", "canary-other")
		def := workspace.Definition{
			Project: vault,
			Secrets: []workspace.Secret{
				{Name: "TOKEN", File: vault + "/token"},
				{Name: "absent", File: vault + "/absent", Optional: true},
				{Target: "~/.config/token", File: vault + "/token"},
				{Target: "~/other", File: vault + "/other"},
			},
			Setup: []workspace.Step{{`test "${TOKEN#*-}" = one && test -s ~/other`}},
		}
		w := s.ensure(def, workspace.Created)
		server, err := w.Start(s.Context(), sandbox.Cmd{Script: "sleep 600", Detach: true})
		require.NoError(s, err)

		require.NoError(s, os.WriteFile(vault+"/token", []byte("canary-two"), 0o600))
		def.Secrets = def.Secrets[:3]
		const show = "test ! -e ~/other; echo $TOKEN $(cat ~/.config/token) ${absent-unset}"
		w = s.ensure(def, workspace.Resumed)
		require.Equal(s, "canary-two canary-two unset", s.sh(w, show))
		s.sh(w, fmt.Sprint("kill -0 ", server.Info().PID))

		s.sh(w, "rm ~/.config/token; echo own >~/.config/token")
		require.NoError(s, os.WriteFile(vault+"/token", []byte("canary-three"), 0o600))
		w, err = workspace.Open(s.Context(), s.p, w.Name(), s.opts)
		require.NoError(s, err)
		require.Equal(s, "canary-three canary-three unset\nown", s.sh(w, show+"; cat ~/.config/token.replaced"))

		plain, err := s.p.Open(s.Context(), w.Name())
		require.NoError(s, err)
		res, err := plain.Run(s.Context(), sandbox.Cmd{Script: "env; grep -rs canary- ~ /tmp /workspace; stat -fLc %T ~/.config/token"})
		require.NoError(s, err)
		require.NotContains(s, fmt.Sprintf("%s %+v", res.Stdout, plain.Info()), "canary")
		require.Contains(s, string(res.Stdout), "tmpfs")
		require.Empty(s, host(s.T, s.opts.StateDir, "sh", "-c", "grep -rlsE 'canary-(one|two|three|other)' . || true"))
	})
}

func TestHooks(t *testing.T) {
	s := on(t, "local")
	var calls []string
	note := func(name string) func(context.Context, *workspace.Workspace) error {
		return func(_ context.Context, w *workspace.Workspace) error {
			calls = append(calls, name+":"+s.sh(w, "echo $(ls)"))
			w.Setenv(map[string]string{"HOOK": "set"})
			return nil
		}
	}
	s.opts.Hooks = []workspace.Hooks{{Attach: note("attach"), Seeded: note("seeded"), SetUp: note("set up")}}
	def := workspace.Definition{Files: []workspace.File{{Target: "a"}, {Target: "~/b"}}, Setup: []workspace.Step{{"touch $HOOK"}}}
	s.ensure(def, workspace.Created)
	w := s.ensure(def, workspace.Resumed)
	w.OnClose(func(ctx context.Context) error { return note("close")(ctx, w) })
	require.NoError(t, w.Destroy(t.Context()))
	require.Equal(t, []string{"attach:", "seeded:a", "set up:a set", "attach:a set", "close:a set"}, calls)

	s.opts.Hooks = []workspace.Hooks{{Restore: func(ctx context.Context, w *workspace.Workspace) (bool, error) {
		return true, w.WriteFile(ctx, "restored", nil, 0o644)
	}}}
	require.Equal(t, "restored\nb", s.sh(s.ensure(def, workspace.Restored), "ls; ls ~"))
}
