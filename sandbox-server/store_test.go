package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/mock"
)

func TestASwapIsAtomic(t *testing.T) {
	dir, memory, key := t.TempDir(), newMemoryStore(), digest("key")
	for _, open := range []func() Store{func() Store { return memory }, func() Store { return DirStore(dir) }} {
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() {
				for store, added := open(), 0; added < 10; {
					old, err := store.Get(t.Context(), "kind", key)
					n, _ := strconv.Atoi(string(old))
					if err = errors.Join(err, store.Swap(t.Context(), "kind", key, old, fmt.Append(nil, n+1))); err == nil {
						added++
					} else if !assert.ErrorIs(t, err, fs.ErrExist) {
						return
					}
				}
			})
		}
		wg.Wait()
		store := open()
		all, err := store.List(t.Context(), "kind")
		require.NoError(t, err)
		assert.Equal(t, map[string][]byte{key: []byte("40")}, all)
		require.ErrorIs(t, store.Swap(t.Context(), "kind", key, []byte("39"), nil), fs.ErrExist)
		require.NoError(t, store.Swap(t.Context(), "kind", key, []byte("40"), nil))
		all, err = store.List(t.Context(), "kind")
		require.NoError(t, err)
		assert.Empty(t, all)
	}
}

func TestTheStoredFormats(t *testing.T) {
	at := time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC)
	r, err := decodeRow[record]([]byte(`{"format":1,"value":{"format":1,"tenant":"a","name":"b","id":"C","key":"d","owned":true,"apart":true,
		"expires":"2027-01-02T03:04:05Z","loose":true,"scratch":true,"created":"2027-01-02T03:04:05Z","labels":{"e":"f"}}}`))
	require.NoError(t, err)
	assert.Equal(t, record{
		Format: 1, Tenant: "a", Name: "b", ID: "C", Key: "d", Owned: true, Apart: true, Expires: at, Loose: true, Scratch: true, Created: at, Labels: map[string]string{"e": "f"},
	}, r.value)
	k, err := decodeRow[sharedKey]([]byte(`{"format":1,"value":{"replica":"a","at":"2027-01-02T03:04:05Z","status":201,"lost":true,"mediaType":"b","reply":"Yw=="}}`))
	require.NoError(t, err)
	assert.Equal(t, sharedKey{Replica: "a", At: at, Status: 201, Lost: true, MediaType: "b", Reply: []byte("c")}, k.value)
	beat, err := decodeRow[time.Time]([]byte(`{"format":1,"value":"2027-01-02T03:04:05Z"}`))
	require.NoError(t, err)
	assert.Equal(t, at, beat.value)
	_, err = decodeRow[record]([]byte(`{"format":2,"value":{}}`))
	require.Error(t, err)
}

// serve starts a server of one tenant, and returns its way in.
func serve(t *testing.T, m interface{ Provider() *sandbox.Provider }, opts Options) (*Server, *view, *sandbox.Provider) {
	opts.Tenants = []Tenant{{Name: "alice", Tokens: []string{"t"}}}
	s, err := New(t.Context(), m.Provider(), opts)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	v := &view{tenant: s.tenants["alice"], via: "test", movable: true}
	return s, v, sandbox.NewProvider(policed{v})
}

func count(t *testing.T, p *sandbox.Provider) int {
	synctest.Wait()
	list, err := p.List(t.Context())
	require.NoError(t, err)
	return len(list)
}

func TestADeadlineMoves(t *testing.T) {
	for _, replicated := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			m, opts := mock.New(t), Options{Store: newMemoryStore(), Replicated: replicated}
			first, v, p := serve(t, m, opts)
			_, err := p.Create(t.Context(), sandbox.Spec{Network: sandbox.NetworkOpen})
			require.ErrorIs(t, err, fs.ErrPermission)
			for _, name := range []string{"longer", "shorter"} {
				sb, err := p.Create(t.Context(), sandbox.Spec{Name: name, Keep: true, TTL: time.Hour})
				require.NoError(t, err)
				require.NoError(t, sb.Close())
			}
			later := time.Now().Add(3*time.Hour + time.Second)
			if replicated { // the first still waits for the old deadlines
				_, v, _ = serve(t, m, opts)
			}
			require.NoError(t, v.setDeadline(t.Context(), "longer", later))
			require.NoError(t, v.setDeadline(t.Context(), "shorter", time.Now().Add(time.Second)))
			time.Sleep(time.Second)
			assert.Equal(t, 1, count(t, m.Provider()))
			require.ErrorIs(t, v.setDeadline(t.Context(), "shorter", later), fs.ErrNotExist)

			time.Sleep(2 * time.Hour)
			require.NoError(t, first.Close())
			_, _, p = serve(t, m, opts)
			sb, err := p.Open(t.Context(), "longer")
			require.NoError(t, err)
			assert.True(t, later.Equal(sb.Info().Expires))
			time.Sleep(time.Until(later))
			assert.Zero(t, count(t, m.Provider()))
			rows, err := first.rows(t.Context())
			require.NoError(t, err)
			assert.Empty(t, rows)
		})
	}
}

// A slowBackend takes a while to hear of a Destroy.
type slowBackend struct {
	backend
	delay time.Duration
}

type backend = driver.Provider

func (s slowBackend) Provider() *sandbox.Provider { return sandbox.NewProvider(s) }

func (s slowBackend) Destroy(ctx context.Context, name string) error {
	time.Sleep(s.delay)
	return s.backend.Destroy(ctx, name)
}

func TestALateReplicaSparesTheNextOfThatName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, opts := mock.New(t), Options{Store: newMemoryStore(), Replicated: true}
		_, _, quick := serve(t, slowBackend{m.Provider().Driver(), time.Millisecond}, opts)
		_, err := quick.Create(t.Context(), sandbox.Spec{Name: "reused", Keep: true, TTL: time.Second})
		require.NoError(t, err)
		serve(t, slowBackend{m.Provider().Driver(), time.Minute}, opts)
		time.Sleep(2 * time.Second)
		sb, err := quick.Create(t.Context(), sandbox.Spec{Name: "reused", Keep: true})
		require.NoError(t, err)
		require.NoError(t, sb.WriteFile(t.Context(), "work", []byte("mine"), 0o644))
		time.Sleep(time.Hour)

		// Nor does a daemon that is later run alone miss it.
		_, _, alone := serve(t, m, Options{Store: opts.Store})
		_, err = alone.Create(t.Context(), sandbox.Spec{Name: "reused", Keep: true})
		require.ErrorIs(t, err, fs.ErrExist)
		sb, err = alone.Open(t.Context(), "reused")
		require.NoError(t, err)
		data, err := sb.ReadFile(t.Context(), "work")
		require.NoError(t, err)
		assert.Equal(t, "mine", string(data))
	})
}

// A slowStore takes a second to hear of a write.
type slowStore struct{ Store }

func (s slowStore) Swap(ctx context.Context, kind, key string, old, next []byte) error {
	time.Sleep(time.Second)
	return s.Store.Swap(ctx, kind, key, old, next)
}

func TestTimeThatWasGrantedIsGiven(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, store := mock.New(t), newMemoryStore()
		_, _, p := serve(t, slowBackend{m.Provider().Driver(), time.Minute}, Options{Store: store, Replicated: true})
		_, late, _ := serve(t, m, Options{Store: slowStore{store}, Replicated: true})
		_, err := p.Create(t.Context(), sandbox.Spec{Name: "kept", Keep: true, TTL: time.Second / 2})
		require.NoError(t, err)
		require.ErrorIs(t, late.setDeadline(t.Context(), "kept", time.Time{}), fs.ErrNotExist)
		time.Sleep(time.Hour)
		assert.Zero(t, count(t, m.Provider()))
	})
}

// A flakyStore fails while it is down.
type flakyStore struct {
	Store
	mu   sync.Mutex
	down bool
}

func (f *flakyStore) set(down bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.down = down
}

func (f *flakyStore) Swap(ctx context.Context, kind, key string, old, next []byte) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.down {
		return errors.New("a secret of the cluster's")
	}
	return f.Store.Swap(ctx, kind, key, old, next)
}

func TestAStoreThatFailsOrForgets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, store := mock.New(t), &flakyStore{Store: newMemoryStore()}
		first, _, p := serve(t, m, Options{Store: store, Replicated: true})
		store.set(true)
		_, err := p.Create(t.Context(), sandbox.Spec{Name: "kept", Keep: true})
		require.ErrorIs(t, err, sandbox.ErrUnavailable)
		assert.NotContains(t, err.Error(), "secret")
		assert.Zero(t, count(t, m.Provider()), "a create that fails leaves nothing")

		store.set(false)
		_, err = p.Create(t.Context(), sandbox.Spec{Name: "kept", Keep: true})
		require.NoError(t, err)
		require.NoError(t, first.Close())
		_, _, p = serve(t, m, Options{Store: newMemoryStore(), Replicated: true})
		time.Sleep(time.Hour)
		_, err = p.Open(t.Context(), "kept")
		require.NoError(t, err, "a kept sandbox outlasts the loss of the store")

		// Even if its name is taken before a sweep has found it.
		forgetful := newMemoryStore()
		_, _, p = serve(t, m, Options{Store: forgetful, Replicated: true})
		synctest.Wait()
		clear(forgetful.kinds)
		_, err = p.Create(t.Context(), sandbox.Spec{Name: "kept", Keep: true})
		require.NoError(t, err)
		time.Sleep(time.Hour)
		assert.Equal(t, 2, count(t, m.Provider()))
		require.NoError(t, p.Destroy(t.Context(), "kept"))
		assert.Equal(t, 1, count(t, p))
	})
}
