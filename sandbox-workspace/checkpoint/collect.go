package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/gofrs/flock"

	"github.com/sandseam/sandseam/sandbox-workspace/internal/objects"
)

// A Collection says what [Store.Collect] did.
type Collection struct {
	// Expired counts the checkpoints that were deleted.
	Expired int `json:"expired"`
	// Freed and Left are bytes on disk.
	Freed int64 `json:"freed"`
	Left  int64 `json:"left"`
}

// Collect deletes expired checkpoints, and all content that no other one needs.
// It waits until nothing else uses the store.
func (s *Store) Collect(ctx context.Context) (Collection, error) {
	lock, err := s.lock(ctx, s.path(lockFile), (*flock.Flock).TryLockContext)
	if err != nil {
		return Collection{}, err
	}
	return s.collect(ctx, lock, 0)
}

// Tidy is Collect for calling often. It acts once a day, or sooner when packs
// are many, never waits, and leaves packs that are mostly in use as they are.
func (s *Store) Tidy(ctx context.Context) error {
	const manyPacks = 100
	if last, err := os.Stat(s.path(collectedFile)); err == nil && time.Since(last.ModTime()).Abs() < 24*time.Hour {
		if packs, _ := os.ReadDir(s.path(packsDir)); len(packs) < manyPacks || time.Since(last.ModTime()) < 10*time.Minute {
			return nil
		}
	}
	lock := flock.New(s.path(lockFile))
	if got, err := lock.TryLock(); !got {
		return err
	}
	_, err := s.collect(ctx, lock, 0.25)
	return err
}

func (s *Store) collect(ctx context.Context, lock *flock.Flock, slack float64) (c Collection, err error) {
	session, err := s.holding(lock)
	if err != nil {
		return c, err
	}
	defer session.end()
	before := s.size()
	_ = os.WriteFile(s.path(collectedFile), nil, 0o600) // a full disk must not stop its own remedy
	s.clear(tempDir, 0)
	s.clear(stampsDir, Retention)
	live := map[objects.Hash]bool{}
	if c.Expired, err = session.mark(live); err == nil {
		err = session.set.Sweep(ctx, live, slack)
	}
	c.Left = s.size()
	c.Freed = before - c.Left
	return c, wrap("collect checkpoints", err)
}

// clear deletes a directory's files that are older than age.
func (s *Store) clear(dir string, age time.Duration) {
	files, _ := os.ReadDir(s.path(dir))
	for _, f := range files {
		if info, err := f.Info(); err == nil && time.Since(info.ModTime()).Abs() >= age {
			os.Remove(s.path(dir, f.Name()))
		}
	}
}

func (s *Store) size() (size int64) {
	packs, _ := os.ReadDir(s.path(packsDir))
	for _, f := range packs {
		if info, err := f.Info(); err == nil {
			size += info.Size()
		}
	}
	return size
}

func expired(at time.Time) bool { return !at.IsZero() && at.Before(time.Now()) }

// mark deletes what has expired, and finds the objects of the rest.
func (s *session) mark(live map[objects.Hash]bool) (gone int, err error) {
	walked := map[objects.Hash]bool{}
	keep := func(root objects.Hash) error {
		return s.walk(root, walked, func(h objects.Hash) error {
			live[h] = true
			return nil
		})
	}
	records, err := s.records()
	for _, r := range records {
		if expired(r.Expires) {
			gone, err = gone+1, cmp.Or(err, remove(s.path(recordsDir, r.ID)))
		} else if failed := r.roots(keep); failed != nil {
			err = cmp.Or(err, fmt.Errorf("checkpoint %s cannot be read, so delete it: %w", r.ID, failed))
		}
	}
	files, failed := os.ReadDir(s.path(baselinesDir))
	err = cmp.Or(err, failed)
	for _, f := range files {
		name := s.path(baselinesDir, f.Name())
		switch b, failed := load[baseline](name); {
		case errors.Is(failed, os.ErrNotExist) || len(f.Name()) != len(digest("")):
		case failed != nil:
			err = cmp.Or(err, failed)
		case expired(b.Expires):
			err = cmp.Or(err, remove(name))
		default:
			err = cmp.Or(err, wrap(name+" cannot be read, so delete it", keep(b.Root)))
		}
	}
	return gone, err
}

func (r *record) roots(fn func(objects.Hash) error) error {
	if err := fn(r.Root); err != nil || r.Baseline == nil {
		return err
	}
	return fn(r.Baseline.Root)
}

// walk calls fn with each object of a tree, but for directories that were walked before.
func (s *session) walk(dir objects.Hash, walked map[objects.Hash]bool, fn func(objects.Hash) error) error {
	if dir == emptyDir || walked[dir] {
		return nil
	}
	nodes, err := s.readDir(dir)
	for i := 0; i < len(nodes) && err == nil; i++ {
		n := &nodes[i]
		if !n.isFile() {
			err = s.walk(n.below(), walked, fn)
			continue
		}
		var chunks []objects.Hash
		if chunks, err = s.set.Chunks(n.File); len(chunks) > 1 {
			chunks = append(chunks, n.Hash)
		}
		for _, h := range chunks {
			err = cmp.Or(err, fn(h))
		}
	}
	walked[dir] = err == nil
	return cmp.Or(err, fn(dir))
}

// Verify reads every checkpoint, and names in its error those that are damaged.
// A checkpoint taken afterwards stores what was damaged anew, which mends them too.
func (s *Store) Verify(ctx context.Context) error {
	session, err := s.begin(ctx)
	if err != nil {
		return err
	}
	defer session.end()
	records, err := s.records()
	// Packs that were added for those records are in view only now.
	failed := session.refresh()
	walked, good := map[objects.Hash]bool{}, map[objects.Hash]bool{}
	check := func(h objects.Hash) (err error) {
		if !good[h] {
			_, err = session.set.Get(h)
		}
		good[h] = err == nil
		return cmp.Or(err, ctx.Err())
	}
	for i := 0; i < len(records) && failed == nil; i++ {
		err = errors.Join(err, wrap("checkpoint "+records[i].ID, records[i].roots(func(root objects.Hash) error { return session.walk(root, walked, check) })))
		failed = ctx.Err()
	}
	return cmp.Or(failed, err)
}
