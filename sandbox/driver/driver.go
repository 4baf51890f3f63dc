// Package driver holds what a sandbox backend implements. Programs use package
// sandbox instead, which validates each request, fills in defaults and captures
// output before a driver sees it.
//
// Every method is safe for concurrent use, returns once its context ends, and
// reports failures with the classes in this package (see [Errorf]). A method
// that is handed a writer or a callback never calls it after returning.
package driver

import (
	"context"
	"io"
	"net"

	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// A Provider makes and finds sandboxes. It never lists, changes or deletes
// anything that it did not create.
type Provider interface {
	// Create returns once a command would work. The spec has been validated
	// and has a name. All of it is enforced, or Create refuses with
	// [errors.ErrUnsupported]; a taken name is [fs.ErrExist]. On failure
	// nothing is left behind. The context bounds the call, not the sandbox.
	Create(ctx context.Context, spec Spec) (Sandbox, error)

	// Open joins a sandbox, and first starts it if it is kept but stopped.
	// Secrets are never stored, so a start takes them from secrets. An unknown
	// or expired name is [fs.ErrNotExist].
	Open(ctx context.Context, name string, secrets []Mount) (Sandbox, error)

	// List describes every sandbox, running or not.
	List(ctx context.Context) ([]Info, error)

	// Destroy ends a sandbox and deletes its files, but nothing mounted into
	// it. An unknown name is [fs.ErrNotExist].
	Destroy(ctx context.Context, name string) error

	// Prune deletes at most limit things that are proven abandoned or expired.
	Prune(ctx context.Context, limit int) (PruneReport, error)

	// Close releases the provider, after all of its sandboxes were closed.
	Close() error
}

// A Sandbox is one connection to one sandbox.
type Sandbox interface {
	Guest
	Lifetime
}

// A Guest is the work done inside a sandbox, and all that package wire carries.
// Embed [Unsupported] to implement only a part.
type Guest interface {
	Commands
	Processes
	Files
	Search
	Ports
}

// Lifetime is the work done on a sandbox from outside.
type Lifetime interface {
	// Info describes the sandbox as it was when this connection was made.
	Info() Info

	// Pause freezes every process. Until Resume, calls into the sandbox fail
	// with [ErrUnavailable]. Both are no-ops when already in that state.
	Pause(ctx context.Context) error
	Resume(ctx context.Context) error

	// Stats measures the sandbox's use of resources.
	Stats(ctx context.Context) (Stats, error)

	// Destroy ends the sandbox and closes this connection.
	Destroy(ctx context.Context) error

	// Close ends this connection and its foreground commands. It destroys the
	// sandbox if that is temporary and this connection created it.
	Close() error
}

// Commands runs foreground commands.
type Commands interface {
	// Run returns when the command's own process has exited and what it wrote
	// is delivered. Stdout and Stderr are never written concurrently, and a nil
	// one discards. On a timeout, a cancel, or an error from one of the three
	// streams, it ends every descendant and returns that error beside the Exit.
	// It does not wait for a Read of Stdin that is blocked.
	Run(ctx context.Context, cmd Cmd) (Exit, error)
}

// Processes manages commands that outlive a call. A process is named by its ID
// or its Name; an unknown one is [ErrNoProcess].
type Processes interface {
	// Detach starts cmd with its output going to a bounded log. The streams of
	// cmd are nil. If cmd.Key was used before, it returns that process instead.
	Detach(ctx context.Context, cmd Cmd) (ProcessInfo, error)

	// Processes lists running commands and finished detached ones, oldest first.
	Processes(ctx context.Context) ([]ProcessInfo, error)

	// Attach passes a detached process's log to fn, in order, and returns the
	// state of the process when it stopped reading.
	Attach(ctx context.Context, req AttachRequest, fn func(Chunk) error) (ProcessInfo, error)

	// Input copies r to a detached process's standard input.
	Input(ctx context.Context, req InputRequest, r io.Reader) error

	// Control acts on a process and returns its state afterwards.
	Control(ctx context.Context, req Control) (ProcessInfo, error)

	// Sweep forgets finished detached processes, with their logs. It keeps one
	// that has a descendant left. Keys are never forgotten.
	Sweep(ctx context.Context, req SweepRequest) (PruneReport, error)
}

// Files reads and changes files with the rights of the request's user. A
// relative path starts at the workspace, and means what it means to a command.
type Files interface {
	// ReadFile copies a regular file, or a range of it, to w.
	ReadFile(ctx context.Context, req ReadRequest, w io.Writer) error

	// WriteFile makes parents and replaces the file, all or nothing. It goes
	// through symlinks, dangling ones too, and keeps an existing file's mode.
	WriteFile(ctx context.Context, req WriteRequest, r io.Reader) error

	// Stat describes one file.
	Stat(ctx context.Context, req StatRequest) (FileInfo, error)

	// ReadDir describes a directory's entries, sorted by name, without
	// following those that are symlinks.
	ReadDir(ctx context.Context, dir Path) ([]FileInfo, error)

	// Change makes one change to the file system's structure.
	Change(ctx context.Context, req Change) error

	// ReadTree visits what is below a directory, as [tree.Dir] does.
	ReadTree(ctx context.Context, dir Path, visit tree.Visitor) error

	// WriteTree puts a tree below a directory, as [tree.Extract] does.
	WriteTree(ctx context.Context, req TreeRequest, src tree.Source) error
}

// Search finds files and notices changes. Paths in its results are relative to
// the request's directory, with slashes.
type Search interface {
	// Glob lists the paths that match a pattern, sorted.
	Glob(ctx context.Context, req GlobRequest) (GlobResult, error)

	// Grep lists the lines that match a pattern, sorted by path and line.
	Grep(ctx context.Context, req GrepRequest) (GrepResult, error)

	// Watch calls fn with [EventReady] once changes are being noticed, then
	// with each change, until the context ends or fn fails.
	Watch(ctx context.Context, req WatchRequest, fn func(Event) error) error

	// Scan lists a directory with stamps, or reads chosen files of it.
	Scan(ctx context.Context, req ScanRequest, visit tree.Visitor) error
}

// Ports reaches TCP ports on the sandbox's own loopback. Connections have a
// CloseWrite method. The context bounds the call, not what it returns.
type Ports interface {
	Dial(ctx context.Context, port int) (net.Conn, error)

	// Listen takes a free port when port is 0; the listener's Addr, a
	// [*net.TCPAddr], tells which.
	Listen(ctx context.Context, port int) (net.Listener, error)
}
