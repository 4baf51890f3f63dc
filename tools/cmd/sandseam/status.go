package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/sandseam/sandseam/sandbox"
)

// A status ends the program with that exit status and no message.
type status int

const (
	statusUnhealthy status = 1
	statusTimeout   status = 124
	statusFailure   status = 125
	statusCannotRun status = 126
	statusNotFound  status = 127
	statusSignal    status = 128
)

func (s status) Error() string { return "exit status " + strconv.Itoa(int(s)) }

// report prints err, unless it is only a status, and returns the exit status.
func (a *app) report(err error) int {
	var s status
	switch {
	case err == nil || errors.As(err, &s):
		return int(s)
	case errors.Is(err, sandbox.ErrTimeout):
		s = statusTimeout
	case errors.Is(err, sandbox.ErrProgram) && errors.Is(err, fs.ErrNotExist):
		s = statusNotFound
	case errors.Is(err, sandbox.ErrProgram):
		s = statusCannotRun
	default:
		s = statusFailure
	}
	a.warn("%v", err)
	return int(s)
}

// exited turns a command's end into the program's.
func (a *app) exited(exit sandbox.Exit) error {
	if exit.OutOfMemory {
		a.warn("the command was killed for passing the memory limit: raise --memory")
	}
	switch code := exit.ExitCode; {
	case code == 0:
		return nil
	case code < 0 || code > 255:
		return errors.New("the command ended, but its exit status is unknown")
	default:
		return status(code)
	}
}

// warn prints one line, which may quote what a sandbox said.
func (a *app) warn(format string, args ...any) {
	fmt.Fprintln(a.stderr, "sandseam:", printable(oneLine(fmt.Sprintf(format, args...))))
}

func oneLine(text string) string {
	var line strings.Builder
	for part := range strings.Lines(text) {
		if part = strings.TrimSpace(part); part == "" {
			continue
		}
		if so := line.String(); strings.HasSuffix(so, ":") || strings.HasSuffix(so, "?") {
			line.WriteString(" ")
		} else if so != "" {
			line.WriteString("; ")
		}
		line.WriteString(part)
	}
	return line.String()
}

// hintAtList adds the remedy to an error about a sandbox that does not exist.
func hintAtList(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w (sandseam ls lists the sandboxes)", err)
	}
	return err
}

// watchSignals makes a signal cancel the work, so that it cleans up. A further
// one ends the program at once.
func (a *app) watchSignals(cancel context.CancelCauseFunc) {
	// Caught, a closed pipe is a failed write rather than sudden death.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	go func() {
		s := statusSignal + status((<-signals).(syscall.Signal))
		cancel(s)
		// Wrappers such as timeout(1) deliver one signal twice.
		for first := time.Now(); time.Since(first) < time.Second; {
			<-signals
		}
		a.terminal.restore()
		os.Exit(int(s))
	}()
}

// output is a standard stream that cancels the work when its reader has gone.
type output struct {
	file   *os.File
	cancel context.CancelCauseFunc
}

func (o output) Write(p []byte) (int, error) {
	n, err := o.file.Write(p)
	if isClosedPipe(err) {
		o.cancel(statusSignal + status(syscall.SIGPIPE))
	}
	return n, err
}

// stalledWrite is how long after a cancel a call may still be writing.
const stalledWrite = 5 * time.Second

// unlessStalled calls fn, which writes to a standard stream. A write to a full
// pipe cannot be interrupted, so after a cancel fn may have to be left behind.
func unlessStalled(ctx context.Context, fn func() error) error {
	done := make(chan error, 1)
	go func() { done <- fn() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-done:
		return err
	case <-time.After(stalledWrite):
		return ctx.Err()
	}
}

// interruptible returns a reader of r whose reads fail once ctx ends.
func interruptible(ctx context.Context, r io.Reader) io.Reader {
	pr, pw := io.Pipe()
	context.AfterFunc(ctx, func() { pw.CloseWithError(ctx.Err()) })
	go func() {
		_, err := io.Copy(pw, r)
		pw.CloseWithError(err)
	}()
	return pr
}
