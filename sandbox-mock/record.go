package replay

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox-mock/internal/call"
	"github.com/sandseam/sandseam/sandbox/driver"
)

// A Recorder is a provider that passes each call to another, and keeps it in
// memory for Save. Its sandboxes have no ports.
type Recorder struct {
	*sandbox.Provider
	opts Options
	used atomic.Int64

	mu      sync.Mutex
	entries []*entry
	sizes   secretSizes
	conns   int
	closing map[int]bool
	running map[*entry]chan struct{}
	err     error
}

// Record returns a recorder around p. Closing it closes p.
func Record(p *sandbox.Provider, opts Options) *Recorder {
	r := &Recorder{opts: opts, sizes: secretSizes{}, closing: map[int]bool{}, running: map[*entry]chan struct{}{}}
	r.Provider = call.Wrap(p, r.handle)
	return r
}

func refusePorts(c *call.Call) error {
	if c.Op == "Dial" || c.Op == "Listen" {
		return driver.Errorf(errors.ErrUnsupported, "connections to ports cannot be recorded or replayed: reach the port from a command in the sandbox")
	}
	return nil
}

func (r *Recorder) handle(ctx context.Context, c *call.Call) error {
	if err := refusePorts(c); err != nil {
		return err
	}
	e, index := r.begin(c)
	in, out := &tape{used: &r.used}, &tape{used: &r.used}
	if c.In != nil {
		c.In = in.reader(c.In)
	}
	if c.Tree != nil {
		c.Tree = in.source(c.Tree)
	}
	if c.Out != nil {
		c.Out = out.output(c.Out)
	}
	err := c.Next(ctx)

	r.mu.Lock()
	defer r.mu.Unlock()
	opened, _ := c.Result.(*call.Opened)
	if opened != nil && err == nil {
		r.conns++
		opened.Conn, opened.Capabilities.Ports = r.conns, false
	}
	e.input, e.output, e.result = in.seal(), out.seal(), flatten("", c.Result)
	for i, f := range e.result {
		// Callers build paths from these, before any variable may repeat them.
		e.result[i].plain = f.plain || opened != nil && (f.key == "Workspace" || f.key == "Home" || f.key == "User")
	}
	e.overlaps = len(r.entries) - 1 - index
	if err != nil {
		e.failure = describeError(err)
		if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
			e.failure = append(e.failure, field{key: keyAfter, text: "cancel", plain: true})
		} else if r.closing[e.conn] && !closes(e.op) {
			e.failure = append(e.failure, field{key: keyAfter, text: "close", plain: true})
		}
	}
	if c.Op == "Destroy" && err != nil {
		r.closing[c.Conn] = false
	}
	r.charge(e, index)
	close(r.running[e])
	delete(r.running, e)
	return err
}

func closes(op string) bool { return op == "Close" || op == "Destroy" }

func (r *Recorder) begin(c *call.Call) (e *entry, index int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	e = &entry{op: c.Op, conn: c.Conn, request: r.sizes.describe(c)}
	r.entries, r.running[e] = append(r.entries, e), make(chan struct{})
	if closes(c.Op) {
		r.closing[c.Conn] = true
	}
	return e, len(r.entries) - 1
}

// charge counts what the tapes have not, and gives up once there is too much.
func (r *Recorder) charge(e *entry, index int) {
	for _, section := range [][]field{e.request, e.result, e.failure} {
		for _, f := range section {
			r.used.Add(int64(fieldCost + len(f.text)))
		}
	}
	if r.used.Load() <= MaxContent {
		return
	}
	if r.err == nil {
		r.err = driver.Errorf(driver.ErrNoCapacity, "the run passed the %d MiB that a recording holds, by call %d (%s): move less data, or record a part of it",
			MaxContent>>20, index+1, e.op)
	}
	r.entries = nil
}

// Save closes the provider, waits for the calls under way, and writes the
// recording to a file, making its directory. An older file stays whole until
// the new one replaces it, and after any error.
func (r *Recorder) Save(ctx context.Context, file string) error {
	err := r.Close()
	var data []byte
	if err == nil {
		data, err = r.finish(ctx)
	}
	if err == nil {
		err = replaceFile(file, data)
	}
	if err != nil {
		return fmt.Errorf("save recording %s: %w", file, err)
	}
	return nil
}

func (r *Recorder) finish(ctx context.Context) ([]byte, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for e, done := range r.running {
		r.mu.Unlock()
		select {
		case <-done:
			r.mu.Lock()
		case <-ctx.Done():
			r.mu.Lock()
			return nil, fmt.Errorf("%s is still under way: %w", e.title(), ctx.Err())
		}
	}
	if r.err != nil {
		return nil, r.err
	}
	// Secrets are all learnt first: one may be echoed before it is named.
	s := newScrubber(r.opts)
	for i, e := range r.entries {
		s.now = i
		s.learn(e.request)
		s.keepAnswered(e)
	}
	for i, e := range r.entries {
		s.now = i + e.overlaps
		s.scrubEntry(e)
	}
	data := encode(r.entries)
	if len(data) > maxFile {
		return nil, driver.Errorf(driver.ErrNoCapacity, "the file would pass %d MiB: record a part of the run", maxFile>>20)
	}
	return data, nil
}

func replaceFile(file string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(file), 0o777); err != nil {
		return err
	}
	f, err := os.OpenFile(filepath.Join(filepath.Dir(file), ".recording-"+rand.Text()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.Write(data)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), file)
}
