package main

import (
	"context"
	"embed"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"path"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/seed"
	"github.com/sandseam/sandseam/tools"
)

//go:embed testdata/repo
var repo embed.FS

const maxSteps = 20

// A step is a call of a tool. One with no tool means that the model is done.
type step struct{ tool, args string }

// A model picks the next step from the tools and the results so far.
type model func(offered []tools.Tool, results []tools.Result) (step, error)

// fix puts the repository in a new sandbox, and lets a model work on it.
func fix(ctx context.Context, p *sandbox.Provider, next model, log io.Writer) error {
	sb, err := p.Create(ctx, sandbox.Spec{})
	if err != nil {
		return err
	}
	defer sb.Close()
	if err := upload(ctx, sb); err != nil {
		return err
	}
	box, err := tools.New(sb, tools.Options{})
	if err != nil {
		return err
	}
	defer box.Close()

	var results []tools.Result
	for range maxSteps {
		s, err := next(box.Tools(), results)
		if err != nil || s.tool == "" {
			return err
		}
		res := box.Call(ctx, s.tool, json.RawMessage(s.args))
		fmt.Fprintf(log, "> %s %s\n%s\n\n", s.tool, s.args, res.Text())
		results = append(results, res)
	}
	return fmt.Errorf("the model is not done after %d steps", maxSteps)
}

// upload copies the embedded repository. For your own, see seed.Dir and seed.Git.
func upload(ctx context.Context, sb *sandbox.Sandbox) error {
	names, err := fs.Glob(repo, "testdata/repo/*")
	if err != nil {
		return err
	}
	files := map[string]seed.File{}
	for _, name := range names {
		data, err := repo.ReadFile(name)
		if err != nil {
			return err
		}
		files[path.Base(name)] = seed.File{Data: data}
	}
	return seed.Files(ctx, sb, files, seed.Options{})
}
