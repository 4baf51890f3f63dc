package tools

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/sandseam/sandseam/sandbox"
)

type jobReadArgs struct {
	Job    string  `json:"job" doc:"The job that bash named."`
	Offset int64   `json:"offset,omitempty" min:"0" doc:"The first byte wanted: the offset that the last read gave. Default: 0."`
	Wait   float64 `json:"wait,omitempty" min:"0" max:"3600" doc:"Seconds to wait for the job to end before reading. Default: 0."`
}

type jobStopArgs struct {
	Job string `json:"job" doc:"The job that bash named."`
}

func (b *Toolbox) defineJobs() {
	define(b, definition[jobReadArgs]{
		name:        "job_read",
		description: "Read a background job's output from an offset, and learn whether it still runs.",
		hints:       Hints{ReadOnly: true, Idempotent: true},
		check: func(_ context.Context, a *jobReadArgs) (Request, error) {
			return Request{Question: fmt.Sprintf("Read the output of job %q?", a.Job)}, nil
		},
		run: b.readJob,
	})
	define(b, definition[jobStopArgs]{
		name:        "job_stop",
		description: "End a background job and every process that it started. Its output stays readable.",
		hints:       Hints{Destructive: true, Idempotent: true},
		check: func(ctx context.Context, a *jobStopArgs) (Request, error) {
			_, err := b.job(ctx, a.Job)
			return Request{Changes: true, Question: fmt.Sprintf("Stop job %q?", a.Job)}, err
		},
		run: b.stopJob,
	})
}

func (b *Toolbox) startJob(ctx context.Context, cmd sandbox.Cmd) (Result, error) {
	// One stream keeps the order in which the two were written.
	cmd.Script, cmd.Detach = "exec 2>&1; "+cmd.Script, true
	p, err := b.shell.Start(ctx, cmd)
	if err != nil {
		return Result{}, err
	}
	return textResult(fmt.Sprintf("Started job %s. Use job_read for its output and job_stop to end it.", p.ID())), nil
}

// job finds a background job, or names those that there are.
func (b *Toolbox) job(ctx context.Context, id string) (*sandbox.Process, error) {
	p, err := b.sandbox().Process(ctx, id)
	if err == nil && p.Info().Detached {
		return p, nil
	} else if err != nil && !errors.Is(err, sandbox.ErrNoProcess) {
		return nil, err
	}
	list, err := b.sandbox().Processes(ctx)
	if err != nil {
		return nil, err
	}
	var ids []string
	for _, info := range list {
		if info.Detached {
			ids = append(ids, info.ID)
		}
	}
	return nil, fmt.Errorf(`argument "job": there is no job %q; the jobs are {%s}, and a restart of the sandbox ends all`,
		shorten(id, maxQuoted), strings.Join(ids, ", "))
}

var errFull = errors.New("the result is full")

func (b *Toolbox) readJob(ctx context.Context, a jobReadArgs) (Result, error) {
	p, err := b.job(ctx, a.Job)
	if err == nil && a.Wait > 0 && p.Info().Running {
		waiting, cancel := context.WithTimeout(ctx, seconds(a.Wait))
		stop := reportWhile(ctx, func() string { return "waiting for the job to end" })
		_, _ = p.Wait(waiting) // the next call tells how it stands, or fails alike
		stop()
		cancel()
		p, err = b.job(ctx, a.Job)
	}
	if err != nil {
		return Result{}, err
	}
	// The state is from before the read, so a job that has ended has no more to say.
	info := p.Info()
	if a.Offset > info.LogEnd {
		return Result{}, fmt.Errorf(`argument "offset" is past the end of the job's output, which is at %d`, info.LogEnd)
	}
	var data []byte
	start := a.Offset
	_, err = p.Attach(ctx, sandbox.AttachOptions{Offset: a.Offset}, func(c sandbox.Chunk) error {
		if c.Gap > 0 {
			data, start = nil, c.End()
		}
		if data = append(data, c.Data[:min(len(c.Data), maxOutput-len(data))]...); len(data) == maxOutput {
			return errFull
		}
		return nil
	})
	if err != nil && len(data) < maxOutput {
		return Result{}, err
	}
	unread := start+int64(len(data)) < info.LogEnd
	if unread || info.Running {
		data = wholeRunes(data)
	}
	var gap, next string
	if start > a.Offset {
		gap = withNotes("", fmt.Sprintf("The %d bytes before this are no longer kept.", start-a.Offset)) + "\n"
	}
	if end := start + int64(len(data)); unread {
		next = fmt.Sprintf(" More output follows, up to offset %d: go on with offset %d.", info.LogEnd, end)
	} else if info.Running {
		next = fmt.Sprintf(" Go on with offset %d.", end)
	}
	return textResult(withNotes(gap+string(data), append(b.refusals.notes(), jobState(info)+next)...)), nil
}

func jobState(info sandbox.ProcessInfo) string {
	switch {
	case info.Running:
		return "The job is running."
	case info.TimedOut:
		return "The job timed out and was ended."
	case info.Exit.ExitCode == 0:
		return "The job has ended. Exit code 0."
	}
	return "The job has ended. " + howItEnded(info.Exit, 0, nil)
}

func (b *Toolbox) stopJob(ctx context.Context, a jobStopArgs) (Result, error) {
	p, err := b.job(ctx, a.Job)
	if err != nil {
		return Result{}, err
	}
	if err = p.Kill(ctx); errors.Is(err, sandbox.ErrFinished) {
		return textResult(fmt.Sprintf("Job %s had ended already. job_read tells how.", p.ID())), nil
	}
	return textResult(fmt.Sprintf("Stopped job %s. Its output stays readable with job_read.", p.ID())), err
}
