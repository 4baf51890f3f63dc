package replay

import (
	"context"
	"io"
	"slices"
	"sync/atomic"

	"github.com/sandseam/sandseam/sandbox-mock/internal/call"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// A liveCall is a call that is being replayed.
type liveCall struct {
	*call.Call
	request []field
	input   *tape
	// reading is whether more input may come. The player's lock guards it.
	reading bool
	// interactive is whether the input may wait for the output, and so cannot
	// be compared before it.
	interactive bool
}

// listen takes a call's input: at once where that cannot block, and otherwise as it comes.
func (p *Player) listen(c *call.Call) *liveCall {
	l := &liveCall{Call: c, input: &tape{used: new(atomic.Int64)}}
	_, inMemory := c.In.(interface{ Len() int })
	switch {
	case c.Tree != nil:
		err := l.input.source(c.Tree)(func(_ tree.Entry, content io.Reader) error {
			_, err := io.Copy(io.Discard, content)
			return err
		})
		l.input.err = err
	case inMemory:
		l.drain(func() {})
	case c.In != nil:
		l.reading, l.interactive = true, c.Op == "Run"
		tell := func(reading bool) {
			p.mu.Lock()
			defer p.mu.Unlock()
			l.reading = reading
			p.notify()
		}
		go func() {
			l.drain(func() { tell(true) })
			tell(false)
		}()
	}
	return l
}

func (l *liveCall) drain(progress func()) {
	r, buf := l.input.reader(l.In), make([]byte, 32<<10)
	for open := true; open; progress() {
		_, err := r.Read(buf)
		l.input.mu.Lock()
		open = err == nil && l.input.fits(0)
		l.input.mu.Unlock()
	}
}

func (l *liveCall) inputError() error {
	l.input.mu.Lock()
	defer l.input.mu.Unlock()
	return l.input.err
}

// inputSoFar returns the input, unless it has fewer than least bytes and more may come.
func (l *liveCall) inputSoFar(least int) []field {
	l.input.mu.Lock()
	defer l.input.mu.Unlock()
	if l.reading && len(l.input.open) < least {
		return nil
	}
	fields := slices.Clone(l.input.fields)
	if len(l.input.open) > 0 {
		fields[len(fields)-1].text = string(l.input.open)
	}
	return fields
}

func (l *liveCall) process() string {
	req, _ := l.Request.(driver.AttachRequest)
	return req.Process
}

// sameInput compares the input that has come with all that e took.
func (l *liveCall) sameInput(t *trial, e *entry) bool {
	if len(e.input) == 0 {
		return true
	}
	least := MaxContent + 1
	if last := e.input[len(e.input)-1]; last.key != keyEnd {
		least = len(literal(last.parts))
	}
	return t.input(e.input, l.inputSoFar(least))
}

func (p *Player) newTrial() *trial {
	return &trial{opts: p.opts, before: &p.bindings, bound: map[string]string{}}
}

// search finds the oldest unused entry that a call matches, and whether its turn
// has come. With none, pending is whether one may match once more input has come.
func (p *Player) search(l *liveCall) (index int, t *trial, due, pending bool) {
	horizon := len(p.entries) // no entry after it is due
	for i := p.first; i < len(p.entries); i++ {
		if p.used[i] {
			continue
		}
		e := p.entries[i]
		if request := e.request; e.op == l.Op && e.conn == l.Conn {
			if l.Op == "Attach" {
				request = p.logs[l.process()].request(request)
			}
			if t = p.newTrial(); t.request(request, l.request) {
				if l.interactive || l.sameInput(t, e) {
					return i, t, i <= horizon || p.opts.AnyOrder, pending
				}
				pending = l.reading
			}
		}
		horizon = min(horizon, i+e.overlaps)
	}
	return 0, nil, false, pending
}

// claim waits for the entry that answers a call, and uses it up.
func (p *Player) claim(ctx context.Context, l *liveCall) (*entry, error) {
	var index int
	var t *trial
	var due bool
	p.wait(ctx, func() bool {
		var pending bool
		index, t, due, pending = p.search(l)
		// Calls that were not made will not come once their program is closing down.
		due = due || t != nil && (p.err != nil || closes(l.Op) && p.restIsOn(l.Conn, index) || ctx.Err() != nil)
		return due || t == nil && !pending
	})
	switch {
	case t == nil && ctx.Err() != nil && l.reading:
		return nil, ctx.Err()
	case t == nil:
		return nil, p.differs(l, p.nearest(l))
	case !due:
		next := p.entries[p.first]
		return nil, p.fail(next, "this call came before one that had ended before it in the recording (-); if their order is free, set Options.AnyOrder:%s",
			diff(next.asked(), p.render(l)))
	}
	p.used[index] = true
	for p.first < len(p.used) && p.used[p.first] {
		p.first++
	}
	p.notify()
	if err := t.keep(); err != nil {
		return nil, p.fail(p.entries[index], "%v", err)
	}
	return p.entries[index], nil
}

// restIsOn reports whether all the unused entries before index are on one connection.
func (p *Player) restIsOn(conn, index int) bool {
	for i := p.first; i < index; i++ {
		if !p.used[i] && p.entries[i].conn != conn {
			return false
		}
	}
	return true
}

func (p *Player) checkInput(ctx context.Context, l *liveCall, e *entry) error {
	var t *trial
	var same bool
	p.wait(ctx, func() bool {
		t = p.newTrial()
		same = l.sameInput(t, e)
		return same || !l.reading
	})
	switch {
	case !same && ctx.Err() != nil && l.reading:
		return ctx.Err()
	case !same:
		return p.differs(l, e)
	}
	if err := t.keep(); err != nil {
		return p.fail(e, "%v", err)
	}
	return nil
}

// render shows a live call as a recording would, without its secrets.
func (p *Player) render(l *liveCall) []string {
	e := &entry{op: l.Op, conn: l.Conn, request: l.request, input: l.inputSoFar(0)}
	p.scrubber.scrubEntry(e)
	return e.asked()
}

// nearest picks, of the entries whose turn it is, the one most like a call.
func (p *Player) nearest(l *liveCall) (best *entry) {
	live, most, horizon := p.render(l), -1, len(p.entries)-1
	for i := p.first; i <= horizon; i++ {
		if e := p.entries[i]; !p.used[i] {
			if head, tail := shared(e.asked(), live); head+tail > most {
				best, most = e, head+tail
			}
			if !p.opts.AnyOrder {
				horizon = min(horizon, i+e.overlaps)
			}
		}
	}
	return best
}

func (p *Player) differs(l *liveCall, e *entry) error {
	if e == nil {
		return p.fail(nil, "the recording has no call left for this one:%s", diff(nil, p.render(l)))
	}
	return p.fail(e, "the call (+) differs from the recording (-):%s", diff(e.asked(), p.render(l)))
}
