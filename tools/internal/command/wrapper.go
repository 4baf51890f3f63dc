package command

import (
	"path"
	"slices"
	"strings"
)

// An invocation is one simple command, and the text on its standard input.
type invocation struct {
	words []Word
	stdin Word
	depth int
}

func (c invocation) running(words []Word) invocation {
	return invocation{words: words, stdin: c.stdin, depth: c.depth + 1}
}

// A wrapper is a program that runs its operands as a command. An option that is
// not listed makes that command unknown.
type wrapper struct {
	// flags take no value, and valued take one. Both are lists split by spaces.
	flags, valued string
	// operands is how many come before the command.
	operands int
	// assigns is whether NAME=VALUE words can come before the command.
	assigns bool
}

func wrapperNamed(program string) (w wrapper, ok bool) {
	switch program {
	case "builtin", "nohup", "busybox":
	case "command":
		w = wrapper{flags: "-p"}
	case "exec":
		w = wrapper{flags: "-c -l", valued: "-a"}
	case "env":
		w = wrapper{flags: "- -i -0 -v --ignore-environment --null --debug", valued: "-u -C --unset --chdir", assigns: true}
	case "sudo", "doas":
		w = wrapper{
			flags:  "-A -b -E -H -k -n -P -S --preserve-env --set-home --non-interactive --background --stdin",
			valued: "-u -g -C -D -p -T --user --group --chdir --prompt", assigns: true,
		}
	case "timeout":
		w = wrapper{flags: "-v --verbose --foreground --preserve-status", valued: "-k -s --kill-after --signal", operands: 1}
	case "nice":
		w = wrapper{valued: "-n --adjustment"}
	case "ionice":
		w = wrapper{flags: "-t --ignore", valued: "-c -n --class --classdata"}
	case "setsid":
		w = wrapper{flags: "-c -f -w --ctty --fork --wait"}
	case "stdbuf":
		w = wrapper{valued: "-i -o -e --input --output --error"}
	case "time":
		w = wrapper{flags: "-p -v -q --portability --verbose --quiet", valued: "-f --format"}
	case "taskset":
		w = wrapper{flags: "-a -c --all-tasks --cpu-list", operands: 1}
	case "chroot":
		w = wrapper{flags: "--skip-chdir", valued: "--userspec --groups", operands: 1}
	case "flock":
		w = wrapper{flags: "-s -x -e -n -o -F --shared --exclusive --nonblock", valued: "-w -E --timeout", operands: 1}
	case "xargs":
		w = wrapper{
			flags:  "-0 -r -t -x --null --no-run-if-empty --verbose --exit",
			valued: "-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs --max-chars",
		}
	default:
		return w, false
	}
	return w, true
}

// add records a command, and those that it runs in turn.
func (s *Script) add(c invocation) {
	if len(c.words) == 0 {
		return
	}
	if c.words[0].Open || c.depth > maxDepth {
		s.Unknown = true
		return
	}
	s.Commands = append(s.Commands, c.words)
	program, args := path.Base(c.words[0].Text), c.words[1:]
	switch program {
	case "sh", "bash", "dash", "ash", "ksh", "mksh", "zsh":
		s.shell(c)
	case "eval":
		s.source(join(skip(args, "--")), c.depth)
	case "trap":
		if args = skip(args, "--"); len(args) > 0 && (args[0].Open || !strings.HasPrefix(args[0].Text, "-")) {
			s.source(args[0], c.depth)
		}
	case "alias":
		for _, arg := range args {
			if _, value, ok := strings.Cut(arg.Text, "="); ok || arg.Open {
				s.source(Word{Text: value + ` "$@"`, Open: arg.Open}, c.depth)
			}
		}
	case "find":
		s.find(c)
	case ".", "source", "su", "runuser", "watch", "parallel", "script", "strace", "unshare", "nsenter", "fish", "csh", "tcsh", "enable", "fc":
		s.Unknown = true
	case "hash":
		s.Unknown = s.Unknown || slices.ContainsFunc(args, func(w Word) bool { return w.Open || w.Text == "-p" })
	default:
		s.unwrap(program, c)
	}
}

func (s *Script) source(text Word, depth int) {
	if text.Open {
		s.Unknown = true
		return
	}
	s.parse(text.Text, depth+1)
}

func skip(args []Word, text string) []Word {
	if len(args) > 0 && args[0] == known(text) {
		return args[1:]
	}
	return args
}

func join(words []Word) Word {
	texts := make([]string, len(words))
	for i, w := range words {
		if w.Open {
			return anything
		}
		texts[i] = w.Text
	}
	return known(strings.Join(texts, " "))
}

func (s *Script) unwrap(program string, c invocation) {
	w, ok := wrapperNamed(program)
	if args := c.words[1:]; !ok || program == "command" && len(args) > 0 && (args[0] == known("-v") || args[0] == known("-V")) {
		return
	}
	rest, values, ok := w.options(c.words[1:])
	for n := 0; ok && n < w.operands && len(rest) > 0; n++ {
		ok, rest = !rest[0].Many, rest[1:]
	}
	for ok && w.assigns && len(rest) > 0 && strings.Contains(rest[0].Text, "=") {
		ok, rest, s.Effects = !rest[0].Many, rest[1:], true
	}
	// An option here is one such as flock's -c.
	if !ok || len(rest) > 0 && strings.HasPrefix(rest[0].Text, "-") {
		s.Unknown = true
		return
	}
	if program == "xargs" && len(rest) > 0 {
		c.stdin = anything
		if mark, replaces := values["-I"]; replaces {
			rest = substitute(rest, mark.Text, false)
		}
		// A later -L or -n cancels -I.
		if _, replaces := values["-I"]; !replaces || len(values) > 1 {
			rest = append(slices.Clip(rest), anything)
		}
	}
	s.add(c.running(rest))
}

// options returns what follows the options, and their values.
func (w wrapper) options(args []Word) (rest []Word, values map[string]Word, ok bool) {
	flags, valued := strings.Fields(w.flags), strings.Fields(w.valued)
	values = map[string]Word{}
	for len(args) > 0 {
		arg := args[0]
		if arg == known("--") {
			return args[1:], values, true
		}
		if !strings.HasPrefix(arg.Text, "-") {
			return args, values, arg.Text != "" || !arg.Open
		}
		if args = args[1:]; arg.Open {
			return nil, nil, false
		}
		name, value, attached := strings.Cut(arg.Text, "=")
		if !strings.HasPrefix(name, "--") && arg.Text != "-" {
			letters := arg.Text[1:]
			for len(letters) > 1 && slices.Contains(flags, "-"+letters[:1]) {
				letters = letters[1:]
			}
			name, value, attached = "-"+letters[:1], letters[1:], len(letters) > 1
		}
		switch {
		case slices.Contains(flags, name):
		case !slices.Contains(valued, name):
			return nil, nil, false
		case attached:
			values[name] = known(value)
		case len(args) == 0 || args[0].Many:
			return nil, nil, false
		default:
			values[name], args = args[0], args[1:]
		}
	}
	return nil, values, true
}

// substitute opens each word at the mark that xargs or find fills in.
func substitute(words []Word, mark string, many bool) []Word {
	words = slices.Clone(words)
	for i, w := range words {
		if before, _, found := strings.Cut(w.Text, mark); found {
			words[i] = Word{Text: before, Open: true, Many: many || w.Many}
		}
	}
	return words
}

func (s *Script) find(c invocation) {
	for args := c.words[1:]; len(args) > 0; {
		arg := args[0]
		args = args[1:]
		if arg.Many && (arg.Text == "" || arg.Text[0] == '-') {
			s.Unknown = true
		}
		if !slices.Contains([]string{"-exec", "-execdir", "-ok", "-okdir"}, arg.Text) {
			continue
		}
		end := 0
		for end < len(args) && args[end] != known(";") && (args[end] != known("+") || end == 0 || args[end-1] != known("{}")) {
			end++
		}
		s.add(c.running(substitute(args[:end], "{}", true)))
		args = args[end:]
	}
}

// shell finds a shell's script: after -c, or on its standard input.
func (s *Script) shell(c invocation) {
	args, inline, piped := c.words[1:], false, false
	for len(args) > 0 && !args[0].Open && strings.IndexAny(args[0].Text, "-+") == 0 {
		option := args[0].Text
		if args = args[1:]; option == "--" || option == "-" {
			break
		}
		switch {
		case option == "--version" || option == "--help":
			return
		case slices.Contains([]string{"--login", "--norc", "--noprofile", "--posix"}, option):
		case strings.HasPrefix(option, "--"):
			s.Unknown = true
			return
		default:
			inline, piped = inline || strings.Contains(option, "c"), piped || strings.Contains(option, "s")
			values := min(len(args), strings.Count(strings.ToLower(option), "o"))
			s.Unknown = s.Unknown || join(args[:values]).Open
			args = args[values:]
		}
	}
	switch {
	case inline && len(args) > 0:
		s.source(args[0], c.depth)
	case !inline && (len(args) == 0 || piped && !args[0].Open):
		s.source(c.stdin, c.depth)
	default:
		s.Unknown = true
	}
}
