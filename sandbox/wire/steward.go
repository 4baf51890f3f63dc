package wire

import (
	"context"
	"errors"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// A Steward is a [Service]'s Guest that can pause and measure its sandbox from
// inside, for a backend that cannot from outside. A [Client] passes these calls on.
type Steward interface {
	// Freeze stops the commands' processes, or lets them go on.
	Freeze(ctx context.Context, paused bool) error
	// Usage adds up the processes, and includes the Room.
	Usage(ctx context.Context) (driver.Stats, error)
	Room(ctx context.Context) (driver.Room, error)
}

var errPaused = driver.Errorf(driver.ErrUnavailable, "the sandbox is paused: resume it first")

// Freeze implements [Steward]. Until it is undone, the guest refuses every client's other calls.
func (c *Client) Freeze(ctx context.Context, paused bool) error {
	_, err := unary[none](ctx, c, opFreeze, &paused)
	return err
}

// Usage implements [Steward].
func (c *Client) Usage(ctx context.Context) (driver.Stats, error) {
	return unary[driver.Stats](ctx, c, opUsage, &none{})
}

// Room implements [Steward].
func (c *Client) Room(ctx context.Context) (driver.Room, error) {
	return unary[driver.Room](ctx, c, opRoom, &none{})
}

// steward answers a call if it is a steward's, or comes while the sandbox is frozen.
func (s *session) steward(c served, op byte) (answered bool) {
	g, ok := s.Guest.(interface {
		Steward
		Paused() bool
	})
	switch ours := op == opFreeze || op == opUsage || op == opRoom; {
	case ours && !ok, op == opFreeze && s.relayed: // its daemon decides that
		refuse(c.stream, driver.Errorf(errors.ErrUnsupported, "this sandbox is paused and measured from outside"))
	case op == opFreeze:
		perform(c, g.Freeze)
	case op == opUsage:
		answer(c, func(ctx context.Context, _ none) (driver.Stats, error) { return g.Usage(ctx) })
	case op == opRoom:
		answer(c, func(ctx context.Context, _ none) (driver.Room, error) { return g.Room(ctx) })
	case ok && g.Paused():
		refuse(c.stream, errPaused)
	default:
		return false
	}
	return true
}
