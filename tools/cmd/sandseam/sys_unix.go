//go:build unix

package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"sync"

	"golang.org/x/sys/unix"
)

func isClosedPipe(err error) bool { return errors.Is(err, unix.EPIPE) }

func enableEscapes(*os.File) {}

// inBackground reports whether f is this program's terminal, and another job has it.
func inBackground(f *os.File) bool {
	owner, err := unix.IoctlGetInt(int(f.Fd()), unix.TIOCGPGRP)
	own, _ := unix.Getpgid(0)
	return err == nil && owner != own
}

// ignoreTTIN makes a read of the terminal from the background fail, not stop the
// program. Children inherit that, so it waits until the first read.
var ignoreTTIN = sync.OnceFunc(func() { signal.Ignore(unix.SIGTTIN) })

func readStdin(p []byte) (int, error) {
	ignoreTTIN()
	return os.Stdin.Read(p)
}

// resizes returns a function that waits until the terminal's size may have
// changed, and reports false once ctx has ended.
func resizes(ctx context.Context) func() bool {
	changed := make(chan os.Signal, 1)
	signal.Notify(changed, unix.SIGWINCH)
	return func() bool {
		select {
		case <-changed:
			return true
		case <-ctx.Done():
			signal.Stop(changed)
			return false
		}
	}
}
