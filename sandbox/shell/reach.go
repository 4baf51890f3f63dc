package shell

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sandseam/sandseam/sandbox"
)

// ownWords are the keywords and builtins of bash, dash and BusyBox, but for the
// few that change nothing: echo, false, pwd and true.
const ownWords = " . alias bg bind break builtin caller case cd chdir command compgen complete compopt continue coproc declare dirs disown" +
	" do done elif else enable esac eval exec exit export fc fg fi for function getopts hash help history if in jobs kill let local logout" +
	" mapfile popd printf pushd read readarray readonly return select set shift shopt source suspend test then time times trap type" +
	" typeset ulimit umask unalias unset until wait while "

// A reach is the most that a command can change. Saving all of the state costs
// more than starting a shell does, and most of an agent's commands reach little of it.
type reach struct {
	all bool
	// names are the variables that it may set. With OLDPWD it may change the directory.
	names []string
}

func (r reach) inert() bool { return !r.all && len(r.names) == 0 }

func (s state) reachOf(cmd sandbox.Cmd) reach {
	// Until a first save, what BASH_ENV defines is unknown; Env could name another.
	if _, saved := s[key{kind: kindUmask}]; !saved || len(cmd.Env) > 0 {
		return reach{all: true}
	}
	// With set -P the shell follows its directory when a program renames it.
	if _, physical := s[key{kindOption, "physical"}]; physical {
		return reach{all: true}
	}
	programs, names, plain := scan(cmd.Script)
	if slices.Contains(programs, "cd") {
		names = append(names, "OLDPWD")
	}
	own := func(name string) bool { return among(ownWords, name) && name != "cd" && name != "export" }
	defined := func(name string) bool {
		_, alias := s[key{kindAlias, name}]
		return alias || strings.Contains("\n"+s[key{kind: kindFunctions}].text, "\n"+name+" ()")
	}
	// Setting GLOBIGNORE sets an option too.
	special := func(name string) bool { return !carries(name) || name == "GLOBIGNORE" }
	if !plain || slices.ContainsFunc(programs, own) || slices.ContainsFunc(names, special) ||
		slices.ContainsFunc(append(programs, "[", "printf", "command_not_found_handle"), defined) || // these run unasked
		(len(names) > 0 || strings.Contains(cmd.Script, "$")) && s.hasIndirect() {
		return reach{all: true}
	}
	slices.Sort(names)
	return reach{names: slices.Compact(names)}
}

func (s state) hasIndirect() bool {
	for _, e := range s {
		if e.indirect {
			return true
		}
	}
	return false
}

// scan returns the first word of each command, and the variables that are assigned, in
// a script that has only words, redirections, pipes and lists. Plain is false for any other.
func scan(script string) (programs, names []string, plain bool) {
	program := "" // of the command that is being read
	for rest := script; rest != ""; {
		n := 1
		switch c := rest[0]; {
		case c == ' ' || c == '\t':
		case startsWithAny(rest, ";|&\n"):
			program = ""
		case c == '<' || c == '>':
			if program == "" || strings.HasPrefix(rest, "<<") {
				return nil, nil, false
			}
			if startsWithAny(rest[1:], "&|") {
				n = 2
			}
		default:
			if n = wordLength(rest); n == 0 {
				return nil, nil, false
			}
			name, _, assigns := strings.Cut(rest[:n], "=")
			switch name = strings.TrimSuffix(name, "+"); {
			case program != "" && program != "export":
			case assigns && isName(name):
				names = append(names, name)
			case program == "" && strings.Trim(rest[:n], nameChars+"./-") == "" && !startsWithAny(rest[n:], "<>"):
				program = rest[:n]
				programs = append(programs, program)
			default:
				return nil, nil, false
			}
		}
		rest = rest[n:]
	}
	return programs, names, true
}

// wordLength measures the word that text starts with. It returns 0 unless the word
// has only plain text, quotes, escapes and parameters that are just read.
func wordLength(text string) int {
	quoted := false
	for i := 0; i < len(text); i++ {
		switch c, rest := text[i], text[i+1:]; {
		case c == '"':
			quoted = !quoted
		case c == '\\':
			// A joined line can make an operator, and a byte of a wide character can look like a backslash.
			if i++; rest == "" || rest[0] == '\n' || i > 1 && text[i-2] >= utf8.RuneSelf {
				return 0
			}
		case c == '$' && strings.HasPrefix(rest, "{"):
			name, _, closed := strings.Cut(rest[1:], "}")
			if i += len(name) + 2; !closed || !isName(name) {
				return 0
			}
		case c == '$' && !startsWithAny(rest, nameChars+"?"), c == '`':
			return 0
		case quoted:
		case c == '\'':
			inside, _, closed := strings.Cut(rest, "'")
			if i += len(inside) + 1; !closed {
				return 0
			}
		case strings.IndexByte("(){}#", c) >= 0:
			return 0
		case strings.IndexByte(" \t\n;|&<>", c) >= 0:
			return i
		}
	}
	if quoted {
		return 0
	}
	return len(text)
}
