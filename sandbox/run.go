package sandbox

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// Limits on a [Cmd].
const (
	// DefaultMaxOutput bounds each captured stream unless Cmd.MaxOutput is set.
	DefaultMaxOutput = 1 << 20
	// MaxCommand is the most bytes that a command's script, arguments and
	// variables can hold together. Linux allows 128 KiB in one argument.
	MaxCommand = 1 << 20
)

// A Result is how a command ended, and the output that went to no writer.
type Result struct {
	Exit
	// Stdout and Stderr hold the head and then the tail of a stream that was
	// longer than Cmd.MaxOutput, which is split evenly between the two.
	Stdout, Stderr []byte
	// StdoutDropped and StderrDropped count the bytes between head and tail.
	StdoutDropped, StderrDropped int64
}

// Run runs a command and returns when its own process has exited and its output
// is delivered. Children left in the background live until the sandbox ends.
//
// A non-zero exit is a result, not an error. A timeout or a cancel ends the
// command and every descendant; the Result then holds the output so far, beside
// [ErrTimeout] or the context's error. Run waits for a Write to Stdout or
// Stderr, but not for a Read of Stdin.
func (s *Sandbox) Run(ctx context.Context, cmd Cmd) (Result, error) {
	res := Result{ExitCode: -1}
	if cmd.Detach {
		return res, invalid("run: a detached command has no result to wait for: use Start")
	}
	cmd = s.dress(cmd)
	if err := cmp.Or(checkCmd(cmd), s.ready(ctx)); err != nil {
		return res, wrap("run", err)
	}
	if cmd.Outlive && !s.Capabilities().Detach {
		return res, driver.Errorf(errors.ErrUnsupported, "run: this sandbox cannot detach a command, so none can outlive its call")
	}
	cmd.User = cmp.Or(cmd.User, s.user)
	stdout, stderr := newCapture(cmd.MaxOutput), newCapture(cmd.MaxOutput)
	if cmd.Stdout == nil {
		cmd.Stdout = stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = stderr
	}
	var err error
	res.Exit, err = s.conn.driver.Run(ctx, cmd)
	res.Stdout, res.StdoutDropped = stdout.result()
	res.Stderr, res.StderrDropped = stderr.result()
	return res, wrap("run", err)
}

func checkCmd(cmd Cmd) error {
	switch {
	case (len(cmd.Args) == 0) == (cmd.Script == ""):
		return invalid("set either Args or Script")
	case len(cmd.Args) > 0 && cmd.Args[0] == "":
		return invalid("the program's name is empty")
	case cmd.Timeout < 0 || cmd.MaxOutput < 0:
		return invalid("Timeout and MaxOutput cannot be negative")
	case !cmd.TTY && cmd.TTYSize != TTYSize{}:
		return invalid("TTYSize needs TTY")
	case cmd.Outlive && (cmd.Detach || cmd.Key != "" || cmd.Stdin != nil):
		return invalid("Outlive cannot go with Detach, Key or Stdin: feed the command through OpenStdin and Process.Input")
	case !cmd.Detach && !cmd.Outlive && (cmd.Name != "" || cmd.Key != "" || cmd.OpenStdin):
		return invalid("Name, Key and OpenStdin need Detach")
	case len(cmd.Key) > maxKey:
		return invalid("Key has %d bytes: the most is %d", len(cmd.Key), maxKey)
	}
	size := 0
	for _, list := range [][]string{cmd.Args, cmd.Unset, {cmd.Script, cmd.Dir, cmd.User}} {
		for _, text := range list {
			if strings.ContainsRune(text, 0) {
				return invalid("a command cannot hold a NUL byte: pass such data on Stdin")
			}
			size += len(text)
		}
	}
	if size += envSize(cmd.Env); size > MaxCommand {
		return invalid("the command holds %d bytes and the most is %d: pass large data on Stdin or in a file", size, MaxCommand)
	}
	if cmd.Name != "" {
		if err := checkName("process name", cmd.Name); err != nil {
			return err
		}
	}
	return checkEnv(cmd.Env)
}

const (
	maxKey      = 256
	maxVariable = 128 << 10
)

func checkEnv(env map[string]string) error {
	for name, value := range env {
		if name == "" || strings.ContainsAny(name, "=\x00") {
			return invalid("bad variable name %q", name)
		}
		if strings.ContainsRune(value, 0) {
			return invalid("variable %s holds a NUL byte", name)
		}
		if len(name+"="+value) >= maxVariable {
			return invalid("variable %s is longer than the %d KiB that Linux allows: pass it in a file", name, maxVariable>>10)
		}
	}
	if size := envSize(env); size > MaxCommand {
		return invalid("the variables hold %d bytes: the most is %d", size, MaxCommand)
	}
	return nil
}

func envSize(env map[string]string) (size int) {
	for name, value := range env {
		size += len(name) + len(value)
	}
	return size
}
