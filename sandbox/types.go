package sandbox

import "github.com/sandseam/sandseam/sandbox/driver"

// The types that programs and drivers share. Package driver documents their fields.
type (
	// Spec says what sandbox to make.
	Spec = driver.Spec
	// Progress is the state of a slow step of Create.
	Progress = driver.Progress
	// Network says what a sandbox can reach.
	Network = driver.Network
	// Isolation is the kind of wall around a sandbox.
	Isolation = driver.Isolation
	// Limits bound a whole sandbox.
	Limits = driver.Limits
	// MountKind says what a Mount puts at its target.
	MountKind = driver.MountKind
	// Mount puts something at a path in the sandbox.
	Mount = driver.Mount
	// State is what a sandbox is doing.
	State = driver.State
	// Info describes a sandbox.
	Info = driver.Info
	// Capabilities says what a sandbox can do.
	Capabilities = driver.Capabilities
	// Gap is a guarantee of isolation that does not hold.
	Gap = driver.Gap
	// Stats is a sandbox's use of resources.
	Stats = driver.Stats
	// Room is what a sandbox sees of its machine.
	Room = driver.Room
	// PruneReport says what a sweep deleted and left.
	PruneReport = driver.PruneReport
	// PruneItem is one decision of a sweep.
	PruneItem = driver.PruneItem
	// Cmd is a command to run.
	Cmd = driver.Cmd
	// TTYSize is a terminal's size.
	TTYSize = driver.TTYSize
	// Exit is how a command ended.
	Exit = driver.Exit
	// ProcessInfo describes a process.
	ProcessInfo = driver.ProcessInfo
	// Chunk is a piece of a process's log.
	Chunk = driver.Chunk
	// Signal is a Linux signal.
	Signal = driver.Signal
	// FileInfo describes a file.
	FileInfo = driver.FileInfo
	// FileDetails is what [Sandbox.LstatDetails] adds to a FileInfo.
	FileDetails = driver.FileDetails
	// Attributes are a file's extended attributes in one namespace.
	Attributes = driver.Attributes
	// Invocation is how a process was started.
	Invocation = driver.Invocation
	// GlobResult is the paths that matched.
	GlobResult = driver.GlobResult
	// GrepResult is the lines that matched.
	GrepResult = driver.GrepResult
	// GrepLine is one line of a file.
	GrepLine = driver.GrepLine
	// Event is a change below a watched directory.
	Event = driver.Event
	// EventOp is the kind of an Event.
	EventOp = driver.EventOp
)

// The values of those types.
const (
	NetworkNone = driver.NetworkNone
	NetworkOpen = driver.NetworkOpen

	IsolationNamespace = driver.IsolationNamespace
	IsolationLandlock  = driver.IsolationLandlock
	IsolationNone      = driver.IsolationNone
	IsolationContainer = driver.IsolationContainer
	IsolationVM        = driver.IsolationVM

	MountHost   = driver.MountHost
	MountTmpfs  = driver.MountTmpfs
	MountVolume = driver.MountVolume
	MountSecret = driver.MountSecret
	MountMask   = driver.MountMask

	StateRunning = driver.StateRunning
	StatePaused  = driver.StatePaused
	StateStopped = driver.StateStopped

	GapFiles       = driver.GapFiles
	GapMetadata    = driver.GapMetadata
	GapProcessList = driver.GapProcessList
	GapSignals     = driver.GapSignals
	GapSockets     = driver.GapSockets
	GapSharedTmp   = driver.GapSharedTmp
	GapKernel      = driver.GapKernel
	GapProcessCap  = driver.GapProcessCap

	SIGHUP  = driver.SIGHUP
	SIGINT  = driver.SIGINT
	SIGQUIT = driver.SIGQUIT
	SIGKILL = driver.SIGKILL
	SIGUSR1 = driver.SIGUSR1
	SIGUSR2 = driver.SIGUSR2
	SIGTERM = driver.SIGTERM
	SIGCONT = driver.SIGCONT
	SIGSTOP = driver.SIGSTOP

	EventCreate   = driver.EventCreate
	EventWrite    = driver.EventWrite
	EventRemove   = driver.EventRemove
	EventChmod    = driver.EventChmod
	EventOverflow = driver.EventOverflow
)

// The classes of error, for [errors.Is]. Those of io/fs and context, and
// [errors.ErrUnsupported], are used too.
var (
	// ErrTimeout means that a command ran past its Timeout and was ended.
	ErrTimeout = driver.ErrTimeout
	// ErrUnavailable means that nothing ran; trying again is safe.
	ErrUnavailable = driver.ErrUnavailable
	// ErrLost means that contact was lost and the call may have taken effect.
	ErrLost = driver.ErrLost
	// ErrImage means that the image is missing or unusable.
	ErrImage = driver.ErrImage
	// ErrNoCapacity means that a disk, a quota or a limit is used up.
	ErrNoCapacity = driver.ErrNoCapacity
	// ErrProgram means that a command's program could not be started. It comes
	// with fs.ErrNotExist or fs.ErrPermission where that is the cause.
	ErrProgram = driver.ErrProgram
	// ErrNoProcess means that no process has that ID or name.
	ErrNoProcess = driver.ErrNoProcess
	// ErrFinished means that the process has already ended.
	ErrFinished = driver.ErrFinished
	// ErrBadOffset means that an offset lies outside a process's log.
	ErrBadOffset = driver.ErrBadOffset
	// ErrFenced means that another caller took over a process's input.
	ErrFenced = driver.ErrFenced
)
