package k8s_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sandseam/sandseam/sandbox"
	k8s "github.com/sandseam/sandseam/sandbox-k8s"
)

func ExampleNew() {
	ctx := context.Background()
	p, err := k8s.New(k8s.Options{Namespace: "sandboxes", NodeSelector: map[string]string{"pool": "agents"}})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()
	sb, err := p.Create(ctx, sandbox.Spec{Image: "python:3.13-slim", Limits: sandbox.Limits{Memory: 1 << 30}})
	if err != nil {
		log.Print(err)
		return
	}
	res, err := sb.Run(ctx, sandbox.Cmd{Script: "python -V"})
	fmt.Println(string(res.Stdout), err)
}
