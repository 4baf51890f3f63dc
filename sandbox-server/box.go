package server

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

const (
	// backendWait bounds a call to the backend that no client waits for.
	backendWait = 2 * time.Minute
	// linkRest is how long the connection to a kept sandbox outlasts its use.
	linkRest = time.Minute
)

// A box is one of a tenant's names. Its methods are called through [tenant.with].
type box struct {
	tenant   *tenant
	name     string
	gate     chan struct{}
	visitors int // guarded by tenant.mu
	held     *instance
}

// An instance is one sandbox, from its creation to its end.
type instance struct {
	record
	keep  bool
	since time.Time
	ctx   context.Context // ends when the server lets go of the sandbox
	stop  context.CancelFunc
	// wire is this sandbox's alone, so a session's token is good for no other.
	wire wire.Server
	// unowned runs while a sandbox made with "attach" waits for its owner.
	unowned *time.Timer
	owners  atomic.Int64
	// deadline supersedes the record's, and expiry waits for it.
	deadline atomic.Pointer[time.Time]
	expiry   *time.Timer

	link   *link   // guarded by the gate; nil while a kept sandbox is not in use
	outlet *outlet // likewise guarded; nil without egress
}

// A link is a connection to the backend, which all of a sandbox's clients share.
type link struct {
	driver.Sandbox
	view   httpapi.Sandbox
	close  func() error
	refs   atomic.Int64
	paused atomic.Bool
	// checked is when the link was last known to work, or nil after a failure.
	checked atomic.Pointer[time.Time]
}

func (l *link) vouch() { l.checked.Store(new(time.Now())) }

func (l *link) checkedWithin(d time.Duration) bool {
	at := l.checked.Load()
	return at != nil && time.Since(*at) < d
}

func (l *link) release() {
	if l.refs.Add(-1) == 0 {
		_ = l.close() // only a temporary sandbox's can fail, and forget closes that
	}
}

func errNoSandbox(name string) error {
	return driver.Errorf(fs.ErrNotExist, "there is no sandbox %q", name)
}

// find returns the box's sandbox, if it has that ID or none is asked for.
func (b *box) find(ctx context.Context, id string) (*instance, error) {
	if err := b.sync(ctx); err != nil {
		return nil, err
	}
	if b.held == nil || id != "" && id != b.held.ID || passed(b.held.expires()) {
		return nil, errNoSandbox(b.name)
	}
	return b.held, nil
}

// reach is find for a caller that only uses the connection. One that works is
// proof enough of a sandbox that was asked for by ID, so no store is read.
func (b *box) reach(ctx context.Context, id string, dead *link) (*instance, error) {
	if in := b.held; in != nil && in.ID == id && in.link != nil && in.link != dead && !passed(in.expires()) {
		return in, nil
	}
	return b.find(ctx, id)
}

// hold fills an empty box, whose sandbox has been counted.
func (b *box) hold(r record, keep bool) {
	in := &instance{record: r, keep: keep, since: time.Now()}
	in.ctx, in.stop = context.WithCancel(b.tenant.server.ctx)
	in.wire.Admit = func(hello wire.Hello) (wire.Service, error) { return b.tenant.admit(in, hello) }
	b.held = in
	b.arm(r.Expires)
}

// tied reports whether the sandbox ends with the connection that made it.
func (in *instance) tied() bool { return !in.keep && !in.Scratch }

func (b *box) connect(sb driver.Sandbox) {
	l := &link{Sandbox: sb, view: b.tenant.outward(b.held.record, sb.Info()), close: sync.OnceValue(sb.Close)}
	l.refs.Store(1)
	l.paused.Store(l.view.State == driver.StatePaused)
	l.vouch()
	if old := b.held.link; old != nil {
		old.release()
	}
	b.held.link = l
}

// rest closes a connection that nothing needs.
func (in *instance) rest() {
	if l := in.link; l != nil && in.outlet != nil && l.checked.Load() != nil {
		return // a detached process may be using the proxy
	}
	if l := in.link; l != nil && !in.tied() && l.refs.Load() == 1 && !l.paused.Load() && !l.checkedWithin(linkRest) {
		in.link = nil
		l.release()
	}
}

// forget empties the box. That destroys a sandbox that is tied to it, and no other.
func (b *box) forget() error {
	in := b.held
	if in == nil {
		return nil
	}
	b.arm(time.Time{})
	b.held = nil
	defer b.tenant.sandboxes.give(1)
	if in.stop(); in.unowned != nil {
		in.unowned.Stop()
	}
	if b.tenant.server.draining.Load() {
		in.wire.CloseWith(errDraining.Error())
	} else {
		in.wire.Close()
	}
	if in.link == nil {
		return nil
	}
	return in.link.close()
}

func (b *box) create(ctx context.Context, spec driver.Spec, r record, rules *httpapi.Egress) error {
	t := b.tenant
	if err := b.vacate(ctx, r); err != nil {
		return err
	}
	if b.held != nil {
		t.sandboxes.used.Add(1)
	} else if t.sandboxes.take(1) != nil {
		_, _, _ = t.refresh(ctx, int(t.sandboxes.most))
		if err := t.sandboxes.take(1); err != nil {
			return err
		}
	}
	sb, outlet, err := b.makeWithEgress(ctx, spec, &r, rules)
	if err != nil {
		t.sandboxes.give(1)
		return t.reword(r, err)
	}
	_ = b.forget() // it is gone already
	b.hold(r, spec.Keep)
	b.held.outlet = outlet
	b.connect(sb)
	return nil
}

// vacate makes sure that the name is free, unless the backend will: its sandbox
// may have ended.
func (b *box) vacate(ctx context.Context, r record) error {
	t := b.tenant
	if err := b.sync(ctx); err != nil {
		return err
	}
	if in := b.held; in == nil || t.place(r) == t.place(in.record) && !passed(in.expires()) {
		return nil
	}
	snap, err := t.survey(ctx)
	if err != nil {
		return err
	}
	if b.review(ctx, snap.tenants[t.name][b.name], true); b.held != nil {
		return errTaken(b.name)
	}
	return nil
}

// make gives a name only to a sandbox that is ready, so no crash leaves one blocked.
func (b *box) make(ctx context.Context, spec driver.Spec, r *record) (sb driver.Sandbox, err error) {
	t, s := b.tenant, b.tenant.server
	if r.Loose {
		sb, err = s.takeLoose(ctx, spec, r)
	} else {
		sb, err = s.backend.Create(ctx, spec)
	}
	if err != nil || !r.Loose && !s.opts.Replicated {
		return sb, err
	}
	if err := t.bind(ctx, *r); err != nil {
		return nil, errors.Join(err, discard(ctx, sb))
	}
	return sb, nil
}

// open connects anew, which starts a kept sandbox that has stopped.
func (b *box) open(ctx context.Context, secrets []driver.Mount) error {
	t, in := b.tenant, b.held
	sb, err := t.server.backend.Open(ctx, t.place(in.record), secrets)
	if err != nil {
		// For a kept one, what is missing may be only a mount's source.
		if errors.Is(err, fs.ErrNotExist) && !in.keep {
			_ = b.forget() // the next sweep takes what is left
		}
		return t.reword(in.record, err)
	}
	switch r, ours := t.server.recordOf(sb.Info()); {
	case !ours || r.ID != in.ID:
		return errors.Join(errNoSandbox(b.name), sb.Close(), b.forget())
	case in.tied() && in.link != nil:
		return errors.Join(driver.Errorf(driver.ErrUnavailable, "the daemon has lost contact with sandbox %q", b.name), sb.Close())
	case in.Scratch:
		// The backend may have started again what had ended.
		if err := wire.Settle(ctx, sb, nil); errors.Is(err, fs.ErrNotExist) {
			return errors.Join(errNoSandbox(b.name), sb.Close(), b.destroy(ctx, reasonStopped))
		} else if err != nil {
			return errors.Join(err, sb.Close())
		}
	}
	if sb, err = b.reattach(ctx, sb); err != nil {
		return err
	}
	b.connect(sb)
	return nil
}

func (b *box) destroy(ctx context.Context, reason string) error {
	t, in := b.tenant, b.held
	// Half of a deletion is worse than all of it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), backendWait)
	defer cancel()
	if reason == reasonExpired {
		if err := b.condemn(ctx); err != nil {
			return err
		}
	}
	err := t.server.backend.Destroy(ctx, t.place(in.record))
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		t.server.audit.log("destroy", t.name, b.name, slog.String("id", in.ID), slog.String("reason", reason))
		t.unbind(ctx, in.record)
		if in.Egress && in.keep {
			_ = t.keepRules(ctx, in.record, nil) // they fit no other sandbox
		}
		_ = b.forget() // it is gone already
	}
	return t.reword(in.record, err)
}

// abandon destroys a sandbox that has no owner.
func (t *tenant) abandon(in *instance, reason string) {
	_ = t.with(in.ctx, in.Name, func(b *box) error {
		if b.held != in || in.owners.Load() > 0 {
			return nil
		}
		if err := b.destroy(in.ctx, reason); err != nil && b.held == in {
			t.server.opts.Log.Warn("cannot destroy a sandbox", "tenant", t.name, "sandbox", in.Name, "error", errors.Join(err, b.forget()))
		}
		return nil
	})
}
