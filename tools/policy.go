package tools

import "context"

// Options configures a [Toolbox]. The zero value works.
type Options struct{}

// A Request is a valid call that awaits approval.
type Request struct {
	Tool string
	// Command is the shell text that the call would run.
	Command string
	// Paths are the files or directories that it names, absolute and clean.
	Paths []string
	// Changes is whether it may change anything, and Widens whether it gives the
	// sandbox more than it had.
	Changes, Widens bool
	// Question is one plain sentence that asks a person for it.
	Question string
}

// policy is the state of approvals and mounts.
type policy struct{}

// setUpPolicy checks the options. New calls it last, after it defined the other tools.
func (b *Toolbox) setUpPolicy() error { return nil }

// approve returns why a request may not go ahead, or nil.
func (b *Toolbox) approve(context.Context, Request) error { return nil }
