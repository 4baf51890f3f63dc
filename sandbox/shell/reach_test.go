package shell

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
)

var saved = state{
	{kind: kindUmask}:     {text: "umask 022"},
	{kindAlias, "up"}:     {text: `\alias up='cd ..'`},
	{kind: kindFunctions}: {text: "conda () \n{ \n    :\n}\nnvm () \n{ \n    :\n}"},
}

func TestWhatACommandCanChange(t *testing.T) {
	for script, names := range map[string]string{
		"go test ./... 2>&1 | tail -5": "", "ls; pwd && true\n./a.sh &": "", `grep -r '$x; cd' "a b" *.go >out`: "", "make A=1": "",
		`echo $A "${B}x $? \"; cd" a\;cd`: "",
		"cd x":                            "OLDPWD", "ls; cd x": "OLDPWD", "ls&&cd x": "OLDPWD", "ls\ncd x": "OLDPWD", "ls & cd x": "OLDPWD",
		`ls \'; cd x; ls \'`: "OLDPWD", `ls "\\"; cd x; ls "\\"`: "OLDPWD", `ls "'"; cd x; ls "'"`: "OLDPWD",
		"A=1": "A", "B=1 A+='a b' B=2 make C=1": "A B", "A=1 cd x": "A OLDPWD", `export B="$B:x" A=1; ls C=1`: "A B",
	} {
		got := saved.reachOf(sandbox.Cmd{Script: script})
		assert.False(t, got.all, script)
		assert.Equal(t, names, strings.Join(got.names, " "), script)
		assert.True(t, state{}.reachOf(sandbox.Cmd{Script: script}).all, "before a first save")
		assert.True(t, saved.reachOf(sandbox.Cmd{Script: script, Env: map[string]string{"BASH_ENV": "f"}}).all)
	}
	for _, script := range []string{
		"ls ${A:=1}", `ls "$((A=1))"`, "ls $[A=1]", "ls ${a[i++]}", "ls ${A", "ls $", `ls $'\''; cd x; ls \'`, "ls `x`", "2>f cd x", ">f cd x", "A=1>f cd x",
		`'cd' x`, `c"d" x`, `c\d x`, "$X", "A=1 $X", "f() { ls; }", "f () { ls; }", "ls {fd}>f", "ls # '\ncd x # '", "cat <<'\n\n'", "cat <\\\n<E",
		"up", "A=1 up", "conda activate", "nvm use", ". f", "ls 'open", `ls "open`, `ls \`,
		"a[1]=2", "a=(1)", "export A", "export -n A=1", "export $X", "export A=1 >f", "unset A", "PWD=/", "RANDOM=A=1", "GLOBIGNORE=x",
	} {
		assert.True(t, saved.reachOf(sandbox.Cmd{Script: script}).all, script)
	}
}

func FuzzScan(f *testing.F) {
	f.Add(`A=1 cd "$B\"" && export C+='x' D=${E}; ls 2>&1`)
	f.Fuzz(func(t *testing.T, script string) {
		for _, name := range saved.reachOf(sandbox.Cmd{Script: script}).names {
			assert.Regexp(t, `^\w+$`, name) // it goes into the shell's code
		}
	})
}

func TestEveryWordOfBashIsKnown(t *testing.T) {
	if _, err := exec.LookPath("bash"); err != nil {
		t.Skip("this test needs bash")
	}
	words, err := exec.CommandContext(t.Context(), "bash", "-c", "compgen -b -k").Output()
	require.NoError(t, err)
	require.Contains(t, string(words), "export")
	for word := range strings.FieldsSeq(string(words)) {
		assert.Equal(t, among(" echo false pwd true ", word), saved.reachOf(sandbox.Cmd{Script: word + " x"}).inert(), word)
	}
}
