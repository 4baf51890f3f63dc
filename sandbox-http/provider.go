package http

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

const (
	sandboxes = "/v1/sandboxes"
	// cleanupWait bounds work that has no context, or whose context has ended.
	cleanupWait = time.Minute
	// greetings is how often a connection may be cut before its session begins.
	greetings = 6
)

type provider struct {
	*client
	plain         bool
	grace         time.Duration
	ownsTransport bool
}

func cleanup(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), cleanupWait)
}

// A cutGreeting is a connection that ended before the daemon's welcome came.
type cutGreeting struct{ error }

func (e cutGreeting) Unwrap() error { return e.error }

// persist repeats a whole attempt after a cut greeting. To greet again would not
// do for an owner: the first session may exist, and take the sandbox with it.
func persist(attempt func() (driver.Sandbox, error)) (driver.Sandbox, error) {
	for n := 1; ; n++ {
		sb, err := attempt()
		if _, cut := errors.AsType[cutGreeting](err); !cut || n == greetings {
			return sb, err
		}
	}
}

func (p *provider) Create(ctx context.Context, spec driver.Spec) (driver.Sandbox, error) {
	// A create that is cancelled waits to be undone, which a silent peer must not prolong.
	if !p.heard.Load() {
		if err := p.call(ctx, get("/healthz", nil)); err != nil && !noRoute(err) {
			return nil, err
		}
	}
	return persist(func() (driver.Sandbox, error) { return p.create(ctx, spec) })
}

func (p *provider) create(ctx context.Context, spec driver.Spec) (driver.Sandbox, error) {
	body := httpapi.NewSpec(spec)
	body.Attach = !spec.Keep && !p.plain
	var made httpapi.Sandbox
	req := change(http.MethodPost, sandboxes, body, &made)
	err := p.call(ctx, req)
	switch {
	case err == nil:
		var sb driver.Sandbox
		if sb, err = p.join(ctx, spec.Name, made, !spec.Keep); err == nil {
			return sb, nil
		}
	case p.plain && noRoute(err):
		return p.createSession(ctx, spec)
	case !errors.Is(err, driver.ErrLost):
		return nil, p.explain(err)
	}
	// Not by name alone, which may be somebody else's.
	undo, cancel := cleanup(ctx)
	defer cancel()
	failed := p.remove(undo, sandboxes+"/"+spec.Name+"?"+url.Values{httpapi.QueryCreated: {req.key}}.Encode())
	switch {
	case failed != nil:
		return nil, driver.Errorf(driver.ErrLost, "%w; the sandbox %q may be left", errors.Join(ctx.Err(), errors.New(err.Error())), spec.Name)
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case errors.Is(err, driver.ErrLost):
		return nil, driver.Errorf(driver.ErrUnavailable, "the reply from %s was lost, and nothing is left there: try again", p.base)
	}
	return nil, err
}

func (p *provider) remove(ctx context.Context, path string) error {
	if err := p.call(ctx, change(http.MethodDelete, path, nil, nil)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (p *provider) Open(ctx context.Context, name string, secrets []driver.Mount) (driver.Sandbox, error) {
	return persist(func() (driver.Sandbox, error) {
		var found httpapi.Sandbox
		err := p.call(ctx, change(http.MethodPost, sandboxes+"/"+name+"/open", httpapi.Open{Secrets: httpapi.NewMounts(secrets)}, &found))
		switch {
		case err == nil:
			return p.join(ctx, name, found, false)
		case p.plain && noRoute(err) && len(secrets) == 0:
			return p.openSession(ctx, name, false)
		}
		return nil, p.explain(err)
	})
}

// explain rewords the answer of a server that has no /v1.
func (p *provider) explain(err error) error {
	switch {
	case !noRoute(err):
		return err
	case p.plain:
		return driver.Errorf(errors.ErrUnsupported, "%s has only the plain protocol, which cannot do that: use sandboxd", p.base)
	}
	return driver.Errorf(errors.ErrUnsupported, "%s is no sandboxd: check the URL, or use ?plain=true or Options.Plain for a daemon of the plain protocol", p.base)
}

func (p *provider) List(ctx context.Context) ([]driver.Info, error) {
	var list httpapi.List
	if err := p.call(ctx, get(sandboxes, &list)); err != nil {
		return nil, p.explain(err)
	}
	infos := make([]driver.Info, len(list.Sandboxes))
	for i, sb := range list.Sandboxes {
		infos[i] = sb.Info
	}
	return infos, nil
}

func (p *provider) Destroy(ctx context.Context, name string) error {
	return p.explain(p.call(ctx, change(http.MethodDelete, sandboxes+"/"+name, nil, nil)))
}

func (p *provider) Prune(ctx context.Context, limit int) (report driver.PruneReport, err error) {
	err = p.call(ctx, change(http.MethodPost, "/v1/prune", httpapi.Prune{Limit: limit}, &report))
	return report, p.explain(err)
}

func (p *provider) Close() error {
	if p.ownsTransport {
		(&http.Client{Transport: p.transport}).CloseIdleConnections()
	}
	return nil
}

// A guest is the wire's client, or the plain protocol's.
type guest interface {
	driver.Guest
	io.Closer
}

// A remote is one sandbox of a sandboxd.
type remote struct {
	guest
	p         *provider
	id        string
	info      driver.Info
	temporary bool
}

func (p *provider) join(ctx context.Context, name string, sb httpapi.Sandbox, owner bool) (driver.Sandbox, error) {
	if sb.Name != name || sb.ID == "" {
		return nil, p.garbled(request{harmless: true}, "its reply describes no such sandbox")
	}
	r := &remote{p: p, id: sb.ID, info: sb.Info, temporary: owner}
	if p.plain {
		caps := &r.info.Capabilities
		caps.Detach, caps.Terminals, caps.Ports, caps.Search, caps.Users = false, false, false, false, false
		r.guest = newSession(p.client, r.info, sb.ID)
		return r, nil
	}
	dial := func(ctx context.Context) (io.ReadWriteCloser, error) { return p.dial(ctx, r.path("/wire")) }
	conn, err := dial(ctx)
	if err != nil {
		return nil, err
	}
	session, err := wire.Connect(ctx, conn, wire.Hello{Token: rand.Text(), Grace: p.grace, Owner: owner}, dial)
	if _, answered := errors.AsType[*wire.Error](err); errors.Is(err, driver.ErrUnavailable) && !answered && !errors.Is(err, wire.ErrVersion) {
		return nil, cutGreeting{fmt.Errorf("%w: the WebSocket to %s ends as soon as it opens: check the proxies on the way", driver.ErrUnavailable, p.base)}
	} else if err != nil {
		return nil, err
	}
	r.guest = session
	return r, nil
}

func (r *remote) path(route string) string {
	return sandboxes + "/" + r.info.Name + route + "?" + url.Values{httpapi.QueryID: {r.id}}.Encode()
}

func (r *remote) Info() driver.Info { return r.info }

func (r *remote) Pause(ctx context.Context) error {
	return r.p.call(ctx, change(http.MethodPost, r.path("/pause"), nil, nil))
}

func (r *remote) Resume(ctx context.Context) error {
	return r.p.call(ctx, change(http.MethodPost, r.path("/resume"), nil, nil))
}

func (r *remote) Stats(ctx context.Context) (stats driver.Stats, err error) {
	err = r.p.call(ctx, get(r.path("/stats"), &stats))
	return stats, err
}

func (r *remote) Destroy(ctx context.Context) error {
	r.guest.Close()
	return r.p.remove(ctx, r.path(""))
}

func (r *remote) Close() error {
	if !r.temporary {
		return r.guest.Close()
	}
	ctx, cancel := cleanup(context.Background())
	defer cancel()
	return r.Destroy(ctx)
}

// SeedGit has the daemon clone a repository into the empty workspace of sb, which
// must come from this package. Unlike package seed's Git, it needs no git in the
// calling program's world, and the files do not pass through it. The daemon
// decides which addresses it will fetch.
func SeedGit(ctx context.Context, sb *sandbox.Sandbox, address string) (err error) {
	switch d := sb.Driver().(type) {
	case *remote:
		err = d.p.call(ctx, change(http.MethodPost, d.path("/seed"), httpapi.Seed{Git: address}, nil))
	case *session:
		err = d.seed(ctx, httpapi.PlainSeed{Git: address})
	default:
		err = driver.Errorf(errors.ErrUnsupported, "the sandbox is not a daemon's: use seed.Git")
	}
	if err != nil {
		return fmt.Errorf("seed from git: %w", err)
	}
	return nil
}
