package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	workspace "github.com/sandseam/sandseam/sandbox-workspace"
)

// workspaces times a resume, with secrets and agent state, against a plain Open.
func (b *bench) workspaces(ctx context.Context) error {
	for _, backend := range []string{"local", "docker", "ssh"} {
		name, url := backend+"/resume a workspace", b.backendURL(backend)
		if !b.wants(name) {
			continue
		}
		if url == "" {
			fmt.Printf("%-38s %v\n", name, errNoServer)
		} else if err := b.resume(ctx, name, url); errors.Is(err, errors.ErrUnsupported) {
			fmt.Printf("%-38s %v\n", name, err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) resume(ctx context.Context, name, url string) (err error) {
	p, err := sandbox.OpenProvider(ctx, url)
	if err != nil {
		return err
	}
	defer p.Close()
	def := workspace.Definition{
		Project: b.dir,
		Hide:    []string{".env"},
		Setup:   []workspace.Step{{"touch ready"}},
		Secrets: []workspace.Secret{{Name: "TOKEN", Env: "PATH"}, {Target: "~/token", Env: "PATH"}},
		Agent:   workspace.Agent{Persist: []workspace.Persist{{Path: "~/.agent"}}},
	}
	opts := workspace.Options{Backend: url, StateDir: filepath.Join(b.dir, "state")}
	made, err := workspace.Ensure(ctx, p, def, opts)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, made.Destroy(context.WithoutCancel(ctx))) }()
	resume := func() (time.Duration, error) {
		start := time.Now()
		w, err := workspace.Ensure(ctx, p, def, opts)
		if err != nil {
			return 0, err
		}
		defer w.Close()
		return since(start, nil)
	}
	open := func() (time.Duration, error) {
		start := time.Now()
		sb, err := p.Open(ctx, made.Name())
		if err != nil {
			return 0, err
		}
		defer sb.Close()
		return since(start, nil)
	}
	return b.measure(row{name, 40, resume, []baseline{{"a plain Open", open, 1.0 / 2}}})
}
