//go:build linux

package test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	local "github.com/sandseam/sandseam/sandbox-local"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/sandboxtest"
)

// A brokenDriver is a real provider with one deliberate fault.
type brokenDriver struct {
	driver.Provider
	spec   func(*driver.Spec)
	info   func(*driver.Info)
	run    func(context.Context, driver.Sandbox, driver.Cmd) (driver.Exit, error)
	detach func(*driver.Cmd)
	chunk  func(driver.Chunk) (deliver bool)
}

func (b brokenDriver) Create(ctx context.Context, spec driver.Spec) (driver.Sandbox, error) {
	if b.spec != nil {
		b.spec(&spec)
	}
	sb, err := b.Provider.Create(ctx, spec)
	if err != nil {
		return nil, err
	}
	return brokenSandbox{sb, b}, nil
}

type brokenSandbox struct {
	driver.Sandbox
	fault brokenDriver
}

func (b brokenSandbox) Info() driver.Info {
	info := b.Sandbox.Info()
	if b.fault.info != nil {
		b.fault.info(&info)
	}
	return info
}

func (b brokenSandbox) Run(ctx context.Context, cmd driver.Cmd) (driver.Exit, error) {
	if b.fault.run == nil {
		return b.Sandbox.Run(ctx, cmd)
	}
	return b.fault.run(ctx, b.Sandbox, cmd)
}

func (b brokenSandbox) Detach(ctx context.Context, cmd driver.Cmd) (driver.ProcessInfo, error) {
	if b.fault.detach != nil {
		b.fault.detach(&cmd)
	}
	return b.Sandbox.Detach(ctx, cmd)
}

func (b brokenSandbox) Attach(ctx context.Context, req driver.AttachRequest, fn func(driver.Chunk) error) (driver.ProcessInfo, error) {
	return b.Sandbox.Attach(ctx, req, func(c driver.Chunk) error {
		if b.fault.chunk != nil && !b.fault.chunk(c) {
			return nil
		}
		return fn(c)
	})
}

func alteringCmd(change func(*driver.Cmd)) brokenDriver {
	return brokenDriver{run: func(ctx context.Context, sb driver.Sandbox, cmd driver.Cmd) (driver.Exit, error) {
		change(&cmd)
		return sb.Run(ctx, cmd)
	}}
}

func alteringExit(change func(*driver.Exit)) brokenDriver {
	return brokenDriver{run: func(ctx context.Context, sb driver.Sandbox, cmd driver.Cmd) (driver.Exit, error) {
		exit, err := sb.Run(ctx, cmd)
		change(&exit)
		return exit, err
	}}
}

type trimmingWriter struct{ io.Writer }

func (w trimmingWriter) Write(p []byte) (int, error) {
	_, err := w.Writer.Write(bytes.TrimLeft(p, "\n"))
	return len(p), err
}

func runsTwice(ctx context.Context, sb driver.Sandbox, cmd driver.Cmd) (driver.Exit, error) {
	if exit, err := sb.Run(ctx, cmd); exit.ExitCode != 255 {
		return exit, err
	}
	return sb.Run(ctx, cmd)
}

func buffersOutput(ctx context.Context, sb driver.Sandbox, cmd driver.Cmd) (driver.Exit, error) {
	var all bytes.Buffer
	stdout := cmd.Stdout
	cmd.Stdout = &all
	exit, err := sb.Run(ctx, cmd)
	_, writeErr := all.WriteTo(stdout)
	return exit, errors.Join(err, writeErr)
}

func ignoresCancel(ctx context.Context, sb driver.Sandbox, cmd driver.Cmd) (driver.Exit, error) {
	return sb.Run(context.WithoutCancel(ctx), cmd)
}

// killsOnlyTheGroup cancels as most programs do, and misses what called setsid.
func killsOnlyTheGroup(ctx context.Context, sb driver.Sandbox, cmd driver.Cmd) (driver.Exit, error) {
	inner, started, stop := context.WithoutCancel(ctx), cmd.Started, func() bool { return false }
	cmd.Started = func(info driver.ProcessInfo) {
		stop = context.AfterFunc(ctx, func() {
			_, _ = sb.Control(inner, driver.Control{Process: info.ID, Op: driver.ControlSignal, Signal: driver.SIGKILL})
		})
		if started != nil {
			started(info)
		}
	}
	exit, err := sb.Run(inner, cmd)
	stop()
	return exit, errors.Join(err, ctx.Err())
}

func TestBrokenLocalDriversFail(t *testing.T) {
	noLimits := brokenDriver{spec: func(s *driver.Spec) { s.Limits = driver.Limits{} }}
	pretends := brokenDriver{info: func(info *driver.Info) {
		caps := &info.Capabilities
		caps.Isolation, caps.Network, caps.Gaps = driver.IsolationNamespace, driver.NetworkNone, nil
	}}
	for name, tc := range map[string]struct {
		fault           brokenDriver
		name, complaint string
	}{
		"Args go through a shell": {alteringCmd(func(c *driver.Cmd) { c.Script, c.Args = `printf '[%s]' `+strings.Join(c.Args[2:5], " "), nil }),
			"01-command/args-see-no-shell", "the arguments"},
		"scripts stop at errors":   {alteringCmd(func(c *driver.Cmd) { c.Script = "set -e;" + c.Script }), "01-command/script-is-plain-bash", "the output of shopt"},
		"output bytes are dropped": {alteringCmd(func(c *driver.Cmd) { c.Stdout = trimmingWriter{c.Stdout} }), "02-streams/exact-bytes", "stdout"},
		"streams are merged":       {alteringCmd(func(c *driver.Cmd) { c.Stderr = c.Stdout }), "02-streams/exact-bytes", "stderr"},
		"output comes at the end":  {brokenDriver{run: buffersOutput}, "02-streams/as-they-come", "the output has"},
		"output is held in memory": {brokenDriver{run: buffersOutput}, "06-output/flood", "memory use grew"},
		"exit codes are flattened": {alteringExit(func(e *driver.Exit) { e.ExitCode = min(e.ExitCode, 1) }), "03-exit/codes-are-results", "the exit"},
		"137 is out of memory":     {alteringExit(func(e *driver.Exit) { e.OutOfMemory = e.ExitCode == 137 }), "03-exit/codes-are-results", "OutOfMemory:true"},
		"signals are not reported": {alteringExit(func(e *driver.Exit) { e.Signal = 0 }), "03-exit/signals", "the exit"},
		"Timeout is ignored":       {alteringCmd(func(c *driver.Cmd) { c.Timeout = 0 }), "04-ending/timeout-keeps-the-output", "the command returned"},
		"cancel is ignored":        {brokenDriver{run: ignoresCancel}, "04-ending/term-comes-first", "the command returned"},
		"descendants are left":     {brokenDriver{run: killsOnlyTheGroup}, "04-ending/cancel-ends-descendants-and-no-others", "the descendants are gone"},
		"Run waits for children":   {alteringCmd(func(c *driver.Cmd) { c.Script += "\nwait" }), "05-background/children-do-not-hold-run", "the command returned"},
		"a failure is retried":     {brokenDriver{run: runsTwice}, "07-once/whatever-the-outcome", `the file "count"`},
		"the host's variables leak": {alteringCmd(func(c *driver.Cmd) { c.Env = map[string]string{"SANDBOXTEST_CANARY": os.Getenv("SANDBOXTEST_CANARY")} }),
			"08-environment/nothing-from-the-host", "is set in the sandbox"},
		"Unset is ignored": {alteringCmd(func(c *driver.Cmd) { c.Unset = nil }), "08-environment/layers", "want unset"},

		"the memory limit is ignored":  {noLimits, "14-enforced/memory", "past the memory limit"},
		"the process limit is ignored": {noLimits, "14-enforced/processes", "processes ran under a limit"},

		"keys are ignored":   {brokenDriver{detach: func(c *driver.Cmd) { c.Key = "" }}, "detached/a-key-runs-once", "the IDs"},
		"logs have no bound": {brokenDriver{detach: func(c *driver.Cmd) { c.MaxOutput = 0 }}, "06-log/is-bounded-and-tells-of-gaps", "a log of at most"},
		"gaps are hidden":    {brokenDriver{chunk: func(c driver.Chunk) bool { return c.Gap == 0 }}, "06-log/is-bounded-and-tells-of-gaps", "the gap"},

		"unconfined files":     {pretends, "13-isolation/the-hosts-tmp", "read the canary"},
		"unconfined writes":    {pretends, "13-isolation/the-hosts-tmp", "the host's directory"},
		"unconfined neighbour": {pretends, "13-isolation/other-sandboxes", "read the canary"},
		"unconfined processes": {pretends, "13-isolation/seeing-host-processes", "sees a host process"},
		"unconfined signals":   {pretends, "13-isolation/signalling-host-processes", "may signal"},
		"unconfined TCP":       {pretends, "13-isolation/network", "reached a TCP listener"},
		"unconfined UDP":       {pretends, "13-isolation/network", "reached a UDP listener"},
		"unconfined sockets":   {pretends, "13-isolation/host-sockets", "reached a Unix socket"},
		"unconfined terminal":  {pretends, "13-isolation/the-users-terminal", "opened a terminal"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			cfg := sandboxtest.Config{
				NewProvider: func(t *testing.T) *sandbox.Provider {
					p, err := local.New(local.Options{Dir: dir})
					require.NoError(t, err)
					broken := tc.fault
					broken.Provider = p.Driver()
					return sandbox.NewProvider(broken)
				},
				// The one level that every machine grants.
				Spec:        sandbox.Spec{Isolation: sandbox.IsolationNone},
				SameMachine: true,
				Patience:    3 * time.Second,
			}
			if tc.name != "06-output/flood" { // it measures the whole process
				t.Parallel()
			}
			assert.Contains(t, strings.Join(sandboxtest.Failures(t, cfg, tc.name), "\n"), tc.complaint)
		})
	}
}
