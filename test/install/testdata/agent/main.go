package main

import (
	"context"
	"log"
	"os"

	"github.com/sandseam/sandseam/sandbox"
	local "github.com/sandseam/sandseam/sandbox-local"
)

func main() {
	ctx := context.Background()
	p, err := local.New(local.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()
	sb, err := p.Create(ctx, sandbox.Spec{})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := sb.Run(ctx, sandbox.Cmd{Script: "echo hello", Stdout: os.Stdout}); err != nil {
		log.Fatal(err)
	}
}
