package main

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

const (
	progressTick = 250 * time.Millisecond
	clearLine    = "\r\x1b[K"
)

// progress is one line on a terminal that tells of slow work. Work that ends
// before the first tick shows nothing.
type progress struct {
	mu    sync.Mutex
	state sandbox.Progress
}

// withProgress calls fn, and meanwhile shows its progress if stderr is a terminal.
func (a *app) withProgress(step string, fn func(*progress) error) error {
	p := &progress{state: sandbox.Progress{Step: step}}
	if !isTerminal(os.Stderr) || inBackground(os.Stderr) || os.Getenv("TERM") == "dumb" {
		return fn(p)
	}
	enableEscapes(os.Stderr)
	var wg sync.WaitGroup
	stop := make(chan struct{})
	wg.Go(func() { p.draw(a.stderr, stop) })
	defer wg.Wait()
	defer close(stop)
	return fn(p)
}

func (p *progress) set(state sandbox.Progress) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.state = state
}

// Write counts b as done.
func (p *progress) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.state.Done += int64(len(b))
	return len(b), nil
}

// count shows each entry of src as it passes.
func (p *progress) count(src tree.Source) tree.Source {
	return func(visit tree.Visitor) error {
		return src(func(e tree.Entry, content io.Reader) error {
			p.set(sandbox.Progress{Step: "copying " + e.Name})
			return visit(e, content)
		})
	}
}

func (p *progress) draw(w io.Writer, stop <-chan struct{}) {
	start, tick := time.Now(), time.NewTicker(progressTick)
	defer tick.Stop()
	for erase := ""; ; erase = clearLine {
		select {
		case <-stop:
			fmt.Fprint(w, erase)
			return
		case <-tick.C:
		}
		line := []rune(p.line(time.Since(start)))
		// A line that wraps could not be erased.
		if cols, _, err := term.GetSize(int(os.Stderr.Fd())); err == nil && cols > 0 {
			line = line[:min(len(line), cols-1)]
		}
		fmt.Fprint(w, clearLine, string(line))
	}
}

func (p *progress) line(elapsed time.Duration) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	line := printable(p.state.Step)
	if p.state.Total > 0 {
		line += fmt.Sprintf(" %d%%", 100*p.state.Done/p.state.Total)
	}
	return fmt.Sprintf("%s (%s)", line, elapsed.Truncate(time.Second))
}
