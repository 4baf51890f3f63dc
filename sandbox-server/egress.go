package server

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"log/slog"
	"net/http"
	"slices"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

// maxEgress bounds one sandbox's rules and secrets, as JSON.
const maxEgress = 256 << 10

// Egress lets sandboxes with no network reach some hosts through the server's
// machine. Sandboxd supplies it from package egress.
type Egress interface {
	// Gate returns one sandbox's way out, which logs its decisions to audit. Nil
	// rules mean the operator's default, and then a nil Gate means none. Rules
	// that the operator does not allow are [fs.ErrPermission].
	Gate(rules *httpapi.Egress, audit *slog.Logger) (Gate, error)
}

// A Gate is one sandbox's rules.
type Gate interface {
	// Attach serves the rules in sb until the result is closed.
	Attach(ctx context.Context, sb driver.Sandbox) (driver.Sandbox, error)
	// Set replaces the rules.
	Set(rules httpapi.Egress) error
}

// An outlet is a gate and the tenant's rules for it, without secret values.
type outlet struct {
	Gate
	rules httpapi.Egress
}

// keptRules are those of a kept sandbox. A label would bring back, after a
// restart, what was taken away since.
type keptRules struct {
	ID    string   `json:"id"`
	Allow []string `json:"allow,omitempty"`
	Deny  []string `json:"deny,omitempty"`
}

func (s *Server) egressTable() table[keptRules] {
	return newTable[keptRules](s, s.opts.Store, "egress")
}

// outlet checks rules, and returns nil if they are nil and there is no default.
func (t *tenant) outlet(rules *httpapi.Egress) (*outlet, error) {
	opts := &t.server.opts
	switch text, _ := json.Marshal(rules); { // strings cannot fail
	case opts.Egress == nil && rules == nil:
		return nil, nil
	case opts.Egress == nil:
		return nil, refuse("--allow-egress", "egress")
	case len(text) > maxEgress:
		return nil, invalid("the egress rules and secrets hold %d bytes: the most is %d", len(text), maxEgress)
	}
	gate, err := opts.Egress.Gate(rules, opts.Audit.With("tenant", t.name))
	if errors.Is(err, fs.ErrPermission) {
		return nil, driver.Errorf(errRefused, "%w, with --allow-egress", err)
	} else if err != nil || gate == nil {
		return nil, err
	}
	o := &outlet{Gate: gate}
	if rules != nil {
		o.rules = *rules
		o.rules.Secrets = slices.Clone(rules.Secrets)
		for i := range o.rules.Secrets {
			o.rules.Secrets[i].Value = ""
		}
	}
	return o, nil
}

// named shows a gate the tenant's name for a sandbox.
type named struct {
	driver.Sandbox
	name string
}

func (n named) Info() driver.Info {
	info := n.Sandbox.Info()
	info.Name = n.name
	return info
}

// attach returns sb with its egress. The default is only for sandboxes that can take it.
func (o *outlet) attach(ctx context.Context, sb driver.Sandbox, r record) (driver.Sandbox, error) {
	if can := sb.Info().Capabilities; o == nil || !r.Egress && (can.Network == driver.NetworkOpen || !can.Ports) {
		return sb, nil
	}
	return o.Attach(ctx, named{sb, r.Name})
}

// makeWithEgress is [box.make] for a sandbox that has those rules.
func (b *box) makeWithEgress(ctx context.Context, spec driver.Spec, r *record, rules *httpapi.Egress) (driver.Sandbox, *outlet, error) {
	o, err := b.tenant.outlet(rules)
	if err != nil {
		return nil, nil, err
	}
	if r.Egress && spec.Network == driver.NetworkOpen {
		return nil, nil, invalid("egress rules need a sandbox with no network: ask for one or the other")
	}
	sb, err := b.make(ctx, spec, r)
	if err != nil {
		return nil, nil, err
	}
	attached, err := o.attach(ctx, sb, *r)
	if err == nil {
		sb = attached
		if r.Egress && spec.Keep {
			err = b.tenant.keepRules(ctx, *r, rules)
		}
	}
	if err != nil {
		b.tenant.unbind(ctx, *r)
		return nil, nil, errors.Join(err, discard(ctx, sb))
	}
	return sb, o, nil
}

// reattach gives a new connection its egress, or closes it.
func (b *box) reattach(ctx context.Context, sb driver.Sandbox) (attached driver.Sandbox, err error) {
	in := b.held
	if in.outlet == nil {
		in.outlet, err = b.tenant.recall(ctx, in.record)
	}
	if err == nil {
		attached, err = in.outlet.attach(ctx, sb, in.record)
	}
	if err != nil {
		return nil, errors.Join(err, sb.Close())
	}
	return attached, nil
}

// recall returns the outlet of a sandbox that an earlier server made. Rules that
// are lost, or no longer allowed, leave it with no way out.
func (t *tenant) recall(ctx context.Context, r record) (*outlet, error) {
	if !r.Egress || t.server.opts.Egress == nil {
		return t.outlet(nil)
	}
	kept, err := t.server.egressTable().get(ctx, t.rowKey(r.Name))
	if err != nil {
		return nil, err
	}
	if kept.value.ID == r.ID {
		o, err := t.outlet(&httpapi.Egress{Allow: kept.value.Allow, Deny: kept.value.Deny})
		if err == nil {
			return o, nil
		}
		t.server.opts.Log.Warn("a sandbox has lost its egress", "tenant", t.name, "sandbox", r.Name, "error", err)
	}
	return t.outlet(&httpapi.Egress{})
}

// keepRules stores a sandbox's rules, or deletes them if nil.
func (t *tenant) keepRules(ctx context.Context, r record, rules *httpapi.Egress) error {
	var next *keptRules
	if rules != nil {
		next = &keptRules{r.ID, rules.Allow, rules.Deny}
	}
	table := t.server.egressTable()
	old, err := table.get(ctx, t.rowKey(r.Name))
	if err != nil || old.text == nil && next == nil {
		return err
	}
	_, swapped, err := table.swap(ctx, t.rowKey(r.Name), old, next)
	if !swapped {
		return cmp.Or(err, errChanged)
	}
	return nil
}

// withOutlet calls fn for a sandbox that has rules of its own. It starts nothing.
func (v *view) withOutlet(ctx context.Context, name string, fn func(*instance) error) error {
	return v.with(ctx, name, func(b *box) error {
		in, err := b.find(ctx, v.id)
		switch {
		case err != nil:
			return err
		case v.server.opts.Egress == nil:
			return refuse("--allow-egress", "egress")
		case !in.Egress:
			return invalid(`sandbox %q has no egress rules of its own: create it with "egress", which may be empty`, name)
		case in.outlet == nil:
			if in.outlet, err = v.recall(ctx, in.record); err != nil {
				return err
			}
		}
		return fn(in)
	})
}

// setEgress replaces the rules and secrets of a sandbox, running or not.
func (v *view) setEgress(ctx context.Context, name string, rules httpapi.Egress) error {
	return v.withOutlet(ctx, name, func(in *instance) error {
		next, err := v.outlet(&rules)
		if err == nil && in.keep {
			err = v.keepRules(ctx, in.record, &rules)
		}
		if err != nil {
			return err
		}
		v.server.audit.log("egress-rules", v.name, name, slog.Any("rules", next.rules), slog.String("remote", v.remote))
		in.outlet.rules = next.rules
		return in.outlet.Set(rules)
	})
}

func (c *call) putEgress() error {
	var rules httpapi.Egress
	if err := c.decodeMounts(&rules); err != nil {
		return err
	}
	return c.done(c.view.setEgress(c.ctx, c.name(), rules))
}

func (c *call) getEgress() error {
	var rules httpapi.Egress
	if err := c.view.withOutlet(c.ctx, c.name(), func(in *instance) error {
		rules = in.outlet.rules
		return nil
	}); err != nil {
		return err
	}
	return c.json(http.StatusOK, rules)
}
