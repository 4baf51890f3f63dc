// Agent fixes a failing test in a sandbox, with a model's tools and a scripted
// model. The code is the same for every backend, the mock and a recording.
//
//	go run ./examples/agent [-on URL]
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"os"

	"github.com/sandseam/sandseam/sandbox"
	// Importing a backend registers its URLs.
	_ "github.com/sandseam/sandseam/sandbox-docker"
	_ "github.com/sandseam/sandseam/sandbox-http"
	_ "github.com/sandseam/sandseam/sandbox-local"
	_ "github.com/sandseam/sandseam/sandbox-lxd"
	_ "github.com/sandseam/sandseam/sandbox-ssh"
)

func main() {
	on := flag.String("on", "local:", "the backend's `URL`")
	flag.Parse()
	ctx := context.Background()
	p, err := sandbox.OpenProvider(ctx, *on)
	if err != nil {
		log.Fatal(err)
	}
	err = fix(ctx, p, scripted, os.Stdout)
	if err := errors.Join(err, p.Close()); err != nil {
		log.Fatal(err)
	}
}
