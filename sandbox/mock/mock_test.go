package mock_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/mock"
)

func run(t *testing.T, sb *sandbox.Sandbox, script string) sandbox.Result {
	t.Helper()
	res, err := sb.Run(t.Context(), sandbox.Cmd{Script: script})
	require.NoError(t, err)
	return res
}

func TestMatchedRepliesComeBeforeQueuedOnes(t *testing.T) {
	m := mock.New(t)
	m.Queue().Stdout("first")
	m.Queue().Stdout("second")
	m.On("make").Stdout("broken")
	m.On("make").Stdout("fixed")
	m.OnPrefix("git ").Always().Stdout("git")
	m.OnRegexp(`^rm -\w+`).Times(2).Stdout("rm")
	m.OnFunc(func(cmd sandbox.Cmd) bool { return cmd.Script == "id" }).Stdout("func")
	m.On("never").Optional()
	sb := m.Sandbox()

	lines := []string{"git log", "make", "x", "rm -r a", "make", "id", "git diff", "rm -f b", "make"}
	var got []string
	for _, line := range lines {
		got = append(got, string(run(t, sb, line).Stdout))
	}
	assert.Equal(t, []string{"git", "broken", "first", "rm", "fixed", "func", "git", "rm", "second"}, got)
	assert.Equal(t, lines, m.Commands())
}

func TestEndings(t *testing.T) {
	m := mock.New(t)
	m.Queue().Exit(3).Stderr("no")
	m.Queue().Signal(sandbox.SIGINT)
	m.Queue().OutOfMemory()
	m.Queue().Stdout("half").Fail(sandbox.ErrLost).Stdout("never")
	sb := m.Sandbox()

	res := run(t, sb, "a")
	assert.Equal(t, 3, res.ExitCode)
	assert.Equal(t, "no", string(res.Stderr))
	res = run(t, sb, "b")
	assert.Equal(t, sandbox.Exit{ExitCode: 130, Signal: sandbox.SIGINT, Duration: res.Duration}, res.Exit)
	res = run(t, sb, "c")
	assert.Equal(t, sandbox.Exit{ExitCode: 137, Signal: sandbox.SIGKILL, OutOfMemory: true, Duration: res.Duration}, res.Exit)
	res, err := sb.Run(t.Context(), sandbox.Cmd{Args: []string{"d"}})
	require.ErrorIs(t, err, sandbox.ErrLost)
	assert.Equal(t, -1, res.ExitCode)
	assert.Equal(t, "half", string(res.Stdout))
}

func TestRepliesReadStdinAndTouchFiles(t *testing.T) {
	m := mock.New(t)
	m.Seed("src/in.txt", "seeded")
	m.On("build it").ReadStdin().WriteFile("out/a", "built").Do(func(ctx context.Context, c *mock.Command) error {
		return c.Sandbox.ReadTo(ctx, c.Dir+"/in.txt", c.Stdout)
	})
	sb := m.Sandbox()

	res, err := sb.Run(t.Context(), sandbox.Cmd{Args: []string{"build", "it"}, Dir: "src", Stdin: strings.NewReader("input")})
	require.NoError(t, err)
	assert.Equal(t, "seeded", string(res.Stdout))
	require.NoError(t, sb.Rename(t.Context(), "out/a", "b"))
	require.NoError(t, sb.Close())

	assert.Equal(t, "[create run build it rename out/a b close]", fmt.Sprint(m.Calls()))
	assert.Equal(t, "input", string(m.Calls(mock.OpRun)[0].Stdin))
	assert.Equal(t, map[string]string{"src/in.txt": "seeded", "b": "built"}, m.Files(sb.Name()))
}

func TestMissingDirectoryUsesNoReply(t *testing.T) {
	_, err := mock.New(t).Sandbox().Run(t.Context(), sandbox.Cmd{Script: "ls", Dir: "gone"})
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.ErrorContains(t, err, "gone")
}

func TestHeldCommandStreams(t *testing.T) {
	m := mock.New(t)
	hold := mock.NewHold()
	m.Queue().Stdout("before ").Wait(hold).Stdout("after")
	var out strings.Builder
	p, err := m.Sandbox().Start(t.Context(), sandbox.Cmd{Script: "x", Stdout: &out})
	require.NoError(t, err)

	<-hold.Reached()
	assert.Equal(t, "before ", out.String())
	hold.Release()
	_, err = p.Wait(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "before after", out.String())
}

func TestWhatEndsAHangingCommand(t *testing.T) {
	type parts struct {
		m      *mock.Mock
		sb     *sandbox.Sandbox
		p      *sandbox.Process
		cancel func()
	}
	for name, tc := range map[string]struct {
		end  func(parts) error
		err  error
		code int
	}{
		"timeout": {func(parts) error { return nil }, sandbox.ErrTimeout, 143},
		"cancel":  {func(p parts) error { p.cancel(); return nil }, context.Canceled, 143},
		"close":   {func(p parts) error { return p.sb.Close() }, fs.ErrClosed, 143},
		"stop":    {func(p parts) error { p.m.Stop(p.sb.Name()); return nil }, sandbox.ErrLost, -1},
		"kill":    {func(p parts) error { return p.p.Kill(context.Background()) }, nil, 143},
		"signal":  {func(p parts) error { return p.p.Signal(context.Background(), sandbox.SIGHUP) }, nil, 129},
	} {
		for how, block := range map[string]func(*mock.Reply) *mock.Reply{"hang": (*mock.Reply).Hang, "stdin": (*mock.Reply).ReadStdin} {
			t.Run(name+"/"+how, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					m := mock.New(t)
					block(m.Queue().Stdout("so far"))
					sb := m.Sandbox()
					stdin, _ := io.Pipe()
					defer stdin.Close()
					ctx, cancel := context.WithCancelCause(t.Context())
					defer cancel(nil)
					p, err := sb.Start(ctx, sandbox.Cmd{Script: "x", Timeout: time.Hour, Stdin: stdin})
					require.NoError(t, err)
					synctest.Wait()

					require.NoError(t, tc.end(parts{m, sb, p, func() { cancel(errors.New("own cause")) }}))
					res, err := p.Wait(t.Context())
					require.ErrorIs(t, err, tc.err)
					assert.Equal(t, tc.code, res.ExitCode)
					assert.Equal(t, "so far", string(res.Stdout))
				})
			})
		}
	}
}

func TestHoldNextAndFailNext(t *testing.T) {
	m := mock.New(t)
	sb := m.Sandbox()
	m.FailNext(mock.OpWrite, sandbox.ErrNoCapacity)
	require.ErrorIs(t, sb.WriteFile(t.Context(), "a", nil, 0), sandbox.ErrNoCapacity)

	hold, done := m.HoldNext(mock.OpWrite), make(chan error)
	go func() { done <- sb.WriteFile(t.Context(), "b", []byte("x"), 0) }()
	<-hold.Reached()
	assert.Empty(t, m.Files(sb.Name()))
	hold.Release()
	require.NoError(t, <-done)
	assert.Equal(t, map[string]string{"b": "x"}, m.Files(sb.Name()))

	hold = m.HoldNext(mock.OpCreate)
	ctx, cancel := context.WithCancel(t.Context())
	go func() { <-hold.Reached(); cancel() }()
	_, err := m.Provider().Create(ctx, sandbox.Spec{})
	require.ErrorIs(t, err, context.Canceled)
}

func TestPruneTakesOnlyStoppedTemporarySandboxes(t *testing.T) {
	m := mock.New(t)
	p := m.Provider()
	for _, spec := range []sandbox.Spec{{Name: "dead"}, {Name: "kept", Keep: true}, {Name: "live"}} {
		_, err := p.Create(t.Context(), spec)
		require.NoError(t, err)
	}
	m.Stop("dead")
	m.Stop("kept")
	report, err := p.Prune(t.Context())
	require.NoError(t, err)
	require.Len(t, report.Removed, 1)
	assert.Equal(t, "dead", report.Removed[0].Name)
	assert.Len(t, report.Kept, 2)
}

// spy is a test that is expected to fail.
type spy struct {
	failures []string
	cleanup  func()
}

func (*spy) Helper()             {}
func (s *spy) Cleanup(fn func()) { s.cleanup = fn }
func (s *spy) Errorf(format string, args ...any) {
	s.failures = append(s.failures, fmt.Sprintf(format, args...))
}

func TestMisuseFailsTheTest(t *testing.T) {
	s := &spy{}
	m := mock.New(s)
	m.On("once")
	m.On("twice").Times(2)
	m.FailNext(mock.OpChmod, io.EOF)
	sb := m.Sandbox()
	run(t, sb, "once")
	run(t, sb, "twice")
	_, err := sb.Run(t.Context(), sandbox.Cmd{Script: "once"})
	require.ErrorContains(t, err, `no reply to "once"`)
	s.cleanup()

	require.Len(t, s.failures, 3)
	assert.Regexp(t, `unexpected command "once"\s+used up: "once" \(mock_test.go:\d+\).*\s+waiting: "twice"`, s.failures[0])
	assert.Regexp(t, `"twice", added at mock_test.go:\d+, was used 1 of 2 times`, s.failures[1])
	assert.Regexp(t, `chmod call awaited at mock_test.go:\d+ never came`, s.failures[2])
}
