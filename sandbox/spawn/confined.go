package spawn

import (
	"context"
	"errors"
	"io/fs"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire"
)

// A confined is a [Machine]'s sandbox. Its own guest pauses and measures it, and
// stays awake meanwhile, so it still ends with its owner or its TTL.
type confined struct {
	*Sandbox
	machine *Machine
	id      string
}

// Pause makes the note first and Resume takes it back last, so that whoever
// opens a frozen sandbox is told.
func (c *confined) Pause(ctx context.Context) error {
	if err := c.note(ctx, wire.KeeperPaused); err != nil {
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

func (c *confined) Resume(ctx context.Context) error {
	if err := c.Client.Freeze(ctx, false); err != nil {
		return err
	}
	return c.note(ctx, wire.KeeperResumed)
}

func (c *confined) note(ctx context.Context, op wire.KeeperOp) error {
	_, err := c.machine.askOnce(ctx, wire.KeeperRequest{Op: op, Spec: driver.Spec{Name: c.Info().Name}, ID: c.id})
	if errors.Is(err, fs.ErrNotExist) {
		return driver.Errorf(driver.ErrUnavailable, "the sandbox has ended")
	}
	return err
}

func (c *confined) Stats(ctx context.Context) (driver.Stats, error) { return c.Usage(ctx) }
