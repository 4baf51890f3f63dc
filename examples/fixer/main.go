// Fixer is the smallest agent: it edits a file in a sandbox until a check
// passes. Its tests run the same code against the mock.
//
//	go run ./examples/fixer [-on URL]
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"strings"

	"github.com/sandseam/sandseam/sandbox"
	_ "github.com/sandseam/sandseam/sandbox-local" // registers local:
)

func main() {
	on := flag.String("on", "local:", "the backend's `URL`")
	flag.Parse()
	if err := run(context.Background(), *on); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, url string) error {
	p, err := sandbox.OpenProvider(ctx, url)
	if err != nil {
		return err
	}
	defer p.Close()
	sb, err := p.Create(ctx, sandbox.Spec{})
	if err != nil {
		return err
	}
	defer sb.Close()

	for name, content := range map[string]string{
		"greeting": "hello, wrold\n",
		"check.sh": "! grep -o wrold greeting >&2\n",
	} {
		if err := sb.WriteFile(ctx, name, []byte(content), 0); err != nil {
			return err
		}
	}
	// A real agent would ask a language model here.
	edits, err := fix(ctx, sb, "greeting", func(content, failure string) string {
		return strings.ReplaceAll(content, strings.TrimSpace(failure), "world")
	})
	if err != nil {
		return err
	}
	fmt.Println("the check passes; edits:", edits)
	return nil
}
