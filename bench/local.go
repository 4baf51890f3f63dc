package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	local "github.com/sandseam/sandseam/sandbox-local"
)

// A localBench holds what the rows of the local backend share.
type localBench struct {
	*bench
	ctx      context.Context
	provider *sandbox.Provider
	sb       *sandbox.Sandbox
	peer     *envd
	state    string
}

func (b *bench) local(ctx context.Context) (err error) {
	l := &localBench{bench: b, ctx: ctx, state: filepath.Join(b.dir, "state")}
	if l.peer, err = newEnvd(b.envd); err != nil {
		return err
	}
	if l.provider, err = local.New(local.Options{Dir: l.state}); errors.Is(err, errors.ErrUnsupported) {
		fmt.Printf("%-38s %v\n", "local", err)
		return nil
	} else if err != nil {
		return err
	}
	defer l.provider.Close()
	if l.sb, err = l.provider.Create(ctx, sandbox.Spec{}); err != nil {
		return err
	}
	for _, part := range []func() error{l.commands, l.creation, l.memory, l.streams, l.fileRows, l.trees, l.search, l.tools, l.egressRows, l.checkpoints} {
		if err := part(); err != nil {
			return err
		}
	}
	return nil
}

// host runs a program of this machine as an agent would: with its output
// collected, and with no more environment than a sandbox has.
func (l *localBench) host(stdout io.Writer, args ...string) error {
	cmd := exec.CommandContext(l.ctx, args[0], args[1:]...)
	var stderr bytes.Buffer
	cmd.Env, cmd.Stdout, cmd.Stderr = []string{"PATH=/usr/bin:/bin", "SHELL=/bin/bash", "HOME=" + l.dir}, stdout, &stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s: %w: %s", args[0], err, &stderr)
	}
	return nil
}

// program returns nil when it is not installed.
func (l *localBench) program(args ...string) job {
	name, err := exec.LookPath(args[0])
	if err != nil {
		return nil
	}
	return timed(func() error { return l.host(new(counter), append([]string{name}, args[1:]...)...) })
}

func together(callers, each int, one job) job {
	if one == nil {
		return nil
	}
	return timed(func() error {
		errs := make([]error, callers)
		var wg sync.WaitGroup
		for i := range callers {
			wg.Go(func() {
				for n := 0; n < each && errs[i] == nil; n++ {
					_, errs[i] = one()
				}
			})
		}
		wg.Wait()
		return errors.Join(errs...)
	})
}

func (l *localBench) commands() error {
	ours := timed(func() error { return run(l.ctx, l.sb, sandbox.Cmd{Script: "true"}) })
	plain, peer := l.program("bash", "-c", "true"), l.peer.job(func() error { return l.peer.bash("true", 0) })
	const script = "echo up; sleep 0.01"
	first := func() (time.Duration, error) {
		w := &firstWrite{start: time.Now()}
		err := run(l.ctx, l.sb, sandbox.Cmd{Script: script, Stdout: w})
		return w.after, err
	}
	if err := l.measure(
		row{"local/bash -c true", 1000, ours, []baseline{{"os/exec", plain, 1 / 1.25}, {"envd", peer, 2}}},
		row{"local/bash -c true, 16 callers x 20", 10, together(16, 20, ours), []baseline{{"os/exec", together(16, 20, plain), 0}, {"envd", together(16, 20, peer), 2}}},
	); err != nil || !l.wants("local/first output") {
		return err
	}
	plainFirst := func() (time.Duration, error) {
		w := &firstWrite{start: time.Now()}
		err := l.host(w, "bash", "-c", script)
		return w.after, err
	}
	times, err := medians([]job{first, plainFirst}, 100)
	if err == nil {
		fmt.Printf(rowFormat, "local/first output", format(times[0]), "os/exec", format(times[1]), "", verdict(times[0] <= 3*time.Millisecond, "3 ms"))
	}
	return err
}

type firstWrite struct {
	start time.Time
	after time.Duration
}

func (w *firstWrite) Write(p []byte) (int, error) {
	if w.after == 0 {
		w.after = time.Since(w.start)
	}
	return len(p), nil
}

func (l *localBench) creation() error {
	bwrap := l.program("bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "true")
	rows := []row{{"local/create, first command", 100, create(l.ctx, l.provider, sandbox.Spec{}), []baseline{{"bwrap", bwrap, 1.0 / 2}}}}
	if cli := l.program(l.cli, "run", "--on", "local:?dir="+l.state, "--", "true"); cli != nil {
		rows = append(rows, row{"local/sandseam run -- true", 50, cli, []baseline{{"bwrap", bwrap, 1.0 / 5}}})
	} else if l.wants("local/sandseam run -- true") {
		fmt.Printf("%-38s %s is not built: make build\n", "local/sandseam run -- true", l.cli)
	}
	return l.measure(rows...)
}

// memory reads the guest's own figures, as a command sees them.
func (l *localBench) memory() error {
	for _, m := range []struct {
		name, field       string
		stream, sandboxes int
		target            float64
	}{{"local/memory, idle guest", "VmRSS:", 0, 9, 5.5}, {"local/memory, peak over 10 GiB", "VmHWM:", 10 << 30, 1, 32}} {
		if !l.wants(m.name) {
			continue
		}
		sizes := make([]float64, m.sandboxes)
		for i := range sizes {
			var err error
			if sizes[i], err = l.guestMemory(m.field, m.stream); err != nil {
				return err
			}
		}
		slices.Sort(sizes)
		mib := sizes[len(sizes)/2]
		fmt.Printf(rowFormat, m.name, fmt.Sprintf("%.2f MiB", mib), "", "", "", verdict(mib <= m.target, fmt.Sprint(m.target, " MiB")))
	}
	return nil
}

func (l *localBench) guestMemory(field string, stream int) (mib float64, err error) {
	sb, err := l.provider.Create(l.ctx, sandbox.Spec{})
	if err != nil {
		return 0, err
	}
	if err = run(l.ctx, sb, sandbox.Cmd{Args: zeros(stream), Stdout: io.Discard}); err != nil {
		return 0, err
	}
	time.Sleep(time.Second)
	res, err := sb.Run(l.ctx, sandbox.Cmd{Args: []string{"grep", field, "/proc/1/status"}})
	if err = errors.Join(err, sb.Close()); err != nil {
		return 0, err
	}
	var kib float64
	_, err = fmt.Sscan(strings.TrimPrefix(string(res.Stdout), field), &kib)
	return kib / 1024, err
}

func zeros(size int) []string { return []string{"head", "-c", strconv.Itoa(size), "/dev/zero"} }

func (l *localBench) streams() error {
	script := strings.Join(zeros(largeFile), " ")
	stdout := counted(largeFile, func(w *counter) error { return run(l.ctx, l.sb, sandbox.Cmd{Script: script, Stdout: w}) })
	return l.measure(
		row{"local/stdout 256 MiB", 9, stdout, []baseline{
			{"os/exec", l.program("bash", "-c", script), 0},
			{"envd", l.peer.job(func() error { return l.peer.bash(script, largeFile) }), 2},
		}},
		row{"local/port 256 MiB", 9, counted(largeFile, l.throughPort(script)), []baseline{{"stdout", stdout, 1.0 / 2}}},
	)
}

// throughPort has a command write to a TCP port that leads out of the sandbox.
func (l *localBench) throughPort(script string) func(*counter) error {
	return func(w *counter) error {
		ln, err := l.sb.Listen(l.ctx, 0)
		if err != nil {
			return err
		}
		defer ln.Close()
		_, port, _ := strings.Cut(ln.Addr().String(), ":")
		p, err := l.sb.Start(l.ctx, sandbox.Cmd{Script: script + " >/dev/tcp/127.0.0.1/" + port})
		if err != nil {
			return err
		}
		conn, err := ln.Accept()
		if err != nil {
			return err
		}
		defer conn.Close()
		_, err = io.Copy(w, conn)
		_, waitErr := p.Wait(l.ctx)
		return errors.Join(err, waitErr)
	}
}

func (l *localBench) fileRows() error {
	name := filepath.Join(l.dir, "file")
	plain := fileBaseline{"os", func(data []byte) error { return os.WriteFile(name, data, 0o644) }, func(w io.Writer) error {
		f, err := os.Open(name)
		if err != nil {
			return err
		}
		defer f.Close()
		return copyAll(w, f)
	}, 0}
	path := &hops{ctx: l.ctx, dir: l.dir}
	defer path.close()
	bare, err := path.file("unix")
	if err != nil {
		return err
	}
	other := &hops{ctx: l.ctx, dir: l.dir}
	defer other.close()
	overlapping, err := other.overlapping()
	if err != nil {
		return err
	}
	for _, size := range fileSizes(2, 2) {
		// Either of two targets will do, and a large file's is that against plain calls.
		against := []fileBaseline{plain, bare, overlapping, l.peer.file(name+"-envd", size.speedup)}
		if size.bytes == largeFile {
			plain.speedup = 0.7
			against = []fileBaseline{plain, bare, l.peer.file(name+"-envd", 0)}
		}
		if err := l.files(l.ctx, l.sb, "local", size, against...); err != nil {
			return err
		}
	}
	return nil
}
