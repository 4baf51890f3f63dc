package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
	"github.com/sandseam/sandseam/sandbox/seed"
)

const treeFiles = 10_000

func treeFileSize(i int) int { return i * 37 % (8 << 10) }

// makeTree spreads files of up to 8 KiB over that many directories.
func makeTree(dir string, dirs int) error {
	data := noise(8 << 10)
	for i := range treeFiles {
		name := filepath.Join(dir, fmt.Sprint("d", i%dirs), fmt.Sprint("file-", i))
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, data[:treeFileSize(i)], 0o644)); err != nil {
			return err
		}
	}
	return nil
}

func (l *localBench) trees() error {
	const list, copying = "local/list 10,000 entries", "local/seed 10,000 files"
	if !l.wants(list, copying) {
		return nil
	}
	flat, deep := filepath.Join(l.dir, "flat"), filepath.Join(l.dir, "deep")
	if err := errors.Join(makeTree(flat, 1), makeTree(deep, 500), seed.Dir(l.ctx, l.sb, flat, seed.DirOptions{Into: "flat"})); err != nil {
		return err
	}
	listing := timed(func() error {
		entries, err := l.sb.ReadDir(l.ctx, "flat/d0")
		if err == nil && len(entries) != treeFiles {
			return fmt.Errorf("listed %d entries", len(entries))
		}
		return err
	})
	plain := timed(func() error {
		entries, err := os.ReadDir(flat + "/d0")
		for _, e := range entries {
			if err == nil {
				_, err = e.Info()
			}
		}
		return err
	})
	// Each copy stays until the end: creating files just after deleting as many is far slower on ext4.
	copies := 0
	seeding := timed(func() error {
		copies++
		return seed.Dir(l.ctx, l.sb, deep, seed.DirOptions{Into: fmt.Sprint("copy", copies)})
	})
	cp := timed(func() error {
		copies++
		return l.host(nil, "/bin/cp", "-a", deep, fmt.Sprint(deep, copies))
	})
	floor, err := creating(deep)
	if err != nil {
		return err
	}
	return l.measure(
		row{list, 20, listing, []baseline{{"os", plain, 0}, {"envd", l.peer.job(func() error { return l.peer.list(flat + "/d0") }), 4}}},
		row{copying, 7, seeding, []baseline{{"cp -a", cp, 1}, {"only creating them", floor, 0}}},
	)
}

// creating makes a job that writes a new copy of dir from memory, with nothing
// to read or send. That is the floor for a seed and for cp alike.
func creating(dir string) (job, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	var entries []tree.Entry
	var contents [][]byte
	if err := tree.Dir(root, nil)(func(e tree.Entry, content io.Reader) error {
		data, err := io.ReadAll(content)
		entries, contents = append(entries, e), append(contents, data)
		return err
	}); err != nil {
		return nil, err
	}
	return timed(func() error {
		name, err := os.MkdirTemp(filepath.Dir(dir), "created")
		if err != nil {
			return err
		}
		root, err := os.OpenRoot(name)
		if err != nil {
			return err
		}
		defer root.Close()
		return tree.Extract(root, func(visit tree.Visitor) (err error) {
			for i := 0; i < len(entries) && err == nil; i++ {
				err = visit(entries[i], bytes.NewReader(contents[i]))
			}
			return err
		}, tree.RequireEmpty)
	}), nil
}

// search runs over the Go source tree, mounted into a sandbox.
func (l *localBench) search() error {
	patterns := []string{`ErrUnexpectedEOF`, `(?i)deadline exceeded`, `func \w+Handler\(`, `[A-Z]\w+Timeout\b`, `\b[0-9a-f]{40}\b`}
	var rows []row
	var sb *sandbox.Sandbox
	root, err := exec.CommandContext(l.ctx, "go", "env", "GOROOT").Output()
	if err != nil {
		return err
	}
	source := filepath.Join(strings.TrimSpace(string(root)), "src")
	for _, pattern := range patterns {
		grep := func() (_ time.Duration, err error) {
			if sb == nil {
				if sb, err = l.provider.Create(l.ctx, sandbox.Spec{Mounts: []sandbox.Mount{{Source: source, Target: "/src"}}}); err != nil {
					return 0, err
				}
			}
			start := time.Now()
			res, err := sb.Grep(l.ctx, pattern, sandbox.GrepOptions{Dir: "/src", Limit: sandbox.MaxSearchLimit})
			if err == nil && (len(res.Lines) == 0 || res.Truncated) {
				err = fmt.Errorf("found %d lines; truncated: %v", len(res.Lines), res.Truncated)
			}
			return since(start, err)
		}
		rows = append(rows, row{"local/grep " + pattern, 7, grep, []baseline{{"ripgrep", l.program("rg", "--hidden", "-n", "-e", pattern, source), 1.0 / 2}}})
	}
	return l.measure(rows...)
}
