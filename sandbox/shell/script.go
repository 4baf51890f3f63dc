package shell

import (
	_ "embed"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/sandseam/sandseam/sandbox"
)

// The code that saves the state. Which of it runs is only known in the sandbox.
var (
	//go:embed bash.sh
	bashSource string
	//go:embed bash_all.sh
	allSource string
	//go:embed bash_named.sh
	namedSource string
	//go:embed posix.sh
	posixSource string
)

const (
	// reserved starts the name of every variable and function of ours.
	reserved = "__sandseam"
	// pieceSize is under the 128 KiB that Linux allows in one variable.
	pieceSize = 120 << 10
	// maxDump bounds the state as the shell sends it, with its quoting.
	maxDump = 2 * MaxState
	saveAll = `eval "$__sandseam_all$__sandseam_bash"`
	// execAlias saves the state just before exec. A function would undo exec's redirections.
	execAlias = `\alias exec='exec ${__sandseam_id:+$(__sandseam_early)}'`
)

var savers = sync.OnceValue(func() map[string]string {
	var names strings.Builder
	for _, c := range letters {
		fmt.Fprintf(&names, `\${!%c@} `, c)
	}
	return map[string]string{
		reserved + "_bash":  compact(strings.ReplaceAll(bashSource, "@LIMIT@", strconv.Itoa(maxDump))),
		reserved + "_all":   compact(strings.ReplaceAll(allSource, "@NAMES@", names.String())),
		reserved + "_named": compact(namedSource),
		reserved + "_sh":    compact(posixSource),
	}
})

// compact drops comments and indentation, which every call would pay for.
func compact(source string) string {
	var b strings.Builder
	for line := range strings.Lines(source) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			b.WriteString(line + "\n")
		}
	}
	return b.String()
}

func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// markOf names the lines that carry a command's state. It is the same on every
// run, so that a recording replays.
func markOf(script string) string {
	h := fnv.New64a()
	h.Write([]byte(script))
	return fmt.Sprintf("%016x", h.Sum64())
}

// wrapInert makes cmd start in st, and tell only whether the directory is gone.
func wrapInert(cmd sandbox.Cmd, st state, mark string, merge bool) sandbox.Cmd {
	say := `\printf '\036%s\n' "$__sandseam_id"`
	redirect := ""
	if merge {
		redirect = " 2>&1"
	}
	cmd = restore(cmd, reserved+"_id="+mark+"\n", st.script(cmd, say+"g >&2"), nil)
	cmd.Script += redirect + `; __sandseam_status=$?; \[ -d "$PWD" ] || ` + say + `d >&2; \exit "$__sandseam_status"`
	return cmd
}

// wrap makes cmd start in st and, given a mark, save its state on the way out.
// Given names, it may save just those variables and the directory.
func wrap(cmd sandbox.Cmd, st state, mark string, names []string, merge bool) sandbox.Cmd {
	var code map[string]string
	var main strings.Builder
	lost := `echo "the shell's directory is gone: starting in $PWD" >&2`
	if mark != "" {
		code, lost = savers(), reserved+"_say g"
		fmt.Fprintf(&main, `__sandseam_id=%s; case ${BASH_VERSION-}${BASH_ENV:+/} in ''|/|[123].*|4.0.*) eval "$__sandseam_sh";; `, mark)
		if len(names) > 0 {
			// Older versions cannot tell a variable's attributes, and BASH_ENV can give it any.
			fmt.Fprintf(&main, `4.[123].*|*/) %s;; *) __sandseam_names=%s; eval "$__sandseam_named$__sandseam_bash"`, saveAll, quote(strings.Join(names, " ")))
		} else {
			main.WriteString("*) " + saveAll)
		}
		main.WriteString(";; esac\n")
	}
	if merge {
		main.WriteString("exec 2>&1\n")
	}

	text := st.script(cmd, lost)
	if mark == "" {
		return restore(cmd, main.String(), text, nil)
	}
	cmd = restore(cmd, main.String(), text+execAlias, code)
	cmd.Script += `; { __sandseam_save && __sandseam_status=; } 2>/dev/null`
	return cmd
}

// restore makes cmd run main, which may use the variables in code, and then
// text. These travel in the environment, which no process list shows.
func restore(cmd sandbox.Cmd, main, text string, code map[string]string) sandbox.Cmd {
	env := map[string]string{}
	maps.Copy(env, cmd.Env)
	maps.Copy(env, code)
	names := append([]string{reserved}, slices.Sorted(maps.Keys(code))...)
	var pieces string
	for piece := range slices.Chunk([]byte(text), pieceSize) {
		name := reserved + "_" + strconv.Itoa(len(names))
		env[name], names, pieces = string(piece), append(names, name), pieces+"$"+name
	}
	env[reserved] = main + fmt.Sprintf("eval \"unset %s\n%s\"", strings.Join(names, " "), pieces)

	// Bash counts eval's lines from the one on which its first argument ends.
	cmd.Env, cmd.Script = env, `eval "$__sandseam"; eval '' `+quote(cmd.Script)
	return cmd
}
