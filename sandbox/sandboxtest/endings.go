package sandboxtest

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing/iotest"
	"time"

	"github.com/sandseam/sandseam/sandbox"
)

// timeOut runs a script that writes its pid to "ready" and then blocks, under a
// timeout. The timeout grows if the machine was too slow to get that far.
func (c *check) timeOut(script string) sandbox.Result {
	c.Helper()
	for limit := time.Second; ; limit *= 2 {
		began := time.Now()
		res, err := c.wait(c.start(c.ctx, sandbox.Cmd{Script: script, Timeout: limit}))
		c.fails("a command past its timeout", err, sandbox.ErrTimeout)
		c.that(time.Since(began) >= limit, "the command was ended before its timeout")
		if pid, _ := c.tryRead("ready"); pid != "" {
			return res
		}
	}
}

var endingCases = []testCase{
	{"04-ending/timeout-keeps-the-output", sleepy, func(c *check) {
		res := c.timeOut("echo step1; echo warn >&2; echo $$ >ready; exec " + forever)
		sameBytes(c, "stdout", res.Stdout, "step1\n")
		sameBytes(c, "stderr", res.Stderr, "warn\n")
		c.that(!res.OutOfMemory, "a timeout was reported as out of memory")
	}},
	{"04-ending/timeout-beats-a-trap", sleepy, func(c *check) {
		c.timeOut("trap '' TERM; echo $$ >ready; " + untilGo + "; touch late")
		c.write("go", "")
		c.gone("the command's processes", c.pids("ready"))
		c.that(!c.exists("late"), "the command went on after its timeout")
	}},
	{"04-ending/timeout-ends-descendants", sleepy, func(c *check) {
		c.timeOut(`rm -f child; (setsid sh -c 'echo $$ >child; exec ` + forever + `' &)
			until [ -s child ]; do sleep 0.05; done; echo $$ >ready; ` + forever)
		c.gone("the descendants", c.pids("ready", "child"))
	}},
	{"04-ending/cancel-ends-descendants-and-no-others", sleepy, func(c *check) {
		c.sh("setsid " + forever + " & echo $! >earlier")
		ctx, cancel := context.WithCancel(c.ctx)
		defer cancel()
		p := c.start(ctx, sandbox.Cmd{Script: "echo so far;" + family})
		pids := c.familyPids()
		c.sh("(setsid " + forever + " & echo $! >later)")
		c.start(c.ctx, sandbox.Cmd{Script: "echo $$ >running; exec " + forever})
		others := c.pids("earlier", "later", "running")

		cancel()
		res, err := c.wait(p)
		c.fails("a cancelled command", err, context.Canceled)
		sameBytes(c, "the output", res.Stdout, "so far\n")
		c.gone("the descendants", pids)
		c.alive("other commands' processes", others)
		c.sh("kill " + strings.Join(others, " "))
	}},
	{"04-ending/term-comes-first", quick, func(c *check) {
		ctx, cancel := context.WithCancel(c.ctx)
		defer cancel()
		p := c.start(ctx, sandbox.Cmd{Script: "trap 'echo tidied; exit 0' TERM; echo $$ >ready; while :; do sleep 1 & wait; done"})
		c.pids("ready")
		cancel()
		res, err := c.wait(p)
		c.fails("a cancelled command that exits with 0", err, context.Canceled)
		sameBytes(c, "the output", res.Stdout, "tidied\n")
	}},
	{"04-ending/stopped-command", sleepy, func(c *check) {
		c.timeOut("echo $$ >ready; kill -STOP $$; " + forever)
		c.gone("the command's processes", c.pids("ready"))
	}},
	{"04-ending/context-deadline", sleepy, func(c *check) {
		cmd := c.here(sandbox.Cmd{Script: forever})
		ctx, cancel := context.WithTimeout(c.ctx, 300*time.Millisecond)
		defer cancel()
		c.fails("a command past its context's deadline", c.background("the command", func() error {
			_, err := c.sb.Run(ctx, cmd)
			return err
		})(), context.DeadlineExceeded)
	}},
	{"04-ending/cancel-amid-full-streams", quick, func(c *check) {
		ctx, cancel := context.WithCancel(c.ctx)
		defer cancel()
		p := c.start(ctx, sandbox.Cmd{Script: "echo $$ >ready; exec yes", Stdin: endless, Stdout: writerFunc(func(p []byte) (int, error) {
			cancel()
			return len(p), nil
		})})
		_, err := c.wait(p)
		c.fails("a cancelled command", err, context.Canceled)
		c.gone("the command's processes", c.pids("ready"))
	}},
	{"04-ending/failing-streams", quick, func(c *check) {
		broken := writerFunc(func([]byte) (int, error) { return 0, errInjected })
		_, err := c.wait(c.start(c.ctx, sandbox.Cmd{Script: "echo $$ >ready; echo x; " + forever, Stdout: broken}))
		c.fails("a command whose Stdout fails", err, errInjected)
		c.gone("the command's processes", c.pids("ready"))

		stdin := io.MultiReader(strings.NewReader("half"), iotest.ErrReader(errInjected))
		_, err = c.try(sandbox.Cmd{Script: "cat && : >whole", Stdin: stdin})
		c.fails("a command whose Stdin fails", err, errInjected)
		c.that(!c.exists("whole"), "the command took half of its input for the whole")
	}},

	{"05-background/children-do-not-hold-run", quick, func(c *check) {
		p := c.start(c.ctx, sandbox.Cmd{Script: forever + " & echo $! >child; echo up"})
		sameBytes(c, "the output", c.exits(p, 0).Stdout, "up\n")
		c.alive("the children", c.pids("child"))
		c.sh("kill $(cat child)")
	}},
	{"05-background/later-writes-neither-block-nor-kill", quick, func(c *check) {
		p := c.start(c.ctx, sandbox.Cmd{Script: `(set -e; until [ -e go ]; do echo t; sleep 0.05; done
			head -c 5000000 /dev/zero; head -c 5000000 /dev/zero >&2; touch survived) & echo up`})
		c.that(strings.Contains(string(c.exits(p, 0).Stdout), "up\n"), "the output lacks the command's own line")
		c.write("go", "")
		c.eventually("the child has written 10 MB", func() bool { return c.exists("survived") })
	}},
	{"05-background/a-flooding-child-does-not-hold-run", quick, func(c *check) {
		p := c.start(c.ctx, sandbox.Cmd{Script: "timeout 120 yes & echo $! >child; sleep 0.05; echo up >&2"})
		sameBytes(c, "stderr", c.exits(p, 0).Stderr, "up\n")
		c.sh("kill $(cat child)")
	}},
	{"05-background/children-outlive-the-timeout-and-the-context", sleepy, func(c *check) {
		for limit := time.Second; ; limit *= 2 {
			ctx, cancel := context.WithCancel(c.ctx)
			_, err := c.sb.Run(ctx, c.here(sandbox.Cmd{Script: forever + " & echo $! >child", Timeout: limit}))
			cancel()
			if errors.Is(err, sandbox.ErrTimeout) {
				continue // the machine was too slow for the premise
			}
			c.ok(err)
			time.Sleep(limit + 500*time.Millisecond)
			c.alive("the children", c.pids("child"))
			c.sh("kill $(cat child)")
			return
		}
	}},
	{"05-background/no-zombies", quick, func(c *check) {
		c.sh("for i in $(seq 200); do (sleep 0.1 & echo $! >>orphans); done")
		c.eventually("the orphans are reaped", func() bool {
			return c.sh(`for p in $(cat orphans); do [ ! -e /proc/$p ] || echo $p; done`) == ""
		})
	}},
}
