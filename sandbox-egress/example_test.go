package egress_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/sandseam/sandseam/sandbox"
	egress "github.com/sandseam/sandseam/sandbox-egress"
)

func ExampleGate_Wrap() {
	ctx := context.Background()
	gate, err := egress.New(egress.Options{Policy: egress.Policy{
		Allow:   []string{"@npm"},
		Secrets: []egress.Secret{{Name: "GH_TOKEN", Value: os.Getenv("GH_TOKEN"), Hosts: []string{"api.github.com"}}},
	}})
	if err != nil {
		log.Fatal(err)
	}
	backend, err := sandbox.OpenProvider(ctx, "local:")
	if err != nil {
		log.Fatal(err)
	}
	p := gate.Wrap(backend)
	defer p.Close()
	if sb, err := p.Create(ctx, sandbox.Spec{}); err == nil {
		res, err := sb.Run(ctx, sandbox.Cmd{Script: `curl -H "Authorization: Bearer $GH_TOKEN" https://api.github.com/user`})
		fmt.Println(string(res.Stdout), err)
	}
}

func ExamplePolicy_Validate() {
	fmt.Println(egress.Policy{Allow: []string{"@pypi", "*.example.com:443", "10.1.0.0/16"}}.Validate())
	fmt.Println(egress.Policy{Allow: []string{"https://example.com"}}.Validate())
	// Output:
	// <nil>
	// bad rule "https://example.com": give a host, not a URL
}
