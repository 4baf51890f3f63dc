package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/sandseam/sandseam/sandbox"
)

const (
	enterAlternate = "\x1b[?1049h"
	leaveAlternate = "\x1b[?1049l"
	// resetModes undoes what a full-screen program that was killed leaves on: its
	// colours, hidden cursor, key modes, and mouse, focus and paste reports.
	resetModes = "\x1b[m\x1b[?25h\x1b[?1l\x1b>\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?1004l\x1b[?2004l"
)

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// terminal lends the user's terminal to a command.
type terminal struct {
	mu    sync.Mutex
	saved *term.State
}

// run runs cmd with the user's keys going to it unread, and its size following the user's.
func (t *terminal) run(ctx context.Context, sb *sandbox.Sandbox, cmd sandbox.Cmd) (res sandbox.Result, err error) {
	if err := t.makeRaw(); err != nil {
		return res, err
	}
	defer t.restore()
	if isTerminal(os.Stdout) {
		enableEscapes(os.Stdout)
		s := &screen{Writer: cmd.Stdout}
		cmd.Stdout = s
		defer func() {
			if err != nil || res.Signal != 0 || s.alternate {
				s.reset()
			}
		}()
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	resized := resizes(ctx)
	cmd.TTYSize = terminalSize()
	p, err := sb.Start(ctx, cmd)
	if err != nil {
		return res, err
	}
	go func() {
		for last := cmd.TTYSize; resized(); {
			// A resize fails only when the command or the sandbox has ended, which Wait reports.
			if size := terminalSize(); size != last && p.Resize(ctx, size) == nil {
				last = size
			}
		}
	}()
	return p.Wait(context.WithoutCancel(ctx)) // a cancel ends the command, and so the wait
}

func (t *terminal) makeRaw() error {
	if !isTerminal(os.Stdin) {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	saved, err := term.MakeRaw(int(os.Stdin.Fd()))
	if err != nil {
		return fmt.Errorf("set up the terminal: %w", err)
	}
	t.saved = saved
	return nil
}

// restore undoes makeRaw. Any goroutine may call it, at any time.
func (t *terminal) restore() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.saved != nil {
		_ = term.Restore(int(os.Stdin.Fd()), t.saved) // fails only when the terminal is gone
		t.saved = nil
	}
}

// terminalSize is zero, which means the default, when there is no terminal.
func terminalSize() sandbox.TTYSize {
	for _, f := range []*os.File{os.Stdout, os.Stdin, os.Stderr} {
		if cols, rows, err := term.GetSize(int(f.Fd())); err == nil && cols > 0 && rows > 0 {
			return sandbox.TTYSize{Rows: uint16(rows), Cols: uint16(cols)}
		}
	}
	return sandbox.TTYSize{}
}

// screen notes whether the output left the terminal on its alternate screen,
// since leaving that when not on it moves the cursor.
type screen struct {
	io.Writer
	alternate bool
	recent    []byte // the end of the output, for a sequence that spans writes
}

func (s *screen) Write(p []byte) (int, error) {
	s.recent = append(s.recent, p...)
	if on, off := bytes.LastIndex(s.recent, []byte(enterAlternate)), bytes.LastIndex(s.recent, []byte(leaveAlternate)); on != off {
		s.alternate = on > off
	}
	s.recent = append(s.recent[:0], s.recent[max(0, len(s.recent)-len(enterAlternate)):]...)
	return s.Writer.Write(p)
}

func (s *screen) reset() {
	if s.alternate {
		fmt.Fprint(s.Writer, leaveAlternate)
	}
	fmt.Fprint(s.Writer, resetModes)
}

// stdin reads standard input. A job in the background that read its terminal
// would be stopped, whether or not the command wants input, so it waits instead.
type stdin struct{}

func (stdin) Read(p []byte) (int, error) {
	for {
		n, err := readStdin(p)
		if err == nil || !inBackground(os.Stdin) {
			return n, err
		}
		time.Sleep(100 * time.Millisecond)
	}
}
