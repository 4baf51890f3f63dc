package e2b

import (
	"cmp"
	"context"
	"crypto/rand"
	"io/fs"
	"path"
	"sync"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
)

const (
	// maxWatchers bounds a tenant's polling watchers, and maxQueued each one's events.
	maxWatchers = 1000
	maxQueued   = 10_000
	// watcherLife is how long one lasts without being polled.
	watcherLife = time.Hour
)

type watchRequest struct {
	pathRequest
	Recursive bool `json:"recursive"`
	Entries   bool `json:"includeEntry"`
	// No mount is refused, so this asks for nothing.
	Network bool `json:"allowNetworkMounts"`
}

var eventTypes = map[sandbox.EventOp]string{
	sandbox.EventCreate: "EVENT_TYPE_CREATE", sandbox.EventWrite: "EVENT_TYPE_WRITE",
	sandbox.EventRemove: "EVENT_TYPE_REMOVE", sandbox.EventChmod: "EVENT_TYPE_CHMOD",
}

// watch returns once changes are being noticed. The function that it returns passes them on.
func watch(ctx context.Context, sb *sandbox.Sandbox, dir string, req watchRequest) (follow func(emit func(object) error) error, err error) {
	var opts sandbox.WatchOptions
	if !req.Recursive {
		opts.Ignore = []string{"/*/*"}
	}
	w, err := sb.Watch(ctx, dir, opts)
	return func(emit func(object) error) error {
		defer w.Close()
		for e, err := range w.Events() {
			if err != nil {
				return err
			} else if e.Op == sandbox.EventOverflow {
				return driver.Errorf(errMissed, "changes came faster than they were read: list the directory, and watch it again")
			}
			for _, event := range translate(ctx, sb, path.Join(dir, e.Path), e, req.Entries) {
				if err := emit(event); err != nil {
					return err
				}
			}
		}
		return nil
	}, err
}

func translate(ctx context.Context, sb *sandbox.Sandbox, name string, e sandbox.Event, withEntry bool) (events []object) {
	ops, info, err := []sandbox.EventOp{e.Op}, sandbox.FileInfo{}, fs.ErrNotExist
	if e.Op == sandbox.EventCreate || withEntry && e.Op != sandbox.EventRemove {
		info, err = sb.LstatDetails(ctx, name)
	}
	// Our writes put a whole file in place, where E2B's programs wait for a write event.
	if e.Op == sandbox.EventCreate && info.Mode.IsRegular() && info.Size > 0 {
		ops = append(ops, sandbox.EventWrite)
	}
	for _, op := range ops {
		event := object{"name": e.Path, "type": eventTypes[op]}
		if events = append(events, event); withEntry && err == nil {
			event["entry"] = entryOf(name, info)
		}
	}
	return events
}

func (c *call) watchDir(req watchRequest) error {
	cancel, err := c.bound()
	defer cancel()
	if err != nil {
		return err
	}
	follow, err := watch(c.ctx, c.sb, c.path(req.Path), req)
	if err == nil {
		err = c.open(object{"start": object{}}, object{"keepalive": object{}})
	}
	if err != nil {
		return err
	}
	return follow(func(event object) error { return c.send(object{"filesystem": event}) })
}

// A watcher keeps events for a client that polls.
type watcher struct {
	tenant, sandbox string
	expiry          *time.Timer

	mu     sync.Mutex
	events []object
	err    error
}

func (w *watcher) add(event object) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.events) >= maxQueued {
		return driver.Errorf(errMissed, "more than %d changes were waiting: list the directory, and watch it again", maxQueued)
	}
	w.events = append(w.events, event)
	return nil
}

func (c *call) createWatcher(req watchRequest) (object, error) {
	sb, err := c.sandboxes.Open(c.ctx, c.id) // the call's own is closed when it returns
	if err != nil {
		return nil, err
	}
	h, id, w := c.Handler, rand.Text(), &watcher{tenant: c.tenant.name, sandbox: c.id}
	ctx, stop := context.WithCancel(h.ctx)
	w.expiry = time.AfterFunc(watcherLife, stop)
	context.AfterFunc(ctx, func() {
		w.expiry.Stop()
		h.forgetWatcher(id)
		_ = sb.Close() // it only lets go
	})
	follow, err := watch(ctx, sb.As(c.user), c.path(req.Path), req)
	if err = cmp.Or(err, h.keepWatcher(id, w)); err != nil {
		stop()
		return nil, err
	}
	go func() {
		err := follow(w.add)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.err = err
		w.expiry.Reset(time.Minute) // for the client to hear of it
	}()
	return object{"watcherId": id}, nil
}

func (h *Handler) keepWatcher(id string, w *watcher) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	count := 0
	for _, other := range h.watchers {
		if other.tenant == w.tenant {
			count++
		}
	}
	if count >= maxWatchers {
		return driver.Errorf(sandbox.ErrNoCapacity, "this tenant is at its limit of %d watchers", maxWatchers)
	}
	h.watchers[id] = w
	return nil
}

func (h *Handler) forgetWatcher(id string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.watchers, id)
}

type watcherRequest struct {
	ID string `json:"watcherId"`
}

func (c *call) watcher(req watcherRequest) (*watcher, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if w := c.watchers[req.ID]; w != nil && w.sandbox == c.id {
		return w, nil
	}
	return nil, driver.Errorf(fs.ErrNotExist, "there is no such watcher: it was removed, went unpolled for %v, or was made by another daemon", watcherLife)
}

func (c *call) watcherEvents(req watcherRequest) (object, error) {
	w, err := c.watcher(req)
	if err != nil {
		return nil, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.events) == 0 && w.err != nil {
		return nil, w.err
	}
	w.expiry.Reset(watcherLife)
	events := append([]object{}, w.events...)
	w.events = nil
	return object{"events": events}, nil
}

func (c *call) removeWatcher(req watcherRequest) (object, error) {
	w, err := c.watcher(req)
	if err == nil {
		c.forgetWatcher(req.ID)
		w.expiry.Reset(0)
	}
	return object{}, err
}
