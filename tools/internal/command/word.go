package command

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// A Word is one argument, with its quoting removed.
type Word struct {
	// Text is all of the word, or only its start if it is Open.
	Text string
	// Open is whether the rest is decided when the command runs.
	Open bool
	// Many is whether it can become any number of words, each starting with Text.
	Many bool
}

var anything = Word{Open: true, Many: true}

func known(text string) Word { return Word{Text: text} }

// evaluate removes quoting. With literal, wildcards and braces are plain text.
func evaluate(w *syntax.Word, literal bool) Word {
	e := evaluation{literal: literal, braces: syntax.SplitBraces(&syntax.Word{Parts: slices.Clone(w.Parts)})}
	for i, part := range w.Parts {
		switch p := part.(type) {
		case *syntax.Lit:
			e.bare(p.Value, i == len(w.Parts)-1)
		case *syntax.SglQuoted:
			e.open = e.open || p.Dollar && strings.Contains(p.Value, `\`)
			e.write(p.Value)
		case *syntax.DblQuoted:
			if !e.quoted(p) {
				return anything
			}
		case *syntax.ProcSubst:
			e.write("/dev/fd/")
			e.open = true
		default:
			return anything
		}
	}
	return Word{Text: e.text.String(), Open: e.open, Many: e.many}
}

type evaluation struct {
	text                        strings.Builder
	open, many, literal, braces bool
}

func (e *evaluation) write(text string) {
	if !e.open {
		e.text.WriteString(text)
	}
}

func (e *evaluation) bare(text string, last bool) {
	closing := strings.LastIndexByte(text, ']')
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' && i+1 < len(text):
			if i++; text[i] == '\n' {
				continue
			}
		case e.literal:
		case c == '*', c == '?', c == '[' && (!last || closing > i), c == '{' && e.braces:
			e.open, e.many = true, true
		}
		e.write(text[i : i+1])
	}
}

// quoted reports false if the string may hold a list, as "$@" does.
func (e *evaluation) quoted(q *syntax.DblQuoted) bool {
	for _, part := range q.Parts {
		switch p := part.(type) {
		case *syntax.Lit:
			for i := 0; i < len(p.Value); i++ {
				if p.Value[i] == '\\' && i+1 < len(p.Value) && strings.IndexByte("$`\"\\\n", p.Value[i+1]) >= 0 {
					if i++; p.Value[i] == '\n' {
						continue
					}
				}
				e.write(p.Value[i : i+1])
			}
		case *syntax.ParamExp:
			if p.Param == nil || p.Param.Value == "@" || p.Index != nil || p.Excl || p.Exp != nil {
				return false
			}
			e.open = true
		default:
			e.open = true
		}
	}
	return true
}
