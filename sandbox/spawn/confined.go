package spawn

import (
	"context"
	"errors"
	"io/fs"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire"
)

// A Stewarded sandbox is paused and measured by its own guest, which stays awake
// meanwhile, so it still ends with its owner or its TTL.
type Stewarded struct {
	*Sandbox
	// Note records for listings whether it is paused. It fails with
	// [fs.ErrNotExist] if the sandbox is gone.
	Note func(ctx context.Context, paused bool) error
}

// Pause makes the note first and Resume takes it back last, so that whoever
// opens a frozen sandbox is told.
func (c *Stewarded) Pause(ctx context.Context) error {
	if err := c.note(ctx, true); err != nil {
		return err
	}
	err := c.Client.Freeze(ctx, true)
	if err != nil {
		ctx, cancel := Cleanup(ctx)
		defer cancel()
		_ = c.Resume(ctx) // the first error says why
	}
	return err
}

// Resume implements [driver.Lifetime].
func (c *Stewarded) Resume(ctx context.Context) error {
	if err := c.Client.Freeze(ctx, false); err != nil {
		return err
	}
	return c.note(ctx, false)
}

func (c *Stewarded) note(ctx context.Context, paused bool) error {
	err := c.Note(ctx, paused)
	if errors.Is(err, fs.ErrNotExist) {
		return driver.Errorf(driver.ErrUnavailable, "the sandbox has ended")
	}
	return err
}

// Stats implements [driver.Lifetime].
func (c *Stewarded) Stats(ctx context.Context) (driver.Stats, error) { return c.Usage(ctx) }

func (m *Machine) steward(id string, sb *Sandbox) *Stewarded {
	return &Stewarded{sb, func(ctx context.Context, paused bool) error {
		op := wire.KeeperResumed
		if paused {
			op = wire.KeeperPaused
		}
		_, err := m.askOnce(ctx, wire.KeeperRequest{Op: op, Spec: driver.Spec{Name: sb.Info().Name}, ID: id})
		return err
	}}
}
