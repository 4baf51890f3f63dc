package httpapi

// The bodies of the plain protocol: POST /{session}/exec, put, get and seed.
// Both ends ignore unknown fields. A failure's body is an [Error].

// Health answers GET /healthz.
type Health struct {
	OK bool `json:"ok"`
}

// PlainExec runs a command under bash.
type PlainExec struct {
	Command string `json:"command"`
	// TimeoutSecs is 0 for no limit.
	TimeoutSecs uint64            `json:"timeout_secs"`
	Cwd         string            `json:"cwd,omitempty"`
	Env         map[string]string `json:"env,omitempty"`
}

// PlainResult answers a [PlainExec].
type PlainResult struct {
	// ExitCode is nil after a signal or a timeout.
	ExitCode *int   `json:"exit_code"`
	Stdout   string `json:"stdout"`
	Stderr   string `json:"stderr"`
	TimedOut bool   `json:"timed_out"`

	// Only sandboxd sends the rest.
	Signal        int   `json:"signal,omitempty"`
	StdoutDropped int64 `json:"stdout_dropped,omitempty"`
	StderrDropped int64 `json:"stderr_dropped,omitempty"`
}

// PlainPut writes a file, and is answered by a [PlainDone].
type PlainPut struct {
	Path string `json:"path"`
	// Content must not be nil, which would travel as null.
	Content []byte `json:"content_base64"`
}

// PlainGet reads a file.
type PlainGet struct {
	Path string `json:"path"`
}

// PlainFile answers a [PlainGet].
type PlainFile struct {
	Content []byte `json:"content_base64"`
	PlainDone
}

// PlainSeed fills the workspace from Git or Tarball, and is answered by a [PlainDone].
type PlainSeed struct {
	Git         string `json:"git,omitempty"`
	Tarball     []byte `json:"tarball_base64,omitempty"`
	TarballName string `json:"tarball_name,omitempty"`
}

// PlainDone is a failure if Error is not nil, even when it is empty.
type PlainDone struct {
	Error *string `json:"error"`
}
