package tools

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/sandseam/sandseam/tools/internal/command"
)

const anyTool = "*"

// A rule names a tool, and at most one of a command and a path.
type rule struct {
	text, tool string
	command    command.Pattern
	path       string
}

type rules []rule

func (b *Toolbox) parseRules(texts []string) (list rules, err error) {
	for _, text := range texts {
		r, err := b.parseRule(strings.TrimSpace(text))
		if err != nil {
			return nil, fmt.Errorf("bad rule %q: %w", text, err)
		}
		list = append(list, r)
	}
	return list, nil
}

func (b *Toolbox) parseRule(text string) (r rule, err error) {
	name, rest, patterned := strings.Cut(text, "(")
	pattern, closed := strings.CutSuffix(rest, ")")
	r, pattern = rule{text: text, tool: strings.TrimSpace(name)}, strings.TrimSpace(pattern)
	tool := b.tool(r.tool)
	switch {
	case tool.Name == "" && r.tool != anyTool:
		names := []string{anyTool}
		for _, t := range b.tools {
			names = append(names, t.Name)
		}
		return r, fmt.Errorf("write TOOL or TOOL(PATTERN), such as bash(git push), where TOOL is one of %s", strings.Join(names, ", "))
	case !patterned:
	case !closed || pattern == "":
		return r, errors.New("write a pattern between the parentheses, and nothing after them")
	case takes(tool, "command"):
		r.command, err = command.ParsePattern(pattern)
	case !takes(tool, "path"):
		return r, fmt.Errorf("%s takes no pattern: only bash and the tools with a path do", r.tool)
	case strings.Contains(pattern, "**") || strings.HasPrefix(pattern, "~"):
		return r, errors.New("a path has no ** or ~: a directory covers all that is below it, and a bare name matches at any depth")
	default:
		r.path = pattern
		_, err = path.Match(pattern, "")
	}
	return r, err
}

func takes(t Tool, argument string) bool {
	return bytes.Contains(t.Schema, []byte(`"`+argument+`":{`))
}

// A subject is a request that is being judged.
type subject struct {
	Request
	workspace string
	parsed    *command.Script
}

// script parses the command only when some rule needs it.
func (s *subject) script() *command.Script {
	if s.parsed == nil {
		s.parsed = command.Parse(s.Command)
	}
	return s.parsed
}

// judge returns an error if s is denied, and a reason if it needs a question.
func (p *policy) judge(s *subject) (whyAsk string, err error) {
	denied, denial := p.deny.catch(s)
	if denial != command.Yes {
		if whole := p.deny.name(s.Tool); whole != nil {
			denied, denial = *whole, command.Yes
		}
	}
	asked, asking := p.ask.catch(s)
	const unsure = "its text does not show whether it matches the rule %q (write it out, with no variable, eval or script file)"
	switch whole := p.ask.name(s.Tool); {
	case denial == command.Yes:
		return "", fmt.Errorf("refused: the operator's rule %q denies this; do not try it another way", denied.text)
	case asking == command.Yes:
		return fmt.Sprintf("it matches the rule %q", asked.text), nil
	case denial == command.Maybe || asking == command.Maybe:
		return fmt.Sprintf(unsure, cmp.Or(denied.text, asked.text)), nil
	case p.allow.cover(s):
		return "", nil
	case whole != nil:
		return fmt.Sprintf("it matches the rule %q, and no allow rule covers all of it", whole.text), nil
	case s.Widens && p.allow.name(s.Tool) == nil:
		return "it widens the sandbox", nil
	}
	return "", nil
}

// name returns a rule that has no pattern and applies to tool, or nil.
func (list rules) name(tool string) *rule {
	for _, r := range list {
		if r.command == nil && r.path == "" && (r.tool == tool || r.tool == anyTool) {
			return &r
		}
	}
	return nil
}

// catch returns the rule whose pattern most surely matches some part of s.
func (list rules) catch(s *subject) (caught rule, best command.Match) {
	for _, r := range list {
		match := command.No
		switch {
		case r.tool != s.Tool:
		case r.command != nil:
			match = s.script().Runs(r.command)
		case slices.ContainsFunc(s.Paths, func(name string) bool { return r.holds(s.workspace, name) }):
			match = command.Yes
		}
		if match > best {
			caught, best = r, match
		}
	}
	return caught, best
}

// cover reports whether the rules' patterns match every part of s.
func (list rules) cover(s *subject) bool {
	var commands []command.Pattern
	left := slices.Clone(s.Paths)
	for _, r := range list {
		if r.tool != s.Tool {
			continue
		}
		if r.command != nil {
			commands = append(commands, r.command)
		}
		left = slices.DeleteFunc(left, func(name string) bool { return r.holds(s.workspace, name) })
	}
	if commands != nil {
		return s.script().CoveredBy(commands)
	}
	return len(s.Paths) > 0 && len(left) == 0 && !s.beyondPaths
}

// holds reports whether the rule's path matches name or a directory above it.
func (r rule) holds(workspace, name string) bool {
	if r.path == "" {
		return false
	}
	pattern := path.Clean(r.path)
	bare := !strings.Contains(strings.TrimSuffix(r.path, "/"), "/") && pattern != "." && pattern != ".." && pattern != "/"
	if !bare && !path.IsAbs(pattern) {
		pattern = path.Join(strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace(workspace), pattern)
	}
	for ; ; name = path.Dir(name) {
		candidate := name
		if bare {
			candidate = path.Base(name)
		}
		if ok, _ := path.Match(pattern, candidate); ok { // parseRule checked the pattern
			return true
		}
		// A bare name is not that of the workspace, or of what is above it.
		if parent := path.Dir(name); parent == name || bare && parent == workspace {
			return false
		}
	}
}
