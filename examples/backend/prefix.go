// Package prefix is an example of a backend. It makes confined sandboxes on any
// Linux machine that a command prefix leads to, such as "sudo -Hu builder" or
// "incus exec box --". The prefix must pass on its arguments, input and output unchanged.
package prefix

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/spawn"
)

func init() {
	sandbox.Register("prefix", func(_ context.Context, u *url.URL) (*sandbox.Provider, error) {
		var command, dir string
		if err := sandbox.ParseQuery(u, map[string]any{"command": &command, "dir": &dir}); err != nil {
			return nil, err
		}
		return New(strings.Fields(command), dir), nil
	})
}

// New returns a provider whose sandboxes are in dir, on the machine that prefix leads to.
func New(prefix []string, dir string) *sandbox.Provider {
	l := &launcher{prefix: slices.Clone(prefix)}
	return sandbox.NewProvider(&spawn.Machine{Launch: l.launch, Dir: dir})
}

type launcher struct {
	prefix  []string
	program atomic.Pointer[string] // the guest's path over there, once it is installed
}

func (l *launcher) command(ctx context.Context, args ...string) *exec.Cmd {
	args = slices.Concat(l.prefix, args)
	return exec.CommandContext(ctx, args[0], args[1:]...)
}

func (l *launcher) output(ctx context.Context, input []byte, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := l.command(ctx, args...)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), &stderr
	out, err := cmd.Output()
	if ctx.Err() != nil {
		return "", ctx.Err()
	} else if err != nil {
		return "", driver.Errorf(driver.ErrUnavailable, "cannot run %s through %q: %s %q", args[0], l.prefix, err.Error(), stderr.String())
	}
	return strings.TrimSuffix(string(out), "\n"), nil
}

// installScript renames last, so that nobody ever runs half a guest.
const installScript = `set -e; d=$HOME/.cache/sandseam-prefix; mkdir -p "$d"; chmod 700 "$d"
if ! [ -x "$d/$1" ]; then
	t=$(mktemp "$d/tmp.XXXXXX"); trap 'rm -f "$t"' EXIT
	cat >"$t"; [ "$(sha256sum <"$t")" = "$2  -" ]; chmod 755 "$t"; mv "$t" "$d/$1"
fi
echo "$d/$1"`

func (l *launcher) install(ctx context.Context) (string, error) {
	if path := l.program.Load(); path != nil {
		return *path, nil
	}
	cpu, err := l.output(ctx, nil, "uname", "-m")
	if err != nil {
		return "", err
	}
	guest, err := spawn.Guest(cpu)
	if err != nil {
		return "", err
	}
	program, err := guest.Bytes()
	if err != nil {
		return "", err
	}
	path, err := l.output(ctx, program, "sh", "-c", installScript, "sh", guest.FileName(), guest.SHA256)
	if err == nil {
		l.program.Store(&path)
	}
	return path, err
}

func (l *launcher) launch(ctx context.Context) (io.ReadWriteCloser, error) {
	program, err := l.install(ctx)
	if err != nil {
		return nil, err
	}
	// The keeper outlives ctx, and Ctrl-C too: it has a sandbox to clean up.
	cmd := l.command(context.WithoutCancel(ctx), "setsid", "--wait", program, spawn.KeeperArg)
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return nil, driver.Errorf(driver.ErrUnavailable, "cannot start the guest: %s", err.Error())
	}
	return &stream{ReadCloser: stdout, WriteCloser: stdin, cmd: cmd}, nil
}

type stream struct {
	io.ReadCloser
	io.WriteCloser
	cmd    *exec.Cmd
	closed atomic.Bool
}

// Close unblocks Read and Write. The keeper then exits by itself.
func (s *stream) Close() error {
	if s.closed.Swap(true) {
		return nil
	}
	defer func() { go s.cmd.Wait() }() //nolint:errcheck // its failures come through the stream
	return errors.Join(s.WriteCloser.Close(), s.ReadCloser.Close())
}
