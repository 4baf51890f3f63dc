package sandboxtest

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox"
)

// A logText is what a reader of a log has seen.
type logText struct {
	stdout, stderr string
	next, missed   int64
}

// add takes the next chunk, which must start where the last one ended.
func (l *logText) add(c *check, chunk sandbox.Chunk) {
	c.that(chunk.Offset == l.next, "a chunk starts at %d, after one that ended at %d", chunk.Offset, l.next)
	c.that(chunk.Gap == 0 || len(chunk.Data) == 0, "a gap has data")
	if chunk.Stderr {
		l.stderr += string(chunk.Data)
	} else {
		l.stdout += string(chunk.Data)
	}
	l.next, l.missed = chunk.End(), l.missed+chunk.Gap
}

func (c *check) log(id string, opts sandbox.AttachOptions) (logText, sandbox.ProcessInfo) {
	c.Helper()
	log := logText{next: opts.Offset}
	info, err := c.sb.Attach(c.ctx, id, opts, func(chunk sandbox.Chunk) error {
		log.add(c, chunk)
		return nil
	})
	c.ok(err)
	return log, info
}

var logCases = []testCase{
	{"06-log/any-offset", quick, func(c *check) {
		p := c.detach(sandbox.Cmd{Script: `seq 50000; printf '\0\377'; ` + forever})
		all := numbers(1, 50_000) + "\x00\xff"
		c.await("the log is whole", func() bool { return c.process(p.ID()).Info().LogEnd == int64(len(all)) })
		for _, offset := range []int{0, 1, 65_537, len(all) - 1, len(all)} {
			log, info := c.log(p.ID(), sandbox.AttachOptions{Offset: int64(offset)})
			sameBytes(c, "the log", log.stdout, all[offset:])
			c.that(info.Running, "a running process is described as %+v", info)
		}
	}},
	{"06-log/a-reader-that-restarts-50-times", quick, func(c *check) {
		p := c.detach(sandbox.Cmd{Script: "while read -r a; do seq $((a + 1)) $((a + 4000)); done; exit 6", OpenStdin: true})
		var log logText
		reader := c
		for i := range 50 {
			c.ok(c.input(p, numbers(i*4000, i*4000)))
			if i%10 == 0 {
				reader = c.reopen()
			}
			ctx, cancel := context.WithCancel(c.ctx)
			_, err := reader.sb.Attach(ctx, p.ID(), sandbox.AttachOptions{Offset: log.next, Follow: true}, func(chunk sandbox.Chunk) error {
				if ctx.Err() == nil {
					// It dies having handled only a part.
					chunk.Data = chunk.Data[:(len(chunk.Data)+1)/2]
					log.add(c, chunk)
				}
				cancel()
				return nil
			})
			cancel()
			if !errors.Is(err, context.Canceled) {
				c.Fatalf("a cancelled reader got %v", err)
			}
		}
		c.ok(p.CloseInput(c.ctx))
		rest, info := reader.log(p.ID(), sandbox.AttachOptions{Offset: log.next, Follow: true})
		sameBytes(c, "the log", log.stdout+rest.stdout, numbers(1, 200_000))
		same(c, "the exit code", info.Exit.ExitCode, 6)
	}},
	{"06-log/is-bounded-and-tells-of-gaps", quick, func(c *check) {
		const bound = 100_000
		p := c.detach(sandbox.Cmd{Script: "seq 300000", MaxOutput: bound})
		c.exits(p, 0)
		all := numbers(1, 300_000)
		log, info := c.log(p.ID(), sandbox.AttachOptions{Offset: 10})
		c.that(len(log.stdout) > 0 && len(log.stdout) <= bound, "a log of at most %d bytes holds %d", bound, len(log.stdout))
		c.that(strings.HasSuffix(all, log.stdout), "the log is not the end of the output")
		same(c, "the gap", log.missed, int64(len(all)-len(log.stdout)-10))
		same(c, "the log's bounds", []int64{info.LogStart, info.LogEnd}, []int64{log.missed + 10, int64(len(all))})
	}},
	{"06-log/a-sweep-takes-only-the-finished-and-old", quick, func(c *check) {
		c.need(c.caps.Detach, "Capabilities.Detach")
		c = c.fresh(nil)
		done, running := c.detach(sandbox.Cmd{Script: "echo x"}), c.detach(sandbox.Cmd{Script: forever})
		c.exits(done, 0)
		report, err := c.sb.Prune(c.ctx, time.Hour)
		c.ok(err)
		c.that(len(report.Removed) == 0 && len(report.Kept) == 2, "a sweep of young processes reported %+v", report)
		c.eventually("a sweep takes the finished process", func() bool {
			report, err = c.sb.Prune(c.ctx, 0)
			c.ok(err)
			return len(report.Removed) > 0
		})
		c.that(len(report.Removed) == 1 && len(report.Kept) == 1 && report.Kept[0].Reason != "", "a sweep reported %+v", report)
		c.fails("finding a swept process", errOf(c.sb.Process(c.ctx, done.ID())), sandbox.ErrNoProcess)
		c.that(c.process(running.ID()).Info().Running, "a sweep ended a running process")
	}},
	{"06-log/never-waits-for-a-reader", quick, func(c *check) {
		const size = 40_000_000
		p := c.detach(sandbox.Cmd{Script: "printf x; " + untilGo + "; head -c 39999999 /dev/zero; touch done", MaxOutput: 1 << 20})
		var next int64
		_, err := p.Attach(c.ctx, sandbox.AttachOptions{Follow: true}, func(chunk sandbox.Chunk) error {
			if next == 0 {
				if err := c.tryWrite("go", ""); err != nil {
					return err
				}
				for errOf(c.sb.Stat(c.ctx, c.at("done"))) != nil && c.ctx.Err() == nil {
					time.Sleep(20 * time.Millisecond)
				}
			}
			c.that(chunk.Offset == next, "a chunk starts at %d, after one that ended at %d", chunk.Offset, next)
			next = chunk.End()
			return nil
		})
		c.ok(err)
		same(c, "the bytes accounted for", next, size)
	}},
}
