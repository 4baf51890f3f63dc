package main

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/sandseam/sandseam/sandbox"
)

var backends = []string{"local", "docker", "podman", "ssh", "lxd", "incus", "k8s"}

// backendURL is empty when there is no such server.
func (b *bench) backendURL(name string) string {
	address := os.Getenv("SANDSEAM_TEST_" + strings.ToUpper(name))
	switch {
	case name == "local":
		return "local:?dir=" + filepath.Join(b.dir, "state")
	case address == "", name == "ssh":
		return address
	case name == "k8s":
		return address + "&image=localhost/sbx/debian:1"
	case name == "lxd", name == "incus":
		return name + ":?image=debian&socket=" + address + "/unix.socket"
	}
	return "docker:?pull=never&image=" + engineImage + "&host=" + address
}

// lines is text that differs from line to line, of about that many bytes.
func lines(size int) (text []byte) {
	for i := 0; len(text) < size; i++ {
		text = fmt.Appendf(text, "\tresult%d := compute(\"é\", %x)\n", i, i*2654435761)
	}
	return text
}

func archiveOf(files int) []byte {
	var archive bytes.Buffer
	w, text := tar.NewWriter(&archive), lines(3000)
	for i := range files {
		// A buffer takes everything.
		_ = w.WriteHeader(&tar.Header{Name: fmt.Sprintf("pkg%d/file%d.go", i/17, i), Mode: 0o644, Size: int64(i * 131 % 3000)})
		_, _ = w.Write(text[:i*131%3000])
	}
	_ = w.Close()
	return archive.Bytes()
}

// A feature makes its job for one way and scale, or nil.
var features = []struct {
	name string
	job  func(w way, scale int) (func() error, error)
}{
	{"1, 10 programs", func(w way, scale int) (func() error, error) {
		return func() error { return w.run(strings.Repeat("/bin/true; ", scale)) }, nil
	}},
	{"output 0.1, 1 MB", func(w way, scale int) (func() error, error) {
		return func() error { return w.run("cat out") }, w.write("out", lines(scale*100_000))
	}},
	{"write 0.1, 1 MB", func(w way, scale int) (func() error, error) {
		text := lines(scale * 100_000)
		return func() error { return w.write("file", text) }, nil
	}},
	{"read 0.1, 1 MB", func(w way, scale int) (func() error, error) {
		return func() error { return w.read("file") }, w.write("file", lines(scale*100_000))
	}},
	{"grep 200, 2,000 files", func(w way, scale int) (func() error, error) {
		if w.grep == nil {
			return nil, nil
		}
		dir := fmt.Sprint("tree", scale)
		return func() error { return w.grep(`^1\d*7777$`, dir) }, w.run(fmt.Sprintf("mkdir %s; seq %d | split -l 500 -a 4 - %[1]s/f", dir, scale*100_000))
	}},
	{"unpack 200, 2,000 files", func(w way, scale int) (func() error, error) {
		if w.unpack == nil {
			return nil, nil
		}
		archive := archiveOf(scale * 200)
		return func() error { return w.unpack(fmt.Sprint("copy", copies.Add(1)), archive) }, nil
	}},
}

var copies atomic.Int64

// matrix times the same jobs through every interface, on every backend, at two sizes.
func (b *bench) matrix(ctx context.Context) error {
	for _, name := range backends {
		url := b.backendURL(name)
		if !b.wants("matrix/" + name) {
			continue
		} else if url == "" {
			fmt.Printf("%-38s %v\n", "matrix/"+name, errNoServer)
			continue
		}
		if err := b.withDaemon(ctx, func(d *daemonBench) error { return d.compareWays(name, url) }, "--backend", url); err != nil {
			return fmt.Errorf("matrix/%s: %w", name, err)
		}
	}
	return nil
}

func (d *daemonBench) compareWays(backend, url string) (err error) {
	p, err := sandbox.OpenProvider(d.ctx, url)
	if err != nil {
		return err
	}
	defer p.Close()
	sb, err := p.Create(d.ctx, sandbox.Spec{})
	if err != nil {
		return err
	}
	mcp, stop, err := d.byMCP(d.ctx, url)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, stop()) }()
	ways := []way{byLibrary(d.ctx, sb), d.byHTTP(), mcp, d.byCommandLine(d.ctx, url, sb.Name())}

	const cell = " %19s"
	fmt.Printf("%-38s"+strings.Repeat(cell, len(ways))+"\n", "matrix/"+backend+", in ms", "library", "HTTP", "MCP", "command line")
	for _, f := range features {
		cells := make([]string, len(ways))
		for _, scale := range []int{1, 10} {
			jobs := make([]job, len(ways))
			for i, w := range ways {
				if do, err := f.job(w, scale); err != nil {
					return fmt.Errorf("%s: %w", f.name, err)
				} else if do != nil {
					jobs[i] = timed(do)
				}
			}
			times, err := medians(jobs, 5)
			if err != nil {
				return fmt.Errorf("%s: %w", f.name, err)
			}
			for i, took := range times {
				if jobs[i] != nil {
					cells[i] += fmt.Sprintf(" %.1f", took.Seconds()*1000)
				}
			}
		}
		fmt.Printf("  %-36s", f.name)
		for _, text := range cells {
			fmt.Printf(cell, text)
		}
		fmt.Println()
	}
	return nil
}

// evaluation does what a harness does for each task, eight at a time.
func (d *daemonBench) evaluation() error {
	const callers, tasks, script = 8, 200, "cat repo/*/* | wc -l >score"
	archive := archiveOf(200)
	ours := timed(func() error {
		sb, err := d.provider.Create(d.ctx, sandbox.Spec{})
		if err != nil {
			return err
		}
		w := byLibrary(d.ctx, sb)
		return errors.Join(w.unpack("repo", archive), w.run(script), w.read("score"), sb.Close())
	})
	file := filepath.Join(d.dir, "task.tar")
	if err := os.WriteFile(file, archive, 0o644); err != nil {
		return err
	}
	plain := d.program("bash", "-ec", `cd "$(mktemp -dp "${0%/*}")"; mkdir repo; tar -xC repo -f "$0"; `+script+`; cat score; rm -r "$PWD"`, file)
	return d.measure(row{"daemon/200 tasks", 1, together(callers, tasks/callers, ours), []baseline{{"bash, unconfined", together(callers, tasks/callers, plain), 0}}})
}
