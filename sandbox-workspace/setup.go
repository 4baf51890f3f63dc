package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/shell"
)

// The end of a step's output that a [StepError] holds.
const (
	tailLines = 20
	tailBytes = 4 << 10
)

// A StepError is a setup step, or a package manager, that failed.
type StepError struct {
	Script string
	// ExitCode is -1 when the step did not end by itself.
	ExitCode int
	// Output is the end of what it printed, without the secrets.
	Output string
	// Err is the cause, if that is not the exit code.
	Err error
}

func (e *StepError) Error() string {
	text := fmt.Sprintf("the setup step %q failed with exit code %d", e.Script, e.ExitCode)
	if e.Err != nil {
		text = fmt.Sprintf("the setup step %q failed: %v", e.Script, e.Err)
	}
	if e.Output != "" {
		text += ":\n" + e.Output
	}
	return text
}

func (e *StepError) Unwrap() error { return e.Err }

func (w *Workspace) setUp(ctx context.Context) error {
	d := w.Definition
	if d.SetupTimeout > 0 {
		var cancel context.CancelFunc
		// Not ErrTimeout, which is about the command that the caller runs.
		late := driver.Errorf(context.DeadlineExceeded, "setup took more than its %v", d.SetupTimeout)
		ctx, cancel = context.WithTimeoutCause(ctx, d.SetupTimeout, late)
		defer cancel()
	}
	r := &runner{w: w}
	for _, dir := range d.Install {
		scripts, err := w.installers(ctx, w.abs(dir))
		if err != nil {
			return fmt.Errorf("install in %q: %w", dir, err)
		}
		for _, script := range scripts {
			w.step(script)
			if err := r.run(ctx, shell.New(w.Sandbox), sandbox.Cmd{Script: script, Dir: w.abs(dir)}, false); err != nil {
				return err
			}
		}
	}
	sh := shell.New(w.Sandbox)
	for i, step := range d.Setup {
		w.step(strings.Join(step, " & "))
		var err error
		if len(step) == 1 {
			err = r.run(ctx, sh, sandbox.Cmd{Script: step[0]}, i < len(d.Setup)-1)
		} else {
			err = r.together(ctx, sh, step)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

type runner struct {
	w *Workspace
	// mu keeps writes to Options.Output apart.
	mu sync.Mutex
}

// together ends the other scripts as soon as one fails.
func (r *runner) together(ctx context.Context, sh *shell.Shell, scripts []string) (failed error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var wg sync.WaitGroup
	var once sync.Once
	for _, script := range scripts {
		wg.Go(func() {
			if err := r.run(ctx, sh.Fork(), sandbox.Cmd{Script: script}, false); err != nil {
				once.Do(func() { failed = err })
				cancel()
			}
		})
	}
	wg.Wait()
	return failed
}

// run also fails if carry is set and the shell's state did not carry on.
func (r *runner) run(ctx context.Context, sh *shell.Shell, cmd sandbox.Cmd, carry bool) error {
	out := &tail{runner: r}
	cmd.Stdout, cmd.Stderr = out, out
	res, err := sh.Run(ctx, cmd)
	switch {
	case err != nil && ctx.Err() != nil:
		res.ExitCode, err = -1, context.Cause(ctx)
	case errors.Is(err, sandbox.ErrProgram):
		err = errors.New(err.Error()) // it is not the caller's program that is missing
	case err == nil && res.OutOfMemory:
		err = errors.New("it was killed for passing the memory limit")
	case err == nil && res.ExitCode == 0 && carry:
		err = res.Unsaved
	}
	if err == nil && res.ExitCode == 0 {
		return nil
	}
	return &StepError{Script: cmd.Script, ExitCode: res.ExitCode, Output: out.end(), Err: err}
}

// A tail passes output on, and keeps its end.
type tail struct {
	*runner
	kept []byte
}

func (t *tail) Write(p []byte) (int, error) {
	// Far more than is shown, so that no secret is cut in two before it is scrubbed.
	const most = 64 * tailBytes
	if t.kept = append(t.kept, p...); len(t.kept) > 2*most {
		t.kept = slices.Delete(t.kept, 0, len(t.kept)-most)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return cmp.Or(t.w.opts.Output, io.Discard).Write(p)
}

func (t *tail) end() string {
	text := strings.TrimRight(t.w.scrub(string(t.kept)), "\r\n")
	lines := strings.Split(text[max(0, len(text)-tailBytes):], "\n")
	return strings.ToValidUTF8(strings.Join(lines[max(0, len(lines)-tailLines):], "\n"), "")
}
