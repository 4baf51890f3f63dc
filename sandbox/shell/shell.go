// Package shell makes any sandbox the stateful shell behind an agent's bash tool.
//
//	sh := shell.New(sb)
//	res, err := sh.Run(ctx, sandbox.Cmd{Script: "cd src && export CGO_ENABLED=0"})
//	res, err = sh.Run(ctx, sandbox.Cmd{Script: "go test ./...", Timeout: time.Minute})
//
// Each call is a new shell process. It starts from the state that this program
// holds and hands its own back as it ends, so no command can wedge a Shell.
package shell

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"reflect"
	"strings"
	"sync"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
)

// MaxState is the most bytes of variables, functions and aliases that carry.
const MaxState = 512 << 10

// A Shell carries the directory, variables, functions, aliases, options and
// umask from one command to the next. It holds nothing in the sandbox, and
// needs no closing.
//
// Calls may overlap. Each starts from the state as it then is, and its own
// changes are applied when it ends.
type Shell struct {
	mu    sync.Mutex
	sb    *sandbox.Sandbox
	state state
}

// A Result is how a command ended, and what became of the state.
type Result struct {
	sandbox.Result
	// Dir is the shell's directory after the command.
	Dir string
	// DirGone is whether the command left the shell in a directory that no longer exists.
	DirGone bool
	// LostDir is the shell's former directory, if that could not be entered and
	// the command started in the workspace instead.
	LostDir string
	// Unsaved says why the command's changes to the state were dropped. The state
	// is then as it was before.
	Unsaved error
}

// New returns a shell that starts in sb's workspace.
func New(sb *sandbox.Sandbox) *Shell { return &Shell{sb: sb} }

// Fork returns an independent shell with the same state and sandbox.
func (s *Shell) Fork() *Shell {
	sb, st := s.now()
	return &Shell{sb: sb, state: st}
}

// Move makes later commands run in sb, with the same state. Variables that no
// command changed are sb's own.
func (s *Shell) Move(sb *sandbox.Sandbox) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sb = sb
}

// Reset forgets the state.
func (s *Shell) Reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.state = nil
}

// Dir returns the directory where the next command starts.
func (s *Shell) Dir() string {
	sb, st := s.now()
	return cmp.Or(st[key{kind: kindDir}].text, sb.Workspace())
}

// Setenv exports a variable to later commands.
func (s *Shell) Setenv(name, value string) error {
	if !carries(name) || strings.ContainsRune(value, 0) {
		return driver.Errorf(fs.ErrInvalid, "shell: cannot set %q: it is the shell's own, is no variable's name, or holds a NUL byte", name)
	}
	set := state{}
	set.putVariable("export " + name + "=" + quote(value))
	return s.apply(nil, set, sandbox.Cmd{})
}

func (s *Shell) now() (*sandbox.Sandbox, state) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sb, s.state
}

func (s *Shell) apply(before, after state, cmd sandbox.Cmd) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := s.state.merged(before, after, cmd)
	if err := next.checkSize(); err != nil {
		return err
	}
	s.state = next
	return nil
}

// Run is [sandbox.Sandbox.Run] for cmd.Script, in the shell's state.
//
// Dir, Env and Unset hold for this command only. If Stdout and Stderr are the
// same writer, it gets both streams in the order in which they were written.
// After an error or a signal the state is as it was before.
//
// Where no real program runs, as in package mock, cmd is passed on as it is.
func (s *Shell) Run(ctx context.Context, cmd sandbox.Cmd) (res Result, err error) {
	sb, before := s.now()
	res.ExitCode = -1
	if err = check(cmd); err == nil && sb.Capabilities().Commands {
		res, err = s.run(ctx, sb, before, cmd)
	} else if err == nil {
		res.Result, err = sb.Run(ctx, cmd)
	}
	res.Dir, res.Unsaved = s.Dir(), cmp.Or(err, res.Unsaved)
	return res, err
}

func (s *Shell) run(ctx context.Context, sb *sandbox.Sandbox, before state, cmd sandbox.Cmd) (res Result, err error) {
	mark := markOf(cmd.Script)
	stderr := &ends{limit: cmp.Or(cmd.MaxOutput, sandbox.DefaultMaxOutput)}
	split := newSplitter(cmp.Or[io.Writer](cmd.Stderr, stderr), mark)
	reach, merge := before.reachOf(cmd), sameWriter(cmd.Stdout, cmd.Stderr)
	var wrapped sandbox.Cmd
	if reach.inert() {
		wrapped, split.err = wrapInert(cmd, before, mark, merge), nil
	} else {
		wrapped = wrap(cmd, before, mark, reach.names, merge)
	}
	wrapped.Stderr = split

	res.Result, err = sb.Run(ctx, wrapped)
	if errors.Is(err, fs.ErrNotExist) && cmd.Dir == "" && res.ExitCode == -1 {
		// A command removed the workspace itself, and the next must be able to make it again.
		if _, gone := sb.Stat(ctx, sb.Workspace()); errors.Is(gone, fs.ErrNotExist) {
			wrapped.Dir = "/"
			if res.Result, err = sb.Run(ctx, wrapped); before[key{kind: kindDir}].text == "" {
				res.LostDir = sb.Workspace()
			}
		}
	}
	err = cmp.Or(err, split.flush())
	res.Stderr, res.StderrDropped = stderr.result()
	if split.lostDir {
		res.LostDir = before[key{kind: kindDir}].text
	}
	if res.Unsaved = split.err; res.Signal != 0 {
		res.Unsaved = errNotSaved
	}
	if err != nil || res.Unsaved != nil {
		return res, err
	}

	if reach.inert() {
		if res.DirGone = split.goneDir && cmd.Dir == ""; split.lostDir {
			res.Unsaved = s.apply(state{{kind: kindDir}: {}}, nil, cmd)
		}
		return res, nil
	}
	after, gone, unsaved := split.state(mark, before)
	if res.Unsaved = unsaved; unsaved == nil {
		if after[key{kind: kindDir}].text == sb.Workspace() {
			delete(after, key{kind: kindDir})
		}
		res.Unsaved = s.apply(before, after, cmd)
		res.DirGone = gone && cmd.Dir == "" && res.Unsaved == nil
	}
	return res, nil
}

// Start is [sandbox.Sandbox.Start] for cmd.Script, which begins in the shell's
// state and, like a subshell, does not change it.
func (s *Shell) Start(ctx context.Context, cmd sandbox.Cmd) (*sandbox.Process, error) {
	if err := check(cmd); err != nil {
		return nil, err
	}
	sb, st := s.now()
	if sb.Capabilities().Commands {
		cmd = wrap(cmd, st, "", nil, sameWriter(cmd.Stdout, cmd.Stderr))
	}
	return sb.Start(ctx, cmd)
}

func check(cmd sandbox.Cmd) error {
	var problem string
	switch {
	case cmd.Script == "" || len(cmd.Args) > 0:
		problem = "set Script, and no Args"
	case cmd.User != "":
		problem = "a shell has one user: make another from Sandbox.As"
	case cmd.Login:
		problem = "Login is not supported: read the profile once, with the command `. ~/.profile`"
	case cmd.TTY:
		problem = "TTY is not supported: use Sandbox.Run or Sandbox.Start"
	}
	for name := range cmd.Env {
		if strings.HasPrefix(name, reserved) {
			problem = "names that start with " + reserved + " are reserved"
		}
	}
	if problem != "" {
		return driver.Errorf(fs.ErrInvalid, "shell: %s", problem)
	}
	return nil
}

func sameWriter(a, b io.Writer) bool { return a != nil && reflect.ValueOf(a).Comparable() && a == b }
