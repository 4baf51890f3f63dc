package seed

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
	"unicode"
)

// ErrGit means that git ran and failed: the URL, the ref or the credentials may be wrong.
var ErrGit = errors.New("git")

// A command is one run of git on the host.
type command struct {
	*exec.Cmd
	ctx    context.Context
	stderr tail
	// secrets are kept out of errors.
	secrets []string
}

// located are the variables that point git at a repository or change what a
// name means. They are set when we are called from a hook.
var located = []string{
	"GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY",
	"GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_NAMESPACE", "GIT_PREFIX", "GIT_SHALLOW_FILE", "GIT_GRAFT_FILE",
	"GIT_QUARANTINE_PATH", "GIT_LITERAL_PATHSPECS", "GIT_GLOB_PATHSPECS", "GIT_NOGLOB_PATHSPECS", "GIT_ICASE_PATHSPECS",
}

// git prepares a command that runs no hook or monitor, asks no questions, and
// uses only the given protocols, which colons separate.
func git(ctx context.Context, dir, protocols string, args ...string) *command {
	quiet := []string{"--no-pager", "-c", "core.fsmonitor=", "-c", "core.hooksPath=" + os.DevNull}
	c := &command{Cmd: exec.CommandContext(ctx, "git", append(quiet, args...)...), ctx: ctx}
	c.Dir, c.Stderr, c.WaitDelay = dir, &c.stderr, 5*time.Second
	c.Env = slices.DeleteFunc(c.Environ(), func(v string) bool {
		name, _, _ := strings.Cut(v, "=")
		return slices.Contains(located, name) || strings.HasPrefix(name, "GIT_TRACE") || name == "GIT_CURL_VERBOSE"
	})
	c.Env = append(c.Env, settings(protocols)...)
	ownSession(c.Cmd)
	return c
}

func settings(protocols string) []string {
	return []string{"GIT_ALLOW_PROTOCOL=" + protocols, "GIT_TERMINAL_PROMPT=0", "GIT_ASKPASS=", "GIT_OPTIONAL_LOCKS=0", "GIT_FLUSH=1", "LC_ALL=C"}
}

func (c *command) output() (string, error) {
	out, err := c.Output()
	return string(out), c.explain(err)
}

func (c *command) run() error { return c.explain(c.Run()) }

func (c *command) explain(err error) error {
	switch {
	case err == nil, errors.Is(err, exec.ErrWaitDelay): // a shared ssh connection may outlive git
		return nil
	case c.ctx.Err() != nil:
		return c.ctx.Err()
	case errors.Is(err, exec.ErrNotFound):
		return fmt.Errorf("%w: install git on this machine", err)
	}
	text := string(c.stderr)
	for _, secret := range c.secrets {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "***")
		}
	}
	// A server wrote some of this, and a terminal will show it.
	lines := strings.FieldsFunc(scrub(text), unicode.IsControl)
	return fmt.Errorf("%w: %s (%w)", ErrGit, strings.Join(lines, "; "), err)
}

// A tail keeps the last whole lines of what is written to it.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	const most = 8 << 10
	*t = append(*t, p...)
	if len(*t) > most {
		last := (*t)[len(*t)-most:]
		*t = last[slices.Index(last, '\n')+1:]
	}
	return len(p), nil
}
