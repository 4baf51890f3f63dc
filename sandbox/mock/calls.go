package mock

import (
	"context"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/sandseam/sandseam/sandbox"
)

// An Op is a kind of call.
type Op string

// The calls that the mock records. OpRead, OpWrite, OpStat and OpRemove each
// stand for all of their variants, and the tree calls for tar streams too.
const (
	OpCreate    Op = "create"
	OpOpen      Op = "open"
	OpList      Op = "list"
	OpPrune     Op = "prune"
	OpDestroy   Op = "destroy"
	OpClose     Op = "close"
	OpPause     Op = "pause"
	OpResume    Op = "resume"
	OpRun       Op = "run"
	OpProcesses Op = "processes"
	OpControl   Op = "control"
	OpRead      Op = "read"
	OpWrite     Op = "write"
	OpStat      Op = "stat"
	OpReadDir   Op = "readdir"
	OpMkdir     Op = "mkdir"
	OpRename    Op = "rename"
	OpRemove    Op = "remove"
	OpSymlink   Op = "symlink"
	OpChmod     Op = "chmod"
	OpReadTree  Op = "readtree"
	OpWriteTree Op = "writetree"
	OpScan      Op = "scan"
)

// A Call is one call that reached the mock.
type Call struct {
	Op Op
	// Sandbox is the name of the sandbox that the call was about.
	Sandbox string
	// Spec is set for OpCreate.
	Spec sandbox.Spec
	// Cmd is set for OpRun, without its streams. Stdin is what the reply read.
	Cmd   sandbox.Cmd
	Stdin []byte
	// Path is a file call's, as it was given. To is a rename's destination or a
	// symlink's text.
	Path, To string
}

// String returns a line such as "run go test" or "write a.txt".
func (c Call) String() string {
	parts := []string{string(c.Op), Line(c.Cmd), c.Path, c.To}
	return strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), " ")
}

// Line returns the text that replies are matched on: the Script, or the Args
// joined by spaces.
func Line(cmd sandbox.Cmd) string { return cmd.Script + strings.Join(cmd.Args, " ") }

// Calls returns the calls so far of the given kinds, or of all if none is
// given, in the order in which they began.
func (m *Mock) Calls(ops ...Op) []Call {
	m.mu.Lock()
	defer m.mu.Unlock()
	var calls []Call
	for _, c := range m.calls {
		if len(ops) == 0 || slices.Contains(ops, c.Op) {
			calls = append(calls, *c)
		}
	}
	return calls
}

// Commands returns the [Line] of each command so far.
func (m *Mock) Commands() []string {
	var lines []string
	for _, c := range m.Calls(OpRun) {
		lines = append(lines, Line(c.Cmd))
	}
	return lines
}

// A Hold keeps calls open until it is released, or until their context or
// Timeout ends them.
type Hold struct {
	reached, released chan struct{}
	reach, release    sync.Once
}

// NewHold returns a hold for [Reply.Wait].
func NewHold() *Hold {
	return &Hold{reached: make(chan struct{}), released: make(chan struct{})}
}

// Reached returns a channel that is closed once a call has come to the hold.
func (h *Hold) Reached() <-chan struct{} { return h.reached }

// Release lets the held calls, and all later ones, go on.
func (h *Hold) Release() { h.release.Do(func() { close(h.released) }) }

func (h *Hold) wait(ctx context.Context) error {
	h.reach.Do(func() { close(h.reached) })
	select {
	case <-h.released:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// An intercept awaits the next call of one kind.
type intercept struct {
	op    Op
	where string
	do    func(context.Context) error
}

// HoldNext holds the next call of a kind, before it has any effect.
func (m *Mock) HoldNext(op Op) *Hold {
	h := NewHold()
	m.intercept(&intercept{op, caller(), h.wait})
	return h
}

// FailNext makes the next call of a kind fail with err, and have no effect.
func (m *Mock) FailNext(op Op, err error) {
	m.intercept(&intercept{op, caller(), func(context.Context) error { return err }})
}

func (m *Mock) intercept(i *intercept) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.intercepts = append(m.intercepts, i)
}

// record notes the start of a call, and holds or fails it if the test said so.
func (m *Mock) record(ctx context.Context, call *Call) error {
	m.mu.Lock()
	m.calls = append(m.calls, call)
	at := slices.IndexFunc(m.intercepts, func(i *intercept) bool { return i.op == call.Op })
	if at < 0 {
		m.mu.Unlock()
		return nil
	}
	i := m.intercepts[at]
	m.intercepts = slices.Delete(m.intercepts, at, at+1)
	m.mu.Unlock()
	return i.do(ctx)
}

// caller names the line that called the calling function.
func caller() string {
	_, file, line, _ := runtime.Caller(2)
	return fmt.Sprintf("%s:%d", filepath.Base(file), line)
}
