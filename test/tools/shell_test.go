//go:build linux

package tools_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/shell"
)

func eachShell(t *testing.T, test func(t *testing.T, name string, sb *sandbox.Sandbox)) {
	t.Parallel()
	for _, name := range []string{"bash", "dash", "busybox"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, name, withShell(t, name))
		})
	}
}

func run(t *testing.T, sh *shell.Shell, script string) shell.Result {
	t.Helper()
	res, err := sh.Run(t.Context(), sandbox.Cmd{Script: script, Timeout: time.Minute})
	require.NoError(t, err, script)
	return res
}

// out runs a command that must succeed in silence and save its state.
func out(t *testing.T, sh *shell.Shell, script string) string {
	t.Helper()
	res := run(t, sh, script)
	require.Empty(t, string(res.Stderr), script)
	require.Zero(t, res.ExitCode, script)
	require.NoError(t, res.Unsaved, script)
	return string(res.Stdout)
}

func TestStateCarries(t *testing.T) {
	eachShell(t, func(t *testing.T, name string, sb *sandbox.Sandbox) {
		cases := [][3]string{
			{`mkdir -p "a b/it's" && cd "a b/it's"`, `pwd; cd - >/dev/null; pwd`, "/workspace/a b/it's\n/workspace\n"},
			{`export A=1; B=2`, `echo $A $B; sh -c 'echo $A-$B'`, "1 2\n1-\n"},
			{`unset GIVEN`, `echo ${GIVEN-none}`, "none\n"},
			{`GIVEN=mine`, `sh -c 'echo $GIVEN'`, "mine\n"},
			{`{ export LC_ALL=xx_YY; } 2>/dev/null`, `echo $LC_ALL`, "xx_YY\n"},
			{`E=`, `echo "${E-none}"`, "\n"},
			{`readonly R=1`, `R=$((R+1)); echo $R`, "2\n"},
			{`alias hi='echo "it'\''s"'`, `hi there`, "it's there\n"},
			{`umask 027`, `umask`, "0027\n"},
			{`set -f`, `echo /b*`, "/b*\n"},
			{`set -a`, `N=1; sh -c 'echo $N'`, "1\n"},
			{`set -eu`, `false; echo on $NOTHING`, "on\n"},
			{`PATH=/nowhere; IFS=a_`, `echo "$PATH $IFS"`, "/nowhere a_\n"},
			{`unset PATH IFS`, `echo "${PATH-none}"`, "none\n"},
			{`alias printf=false set=false unset=false cd=false; K=1`, `echo $K`, "1\n"},
			{`printf() { :; }; pwd() { :; }; set_() { :; }; read() { :; }; K=2`, `echo $K`, "2\n"},
		}
		if name == "bash" {
			cases = append(cases, [][3]string{
				{`a=(1 "2 3"); a[7]=$'x\ny'; declare -A m=(["k ]"]=v) e`, `e[z]=1; echo "${!a[@]} ${a[1]} ${m["k ]"]} ${!e[@]}"`, "0 1 7 2 3 v z\n"},
				{"f() { cat <<E\n$1\n\n}\nE\n}; export -f f", `f a; bash -c 'f b'`, "a\n\n}\nb\n\n}\n"},
				{`f() { exec echo "$1"; }; export -f f`, `bash -c 'f b'; f a`, "b\na\n"},
				{"shopt -s extglob\nf() { case $1 in +(a)) echo y;; esac; }\nshopt -u extglob", `shopt -q extglob || echo off; shopt -s extglob; f aa`, "off\ny\n"},
				{`set -o pipefail; shopt -s nullglob`, `false | true; echo $? none*`, "1\n"},
				{`declare -i n=1; declare -n ref=n`, `ref+=2; echo $n`, "3\n"},
				{`export -n GIVEN`, `sh -c 'echo ${GIVEN-none}'; echo $GIVEN`, "none\nby the spec\n"},
				{`pushd /usr >/dev/null; pushd /tmp >/dev/null`, `dirs -l`, "/tmp /usr /workspace\n"},
				{`declare() { :; }; cd() { :; }; unset() { :; }; alias() { :; }; shopt() { :; }; set() { :; }; local() { :; }; K=3`, `echo $K`, "3\n"},
			}...)
		}
		for _, c := range cases {
			sh := shell.New(sb)
			out(t, sh, c[0])
			out(t, sh, ":")
			assert.Equal(t, c[2], out(t, sh, c[1]), c[0])
		}
	})
}

// The shell saves less after a command that it can read through, which eval prevents.
func TestSavingAPartOfTheStateLosesNothing(t *testing.T) {
	eachShell(t, func(t *testing.T, name string, sb *sandbox.Sandbox) {
		cases := [][2]string{
			{`:`, `cd /usr && ls -d bin; A=1; export B="$A 2" GIVEN=mine; false`},
			{`cd /usr; cd /tmp`, `cd -`},
			{`cd /usr`, `cd /workspace`},
			{`:`, `cd missing && A=1`},
			{`mkdir -p /tmp/d/e; cd /tmp/d/e`, `rm -r /tmp/d; A=1`},
			{`mkdir -p "/tmp/it's` + "\n" + `"`, `cd /tmp/it*`},
			{`A=old; unset GIVEN`, `A=1 B=2 GIVEN=3 true; false && GIVEN=4`},
			{`A=old`, `A=new | cat; B=new &`},
			{`:`, "A='\"\\$`' B='\n\t\x1b\x1e' C='é\xff' D="},
			{`set -af; IFS=A; umask 027; alias hi=ls`, `A=* B=$IFS`},
			{`:`, `A=1; ls ;; B=2`},
			{`cd() { A=cd; }`, `cd /usr`},
			{`:`, `export A=1 >|/tmp/f B=2`},
		}
		if name == "bash" {
			cases = append(cases, [][2]string{
				{`A=(1 2); declare -A B=([k]=v); declare -u C; declare -x D`, `A+=x B=y C=z D=w`},
				{`declare -n A=B`, `A=1`},
				{`declare -i A`, `A=B=2`},
				{`declare -n A='C[B=2]'`, `echo $A`},
				{`shopt -s nocasematch`, `GIVEN='BY THE SPEC'`},
				{`shopt -s lastpipe; pushd /usr >/dev/null`, `true | cd /tmp`},
				{`:`, `GLOBIGNORE=x`},
				{`alias -- -='cd /usr'`, `-`},
				{`alias builtin=false`, `A='$'`},
				{`set -P; rm -rf /tmp/q; mkdir /tmp/p`, `cd /tmp/p; mv /tmp/p /tmp/q`},
				{`command_not_found_handle() { exec echo "no $1"; }`, `A=1; nosuch`},
			}...)
		}
		const show = `pwd; umask; alias hi; echo $- $BASHOPTS; dirs; set | grep -aE '^([A-D]|GIVEN|OLDPWD)='; export -p; printf %s "$B"`
		for _, c := range cases {
			var got [2][]any
			for i, prefix := range []string{"", "eval; "} {
				sh := shell.New(sb)
				out(t, sh, c[0])
				res := run(t, sh, prefix+c[1])
				require.NoError(t, res.Unsaved, c[1])
				got[i] = []any{res.ExitCode, string(res.Stdout), res.Dir, res.DirGone, string(run(t, sh, show).Stdout)}
			}
			assert.Equal(t, got[1], got[0], c[1])
		}
	})
}

func TestWhatBashEnvDeclaresIsRespected(t *testing.T) {
	t.Parallel()
	sb := create(t, sandbox.Spec{Env: map[string]string{"BASH_ENV": "/tmp/rc"}})
	require.NoError(t, sb.WriteFile(t.Context(), "/tmp/rc", []byte("B=0; declare -i A=0"), 0))
	sh := shell.New(sb)
	out(t, sh, ":")
	out(t, sh, "A=B=2")
	assert.Equal(t, "2\n", out(t, sh, "echo $B"))
}

func TestACallKeepsWhatAnotherChangedMeanwhile(t *testing.T) {
	t.Parallel()
	sb := withShell(t, "bash")
	for _, script := range []string{"echo; cat; X=1", "echo; cat; false && A=1 B=1 C=1", "echo; read x"} {
		sh := shell.New(sb)
		out(t, sh, ":")
		out(t, sh, "cd /tmp; A='a b'; export B='\"$' C='\né'")
		stdin, release := io.Pipe()
		started, stdout := io.Pipe()
		var wg sync.WaitGroup
		wg.Go(func() {
			res, err := sh.Run(t.Context(), sandbox.Cmd{Script: script, Stdin: stdin, Stdout: stdout})
			assert.NoError(t, errors.Join(err, res.Unsaved, stdout.Close()))
		})
		_, err := started.Read(make([]byte, 1))
		require.NoError(t, err)
		out(t, sh, "cd /usr; A=1 B=2 C=3")
		require.NoError(t, release.Close())
		wg.Wait()
		assert.Equal(t, "/usr /tmp 123\n", out(t, sh, "echo $PWD $OLDPWD $A$B$C"), script)
	}
}

func TestStateSurvivesEveryWayOut(t *testing.T) {
	eachShell(t, func(t *testing.T, name string, sb *sandbox.Sandbox) {
		endings := []string{
			`exit 3`, `false; exit`, `set -e; false; echo not`, `set -e; false && :`, `exec sh -c 'echo x; exit 4'`, `f() { exit 5; }; f`,
			`trap 'echo bye $?; echo err >&2' EXIT; false`, `trap 'echo bye $?' EXIT; exit 6`, `trap - EXIT`, `trap 'exit 7' EXIT`, `trap 'true; exit' EXIT; false`,
			`exec >/dev/null 2>&1; echo hidden`, `exec 2>&-`, `exec 9>lock 3>log; echo x >&3; cat log`, `(X=sub; exit 8)`, `(X=sub; exec true)`,
			`printf 'a\036\377\000b\036' >&2; printf '\036'`, `echo a \`, `# nothing`, `ulimit -f 0`, `echo $# "$@"`,
		}
		if name == "bash" {
			endings = append(endings, `set -e; trap 'echo bye' EXIT; false; echo not`, `set -o posix`, `exit 1 2>&1`)
		}
		for i, ending := range endings {
			sh, script := shell.New(sb), fmt.Sprintf("X=%d; %s", i, ending)
			want, err := sb.Run(t.Context(), sandbox.Cmd{Script: script})
			require.NoError(t, err)
			got := run(t, sh, script)
			assert.NoError(t, got.Unsaved, script)
			assert.Equal(t, []any{want.ExitCode, string(want.Stdout), string(want.Stderr)}, []any{got.ExitCode, string(got.Stdout), string(got.Stderr)}, script)
			assert.Equal(t, fmt.Sprintln(i), out(t, sh, "echo $X"), script)
		}
		res := run(t, shell.New(sb), "set -x; true")
		assert.NoError(t, res.Unsaved)
		assert.Regexp(t, `^\++ true\n$`, string(res.Stderr))
	})
}

func TestNothingWedgesTheShell(t *testing.T) {
	eachShell(t, func(t *testing.T, name string, sb *sandbox.Sandbox) {
		sh := shell.New(sb)
		out(t, sh, "cd /tmp; X=kept")
		intact := func() { assert.Equal(t, "kept /tmp\n", out(t, sh, "echo $X $PWD")) }

		res, err := sh.Run(t.Context(), sandbox.Cmd{Script: "cd /; X=lost; sleep 600", Timeout: 200 * time.Millisecond})
		require.ErrorIs(t, err, sandbox.ErrTimeout)
		assert.ErrorIs(t, res.Unsaved, sandbox.ErrTimeout)
		assert.NotContains(t, string(res.Stderr), "\x1e")
		intact()

		res = run(t, sh, "\n\necho \"open")
		assert.Equal(t, 2, res.ExitCode)
		assert.Regexp(t, `(?i)unexpected EOF|unterminated`, string(res.Stderr))
		if intact(); name == "bash" {
			assert.Contains(t, string(res.Stderr), "line 3:")
			assert.Equal(t, "bash: line 2: nosuch: command not found\n", string(run(t, sh, ":\nnosuch").Stderr))
		}

		for script, why := range map[string]string{
			"X=lost; kill -KILL $$":                      "without saving",
			"X=$(head -c 600000 /dev/zero | tr '\\0' a)": "512 KiB",
			"export X=\"$(seq 40000)\"":                  "no program could start",
			"X=$(seq 200000)":                            "512 KiB",
		} {
			assert.ErrorContains(t, run(t, sh, script).Unsaved, why, script)
			intact()
		}
		for _, script := range []string{"cat", "read x", "set -n", "exec 7>mine", "builtin() { :; }", "eval() { :; }", "-x", "FUNCNEST=1", "command() { :; }"} {
			run(t, sh, script)
			intact()
		}
		assert.Empty(t, out(t, sh, "cat mine"))
	})
}

func TestADirectoryThatIsGone(t *testing.T) {
	eachShell(t, func(t *testing.T, _ string, sb *sandbox.Sandbox) {
		sh := shell.New(sb)
		assert.Equal(t, "/workspace/gone", run(t, sh, "mkdir gone && cd gone").Dir)
		assert.True(t, run(t, sh, `rmdir "$PWD"`).DirGone)
		res := run(t, sh, "pwd")
		assert.Equal(t, []string{"/workspace\n", "/workspace/gone", "/workspace"}, []string{string(res.Stdout), res.LostDir, res.Dir})
		assert.Empty(t, run(t, sh, "pwd").LostDir)
	})
}

func TestAnyValueCarries(t *testing.T) {
	eachShell(t, func(t *testing.T, _ string, sb *sandbox.Sandbox) {
		piece := rapid.SampledFrom([]string{"'", `"`, `\`, "\n", "$", "$'", "`", "é", "\xff", "\x1b", "\x1e", "\t", " ", "=", "!", "a", "\nexport Y=1", "\nunset HOME\n"})
		for seed := range 25 {
			value := strings.Join(rapid.SliceOfN(piece, 0, 12).Example(seed), "") + "."
			sh := shell.New(sb)
			res, err := sh.Run(t.Context(), sandbox.Cmd{Script: `V=$(cat); export W="$V"`, Stdin: strings.NewReader(value)})
			require.NoError(t, err)
			require.NoError(t, res.Unsaved)
			require.NoError(t, sh.Setenv("Z", value))
			out(t, sh, ":")
			assert.Equal(t, value+value+value, out(t, sh, `printf %s "$V$W$Z$Y"`))
		}
		sh := shell.New(sb)
		out(t, sh, "BIG=$(seq 40000)")
		assert.Equal(t, "40000\n", out(t, sh, `echo "$BIG" | wc -l`))
	})
}

func TestABackgroundWriterDoesNotDisturbTheState(t *testing.T) {
	eachShell(t, func(t *testing.T, _ string, sb *sandbox.Sandbox) {
		sh := shell.New(sb)
		for i := range 5 {
			res := run(t, sh, fmt.Sprintf(`V=$(seq %d); (i=0; while [ $i -lt 5000 ]; do printf t >&2; i=$((i+1)); done) &`, 2000+i))
			require.NoError(t, res.Unsaved)
			assert.Empty(t, strings.Trim(string(res.Stderr), "t"))
			assert.Equal(t, "same\n", out(t, sh, fmt.Sprintf(`[ "$V" = "$(seq %d)" ] && echo same`, 2000+i)))
		}
	})
}

func TestForksAndOverlappingCalls(t *testing.T) {
	t.Parallel()
	sh := shell.New(withShell(t, "bash"))
	out(t, sh, "X=1; f() { echo f; }")
	fork := sh.Fork()
	out(t, fork, "X=2; cd /tmp; unset -f f")
	assert.Equal(t, "1 /workspace\nf\n", out(t, sh, "echo $X $PWD; f"))

	var wg sync.WaitGroup
	for i := range 10 {
		wg.Go(func() {
			_, err := sh.Run(t.Context(), sandbox.Cmd{Script: fmt.Sprintf("V%d=%d", i, i)})
			assert.NoError(t, err)
		})
	}
	wg.Wait()
	assert.Equal(t, "0123456789\n", out(t, sh, "echo $V0$V1$V2$V3$V4$V5$V6$V7$V8$V9"))

	out(t, fork, "GIVEN=mine")
	out(t, fork, "GIVEN='by the spec'")
	fork.Move(create(t, sandbox.Spec{Env: map[string]string{"GIVEN": "anew"}}))
	assert.Equal(t, "2 /tmp anew\n", out(t, fork, "echo $X $PWD $GIVEN"))
	fork.Move(withShell(t, "dash"))
	assert.Equal(t, "/tmp\n", out(t, fork, "pwd"))
	fork.Reset()
	assert.Equal(t, "/workspace\n", out(t, fork, "echo $X $PWD"))
}

func TestWhatACmdSetsHoldsForItAlone(t *testing.T) {
	eachShell(t, func(t *testing.T, _ string, sb *sandbox.Sandbox) {
		sh := shell.New(sb)
		out(t, sh, "cd /usr; A=state; B=state")
		var both bytes.Buffer
		_, err := sh.Run(t.Context(), sandbox.Cmd{
			Script: "echo $PWD; echo $A ${B-none} >&2; echo $C; D=new; cd /", Dir: "/tmp",
			Env: map[string]string{"A": "cmd", "C": "cmd"}, Unset: []string{"B"}, Stdout: &both, Stderr: &both,
		})
		require.NoError(t, err)
		assert.Equal(t, "/tmp\ncmd none\ncmd\n", both.String())
		assert.Equal(t, "/usr state state new\n", out(t, sh, "echo $PWD $A $B $C $D"))

		res, err := sh.Run(t.Context(), sandbox.Cmd{Script: "printf 0123456789 >&2", MaxOutput: 4})
		require.NoError(t, err)
		assert.Equal(t, []any{"0189", int64(6)}, []any{string(res.Stderr), res.StderrDropped})
		_, err = sh.Run(t.Context(), sandbox.Cmd{Script: ":", Dir: "missing"})
		assert.ErrorIs(t, err, fs.ErrNotExist)
	})
}

// spy keeps what goes to a sandbox's commands, and what they write to stderr.
type spy struct {
	driver.Sandbox
	sent []sandbox.Cmd
	back bytes.Buffer
}

func (s *spy) Run(ctx context.Context, cmd sandbox.Cmd) (sandbox.Exit, error) {
	s.sent = append(s.sent, sandbox.Cmd{Script: cmd.Script, Env: cmd.Env})
	cmd.Stderr = io.MultiWriter(cmd.Stderr, &s.back)
	return s.Sandbox.Run(ctx, cmd)
}

type spying struct {
	driver.Provider
	spy *spy
}

func (s spying) Open(context.Context, string, []sandbox.Mount) (driver.Sandbox, error) {
	return s.spy, nil
}

func TestWhatTravelsIsDeterministicAndDiscreet(t *testing.T) {
	eachShell(t, func(t *testing.T, _ string, sb *sandbox.Sandbox) {
		var spies [2]*spy
		for i := range spies {
			spies[i] = &spy{Sandbox: sb.Driver()}
			seen, err := sandbox.NewProvider(spying{spy: spies[i]}).Open(t.Context(), sb.Name())
			require.NoError(t, err)
			sh := shell.New(seen)
			out(t, sh, "cd /tmp; export A=$(echo hidden | tr h H); B=2; : $RANDOM; true &")
			out(t, sh, "cd /usr; CANARY=x true; false && CANARY=y; export CANARY=$CANARY")
			assert.NotContains(t, out(t, sh, "cat /proc/$$/cmdline"), "Hidden")
			assert.NotContains(t, out(t, sh, "env"), "__sandseam")
			assert.NotContains(t, spies[i].back.String(), "never-sent-back")
		}
		assert.Equal(t, spies[0].sent, spies[1].sent)
	})
}
