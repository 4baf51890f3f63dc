package spawn

import (
	"context"
	"crypto/rand"
	"io"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire"
)

// DefaultGrace suits a backend that is reached over a network.
const DefaultGrace = 30 * time.Second

// NoGuest is the exit status of [ConnectArgs] when no guest is running.
const NoGuest = 5

// NewID returns what tells one sandbox from every other, whatever their names.
func NewID() string { return rand.Text() }

// InitArgs returns the arguments that make the guest program serve the sandbox
// with that ID, as the first process of a container. With stdio, its first
// client is on its standard input and output.
func InitArgs(id string, stdio bool) []string {
	if stdio {
		return []string{"init", "-stdio", id}
	}
	return []string{"init", id}
}

// ConnectArgs returns the arguments that make the guest program, run inside a
// container as the same user as the guest, hand its standard input and output to
// the guest of the sandbox with that ID. It waits that long for one that is
// starting. With start, it starts the guest if there is none.
func ConnectArgs(id string, start bool, wait time.Duration) []string {
	args := []string{"connect", "-wait", wait.String()}
	if start {
		args = append(args, "-start")
	}
	return append(args, id)
}

// Options says how a client and a guest go together.
type Options struct {
	// Setup is used by a guest that has had none yet.
	Setup *wire.Setup
	// Owner makes a temporary sandbox end with this client.
	Owner bool
	// Redial replaces a connection that was lost, within Grace. It must not
	// start a guest, and fails with [fs.ErrNotExist] when the guest is gone.
	// Without both, the client's session ends with its connection.
	Redial wire.Dialer
	Grace  time.Duration
}

// Connect greets the guest on conn, which it closes when done with it.
func Connect(ctx context.Context, conn io.ReadWriteCloser, opts Options) (*wire.Client, error) {
	return wire.Connect(ctx, conn, wire.Hello{Token: rand.Text(), Grace: opts.Grace, Owner: opts.Owner, Setup: opts.Setup}, opts.Redial)
}

// A Sandbox makes a [driver.Sandbox] of a client and of what its backend can do
// from outside.
type Sandbox struct {
	*wire.Client
	// Temporary makes Close call Remove.
	Temporary bool
	// Remove destroys the sandbox, and succeeds if it is gone already.
	Remove func(ctx context.Context) error
	// Freeze, if set, pauses or resumes it.
	Freeze func(ctx context.Context, paused bool) error
	// Measure, if set, answers Stats.
	Measure func(ctx context.Context) (driver.Stats, error)
}

var _ driver.Sandbox = (*Sandbox)(nil)

// roomWait bounds the guest's part in Stats.
const roomWait = 5 * time.Second

// closeWait bounds the clean-up of Close, which has no context.
const closeWait = 2 * time.Minute

// Cleanup returns a context for undoing work whose own context may have ended.
func Cleanup(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), closeWait)
}

// Pause implements [driver.Lifetime].
func (s *Sandbox) Pause(ctx context.Context) error { return s.setPaused(ctx, true) }

// Resume implements [driver.Lifetime].
func (s *Sandbox) Resume(ctx context.Context) error { return s.setPaused(ctx, false) }

func (s *Sandbox) setPaused(ctx context.Context, paused bool) error {
	if s.Freeze == nil {
		return driver.Unsupported{}.Pause(ctx)
	}
	err := s.Freeze(ctx, paused)
	if err == nil {
		s.SetPaused(paused)
	}
	return err
}

// Stats implements [driver.Lifetime].
func (s *Sandbox) Stats(ctx context.Context) (driver.Stats, error) {
	if s.Measure == nil {
		return driver.Unsupported{}.Stats(ctx)
	}
	stats, err := s.Measure(ctx)
	if err != nil {
		return stats, err
	}
	// A guest that is frozen does not answer, and the rest is still worth having.
	ctx, cancel := context.WithTimeout(ctx, roomWait)
	defer cancel()
	stats.Room, _ = s.Room(ctx)
	return stats, nil
}

// Destroy implements [driver.Lifetime].
func (s *Sandbox) Destroy(ctx context.Context) error {
	s.Client.Close()
	return s.Remove(ctx)
}

// Close implements [driver.Lifetime].
func (s *Sandbox) Close() error {
	if !s.Temporary {
		return s.Client.Close()
	}
	ctx, cancel := Cleanup(context.Background())
	defer cancel()
	return s.Destroy(ctx)
}
