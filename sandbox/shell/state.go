package shell

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/sandseam/sandseam/sandbox"
)

// A kind is a part of the state. The parts are restored in this order, so that
// no function, alias or option changes how another part is read.
type kind int

const (
	kindDir kind = iota
	kindStack
	kindUmask
	kindVariable
	kindAlias
	kindFunctions
	kindOption
)

type key struct {
	kind kind
	name string
}

type entry struct {
	// text is the directory, or else the code that restores the entry.
	text string
	// bash is whether only bash can read it.
	bash     bool
	exported bool
	// indirect is whether using the variable can set others, as with declare -n or -i.
	indirect bool
}

// A state is how a shell differs from a new one. It is never changed in place.
type state map[key]entry

// Options that end the shell, trace it or change its language do not carry.
const (
	carriedOptions = " allexport noclobber noglob pipefail physical "
	carriedShopts  = " dotglob extglob failglob globstar inherit_errexit lastpipe nocaseglob nocasematch nullglob xpg_echo "
	// ownVariables are the shell's own, or would change how it is restored.
	ownVariables = " _ BASH BASHOPTS BASHPID COMP_WORDBREAKS DIRSTACK EPOCHREALTIME EPOCHSECONDS EUID FUNCNAME FUNCNEST GROUPS HISTCMD" +
		" LINENO OPTIND PIPESTATUS POSIXLY_CORRECT PPID PWD RANDOM SECONDS SHELLOPTS SHLVL SRANDOM UID "
)

func among(list, word string) bool { return word != "" && strings.Contains(list, " "+word+" ") }

const (
	letters   = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_"
	nameChars = letters + "0123456789"
)

func startsWithAny(text, chars string) bool { return text != "" && strings.Contains(chars, text[:1]) }

func isName(name string) bool {
	return startsWithAny(name, letters) && strings.Trim(name, nameChars) == ""
}

func carries(name string) bool {
	return isName(name) && !among(ownVariables, name) && !strings.HasPrefix(name, reserved) &&
		(!strings.HasPrefix(name, "BASH_") || name == "BASH_ENV")
}

// overrides reports whether cmd sets k itself, which it does for its own run only.
func overrides(cmd sandbox.Cmd, k key) bool {
	if k.kind == kindVariable {
		_, set := cmd.Env[k.name]
		return set || slices.Contains(cmd.Unset, k.name) || k.name == "OLDPWD" && cmd.Dir != ""
	}
	return k.kind <= kindStack && cmd.Dir != ""
}

// script returns the code that restores s for cmd. It runs lost if the directory is gone.
func (s state) script(cmd sandbox.Cmd, lost string) string {
	var b strings.Builder
	for _, k := range slices.SortedFunc(maps.Keys(s), func(a, b key) int {
		return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.name, b.name))
	}) {
		e := s[k]
		switch {
		case overrides(cmd, k):
			continue
		case k.kind == kindDir:
			e.text = fmt.Sprintf("cd -- %s 2>/dev/null || %s", quote(e.text), lost)
		case k.kind == kindFunctions:
			e.text = "shopt -s extglob\n" + e.text + "\n\\builtin shopt -u extglob"
		}
		if e.bash {
			e.text = `case ${BASH_VERSION-} in ?*) \eval ` + quote(e.text) + ";; esac"
		}
		b.WriteString(e.text + "\n")
	}
	return b.String() + `case ${BASH_VERSION-} in ?*) \builtin shopt -s expand_aliases;; esac` + "\n"
}

// merged returns s with the changes that cmd made from before to after.
func (s state) merged(before, after state, cmd sandbox.Cmd) state {
	out := state{}
	maps.Copy(out, s)
	for k := range before {
		if _, kept := after[k]; !kept && !overrides(cmd, k) {
			delete(out, k)
		}
	}
	for k, e := range after {
		if e != before[k] && !overrides(cmd, k) {
			out[k] = e
		}
	}
	return out
}

var (
	errNotSaved = errors.New("the shell ended without saving its state")
	errTooLarge = fmt.Errorf("the shell's variables and functions hold more than %d KiB: keep large data in files", MaxState>>10)
)

func (s state) checkSize() error {
	if len(s.script(sandbox.Cmd{}, "")) > MaxState {
		return errTooLarge
	}
	for k, e := range s {
		if e.exported && len(e.text) > pieceSize {
			return fmt.Errorf("the exported variable %s holds more than %d KiB, with which no program could start", k.name, pieceSize>>10)
		}
	}
	return nil
}

// The sections of a dump, each of which ends with the mark and a newline.
const (
	sectionDir = iota
	sectionGone
	sectionUmask
	sectionOptions
	sectionShopts
	sectionStack
	sectionAliases
	sectionFunctions
	sectionVariables
	sections
)

// splitDump returns the n sections of a dump.
func splitDump(dump, mark string, n int) ([]string, error) {
	body, ended := strings.CutSuffix(strings.TrimSuffix(dump, "\n"), mark)
	part := strings.SplitN(body, mark+"\n", n)
	if !ended || len(part) != n || strings.ContainsRune(dump, 0) {
		return nil, errNotSaved
	}
	return part, nil
}

// parseNamed is parseState for a dump of just the directory and some variables,
// which it applies to before.
func parseNamed(dump, mark string, before state) (s state, gone bool, err error) {
	const variables = sectionGone + 1
	part, err := splitDump(dump, mark, variables+1)
	if err != nil {
		return nil, false, err
	}
	s = state{}
	maps.Copy(s, before)
	s[key{kind: kindDir}] = entry{text: strings.TrimSuffix(part[sectionDir], "\n")}
	for text := range statements(part[variables]) {
		if name, same := strings.CutPrefix(text, "same "); same {
			delete(s, key{kindVariable, name}) // it is as in a new shell
		} else {
			s.putVariable(text)
		}
	}
	return s, part[sectionGone] != "", nil
}

// parseState reads a dump, and says whether its directory no longer exists.
func parseState(dump, mark string, bash bool) (s state, gone bool, err error) {
	part, err := splitDump(dump, mark, sections)
	if err != nil {
		return nil, false, err
	}
	s = state{}
	put := func(k kind, name, prefix, text string, bash bool) {
		if text = strings.TrimSuffix(text, "\n"); text != "" {
			s[key{k, name}] = entry{text: prefix + text, bash: bash}
		}
	}
	put(kindDir, "", "", part[sectionDir], false)
	put(kindStack, "", "", part[sectionStack], true)
	put(kindUmask, "", "umask ", part[sectionUmask], false)
	put(kindFunctions, "", "", part[sectionFunctions], true)
	for name := range strings.FieldsSeq(strings.ReplaceAll(part[sectionOptions], ":", " ")) {
		switch {
		case !among(carriedOptions, name):
		case bash:
			put(kindOption, name, `\builtin set -o `, name, true)
		default:
			put(kindOption, name, `\set -o `, name, false)
		}
	}
	for name := range strings.FieldsSeq(strings.ReplaceAll(part[sectionShopts], ":", " ")) {
		if among(carriedShopts, name) {
			put(kindOption, name, `\builtin shopt -s `, name, true)
		}
	}
	for text := range statements(part[sectionAliases]) {
		text = strings.TrimPrefix(text, "alias ")
		// Bash puts -- before a name that starts with a dash.
		if name, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(text, "-- "), "'"), "="); !strings.Contains(text, reserved) {
			put(kindAlias, name, `\alias `, text, bash)
		}
	}
	for text := range statements(part[sectionVariables]) {
		s.putVariable(text)
	}
	return s, part[sectionGone] != "", nil
}

// putVariable takes a line of declare -p, of set or export -p, or "unset NAME".
// A later one for the same name replaces an earlier one.
func (s state) putVariable(text string) {
	head, _, _ := strings.Cut(text, "=")
	words := strings.Fields(head)
	if len(words) == 0 || !carries(words[len(words)-1]) {
		return
	}
	name := words[len(words)-1]
	if text == "export "+name {
		return // dash still lists some variables after they were unset
	}
	bash := len(words) == 3 && words[0] == "declare"
	if bash {
		// A read-only variable could never be changed again.
		flags := strings.ReplaceAll(words[1], "r", "")
		if flags == "-" {
			flags = "--"
		}
		text = "declare " + flags + " " + name + text[len(head):]
	}
	if text != "unset "+name {
		text = "unset " + name + "; " + text
	}
	if strings.HasPrefix(name, "LC_") || name == "LANG" {
		text = "{ " + text + "; } 2>/dev/null" // a missing locale is worth one warning, not one a call
	}
	exported := words[0] == "export" || bash && strings.Contains(words[1], "x")
	s[key{kindVariable, name}] = entry{text, bash, exported, bash && strings.ContainsAny(words[1], "in")}
}

// statements splits text at the newlines that are not quoted.
func statements(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		var open byte // the quote that is open, with $ for $'
		start := 0
		for i := 0; i < len(text); i++ {
			switch c := text[i]; {
			case c == '\\' && open != '\'':
				i++
			case open == '$' && c == '\'', open != '$' && open != 0 && c == open:
				open = 0
			case open != 0:
			case strings.HasPrefix(text[i:], "$'"):
				open = '$'
				i++
			case c == '\'' || c == '"':
				open = c
			case c == '\n':
				if !yield(text[start:i]) {
					return
				}
				start = i + 1
			}
		}
	}
}
