package main

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/sandseam/sandseam/sandbox"
	remote "github.com/sandseam/sandseam/sandbox-http"
	"github.com/sandseam/sandseam/sandbox/seed"
)

const crowd = 500

// A daemonBench is one sandboxd process, and our client of it.
type daemonBench struct {
	localBench
	pid            int
	address, token string
}

// daemon gives each part a daemon of its own, so that its memory is that part's.
func (b *bench) daemon(ctx context.Context) error {
	for _, part := range []struct {
		run  func(*daemonBench) error
		rows []string
	}{
		{(*daemonBench).calls, []string{"bash -c true", "bash -c true, 16 callers x 20", "stdout 256 MiB"}},
		{(*daemonBench).transfers, []string{"write 4 KiB", "read 4 KiB", "write 256 MiB", "read 256 MiB"}},
		{(*daemonBench).listing, []string{"list 10,000 entries"}},
		{(*daemonBench).e2b, slices.Clone(e2bRows)},
		{(*daemonBench).distant, slices.Clone(farRows)},
		{(*daemonBench).evaluation, []string{"200 tasks"}},
		{(*daemonBench).crowded, []string{"500 sandboxes"}},
		{(*daemonBench).peak, []string{"memory, peak over 10 GiB"}},
	} {
		for i := range part.rows {
			part.rows[i] = "daemon/" + part.rows[i]
		}
		if !b.wants(part.rows...) {
			continue
		}
		if _, err := os.Stat(b.sandboxd); err != nil {
			fmt.Printf("%-38s %s is not built: make sandboxd\n", "daemon", b.sandboxd)
			return nil
		}
		if err := b.withDaemon(ctx, part.run); err != nil {
			return fmt.Errorf("daemon: %w", err)
		}
	}
	return nil
}

func (b *bench) withDaemon(ctx context.Context, part func(*daemonBench) error, flags ...string) (err error) {
	token := rand.Text()
	// It logs as it would in use, to a file.
	log, err := os.Create(filepath.Join(b.dir, "sandboxd.log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(b.sandboxd, append([]string{"--base", filepath.Join(b.dir, "daemon"), "--token", token, "--port", "0"}, flags...)...)
	cmd.Stderr = log
	out, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, errors.Join(cmd.Process.Signal(syscall.SIGTERM), cmd.Wait())) }()
	var addr string
	if _, err := fmt.Fscanf(bufio.NewReader(out), "sandboxd listening on %s\n", &addr); err != nil {
		text, _ := os.ReadFile(log.Name())
		return fmt.Errorf("it did not start: %s", text)
	}
	d := &daemonBench{localBench{bench: b, ctx: ctx}, cmd.Process.Pid, addr, token}
	if d.peer, err = newEnvd(b.envd); err != nil {
		return err
	}
	if d.provider, err = remote.New(remote.Options{URL: "http://" + addr, Token: token}); err != nil {
		return err
	}
	defer d.provider.Close()
	if d.sb, err = d.provider.Create(ctx, sandbox.Spec{}); err != nil {
		return err
	}
	return part(d)
}

func (d *daemonBench) calls() error {
	ours := timed(func() error { return run(d.ctx, d.sb, sandbox.Cmd{Script: "true"}) })
	plain, peer := d.program("bash", "-c", "true"), d.peer.job(func() error { return d.peer.bash("true", 0) })
	script := strings.Join(zeros(largeFile), " ")
	stdout := counted(largeFile, func(w *counter) error { return run(d.ctx, d.sb, sandbox.Cmd{Script: script, Stdout: w}) })
	return d.measure(
		row{"daemon/bash -c true", 1000, ours, []baseline{{"os/exec", plain, 0}, {"envd", peer, 2}}},
		row{"daemon/bash -c true, 16 callers x 20", 10, together(16, 20, ours), []baseline{{"os/exec", together(16, 20, plain), 0}, {"envd", together(16, 20, peer), 2}}},
		row{"daemon/stdout 256 MiB", 9, stdout, []baseline{
			{"os/exec", d.program("bash", "-c", script), 0},
			{"envd", d.peer.job(func() error { return d.peer.bash(script, largeFile) }), 1.2},
		}},
	)
}

func (d *daemonBench) transfers() error {
	path := &hops{ctx: d.ctx, dir: d.dir}
	defer path.close()
	bare, err := path.file("unix", "tcp")
	if err != nil {
		return err
	}
	// The daemon reads a large file by itself, which leaves one hop.
	short := &hops{ctx: d.ctx, dir: d.dir}
	defer short.close()
	direct, err := short.file("tcp")
	if err != nil {
		return err
	}
	for _, size := range fileSizes(0.8, 0.8) {
		if size.bytes == largeFile {
			bare.read = direct.read
		}
		if err := d.files(d.ctx, d.sb, "daemon", size, bare, d.peer.file(filepath.Join(d.dir, "daemon-envd"), size.speedup)); err != nil {
			return err
		}
	}
	return nil
}

func (d *daemonBench) listing() error {
	flat := filepath.Join(d.dir, "daemon-flat")
	if err := errors.Join(makeTree(flat, 1), seed.Dir(d.ctx, d.sb, flat, seed.DirOptions{})); err != nil {
		return err
	}
	ours := timed(func() error {
		entries, err := d.sb.ReadDir(d.ctx, "d0")
		if err == nil && len(entries) != treeFiles {
			return fmt.Errorf("listed %d entries", len(entries))
		}
		return err
	})
	return d.measure(row{"daemon/list 10,000 entries", 20, ours, []baseline{{"envd", d.peer.job(func() error { return d.peer.list(flat + "/d0") }), 4}}})
}

// crowded has ten callers create the sandboxes, and then run a command in each.
func (d *daemonBench) crowded() error {
	const callers = 10
	if err := d.sb.Close(); err != nil {
		return err
	}
	all := make([]*sandbox.Sandbox, crowd)
	for _, step := range []struct {
		name string
		do   func(i int64) error
	}{
		{"create", func(i int64) (err error) { all[i], err = d.provider.Create(d.ctx, sandbox.Spec{}); return err }},
		{"a command each", func(i int64) error { return run(d.ctx, all[i], sandbox.Cmd{Script: "true"}) }},
	} {
		var next atomic.Int64
		took, err := together(callers, crowd/callers, timed(func() error { return step.do(next.Add(1) - 1) }))()
		if err != nil {
			return err
		}
		fmt.Printf(rowFormat, "daemon/500 sandboxes, "+step.name, format(took), "", "", "", "")
	}
	return d.resident("daemon/500 sandboxes, its memory", "VmRSS:", 0)
}

func (d *daemonBench) peak() error {
	const size = 10 << 30
	if _, err := counted(size, func(w *counter) error { return run(d.ctx, d.sb, sandbox.Cmd{Args: zeros(size), Stdout: w}) })(); err != nil {
		return err
	}
	// The way in has buffers of its own.
	zero, err := os.Open("/dev/zero")
	if err != nil {
		return err
	}
	defer zero.Close()
	if err := run(d.ctx, d.sb, sandbox.Cmd{Script: "cat >/dev/null", Stdin: io.LimitReader(zero, size/10)}); err != nil {
		return err
	}
	return d.resident("daemon/memory, peak over 10 GiB", "VmHWM:", 32)
}

// resident prints a figure of the daemon's process, beside its target in MiB if it has one.
func (d *daemonBench) resident(name, field string, target float64) error {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", d.pid))
	if err != nil {
		return err
	}
	var kib float64
	_, value, _ := strings.Cut(string(status), field)
	if _, err := fmt.Sscan(value, &kib); err != nil {
		return err
	}
	met := ""
	if target > 0 {
		met = verdict(kib/1024 <= target, fmt.Sprint(target, " MiB"))
	}
	fmt.Printf(rowFormat, name, fmt.Sprintf("%.2f MiB", kib/1024), "", "", "", met)
	return nil
}
