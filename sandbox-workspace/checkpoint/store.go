// Package checkpoint saves a sandbox's workspace on the host, puts it back in
// place or on any other backend, and shows and applies what an agent changed.
//
// [Open] a store, then [Store.Take] and [Store.Rollback]. For a review, call
// [Store.Track] once the workspace is seeded, and [Store.Review] later.
// [Store.Hooks] does the tracking for package workspace.
package checkpoint

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox-workspace/internal/objects"
	"github.com/sandseam/sandseam/sandbox/driver"
)

// ErrDamaged means that something in the store is missing, or is not what was
// written. Nothing is restored or applied from it.
var ErrDamaged = objects.ErrDamaged

// Retention is how long a checkpoint lasts that nobody asked for by name: see [Kind].
const Retention = 14 * 24 * time.Hour

// What a store's directory holds. See docs/checkpoint-format.md.
const (
	formatFile    = "format"
	lockFile      = "lock"
	collectedFile = "collected"
	packsDir      = "packs"
	recordsDir    = "checkpoints"
	baselinesDir  = "baselines"
	stampsDir     = "stamps"
	tempDir       = "tmp"

	format = "sandseam checkpoints 1\n"
)

// A Store is a directory of checkpoints. Any number of goroutines and programs can use it at once.
type Store struct {
	dir     string
	objects *objects.Dir
}

// Open opens the store in dir, and makes it if dir is missing or empty. With ""
// that is sandseam/checkpoints in $XDG_STATE_HOME, or in ~/.local/state.
func Open(dir string) (*Store, error) {
	if dir == "" {
		state := os.Getenv("XDG_STATE_HOME")
		if !filepath.IsAbs(state) {
			home, err := os.UserHomeDir()
			if err != nil {
				return nil, fmt.Errorf("find the checkpoint store: %w: set XDG_STATE_HOME", err)
			}
			state = filepath.Join(home, ".local", "state")
		}
		dir = filepath.Join(state, "sandseam", "checkpoints")
	}
	dir, err := filepath.Abs(dir)
	s := &Store{dir: dir}
	s.objects = &objects.Dir{Path: s.path(packsDir), Temp: s.path(tempDir)}
	if err == nil {
		err = s.prepare()
	}
	if err != nil {
		return nil, fmt.Errorf("open the checkpoint store: %w", err)
	}
	return s, nil
}

func (s *Store) path(parts ...string) string { return filepath.Join(s.dir, filepath.Join(parts...)) }

func (s *Store) prepare() error {
	found, err := os.ReadFile(s.path(formatFile))
	isNew := errors.Is(err, fs.ErrNotExist)
	switch {
	case isNew:
		// Collecting deletes what it does not know, so the directory has to be ours alone.
		// Packs come first, and tell a store that another program is making just now.
		files, _ := os.ReadDir(s.dir)
		if _, err := os.Stat(s.path(packsDir)); err != nil && len(files) > 0 {
			return driver.Errorf(fs.ErrExist, "%s has other files, such as %q: name an empty directory", s.dir, files[0].Name())
		}
	case err != nil:
		return err
	case string(found) != format:
		return driver.Errorf(fs.ErrInvalid, "%s has the format %.40q, and this version reads %q: upgrade sandseam", s.dir, strings.TrimSpace(string(found)), strings.TrimSpace(format))
	}
	// A copy of a store may lack the empty ones.
	for _, dir := range []string{packsDir, recordsDir, baselinesDir, stampsDir, tempDir} {
		if err := os.MkdirAll(s.path(dir), 0o700); err != nil {
			return err
		}
	}
	if !isNew {
		return nil
	}
	lock, err := s.lock(context.Background(), s.path(lockFile), (*flock.Flock).TryRLockContext)
	if err != nil {
		return err
	}
	defer lock.Close()
	return cmp.Or(os.WriteFile(s.path(collectedFile), nil, 0o600), s.publish(s.path(formatFile), []byte(format)))
}

func (s *Store) publish(name string, data []byte) error {
	f, err := os.CreateTemp(s.path(tempDir), "file-")
	if err != nil {
		return err
	}
	return objects.Publish(f, data, name)
}

func (s *Store) lock(ctx context.Context, name string, how func(*flock.Flock, context.Context, time.Duration) (bool, error)) (*flock.Flock, error) {
	lock := flock.New(name)
	if _, err := how(lock, ctx, 10*time.Millisecond); err != nil {
		return nil, fmt.Errorf("wait for %s: %w", name, err)
	}
	return lock, nil
}

// A session is one goroutine's use of the store. Nothing is collected while it lasts.
type session struct {
	*Store
	set  *objects.Set
	held *flock.Flock
}

func (s *Store) begin(ctx context.Context) (*session, error) {
	lock, err := s.lock(ctx, s.path(lockFile), (*flock.Flock).TryRLockContext)
	if err != nil {
		return nil, err
	}
	return s.holding(lock)
}

func (s *Store) holding(lock *flock.Flock) (*session, error) {
	set, err := s.objects.Open()
	if err != nil {
		lock.Close()
		return nil, err
	}
	return &session{s, set, lock}, nil
}

func (s *session) end() {
	s.set.Close()
	s.held.Close()
}

// alone runs fn while no other has key: a sandbox's instance, a checkpoint's ID or a project.
func (s *session) alone(ctx context.Context, key string, fn func() error) error {
	lock, err := s.lock(ctx, s.path(tempDir, key+".lock"), (*flock.Flock).TryLockContext)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := s.refresh(); err != nil {
		return err
	}
	return fn()
}

// refresh brings the packs that others have added into view.
func (s *session) refresh() error {
	set, err := s.objects.Open()
	if err == nil {
		s.set.Close()
		s.set = set
	}
	return err
}

// with runs fn in a session that has key, and says in its error what was being done.
func (s *Store) with(ctx context.Context, doing, key string, fn func(*session) error) error {
	session, err := s.begin(ctx)
	if err == nil {
		defer session.end()
		err = session.alone(ctx, key, func() error { return fn(session) })
	}
	return wrap(doing, err)
}

func wrap(doing string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", doing, err)
}

// instance tells a sandbox from others that have had its name, on any backend.
func instance(info sandbox.Info) string {
	return digest(fmt.Sprint(info.Name, " ", info.Created.UnixNano()))
}

func digest(text string) string { return fmt.Sprintf("%.12x", sha256.Sum256([]byte(text))) }
