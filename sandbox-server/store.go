package server

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"sync"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// A Store holds the little that a sandbox's own labels cannot, as they never
// change: a deadline that was moved, the name that a warm sandbox was given, and
// the idempotency keys of replicas. Every read sees every write that came before.
//
// A kind is at most 48 lower-case letters, digits and hyphens, a key is 32
// hexadecimal digits, and a value has from 1 byte to 512 KiB.
type Store interface {
	// Get returns nil for a key that is absent.
	Get(ctx context.Context, kind, key string) ([]byte, error)
	// List returns the values of a kind, by key.
	List(ctx context.Context, kind string) (map[string][]byte, error)
	// Swap replaces old with next in one step, where nil stands for absent. If
	// the value is not old, it changes nothing and fails with [fs.ErrExist].
	Swap(ctx context.Context, kind, key string, old, next []byte) error
}

var errChanged = driver.Errorf(fs.ErrExist, "the value has changed")

type memoryStore struct {
	mu    sync.Mutex
	kinds map[string]map[string][]byte
}

func newMemoryStore() *memoryStore { return &memoryStore{kinds: map[string]map[string][]byte{}} }

func (m *memoryStore) Get(_ context.Context, kind, key string) ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.kinds[kind][key], nil
}

func (m *memoryStore) List(_ context.Context, kind string) (map[string][]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.kinds[kind]), nil
}

func (m *memoryStore) Swap(_ context.Context, kind, key string, old, next []byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case !bytes.Equal(m.kinds[kind][key], old):
		return errChanged
	case next == nil:
		delete(m.kinds[kind], key)
	case m.kinds[kind] == nil:
		m.kinds[kind] = map[string][]byte{key: next}
	default:
		m.kinds[kind][key] = next
	}
	return nil
}

// storeFormat is the version of every value in a store.
const storeFormat = 1

// A table is the values of one kind and realm, as JSON.
type table[T any] struct {
	server *Server
	store  Store
	kind   string
}

// A row is a value and the text that it was read from, which is nil if there is none.
type row[T any] struct {
	value T
	text  []byte
}

type stored[T any] struct {
	Format int `json:"format"`
	Value  T   `json:"value"`
}

func newTable[T any](s *Server, store Store, kind string) table[T] {
	return table[T]{s, store, kind + "-" + digest(s.opts.Realm)}
}

// explain keeps a store's errors from tenants, as they may be about anyone's sandbox.
func (t table[T]) explain(ctx context.Context, err error) error {
	if err == nil || ctx.Err() != nil {
		return errors.Join(err, ctx.Err())
	}
	t.server.opts.Log.Warn("cannot use the store", "error", err)
	return driver.Errorf(driver.ErrUnavailable, "the daemon cannot use its store: its log has the cause")
}

func decodeRow[T any](text []byte) (row[T], error) {
	var s stored[T]
	if text != nil && (json.Unmarshal(text, &s) != nil || s.Format != storeFormat) {
		return row[T]{}, errors.New("a value is damaged, or of a later release")
	}
	return row[T]{s.Value, text}, nil
}

func (t table[T]) get(ctx context.Context, key string) (r row[T], err error) {
	text, err := t.store.Get(ctx, t.kind, key)
	if err == nil {
		r, err = decodeRow[T](text)
	}
	return r, t.explain(ctx, err)
}

// list fails if any value is unreadable, since a sweep would take its sandbox for an orphan.
func (t table[T]) list(ctx context.Context) (map[string]row[T], error) {
	texts, err := t.store.List(ctx, t.kind)
	rows := make(map[string]row[T], len(texts))
	for key, text := range texts {
		if err == nil {
			if rows[key], err = decodeRow[T](text); err != nil {
				err = driver.Errorf(err, "%s/%s: %w", t.kind, key, err)
			}
		}
	}
	return rows, t.explain(ctx, err)
}

// swap replaces old with next, or deletes it if next is nil. It returns false
// if another came first.
func (t table[T]) swap(ctx context.Context, key string, old row[T], next *T) (now row[T], swapped bool, err error) {
	if next != nil {
		now.value = *next
		if now.text, err = json.Marshal(stored[T]{storeFormat, *next}); err != nil {
			return now, false, err
		}
	}
	if err = t.store.Swap(ctx, t.kind, key, old.text, now.text); errors.Is(err, fs.ErrExist) {
		return now, false, nil
	}
	return now, err == nil, t.explain(ctx, err)
}

// drop deletes a row unless it has changed. A failure is logged, and left to a later sweep.
func (t table[T]) drop(ctx context.Context, key string, old row[T]) {
	_, _, _ = t.swap(ctx, key, old, nil)
}
