package server

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

// DirStore returns a [Store] in a directory, which it makes on the first write.
// Processes on one machine can share it.
func DirStore(dir string) Store { return dirStore(dir) }

type dirStore string

func (d dirStore) Get(_ context.Context, kind, key string) ([]byte, error) {
	value, err := os.ReadFile(filepath.Join(string(d), kind, key))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return value, err
}

func (d dirStore) List(ctx context.Context, kind string) (map[string][]byte, error) {
	entries, err := os.ReadDir(filepath.Join(string(d), kind))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	values := map[string][]byte{}
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), ".") {
			continue
		}
		if value, err := d.Get(ctx, kind, e.Name()); err != nil {
			return nil, err
		} else if value != nil {
			values[e.Name()] = value
		}
	}
	return values, nil
}

func (d dirStore) Swap(ctx context.Context, kind, key string, old, next []byte) error {
	dir := filepath.Join(string(d), kind)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	// Sixteen locks for a kind, each with a file in which to draft a value.
	lock, draft := flock.New(filepath.Join(dir, ".lock"+key[:1])), filepath.Join(dir, ".draft"+key[:1])
	if _, err := lock.TryLockContext(ctx, time.Millisecond); err != nil {
		return err
	}
	defer lock.Close()
	switch value, err := d.Get(ctx, kind, key); {
	case err != nil:
		return err
	case !bytes.Equal(value, old):
		return errChanged
	case next == nil && value == nil:
		return nil
	case next == nil:
		return os.Remove(filepath.Join(dir, key))
	}
	f, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(next)
	if err := cmp.Or(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(draft, filepath.Join(dir, key))
}
