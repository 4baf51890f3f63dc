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

func TestWhatCannotChangeTheShell(t *testing.T) {
	for _, script := range []string{"go test ./... 2>&1 | tail -5", "ls; pwd && true\n./a.sh &", `grep -r '$x; cd' "a b" *.go >out`, "make A=1"} {
		assert.True(t, saved.inert(sandbox.Cmd{Script: script}), script)
		assert.False(t, state{}.inert(sandbox.Cmd{Script: script}), "before a first save")
		assert.False(t, saved.inert(sandbox.Cmd{Script: script, Env: map[string]string{"BASH_ENV": "f"}}))
	}
	for _, script := range []string{
		"cd x", "ls; cd x", "ls&&cd x", "ls\ncd x", "ls & cd x", "A=1", "ls ${A:=1}", `ls "$((A=1))"`, "2>f cd x", ">f cd x", `'cd' x`, `c"d" x`, `c\d x`,
		"f() { ls; }", "f () { ls; }", "ls {fd}>f", "ls # '\ncd x # '", `ls \'; cd x; ls \'`, "cat <<'\n\n'", "up", "conda activate", "nvm use", ". f", "ls 'open",
	} {
		assert.False(t, saved.inert(sandbox.Cmd{Script: script}), script)
	}
}

func TestEveryWordOfBashIsKnown(t *testing.T) {
	if _, err := exec.LookPath("bash"); err != nil {
		t.Skip("this test needs bash")
	}
	words, err := exec.CommandContext(t.Context(), "bash", "-c", "compgen -b -k").Output()
	require.NoError(t, err)
	require.Contains(t, string(words), "export")
	for word := range strings.FieldsSeq(string(words)) {
		assert.Equal(t, among(" echo false pwd true ", word), saved.inert(sandbox.Cmd{Script: word + " x"}), word)
	}
}
