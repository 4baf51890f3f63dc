package lxd_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sandseam/sandseam/sandbox"
	lxd "github.com/sandseam/sandseam/sandbox-lxd"
)

func ExampleNew() {
	ctx := context.Background()
	p, err := lxd.New(lxd.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()
	sb, err := p.Create(ctx, sandbox.Spec{Image: "images:debian/12"})
	if err != nil {
		log.Print(err)
		return
	}
	res, err := sb.Run(ctx, sandbox.Cmd{Script: "uname -a"})
	fmt.Println(string(res.Stdout), err)
}
