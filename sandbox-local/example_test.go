//go:build linux

package local_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	local "github.com/sandseam/sandseam/sandbox-local"
	"github.com/sandseam/sandseam/sandbox/seed"
	"github.com/sandseam/sandseam/sandbox/shell"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// scratchProvider keeps its state out of the user's own.
func scratchProvider() (p *sandbox.Provider, done func()) {
	dir, err := os.MkdirTemp("", "example-")
	check(err)
	p, err = local.New(local.Options{Dir: dir})
	check(err)
	return p, func() { check(errors.Join(p.Close(), os.RemoveAll(dir))) }
}

func Example() {
	ctx := context.Background()
	p, done := scratchProvider()
	defer done()
	sb, err := p.Create(ctx, sandbox.Spec{})
	check(err)
	defer sb.Close()

	check(sb.WriteFile(ctx, "names", []byte("b\na\n"), 0o644))
	res, err := sb.Run(ctx, sandbox.Cmd{Script: "sort names; exit 3", Timeout: time.Minute})
	check(err)
	fmt.Printf("%d %q\n", res.ExitCode, res.Stdout)
	// Output: 3 "a\nb\n"
}

// A kept sandbox, and a process in it, outlast the handle that made them.
func Example_detached() {
	ctx := context.Background()
	p, done := scratchProvider()
	defer done()
	sb, err := p.Create(ctx, sandbox.Spec{Name: "build", Keep: true})
	check(err)
	_, err = sb.Start(ctx, sandbox.Cmd{Script: "echo built", Detach: true, Name: "job"})
	check(errors.Join(err, sb.Close()))

	sb, err = p.Open(ctx, "build")
	check(err)
	_, err = sb.Attach(ctx, "job", sandbox.AttachOptions{Follow: true}, func(c sandbox.Chunk) error {
		_, err := os.Stdout.Write(c.Data)
		return err
	})
	check(errors.Join(err, sb.Destroy(ctx)))
	// Output: built
}

// A shell keeps its directory and variables from call to call.
func Example_shell() {
	ctx := context.Background()
	p, done := scratchProvider()
	defer done()
	sb, err := p.Create(ctx, sandbox.Spec{})
	check(err)
	defer sb.Close()
	check(seed.Files(ctx, sb, map[string]seed.File{"src/greeting": {Data: []byte("hello")}}, seed.Options{}))

	sh := shell.New(sb)
	_, err = sh.Run(ctx, sandbox.Cmd{Script: "cd src; word=$(cat greeting)"})
	check(err)
	res, err := sh.Run(ctx, sandbox.Cmd{Script: `echo "$word from $PWD"`})
	check(err)
	fmt.Print(string(res.Stdout))
	// Output: hello from /workspace/src
}
