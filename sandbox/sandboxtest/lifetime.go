package sandboxtest

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"sync"
	"time"

	"github.com/sandseam/sandseam/sandbox"
)

// destroyed checks that no trace of the named sandbox is left.
func (c *check) destroyed(name string) {
	c.Helper()
	p := c.provider()
	_, listed := c.listed(p, name)
	c.that(!listed, "the sandbox is still listed")
	_, err := p.Open(c.ctx, name)
	c.fails("opening a destroyed sandbox", err, fs.ErrNotExist)
	c.fails("destroying it again", p.Destroy(c.ctx, name), fs.ErrNotExist)
}

// stops waits, with no call into it, until the named sandbox no longer runs.
func (c *check) stops(name string, after time.Duration) {
	c.Helper()
	p := c.provider()
	c.within(after+c.cfg.Patience, "the sandbox has stopped", func() bool {
		info, listed := c.listed(p, name)
		return !listed || info.State == sandbox.StateStopped
	})
}

// swept checks that Prune takes what is left of a sandbox that has ended.
func (c *check) swept(name string) {
	c.Helper()
	p := c.provider()
	c.eventually("Prune has taken the sandbox", func() bool {
		_, err := p.Prune(c.ctx)
		c.ok(err)
		_, listed := c.listed(p, name)
		return !listed
	})
	c.destroyed(name)
}

// leaveProcess starts a stubborn process, and returns a check that it has ended.
func (c *check) leaveProcess() (ended func()) {
	c.Helper()
	if !c.caps.Commands || !c.cfg.SameMachine || c.caps.Isolation == sandbox.IsolationVM {
		return func() {}
	}
	marker := unique()
	c.sh(marked(marker))
	c.await("the host sees the sandbox's process", func() bool { return onHost(marker) })
	return func() {
		c.Helper()
		c.eventually("the sandbox's processes are gone", func() bool { return !onHost(marker) })
	}
}

// lifespan is a TTL or an IdleTimeout: short, yet longer than a loaded machine stalls.
const lifespan = 4 * time.Second

var lifetimeCases = []testCase{
	{"11-create/describes-the-sandbox", quick, func(c *check) {
		labels := map[string]string{"plain": "x", "Odd key/é": "a \"b\"\n=,c", "empty": ""}
		c = c.fresh(func(s *sandbox.Spec) { s.Labels = labels })
		c.lists(".")
		listed, _ := c.listed(c.provider(), c.sb.Name())
		for what, info := range map[string]sandbox.Info{"Create": c.sb.Info(), "List": listed, "Open": c.reopen().sb.Info()} {
			same(c, "the labels from "+what, info.Labels, labels)
			same(c, "the state from "+what, info.State, sandbox.StateRunning)
			c.that(!info.Keep && info.Expires.IsZero() && !info.Created.IsZero(), "%s gave %+v", what, info)
		}
	}},
	{"11-create/one-name-one-sandbox", quick, func(c *check) {
		spec := c.spec(nil)
		var made [3]*sandbox.Sandbox
		var wg sync.WaitGroup
		for i := range made {
			p := c.provider()
			wg.Go(func() {
				var err error
				made[i], err = p.Create(c.ctx, spec)
				c.that(err == nil || errors.Is(err, fs.ErrExist), "a taken name gave %v", err)
			})
		}
		wg.Wait()
		winners := slices.DeleteFunc(made[:], func(sb *sandbox.Sandbox) bool { return sb == nil })
		if len(winners) != 1 {
			c.Fatalf("%d sandboxes were made under one name", len(winners))
		}
		c = c.in(nil, winners[0], ".")
		c.write("f", "x")
		_, err := c.provider().Create(c.ctx, spec)
		c.fails("a taken name", err, fs.ErrExist)
		c.reopen().holds("f", "x")
	}},
	{"11-create/cancel-leaves-nothing", quick, func(c *check) {
		p := c.provider()
		for limit := 500 * time.Microsecond; ; limit *= 3 {
			spec := c.spec(keep)
			c.destroyLater(p, spec.Name)
			ctx, cancel := context.WithTimeout(c.ctx, limit)
			sb, err := p.Create(ctx, spec)
			cancel()
			if err == nil {
				// The context bounded the call, not the sandbox.
				c.in(p, sb, ".").write("f", "x")
				return
			}
			c.fails("a cancelled Create", err, context.DeadlineExceeded)
			c.destroyed(spec.Name)
		}
	}},
	{"11-create/bad-image", quick, func(c *check) {
		c.needCommands()
		// Not a valid reference either, so that no registry is asked.
		_, err := c.create(func(s *sandbox.Spec) { s.Image = "/no/such/Image" })
		if !errors.Is(err, errors.ErrUnsupported) {
			c.fails("a missing image", err, sandbox.ErrImage)
		}
	}},

	{"12-lifetime/close-destroys", quick, func(c *check) {
		own := c.fresh(nil)
		own.write("locked/f", "x")
		c.ok(own.sb.Chmod(c.ctx, "locked", 0))
		ended := own.leaveProcess()
		c.ok(own.sb.Close())
		c.ok(own.sb.Close())
		c.fails("a call after Close", own.readErr("f"), fs.ErrClosed)
		c.destroyed(own.sb.Name())
		ended()
		c.fresh(func(s *sandbox.Spec) { s.Name = own.sb.Name() }).lists(".")
	}},
	{"12-lifetime/a-visitor-destroys-nothing", quick, func(c *check) {
		c = c.fresh(nil)
		visitor := c.reopen()
		visitor.write("f", "x")
		c.ok(visitor.p.Close())
		c.holds("f", "x")
	}},
	{"12-lifetime/kept-until-destroyed", quick, func(c *check) {
		first := c.fresh(keep)
		first.write("f", "x")
		ended := first.leaveProcess()
		c.ok(first.p.Close())
		second := first.reopen()
		second.holds("f", "x")
		c.that(second.sb.Info().Keep, "Info.Keep is false")
		same(c, "the workspace", second.sb.Workspace(), first.sb.Workspace())
		same(c, "the capabilities", second.caps, first.caps)
		c.ok(second.sb.Destroy(c.ctx))
		c.destroyed(first.sb.Name())
		ended()
	}},
	{"12-lifetime/close-ends-only-its-own-commands", sleepy, func(c *check) {
		c.needCommands()
		first := c.fresh(keep)
		second := first.reopen()
		first.sh(forever + " & echo $! >left")
		p := first.start(c.ctx, sandbox.Cmd{Script: family})
		pids := first.familyPids()
		second.start(c.ctx, sandbox.Cmd{Script: "echo $$ >other; exec " + forever})
		others := second.pids("left", "other")
		c.ok(first.sb.Close())
		_, err := c.wait(p)
		c.fails("a command whose connection was closed", err)
		second.gone("the closed connection's commands", pids)
		second.alive("the other processes", others)
	}},
	{"12-lifetime/destroyed-by-another-program", quick, func(c *check) {
		c = c.fresh(keep)
		var p *sandbox.Process
		if c.caps.Commands {
			p = c.start(c.ctx, sandbox.Cmd{Script: forever})
		}
		c.ok(c.provider().Destroy(c.ctx, c.sb.Name()))
		if p != nil {
			res, err := c.wait(p)
			c.that(err != nil || res.Signal != 0, "a command in a destroyed sandbox ended with %+v", res.Exit)
		}
		c.unreachable(c.background("a call", func() error { return c.tryWrite("f", "") })())
		c.destroyed(c.sb.Name())
	}},
	{"12-lifetime/prune-spares-the-living", quick, func(c *check) {
		temporary, kept := c.fresh(nil), c.fresh(keep)
		kept.write("f", "x")
		c.ok(kept.p.Close())
		report, err := c.provider().Prune(c.ctx)
		c.ok(err)
		for _, item := range slices.Concat(report.Removed, report.Kept) {
			c.that(item.Name != "" && item.Reason != "", "Prune reported %+v", item)
		}
		temporary.write("f", "x")
		kept.reopen().holds("f", "x")
	}},
	{"12-lifetime/ttl", sleepy, func(c *check) {
		var own *check
		var began time.Time
		// On a loaded machine, making a container can use up a short TTL.
		lifespan := lifespan / 2
		for own == nil {
			var err error
			began, lifespan = time.Now(), 2*lifespan
			if own, err = c.create(func(s *sandbox.Spec) { s.Keep, s.TTL = true, lifespan }); time.Since(began) < lifespan || c.ctx.Err() != nil {
				c.ok(err)
			}
		}
		info := own.sb.Info()
		c.that((info.Expires.Sub(info.Created)-lifespan).Abs() <= time.Since(began)+time.Second, "created at %v, it expires at %v", info.Created, info.Expires)
		// Calls do not put it off.
		c.within(lifespan+c.cfg.Patience, "the sandbox has expired", func() bool { return own.tryWrite("f", "") != nil })
		// A backend may store whole seconds.
		c.that(time.Since(began) >= lifespan-time.Second, "the sandbox ended before its TTL")
		c.stops(info.Name, 0)
		_, err := c.provider().Open(c.ctx, info.Name)
		c.fails("opening an expired sandbox", err, fs.ErrNotExist)
		c.swept(info.Name)
	}},
	{"12-lifetime/idle-ends-a-temporary-one", sleepy, func(c *check) {
		own := c.fresh(func(s *sandbox.Spec) { s.IdleTimeout = lifespan })
		for end := time.Now().Add(lifespan + time.Second); time.Now().Before(end); time.Sleep(200 * time.Millisecond) {
			own.write("f", "calls keep it alive")
		}
		c.stops(own.sb.Name(), lifespan)
		c.swept(own.sb.Name())
	}},
	{"12-lifetime/idle-only-stops-a-kept-one", sleepy, func(c *check) {
		own := c.fresh(func(s *sandbox.Spec) { s.Keep, s.IdleTimeout = true, lifespan })
		own.write("f", "x")
		if c.caps.Commands {
			own.prints("sleep 5; echo a running command keeps it alive", "a running command keeps it alive")
		}
		c.ok(own.p.Close())
		c.stops(own.sb.Name(), lifespan)
		_, err := c.provider().Prune(c.ctx)
		c.ok(err)
		own.reopen().holds("f", "x")
	}},
	{"12-lifetime/a-detached-process-is-not-idle", sleepy, func(c *check) {
		c.need(c.caps.Detach, "Capabilities.Detach")
		own := c.fresh(func(s *sandbox.Spec) { s.Keep, s.IdleTimeout = true, lifespan })
		own.start(c.ctx, sandbox.Cmd{Script: "sleep 5; echo x >f", Detach: true})
		c.ok(own.p.Close())
		c.stops(own.sb.Name(), 3*lifespan)
		own.reopen().holds("f", "x\n")
	}},
}

// unreachable checks the error of a call into a sandbox that has ended.
func (c *check) unreachable(err error) {
	c.Helper()
	c.that(errors.Is(err, sandbox.ErrUnavailable) || errors.Is(err, sandbox.ErrLost), "a call into a sandbox that has ended gave %v", err)
}
