package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/moby/moby/client"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/pool"
	"github.com/sandseam/sandseam/sandbox/seed"
)

const (
	// claimSpeedup is the target for a claim over a create.
	claimSpeedup = 50
	firstCommand = ", first command"
)

// pools has the rows about getting a sandbox that is ready for work.
func (b *bench) pools(ctx context.Context, s server) error {
	claim, served, seeding := s.name+"/claim", s.name+"/claim through sandboxd", s.name+"/seed 10,000 files"
	if s.name != "docker" && s.name != "k8s" || !b.wants(claim, claim+firstCommand, served, seeding) {
		return nil
	}
	n, err := s.connect(ctx)
	if errors.Is(err, errNoServer) {
		fmt.Printf("%-38s %v\n", claim, err)
		return nil
	} else if err != nil {
		return err
	}
	defer n.close()
	defer n.provider.Close()
	rounds := 9
	if s.name == "k8s" { // each takes two Pods
		rounds = 3
	}
	if b.wants(claim, claim+firstCommand) {
		err = b.claim(ctx, claim, rounds, n)
	}
	if err == nil && b.wants(served) {
		err = b.claimServed(ctx, served, s.name, rounds, n)
	}
	if err == nil && b.wants(seeding) && s.name == "docker" {
		err = b.dockerCopy(ctx, seeding, n)
	}
	return err
}

// whenFull does a job between two waits for a pool, so that no row pays for its filling.
func whenFull(wait func() error, run job) job {
	return func() (time.Duration, error) {
		if err := wait(); err != nil {
			return 0, err
		}
		time.Sleep(100 * time.Millisecond) // a server works on after it has answered
		took, err := run()
		return took, errors.Join(err, wait())
	}
}

func (b *bench) claim(ctx context.Context, name string, rounds int, n *native) error {
	cold := func(ctx context.Context) (*sandbox.Sandbox, error) { return n.provider.Create(ctx, n.spec) }
	warm, err := pool.New(cold, pool.Options{})
	if err != nil {
		return err
	}
	// obtain times a way to a sandbox, and then perhaps a command.
	obtain := func(get func(context.Context) (*sandbox.Sandbox, error), command bool) job {
		return whenFull(func() error { return warm.Wait(ctx) }, func() (time.Duration, error) {
			start := time.Now()
			sb, err := get(ctx)
			if err != nil {
				return 0, err
			}
			defer sb.Close()
			if command {
				err = run(ctx, sb, sandbox.Cmd{Args: []string{"true"}})
			}
			return since(start, err)
		})
	}
	err = b.measure(
		row{name, rounds, obtain(warm.Claim, false), []baseline{{"Create", obtain(cold, false), claimSpeedup}}},
		row{name + firstCommand, rounds, obtain(warm.Claim, true), []baseline{{"Create", obtain(cold, true), claimSpeedup}}},
	)
	return errors.Join(err, warm.Close())
}

// claimServed is a Create through our client of a daemon with --pool.
func (b *bench) claimServed(ctx context.Context, name, backend string, rounds int, n *native) error {
	if _, err := os.Stat(b.sandboxd); err != nil {
		fmt.Printf("%-38s %s is not built: make sandboxd\n", name, b.sandboxd)
		return nil
	}
	url := os.Getenv("SANDSEAM_TEST_" + strings.ToUpper(backend))
	if backend == "docker" {
		url = "docker:?pull=never&host=" + url
	}
	return b.withDaemon(ctx, func(d *daemonBench) error {
		full := func() error {
			for {
				if metrics, err := d.metrics(); err != nil || strings.Contains(metrics, "\nsandboxd_pool_warm 1\n") {
					return err
				}
				time.Sleep(100 * time.Millisecond)
			}
		}
		ours := whenFull(full, create(ctx, d.provider, sandbox.Spec{}))
		// What would be left if a claim cost nothing.
		command := whenFull(full, timed(func() error { return run(ctx, d.sb, sandbox.Cmd{Args: []string{"true"}}) }))
		return b.measure(row{name, rounds, ours, []baseline{{"Create", create(ctx, n.provider, n.spec), claimSpeedup}, {"the command alone", command, 0}}})
	}, "--backend", url, "--image", n.spec.Image, "--pool", "1")
}

func (d *daemonBench) metrics() (string, error) {
	req, err := http.NewRequestWithContext(d.ctx, http.MethodGet, "http://"+d.address+"/metrics", nil)
	if err != nil {
		return "", err
	}
	req.Header.Set("Authorization", "Bearer "+d.token)
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	return string(text), err
}

func (b *bench) dockerCopy(ctx context.Context, name string, n *native) error {
	host, dir := os.Getenv("SANDSEAM_TEST_DOCKER"), filepath.Join(b.dir, "docker-deep")
	api, err := client.New(client.WithHost(host))
	if err != nil {
		return err
	}
	defer api.Close()
	engine := engineAPI{api, ctx}
	id, err := engine.start()
	if err != nil {
		return err
	}
	defer engine.remove(id)
	sb, err := n.provider.Create(ctx, n.spec)
	if err == nil {
		err = makeTree(dir, 500)
	}
	if err != nil {
		return err
	}
	copies := 0
	seeding := timed(func() error {
		copies++
		return seed.Dir(ctx, sb, dir, seed.DirOptions{Into: fmt.Sprint("copy", copies)})
	})
	var cp job
	if program, err := exec.LookPath("docker"); err == nil {
		cp = timed(func() error {
			copies++
			return (&localBench{bench: b, ctx: ctx}).host(nil, program, "-H", host, "cp", dir, fmt.Sprint(id, ":/copy", copies))
		})
	}
	return b.measure(row{name, 5, seeding, []baseline{{"docker cp", cp, 2}}})
}
