package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"sync"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox-mock/internal/call"
	"github.com/sandseam/sandseam/sandbox/driver"
)

// ErrMismatch means that a run does not follow its recording.
var ErrMismatch = errors.New("the run differs from its recording")

// maxFile allows for content in which every byte is escaped or ends a line.
const maxFile = 10 * MaxContent

// A Player is a provider that answers from a recording. Its Close fails with
// [ErrMismatch] if any call did, or if the recording is not used up.
type Player struct {
	*sandbox.Provider
	file    string
	opts    Options
	entries []*entry

	mu       sync.Mutex
	changed  chan struct{} // closed and replaced when something that calls wait for happens
	used     []bool
	first    int // no entry before it is unused
	bindings bindings
	scrubber *scrubber // keeps this run's secrets out of diffs
	sizes    secretSizes
	logs     logs
	closed   map[int]bool
	err      error // the first mismatch
}

// Load reads a recording. One that is damaged, or in a newer format, is [fs.ErrInvalid].
func Load(file string, opts Options) (*Player, error) {
	if info, err := os.Stat(file); err == nil && info.Size() > maxFile {
		return nil, driver.Errorf(fs.ErrInvalid, "load recording %s: no recording is larger than %d MiB", file, maxFile>>20)
	}
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("load recording: %w", err)
	}
	return newPlayer(file, string(data), opts)
}

func newPlayer(file, content string, opts Options) (*Player, error) {
	entries, err := decode(content)
	if err != nil {
		return nil, driver.Errorf(fs.ErrInvalid, "load recording %s: %w", file, err)
	}
	opts.Patience = cmp.Or(opts.Patience, 10*time.Second)
	p := &Player{
		file: file, opts: opts, entries: entries, changed: make(chan struct{}), used: make([]bool, len(entries)),
		bindings: bindings{map[string]string{}, map[string]bool{}}, scrubber: newScrubber(opts),
		sizes: secretSizes{}, logs: logs{}, closed: map[int]bool{},
	}
	for name, value := range opts.Secrets {
		declare(p.bindings.values, url.QueryEscape(name), value)
	}
	p.Provider = call.Wrap(nil, p.handle)
	return p, nil
}

func (p *Player) handle(ctx context.Context, c *call.Call) error {
	if err := refusePorts(c); err != nil {
		return err
	}
	l := p.listen(c)
	defer l.input.seal()
	p.mu.Lock()
	defer p.mu.Unlock()
	if closes(c.Op) {
		p.closed[c.Conn] = true
		p.notify()
	}
	l.request = p.sizes.describe(c)
	p.scrubber.learn(l.request)
	if c.Op == "Provider.Close" {
		p.checkUsedUp()
		if p.err != nil {
			return p.err
		}
	}
	e, err := p.claim(ctx, l)
	if err != nil {
		return err
	}
	if err = p.play(ctx, l, e); err != nil && c.Op == "Destroy" {
		p.closed[c.Conn] = false
	}
	return err
}

// play answers a call. It holds the lock, except while it waits or calls back.
func (p *Player) play(ctx context.Context, l *liveCall, e *entry) error {
	a, err := e.answer(&p.bindings)
	if err == nil && l.Result != nil {
		err = unflatten(l.Result, a.result)
	}
	if err != nil {
		return p.fail(e, "the call is damaged: %v", err)
	}
	for _, piece := range a.output {
		if l.Out == nil {
			return p.fail(e, "the call is damaged: %s has no output", e.op)
		}
		if chunk, ok := piece.(logPiece); ok {
			piece = p.logs.place(l.process(), chunk)
		}
		p.mu.Unlock()
		err := func() error {
			defer p.mu.Lock()
			return l.Out(piece)
		}()
		if err != nil {
			return err
		}
	}
	p.logs.move(l.Result)
	if l.interactive {
		if err := p.checkInput(ctx, l, e); err != nil {
			return err
		}
	}
	if err := l.inputError(); err != nil && a.err != nil {
		return err
	}
	switch a.after {
	case "cancel":
		if _, ok := ctx.Deadline(); ok && errors.Is(a.err, context.DeadlineExceeded) {
			p.mu.Unlock()
			<-ctx.Done()
			p.mu.Lock()
		}
		if p.wait(ctx, func() bool { return false }); ctx.Err() == nil {
			return p.fail(e, "%s was cancelled in the recording, and is not now", e.title())
		}
		if !errors.Is(a.err, ctx.Err()) {
			return ctx.Err()
		}
	case "close":
		if !p.wait(ctx, func() bool { return p.closed[e.conn] }) {
			return cmp.Or(ctx.Err(), a.err)
		}
	}
	return a.err
}

func (p *Player) notify() {
	close(p.changed)
	p.changed = make(chan struct{})
}

// wait reports whether done came true, before the context or the patience ended.
func (p *Player) wait(ctx context.Context, done func() bool) bool {
	ctx, cancel := context.WithTimeout(ctx, p.opts.Patience)
	defer cancel()
	for !done() {
		if ctx.Err() != nil {
			return false
		}
		changed := p.changed
		p.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		p.mu.Lock()
	}
	return true
}

// fail keeps the first mismatch for Close, since an agent's tools swallow errors.
func (p *Player) fail(e *entry, format string, args ...any) error {
	place := p.file
	if e != nil {
		place = fmt.Sprintf("%s:%d", p.file, e.line)
	}
	err := driver.Errorf(ErrMismatch, "%s: %s", place, fmt.Sprintf(format, args...))
	p.err = cmp.Or(p.err, err)
	p.notify()
	return err
}

func (p *Player) checkUsedUp() {
	var unused []*entry
	for i, e := range p.entries {
		if !p.used[i] && e.op != "Provider.Close" {
			unused = append(unused, e)
		}
	}
	if len(unused) > 0 {
		_ = p.fail(unused[0], "the recording is not used up; calls left: %d, from%s", len(unused), diff(unused[0].asked(), nil))
	}
}
