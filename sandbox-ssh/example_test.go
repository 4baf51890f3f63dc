package ssh_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sandseam/sandseam/sandbox"
	ssh "github.com/sandseam/sandseam/sandbox-ssh"
)

func ExampleNew() {
	ctx := context.Background()
	p, err := ssh.New(ssh.Options{Host: "build-box"})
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
