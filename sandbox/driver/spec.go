package driver

import "time"

// DefaultWorkspace is the workspace's path wherever a backend can choose it.
const DefaultWorkspace = "/workspace"

// DefaultProcesses caps a sandbox whose [Limits] name no number of processes.
const DefaultProcesses = 4096

// GuestThreads is the room that a backend adds to a cap on processes for the
// guest's own threads, which the kernel counts too.
const GuestThreads = 16

// A Spec says what sandbox to make. The zero Spec works on every backend: a
// temporary sandbox with no network.
type Spec struct {
	// Name is 1 to 48 lower-case letters, digits and hyphens, with no hyphen
	// at either end. Empty means a generated one.
	Name string
	// Keep makes the sandbox outlast Close, its owner and a reboot.
	Keep bool
	// Scratch says of a kept sandbox that its files need not outlast its
	// processes. A backend may then give it no lasting storage, and end it for
	// good when it stops. It suits one that only has to outlive its creator.
	Scratch bool
	// TTL destroys the sandbox, kept or not, this long after its creation.
	TTL time.Duration
	// IdleTimeout ends a sandbox that had no call and no running command for
	// this long. A kept one only stops: Open starts it again, with its files.
	IdleTimeout time.Duration
	// Labels are stored with the sandbox and come back in [Info].
	Labels map[string]string

	// Image is what the backend makes the root file system from.
	Image string
	// Platform is "linux/amd64" or the like. Empty means the machine's own.
	Platform string
	// Workspace is the absolute path where commands and relative paths start.
	// What the image has there is the workspace's first content.
	Workspace string
	// User is a name, "uid" or "uid:gid". Empty means the image's.
	User string
	// Env is set for every command. Nothing else comes from the host.
	Env map[string]string

	Mounts    []Mount
	Network   Network
	Limits    Limits
	Isolation Isolation

	// Progress hears of slow steps of Create. Calls do not overlap.
	Progress func(Progress) `json:"-"`
}

// Progress is the state of one slow step. Total is 0 when it is unknown.
type Progress struct {
	Step        string
	Done, Total int64
}

// Network says what a sandbox can reach.
type Network string

const (
	// NetworkDefault is [NetworkNone], except under [IsolationNone].
	NetworkDefault Network = ""
	// NetworkNone leaves at most a loopback of the sandbox's own.
	NetworkNone Network = "none"
	// NetworkOpen reaches whatever the backend's machine reaches.
	NetworkOpen Network = "open"
)

// Isolation is the kind of wall around a sandbox. Empty means the backend's
// default, which is never [IsolationNone] unless the provider was told so.
type Isolation string

// The levels of isolation. The first three are those of local and ssh.
const (
	IsolationNamespace Isolation = "namespace"
	IsolationLandlock  Isolation = "landlock"
	IsolationNone      Isolation = "none"
	IsolationContainer Isolation = "container"
	IsolationVM        Isolation = "vm"
)

// Limits bound a whole sandbox. Zero means no limit, but see [DefaultProcesses].
type Limits struct {
	// Memory is in bytes, swap included.
	Memory int64
	// CPUs is processor time a second: 0.5 is half of one core.
	CPUs float64
	// Processes counts threads too.
	Processes int
}

// MountKind says what a [Mount] puts at its target.
type MountKind string

const (
	// MountHost is a file or directory of the backend's machine, at Source.
	MountHost MountKind = "host"
	// MountTmpfs is an empty, writable directory in memory.
	MountTmpfs MountKind = "tmpfs"
	// MountVolume is a writable directory named by Source. It is made on first
	// use and outlives every sandbox.
	MountVolume MountKind = "volume"
	// MountSecret is a read-only file that is never on disk. It holds Data, or
	// the calling program's file Source, which is read before a driver sees it.
	MountSecret MountKind = "secret"
	// MountMask hides the file or directory at Target, if there is one, and
	// keeps it out of the trees that are written to the sandbox.
	MountMask MountKind = "mask"
)

// A Mount puts something at a path in the sandbox. A driver gets them with
// parents before children, and with every Kind set.
type Mount struct {
	// Kind defaults to [MountHost].
	Kind   MountKind `json:"kind"`
	Source string    `json:"source,omitempty"`
	// Target starts at the workspace when it is relative. For a host mount it
	// defaults to Source.
	Target string `json:"target"`
	// Writable lets the sandbox change a host mount.
	Writable bool `json:"writable,omitempty"`
	// ReadOnly stops the sandbox from changing a volume.
	ReadOnly bool `json:"readOnly,omitempty"`
	// Size bounds a tmpfs, in bytes.
	Size int64 `json:"size,omitempty"`
	// Data is a secret's content.
	Data []byte `json:"-"`
}

// State is what a sandbox is doing.
type State string

// The states of a sandbox. A temporary one that is stopped awaits Prune.
const (
	StateRunning State = "running"
	StatePaused  State = "paused"
	StateStopped State = "stopped"
)

// Info describes a sandbox. A listing may leave the fields after Labels empty.
type Info struct {
	Name    string            `json:"name"`
	State   State             `json:"state"`
	Keep    bool              `json:"keep"`
	Image   string            `json:"image,omitempty"`
	Created time.Time         `json:"created"`
	Expires time.Time         `json:"expires,omitzero"`
	Labels  map[string]string `json:"labels,omitempty"`

	Workspace string `json:"workspace,omitempty"`
	// User and Home are those of the sandbox's user.
	User string `json:"user,omitempty"`
	Home string `json:"home,omitempty"`
	// Mounts are those in force, with absolute targets and no secret data. A
	// secret that was not given again when the sandbox restarted is absent.
	Mounts       []Mount      `json:"mounts,omitempty"`
	Capabilities Capabilities `json:"capabilities,omitzero"`
}

// Capabilities says what a sandbox can do and how well it is confined. A call
// that needs a missing one fails with [errors.ErrUnsupported].
type Capabilities struct {
	Isolation Isolation `json:"isolation"`
	Network   Network   `json:"network"`
	// Gaps are the guarantees of isolation that do not hold here.
	Gaps []Gap `json:"gaps,omitempty"`
	// MountKinds are the mounts that a sandbox like this one can have anywhere.
	MountKinds []MountKind `json:"mountKinds,omitempty"`

	// Commands is false where no real program runs, as in the mock.
	Commands  bool `json:"commands"`
	Detach    bool `json:"detach"`
	Terminals bool `json:"terminals"`
	Ports     bool `json:"ports"`
	Search    bool `json:"search"`
	// Details is whether files have [FileDetails] and [Attributes].
	Details bool `json:"details"`
	// Users is whether commands and file calls can act as other users.
	Users bool `json:"users"`
	Pause bool `json:"pause"`
	Stats bool `json:"stats"`
	// WritableRoot is whether the root file system is the sandbox's own to change.
	WritableRoot bool `json:"writableRoot"`
}

// A Gap is something outside a sandbox that its commands can reach.
type Gap string

const (
	// GapFiles is reading and writing the host's files.
	GapFiles Gap = "files"
	// GapMetadata is stat, chmod, times and attributes of files whose path is known.
	GapMetadata Gap = "metadata"
	// GapProcessList is seeing the host's processes and their command lines.
	GapProcessList Gap = "process-list"
	// GapSignals is signalling the user's other processes.
	GapSignals Gap = "signals"
	// GapSockets is connecting to the host's Unix sockets, abstract ones at least.
	GapSockets Gap = "sockets"
	// GapSharedTmp is the lack of a private /tmp; TMPDIR names a private directory.
	GapSharedTmp Gap = "shared-tmp"
	// GapKernel is the system calls, terminals and settings that the user can reach.
	GapKernel Gap = "kernel"
	// GapProcessCap is the lack of a cap on the number of processes.
	GapProcessCap Gap = "process-cap"
)

// Stats is a sandbox's use of resources.
type Stats struct {
	// CPU is the processor time used since the sandbox started.
	CPU time.Duration `json:"cpu"`
	// Memory is in bytes.
	Memory int64 `json:"memory"`
	// Cache is the bytes of file cache that the kernel can drop, where the
	// backend tells them apart. They are not in Memory.
	Cache     int64 `json:"cache,omitempty"`
	Processes int   `json:"processes"`
	// Room is empty where only the guest knows it, and is frozen.
	Room Room `json:"room,omitzero"`
}

// Room is what a sandbox sees of its machine. Its [Limits] may be lower.
type Room struct {
	CPUs   int   `json:"cpus"`
	Memory int64 `json:"memory"`
	// Disk and DiskUsed are the bytes of the file system under the workspace,
	// which others may share.
	Disk     int64 `json:"disk"`
	DiskUsed int64 `json:"diskUsed"`
}

// A PruneReport says what a sweep deleted and what it left.
type PruneReport struct {
	Removed []PruneItem `json:"removed"`
	Kept    []PruneItem `json:"kept"`
}

// A PruneItem is one thing that a sweep looked at, and why it decided as it did.
type PruneItem struct {
	Name   string `json:"name"`
	Reason string `json:"reason"`
}
