package httpapi

import (
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// Spec is the body of POST /v1/sandboxes, which answers 201 with a [Sandbox].
type Spec struct {
	Name string `json:"name,omitempty"`
	Keep bool   `json:"keep,omitempty"`
	// Attach gives a temporary sandbox to the wire session that greets as its
	// owner. It is destroyed when that session ends, or if none comes soon.
	Attach      bool              `json:"attach,omitempty"`
	TTL         Duration          `json:"ttl,omitempty"`
	IdleTimeout Duration          `json:"idleTimeout,omitempty"`
	Labels      map[string]string `json:"labels,omitempty"`

	Image     string            `json:"image,omitempty"`
	Platform  string            `json:"platform,omitempty"`
	Workspace string            `json:"workspace,omitempty"`
	User      string            `json:"user,omitempty"`
	Env       map[string]string `json:"env,omitempty"`

	Mounts    []Mount          `json:"mounts,omitempty"`
	Network   driver.Network   `json:"network,omitempty"`
	Limits    Limits           `json:"limits,omitzero"`
	Isolation driver.Isolation `json:"isolation,omitempty"`
	// Egress, if nil, is the operator's default.
	Egress *Egress `json:"egress,omitempty"`
}

// Limits are [driver.Limits].
type Limits struct {
	Memory    int64   `json:"memory,omitempty"`
	CPUs      float64 `json:"cpus,omitempty"`
	Processes int     `json:"processes,omitempty"`
}

// A Mount is a [driver.Mount] whose data travels, in base64.
type Mount struct {
	Kind     driver.MountKind `json:"kind"`
	Source   string           `json:"source,omitempty"`
	Target   string           `json:"target"`
	Writable bool             `json:"writable,omitempty"`
	ReadOnly bool             `json:"readOnly,omitempty"`
	Size     int64            `json:"size,omitempty"`
	Data     []byte           `json:"data,omitzero"`
}

// NewSpec returns s as it travels.
func NewSpec(s driver.Spec) Spec {
	return Spec{
		Name: s.Name, Keep: s.Keep, TTL: Duration(s.TTL), IdleTimeout: Duration(s.IdleTimeout), Labels: s.Labels,
		Image: s.Image, Platform: s.Platform, Workspace: s.Workspace, User: s.User, Env: s.Env,
		Mounts: NewMounts(s.Mounts), Network: s.Network, Limits: Limits(s.Limits), Isolation: s.Isolation,
	}
}

// Driver undoes [NewSpec]. The result has not been validated.
func (s Spec) Driver() driver.Spec {
	return driver.Spec{
		Name: s.Name, Keep: s.Keep, TTL: time.Duration(s.TTL), IdleTimeout: time.Duration(s.IdleTimeout), Labels: s.Labels,
		Image: s.Image, Platform: s.Platform, Workspace: s.Workspace, User: s.User, Env: s.Env,
		Mounts: DriverMounts(s.Mounts), Network: s.Network, Limits: driver.Limits(s.Limits), Isolation: s.Isolation,
	}
}

// NewMounts returns mounts as they travel.
func NewMounts(mounts []driver.Mount) (out []Mount) {
	for _, m := range mounts {
		out = append(out, Mount(m))
	}
	return out
}

// DriverMounts undoes [NewMounts].
func DriverMounts(mounts []Mount) (out []driver.Mount) {
	for _, m := range mounts {
		out = append(out, driver.Mount(m))
	}
	return out
}

// A Sandbox answers create, open and GET /v1/sandboxes/{name}. Stats answers
// with a [driver.Stats] and prune with a [driver.PruneReport]; DELETE, pause,
// resume, seed and PUT files answer 204.
type Sandbox struct {
	// ID differs between sandboxes that had the same name. See [QueryID].
	ID string `json:"id"`
	// Session is the plain protocol's name for a sandbox that it made.
	Session string `json:"session,omitempty"`
	driver.Info
}

// A List answers GET /v1/sandboxes.
type List struct {
	Sandboxes []Sandbox `json:"sandboxes"`
}

// Open is the optional body of POST /v1/sandboxes/{name}/open.
type Open struct {
	Secrets []Mount `json:"secrets,omitempty"`
}

// Prune is the optional body of POST /v1/prune.
type Prune struct {
	// Limit is the most to delete. Zero means the daemon's own.
	Limit int `json:"limit,omitempty"`
}

// Exec is the body of POST /v1/sandboxes/{name}/exec.
type Exec struct {
	Args      []string          `json:"args,omitempty"`
	Script    string            `json:"script,omitempty"`
	Dir       string            `json:"dir,omitempty"`
	Env       map[string]string `json:"env,omitempty"`
	Unset     []string          `json:"unset,omitempty"`
	User      string            `json:"user,omitempty"`
	Login     bool              `json:"login,omitempty"`
	Timeout   Duration          `json:"timeout,omitempty"`
	Stdin     string            `json:"stdin,omitempty"`
	MaxOutput int64             `json:"maxOutput,omitempty"`
	// Base64 is whether stdin, stdout and stderr are in base64. Otherwise they
	// are text, and output that is not UTF-8 becomes U+FFFD.
	Base64 bool `json:"base64,omitempty"`
	// Stream asks for lines of [Event] rather than one [Result].
	Stream bool `json:"stream,omitempty"`
}

// Exit is how a command ended. A timeout is no error here.
type Exit struct {
	ExitCode    int      `json:"exitCode"`
	Signal      int      `json:"signal,omitempty"`
	OutOfMemory bool     `json:"outOfMemory,omitempty"`
	TimedOut    bool     `json:"timedOut"`
	Duration    Duration `json:"duration"`
}

// A Result answers an [Exec].
type Result struct {
	Exit
	Stdout        string `json:"stdout"`
	Stderr        string `json:"stderr"`
	StdoutDropped int64  `json:"stdoutDropped,omitempty"`
	StderrDropped int64  `json:"stderrDropped,omitempty"`
}

// An Event is one line of a streamed [Exec]. The last has Exit or Error, and an
// empty one only keeps the connection alive.
type Event struct {
	Stdout string `json:"stdout,omitempty"`
	Stderr string `json:"stderr,omitempty"`
	Exit   *Exit  `json:"exit,omitempty"`
	Error  *Error `json:"error,omitempty"`
}

// Seed is the JSON body of POST /v1/sandboxes/{name}/seed. The route also takes
// an archive, as [TypeTar] or [TypeGzip], with the parameters into and overwrite.
type Seed struct {
	Git        string `json:"git"`
	Ref        string `json:"ref,omitempty"`
	Depth      int    `json:"depth,omitempty"`
	Submodules bool   `json:"submodules,omitempty"`
	Username   string `json:"username,omitempty"`
	Token      string `json:"token,omitempty"`
	Into       string `json:"into,omitempty"`
	Overwrite  bool   `json:"overwrite,omitempty"`
}
