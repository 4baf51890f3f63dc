package ssh

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// The wait for a silent connection is above any round trip, and well within one
// attempt to redial.
const minStall, maxStall = time.Second, 4 * time.Second

var (
	errClosed  = driver.Errorf(fs.ErrClosed, "the provider is closed")
	errStalled = errors.New("the server stopped answering")
)

// A pool has one connection, and more only while the server allows that one no
// further channel, or it is in doubt.
type pool struct {
	name string
	dial func(context.Context) (*conn, error)
	// stall is how long a connection may stay silent after we asked for a
	// channel, before another is tried.
	stall  time.Duration
	life   context.Context
	end    context.CancelFunc
	tended sync.WaitGroup

	mu      sync.Mutex
	conns   []*conn
	dialing *attempt
}

// An attempt is a dial whose result all who wait for it share.
type attempt struct {
	done chan struct{}
	err  error
}

func newPool(name string, grace time.Duration, dial func(context.Context) (*conn, error)) *pool {
	p := &pool{name: name, dial: dial, stall: min(max(grace/4, minStall), maxStall)}
	p.life, p.end = context.WithCancel(context.Background())
	return p
}

// start runs a command on the server.
func (p *pool) start(ctx context.Context, command string) (*stream, error) {
	for {
		c, isNew, err := p.reserve(ctx)
		if err != nil {
			return nil, err
		}
		s, err := p.open(ctx, c, isNew, command)
		if err == nil {
			return s, nil
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		// A connection made for this very call leaves nothing else to try.
		if refusal, refused := errors.AsType[*refusalError](err); isNew && (!refused || refusal.alone) {
			return nil, driver.Errorf(driver.ErrUnavailable, "cannot start a session on %s: %s: check that ssh can run a command there", p.name, err.Error())
		}
	}
}

// reserve counts one more channel on a connection, which it dials if it must.
func (p *pool) reserve(ctx context.Context) (c *conn, isNew bool, err error) {
	for {
		p.mu.Lock()
		if p.life.Err() != nil {
			p.mu.Unlock()
			return nil, false, errClosed
		}
		for _, c := range p.conns {
			if !c.full && !c.retired {
				c.channels++
				p.mu.Unlock()
				return c, false, nil
			}
		}
		a := p.dialing
		if a == nil {
			a = &attempt{done: make(chan struct{})}
			p.dialing = a
			p.mu.Unlock()
			c, err := p.grow(ctx, a)
			return c, true, err
		}
		p.mu.Unlock()
		select {
		case <-ctx.Done():
			return nil, false, ctx.Err()
		case <-a.done:
		}
		if a.err != nil {
			return nil, false, a.err
		}
	}
}

func (p *pool) grow(ctx context.Context, a *attempt) (*conn, error) {
	// Without ctx's deadline, which a socket would report before ctx does.
	dialing, cancel := context.WithCancel(p.life)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	c, err := p.dial(dialing)

	p.mu.Lock()
	defer p.mu.Unlock()
	defer close(a.done)
	p.dialing = nil
	switch {
	case p.life.Err() != nil:
		if err == nil {
			c.cut()
		}
		return nil, errClosed
	case err == nil:
		c.channels, p.conns = 1, append(p.conns, c)
		p.tended.Go(c.keepAlive)
		p.tended.Go(func() { p.bury(c) })
	case ctx.Err() != nil:
		return nil, ctx.Err() // and the next caller dials
	default:
		a.err = err
	}
	return c, err
}

// bury forgets c once it has ended.
func (p *pool) bury(c *conn) {
	stop := context.AfterFunc(p.life, c.cut)
	_ = c.client.Wait() // its streams report that
	stop()
	p.mu.Lock()
	p.conns = slices.DeleteFunc(p.conns, func(other *conn) bool { return other == c })
	p.mu.Unlock()
	c.cut()
	close(c.dead)
}

// A refusalError is the server's no to a channel.
type refusalError struct {
	error
	// alone is whether the connection had no other.
	alone bool
}

// open uses the channel reserved on c, or gives it back.
func (p *pool) open(ctx context.Context, c *conn, isNew bool, command string) (*stream, error) {
	type result struct {
		s   *stream
		err error
	}
	done, abandoned := make(chan result), make(chan struct{})
	defer close(abandoned)
	if isNew {
		defer c.nudge()()
	}
	seen := c.socket.reads.Load()
	go func() {
		s, err := p.openNow(c, command)
		select {
		case done <- result{s, err}:
		case <-abandoned:
			if err == nil {
				s.Close()
			}
		}
	}()
	for {
		select {
		case r := <-done:
			return r.s, r.err
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(p.stall):
		}
		reads := c.socket.reads.Load()
		if reads == seen && !isNew {
			// Not cut: if it is only slow, its sandboxes go on undisturbed.
			p.mu.Lock()
			c.retired = true
			p.mu.Unlock()
			return nil, errStalled
		}
		seen = reads
	}
}

func (p *pool) openNow(c *conn, command string) (*stream, error) {
	ch, requests, err := c.client.OpenChannel("session", nil)
	if err == nil {
		return newStream(ch, requests, command, func() { p.release(c, nil) }), nil
	}
	alone := p.release(c, err)
	if _, refused := errors.AsType[*ssh.OpenChannelError](err); refused {
		return nil, &refusalError{err, alone}
	}
	return nil, errors.New("the connection was lost")
}

// release gives back a channel that has ended, or that failed to open. It ends
// a connection that has none left and is of no more use.
func (p *pool) release(c *conn, failure error) (empty bool) {
	_, refused := errors.AsType[*ssh.OpenChannelError](failure)
	p.mu.Lock()
	c.channels--
	c.full, empty = refused, c.channels == 0
	hasSpare := slices.ContainsFunc(p.conns, func(other *conn) bool { return other != c && other.channels == 0 && !other.retired })
	c.retired = c.retired || failure != nil && !refused || empty && (refused || hasSpare)
	useless := empty && c.retired
	p.mu.Unlock()
	if useless {
		c.cut()
	}
	return empty
}

func (p *pool) close() {
	p.mu.Lock()
	p.end()
	p.mu.Unlock()
	p.tended.Wait()
}
