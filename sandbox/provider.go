package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"sync"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// PruneLimit is the most that one call of [Provider.Prune] deletes.
const PruneLimit = 1000

// A Provider makes and finds the sandboxes of one backend. It is safe for
// concurrent use.
type Provider struct {
	driver driver.Provider

	mu     sync.Mutex
	open   map[*conn]struct{}
	closed bool
}

// NewProvider wraps a driver. Backends and middleware call it.
func NewProvider(d driver.Provider) *Provider {
	return &Provider{driver: d, open: map[*conn]struct{}{}}
}

// Driver returns the driver, for middleware to wrap.
func (p *Provider) Driver() driver.Provider { return p.driver }

// Create makes a sandbox, and returns once a command would work. Everything
// that spec asks for is enforced, or Create refuses. The context bounds the
// call, not the sandbox's life.
func (p *Provider) Create(ctx context.Context, spec Spec) (*Sandbox, error) {
	spec, err := prepareSpec(spec)
	if err == nil {
		err = p.ready(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("create sandbox: %w", err)
	}
	d, err := p.driver.Create(ctx, spec)
	if err != nil {
		return nil, fmt.Errorf("create sandbox: %w", err)
	}
	return p.adopt(d)
}

// Open joins the sandbox with that name. A kept one that has stopped is started
// again; secrets are never stored, so it then has only those given here. One
// that is running cannot take other secrets than it has, and Open refuses them.
func (p *Provider) Open(ctx context.Context, name string, secrets ...Mount) (*Sandbox, error) {
	secrets, err := prepareSecrets(secrets)
	if err = cmp.Or(err, checkName("name", name), p.ready(ctx)); err != nil {
		return nil, fmt.Errorf("open sandbox: %w", err)
	}
	d, err := p.driver.Open(ctx, name, secrets)
	if err != nil {
		return nil, fmt.Errorf("open sandbox: %w", err)
	}
	sb, err := p.adopt(d)
	for _, secret := range secrets {
		if err == nil && !sb.holds(ctx, secret) {
			err = driver.Errorf(errors.ErrUnsupported, "open sandbox: %q is running without that secret at %q, and takes secrets only as it starts: open it without, or create another", name, secret.Target)
			return nil, errors.Join(cmp.Or(ctx.Err(), err), sb.Close())
		}
	}
	return sb, err
}

func (s *Sandbox) holds(ctx context.Context, secret Mount) bool {
	var held bytes.Buffer
	return s.ReadRange(ctx, secret.Target, 0, int64(len(secret.Data))+1, &held) == nil && bytes.Equal(held.Bytes(), secret.Data)
}

// List describes the provider's sandboxes, sorted by name.
func (p *Provider) List(ctx context.Context) ([]Info, error) {
	if err := p.ready(ctx); err != nil {
		return nil, fmt.Errorf("list sandboxes: %w", err)
	}
	list, err := p.driver.List(ctx)
	if err != nil {
		return nil, fmt.Errorf("list sandboxes: %w", err)
	}
	slices.SortFunc(list, func(a, b Info) int { return cmp.Compare(a.Name, b.Name) })
	return list, nil
}

// Destroy ends the sandbox with that name and deletes its files, without
// starting it. Nothing that was mounted into it is deleted.
func (p *Provider) Destroy(ctx context.Context, name string) error {
	err := cmp.Or(checkName("name", name), p.ready(ctx))
	if err == nil {
		err = p.driver.Destroy(ctx, name)
	}
	return wrap("destroy sandbox", err)
}

// Prune deletes what is proven abandoned or expired, at most [PruneLimit]
// things, and reports what it kept and why.
func (p *Provider) Prune(ctx context.Context) (PruneReport, error) {
	if err := p.ready(ctx); err != nil {
		return PruneReport{}, wrap("prune", err)
	}
	report, err := p.driver.Prune(ctx, PruneLimit)
	return report, wrap("prune", err)
}

// Close closes the sandboxes that are still open, and then the provider.
func (p *Provider) Close() error {
	p.mu.Lock()
	open, again := slices.Collect(maps.Keys(p.open)), p.closed
	p.closed = true
	p.mu.Unlock()
	if again {
		return nil
	}
	errs := make([]error, len(open))
	var wg sync.WaitGroup
	for i, c := range open {
		wg.Go(func() { errs[i] = c.close() })
	}
	wg.Wait()
	return errors.Join(append(errs, p.driver.Close())...)
}

var errProviderClosed = driver.Errorf(fs.ErrClosed, "the provider is closed")

func (p *Provider) ready(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return errProviderClosed
	}
	return ctx.Err()
}

func (p *Provider) adopt(d driver.Sandbox) (*Sandbox, error) {
	c := &conn{driver: d, info: d.Info(), provider: p}
	c.life, c.end = context.WithCancel(context.Background())
	p.mu.Lock()
	closed := p.closed
	p.open[c] = struct{}{}
	p.mu.Unlock()
	if closed {
		return nil, errors.Join(errProviderClosed, c.close())
	}
	return &Sandbox{conn: c}, nil
}

func (p *Provider) forget(c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.open, c)
}

func wrap(op string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", op, err)
}
