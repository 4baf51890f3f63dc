// Package command finds the simple commands in a shell script, and matches them
// against the patterns of approval rules.
package command

import (
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// Past these a script counts as unknown, which keeps the cost linear.
const (
	maxScript = 1 << 20
	maxDepth  = 16
)

// A Script is what a shell's input would run, as far as its text tells.
type Script struct {
	// Commands holds every simple command. A wrapper such as sudo is one, and
	// what it runs is another.
	Commands [][]Word
	// Unknown is whether it may run commands beyond those.
	Unknown bool
	// Effects is whether the shell itself writes a file, sets a variable,
	// defines a function or evaluates an expression.
	Effects bool
}

// Parse reads text as bash would. What it cannot read is [Script.Unknown].
func Parse(text string) *Script {
	s := &Script{}
	s.parse(text, 0)
	return s
}

func (s *Script) parse(text string, depth int) {
	// Bash and the parser disagree on these two bytes.
	if len(text) > maxScript || depth > maxDepth || strings.ContainsAny(text, "\x00\r") {
		s.Unknown = true
	}
	if len(text) > maxScript || depth > maxDepth {
		return
	}
	// The shell runs the lines before a syntax error, so they count.
	for stmt, err := range syntax.NewParser().StmtsSeq(strings.NewReader(text)) {
		if err != nil {
			s.Unknown = true
			continue
		}
		for node := range syntax.Preorder(stmt) {
			s.visit(node, depth)
		}
	}
}

func (s *Script) visit(node syntax.Node, depth int) {
	switch n := node.(type) {
	case *syntax.Stmt:
		if call, ok := n.Cmd.(*syntax.CallExpr); ok && len(call.Args) > 0 {
			words := make([]Word, len(call.Args))
			for i, arg := range call.Args {
				words[i] = evaluate(arg, false)
			}
			s.add(invocation{words: words, stdin: stdinOf(n), depth: depth})
		}
	case *syntax.CallExpr:
		s.Effects = s.Effects || len(n.Assigns) > 0
	case *syntax.DeclClause:
		s.Effects = s.Effects || len(n.Assigns) > 0
		s.Commands = append(s.Commands, declaration(n))
	case *syntax.Redirect:
		s.Effects = s.Effects || writes(n)
	case *syntax.ParamExp:
		s.parameter(n)
	case *syntax.ExtGlob:
		// The parser keeps its inside as text.
		s.Unknown = s.Unknown || strings.ContainsAny(n.Pattern.Value, "`(")
	case *syntax.FuncDecl, *syntax.ForClause, *syntax.CoprocClause, *syntax.TestClause,
		*syntax.ArithmCmd, *syntax.ArithmExp, *syntax.LetClause:
		s.Effects = true
	}
}

func (s *Script) parameter(p *syntax.ParamExp) {
	s.Effects = s.Effects || p.Excl || p.Index != nil || p.Slice != nil
	if p.Exp == nil {
		return
	}
	switch p.Exp.Op {
	case syntax.AssignUnset, syntax.AssignUnsetOrNull:
		s.Effects = true
	case syntax.OtherParamOps: // ${x@P} runs the substitutions in x
		s.Unknown = s.Unknown || p.Exp.Word != nil && p.Exp.Word.Lit() == "P"
	}
}

func declaration(d *syntax.DeclClause) []Word {
	words := []Word{known(d.Variant.Value)}
	for _, a := range d.Args {
		switch {
		case a.Name == nil:
			words = append(words, evaluate(a.Value, false))
		case a.Naked && a.Index == nil:
			words = append(words, known(a.Name.Value))
		case a.Value != nil && a.Index == nil && !a.Append:
			value := evaluate(a.Value, false)
			words = append(words, Word{Text: a.Name.Value + "=" + value.Text, Open: value.Open})
		default:
			words = append(words, Word{Text: a.Name.Value, Open: true})
		}
	}
	return words
}

func writes(r *syntax.Redirect) bool {
	if r.N != nil && strings.HasPrefix(r.N.Value, "{") { // {name}< sets a variable
		return true
	}
	switch r.Op {
	case syntax.RdrIn, syntax.DplIn, syntax.Hdoc, syntax.DashHdoc, syntax.WordHdoc:
		return false
	}
	target := evaluate(r.Word, false)
	descriptor := r.Op == syntax.DplOut && strings.Trim(target.Text, "0123456789-") == ""
	return target.Open || !descriptor && target.Text != "/dev/null"
}

// stdinOf returns the text of a statement's here-document or here-string.
func stdinOf(stmt *syntax.Stmt) Word {
	text := anything
	for _, r := range stmt.Redirs {
		switch {
		case r.N != nil && r.N.Value != "0":
		case r.Op == syntax.WordHdoc:
			text = evaluate(r.Word, false)
		case r.Op == syntax.Hdoc || r.Op == syntax.DashHdoc:
			text = document(r)
		case r.N != nil || r.Op == syntax.RdrIn || r.Op == syntax.DplIn || r.Op == syntax.RdrInOut:
			text = anything
		}
	}
	return text
}

func document(r *syntax.Redirect) Word {
	if r.Hdoc == nil {
		return known("")
	}
	body, delimiter := r.Hdoc.Lit(), r.Word.Lit()
	quoted := delimiter == "" || strings.Contains(delimiter, `\`)
	if body == "" || strings.Contains(body, `\`) && (!quoted || r.Op == syntax.DashHdoc) {
		return anything
	}
	return known(body)
}
