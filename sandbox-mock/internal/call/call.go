// Package call gives every method of a driver one shape, so that middleware is
// a single function.
package call

import (
	"context"
	"io"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// Ops names every call: a method of [driver.Sandbox], or one of
// [driver.Provider] after "Provider.". Info is no call: it comes with [Opened].
var Ops = []string{
	"Provider.Create", "Provider.Open", "Provider.List", "Provider.Destroy", "Provider.Prune", "Provider.Close",
	"Run", "Detach", "Processes", "Attach", "Input", "Control", "Sweep",
	"ReadFile", "WriteFile", "Stat", "ReadDir", "Change", "ReadTree", "WriteTree",
	"Glob", "Grep", "Watch", "Scan", "Dial", "Listen", "Pause", "Resume", "Stats", "Destroy", "Close",
}

// A Handler answers a call, usually by way of its Next.
type Handler func(ctx context.Context, c *Call) error

// A Call is one call of a driver's method.
type Call struct {
	Op string
	// Conn is the [Opened.Conn] of the sandbox that is called, or 0.
	Conn int
	// Request holds the plain arguments, and Result points to the result. Either may be nil.
	Request, Result any

	// In, Tree and Out are the call's streams, where it has them. A handler may
	// replace them before Next. Out takes the types below, a [driver.Chunk], a
	// [driver.Event] or, for a command that has started, a [driver.ProcessInfo].
	In   io.Reader
	Tree tree.Source
	Out  func(any) error

	// Next makes the call on the wrapped driver, and sets the result.
	Next func(ctx context.Context) error
}

// What goes to [Call.Out].
type (
	// Stdout is a piece of a command's output.
	Stdout []byte
	// Stderr is a piece of a command's error output.
	Stderr []byte
	// Data is a piece of a file.
	Data []byte
	// Size is a hint of how much Data will come.
	Size int64
	// File is an entry of a tree.
	File struct {
		tree.Entry
		Content io.Reader
	}
)

// Opened is the result of Create and Open.
type Opened struct {
	// Conn is the handler's to set, if it tells connections apart.
	Conn int
	driver.Info
	next driver.Sandbox
}

// Close closes a connection that its caller will not get.
func (o *Opened) Close() error { return o.next.Close() }

// Open is the request of Provider.Open.
type Open struct {
	Name   string
	Mounts []driver.Mount
}

// Wrap returns a provider whose calls go to h, and that owns next. If next is
// nil, h must not call Next.
func Wrap(next *sandbox.Provider, h Handler) *sandbox.Provider {
	return sandbox.NewProvider(&provider{next: next, handle: h})
}

type endpoint struct {
	handle Handler
	conn   int
}

func (e endpoint) do(ctx context.Context, c *Call, next func(context.Context) error) error {
	c.Conn, c.Next = e.conn, next
	return e.handle(ctx, c)
}

func (e endpoint) get[T any](ctx context.Context, c *Call, next func(context.Context) (T, error)) (T, error) {
	var result T
	c.Result = &result
	err := e.do(ctx, c, func(ctx context.Context) (err error) {
		result, err = next(ctx)
		return err
	})
	return result, err
}

type provider struct {
	endpoint
	next *sandbox.Provider
}

func (p *provider) open(ctx context.Context, c *Call, next func(context.Context) (driver.Sandbox, error)) (driver.Sandbox, error) {
	opened, err := p.get(ctx, c, func(ctx context.Context) (Opened, error) {
		sb, err := next(ctx)
		if err != nil {
			return Opened{}, err
		}
		return Opened{Info: sb.Info(), next: sb}, nil
	})
	if err != nil {
		return nil, err
	}
	return &box{endpoint: endpoint{p.handle, opened.Conn}, info: opened.Info, next: opened.next}, nil
}

func (p *provider) Create(ctx context.Context, spec driver.Spec) (driver.Sandbox, error) {
	return p.open(ctx, &Call{Op: "Provider.Create", Request: spec}, func(ctx context.Context) (driver.Sandbox, error) {
		return p.next.Driver().Create(ctx, spec)
	})
}

func (p *provider) Open(ctx context.Context, name string, secrets []driver.Mount) (driver.Sandbox, error) {
	return p.open(ctx, &Call{Op: "Provider.Open", Request: Open{name, secrets}}, func(ctx context.Context) (driver.Sandbox, error) {
		return p.next.Driver().Open(ctx, name, secrets)
	})
}

func (p *provider) List(ctx context.Context) ([]driver.Info, error) {
	return p.get(ctx, &Call{Op: "Provider.List"}, func(ctx context.Context) ([]driver.Info, error) {
		return p.next.Driver().List(ctx)
	})
}

func (p *provider) Destroy(ctx context.Context, name string) error {
	return p.do(ctx, &Call{Op: "Provider.Destroy", Request: Open{Name: name}}, func(ctx context.Context) error {
		return p.next.Driver().Destroy(ctx, name)
	})
}

func (p *provider) Prune(ctx context.Context, limit int) (driver.PruneReport, error) {
	return p.get(ctx, &Call{Op: "Provider.Prune", Request: struct{ Limit int }{limit}}, func(ctx context.Context) (driver.PruneReport, error) {
		return p.next.Driver().Prune(ctx, limit)
	})
}

func (p *provider) Close() error {
	return p.do(context.Background(), &Call{Op: "Provider.Close"}, func(context.Context) error { return p.next.Close() })
}
