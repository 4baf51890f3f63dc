package server

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
)

const (
	reasonExpired = "its TTL has passed"
	reasonStopped = "it is temporary and has stopped"
)

// expires returns the deadline that the server keeps. A Fixed one is the backend's.
func (in *instance) expires() time.Time { return *in.deadline.Load() }

func passed(deadline time.Time) bool { return !deadline.IsZero() && !time.Now().Before(deadline) }

// arm notes the deadline of the box's sandbox, and waits for it.
func (b *box) arm(at time.Time) {
	t, in := b.tenant, b.held
	if old := in.deadline.Swap(&at); old != nil && old.Equal(at) {
		return
	}
	if in.expiry != nil {
		in.expiry.Stop()
	}
	if at.IsZero() {
		return
	}
	in.expiry = time.AfterFunc(time.Until(at), func() {
		// After a failure, each sweep tries again.
		_ = t.with(in.ctx, in.Name, func(b *box) error {
			if err := b.sync(in.ctx); err != nil || b.held != in || !passed(in.expires()) {
				return err
			}
			return b.destroy(in.ctx, reasonExpired)
		})
	})
}

var errMoved = errors.New("its deadline has moved")

// condemn keeps other replicas from moving a deadline that has passed here, or
// fails if one has. Else a client could be given more time, and not get it.
func (b *box) condemn(ctx context.Context) error {
	t, key := b.tenant, b.tenant.rowKey(b.name)
	for t.server.opts.Replicated && !b.held.Fixed {
		old, err := t.server.records.get(ctx, key)
		r := old.value
		if err != nil || r.ID != b.held.ID {
			return err
		} else if !passed(r.Expires) {
			b.arm(r.Expires)
			return errMoved
		}
		r.Expires = time.Unix(0, 0) // which is past on every clock
		if _, swapped, err := t.server.records.swap(ctx, key, old, &r); swapped || err != nil {
			return err
		}
	}
	return nil
}

// sync brings the box up to date with what other replicas have done.
func (b *box) sync(ctx context.Context) error {
	t := b.tenant
	if !t.server.opts.Replicated {
		return nil
	}
	found, err := t.server.records.get(ctx, t.rowKey(b.name))
	if err != nil {
		return err
	}
	r := found.value
	if b.held != nil && b.held.ID != r.ID {
		_ = b.forget() // it is gone already
	}
	if b.held != nil {
		b.arm(r.Expires)
	} else if found.text != nil {
		t.sandboxes.used.Add(1)
		b.hold(r, !r.Scratch)
	}
	return nil
}

// setDeadline moves the end of a sandbox. The zero time means never.
func (v *view) setDeadline(ctx context.Context, name string, at time.Time) error {
	return v.with(ctx, name, func(b *box) error {
		for {
			in, err := b.find(ctx, v.id)
			if err != nil {
				return err
			} else if in.Fixed {
				return driver.Errorf(errors.ErrUnsupported, "sandbox %q was made with a TTL that cannot change", name)
			}
			r := in.record
			r.Expires = at
			table, key := v.server.tableOf(r), v.rowKey(name)
			old, err := table.get(ctx, key)
			if err != nil {
				return err
			} else if v.server.opts.Replicated && (old.value.ID != r.ID || passed(old.value.Expires)) {
				continue
			}
			if _, swapped, err := table.swap(ctx, key, old, &r); err != nil {
				return err
			} else if swapped {
				b.arm(at)
				v.server.audit.log("deadline", v.name, name, slog.String("id", r.ID), slog.Time("expires", at))
				return nil
			}
		}
	})
}
