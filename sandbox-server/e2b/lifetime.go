package e2b

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net/http"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
)

const (
	// reprieve is how far the deadline of a sandbox that pauses at its timeout lies
	// beyond that timeout. So the deadline alone tells a later daemon when to pause it.
	reprieve = 30 * 24 * time.Hour
	// backgroundWait bounds work that no single client waits for.
	backgroundWait = 2 * time.Minute
	// answerWait is how long a strict pause waits for a sign of life.
	answerWait = 10 * time.Second
)

var errNoPause = unsupported("this backend cannot pause a sandbox")

func (r record) life(timeout time.Duration) time.Duration {
	if r.AutoPause {
		return timeout + reprieve
	}
	return timeout
}

// end is when the timeout passes. A paused sandbox has none.
func (b box) end() time.Time {
	if !b.running() {
		return time.Time{}
	}
	return b.Expires.Add(-b.life(0))
}

func (b box) over() bool { return !b.Expires.IsZero() && time.Now().After(b.Expires) }

// running also goes by the deadline, which tells of a pause as soon as it begins.
func (b box) running() bool { return b.State == sandbox.StateRunning && !b.Expires.IsZero() }

func (b box) due() bool { return b.AutoPause && b.running() && !time.Now().Before(b.end()) }

// state calls a sandbox that a reboot stopped paused too, since connect starts it.
func (b box) state() string {
	if b.running() {
		return "running"
	}
	return "paused"
}

// change is lookup for a caller who will move the sandbox's deadline or state,
// and keeps others out until done is called, also after a failure. A deadline that
// was set during a pause would end the paused sandbox. Replicas have no pauses.
func (h *Handler) change(ctx context.Context, all Sandboxes, id string) (b box, done func(), err error) {
	mine := make(chan struct{})
	for {
		h.mu.Lock()
		other := h.changing[id]
		if other == nil {
			h.changing[id] = mine
		}
		h.mu.Unlock()
		if other == nil {
			break
		}
		select {
		case <-other:
		case <-ctx.Done():
			return b, func() {}, ctx.Err()
		}
	}
	if b, err = peek(ctx, all, id); err == nil && b.due() {
		b.Expires, err = h.freeze(ctx, all, b)
		b.State = sandbox.StatePaused
	}
	return b, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.changing, id)
		close(mine)
	}, err
}

func (c *call) extend(b box, timeout time.Duration) error {
	now := time.Now()
	err := c.sandboxes.SetDeadline(c.ctx, b.Name, now.Add(b.life(timeout)))
	if err == nil {
		c.setAlarm(b, now.Add(timeout))
	}
	return err
}

func (c *call) setTimeout() error {
	var req seconds
	if err := c.decode(&req); err != nil {
		return err
	}
	b, done, err := c.change(c.ctx, c.sandboxes, c.id)
	defer done()
	timeout, timeoutErr := req.duration()
	switch err = cmp.Or(timeoutErr, err); {
	case err != nil:
		return err
	case req.Timeout == nil:
		return invalid("the request has no timeout")
	case !b.running():
		return driver.Errorf(fs.ErrNotExist, "sandbox %q is paused: connect to it first", b.Name)
	}
	return c.done(c.extend(b, timeout))
}

func (c *call) connect() error {
	var req struct {
		seconds
		sizeRequest
		Memory *bool `json:"memory"`
	}
	if err := c.decode(&req); err != nil {
		return err
	}
	b, done, err := c.change(c.ctx, c.sandboxes, c.id)
	defer done()
	timeout, timeoutErr := req.duration()
	if err = cmp.Or(timeoutErr, keepsMemory(req.Memory), err); err != nil {
		return err
	}
	if err := c.keepsSize(b, req.sizeRequest); err != nil {
		return err
	}
	status := http.StatusOK
	if !b.running() {
		status, err = http.StatusCreated, c.wake(b, timeout)
	} else if time.Until(b.end()) < timeout {
		err = c.extend(b, timeout)
	}
	if err != nil {
		return err
	}
	return c.grant(status, b)
}

func (c *call) keepsSize(b box, req sizeRequest) error {
	want, err := req.size()
	if err != nil || want == (size{}) {
		return err
	}
	room := c.roomOf(b)
	return lacking(want.CPUs != 0 && int(want.CPUs) != room.CPUs || want.MemoryMB != 0 && int64(want.MemoryMB) != room.Memory>>20).
		refuse("a resume at another size: give cpuCount and memoryMB to create")
}

// setRetention would have to change a label.
func (c *call) setRetention() error {
	_, err := c.find()
	return cmp.Or(err, unsupported("sandboxd cannot change a sandbox's paused retention: give it to create"))
}

// wake sets the deadline last, so that a failure cannot cost a paused sandbox its life.
func (c *call) wake(b box, timeout time.Duration) error {
	sb, err := c.sandboxes.Open(c.ctx, b.Name)
	if err != nil {
		return err
	}
	defer sb.Close()
	if sb.Capabilities().Pause {
		if err := sb.Resume(c.ctx); err != nil {
			return err
		}
	}
	return c.extend(b, timeout)
}

func (c *call) pause() error {
	var req struct {
		Memory *bool `json:"memory"`
		Strict bool  `json:"requireHealthyGuest"`
	}
	b, done, err := c.change(c.ctx, c.sandboxes, c.id)
	defer done()
	if err = cmp.Or(c.decode(&req), err); err != nil {
		return err
	} else if err := keepsMemory(req.Memory); err != nil {
		return err
	}
	if b.State != sandbox.StateRunning {
		return driver.Errorf(fs.ErrExist, "sandbox %q is paused already", b.Name)
	}
	if req.Strict {
		if err := c.probe(); err != nil {
			c.w.Header().Set("Should-Retry", "false") // it has been waited for
			return driver.Errorf(sandbox.ErrUnavailable, "sandbox %q does not answer, so it was not paused: %s", b.Name, err.Error())
		}
	}
	_, err = c.freeze(c.ctx, c.sandboxes, b)
	return c.done(err)
}

func (c *call) probe() error {
	ctx, cancel := context.WithTimeout(c.ctx, answerWait)
	defer cancel()
	sb, err := c.sandboxes.Open(ctx, c.id)
	if err != nil {
		return err
	}
	defer sb.Close()
	_, err = sb.Lstat(ctx, "/")
	return err
}

// freeze pauses a sandbox and returns its new deadline, which only a retention gives it.
func (h *Handler) freeze(ctx context.Context, all Sandboxes, b box) (until time.Time, err error) {
	// Half of this would leave it running with no deadline.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), backgroundWait)
	defer cancel()
	sb, err := all.Open(ctx, b.Name)
	if err != nil {
		return until, err
	}
	defer sb.Close()
	if !sb.Capabilities().Pause {
		return until, errNoPause
	}
	// In this order, no request finds it frozen and takes that for a broken connection.
	if err := all.SetDeadline(ctx, b.Name, time.Time{}); err != nil {
		return until, err
	}
	h.dropStreams(b.Name)
	if err := sb.Pause(ctx); err != nil {
		return until, errors.Join(err, all.SetDeadline(ctx, b.Name, sb.Info().Expires))
	}
	if b.Retention == 0 {
		return until, nil
	}
	until = time.Now().Add(time.Duration(b.Retention) * time.Second)
	return until, all.SetDeadline(ctx, b.Name, until)
}

// setAlarm has a sandbox that pauses by itself looked at when its timeout passes.
func (h *Handler) setAlarm(b box, at time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if old := h.alarms[b.Name]; old != nil {
		old.Stop()
		delete(h.alarms, b.Name)
	}
	t := h.owner(b.Name)
	if !b.AutoPause || at.IsZero() || t.name == "" {
		return
	}
	id := b.Name
	h.alarms[id] = time.AfterFunc(time.Until(at), func() {
		if h.ctx.Err() != nil {
			return
		}
		b, err := h.lookup(h.ctx, h.opts.Tenant(t.name), id)
		if b.Name = id; err != nil || !b.running() {
			b.Expires = time.Time{} // after a failure, the next Review tries again
		}
		h.setAlarm(b, b.end())
	})
}

// Review sees to the pauses that are coming for a tenant's sandbox which an earlier
// daemon made. Call it for each, now and then.
func (h *Handler) Review(tenant string, info sandbox.Info) {
	if b, ours := boxOf(info); ours && b.AutoPause && b.running() && h.owner(b.Name).name == tenant {
		h.setAlarm(b, b.end())
	}
}

// track lets dropStreams end the call's stream, until the function that it returns is called.
func (c *call) track(drop context.CancelCauseFunc) func() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.streams[c] = drop
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.streams, c)
	}
}

func (h *Handler) dropStreams(id string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for c, drop := range h.streams {
		if c.id == id {
			drop(errGone)
		}
	}
}
