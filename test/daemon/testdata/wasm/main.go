//go:build js

// Command wasm uses a daemon as a worker would, and prints what it saw.
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"net/http"
	"os"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	remote "github.com/sandseam/sandseam/sandbox-http"
	"github.com/sandseam/sandseam/sandbox/seed"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func main() {
	ctx, daemon, repo, redirect := context.Background(), os.Args[2], os.Args[3], os.Args[4]
	var transport http.RoundTripper
	if os.Args[1] == "injected" {
		transport = &http.Transport{}
	}
	p := must(remote.New(remote.Options{URL: daemon, Transport: transport}))
	sb := must(p.Create(ctx, sandbox.Spec{}))
	check(remote.SeedGit(ctx, sb, repo))
	check(seed.Files(ctx, sb, map[string]seed.File{"a/b": {Data: []byte("seeded ")}}, seed.Options{}))
	res := must(sb.Run(ctx, sandbox.Cmd{Script: `cat README a/b; printf %s "$V"; echo oops >&2; exit 3`, Env: map[string]string{"V": "it's $text"}}))
	fmt.Printf("run: %d %q %q\n", res.ExitCode, res.Stdout, res.Stderr)

	data := bytes.Repeat([]byte("\x00\xffdata"), 200_000)
	check(sb.WriteFile(ctx, "file", data, 0))
	fmt.Println("read:", bytes.Equal(data, must(sb.ReadFile(ctx, "file"))))
	_, err := sb.ReadFile(ctx, "absent")
	fmt.Println("missing:", errors.Is(err, fs.ErrNotExist))

	short, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	_, err = sb.Run(short, sandbox.Cmd{Script: "sleep 600"})
	fmt.Println("deadline:", errors.Is(err, context.DeadlineExceeded))
	_, err = sb.Dial(ctx, 80)
	fmt.Println("ports:", errors.Is(err, errors.ErrUnsupported))
	check(sb.Close())
	fmt.Println("left:", len(must(p.List(ctx))))

	_, err = must(remote.New(remote.Options{URL: redirect, Transport: transport})).List(ctx)
	fmt.Println("redirect:", errors.Is(err, fs.ErrInvalid))
}
