// Package pool keeps sandboxes warm, so that a caller waits neither for a
// backend nor for a project's setup.
//
// A pool hands out only what it has made itself, and takes nothing back. So no
// sandbox goes to two callers, however many pools and programs share a backend.
package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
)

const (
	// makers is how many sandboxes a pool makes at once.
	makers = 4
	// A refill waits for this share of the time that a sandbox took to make, up to
	// refillWait, so that a claim's first command goes before the backend gets busy.
	refillShare = 10
	refillWait  = 500 * time.Millisecond
	// checkEvery is how often warm sandboxes are checked, and checkWait how long one has to answer.
	checkEvery = 30 * time.Second
	checkWait  = 5 * time.Second
	// After a failure the pause doubles, from firstPause to lastPause.
	firstPause  = time.Second
	lastPause   = time.Minute
	cleanupWait = 2 * time.Minute
)

// A Member is what a pool holds: a *sandbox.Sandbox, or something that embeds
// one, such as a workspace.
type Member interface {
	Driver() driver.Sandbox
	Destroy(ctx context.Context) error
	Close() error
}

// Options configures a [Pool].
type Options struct {
	// Size is how many sandboxes are kept warm (default 1).
	Size int
	// MaxAge replaces a sandbox that has waited this long, before what it was
	// set up from grows stale. Zero means never.
	MaxAge time.Duration
	// OnError hears of failures in the background. Calls may overlap.
	OnError func(error)
}

// A Pool holds warm sandboxes. It is safe for concurrent use.
type Pool[T Member] struct {
	opts Options
	make func(context.Context) (T, error)
	ctx  context.Context // ends when Close begins
	stop context.CancelFunc
	work sync.WaitGroup

	mu       sync.Mutex
	warm     []*entry[T] // oldest first
	making   int
	failure  error // of the latest attempt
	pause    time.Duration
	changed  chan struct{} // closed and replaced when warm or failure changes
	closeErr error
}

type entry[T Member] struct {
	member T
	made   time.Time
	took   time.Duration
}

// New starts to fill a pool in the background. Each call of create must return
// a new sandbox that is ready for use, and leave nothing when it fails. Make
// them temporary, so that they also end with a program that is killed. Close
// the pool before their provider.
func New[T Member](create func(context.Context) (T, error), opts Options) (*Pool[T], error) {
	if opts.Size < 0 || opts.MaxAge < 0 {
		return nil, driver.Errorf(fs.ErrInvalid, "a pool's Size and MaxAge cannot be negative")
	}
	opts.Size = cmp.Or(opts.Size, 1)
	p := &Pool[T]{opts: opts, make: create, changed: make(chan struct{})}
	p.ctx, p.stop = context.WithCancel(context.Background())
	p.mu.Lock()
	defer p.mu.Unlock()
	p.refill()
	p.work.Go(p.tend)
	return p, nil
}

var errClosed = driver.Errorf(fs.ErrClosed, "the pool is closed")

// Claim returns a sandbox that is the caller's alone, and the caller's to close.
// If none is warm, it makes one.
func (p *Pool[T]) Claim(ctx context.Context) (member T, err error) {
	if member, ok := p.TryClaim(ctx); ok {
		return member, nil
	} else if p.ctx.Err() != nil {
		return member, errClosed
	} else if ctx.Err() != nil {
		return member, ctx.Err()
	}
	return p.make(ctx)
}

// TryClaim is Claim that makes nothing.
func (p *Pool[T]) TryClaim(ctx context.Context) (member T, ok bool) {
	// One wait for all: when a machine is out of touch, none of its sandboxes answers.
	ctx, cancel := context.WithTimeout(ctx, checkWait)
	defer cancel()
	for ctx.Err() == nil {
		p.mu.Lock()
		if len(p.warm) == 0 {
			p.mu.Unlock()
			break
		}
		e := p.warm[0]
		p.warm = slices.Delete(p.warm, 0, 1)
		p.work.Add(1)
		p.mu.Unlock()

		ok = p.sound(ctx, e)
		if !ok {
			p.discard(e)
		}
		time.AfterFunc(min(e.took/refillShare, refillWait), func() {
			defer p.work.Done()
			p.mu.Lock()
			defer p.mu.Unlock()
			p.refill()
		})
		if ok {
			return e.member, true
		}
	}
	return member, false
}

// Warm returns how many sandboxes are ready.
func (p *Pool[T]) Warm() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.warm)
}

// Wait returns once the pool is full, or with the error of the latest attempt to fill it.
func (p *Pool[T]) Wait(ctx context.Context) error {
	for {
		p.mu.Lock()
		full, failure, changed := len(p.warm) >= p.opts.Size, p.failure, p.changed
		p.mu.Unlock()
		switch {
		case p.ctx.Err() != nil:
			return errClosed
		case full:
			return nil
		case failure != nil:
			return failure
		}
		select {
		case <-changed:
		case <-p.ctx.Done():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Close destroys the sandboxes that were not claimed.
func (p *Pool[T]) Close() error {
	p.mu.Lock()
	p.stop()
	for _, e := range p.warm {
		p.discard(e)
	}
	p.warm = nil
	p.mu.Unlock()
	p.work.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.closeErr
}

// refill is called with the lock held.
func (p *Pool[T]) refill() {
	for p.ctx.Err() == nil && p.making < makers && len(p.warm)+p.making < p.opts.Size {
		p.making++
		p.work.Go(p.add)
	}
}

func (p *Pool[T]) discard(e *entry[T]) {
	p.work.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), cleanupWait)
		defer cancel()
		if err := errors.Join(e.member.Destroy(ctx), e.member.Close()); err != nil && p.ctx.Err() == nil {
			p.report(fmt.Errorf("discard a warm sandbox: %w", err))
		} else if err != nil {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.closeErr = errors.Join(p.closeErr, err)
		}
	})
}

func (p *Pool[T]) report(err error) {
	if p.opts.OnError != nil {
		p.opts.OnError(err)
	}
}

// add makes one sandbox. After a failure it keeps its turn for a while.
func (p *Pool[T]) add() {
	began := time.Now()
	member, err := p.make(p.ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	switch e := (&entry[T]{member, time.Now(), time.Since(began)}); {
	case err == nil && p.ctx.Err() == nil:
		p.warm, p.failure, p.pause = append(p.warm, e), nil, 0
	case err == nil:
		p.discard(e)
	default:
		p.failure, p.pause = fmt.Errorf("warm a sandbox: %w", err), min(max(2*p.pause, firstPause), lastPause)
	}
	close(p.changed)
	p.changed = make(chan struct{})
	if failure, pause := p.failure, p.pause; err != nil && p.ctx.Err() == nil {
		p.mu.Unlock()
		p.report(failure)
		select {
		case <-time.After(pause):
		case <-p.ctx.Done():
		}
		p.mu.Lock()
	}
	p.making--
	p.refill()
}

// sound reports whether a sandbox is young enough and answers, which also
// restarts its idle clock.
func (p *Pool[T]) sound(ctx context.Context, e *entry[T]) bool {
	if p.opts.MaxAge > 0 && time.Since(e.made) >= p.opts.MaxAge {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, checkWait)
	defer cancel()
	_, err := e.member.Driver().Stat(ctx, driver.StatRequest{Name: "."})
	return err == nil
}

// tend replaces the sandboxes that have ended or grown old.
func (p *Pool[T]) tend() {
	for tick := time.Tick(checkEvery); ; {
		select {
		case <-p.ctx.Done():
			return
		case <-tick:
		}
		p.mu.Lock()
		warm := slices.Clone(p.warm)
		p.mu.Unlock()
		var checks sync.WaitGroup
		for _, e := range warm {
			checks.Go(func() {
				if p.sound(p.ctx, e) {
					return
				}
				p.mu.Lock()
				defer p.mu.Unlock()
				if i := slices.Index(p.warm, e); i >= 0 { // else it was claimed meanwhile
					p.warm = slices.Delete(p.warm, i, i+1)
					p.discard(e)
					p.refill()
				}
			})
		}
		checks.Wait()
	}
}
