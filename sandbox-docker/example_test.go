package docker_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sandseam/sandseam/sandbox"
	docker "github.com/sandseam/sandseam/sandbox-docker"
)

func ExampleNew() {
	ctx := context.Background()
	p, err := docker.New(docker.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()
	sb, err := p.Create(ctx, sandbox.Spec{Image: "python:3.13-slim"})
	if err != nil {
		log.Print(err)
		return
	}
	res, err := sb.Run(ctx, sandbox.Cmd{Script: "uname -a"})
	fmt.Println(string(res.Stdout), err)
}
