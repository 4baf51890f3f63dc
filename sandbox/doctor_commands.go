package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
)

func (d *doctor) commands(ctx context.Context) (Check, error) {
	const word = `a  b; $c "d" *`
	d.noShell = true
	got, err := d.ask(ctx, `cat </dev/null && sleep 0 && echo "$1" || exit`, word)
	if err != nil {
		return Check{}, err
	}
	if got != word {
		return failed(fixBackend, "the argument %q arrived as %.100q", word, got), nil
	}
	d.noShell = false
	return passed("a program runs, and gets its arguments unchanged"), nil
}

// everyByte is long enough to fill a pipe several times.
func everyByte() []byte {
	data := make([]byte, 256<<10)
	for i := range data {
		data[i] = byte(i + i>>8)
	}
	return data
}

func (d *doctor) exactBytes(ctx context.Context) (Check, error) {
	data := everyByte()
	for i, script := range []string{"cat", "cat >&2"} {
		cmd := shell(script)
		cmd.Stdin = bytes.NewReader(data)
		res, err := d.sb.Run(ctx, cmd)
		if err != nil {
			return Check{}, err
		}
		if got := [][]byte{res.Stdout, res.Stderr}; !bytes.Equal(got[i], data) || len(got[1-i]) > 0 {
			return failed(fixBackend, "%q changed its input: %d bytes went in, and %d and %d came out", script, len(data), len(res.Stdout), len(res.Stderr)), nil
		}
	}
	return passed("every byte value passes through stdin, stdout and stderr"), nil
}

func (d *doctor) exitCodes(ctx context.Context) (Check, error) {
	for script, want := range map[string]Exit{"exit 137": {ExitCode: 137}, "kill -9 $$": {ExitCode: 137, Signal: SIGKILL}} {
		res, err := d.sb.Run(ctx, shell(script))
		if err != nil {
			return Check{}, err
		}
		if res.ExitCode != want.ExitCode || res.Signal != want.Signal {
			return failed(fixBackend, "%q ended with status %d and signal %d", script, res.ExitCode, res.Signal), nil
		}
	}
	return passed("an exit status is kept, and told apart from death by a signal"), nil
}

// orphan leaves a descendant that ignores TERM and has lost its parent, and its
// session where there is setsid. The descendant prints its number.
const orphan = `(trap '' TERM; $(command -v setsid) sh -c 'echo $$; exec sleep 60' &); sleep 60`

func (d *doctor) timeout(ctx context.Context) (Check, error) {
	cmd, pid := shell(orphan), ""
	// On a busy machine the timeout can come before the descendant does.
	for cmd.Timeout = 200 * time.Millisecond; pid == ""; cmd.Timeout *= 4 {
		res, err := d.sb.Run(ctx, cmd)
		if err == nil {
			return failed(fixBackend, "a command that sleeps did not time out: %v", unexpected(res)), nil
		}
		if !errors.Is(err, ErrTimeout) {
			return Check{}, err
		}
		pid = strings.TrimSpace(string(res.Stdout))
	}
	if _, err := strconv.Atoi(pid); err != nil {
		return Check{}, fmt.Errorf("the probe printed %.100q", pid)
	}
	// The second look gives a killed process time to be reaped.
	alive, err := d.ask(ctx, `kill -0 $$ || exit; if kill -0 "$1" && sleep 2 && kill -0 "$1"; then echo alive; fi`, pid)
	if alive != "" {
		return failed(fixBackend, "a descendant outlived its command's timeout"), err
	}
	return passed("a timeout ends even an orphaned descendant that ignores TERM"), err
}

func (d *doctor) files(ctx context.Context) (Check, error) {
	name, data := "."+d.canary, everyByte()
	if err := d.sb.WriteFile(ctx, name, data, 0o600); err != nil {
		return Check{}, err
	}
	_, err := d.ask(ctx, `echo more >>"$1" || exit`, name)
	got, readErr := d.sb.ReadFile(ctx, name)
	// The workspace may be a directory of the user's.
	if err := errors.Join(err, readErr, d.sb.Remove(context.WithoutCancel(ctx), name)); err != nil {
		return Check{}, err
	}
	if string(got) != string(data)+"more\n" {
		return failed(fixBackend, "a file that a command added to did not read back as written"), nil
	}
	return passed("file calls and commands see the same file in %s", d.sb.Workspace()), nil
}

// smallCap is what the doctor meets: the default would take thousands of processes.
const smallCap = 32

// processLimit names the shell's option for RLIMIT_NPROC, which is -p only in dash.
const processLimit = `o=-u; ulimit -u >/dev/null 2>&1 || o=-p; `

// processCap meets a small cap in a second sandbox.
func (d *doctor) processCap(ctx context.Context) (Check, error) {
	spec := d.spec
	spec.Limits.Processes = smallCap
	sb, err := d.provider.Create(ctx, spec)
	if errors.Is(err, errors.ErrUnsupported) {
		return d.defaultCap(ctx, err)
	}
	if err != nil {
		return Check{}, err
	}
	c, err := meetCap(ctx, sb, "")
	return c, errors.Join(err, sb.Close())
}

// defaultCap is for a backend that takes no cap, and may still set a resource
// limit. The kernel exempts some users from that, so it is lowered and met.
func (d *doctor) defaultCap(ctx context.Context, refusal error) (Check, error) {
	said, err := d.ask(ctx, processLimit+`ulimit -H $o`)
	if err != nil {
		return Check{}, err
	}
	if n, err := strconv.Atoi(said); err != nil || n > driver.DefaultProcesses+driver.GuestThreads {
		return skipped(fmt.Sprintf("no cap shows from inside, and a small one cannot be set: %v", refusal)), nil
	}
	return meetCap(ctx, d.sb, fmt.Sprintf("%sulimit $o %d || exit; ", processLimit, smallCap))
}

func meetCap(ctx context.Context, sb *Sandbox, prelude string) (Check, error) {
	// The cancel ends the sleeps, and a shell that would retry its fork.
	forking, stop := context.WithCancel(ctx)
	defer stop()
	complaint := &tripwire{word: "fork", trip: stop}
	cmd := shell(prelude+`i=0; while [ $i -lt "$1" ]; do sleep 60 & i=$((i+1)); echo; done; echo "no fork failed" >&2; wait`, strconv.Itoa(3*smallCap))
	cmd.Stderr = complaint
	res, err := sb.Run(forking, cmd)
	started := bytes.Count(res.Stdout, []byte("\n"))
	switch res.Stderr = complaint.text; {
	case started > smallCap+driver.GuestThreads || bytes.Contains(res.Stderr, []byte("no fork failed")):
		return failed(fixWall, "a cap of %d processes did not hold", smallCap), nil
	case bytes.Contains(res.Stderr, []byte(complaint.word)):
		return passed("under a cap of %d processes, a fork beyond it is refused", smallCap), nil
	}
	return Check{}, errors.Join(err, unexpected(res))
}

// A tripwire keeps the start of a stream, and calls trip once that holds word.
type tripwire struct {
	word string
	trip func()
	text []byte
}

func (t *tripwire) Write(p []byte) (int, error) {
	t.text, _ = fill(t.text, p, 4096)
	if bytes.Contains(t.text, []byte(t.word)) {
		t.trip()
	}
	return len(p), nil
}
