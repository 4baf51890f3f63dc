package driver

import (
	"io"
	"time"
)

// A Cmd is a command to run. Set either Args or Script.
type Cmd struct {
	// Args is a program and its arguments. No shell is involved.
	Args []string
	// Script runs under bash, or under sh where there is no bash.
	Script string
	// Dir defaults to the workspace, where a relative one starts.
	Dir string
	// Env is set over the sandbox's environment, after Unset is taken out of it.
	Env   map[string]string
	Unset []string
	// User is a name, "uid" or "uid:gid". Empty means the sandbox's.
	User string
	// Login reads the user's shell profile first.
	Login bool
	// Timeout ends the command and all its descendants. Zero means never.
	Timeout time.Duration

	// Stdin defaults to empty.
	Stdin io.Reader
	// Stdout and Stderr get every byte as it comes. A nil one is captured in
	// the result instead.
	Stdout, Stderr io.Writer
	// MaxOutput bounds each captured stream (default 1 MiB), or a detached
	// command's log (default 16 MiB).
	MaxOutput int64

	// TTY runs the command on a terminal of TTYSize (default 24 by 80). All
	// output is then Stdout, and pagers and editors are left enabled.
	TTY     bool
	TTYSize TTYSize

	// Detach makes Start return a process that outlives the calling program,
	// and whose output goes to a log in the sandbox.
	Detach bool
	// Outlive runs a command in the foreground for as long as its caller listens.
	// A cancel, a failed write or a lost connection then detaches it, and its log
	// begins there, or at the first Attach. It takes Name and OpenStdin, not Stdin.
	Outlive bool
	// Name stands for a detached process wherever its ID does. Only one
	// running process can have it.
	Name string
	// Key makes a detached start happen once, however often it is repeated.
	Key string
	// OpenStdin keeps a detached process's input open for later writes.
	OpenStdin bool

	// Started is called once the program is running, before any output.
	Started func(ProcessInfo)
}

// TTYSize is a terminal's size in characters.
type TTYSize struct {
	Rows, Cols uint16
}

// Exit is how a command ended.
type Exit struct {
	// ExitCode is 128+n after signal n, and -1 when it is unknown.
	ExitCode int `json:"exitCode"`
	// Signal is the one that ended the command's own process, or 0.
	Signal Signal `json:"signal,omitempty"`
	// OutOfMemory is whether the command was killed for passing the memory limit.
	OutOfMemory bool          `json:"outOfMemory,omitempty"`
	Duration    time.Duration `json:"duration"`
}

// ProcessInfo describes a command that is running or has finished.
type ProcessInfo struct {
	ID   string `json:"id"`
	Name string `json:"name,omitempty"`
	// PID is the number that the sandbox's own commands see.
	PID int `json:"pid"`
	// Command is the start of the script or the arguments, for display.
	Command  string    `json:"command"`
	Detached bool      `json:"detached"`
	TTY      bool      `json:"tty,omitempty"`
	Started  time.Time `json:"started"`
	Running  bool      `json:"running"`
	// Exit and TimedOut are set once Running is false.
	Exit     Exit `json:"exit,omitzero"`
	TimedOut bool `json:"timedOut,omitempty"`
	// LogStart and LogEnd are the offsets between which the log still holds output.
	LogStart int64 `json:"logStart"`
	LogEnd   int64 `json:"logEnd"`
	// Invocation is set only by [ControlDescribe].
	Invocation Invocation `json:"invocation,omitzero"`
}

// An Invocation is those parts of a [Cmd], whole and as they were given.
type Invocation struct {
	Args   []string          `json:"args,omitempty"`
	Script string            `json:"script,omitempty"`
	Dir    string            `json:"dir,omitempty"`
	Env    map[string]string `json:"env,omitempty"`
}

// An AttachRequest reads a detached process's log. Both output streams share
// one run of offsets, which goes on across restarts.
type AttachRequest struct {
	Process string
	// Offset is the first byte wanted. One past the log's end is [ErrBadOffset].
	Offset int64
	// Follow reads until the process ends, rather than to the log's present end.
	Follow bool
	// NoOutput passes no chunks: with Follow, it only waits.
	NoOutput bool
}

// A Chunk is a piece of a log, or a gap in it. A reader resumes at [Chunk.End].
type Chunk struct {
	Offset int64
	// Gap is the number of bytes at Offset that the log no longer holds. When
	// it is not 0 there is no Data.
	Gap    int64
	Stderr bool
	// Data is valid only until the callback returns.
	Data []byte
}

// End returns the offset that follows c.
func (c Chunk) End() int64 { return c.Offset + c.Gap + int64(len(c.Data)) }

// An InputRequest feeds a detached process.
type InputRequest struct {
	Process string
	// Writer identifies the caller. A new one takes the input over, and those
	// before it get [ErrFenced] from then on.
	Writer string
	// Close ends the input after the data.
	Close bool
	// Once marks the data as the command's own Stdin. A restart could not
	// repeat it, and is refused from then on.
	Once bool
}

// ControlOp is what a [Control] does. Signalling or resizing a process that
// has ended is [ErrFinished].
type ControlOp uint8

const (
	// ControlInspect changes nothing.
	ControlInspect ControlOp = iota
	// ControlSignal sends Signal to the process's group.
	ControlSignal
	// ControlKill ends the process and every descendant, and waits for that.
	// It is [ErrFinished] when none of them was left.
	ControlKill
	// ControlResize sets the terminal's Size.
	ControlResize
	// ControlRestart kills a detached process and runs its command again,
	// under the same ID and into the same log.
	ControlRestart
	// ControlDescribe changes nothing, and fills in the Invocation.
	ControlDescribe
)

// A Control acts on one process.
type Control struct {
	Process string
	Op      ControlOp
	Signal  Signal
	Size    TTYSize
}

// A SweepRequest selects finished processes.
type SweepRequest struct {
	// Age is how long ago they must have ended.
	Age time.Duration
	// Limit is the most to forget.
	Limit int
}
