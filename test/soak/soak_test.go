//go:build linux

// Package soak runs mixed operations on every backend while things break, and
// checks that nothing is lost, wrong, done twice, stuck or left behind.
//
// SOAK_OPS is the number of operations over all backends, and SOAK_SEED picks
// them. When they happen, relative to each other and to a fault, is up to the machine.
package soak

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/test/internal/need"
)

const (
	workers     = 4
	maxRoundOps = 500
	// patience is how long anything may take before it counts as a hang.
	patience = 2 * time.Minute
	poll     = 50 * time.Millisecond
)

func TestMain(m *testing.M) {
	beVictim()
	m.Run()
}

func setting(t *testing.T, name, fallback string) int {
	n, err := strconv.Atoi(cmp.Or(os.Getenv(name), fallback))
	require.NoError(t, err, name)
	return n
}

// A tally counts operations by how they ended, and the faults.
type tally struct{ done, refused, unknown, faults atomic.Int64 }

func TestSoak(t *testing.T) {
	need.Everything(t)
	ops, seed := setting(t, "SOAK_OPS", "1600"), setting(t, "SOAK_SEED", "1")
	t.Setenv("XDG_STATE_HOME", need.PublicDir(t))
	t.Setenv("SANDSEAM_TOKEN", token)
	before := descriptors("self")

	var total tally
	var wg sync.WaitGroup
	for i, backend := range backends {
		wg.Go(func() {
			t.Run(backend.name, func(t *testing.T) {
				rng := rand.New(rand.NewPCG(uint64(seed), uint64(i)))
				soak(t, backend.prepare(t), rng, (ops+len(backends)-1)/len(backends), &total)
			})
		})
	}
	wg.Wait()

	assert.EventuallyWithT(t, func(t *assert.CollectT) { assert.Subset(t, before, descriptors("self")) }, 10*time.Second, poll, "leaked descriptors")
	t.Logf("seed %d: under %d faults, %d operations succeeded, %d were refused with nothing done, and %d said that their fate was unknown",
		seed, total.faults.Load(), total.done.Load(), total.refused.Load(), total.unknown.Load())
}

// soak gives each round a sandbox and a fault, and takes the faults in turn.
func soak(t *testing.T, b *bed, rng *rand.Rand, ops int, total *tally) {
	p, err := sandbox.OpenProvider(t.Context(), b.url)
	require.NoError(t, err)
	defer func() { assert.NoError(t, p.Close()) }()

	faults := b.faults()
	size := min(maxRoundOps, (ops+len(faults)-1)/len(faults))
	for i := 0; ops > 0 && !t.Failed(); i, ops = i+1, ops-size {
		f := faults[i%len(faults)]
		t.Run(fmt.Sprintf("%d-%s", i, f.name), func(t *testing.T) {
			r := newRound(t, b, p, f, total)
			r.play(rng, min(size, ops))
			r.settle()
		})
	}
	if b.leaks != nil {
		b.leaks(t)
	}
}

// descriptors lists what a process has open.
func descriptors(pid string) (open []string) {
	links, _ := filepath.Glob("/proc/" + pid + "/fd/*")
	for _, link := range links {
		if target, err := os.Readlink(link); err == nil {
			open = append(open, target)
		}
	}
	return open
}
