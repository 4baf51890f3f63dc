//go:build linux

package serve

import (
	"io/fs"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire"
)

// terms is the state of a sandbox whose daemon has settled some.
type terms struct {
	// unowned runs until the first owner comes, if one is awaited.
	unowned *time.Timer
	// Owners are counted, because one whose welcome was lost greets again.
	owners int
}

func (g *Guest) settle(t *wire.Terms) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case t == nil && g.terms == nil:
		return driver.Errorf(fs.ErrNotExist, "the sandbox has ended")
	case t == nil:
		return nil
	case g.terms != nil:
		return driver.Errorf(fs.ErrExist, "the sandbox has been handed out already")
	}
	g.terms = &terms{}
	g.runner.SetEnv(t.Env)
	g.setIdle(t.IdleTimeout)
	if t.TTL > 0 {
		time.AfterFunc(t.TTL, func() { g.Stop(Expired, "its TTL has passed") })
	}
	if t.OwnerWait > 0 {
		g.terms.unowned = time.AfterFunc(t.OwnerWait, func() { g.Stop(Stopped, "no owner came") })
	}
	return nil
}

// own counts an owner, and returns what to call when it has left. The lock is held.
func (g *Guest) own() (left func()) {
	g.terms.unowned.Stop()
	g.terms.owners++
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		if g.terms.owners--; g.terms.owners == 0 {
			g.Stop(Stopped, "the program that created it has gone")
		}
	}
}

// setIdle replaces the idle timeout. Its clock starts with the next call's end.
func (g *Guest) setIdle(timeout time.Duration) {
	g.idleMu.Lock()
	defer g.idleMu.Unlock()
	if g.idle != nil {
		g.idle.Stop()
	}
	if g.idle, g.idleTimeout = nil, timeout; timeout > 0 {
		g.idle = time.AfterFunc(timeout, func() { g.Stop(Stopped, "it was idle for "+timeout.String()) })
		g.idle.Stop()
	}
}
