//go:build linux

package keeper

import (
	"os"

	"golang.org/x/sys/unix"
)

// pausedFile is in a sandbox's directory while its guest has the commands frozen.
const pausedFile = "paused"

func (e *entry) paused() bool { return unix.Access(e.short(pausedFile), unix.F_OK) == nil }

func (s *store) notePause(name, id string, paused bool) error {
	e, err := s.find(name, id)
	if err != nil {
		return err
	}
	defer e.close()
	if paused {
		return os.WriteFile(e.short(pausedFile), nil, 0o600)
	}
	return os.RemoveAll(e.short(pausedFile))
}
