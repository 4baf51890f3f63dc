package server

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"sync"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

// checkEvery is how long a connection is trusted without a sign of life.
const checkEvery = time.Second

// A view is a tenant's sandboxes as a driver, for one request. Requests go
// through package sandbox to reach it, and so are validated as any program's are.
type view struct {
	*tenant
	// id, if set, is the only sandbox that the request is about.
	id string
	// via and remote are for the audit log.
	via, remote string
	// attach, session and key are for Create. Destroy spares what has another key.
	attach       bool
	session, key string
	// check makes Open find out whether the sandbox still runs, however lately it did.
	check bool
	// movable makes the TTL of a new sandbox a deadline that setDeadline can move.
	movable bool
	// egress is for Create. Nil means the operator's default.
	egress *httpapi.Egress
}

var _ driver.Provider = (*view)(nil)

func (v *view) Create(ctx context.Context, spec driver.Spec) (sb driver.Sandbox, err error) {
	spec, r := v.inward(spec)
	err = v.with(ctx, r.Name, func(b *box) error {
		if err := b.create(ctx, spec, r, v.egress); err != nil {
			return err
		}
		in := b.held
		if v.attach && !in.Scratch { // else its guest waits for the owner
			in.unowned = time.AfterFunc(v.server.opts.Limits.Owner, func() { v.abandon(in, "no owner came") })
		}
		l := v.lease(in)
		l.audit("create", slog.String("id", in.ID), slog.Bool("keep", spec.Keep), slog.String("image", r.Image))
		sb = l
		return nil
	})
	return sb, err
}

func (v *view) Open(ctx context.Context, name string, secrets []driver.Mount) (driver.Sandbox, error) {
	return v.open(ctx, name, secrets)
}

func (v *view) open(ctx context.Context, name string, secrets []driver.Mount) (*lease, error) {
	l, err := v.join(ctx, name, secrets, nil)
	// The check is made outside the gate, where a frozen guest holds up no DELETE.
	if err == nil && !l.alive(ctx) {
		defer l.Close()
		return v.join(ctx, name, secrets, l.link)
	}
	return l, err
}

// join leases a connection other than dead.
func (v *view) join(ctx context.Context, name string, secrets []driver.Mount, dead *link) (l *lease, err error) {
	err = v.with(ctx, name, func(b *box) error {
		in, err := b.reach(ctx, v.id, dead)
		if err == nil && (in.link == nil || in.link == dead) {
			err = b.open(ctx, secrets)
		}
		if err == nil {
			l = v.lease(in)
		}
		return err
	})
	return l, err
}

func (v *view) List(ctx context.Context) (infos []driver.Info, err error) {
	list, err := v.list(ctx)
	for _, sb := range list {
		infos = append(infos, sb.Info)
	}
	return infos, err
}

func (v *view) Destroy(ctx context.Context, name string) error {
	return v.with(ctx, name, func(b *box) error {
		if in, err := b.find(ctx, v.id); err != nil {
			return err
		} else if v.key != "" && v.key != in.Key {
			return errNoSandbox(name)
		}
		return b.destroy(ctx, "asked by "+v.remote)
	})
}

func (v *view) Prune(ctx context.Context, limit int) (driver.PruneReport, error) {
	_, report, err := v.refresh(ctx, limit)
	return report, err
}

func (*view) Close() error { return nil }

// A lease is one client's use of a link. Every command passes through one,
// whatever route it came by, to be counted and logged.
type lease struct {
	driver.Guest
	view     *view
	link     *link
	instance *instance
	closed   sync.Once
}

func (v *view) lease(in *instance) *lease {
	in.link.refs.Add(1)
	return &lease{Guest: in.link.Sandbox, view: v, link: in.link, instance: in}
}

func lostContact(err error) bool {
	return errors.Is(err, driver.ErrUnavailable) || errors.Is(err, driver.ErrLost) || errors.Is(err, fs.ErrClosed)
}

// alive is false for a sandbox that has stopped since its connection was made.
func (l *lease) alive(ctx context.Context) bool {
	if l.link.paused.Load() || !l.view.check && l.link.checkedWithin(checkEvery) {
		return true
	}
	if _, err := l.Stat(ctx, driver.StatRequest{Name: "."}); lostContact(err) {
		return false
	}
	l.link.vouch()
	return true
}

func (l *lease) Info() driver.Info {
	info := l.link.view.Info
	if l.instance.hasDeadline() {
		info.Expires = l.instance.expires()
	}
	if info.State = driver.StateRunning; l.link.paused.Load() {
		info.State = driver.StatePaused
	}
	return info
}

func (l *lease) reword(err error) error { return l.view.reword(l.instance.record, err) }

func (l *lease) Pause(ctx context.Context) error {
	if l.view.server.opts.Replicated {
		return driver.Errorf(errors.ErrUnsupported, "a daemon with replicas cannot pause a sandbox: the others would take it for dead")
	}
	// A check that met the freeze halfway would take it for death.
	was := l.link.paused.Swap(true)
	err := l.link.Pause(ctx)
	l.link.paused.Store(was || err == nil)
	return l.reword(err)
}

func (l *lease) Resume(ctx context.Context) error {
	err := l.link.Resume(ctx)
	if err == nil {
		l.link.paused.Store(false)
	}
	return l.reword(err)
}

func (l *lease) Stats(ctx context.Context) (driver.Stats, error) {
	stats, err := l.link.Stats(ctx)
	return stats, l.reword(err)
}

func (l *lease) Destroy(ctx context.Context) error {
	defer l.Close()
	v := *l.view
	v.id, v.key = l.instance.ID, ""
	return v.Destroy(ctx, l.instance.Name)
}

func (l *lease) Close() error {
	l.closed.Do(l.link.release)
	return nil
}

// command runs start as one of the tenant's commands.
func (l *lease) command(ctx context.Context, start func() error) error {
	s := l.view.server
	if err := s.begin(); err != nil {
		return err
	}
	defer func() {
		if s.draining.Load() {
			context.AfterFunc(ctx, s.end) // the result has still to be sent
		} else {
			s.end()
		}
	}()
	if err := l.view.commands.take(1); err != nil {
		s.metrics.commands.WithLabelValues("refused").Inc()
		return err
	}
	defer l.view.commands.give(1)
	return start()
}

func (l *lease) Run(ctx context.Context, cmd driver.Cmd) (driver.Exit, error) {
	exit := driver.Exit{ExitCode: -1}
	err := l.command(ctx, func() (err error) {
		number := l.auditCommand("run", cmd)
		exit, err = l.Guest.Run(ctx, cmd)
		l.auditExit(number, exit, err)
		return err
	})
	return exit, err
}

func (l *lease) Detach(ctx context.Context, cmd driver.Cmd) (info driver.ProcessInfo, err error) {
	err = l.command(ctx, func() error {
		number := l.auditCommand("detach", cmd)
		if info, err = l.Guest.Detach(ctx, cmd); err == nil {
			l.view.server.metrics.commands.WithLabelValues("detached").Inc()
			l.audit("detached", number, slog.String("process", info.ID))
		}
		return err
	})
	return info, err
}

func (l *lease) Control(ctx context.Context, req driver.Control) (driver.ProcessInfo, error) {
	l.auditControl(req)
	return l.Guest.Control(ctx, req)
}

func (l *lease) auditExit(number slog.Attr, exit driver.Exit, err error) {
	outcome := l.view.server.metrics.ran(exit, err)
	l.audit("exit", number, slog.String("outcome", outcome), slog.Int("code", exit.ExitCode), slog.Duration("duration", exit.Duration))
}

func (l *lease) auditControl(req driver.Control) {
	if req.Op == driver.ControlRestart {
		l.audit("restart", slog.String("process", l.view.server.audit.text(req.Process)))
	}
}
