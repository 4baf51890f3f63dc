//go:build linux

package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
)

// A round is some operations on one kept sandbox, with one kind of fault.
type round struct {
	*testing.T
	bed   *bed
	p     *sandbox.Provider
	fault fault
	total *tally
	// stamp is in the name of each sandbox, and in the arguments of each sleep.
	stamp string
	// struck is set once a fault may make calls fail.
	struck atomic.Bool

	mu sync.Mutex
	sb *sandbox.Sandbox
	// runs is how often each command may have run: at least, and at most.
	runs map[string][2]int
	// ours are the guests and keepers that were seen.
	ours []process
}

func newRound(t *testing.T, b *bed, p *sandbox.Provider, f fault, total *tally) *round {
	r := &round{T: t, bed: b, p: p, fault: f, total: total, stamp: strconv.Itoa(1e8 + rand.IntN(9e8)), runs: map[string][2]int{}}
	var err error
	r.sb, err = p.Create(r.bounded(), sandbox.Spec{
		Name: "soak-" + r.stamp, Keep: true,
		Mounts: []sandbox.Mount{{Kind: sandbox.MountTmpfs, Target: smallDisk, Size: smallSize}},
	})
	require.NoError(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			_ = p.Destroy(r.bounded(), "soak-"+r.stamp)
		}
	})
	require.NoError(t, r.sb.WriteFile(r.bounded(), "data", corpus, 0o644))
	require.NoError(t, r.sb.WriteFile(r.bounded(), "ledger", nil, 0o644))
	return r
}

func (r *round) bounded() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	r.Cleanup(cancel)
	return ctx
}

func (r *round) current() *sandbox.Sandbox {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.sb
}

// reopen does what a program does after an error: it asks for the sandbox until it is back.
func (r *round) reopen(old *sandbox.Sandbox) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.sb != old {
		return
	}
	ctx := r.bounded()
	if _, err := old.Stat(ctx, "ledger"); err == nil {
		return
	}
	_ = old.Close() // it is broken
	assert.EventuallyWithT(r, func(t *assert.CollectT) {
		sb, err := r.p.Open(ctx, old.Name())
		require.NoError(t, err)
		r.sb = sb
	}, patience, poll, "the kept sandbox did not come back")
}

func (r *round) play(rng *rand.Rand, ops int) {
	strike := r.fault.arm(r)
	var left atomic.Int64
	left.Store(int64(ops))
	moments := map[int64]bool{}
	for range r.fault.times {
		moments[int64(ops/3+rng.IntN(ops/2+1))] = true
	}
	var wg sync.WaitGroup
	for id := range workers {
		w := &worker{round: r, id: id, rng: rand.New(rand.NewPCG(rng.Uint64(), 0))}
		wg.Go(func() {
			for n := left.Add(-1); n >= 0 && !r.Failed(); n = left.Add(-1) {
				if moments[n] {
					r.total.faults.Add(1)
					r.struck.Store(!r.fault.harmless)
					wg.Go(strike)
				}
				w.step(fmt.Sprint("op", n))
			}
		})
	}
	wg.Wait()
}

// judge counts how an operation ended, and returns how often it may have taken effect.
func (r *round) judge(what string, sb *sandbox.Sandbox, err error) (least, most int) {
	switch {
	case err == nil:
		r.total.done.Add(1)
		return 1, 1
	case !r.struck.Load():
		r.Errorf("%s failed with no cause: %v", what, err)
	case errors.Is(err, sandbox.ErrUnavailable):
		r.total.refused.Add(1)
		r.reopen(sb)
		return 0, 0
	case errors.Is(err, sandbox.ErrLost), closedMeanwhile(err):
		r.total.unknown.Add(1)
		r.reopen(sb)
	default:
		r.Errorf("%s hung, or failed with an error of no class: %v", what, err)
	}
	return 0, 1
}

// settle checks the ledger, destroys the sandbox and looks for what is left.
func (r *round) settle() {
	// A fault that came late has not been noticed yet.
	var ledger []byte
	require.EventuallyWithT(r, func(t *assert.CollectT) {
		r.reopen(r.current())
		var err error
		ledger, err = r.current().ReadFile(r.bounded(), "ledger")
		require.NoError(t, err)
	}, patience, poll)
	ran := map[string]int{}
	for id := range strings.FieldsSeq(string(ledger)) {
		ran[id]++
	}
	for id, may := range r.runs {
		assert.True(r, may[0] <= ran[id] && ran[id] <= may[1], "%s ran %d times; its caller was told %d to %d", id, ran[id], may[0], may[1])
	}
	r.gone("the children of commands that timed out", func() []process { return sleeping(r.stamp + ".1") })

	r.guest(r.sb, r.stamp+".2")
	require.NoError(r, r.sb.Destroy(r.bounded()))
	r.gone("processes after Destroy", func() []process { return append(sleeping(r.stamp), living(r.ours)...) })
	assert.EventuallyWithT(r, func(t *assert.CollectT) {
		_, err := r.p.Prune(r.bounded())
		require.NoError(t, err)
		list, err := r.p.List(r.bounded())
		require.NoError(t, err)
		for _, info := range list {
			assert.NotContains(t, info.Name, r.stamp)
		}
	}, patience, 4*poll, "leaked sandboxes")
}

func (r *round) gone(what string, list func() []process) {
	assert.EventuallyWithT(r, func(t *assert.CollectT) { assert.Empty(t, list()) }, patience, poll, "leaked: "+what)
}
