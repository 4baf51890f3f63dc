package egress

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"sync"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
)

const (
	// Port is where the proxy listens in the sandbox, so that a process which
	// outlives one client finds the next. A second client at once takes any other.
	Port = 31280
	// acceptors wait at once, or each of a burst of connections would cost a round trip.
	acceptors = 4
	// retryAccept is the wait while a sandbox is paused.
	retryAccept = 100 * time.Millisecond
)

// Wrap returns a provider whose sandboxes have the gate's egress from the moment
// that Create or Open returns. Closing it closes p.
func (g *Gate) Wrap(p *sandbox.Provider) *sandbox.Provider {
	return Select(p, func(sandbox.Info) (*Gate, error) { return g, nil })
}

// Select is [Gate.Wrap] with a gate for each sandbox, or nil for one that is to
// have no egress. Most of an Info is the sandbox's own word: take no rule from it.
func Select(p *sandbox.Provider, choose func(sandbox.Info) (*Gate, error)) *sandbox.Provider {
	return sandbox.NewProvider(&provider{p.Driver(), choose, p.Close})
}

type provider struct {
	driver.Provider
	choose func(sandbox.Info) (*Gate, error)
	close  func() error
}

func (p *provider) Create(ctx context.Context, spec driver.Spec) (driver.Sandbox, error) {
	sb, err := p.Provider.Create(ctx, spec)
	if err != nil {
		return nil, err
	}
	return p.attach(ctx, sb, spec.Name, spec.Keep)
}

func (p *provider) Open(ctx context.Context, name string, secrets []driver.Mount) (driver.Sandbox, error) {
	sb, err := p.Provider.Open(ctx, name, secrets)
	if err != nil {
		return nil, err
	}
	return p.attach(ctx, sb, name, false)
}

func (p *provider) ResolveImage(ctx context.Context, spec driver.Spec) (string, error) {
	if images, ok := p.Provider.(driver.ImageResolver); ok {
		return images.ResolveImage(ctx, spec)
	}
	return "", nil
}

// attach closes sb after a failure, and with undo destroys it.
func (p *provider) attach(ctx context.Context, sb driver.Sandbox, name string, undo bool) (driver.Sandbox, error) {
	info, attached := sb.Info(), sb
	info.Name = name
	gate, err := p.choose(info)
	if err == nil && gate != nil {
		attached, err = gate.Attach(ctx, sb)
	}
	if err == nil {
		return attached, nil
	}
	if undo {
		err = errors.Join(err, sb.Destroy(context.WithoutCancel(ctx)))
	}
	return nil, errors.Join(err, sb.Close())
}

func (p *provider) Close() error { return p.close() }

// A proxy is one connection to a sandbox, with the proxy that it serves there.
type proxy struct {
	driver.Sandbox
	gate      *Gate
	name      string
	port      int
	authority func() *authority
	trust     trust

	ctx     context.Context // ends with the proxy
	stop    func()
	workers sync.WaitGroup
}

// Attach is [Gate.Wrap] for one connection, for middleware and servers. Closing
// the result ends the proxy and closes sb; after an error sb is still the caller's.
func (g *Gate) Attach(ctx context.Context, sb driver.Sandbox) (driver.Sandbox, error) {
	info := sb.Info()
	switch can := info.Capabilities; {
	case can.Network == driver.NetworkOpen:
		return nil, driver.Errorf(errors.ErrUnsupported, "egress rules need a sandbox with no network, since in an open one a command could go around them")
	case !can.Ports:
		return nil, driver.Errorf(errors.ErrUnsupported, "egress rules need a port in the sandbox, and this one (isolation %q) has none: use another isolation or backend", can.Isolation)
	}
	ln, err := sb.Listen(ctx, Port)
	if errors.Is(err, fs.ErrExist) {
		ln, err = sb.Listen(ctx, 0)
	}
	if err != nil {
		return nil, fmt.Errorf("start the egress proxy: %w", err)
	}
	p := &proxy{Sandbox: sb, gate: g, name: info.Name, port: ln.Addr().(*net.TCPAddr).Port, authority: sync.OnceValue(newAuthority)}
	// Now, for a process that an earlier client left. A failure shows at the first command.
	_ = p.equip(ctx, &driver.Cmd{}, p.port)
	life, cancel := context.WithCancel(context.Background())
	p.ctx, p.stop = life, cancel
	p.workers.Go(func() {
		<-life.Done()
		ln.Close()
	})
	slots := make(chan struct{}, g.opts.Connections)
	for range acceptors {
		p.workers.Go(func() { p.accept(ln, slots) })
	}
	return p, nil
}

func (p *proxy) accept(ln net.Listener, slots chan struct{}) {
	for {
		select {
		case slots <- struct{}{}:
		case <-p.ctx.Done():
			return
		}
		conn, err := ln.Accept()
		if err == nil {
			p.workers.Go(func() {
				defer func() { <-slots }()
				p.serve(conn)
			})
			continue
		}
		if <-slots; errors.Is(err, net.ErrClosed) || errors.Is(err, driver.ErrLost) {
			return
		}
		select {
		case <-time.After(retryAccept):
		case <-p.ctx.Done():
		}
	}
}

func (p *proxy) Run(ctx context.Context, cmd driver.Cmd) (driver.Exit, error) {
	if err := p.equip(ctx, &cmd, p.port); err != nil {
		return driver.Exit{ExitCode: -1}, err
	}
	return p.Sandbox.Run(ctx, cmd)
}

func (p *proxy) Detach(ctx context.Context, cmd driver.Cmd) (driver.ProcessInfo, error) {
	port := p.port
	if p.gate.opts.DetachToPort {
		port = Port
	}
	if err := p.equip(ctx, &cmd, port); err != nil {
		return driver.ProcessInfo{}, err
	}
	return p.Sandbox.Detach(ctx, cmd)
}

func (p *proxy) Destroy(ctx context.Context) error {
	err := p.Sandbox.Destroy(ctx)
	if err == nil {
		p.stop()
		p.workers.Wait()
	}
	return err
}

func (p *proxy) Close() error {
	p.stop()
	defer p.workers.Wait() // afterwards, as a paused sandbox would keep the listener waiting
	return p.Sandbox.Close()
}
