package server

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"sync"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

const (
	// heldBodies is how many of the largest bodies a tenant can have in memory at once.
	heldBodies = 16
	maxClones  = 16
	// maxResults is four of the largest that the wire carries.
	maxResults = 512 << 20
)

type tenant struct {
	server *Server
	name   string
	keys   keyring
	shared sharedKeys

	sandboxes, commands, requests, streams, greetings, memory, results, clones quota

	mu    sync.Mutex
	boxes map[string]*box // those that hold a sandbox, or that someone is at
}

func newTenant(s *Server, config Tenant) *tenant {
	l := s.opts.Limits
	return &tenant{
		server: s, name: config.Name, boxes: map[string]*box{},
		sandboxes: quota{what: "sandboxes", most: int64(cmp.Or(config.Sandboxes, l.Sandboxes))},
		commands:  quota{what: "running commands", most: int64(cmp.Or(config.Commands, l.Commands))},
		requests:  quota{what: "requests and wire sessions", most: int64(l.Requests)},
		streams:   quota{what: "file transfers and other streams on the wire", most: int64(l.Streams)},
		greetings: quota{what: "wire connections that have yet to greet", most: int64(l.Requests)},
		memory:    quota{what: "bytes in JSON bodies under way", most: max(l.Body, heldBodies*l.Body)},
		results:   quota{what: "bytes of listings and search results that it has yet to read", most: maxResults},
		clones:    quota{what: "git seeds under way", most: maxClones},
	}
}

func (t *tenant) names() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.boxes))
}

// with calls fn once it is alone at the box of that name.
func (t *tenant) with(ctx context.Context, name string, fn func(*box) error) error {
	t.mu.Lock()
	b := t.boxes[name]
	if b == nil {
		b = &box{tenant: t, name: name, gate: make(chan struct{}, 1)}
		t.boxes[name] = b
	}
	b.visitors++
	t.mu.Unlock()
	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if b.visitors--; b.visitors == 0 && b.held == nil {
			delete(t.boxes, name)
		}
	}()
	// A box that is free is entered even if ctx has ended.
	select {
	case b.gate <- struct{}{}:
	default:
		select {
		case b.gate <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	defer func() { <-b.gate }()
	return fn(b)
}

// survey keeps the backend's error from the tenant, as it may be about anyone's sandbox.
func (t *tenant) survey(ctx context.Context) (snapshot, error) {
	snap, err := t.server.survey(ctx)
	if err != nil {
		t.server.opts.Log.Warn("cannot list the backend's sandboxes", "error", err)
		return snap, driver.Errorf(driver.ErrUnavailable, "the backend cannot list its sandboxes: the daemon's log has the cause")
	}
	return snap, nil
}

// refresh reconciles with a new snapshot.
func (t *tenant) refresh(ctx context.Context, limit int) (map[string]listed, driver.PruneReport, error) {
	snap, err := t.survey(ctx)
	if err != nil {
		return nil, driver.PruneReport{}, err
	}
	return snap.tenants[t.name], t.reconcile(ctx, snap, limit), nil
}

func (t *tenant) list(ctx context.Context) ([]httpapi.Sandbox, error) {
	found, _, err := t.refresh(ctx, 0)
	list := make([]httpapi.Sandbox, 0, len(found))
	for _, name := range slices.Sorted(maps.Keys(found)) {
		list = append(list, t.outward(found[name].record, found[name].info))
	}
	return list, err
}

// reconcile makes the boxes agree with snap, and destroys at most limit
// sandboxes that have ended. The backend's own Prune would take other people's.
func (t *tenant) reconcile(ctx context.Context, snap snapshot, limit int) driver.PruneReport {
	report := driver.PruneReport{Removed: []driver.PruneItem{}, Kept: []driver.PruneItem{}}
	found := snap.tenants[t.name]
	names := slices.AppendSeq(t.names(), maps.Keys(found))
	slices.Sort(names)
	ifFree, cancel := context.WithCancel(ctx)
	cancel()
	for _, name := range slices.Compact(names) {
		l, exists := found[name]
		item, removed := driver.PruneItem{Name: name, Reason: "it is in use"}, false
		_ = t.with(ifFree, name, func(b *box) error {
			if b.held == nil || !b.held.since.After(snap.began) {
				item.Reason, removed = b.review(ctx, l, len(report.Removed) < limit && ctx.Err() == nil)
			}
			return nil
		})
		if removed {
			report.Removed = append(report.Removed, item)
		} else if exists {
			report.Kept = append(report.Kept, item)
		}
	}
	return report
}

// review takes note of what was listed under the box's name, which may be
// nothing, and destroys it if it has ended.
func (b *box) review(ctx context.Context, l listed, mayDestroy bool) (reason string, destroyed bool) {
	if b.held != nil && b.held.ID != l.record.ID {
		_ = b.forget() // it is gone already
	}
	if l.record.ID == "" {
		return "", false
	}
	if b.held == nil {
		b.tenant.sandboxes.used.Add(1)
		b.hold(l.record, l.info.Keep)
	}
	if link := b.held.link; link != nil && l.info.State == driver.StateStopped {
		// The next use has to find out, even if it was paused when it stopped.
		link.paused.Store(false)
		link.checked.Store(nil)
	}
	// Another replica may have moved the deadline since, or given the name away.
	in := b.held
	if passed(l.info.Expires) || !in.expires().Equal(l.record.Expires) || !l.info.Keep && l.info.State == driver.StateStopped {
		if err := b.sync(ctx); err != nil || b.held != in {
			return "it is changing", false
		}
	}
	switch in.rest(); {
	case passed(in.expires()) || in.Fixed && passed(l.info.Expires):
		reason = reasonExpired
	case l.info.State != driver.StateStopped:
		return "it is " + string(l.info.State), false
	case l.info.Keep:
		return "it is kept", false
	default:
		reason = reasonStopped
	}
	if !mayDestroy {
		return "this sweep has reached its limit", false
	}
	if err := b.destroy(ctx, reason); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err.Error(), false
	}
	return reason, true
}
