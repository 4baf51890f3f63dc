//go:build linux

package k8s

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/spawn"
)

// A kept sandbox with no Pod still holds its name, until it is destroyed.
func stoppedOne(r rig) {
	sb, p := r.create(sandbox.Spec{Keep: true}), r.provider()
	r.output(sb, "echo old >f")
	r.stop(sb.Name())
	for _, keep := range []bool{false, true} {
		_, err := p.Create(r.Context(), sandbox.Spec{Name: sb.Name(), Keep: keep})
		assert.ErrorIs(r, err, fs.ErrExist)
	}
	assert.Equal(r, []string{claims}, r.traces(sb.Name()))
	require.NoError(r, p.Destroy(r.Context(), sb.Name()))
	assert.Empty(r, r.output(r.create(sandbox.Spec{Name: sb.Name(), Keep: true}), "ls"))
}

func scratch(r rig) {
	sb, p := r.create(sandbox.Spec{Keep: true, Scratch: true, IdleTimeout: 10 * time.Second, Env: map[string]string{"A": "a"}}), r.provider()
	require.NoError(r, sb.Close())
	assert.Equal(r, []string{pods}, r.traces(sb.Name()))
	again, err := p.Open(r.Context(), sb.Name())
	require.NoError(r, err)
	assert.Equal(r, "a", r.output(again, "echo $A"))
	r.swept(p, sb.Name())
	_, err = p.Open(r.Context(), sb.Name())
	assert.ErrorIs(r, err, fs.ErrNotExist)
}

func (r rig) swept(p *sandbox.Provider, name string) {
	r.Helper()
	for end := time.Now().Add(2 * time.Minute); len(r.traces(name)) > 0; time.Sleep(time.Second) {
		require.True(r, time.Now().Before(end), "%s was not swept", name)
		_, err := p.Prune(r.Context())
		require.NoError(r, err)
	}
}

// These are what a program leaves when it dies at the worst moment.
func orphans(r rig) {
	admin, p := r.admin(), r.provider()
	leave := func(name string, edit func(record *spawn.Record, metadata tree)) {
		record := spawn.NewRecord(sandbox.Spec{Name: name, Image: busybox, Platform: "linux/absent"})
		opts := r.opts
		opts.User = DefaultUser
		manifest, err := opts.manifest(record, sandbox.Limits{})
		require.NoError(r, err)
		metadata := manifest["metadata"].(tree)
		edit(record, metadata)
		if !record.Keep {
			metadata["annotations"] = tree{annotationRecord: record.Encode()}
		}
		pod, err := admin.create(r.Context(), pods, manifest)
		require.NoError(r, err)
		r.Cleanup(func() { assert.NoError(r, admin.delete(context.Background(), pods, pod, 0)) })
	}
	long := time.Now().Add(-time.Hour)
	leave("young", func(*spawn.Record, tree) {})
	leave("foreign", func(record *spawn.Record, metadata tree) { record.Created, metadata["labels"] = long, nil })
	leave("newer", func(record *spawn.Record, metadata tree) {
		record.Created, metadata["labels"].(tree)[labelFormat] = long, "2"
	})
	leave("given-up", func(record *spawn.Record, _ tree) { record.Created = long })
	leave("expired", func(record *spawn.Record, _ tree) { record.Expires = long })
	leave("claimless", func(record *spawn.Record, _ tree) { record.Keep = true })
	for _, name := range []string{"given-up", "expired", "claimless"} {
		r.swept(p, name)
	}
	assert.ErrorIs(r, p.Destroy(r.Context(), "foreign"), fs.ErrNotExist)
	assert.ErrorIs(r, p.Destroy(r.Context(), "newer"), errors.ErrUnsupported)
	_, err := p.Create(r.Context(), sandbox.Spec{Name: "foreign"})
	assert.ErrorIs(r, err, fs.ErrExist)
	list, err := p.List(r.Context())
	require.NoError(r, err)
	assert.False(r, slices.ContainsFunc(list, func(info sandbox.Info) bool { return info.Name == "foreign" }))
	for _, name := range []string{"young", "foreign", "newer"} {
		assert.Equal(r, []string{pods}, r.traces(name), name)
	}
}

func store(r rig) {
	ctx, kind := r.Context(), strings.ToLower(spawn.NewID())
	s, err := OpenStore(ctx, r.url)
	require.NoError(r, err)
	defer s.Close()
	const writers, rounds = 4, 5
	var wg sync.WaitGroup
	for range writers {
		wg.Go(func() {
			for done := 0; done < rounds; {
				old, err := s.Get(ctx, kind, "count")
				if n, _ := strconv.Atoi(string(old)); err == nil {
					err = s.Swap(ctx, kind, "count", old, []byte(strconv.Itoa(n+1)))
				}
				if err == nil {
					done++
				} else if !assert.ErrorIs(r, err, fs.ErrExist) {
					return
				}
			}
		})
	}
	wg.Wait()
	total, raw := []byte(strconv.Itoa(writers*rounds)), []byte("\x00\xff")
	require.NoError(r, s.Swap(ctx, kind, "raw", nil, raw))
	all, err := s.List(ctx, kind)
	require.NoError(r, err)
	assert.Equal(r, map[string][]byte{"count": total, "raw": raw}, all)
	assert.ErrorIs(r, s.Swap(ctx, kind, "count", raw, nil), fs.ErrExist)
	assert.ErrorIs(r, s.Swap(ctx, kind, "absent", raw, total), fs.ErrExist)
	assert.ErrorIs(r, s.Swap(ctx, kind, "../pods", nil, raw), fs.ErrInvalid)
	for key, value := range all {
		require.NoError(r, s.Swap(ctx, kind, key, value, nil))
		value, err = s.Get(ctx, kind, key)
		require.NoError(r, err)
		assert.Nil(r, value)
	}
}
