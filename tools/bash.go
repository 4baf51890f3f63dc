package tools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/shell"
)

const (
	defaultTimeout = 2 * time.Minute
	progressEvery  = time.Second
	// maxScript leaves room for the shell's state within sandbox.MaxCommand.
	maxScript = 256 << 10
)

type bashArgs struct {
	Command    string  `json:"command" doc:"The shell text to run."`
	Timeout    float64 `json:"timeout,omitempty" min:"0" max:"86400" doc:"Seconds until the command is ended. Default: 120, or never in the background."`
	Background bool    `json:"background,omitempty" doc:"Return at once with a job for job_read and job_stop. Use it for servers and long builds."`
	Directory  string  `json:"directory,omitempty" doc:"Where to run this one command: absolute, or relative to the workspace. Default: the shell's directory."`
}

func (b *Toolbox) defineBash() {
	define(b, definition[bashArgs]{
		name: "bash",
		description: "Run a command in the sandbox's shell: bash, or sh where there is no bash. The directory, variables and functions " +
			"carry over to the next call. There is no terminal and no input. Stdout and stderr come together; of long output you get " +
			"the start, the end, and a file that holds all of it.",
		hints: Hints{Destructive: true, OpenWorld: b.sandbox().Capabilities().Network == sandbox.NetworkOpen || b.opts.Egress != nil},
		check: func(_ context.Context, a *bashArgs) (Request, error) {
			if len(a.Command) > maxScript {
				return Request{}, fmt.Errorf(`argument "command" holds %d bytes and the most is %d: put large text in a file with the write tool`, len(a.Command), maxScript)
			}
			req := Request{Command: a.Command, Changes: true}
			if a.Directory != "" {
				req.Paths = b.locate(&a.Directory)
			}
			return req, nil
		},
		run: b.bash,
	})
}

func (b *Toolbox) bash(ctx context.Context, a bashArgs) (Result, error) {
	cmd := sandbox.Cmd{Script: a.Command, Dir: a.Directory}
	if a.Timeout > 0 {
		cmd.Timeout = max(seconds(a.Timeout), time.Millisecond)
	}
	if a.Background {
		return b.startJob(ctx, cmd)
	}
	out, before := new(output), b.shell.Dir()
	cmd.Timeout, cmd.Stdout, cmd.Stderr = cmp.Or(cmd.Timeout, defaultTimeout), out, out
	stop := reportWhile(ctx, func() string { return fmt.Sprintf("running, with %d bytes of output", out.total.Load()) })
	res, err := b.shell.Run(ctx, cmd)
	stop()

	text := b.present(ctx, out, a.Command, err == nil || errors.Is(err, sandbox.ErrTimeout))
	if text == "" && err == nil && res.ExitCode == 0 {
		text = "(no output)"
	}
	text = withNotes(text, b.refusals.notes()...)
	result := textResult(withNotes(text, append(shellNotes(res, before, err), howItEnded(res.Exit, cmd.Timeout, err))...))
	result.IsError = err != nil || res.ExitCode != 0
	return result, nil
}

func seconds(n float64) time.Duration { return time.Duration(n * float64(time.Second)) }

// shellNotes tells what the model would not expect of the shell's state.
func shellNotes(res shell.Result, before string, err error) (notes []string) {
	if res.LostDir != "" {
		notes = append(notes, fmt.Sprintf("The shell's directory %s is gone, so this command started in the workspace.", display(res.LostDir)))
	}
	switch {
	case res.Unsaved != nil && err == nil:
		notes = append(notes, fmt.Sprintf("The directory, variables and functions are as before this command: %v.", res.Unsaved))
	case res.DirGone:
		notes = append(notes, fmt.Sprintf("The shell's directory %s no longer exists: the next command starts in the workspace.", display(res.Dir)))
	case res.Dir != before:
		notes = append(notes, fmt.Sprintf("The shell is now in %s.", display(res.Dir)))
	}
	return notes
}

// howItEnded says how a command ended, or nothing if it succeeded.
func howItEnded(exit sandbox.Exit, timeout time.Duration, err error) string {
	switch {
	case errors.Is(err, sandbox.ErrTimeout):
		return fmt.Sprintf("Timed out after %v, and was ended with all its children. The shell is as before this command. "+
			"Give a longer timeout, or set background.", timeout)
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return "Cancelled. The shell is as before this command."
	case errors.Is(err, sandbox.ErrLost):
		return fmt.Sprintf("Failed: %v. The command may have run: check before you repeat it.", err)
	case err != nil:
		return fmt.Sprintf("Failed: %v.", err)
	case exit.OutOfMemory:
		return fmt.Sprintf("Exit code %d: killed for passing the sandbox's memory limit.", exit.ExitCode)
	case exit.Signal != 0:
		return fmt.Sprintf("Exit code %d: killed by %v.", exit.ExitCode, exit.Signal)
	case exit.ExitCode != 0:
		return fmt.Sprintf("Exit code %d.", exit.ExitCode)
	}
	return ""
}

// withNotes adds our own remarks to text, each on a line in brackets.
func withNotes(text string, notes ...string) string {
	for _, note := range notes {
		if note == "" {
			continue
		}
		if text != "" && !strings.HasSuffix(text, "\n") {
			text += "\n"
		}
		text += "[" + shorten(note, maxMessage) + "]"
	}
	return text
}

// reportWhile reports progress at intervals until stop is called.
func reportWhile(ctx context.Context, message func() string) (stop func()) {
	if ctx.Value(progressKey{}) == nil {
		return func() {}
	}
	var wg sync.WaitGroup
	done := make(chan struct{})
	wg.Go(func() {
		for n := int64(1); ; n++ {
			select {
			case <-done:
				return
			case <-time.After(progressEvery):
				report(ctx, Progress{Message: message(), Done: n})
			}
		}
	})
	return func() {
		close(done)
		wg.Wait()
	}
}
