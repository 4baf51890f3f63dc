package shell

import (
	"slices"
	"strings"

	"github.com/sandseam/sandseam/sandbox"
)

// ownWords are the keywords and builtins of bash, dash and BusyBox, but for the
// few that change nothing: echo, false, pwd and true.
const ownWords = " . alias bg bind break builtin caller case cd chdir command compgen complete compopt continue coproc declare dirs disown" +
	" do done elif else enable esac eval exec exit export fc fg fi for function getopts hash help history if in jobs kill let local logout" +
	" mapfile popd printf pushd read readarray readonly return select set shift shopt source suspend test then time times trap type" +
	" typeset ulimit umask unalias unset until wait while "

// inert reports whether cmd only starts programs, which cannot change the shell.
// Most of an agent's commands do, and saving the state costs more than a fork.
func (s state) inert(cmd sandbox.Cmd) bool {
	// Until a first save, what BASH_ENV defines is unknown; Env could name another.
	if _, saved := s[key{kind: kindUmask}]; !saved || len(cmd.Env) > 0 {
		return false
	}
	programs, plain := programsOf(cmd.Script)
	defined := func(name string) bool {
		_, alias := s[key{kindAlias, name}]
		return alias || strings.Contains("\n"+s[key{kind: kindFunctions}].text, "\n"+name+" ()")
	}
	return plain && !slices.ContainsFunc(programs, func(name string) bool { return among(ownWords, name) }) &&
		!slices.ContainsFunc(append(programs, "[", "printf"), defined) // the wrapper's own
}

// programsOf returns the first word of each command in a script that has only
// words, quotes, redirections, pipes and lists. Plain is false for any other.
func programsOf(script string) (programs []string, plain bool) {
	const nameChars = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_./-"
	for rest, first := script, true; rest != ""; {
		n := 1
		switch c := rest[0]; {
		case c == ' ' || c == '\t':
		case strings.IndexByte(";|&\n", c) >= 0:
			first = true
		case first:
			n = len(rest) - len(strings.TrimLeft(rest, nameChars))
			if n == 0 || n < len(rest) && strings.IndexByte(" \t;|&\n", rest[n]) < 0 {
				return nil, false
			}
			programs, first = append(programs, rest[:n]), false
		case c == '\'' || c == '"':
			text, _, closed := strings.Cut(rest[1:], rest[:1])
			if n = len(text) + 2; !closed || c == '"' && strings.ContainsAny(text, "$`\\") {
				return nil, false
			}
		case strings.HasPrefix(rest, ">&") || strings.HasPrefix(rest, "<&"):
			n = 2
		case strings.IndexByte("$`\\(){}#", c) >= 0 || strings.HasPrefix(rest, "<<"):
			return nil, false
		}
		rest = rest[n:]
	}
	return programs, true
}
