package main

import (
	"context"
	"fmt"
	"time"

	"github.com/sandseam/sandseam/sandbox"
)

const (
	check    = "sh check.sh"
	maxEdits = 3
)

// A model proposes a file's new content, given the old and the check's output.
type model func(content, failure string) string

// fix edits a file until the check passes, and returns the number of edits.
func fix(ctx context.Context, sb *sandbox.Sandbox, name string, propose model) (int, error) {
	for edits := 0; ; edits++ {
		res, err := sb.Run(ctx, sandbox.Cmd{Script: check, Timeout: time.Minute})
		if err != nil || res.ExitCode == 0 {
			return edits, err
		}
		if edits == maxEdits {
			return edits, fmt.Errorf("the check still fails after %d edits: %s", edits, res.Stderr)
		}
		content, err := sb.ReadFile(ctx, name)
		if err != nil {
			return edits, err
		}
		if err := sb.WriteFile(ctx, name, []byte(propose(string(content), string(res.Stderr))), 0); err != nil {
			return edits, err
		}
	}
}
