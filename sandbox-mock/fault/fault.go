// Package fault injects delays, cut connections and full disks around any provider.
//
//	p, err := fault.Inject(p,
//		fault.Fault{Kind: fault.CutDuring, Calls: []string{"Run"}, Skip: 2, Times: 1, After: 100},
//		fault.Fault{Kind: fault.CutBefore, Probability: 0.1, Seed: 7},
//	)
package fault

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox-mock/internal/call"
	"github.com/sandseam/sandseam/sandbox/driver"
)

// Kind is what goes wrong.
type Kind int

const (
	// Slow only waits for the fault's Delay.
	Slow Kind = iota
	// CutBefore fails a call with [sandbox.ErrUnavailable], and nothing runs.
	CutBefore
	// CutDuring makes the call, cuts it off once After bytes have passed, and
	// fails it with [sandbox.ErrLost]. A call with no more bytes than that takes
	// its full effect, and only its result is lost.
	CutDuring
	// DiskFull fails Provider.Create, WriteFile or WriteTree with
	// [sandbox.ErrNoCapacity], and nothing changes.
	DiskFull
)

// A Fault is one thing that goes wrong, and the calls that it strikes.
type Fault struct {
	Kind Kind
	// Delay passes before the call is made or fails.
	Delay time.Duration
	// After counts the bytes of output, or of the content that is written.
	After int64

	// Calls names methods of [driver.Sandbox], such as "Run", or of
	// [driver.Provider], such as "Provider.Create". Empty means all that Kind
	// can strike. Nothing strikes Close, so a test leaves nothing behind.
	Calls []string
	// Skip is how many of those calls pass first.
	Skip int
	// Times is the most calls to strike. Zero means no limit.
	Times int
	// Probability is each call's chance of being struck. Zero means always.
	Probability float64
	// Seed fixes the draws: the same one strikes the same of a run of calls.
	Seed uint64
}

// Inject returns a provider that has p's sandboxes and those faults. Closing it
// closes p. Each fault counts calls by itself. Where several strike one call,
// their delays add up and the first that is not Slow decides the failure.
func Inject(p *sandbox.Provider, faults ...Fault) (*sandbox.Provider, error) {
	in := &injector{}
	for i, f := range faults {
		if err := f.check(); err != nil {
			return nil, driver.Errorf(fs.ErrInvalid, "fault %d: %w", i+1, err)
		}
		if f.Calls = slices.Clone(f.Calls); len(f.Calls) == 0 {
			f.Calls = f.Kind.calls()
		}
		in.faults = append(in.faults, &armed{Fault: f, draws: rand.New(rand.NewPCG(f.Seed, uint64(i)))})
	}
	return call.Wrap(p, in.handle), nil
}

func (k Kind) calls() []string {
	if k == DiskFull {
		return []string{"Provider.Create", "WriteFile", "WriteTree"}
	}
	return slices.DeleteFunc(slices.Clone(call.Ops), func(op string) bool { return strings.HasSuffix(op, "Close") })
}

func (f Fault) check() error {
	switch {
	case f.Kind < Slow || f.Kind > DiskFull:
		return fmt.Errorf("unknown Kind %d", f.Kind)
	case f.Delay < 0 || f.After < 0 || f.Skip < 0 || f.Times < 0:
		return errors.New("none of Delay, After, Skip and Times can be negative")
	case f.Kind == Slow && f.Delay == 0:
		return errors.New("it does nothing: set Kind or Delay")
	case f.After != 0 && f.Kind != CutDuring:
		return errors.New("only CutDuring takes After")
	case !(f.Probability >= 0 && f.Probability <= 1):
		return fmt.Errorf("the Probability %v is not from 0 to 1", f.Probability)
	case f.Seed != 0 && f.Probability == 0:
		return errors.New("a Seed needs a Probability")
	}
	for _, op := range f.Calls {
		if known := f.Kind.calls(); !slices.Contains(known, op) {
			return fmt.Errorf("it cannot strike %q: use %s", op, strings.Join(known, ", "))
		}
	}
	return nil
}

type armed struct {
	Fault
	draws        *rand.Rand
	seen, struck int
}

func (f *armed) strikes(op string) bool {
	if !slices.Contains(f.Calls, op) {
		return false
	}
	f.seen++
	if f.seen <= f.Skip || f.Times > 0 && f.struck == f.Times || f.Probability > 0 && f.draws.Float64() >= f.Probability {
		return false
	}
	f.struck++
	return true
}

type injector struct {
	mu     sync.Mutex
	faults []*armed
}

// draw returns the sum of the faults that strike a call.
func (in *injector) draw(op string) (sum Fault) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, f := range in.faults {
		if f.strikes(op) {
			sum.Delay += f.Delay
			if sum.Kind == Slow {
				sum.Kind, sum.After = f.Kind, f.After
			}
		}
	}
	return sum
}

func (in *injector) handle(ctx context.Context, c *call.Call) error {
	f := in.draw(c.Op)
	if f.Delay > 0 {
		select {
		case <-time.After(f.Delay):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	switch f.Kind {
	case CutBefore:
		return driver.Errorf(driver.ErrUnavailable, "injected fault: the connection was cut before the call")
	case CutDuring:
		return cut(ctx, c, f.After)
	case DiskFull:
		return driver.Errorf(driver.ErrNoCapacity, "injected fault: no space left on device")
	}
	return c.Next(ctx)
}
