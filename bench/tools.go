package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/shell"
	"github.com/sandseam/sandseam/tools"
)

// toolInputs are a file of so many lines and a directory of so many files.
var toolInputs = []struct {
	name                 string
	lines, files, rounds int
}{{"small", 100, 10, 200}, {"large", 500_000, 5000, 10}}

func (l *localBench) tools() error {
	sb, err := l.provider.Create(l.ctx, sandbox.Spec{})
	if err != nil {
		return err
	}
	defer sb.Close()
	box, err := tools.New(sb, tools.Options{})
	if err != nil {
		return err
	}
	defer box.Close()

	sh := shell.New(sb)
	if _, err := sh.Run(l.ctx, sandbox.Cmd{Script: "cd /tmp; export A=1 PATH=/opt/bin:$PATH; f() { echo; }"}); err != nil {
		return err
	}
	plain := func(script string) job {
		return timed(func() error { return run(l.ctx, sb, sandbox.Cmd{Script: script}) })
	}
	// The shell saves nothing after the first two, a part of its state after the next two, and all after the last.
	const opaque = "eval C=3"
	for _, script := range []string{"true", "ls / | wc -l", "cd /usr && ls", "cd /; B=2", opaque} {
		stateful := timed(func() error {
			res, err := sh.Run(l.ctx, sandbox.Cmd{Script: script})
			return errors.Join(err, res.Unsaved)
		})
		against := []baseline{{"Run", plain(script), 1.0 / 2}}
		if script == opaque {
			// The floor: bash can capture its functions and variables only by a fork.
			against = append(against, baseline{"Run and a bare dump", plain(script + "; state=$(declare -f; declare -p)"), 0})
		}
		if err := l.measure(row{"local/shell call: " + script, 300, stateful, against}); err != nil {
			return err
		}
	}
	for _, in := range toolInputs {
		dir := in.name
		rows := l.toolRows(sb, box, dir, in.lines, in.rounds)
		var names []string
		for _, r := range rows {
			names = append(names, r.name)
		}
		if !l.wants(names...) {
			continue
		}
		fill := fmt.Sprintf("mkdir %s; cd %[1]s; for i in $(seq %d); do echo 'func f'$i'() {}' >$i.go; done", dir, in.files)
		if err := errors.Join(run(l.ctx, sb, sandbox.Cmd{Script: fill}), sb.WriteFile(l.ctx, dir+".txt", []byte(toolText(in.lines)), 0)); err != nil {
			return err
		}
		if err := l.measure(rows...); err != nil {
			return err
		}
	}
	return nil
}

func toolText(lines int) string {
	return strings.Repeat("a line of some text\n", lines-1) + "edit me\n"
}

func (l *localBench) toolRows(sb *sandbox.Sandbox, box *tools.Toolbox, dir string, lines, rounds int) []row {
	type args map[string]any
	ctx, file, text := l.ctx, dir+".txt", toolText(lines)
	data := []byte(text)
	beside := func(tool string, a args, name string, call func() error) row {
		raw, _ := json.Marshal(a) // strings and numbers
		return row{"local/tool " + tool + ", " + dir, rounds, timed(func() error {
			if res := box.Call(ctx, tool, raw); res.IsError {
				return errors.New(res.Text())
			}
			return nil
		}), []baseline{{name, timed(call), 0}}}
	}
	writeArgs := args{"path": file, "content": text}
	write := beside("write", writeArgs, "WriteFile", func() error { return sb.WriteFile(ctx, file, data, 0) })
	encoded, _ := json.Marshal(writeArgs)
	write.against = append(write.against, baseline{"Unmarshal, WriteFrom", timed(func() error {
		var a struct{ Content string }
		if err := json.Unmarshal(encoded, &a); err != nil {
			return err
		}
		return sb.WriteFrom(ctx, file, strings.NewReader(a.Content), 0)
	}), 0})
	return []row{
		beside("bash", args{"command": "cat " + file}, "Run", func() error { return run(ctx, sb, sandbox.Cmd{Script: "cat " + file}) }),
		beside("read", args{"path": file, "offset": lines - 99}, "ReadTo", func() error { return sb.ReadTo(ctx, file, io.Discard) }),
		write,
		// The text still matches once after each edit.
		beside("edit", args{"path": file, "old": "edit me", "new": "edit me!"}, "ReadFile, WriteFile", func() error {
			old, err := sb.ReadFile(ctx, file)
			if err != nil {
				return err
			}
			return sb.WriteFile(ctx, file, old, 0)
		}),
		beside("list", args{"path": dir}, "ReadDir", func() error {
			_, err := sb.ReadDir(ctx, dir)
			return err
		}),
		beside("glob", args{"pattern": "**/*7.go", "path": dir}, "Glob", func() error {
			_, err := sb.Glob(ctx, "**/*7.go", sandbox.GlobOptions{Dir: dir, GitIgnore: true, Limit: 500})
			return err
		}),
		beside("grep", args{"pattern": `f7+\(`, "path": dir}, "Grep", func() error {
			_, err := sb.Grep(ctx, `f7+\(`, sandbox.GrepOptions{Dir: dir, Limit: 100})
			return err
		}),
	}
}
