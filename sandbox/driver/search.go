package driver

// A GlobRequest finds paths. Symlinks to directories are not followed.
type GlobRequest struct {
	// Dir defaults to the workspace.
	Dir Path
	// Pattern has *, ?, [class], {a,b} and **, which crosses directories. All
	// match names that start with a dot.
	Pattern string
	// GitIgnore leaves out .git and what git's ignore files name.
	GitIgnore bool
	// Limit bounds the number of paths (default 10,000).
	Limit int
}

// A GlobResult is the first paths that matched.
type GlobResult struct {
	Paths []string
	// Truncated is whether more matched than Limit.
	Truncated bool
}

// A GrepRequest finds lines. Binary files are skipped and symlinks not followed.
type GrepRequest struct {
	// Dir is a directory or one file. It defaults to the workspace.
	Dir Path
	// Pattern is a regular expression in Go's syntax, matched within a line.
	Pattern string
	// Literal takes Pattern as plain text.
	Literal    bool
	IgnoreCase bool
	// Glob limits the files. One without a slash matches a name at any depth.
	Glob string
	// Before and After are the lines of context around each match.
	Before, After int
	// NoIgnore also searches .git and what git's ignore files name.
	NoIgnore bool
	// Limit bounds the number of matching lines (default 1,000).
	Limit int
}

// A GrepResult is the first lines that matched, with their context.
type GrepResult struct {
	Lines []GrepLine
	// Truncated is whether matches were left out.
	Truncated bool
	// Unreadable names the first paths that could not be searched.
	Unreadable []string
}

// A GrepLine is one line of a file. No line appears twice.
type GrepLine struct {
	// Path is the file's own name when the request named one file.
	Path string
	// Number counts from 1.
	Number int
	// Text has no line ending.
	Text string
	// Context is true for a line that does not match itself.
	Context bool
	// Cut is whether Text is only a part of a very long line.
	Cut bool
}

// A WatchRequest watches a directory and everything below it.
type WatchRequest struct {
	// Dir defaults to the workspace.
	Dir Path
	// Ignore holds patterns in the form of .gitignore's lines.
	Ignore []string
}

// EventOp is the kind of an [Event].
type EventOp string

const (
	// EventReady is a driver's first event. Package sandbox consumes it.
	EventReady EventOp = "ready"
	// EventCreate is a path that appeared, also by a rename.
	EventCreate EventOp = "create"
	// EventWrite is a change of content.
	EventWrite EventOp = "write"
	// EventRemove is a path that vanished, also by a rename.
	EventRemove EventOp = "remove"
	// EventChmod is a change of mode, owner or times.
	EventChmod EventOp = "chmod"
	// EventOverflow means that changes were missed: scan the directory again.
	EventOverflow EventOp = "overflow"
)

// An Event is one change below a watched directory.
type Event struct {
	Op    EventOp
	Path  string
	IsDir bool
}
