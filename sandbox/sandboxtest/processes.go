package sandboxtest

import (
	"context"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sandseam/sandseam/sandbox"
)

func (c *check) detach(cmd sandbox.Cmd) *sandbox.Process {
	c.Helper()
	cmd.Detach = true
	return c.start(c.ctx, cmd)
}

func (c *check) process(id string) *sandbox.Process {
	c.Helper()
	p, err := c.sb.Process(c.ctx, id)
	c.ok(err)
	return p
}

// inList returns what Processes says of p, and where it stands in the list.
func (c *check) inList(p *sandbox.Process) (sandbox.ProcessInfo, int) {
	c.Helper()
	list, err := c.sb.Processes(c.ctx)
	c.ok(err)
	i := slices.IndexFunc(list, func(info sandbox.ProcessInfo) bool { return info.ID == p.ID() })
	if i < 0 {
		return sandbox.ProcessInfo{}, i
	}
	return list[i], i
}

func (c *check) input(p *sandbox.Process, text string) error {
	return p.Input(c.ctx, strings.NewReader(text))
}

var processCases = []testCase{
	{"start/handle", quick, func(c *check) {
		var out transcript
		p := c.start(c.ctx, sandbox.Cmd{Script: "trap 'echo got; exit 3' USR1; echo $$ >ready; while :; do sleep 0.05; done", Stdout: &out})
		same(c, "the PID", strconv.Itoa(p.Info().PID), c.pids("ready")[0])
		info, _ := c.inList(p)
		c.that(info.Running && !info.Detached && strings.HasPrefix(info.Command, "trap"), "Processes says %+v", info)

		ctx, cancel := context.WithCancel(c.ctx)
		cancel()
		c.fails("a cancelled wait", errOf(p.Wait(ctx)), context.Canceled)
		c.ok(p.Signal(c.ctx, sandbox.SIGUSR1))
		c.exits(p, 3)
		sameBytes(c, "the output", out.String(), "got\n")
		c.fails("signalling it afterwards", p.Signal(c.ctx, sandbox.SIGTERM), sandbox.ErrFinished)
		c.eventually("it has left the list", func() bool { _, i := c.inList(p); return i < 0 })
	}},
	{"start/missing-program", quick, func(c *check) {
		for _, detach := range slices.Compact([]bool{false, c.caps.Detach}) {
			_, err := c.sb.Start(c.ctx, c.here(sandbox.Cmd{Args: []string{"no-such-program"}, Detach: detach}))
			c.fails("starting a missing program", err, sandbox.ErrProgram, fs.ErrNotExist)
		}
	}},
	{"start/kill", sleepy, func(c *check) {
		p := c.start(c.ctx, sandbox.Cmd{Script: family})
		pids := c.familyPids()
		c.ok(p.Kill(c.ctx))
		same(c, "processes alive after Kill", c.living(pids), 0)
		res, err := c.wait(p)
		c.ok(err)
		c.that(res.Signal != 0, "a killed command ended with %+v", res.Exit)
	}},

	{"detached/outlives-its-program", quick, func(c *check) {
		first, name := c.reopen(), unique()
		ctx, cancel := context.WithCancel(c.ctx)
		id := first.start(ctx, sandbox.Cmd{Script: "echo before; " + untilGo + "; echo after >&2; exit 7", Detach: true, Name: name}).ID()
		cancel()
		c.ok(first.p.Close())

		p := c.process(name)
		same(c, "the ID", p.ID(), id)
		c.that(p.Info().Running && p.Info().Detached && p.Info().Name == name, "the process is %+v", p.Info())
		c.write("go", "")
		c.exits(p, 7)
		log, info := c.reopen().log(name, sandbox.AttachOptions{})
		same(c, "the log", []string{log.stdout, log.stderr}, []string{"before\n", "after\n"})
		c.that(!info.Running && info.Exit.ExitCode == 7 && info.LogEnd == 13, "the finished process is %+v", info)
	}},
	{"detached/list", quick, func(c *check) {
		c.need(c.caps.Detach, "Capabilities.Detach")
		c = c.fresh(nil)
		done, running := c.detach(sandbox.Cmd{Script: "exit 2"}), c.detach(sandbox.Cmd{Args: strings.Fields(forever)})
		c.exits(done, 2)
		info, i := c.inList(done)
		c.that(i == 0 && !info.Running && info.Exit.ExitCode == 2, "entry %d is %+v", i, info)
		info, i = c.inList(running)
		c.that(i == 1 && info.Running && info.Command == forever && !info.Started.IsZero(), "entry %d is %+v", i, info)
	}},
	{"detached/one-running-process-has-a-name", quick, func(c *check) {
		cmd := sandbox.Cmd{Script: forever, Name: unique(), Detach: true}
		first := c.detach(cmd)
		c.fails("a taken name", errOf(c.sb.Start(c.ctx, cmd)), fs.ErrExist)
		c.ok(first.Kill(c.ctx))
		same(c, "the name's process", c.detach(cmd).ID(), c.process(cmd.Name).ID())
	}},
	{"detached/a-key-runs-once", quick, func(c *check) {
		c.need(c.caps.Detach, "Capabilities.Detach")
		cmd := c.here(sandbox.Cmd{Script: "echo hit >>count", Detach: true, Key: unique() + " /\n"})
		var ids [8]string
		var wg sync.WaitGroup
		programs := []*check{c, c.reopen()}
		for i := range ids {
			wg.Go(func() {
				if p, err := programs[i%2].sb.Start(c.ctx, cmd); err != nil {
					c.Errorf("a repeated start: %v", err)
				} else {
					ids[i] = p.ID()
				}
			})
		}
		wg.Wait()
		c.exits(c.process(ids[0]), 0)
		late, err := c.sb.Start(c.ctx, cmd)
		c.ok(err)
		c.exits(late, 0)
		same(c, "the IDs", slices.Compact(ids[:]), []string{late.ID()})
		c.holds("count", "hit\n")
	}},
	{"detached/signal-reaches-the-group", quick, func(c *check) {
		p := c.detach(sandbox.Cmd{Script: `sh -c 'echo $$ >child; exec ` + forever + `' & wait`})
		pids := c.pids("child")
		c.ok(p.Signal(c.ctx, sandbox.SIGHUP))
		same(c, "the signal", c.exits(p, 129).Signal, sandbox.SIGHUP)
		c.gone("the group's processes", pids)
	}},
	{"detached/kill-ends-the-tree", sleepy, func(c *check) {
		p := c.detach(sandbox.Cmd{Script: family})
		pids := c.familyPids()
		c.ok(c.reopen().process(p.ID()).Kill(c.ctx))
		same(c, "processes alive after Kill", c.living(pids), 0)
		c.fails("a second Kill", p.Kill(c.ctx), sandbox.ErrFinished)
	}},
	{"detached/kill-ends-what-a-finished-one-left", quick, func(c *check) {
		p := c.detach(sandbox.Cmd{Script: "setsid " + forever + " & echo $! >child"})
		c.exits(p, 0)
		pids := c.pids("child")
		c.alive("the children", pids)
		c.ok(p.Kill(c.ctx))
		same(c, "processes alive after Kill", c.living(pids), 0)
	}},
	{"detached/timeout", sleepy, func(c *check) {
		p := c.detach(sandbox.Cmd{Script: forever, Timeout: 300 * time.Millisecond})
		c.fails("waiting for it", errOf(c.wait(p)), sandbox.ErrTimeout)
		c.that(c.process(p.ID()).Info().TimedOut, "TimedOut is false")
	}},
	{"detached/stdin", quick, func(c *check) {
		for _, input := range []string{"", numbers(1, 100_000)} {
			cmd := sandbox.Cmd{Args: []string{"cat"}}
			if input != "" {
				cmd.Stdin = strings.NewReader(input)
			}
			log, _ := c.log(c.detach(cmd).ID(), sandbox.AttachOptions{Follow: true})
			sameBytes(c, "what cat read", log.stdout, input)
		}
	}},
	{"detached/input-is-fenced", quick, func(c *check) {
		first := c.detach(sandbox.Cmd{Args: []string{"cat"}, OpenStdin: true})
		second := c.reopen().process(first.ID())
		c.ok(c.input(first, "a"))
		c.ok(c.input(first, "b"))
		c.ok(c.input(second, "c"))
		c.fails("input from the first program", c.input(first, "x"), sandbox.ErrFenced)
		c.fails("the first program closing it", first.CloseInput(c.ctx), sandbox.ErrFenced)
		c.ok(c.input(second, "d"))
		c.ok(second.CloseInput(c.ctx))
		log, _ := c.log(first.ID(), sandbox.AttachOptions{Follow: true})
		sameBytes(c, "what cat read", log.stdout, "abcd")
	}},
	{"detached/restart", quick, func(c *check) {
		p := c.detach(sandbox.Cmd{Script: `echo x >>runs; n=$(wc -l <runs); echo "$WORD $n"; echo $$ >pid$n; [ $n != 1 ] || ` + forever + `; exit $n`, Env: map[string]string{"WORD": "run"}})
		pids := c.pids("pid1")
		c.ok(p.Restart(c.ctx))
		same(c, "processes of the first run", c.living(pids), 0)
		c.exits(p, 2)
		c.ok(p.Restart(c.ctx))
		c.exits(p, 3)
		log, _ := c.log(p.ID(), sandbox.AttachOptions{})
		sameBytes(c, "the log", log.stdout, "run 1\nrun 2\nrun 3\n")
	}},
	{"detached/each-error-is-its-own", quick, func(c *check) {
		p := c.detach(sandbox.Cmd{Script: "printf abc", OpenStdin: true})
		c.exits(p, 0)
		attach := func(id string, offset int64) error {
			return errOf(c.sb.Attach(c.ctx, id, sandbox.AttachOptions{Offset: offset}, func(sandbox.Chunk) error { return nil }))
		}
		for _, id := range []string{"no-such-id", "../x"} {
			c.fails("finding an unknown ID", errOf(c.sb.Process(c.ctx, id)), sandbox.ErrNoProcess)
			c.fails("attaching to one", attach(id, 0), sandbox.ErrNoProcess)
			c.names(attach(id, 0), id)
		}
		c.ok(attach(p.ID(), 3))
		c.fails("an offset past the end", attach(p.ID(), 4), sandbox.ErrBadOffset)
		c.fails("a negative offset", attach(p.ID(), -1), sandbox.ErrBadOffset)
		c.fails("signalling a finished process", p.Signal(c.ctx, sandbox.SIGTERM), sandbox.ErrFinished)
		c.fails("feeding one", c.input(p, "x"), sandbox.ErrFinished)
		c.fails("a failing callback", errOf(p.Attach(c.ctx, sandbox.AttachOptions{}, func(sandbox.Chunk) error { return errInjected })), errInjected)
		plain := c.detach(sandbox.Cmd{Script: forever})
		c.fails("feeding a process with no open input", c.input(plain, "x"))
		c.fails("resizing one with no terminal", plain.Resize(c.ctx, sandbox.TTYSize{Rows: 1, Cols: 1}))
	}},
}
