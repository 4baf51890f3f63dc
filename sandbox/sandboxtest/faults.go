package sandboxtest

import (
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/sandseam/sandseam/sandbox"
)

func (c *check) needCut() {
	c.Helper()
	c.needCommands()
	c.need(c.cfg.Cut != nil, "Config.Cut")
}

func (c *check) cut() { c.cfg.Cut(c.t, c.p, c.sb) }

// redialled waits until calls work again.
func (c *check) redialled() {
	c.Helper()
	c.eventually("the connection is back", func() bool {
		_, err := c.sb.Stat(c.ctx, ".")
		return err == nil
	})
}

var faultCases = []testCase{
	{"07-once/a-command-survives-a-cut", disturbs, func(c *check) {
		c.needCut()
		c = c.fresh(nil)
		stdin, send, end := c.pipe()
		var out transcript
		p := c.start(c.ctx, sandbox.Cmd{Script: "echo hit >>count; while read -r a b; do seq $a $b; done; exit 5", Stdin: stdin, Stdout: &out})
		const step = 200_000
		for first := 1; first < 3*step; first += step {
			send(fmt.Sprintln(first, first+step-1))
			c.awaitText(&out, fmt.Sprintf("\n%d\n", first+1))
			c.cut()
		}
		end()
		c.exits(p, 5)
		sameBytes(c, "the output", out.String(), numbers(1, 3*step))
		c.holds("count", "hit\n")
	}},
	{"07-once/cuts-at-any-moment", disturbs, func(c *check) {
		c.needCut()
		c = c.fresh(nil)
		var errs [40]error
		var wg sync.WaitGroup
		defer wg.Wait()
		for i := range errs {
			wg.Go(func() { _, errs[i] = c.sb.Run(c.ctx, sandbox.Cmd{Script: fmt.Sprintf("printf x >>count%d", i)}) })
			if i%10 == 5 {
				c.cut()
				c.redialled()
			}
		}
		wg.Wait()
		for i, err := range errs {
			hits, _ := c.tryRead(fmt.Sprint("count", i))
			c.that(err == nil && len(hits) == 1 || errors.Is(err, sandbox.ErrUnavailable) && hits == "" || errors.Is(err, sandbox.ErrLost) && len(hits) <= 1,
				"a command that returned %v ran %d times", err, len(hits))
		}
	}},
	{"07-once/an-unknown-fate-is-errlost", disturbs, func(c *check) {
		c.needCommands()
		c.need(c.cfg.Reboot != nil, "Config.Reboot")
		c = c.fresh(keep)
		p := c.start(c.ctx, sandbox.Cmd{Script: "echo hit >>count; echo $$ >ready; exec " + forever})
		c.pids("ready")
		c.cfg.Reboot(c.t, c.sb)
		// The guest may have lived just long enough to see the command die.
		if res, err := c.wait(p); err != nil || res.Signal == 0 {
			c.fails("a command whose sandbox died", err, sandbox.ErrLost)
		}
		c.reopen().holds("count", "hit\n")
	}},
	{"12-lifetime/kept-through-a-reboot", disturbs, func(c *check) {
		c.need(c.cfg.Reboot != nil, "Config.Reboot")
		own := c.fresh(func(s *sandbox.Spec) { s.Keep, s.Env["KEPT"] = true, "yes" })
		own.write("f", "x")
		c.cfg.Reboot(c.t, own.sb)
		c.stops(own.sb.Name(), 0)
		_, err := c.provider().Prune(c.ctx)
		c.ok(err)

		// Programs that start it at the same time get the same sandbox.
		var opened [2]*check
		var wg sync.WaitGroup
		for i := range opened {
			p := c.provider()
			wg.Go(func() {
				if sb, err := p.Open(c.ctx, own.sb.Name()); err != nil {
					c.Errorf("opening after a reboot: %v", err)
				} else {
					opened[i] = c.in(p, sb, ".")
				}
			})
		}
		if wg.Wait(); opened[0] == nil || opened[1] == nil {
			return
		}
		opened[0].holds("f", "x")
		same(c, "the capabilities", opened[0].caps, own.caps)
		if c.caps.Commands {
			opened[0].prints(forever+" & echo $! >child; echo $KEPT", "yes")
			opened[1].alive("the other program's processes", opened[1].pids("child"))
		}
	}},
	{"12-lifetime/a-temporary-one-is-swept-after-a-reboot", disturbs, func(c *check) {
		c.need(c.cfg.Reboot != nil, "Config.Reboot")
		own := c.fresh(nil)
		c.cfg.Reboot(c.t, own.sb)
		_ = own.p.Close() // it may report the loss
		c.swept(own.sb.Name())
	}},
	{"12-lifetime/secrets-do-not-outlast-a-reboot", disturbs, func(c *check) {
		c.need(c.cfg.Reboot != nil, "Config.Reboot")
		secret := sandbox.Mount{Kind: sandbox.MountSecret, Target: "/run/secrets/token", Data: []byte("first")}
		own := c.mounted(keep, secret)
		c.cfg.Reboot(c.t, own.sb)
		again := own.reopen()
		got, _ := again.tryRead(secret.Target)
		c.that(!strings.Contains(got, "first"), "the secret was stored")
		c.that(!again.hasMount(secret.Target), "Info lists a secret that was not given again")
		c.cfg.Reboot(c.t, again.sb)
		secret.Data = []byte("second")
		own.reopen(secret).holds(secret.Target, "second")
	}},
	{"12-lifetime/owner-killed", sleepy, ownerKilled},
}
