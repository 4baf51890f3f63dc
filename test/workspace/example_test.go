//go:build linux

package workspace_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/sandseam/sandseam/sandbox"
	local "github.com/sandseam/sandseam/sandbox-local"
	workspace "github.com/sandseam/sandseam/sandbox-workspace"
)

func Example() {
	ctx := context.Background()
	must := func(err error) {
		if err != nil {
			log.Panic(err)
		}
	}
	state, err := os.MkdirTemp("", "example-")
	must(err)
	defer os.RemoveAll(state)
	p, err := local.New(local.Options{Dir: state})
	must(err)
	defer p.Close()

	def := workspace.Definition{Setup: []workspace.Step{{"export WHO=world"}, {"echo hello $WHO >greeting"}}}
	var w *workspace.Workspace
	for range 2 {
		w, err = workspace.Ensure(ctx, p, def, workspace.Options{StateDir: state})
		must(err)
		res, err := w.Run(ctx, sandbox.Cmd{Script: "cat greeting"})
		must(err)
		fmt.Printf("%s: %s", w.Origin, res.Stdout)
	}
	must(w.Destroy(ctx))
	// Output:
	// created: hello world
	// resumed: hello world
}
