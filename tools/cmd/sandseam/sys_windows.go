package main

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/windows"
)

func isClosedPipe(err error) bool {
	return errors.Is(err, windows.ERROR_NO_DATA) || errors.Is(err, windows.ERROR_BROKEN_PIPE)
}

// enableEscapes makes a console act on escape sequences.
func enableEscapes(f *os.File) {
	var mode uint32
	if console := windows.Handle(f.Fd()); windows.GetConsoleMode(console, &mode) == nil {
		_ = windows.SetConsoleMode(console, mode|windows.ENABLE_VIRTUAL_TERMINAL_PROCESSING) // an old console only looks worse
	}
}

func inBackground(*os.File) bool { return false }

func readStdin(p []byte) (int, error) { return os.Stdin.Read(p) }

// resizes polls, since Windows has no signal for a change of size.
func resizes(ctx context.Context) func() bool {
	return func() bool {
		time.Sleep(200 * time.Millisecond)
		return ctx.Err() == nil
	}
}
