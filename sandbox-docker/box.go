package docker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/spawn"
	"github.com/sandseam/sandseam/sandbox/wire"
)

// startWait is how long a guest may take to listen, once its container runs.
const startWait = 30 * time.Second

// A box is one sandbox's container.
type box struct {
	*provider
	*spawn.Record
	container string
	// program is the guest's path, if it is not guestProgram.
	program string
	linkDir string
	// owned is the lock that [links.abandoned] looks for.
	owned *os.File
	host  *container.HostConfig

	// These are as the engine last told them.
	state   driver.State
	started bool
	guest   string
	imageID string
}

// inspect fails with [fs.ErrNotExist] for a container that is gone.
func (e *engine) inspect(ctx context.Context, id string) (container.InspectResponse, error) {
	res, err := e.api.ContainerInspect(ctx, id, client.ContainerInspectOptions{})
	c := res.Container
	switch {
	case isGone(err):
		return c, driver.Errorf(fs.ErrNotExist, "the container is gone")
	case err == nil && (c.State == nil || c.Config == nil || c.HostConfig == nil):
		err = errors.New("the engine's answer is incomplete")
	}
	return c, e.explain("inspect the container", err)
}

// isGone also knows the 500s that Podman answers while it removes a container.
func isGone(err error) bool {
	return cerrdefs.IsNotFound(err) || err != nil && (strings.Contains(err.Error(), "no such container") || strings.Contains(err.Error(), "already been removed"))
}

func stateOf(status container.ContainerState) (state driver.State, started bool) {
	switch status {
	case container.StateRunning:
		return driver.StateRunning, true
	case container.StatePaused:
		return driver.StatePaused, true
	}
	return driver.StateStopped, !slices.Contains([]container.ContainerState{container.StateCreated, "configured", "initialized"}, status)
}

func (e *engine) stateNow(ctx context.Context, id string) (driver.State, error) {
	c, err := e.inspect(ctx, id)
	if err != nil {
		return "", err
	}
	state, _ := stateOf(c.State.Status)
	return state, nil
}

// join makes a new stream to the guest of a running container.
func (b *box) join(ctx context.Context, linkDir string, wait time.Duration) (stream, error) {
	o := newOffer(linkDir)
	defer o.close()
	args := slices.Insert(spawn.ConnectArgs(b.ID, false, wait), 1, o.flag())
	r, err := b.exec(ctx, b.container, slices.Insert(args, 0, cmp.Or(b.program, guestProgram)))
	if err != nil {
		return stream{}, err
	}
	return b.awaitGuest(ctx, r, o)
}

func (b *box) greet(ctx context.Context, conn stream, secrets []driver.Mount, owner bool) (*spawn.Sandbox, error) {
	can := capabilities(b.host)
	if b.takesHostMounts() {
		can.MountKinds = slices.Insert(can.MountKinds, 0, driver.MountHost)
	}
	setup, err := b.Setup(secrets, can)
	if err != nil {
		conn.Close()
		return nil, err
	}
	if !b.Keep && !owner {
		setup = nil // its record lacks the environment
	}
	sb, err := b.connect(ctx, conn, setup, owner)
	if err == nil {
		sb.Remove = b.remove
	}
	return sb, err
}

func (b *box) connect(ctx context.Context, conn stream, setup *wire.Setup, owner bool) (*spawn.Sandbox, error) {
	opts := spawn.Options{Setup: setup, Owner: owner}
	redial := &redialer{box: b}
	// A socket of our own cannot be cut, so its end is the end of the client.
	if conn.answer != linkTaken {
		opts.Grace, opts.Redial = b.opts.Grace, redial.dial
	}
	guest, err := spawn.Connect(ctx, conn.ReadWriteCloser, opts)
	if err != nil {
		return nil, err
	}
	redial.client.Store(guest)
	return &spawn.Sandbox{Client: guest, Temporary: owner, Freeze: b.freeze, Measure: b.measure}, nil
}

type redialer struct {
	*box
	client atomic.Pointer[wire.Client]
	// frozen is set while another program has the sandbox paused.
	frozen atomic.Bool
}

func (r *redialer) dial(ctx context.Context) (io.ReadWriteCloser, error) {
	conn, err := r.join(ctx, "", 0)
	state := driver.StateRunning
	if err != nil {
		var stateErr error
		if state, stateErr = r.stateNow(ctx, r.container); errors.Is(stateErr, fs.ErrNotExist) || state == driver.StateStopped {
			return nil, driver.Errorf(fs.ErrNotExist, "the container has stopped")
		}
	}
	// Silence from a paused sandbox must not use up the grace period.
	if paused, c := state == driver.StatePaused, r.client.Load(); c != nil && r.frozen.Swap(paused) != paused {
		c.SetPaused(paused)
	}
	return conn.ReadWriteCloser, err
}

func (b *box) freeze(ctx context.Context, paused bool) (err error) {
	want, doing := driver.StateRunning, "resume the container"
	if paused {
		want, doing = driver.StatePaused, "pause the container"
		for range 10 {
			if _, err = b.api.ContainerPause(ctx, b.container, client.ContainerPauseOptions{}); !gaveUpFreezing(err) {
				break
			}
		}
	} else {
		_, err = b.api.ContainerUnpause(ctx, b.container, client.ContainerUnpauseOptions{})
	}
	if err == nil {
		return nil
	}
	switch state, stateErr := b.stateNow(ctx, b.container); {
	case state == want:
		return nil
	case state == driver.StateStopped || errors.Is(stateErr, fs.ErrNotExist):
		return b.explainAs(driver.ErrUnavailable, doing, err)
	}
	return b.explain(doing, err)
}

// gaveUpFreezing reports that runc thawed what it had frozen, as it does too soon on a
// busy machine with cgroup v1. Podman passes on only the command that failed.
func gaveUpFreezing(err error) bool {
	return err != nil && (strings.Contains(err.Error(), "unable to freeze") || strings.Contains(err.Error(), "runc pause "))
}

func (b *box) measure(ctx context.Context) (driver.Stats, error) {
	var use container.StatsResponse
	res, err := b.api.ContainerStats(ctx, b.container, client.ContainerStatsOptions{})
	if err == nil {
		defer res.Body.Close()
		err = json.NewDecoder(res.Body).Decode(&use)
	}
	if err == nil && use.Read.IsZero() {
		err = errors.New("it has stopped")
	}
	// As in `docker stats`, cache that the kernel can drop does not count.
	cache := cmp.Or(use.MemoryStats.Stats["total_inactive_file"], use.MemoryStats.Stats["inactive_file"])
	return driver.Stats{
		CPU: time.Duration(use.CPUStats.CPUUsage.TotalUsage), Memory: int64(use.MemoryStats.Usage - min(cache, use.MemoryStats.Usage)),
		Cache: int64(cache), Processes: int(use.PidsStats.Current),
	}, b.explainAs(driver.ErrUnavailable, "measure the container", err)
}

// isOver reports whether the sandbox has outlived its TTL or its owner.
func (b *box) isOver() bool {
	return b.Expired() || !b.Keep && b.state != driver.StateRunning && (b.started && b.state == driver.StateStopped || b.links.abandoned(b.ID))
}

// remove deletes all that is the sandbox's own, and succeeds if it is gone already.
func (b *box) remove(ctx context.Context) error {
	defer b.owned.Close()
	if b.container != "" {
		if err := b.removeContainer(ctx, b.container); err != nil {
			return err
		}
	}
	err := b.links.remove(b.ID)
	if b.Keep {
		err = cmp.Or(err, b.removeVolume(ctx, ownVolume(roleGuest, b.ID)))
	}
	if slices.ContainsFunc(b.Mounts, isKind(driver.MountSecret)) {
		err = cmp.Or(err, b.removeVolume(ctx, ownVolume(roleSecrets, b.ID)))
	}
	return err
}

// removeContainer returns once the name is free, also when the engine is
// removing the container by itself.
func (e *engine) removeContainer(ctx context.Context, id string) error {
	const patience = 20
	failures := 0
	return poll(ctx, func() (bool, error) {
		_, err := e.api.ContainerRemove(ctx, id, client.ContainerRemoveOptions{Force: true, RemoveVolumes: true})
		switch {
		case err == nil || isGone(err):
			return true, nil
		case strings.Contains(err.Error(), "already in progress"):
			return false, nil
		case isCut(err) || failures == patience:
			return false, e.explain("remove the container", err)
		}
		failures++
		// Podman cannot kill what is frozen under cgroup v1.
		_, _ = e.api.ContainerUnpause(ctx, id, client.ContainerUnpauseOptions{})
		return false, nil
	})
}

// Close implements [driver.Provider].
func (p *provider) Close() error { return p.api.Close() }
