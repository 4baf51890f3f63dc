//go:build linux

package replay

import (
	"io"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	local "github.com/sandseam/sandseam/sandbox-local"
	replay "github.com/sandseam/sandseam/sandbox-mock"
	"github.com/sandseam/sandseam/sandbox-mock/fault"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
	"github.com/sandseam/sandseam/sandbox/sandboxtest"
	"github.com/sandseam/sandseam/sandbox/shell"
	"github.com/sandseam/sandseam/tools"
)

func provider(t *testing.T, dir string, faults ...fault.Fault) *sandbox.Provider {
	t.Helper()
	p, err := local.New(local.Options{Dir: dir})
	require.NoError(t, err)
	p, err = fault.Inject(p, faults...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, p.Close()) })
	return p
}

func TestConformanceThroughBoth(t *testing.T) {
	dir := t.TempDir()
	sandboxtest.Run(t, sandboxtest.Config{NewProvider: func(t *testing.T) *sandbox.Provider {
		return replay.Record(provider(t, dir), replay.Options{}).Provider
	}})
}

// record returns a file, and its text.
func record(t *testing.T, run func(*sandbox.Provider), faults ...fault.Fault) (file, text string) {
	t.Helper()
	rec := replay.Record(provider(t, t.TempDir(), faults...), patient)
	defer rec.Close()
	run(rec.Provider)
	file = filepath.Join(t.TempDir(), "run.replay")
	require.NoError(t, rec.Save(t.Context(), file))
	data, err := os.ReadFile(file)
	require.NoError(t, err)
	return file, string(data)
}

// scan makes the call that the tour, which a stored recording pins, lacks.
func scan(t *testing.T, p *sandbox.Provider) {
	sb, err := p.Create(t.Context(), sandbox.Spec{})
	require.NoError(t, err)
	defer sb.Close()
	require.NoError(t, sb.WriteFile(t.Context(), "a", []byte("text"), 0o644))
	var scanned strings.Builder
	request := driver.ScanRequest{Dir: driver.Path{Name: sb.Workspace()}, Read: []string{"a"}}
	require.NoError(t, sb.Driver().Scan(t.Context(), request, func(_ tree.Entry, content io.Reader) error {
		_, err := io.Copy(&scanned, content)
		return err
	}))
	assert.Equal(t, "text", scanned.String())
}

func TestEveryCallReplays(t *testing.T) {
	file, text := record(t, func(p *sandbox.Provider) {
		scan(t, p)
		tour(t, p, "canary-4711")
	})
	assert.NotContains(t, text, "canary")
	for prefix, methods := range map[string]reflect.Type{"": reflect.TypeFor[driver.Sandbox](), `Provider\.`: reflect.TypeFor[driver.Provider]()} {
		for m := range methods.Methods() {
			if m.Name != "Info" && m.Name != "Dial" && m.Name != "Listen" {
				assert.True(t, regexp.MustCompile(`\ncall `+prefix+m.Name+`\b`).MatchString(text), "no test records %s", m.Name)
			}
		}
	}
	play(t, file, func(p *sandbox.Provider) {
		scan(t, p)
		tour(t, p, "a-longer-value-than-before")
	})
}

// The shell's state holds secrets in its own quoting, and cut into pieces.
func TestTheShellKeepsItsStateAndNoSecret(t *testing.T) {
	run := func(token, key string) func(*sandbox.Provider) {
		return func(p *sandbox.Provider) {
			sb, err := p.Create(t.Context(), sandbox.Spec{Env: map[string]string{"TOKEN": token}})
			require.NoError(t, err)
			sh := shell.New(sb)
			require.NoError(t, sh.Setenv("KEY", key))
			for _, step := range [][2]string{
				{`for i in $(seq 200); do export COPY$i="$TOKEN"; done; cd /tmp`, ""},
				{`echo "$KEY"`, key + "\n"},
				{"cd /usr # " + key, ""},
				{`echo "$COPY9 $PWD"`, token + " /usr\n"},
			} {
				res, err := sh.Run(t.Context(), sandbox.Cmd{Script: step[0]})
				require.NoError(t, err)
				require.NoError(t, res.Unsaved)
				assert.Equal(t, step[1], string(res.Stdout))
				assert.Empty(t, string(res.Stderr))
			}
			assert.Equal(t, "/usr", sh.Dir())
		}
	}
	for _, token := range []string{`QQQQ$QQQ"QQQ'QQQ\QQQQ`, "QQQQéQQ'Q\tQQ\nQQQQ"} {
		file, text := record(t, run(token, "JJJJ-JJJJ"))
		assert.Empty(t, regexp.MustCompile(".{0,40}(QQ|JJ).{0,40}").FindString(text))
		play(t, file, run(`an"other$one`, "other-key"))
	}
}

func TestAPieceOfAMountedSecretInTheShell(t *testing.T) {
	run := func(token, password string) func(*sandbox.Provider) {
		return func(p *sandbox.Provider) {
			sb, err := p.Create(t.Context(), sandbox.Spec{Mounts: []sandbox.Mount{
				{Kind: sandbox.MountSecret, Target: "/run/token", Data: []byte(token + "\n")},
				{Kind: sandbox.MountSecret, Target: "/run/env", Data: []byte("A=1\nexport PASSWORD='" + password + "'\n")},
			}})
			require.NoError(t, err)
			sh := shell.New(sb)
			_, err = sh.Run(t.Context(), sandbox.Cmd{Script: `TOKEN=$(cat /run/token); . /run/env; alias a="$TOKEN"; eval "f() { : '$PASSWORD'; }"`})
			require.NoError(t, err)
			res, err := sh.Run(t.Context(), sandbox.Cmd{Script: `echo "$TOKEN $PASSWORD"; dash -c 'x=$(cat /run/token); set' | grep ^x= >&2`})
			require.NoError(t, err)
			assert.Equal(t, token+" "+password+"\n", string(res.Stdout))
		}
	}
	file, text := record(t, run(`QQQQ$QQ'QQ\QQ`, `JJJJ$JJ\JJéJJ`))
	assert.Empty(t, regexp.MustCompile(".{0,40}(QQ|JJ).{0,40}").FindString(text))
	play(t, file, run(`an$other'one`, `other$password`))
}

func TestACutEndsARealCommandAndReplays(t *testing.T) {
	run := func(p *sandbox.Provider) {
		ctx := t.Context()
		sb, err := p.Create(ctx, sandbox.Spec{})
		require.NoError(t, err)
		res, err := sb.Run(ctx, sandbox.Cmd{Script: "yes"})
		require.ErrorIs(t, err, sandbox.ErrLost)
		assert.Equal(t, "y\ny\ny", string(res.Stdout))
		running, err := sb.Processes(ctx)
		require.NoError(t, err)
		assert.Empty(t, running)

		require.NoError(t, sb.WriteFile(ctx, "f", []byte("old"), 0))
		assert.ErrorIs(t, sb.WriteFile(ctx, "f", []byte(strings.Repeat("new", 100_000)), 0), sandbox.ErrLost)
		data, err := sb.ReadFile(ctx, "f")
		require.NoError(t, err)
		assert.Equal(t, "old", string(data))
	}
	file, _ := record(t, run,
		fault.Fault{Kind: fault.CutDuring, Calls: []string{"Run"}, After: 5},
		fault.Fault{Kind: fault.CutDuring, Calls: []string{"WriteFile"}, Skip: 1, After: 100_000})
	play(t, file, run)
}

func TestTheToolsReplay(t *testing.T) {
	var transcripts [][]string
	run := func(p *sandbox.Provider) {
		sb, err := p.Create(t.Context(), sandbox.Spec{})
		require.NoError(t, err)
		box, err := tools.New(sb, tools.Options{})
		require.NoError(t, err)
		var transcript []string
		for _, c := range [][2]string{
			{"write", `{"path": "a/b.txt", "content": "one\n"}`},
			{"path_add", `{"entry": "/workspace/a"}`},
			{"bash", `{"command": "cd a; echo $PATH; seq 30000"}`},
			{"bash", `{"command": "echo started", "background": true}`},
			{"path_remove", `{"entry": "/workspace/a"}`},
			{"bash", `{"command": "echo $PATH"}`},
			{"edit", `{"path": "/workspace/a/b.txt", "old": "one", "new": "two"}`},
			{"grep", `{"pattern": "two"}`},
			{"list", `{}`},
		} {
			res := box.Call(t.Context(), c[0], []byte(c[1]))
			require.False(t, res.IsError, res.Text())
			transcript = append(transcript, regexp.MustCompile(`[A-Z2-7]{26}`).ReplaceAllString(res.Text(), "RANDOM"))
		}
		require.NoError(t, box.Close())
		transcripts = append(transcripts, transcript)
	}
	file, _ := record(t, run)
	play(t, file, run)
	assert.Equal(t, transcripts[0], transcripts[1])
}
