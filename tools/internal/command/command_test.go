package command

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func pattern(t require.TestingT, text string) Pattern {
	p, err := ParsePattern(text)
	require.NoError(t, err)
	return p
}

var pushes = map[Match][]string{
	Yes: {
		"git push", "git  push origin", "git -C x push", "/usr/bin/git push", `g"i"'t' pu\sh`, `\git $'push'`, "gi\\\nt push",
		"A=1 git push", "ls; git push", "ls && git push || true", "ls | git push &", "(git push)", "{ git push; }", "! git push",
		"echo $(git push)", "echo \"`git push`\"", "cat <(git push)", "x=$(git push)", "export x=$(git push)", "echo ${x:-$(git push)}",
		"echo ${x:$(git push)}", "echo ${x/a/$(git push)}", "echo ${x[$(git push)]}", "echo $(($(git push)))", "ls >$(git push)", "[[ $(git push) ]]",
		"f() { git push; }", "if true; then :; else git push; fi", "for i in 1; do git push; done", "case x in x) git push;; esac",
		"time git push", "coproc git push", "cat <<E\n$(git push)\nE", "bash <<E\ngit push\nE", "sh -s <<'E'\ngit push $x\nE", "bash <<<'git push'",
		`env -i -u X A="$b" git push`, "command -p git push", "exec -a x git push", "xargs -n1 git push", "xargs -I{} git push {}",
		"sudo -Eu root git push", "sudo --user=root -- git push", "timeout -k 1 5 git push", "nice -n5 nohup git push", "busybox sh -c 'git push'",
		`bash -euo pipefail -c "git push"`, "bash -lc 'cd x && git push'", "eval git push", `eval 'eval "git push"'`, "trap 'git push' EXIT",
		"alias p='git push'", `find . -exec ls {} + -exec git push \;`, "git push\necho \"open",
	},
	Maybe: {
		"$G push", "git $X", `git "$X"`, `git "pu$X"`, "git pu*", "git {push,x}", "{git,push}", "gi? push", "gi[t] push", `$'\x67it' push`, `git "$@"`,
		"echo push | xargs git", "xargs -I% sh -c %", `eval "$X"`, `bash -c "$X"`, "cat x | sh", "sh x.sh", ". ./x", "bash <<E\n$X\nE",
		"env -S 'git push'", "sudo -s", "timeout $T ls", "flock x -c 'git push'", `echo "open`, "alias g=git", "echo ${x@P}", "find . $X",
		"ls @($(git push))", "ls #\r", strings.Repeat("env ", 50) + "ls", strings.Repeat("(", 100_000), strings.Repeat("ls;", maxScript),
	},
	No: {
		"", "# git push", "git status", "git pushy", "echo git push", `echo 'git push; $(git push)'`, "cat <<'E'\n$(git push)\nE", "cat <<E\ngit push\nE",
		"git add src/*.go", `git log "--author=$X"`, `ls $X "$@" *`, "[ -f x ]", "command -v git", "bash -c 'git status'", "bash --version",
		"xargs rm", `find . -name '*.go' -exec wc {} +`, "trap - EXIT", "env", "sudo -u git push", "exec 2>&1",
	},
}

func TestRuns(t *testing.T) {
	for want, scripts := range pushes {
		for _, text := range scripts {
			assert.Equal(t, want, Parse(text).Runs(pattern(t, "git push")), "%.80q", text)
		}
	}
	for _, c := range []struct {
		pattern, script string
		want            Match
	}{
		{"rm -rf", "rm -fr x", Yes}, {"rm -rf", "rm -r x -vf", Yes}, {"rm -rf", "rm -r x", No}, {"rm -rf", "rm -r $x", Maybe},
		{"rm -rf", "rm -r --perf x", No}, {"rm /etc", "rm /etc/", Yes}, {"rm /etc/*", "rm /etc/a/b", Yes}, {"rm /etc/*", `rm "/etc/$x"`, Maybe},
		{"git push --force", "git push o --force=1", Yes}, {"git push *", "git push", Yes}, {"mkfs.*", "/sbin/mkfs.ext4 x", Yes},
		{"sudo", "env sudo ls", Yes}, {"export PATH", "export PATH=$x", Yes}, {"/bin/rm", "rm x", Yes},
	} {
		assert.Equal(t, c.want, Parse(c.script).Runs(pattern(t, c.pattern)), "%v", c)
	}
}

func TestAnAllowRuleCoversEveryPart(t *testing.T) {
	rules := []Pattern{pattern(t, "git status"), pattern(t, "ls"), pattern(t, "timeout")}
	for _, text := range []string{"git status -s", "ls $x | ls && 'git' status", "ls $(ls) 2>&1 >/dev/null <x", "timeout 5 ls"} {
		assert.True(t, Parse(text).CoveredBy(rules), text)
	}
	for _, text := range []string{
		"git", "git statusx", "git -c a=b status", "git $x", "./ls", "ls; rm x", "ls $(rm x)", "ls <(rm x)", "ls <<E\n`rm x`\nE", "timeout 5 rm x",
		"sudo ls", "ls >x", "ls >&x", "ls &>>x", "PATH=. ls", "PATH=.; ls", "export PATH=.", "ls() { ls; }", "for PATH in .; do ls; done",
		"ls ${PATH:=.}", "ls $((x))", "[[ x -eq 1 ]]", "ls 'open", "$x",
	} {
		assert.False(t, Parse(text).CoveredBy(rules), text)
	}
}

func TestBadPatterns(t *testing.T) {
	for _, text := range []string{"", " ", "a; b", "a | b", "a >b", "a $b", "a 'b", "A=1 a"} {
		_, err := ParsePattern(text)
		assert.Error(t, err, text)
	}
}

func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// Bash is the oracle: whatever way it is made to run the canary, the matcher sees it.
func TestWhatBashRunsIsFound(t *testing.T) {
	if _, err := exec.LookPath("bash"); err != nil {
		require.NotEqual(t, "1", os.Getenv("SANDSEAM_TEST_ALL"), "this test needs bash")
		t.Skip("this test needs bash")
	}
	dir := t.TempDir()
	log := filepath.Join(dir, "log")
	require.NoError(t, os.WriteFile(filepath.Join(dir, "canary"), []byte("#!/bin/sh\necho \"$1\" >"+quote(log)+"\n"), 0o700))
	spell := func(t *rapid.T, word string) (text string) {
		for _, c := range word {
			text += strings.ReplaceAll(rapid.SampledFrom([]string{"%", "%", `\%`, "'%'", `"%"`, "$'%'", "%''", "%\\\n"}).Draw(t, "quoting"), "%", string(c))
		}
		return text
	}
	rapid.Check(t, func(t *rapid.T) {
		text := spell(t, "canary") + " " + spell(t, "sing")
		for range rapid.IntRange(0, 2).Draw(t, "wrappers") {
			text = rapid.SampledFrom([]string{"env ", "env -u X A=1 ", "nice -n 1 ", "xargs ", "nohup "}).Draw(t, "wrapper") + text
		}
		for i := range rapid.IntRange(0, 3).Draw(t, "layers") {
			form := rapid.SampledFrom([]string{
				"true && %s", "( %s\n)", ": $( %s\n)", `: "${x:-$( %s` + "\n)}\"", "f_N() { %s\n}; f_N", "if :; then %s\nfi", "{ %s\n} | cat",
				"eval %q", "bash -ec %q", "command bash -c -- %q", "bash <<<%q", "(trap %q EXIT)", "bash <<'EN'\n%s\nEN\n:",
			}).Draw(t, "layer")
			text = strings.NewReplacer("%s", text, "%q", quote(text), "N", string(rune('a'+i))).Replace(form)
		}
		require.NoError(t, os.RemoveAll(log))
		bash := exec.Command("bash", "-c", text)
		bash.Dir, bash.Env = dir, []string{"PATH=" + dir + ":" + os.Getenv("PATH")}
		out, err := bash.CombinedOutput()
		require.NoError(t, err, "%s\n%s", text, out)
		sung, err := os.ReadFile(log)
		require.NoError(t, err, text)
		require.Equal(t, "sing\n", string(sung))

		script := Parse(text)
		require.Equal(t, Yes, script.Runs(pattern(t, "canary sing")), text)
		require.Equal(t, No, script.Runs(pattern(t, "other")), text)
	})
}

func FuzzParse(f *testing.F) {
	for _, scripts := range pushes {
		for _, text := range scripts {
			f.Add(text[:min(len(text), 100)], "git push")
		}
	}
	f.Fuzz(func(t *testing.T, text, rule string) {
		script := Parse(text)
		if p, err := ParsePattern(rule); err == nil && len(script.Commands) > 0 && script.CoveredBy([]Pattern{p}) && !strings.Contains(p[0], "*") {
			assert.Equal(t, Yes, script.Runs(p), "what a pattern allows, it also denies")
		}
		assert.Equal(t, Yes, Parse("canary sing\n"+text).Runs(Pattern{"canary", "sing"}), "nothing that follows hides a command")
	})
}
