package mock

import (
	"context"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/sandseam/sandseam/sandbox"
)

// A Reply is what a command does: its steps, in the order in which they were
// added, and then an exit, with code 0 unless told otherwise. It answers one
// command unless Times or Always says more.
//
// A command gets the oldest matching reply that is not used up, or else the
// oldest queued one. So two replies to the same command answer it in turn.
type Reply struct {
	m           *Mock
	what, where string
	match       func(sandbox.Cmd) bool // nil when queued

	steps             []Step
	used, least, most int
}

// A Step is a part of a reply. Its error ends the command and is what Run returns.
type Step func(ctx context.Context, c *Command) error

// A Command is a command being answered.
type Command struct {
	// Cmd is the caller's. Its three streams are never nil, and a Read of Stdin
	// returns when the command is ended.
	sandbox.Cmd
	// Sandbox reaches the command's files. Its calls are not recorded.
	Sandbox *sandbox.Sandbox
	// Exit is how the command will end.
	Exit sandbox.Exit
}

// On adds a reply to the command whose [Line] is exactly line.
func (m *Mock) On(line string) *Reply {
	return m.add(fmt.Sprintf("%q", line), caller(), func(cmd sandbox.Cmd) bool { return Line(cmd) == line })
}

// OnPrefix adds a reply to a command whose [Line] starts with prefix.
func (m *Mock) OnPrefix(prefix string) *Reply {
	return m.add(fmt.Sprintf("%q...", prefix), caller(), func(cmd sandbox.Cmd) bool { return strings.HasPrefix(Line(cmd), prefix) })
}

// OnRegexp adds a reply to a command whose [Line] has a match of pattern. It
// panics if the pattern is bad.
func (m *Mock) OnRegexp(pattern string) *Reply {
	re := regexp.MustCompile(pattern)
	return m.add("/"+pattern+"/", caller(), func(cmd sandbox.Cmd) bool { return re.MatchString(Line(cmd)) })
}

// OnFunc adds a reply to a command that match accepts.
func (m *Mock) OnFunc(match func(sandbox.Cmd) bool) *Reply {
	return m.add("a function's choice", caller(), match)
}

// Queue adds a reply to the next command that no other reply matches.
func (m *Mock) Queue() *Reply { return m.add("any command", caller(), nil) }

func (m *Mock) add(what, where string, match func(sandbox.Cmd) bool) *Reply {
	r := &Reply{m: m, what: what, where: where, match: match, least: 1, most: 1}
	return r.change(func() { m.replies = append(m.replies, r) })
}

func (r *Reply) change(fn func()) *Reply {
	r.m.mu.Lock()
	defer r.m.mu.Unlock()
	fn()
	return r
}

// Times makes the reply answer exactly n commands.
func (r *Reply) Times(n int) *Reply { return r.change(func() { r.least, r.most = n, n }) }

// Always makes the reply answer any number of commands, though at least one.
func (r *Reply) Always() *Reply { return r.change(func() { r.most = math.MaxInt }) }

// Optional lets the reply go unused.
func (r *Reply) Optional() *Reply { return r.change(func() { r.least = 0 }) }

// Do adds a step of the test's own. It must return once its context ends.
func (r *Reply) Do(step Step) *Reply { return r.change(func() { r.steps = append(r.steps, step) }) }

// Stdout writes text to the command's standard output.
func (r *Reply) Stdout(text string) *Reply {
	return r.Do(func(_ context.Context, c *Command) error {
		_, err := io.WriteString(c.Stdout, text)
		return err
	})
}

// Stderr writes text to the command's standard error.
func (r *Reply) Stderr(text string) *Reply {
	return r.Do(func(_ context.Context, c *Command) error {
		_, err := io.WriteString(c.Stderr, text)
		return err
	})
}

// ReadStdin reads the command's input to its end, into [Call.Stdin].
func (r *Reply) ReadStdin() *Reply {
	return r.Do(func(_ context.Context, c *Command) error {
		_, err := io.Copy(io.Discard, c.Stdin)
		return err
	})
}

// WriteFile writes a file in the command's sandbox. A relative name starts at
// the workspace.
func (r *Reply) WriteFile(name, content string) *Reply {
	return r.Do(func(ctx context.Context, c *Command) error {
		return c.Sandbox.WriteFile(ctx, name, []byte(content), 0)
	})
}

// Wait keeps the command running until h is released.
func (r *Reply) Wait(h *Hold) *Reply {
	return r.Do(func(ctx context.Context, _ *Command) error { return h.wait(ctx) })
}

// Hang keeps the command running until a timeout, a cancel or a signal ends it.
func (r *Reply) Hang() *Reply { return r.Wait(NewHold()) }

// Exit sets the exit code.
func (r *Reply) Exit(code int) *Reply { return r.ends(sandbox.Exit{ExitCode: code}) }

// Signal makes the command die by sig.
func (r *Reply) Signal(sig sandbox.Signal) *Reply { return r.ends(diedBy(sig)) }

// OutOfMemory makes the command die for passing the memory limit.
func (r *Reply) OutOfMemory() *Reply {
	exit := diedBy(sandbox.SIGKILL)
	exit.OutOfMemory = true
	return r.ends(exit)
}

func (r *Reply) ends(exit sandbox.Exit) *Reply {
	return r.Do(func(_ context.Context, c *Command) error {
		c.Exit = exit
		return nil
	})
}

// Fail makes Run return err, such as [sandbox.ErrLost], and no exit code.
func (r *Reply) Fail(err error) *Reply {
	return r.Do(func(context.Context, *Command) error { return err })
}

func diedBy(sig sandbox.Signal) sandbox.Exit {
	return sandbox.Exit{ExitCode: 128 + int(sig), Signal: sig}
}

// answer uses up one reply to cmd and returns its steps.
func (m *Mock) answer(cmd sandbox.Cmd) ([]Step, error) {
	m.mu.Lock()
	all := slices.Clone(m.replies)
	m.mu.Unlock()
	// Matching is done unlocked, since a test's function may call the mock.
	var matched, queued []*Reply
	for _, r := range all {
		if r.match == nil {
			queued = append(queued, r)
		} else if r.match(cmd) {
			matched = append(matched, r)
		}
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	for _, r := range slices.Concat(matched, queued) {
		if r.used < r.most {
			r.used++
			return r.steps, nil
		}
	}
	var hint strings.Builder
	for _, r := range all {
		if r.used < r.most {
			fmt.Fprintf(&hint, "\n\twaiting: %s (%s)", r.what, r.where)
		} else if slices.Contains(matched, r) {
			fmt.Fprintf(&hint, "\n\tused up: %s (%s); see Times and Always", r.what, r.where)
		}
	}
	m.t.Errorf("mock: unexpected command %q%s", Line(cmd), &hint)
	return nil, fmt.Errorf("the mock has no reply to %q", Line(cmd))
}
