package driver

import (
	"context"
	"errors"
	"io"
	"net"

	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// Unsupported answers every optional call with [errors.ErrUnsupported]. A driver
// embeds it and overrides what it can do.
type Unsupported struct{}

var _ Guest = Unsupported{}

func lacks(what string) error {
	return Errorf(errors.ErrUnsupported, "this sandbox does not support %s", what)
}

// Run implements [Commands].
func (Unsupported) Run(context.Context, Cmd) (Exit, error) {
	return Exit{ExitCode: -1}, lacks("commands")
}

// Detach implements [Processes].
func (Unsupported) Detach(context.Context, Cmd) (ProcessInfo, error) {
	return ProcessInfo{}, lacks("detached processes")
}

// Processes implements [Processes].
func (Unsupported) Processes(context.Context) ([]ProcessInfo, error) {
	return nil, lacks("listing processes")
}

// Attach implements [Processes].
func (Unsupported) Attach(context.Context, AttachRequest, func(Chunk) error) (ProcessInfo, error) {
	return ProcessInfo{}, lacks("detached processes")
}

// Input implements [Processes].
func (Unsupported) Input(context.Context, InputRequest, io.Reader) error {
	return lacks("detached processes")
}

// Control implements [Processes].
func (Unsupported) Control(context.Context, Control) (ProcessInfo, error) {
	return ProcessInfo{}, lacks("controlling processes")
}

// Sweep implements [Processes].
func (Unsupported) Sweep(context.Context, SweepRequest) (PruneReport, error) {
	return PruneReport{}, lacks("detached processes")
}

// ReadFile implements [Files].
func (Unsupported) ReadFile(context.Context, ReadRequest, io.Writer) error {
	return lacks("reading files")
}

// WriteFile implements [Files].
func (Unsupported) WriteFile(context.Context, WriteRequest, io.Reader) error {
	return lacks("writing files")
}

// Stat implements [Files].
func (Unsupported) Stat(context.Context, StatRequest) (FileInfo, error) {
	return FileInfo{}, lacks("describing files")
}

// ReadDir implements [Files].
func (Unsupported) ReadDir(context.Context, Path) ([]FileInfo, error) {
	return nil, lacks("listing directories")
}

// Change implements [Files].
func (Unsupported) Change(context.Context, Change) error { return lacks("changing files") }

// ReadTree implements [Files].
func (Unsupported) ReadTree(context.Context, Path, tree.Visitor) error {
	return lacks("reading trees")
}

// WriteTree implements [Files].
func (Unsupported) WriteTree(context.Context, TreeRequest, tree.Source) error {
	return lacks("writing trees")
}

// Glob implements [Search].
func (Unsupported) Glob(context.Context, GlobRequest) (GlobResult, error) {
	return GlobResult{}, lacks("searching")
}

// Grep implements [Search].
func (Unsupported) Grep(context.Context, GrepRequest) (GrepResult, error) {
	return GrepResult{}, lacks("searching")
}

// Watch implements [Search].
func (Unsupported) Watch(context.Context, WatchRequest, func(Event) error) error {
	return lacks("watching")
}

// Scan implements [Search].
func (Unsupported) Scan(context.Context, ScanRequest, tree.Visitor) error {
	return lacks("scanning, which checkpoints and reviews need")
}

// Dial implements [Ports].
func (Unsupported) Dial(context.Context, int) (net.Conn, error) { return nil, lacks("ports") }

// Listen implements [Ports].
func (Unsupported) Listen(context.Context, int) (net.Listener, error) { return nil, lacks("ports") }

// Pause implements [Lifetime].
func (Unsupported) Pause(context.Context) error { return lacks("pausing") }

// Resume implements [Lifetime].
func (Unsupported) Resume(context.Context) error { return lacks("pausing") }

// Stats implements [Lifetime].
func (Unsupported) Stats(context.Context) (Stats, error) { return Stats{}, lacks("stats") }
