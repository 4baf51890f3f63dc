package pool_test

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/mock"
	"github.com/sandseam/sandseam/sandbox/pool"
)

// A rig's sandboxes take a second to make.
type rig struct {
	*testing.T
	*sandbox.Provider
	broken          atomic.Bool
	attempts, fails atomic.Int64
}

var errSetup = errors.New("the setup failed")

func run(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) { test(&rig{T: t, Provider: mock.New(t).Provider()}) })
}

func (r *rig) pool(opts pool.Options) *pool.Pool[*sandbox.Sandbox] {
	opts.OnError = func(error) { r.fails.Add(1) }
	p, err := pool.New(func(ctx context.Context) (*sandbox.Sandbox, error) {
		r.attempts.Add(1)
		if time.Sleep(time.Second); r.broken.Load() {
			return nil, errSetup
		}
		return r.Create(context.WithoutCancel(ctx), sandbox.Spec{})
	}, opts)
	require.NoError(r, err)
	r.Cleanup(func() { assert.NoError(r, p.Close()) })
	return p
}

func (r *rig) names() (names []string) {
	list, err := r.List(r.Context())
	require.NoError(r, err)
	for _, info := range list {
		names = append(names, info.Name)
	}
	return names
}

func TestNoneIsHandedOutTwice(t *testing.T) {
	run(t, func(r *rig) {
		pools := []*pool.Pool[*sandbox.Sandbox]{r.pool(pool.Options{Size: 6}), r.pool(pool.Options{Size: 6})}
		for _, p := range pools {
			require.NoError(r, p.Wait(r.Context()))
		}
		var claimed sync.Map
		var atOnce atomic.Int64
		var wg sync.WaitGroup
		for i := range 40 {
			wg.Go(func() {
				start := time.Now()
				if sb, err := pools[i%2].Claim(r.Context()); assert.NoError(r, err) {
					_, twice := claimed.LoadOrStore(sb.Name(), true)
					assert.False(r, twice)
				}
				if time.Since(start) == 0 {
					atOnce.Add(1)
				}
			})
		}
		wg.Wait()
		assert.EqualValues(r, 12, atOnce.Load())
		time.Sleep(time.Minute)
		assert.Len(r, r.names(), 40+12, "the pools fill again, and no further")
		for _, p := range pools {
			require.NoError(r, p.Close())
		}
		assert.Len(r, r.names(), 40, "what was claimed is the callers'")
		_, err := pools[0].Claim(r.Context())
		assert.ErrorIs(r, err, fs.ErrClosed)
	})
}

func TestTheDeadAndTheOldAreReplaced(t *testing.T) {
	run(t, func(r *rig) {
		p := r.pool(pool.Options{MaxAge: time.Hour})
		require.NoError(r, p.Wait(r.Context()))
		dead := r.names()[0]
		require.NoError(r, r.Destroy(r.Context(), dead))
		sb, err := p.Claim(r.Context())
		require.NoError(r, err)
		assert.NotEqual(r, dead, sb.Name())
		require.NoError(r, sb.Close())

		require.NoError(r, p.Wait(r.Context()))
		require.NoError(r, r.Destroy(r.Context(), r.names()[0]))
		time.Sleep(time.Minute)
		young := r.names()
		require.Len(r, young, 1)
		time.Sleep(50 * time.Minute)
		assert.Equal(r, young, r.names())
		time.Sleep(20 * time.Minute)
		require.Len(r, r.names(), 1)
		assert.NotEqual(r, young, r.names())
	})
}

func TestAFailureIsToldAndOutlasted(t *testing.T) {
	run(t, func(r *rig) {
		r.broken.Store(true)
		p := r.pool(pool.Options{})
		require.ErrorIs(r, p.Wait(r.Context()), errSetup)
		_, err := p.Claim(r.Context())
		require.ErrorIs(r, err, errSetup)
		time.Sleep(10 * time.Minute)
		assert.InDelta(r, 15, r.fails.Load(), 2, "it tries ever less often")
		r.broken.Store(false)
		time.Sleep(2 * time.Minute)
		require.NoError(r, p.Wait(r.Context()))
		assert.Equal(r, 1, p.Warm())
	})
}

func TestCloseTakesWhatIsInTheMaking(t *testing.T) {
	run(t, func(r *rig) {
		require.NoError(r, r.pool(pool.Options{Size: 100}).Close())
		assert.Positive(r, r.attempts.Load())
		assert.Empty(r, r.names())
	})
}

// A silent member never answers.
type silent struct{ driver.Sandbox }

func (s silent) Driver() driver.Sandbox { return s }

func (silent) Stat(ctx context.Context, _ driver.StatRequest) (info driver.FileInfo, _ error) {
	<-ctx.Done()
	return info, ctx.Err()
}

func TestAClaimWaitsOnceForSilentSandboxes(t *testing.T) {
	run(t, func(r *rig) {
		p, err := pool.New(func(ctx context.Context) (silent, error) {
			sb, err := r.Driver().Create(ctx, driver.Spec{Name: strings.ToLower(rand.Text())})
			return silent{sb}, err
		}, pool.Options{Size: 8})
		require.NoError(r, err)
		defer p.Close()
		require.NoError(r, p.Wait(r.Context()))
		start := time.Now()
		ctx, cancel := context.WithTimeout(r.Context(), time.Hour)
		defer cancel()
		_, ok := p.TryClaim(ctx)
		assert.False(r, ok)
		assert.Equal(r, 5*time.Second, time.Since(start))
	})
}
