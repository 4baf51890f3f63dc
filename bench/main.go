// Command bench times sandseam beside a baseline, in one run, and prints each
// ratio with its target. It asserts nothing. A row whose baseline or server is
// missing says so.
//
//	go run ./bench [-run REGEXP] [-envd http://127.0.0.1:49983] [-chart FILE.svg]
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"regexp"
	"runtime"
)

func main() {
	log.SetFlags(0)
	b := &bench{}
	pattern := flag.String("run", "", "only the rows whose group/name matches")
	flag.StringVar(&b.envd, "envd", "", "the URL of a running E2B envd on this machine")
	flag.StringVar(&b.cli, "cli", "bin/sandseam", "the built command line")
	flag.StringVar(&b.sandboxd, "sandboxd", "bin/sandboxd", "the built daemon")
	chart := flag.String("chart", "", "write a chart of the main rows to this SVG file")
	hop := flag.Bool("hop", false, "be one of the bare hops; the benchmark passes this to itself")
	overlap := flag.Bool("overlap", false, "with -hop, let calls overlap")
	flag.Parse()
	var err error
	if *hop && *overlap {
		err = serveHop(flag.Args(), serveOverlapping)
	} else if *hop {
		err = serveHop(flag.Args(), serveFile)
	} else if err = b.run(*pattern); err == nil && *chart != "" {
		err = b.writeChart(*chart)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func (b *bench) run(pattern string) (err error) {
	if b.only, err = regexp.Compile(pattern); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if b.dir, err = os.MkdirTemp("", "sandseam-bench-"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	fmt.Printf("%s, %s/%s, %d cores; medians of interleaved runs\n\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	fmt.Printf(rowFormat, "row", "sandseam", "baseline", "", "ratio", "target")
	if err := b.local(ctx); err != nil {
		return err
	}
	if err := b.daemon(ctx); err != nil {
		return err
	}
	if err := b.workspaces(ctx); err != nil {
		return err
	}
	if err := b.distantSSH(ctx); err != nil {
		return fmt.Errorf("ssh: %w", err)
	}
	for _, s := range servers {
		if err := errors.Join(b.server(ctx, s), b.pools(ctx, s)); err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}
	return b.matrix(ctx)
}
