package http_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/sandseam/sandseam/sandbox"
	remote "github.com/sandseam/sandseam/sandbox-http"
)

func ExampleNew() {
	ctx := context.Background()
	p, err := remote.New(remote.Options{URL: "http://127.0.0.1:8080", Token: os.Getenv("SANDSEAM_TOKEN")})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()
	sb, err := p.Create(ctx, sandbox.Spec{})
	if err != nil {
		log.Print(err)
		return
	}
	res, err := sb.Run(ctx, sandbox.Cmd{Script: "uname -a"})
	fmt.Println(string(res.Stdout), err)
}
