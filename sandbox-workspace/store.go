package workspace

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/sandseam/sandseam/sandbox-workspace/internal/state"
)

// A store is this package's part of the state directory.
type store struct{ stateDir string }

func (s store) path(name string) (string, error) {
	dir, err := state.Dir(s.stateDir)
	return filepath.Join(dir, "workspaces", filepath.FromSlash(name)), err
}

func (s store) read(name string, v any) error {
	file, err := s.path(name + ".json")
	if err != nil {
		return err
	}
	return state.Read(file, v)
}

func (s store) write(name string, v any) error {
	file, err := s.path(name + ".json")
	if err != nil {
		return err
	}
	return state.Write(file, v)
}

// lock waits for other goroutines and processes. The system lifts the lock of one that dies.
func (s store) lock(ctx context.Context, name string) (unlock func(), err error) {
	file, err := s.path("locks/" + digest(name))
	if err = cmp.Or(err, state.MakeParent(file)); err != nil {
		return nil, err
	}
	lock := flock.New(file)
	if _, err := lock.TryLockContext(ctx, 10*time.Millisecond); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return func() { _ = lock.Close() }, nil
}

// A record is what this machine knows of a kept sandbox that it made. It is
// written first, so a sandbox is proven half-made by a record that is not Ready
// and whose lock is free.
type record struct {
	Ready bool `json:"ready"`
	// Secrets are here and not in a label, where a server could ask for any file.
	Secrets []Secret  `json:"secrets,omitempty"`
	Scope   string    `json:"scope,omitempty"`
	Persist []Persist `json:"persist,omitempty"`
}

func recordName(label string) string { return "records/" + digest(label) }

func (d Definition) record(ready bool) record {
	r := record{Ready: ready, Scope: d.scope(), Persist: d.Agent.Persist}
	for _, s := range d.Secrets {
		if s.Value == nil {
			s.File = absolute(s.File)
			r.Secrets = append(r.Secrets, s)
		}
	}
	return r
}
