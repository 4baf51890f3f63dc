package tools

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/shell"
)

// A Toolbox is the tools of one sandbox, and the state that they share. It is
// safe for concurrent use.
type Toolbox struct {
	opts   Options
	tools  []Tool
	policy policy
	shell  *shell.Shell
	saved  savedOutputs

	refusals refusals

	// life ends at Close, and with it the calls under way.
	life  context.Context
	end   context.CancelFunc
	calls sync.WaitGroup

	mu      sync.Mutex
	sb      *sandbox.Sandbox
	closers []func() error
}

// New makes the tools for sb, which stays the caller's to close.
func New(sb *sandbox.Sandbox, opts Options) (*Toolbox, error) {
	if sb == nil {
		return nil, errors.New("tools: the sandbox is nil")
	}
	b := &Toolbox{opts: opts, sb: sb, shell: shell.New(sb)}
	b.life, b.end = context.WithCancel(context.Background())
	for _, add := range []func(){b.defineBash, b.defineJobs, b.defineRead, b.defineWrite, b.defineEdit, b.defineSearch, b.definePath, b.defineCheckpoints} {
		add()
	}
	b.onClose(b.removeSaved)
	if err := b.setUpPolicy(); err != nil {
		b.end()
		return nil, fmt.Errorf("tools: %w", err)
	}
	b.watchEgress()
	return b, nil
}

// Tools lists the tools, always in the same order.
func (b *Toolbox) Tools() []Tool { return slices.Clone(b.tools) }

// Call calls the tool with that name.
func (b *Toolbox) Call(ctx context.Context, name string, args json.RawMessage) Result {
	var names []string
	for _, t := range b.tools {
		if t.Name == name {
			return t.Call(ctx, args)
		}
		names = append(names, t.Name)
	}
	return errorResult(fmt.Errorf("there is no tool %q: the tools are %s", shorten(name, maxQuoted), strings.Join(names, ", ")))
}

// Close ends the calls under way and waits for them. Later calls fail.
func (b *Toolbox) Close() error {
	b.mu.Lock()
	b.end()
	b.mu.Unlock()
	b.calls.Wait()

	b.mu.Lock()
	closers := b.closers
	b.closers = nil
	b.mu.Unlock()
	var errs []error
	for _, fn := range closers {
		errs = append(errs, fn())
	}
	return errors.Join(errs...)
}

// onClose adds work for Close, which does it in order, after the last call.
func (b *Toolbox) onClose(fn func() error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closers = append(b.closers, fn)
}

// enter counts a call in, unless the toolbox is closed.
func (b *Toolbox) enter() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.life.Err() != nil {
		return false
	}
	b.calls.Add(1)
	return true
}

// sandbox returns the sandbox as it is now. A restart replaces it.
func (b *Toolbox) sandbox() *sandbox.Sandbox {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.sb
}

// swap moves the tools, and the shell's state, to sb. It closes nothing.
func (b *Toolbox) swap(sb *sandbox.Sandbox) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.sb = sb
	b.shell.Move(sb)
}
