package docker

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/client"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/spawn"
)

// A visitor makes sandboxes inside a container that the user started. Each is a
// guest of its own, which ends its commands and deletes itself when it goes.
type visitor struct{ *provider }

// Create implements [driver.Provider].
func (v visitor) Create(ctx context.Context, spec driver.Spec) (driver.Sandbox, error) {
	name := v.opts.Container
	if spec.Image != "" || spec.Platform != "" || spec.Keep || len(spec.Mounts) > 0 || spec.Limits != (driver.Limits{}) {
		return nil, unsupported("the container %q exists already, so Image, Platform, Keep, Mounts and Limits cannot apply: set them when you start it", name)
	}
	if err := cmp.Or(checkIsolation(spec.Isolation), v.ready(ctx)); err != nil {
		return nil, err
	}
	c, err := v.inspect(ctx, name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, driver.Errorf(fs.ErrNotExist, "there is no container %q on the engine at %s: `docker ps` lists them", name, v.engine)
	case err != nil:
		return nil, err
	case c.State.Status != container.StateRunning:
		return nil, driver.Errorf(driver.ErrUnavailable, "the container %q is %s: start or unpause it first", name, c.State.Status)
	case c.HostConfig.ReadonlyRootfs:
		return nil, unsupported("the container %q has a read-only root, where the guest cannot be put: let sandseam make the container, with ?root=ro", name)
	}
	network := driver.NetworkOpen
	if c.HostConfig.NetworkMode.IsNone() {
		network = driver.NetworkNone
	}
	if spec.Network != "" && spec.Network != network {
		return nil, unsupported("the network of the container %q is %s, not %s: start it with the network that you want", name, network, spec.Network)
	}
	spec.Network, spec.Image, spec.Workspace = network, c.Config.Image, cmp.Or(spec.Workspace, c.Config.WorkingDir, "/")
	r := spawn.NewRecord(spec)
	if r.User == "" {
		r.User, r.Home = c.Config.User, homeIn(c.Config.Env)
	}
	b := &box{provider: v.provider, Record: r, container: c.ID, program: "/.sandseam-" + r.ID, imageID: c.Image}
	return patiently(ctx, func() (driver.Sandbox, error) { return b.visit(ctx, c) }, func(sb driver.Sandbox) { sb.Close() })
}

func (b *box) visit(ctx context.Context, c container.InspectResponse) (driver.Sandbox, error) {
	setup, err := b.Setup(nil, driver.Capabilities{Pause: true, Stats: true, WritableRoot: true, Gaps: gapsOf(c)})
	if err != nil {
		return nil, err
	}
	setup.Info.Created = time.Time{} // which tells the guest to leave the container's files alone
	program, err := b.visitingGuest(ctx)
	if err != nil {
		return nil, err
	}
	// Once the program is there it must run, since only it can delete itself.
	whole, cancel := spawn.Cleanup(ctx)
	defer cancel()
	if err := b.send(whole, b.container, "/", b.program[1:], program, ""); err != nil {
		return nil, err
	}
	r, err := b.exec(whole, b.container, []string{b.program, "init", "-once", "-stdio", "-link=", b.ID})
	if err != nil {
		return nil, err
	}
	leave := func(ctx context.Context) error {
		return poll(ctx, func() (bool, error) {
			res, err := b.api.ExecInspect(ctx, r.execID, client.ExecInspectOptions{})
			if isGone(err) {
				return true, nil
			} else if err != nil || !res.Running {
				return true, b.explain("wait for the guest to end", err)
			}
			state, err := b.stateNow(ctx, b.container)
			return state != driver.StateRunning, err
		})
	}
	conn, err := b.awaitGuest(whole, r, nil)
	var sb *spawn.Sandbox
	if err == nil {
		sb, err = b.connect(whole, conn, setup, true)
	}
	if err != nil {
		_ = leave(whole) // the first error says more
		return nil, err
	}
	sb.Remove = leave
	return sb, nil
}

func (b *box) visitingGuest(ctx context.Context) ([]byte, error) {
	img, err := b.inspectImage(ctx, b.imageID, nil)
	if err != nil {
		return nil, err
	}
	arch, err := b.cpu(ctx, cmp.Or(img, &image{}))
	if err != nil {
		return nil, err
	}
	binary, err := spawn.Guest(arch)
	if err != nil {
		return nil, err
	}
	return binary.Bytes()
}

// gapsOf tells what the user has opened to a container.
func gapsOf(c container.InspectResponse) (gaps []driver.Gap) {
	host := c.HostConfig
	bound := slices.ContainsFunc(c.Mounts, func(m container.MountPoint) bool { return m.Type == mount.TypeBind })
	for gap, open := range map[driver.Gap]bool{
		driver.GapFiles:       host.Privileged || bound,
		driver.GapSockets:     host.Privileged || bound || host.NetworkMode.IsHost(),
		driver.GapProcessList: host.PidMode.IsHost(),
		driver.GapSignals:     host.PidMode.IsHost(),
		driver.GapKernel:      host.Privileged || len(host.CapAdd) > 0,
		driver.GapProcessCap:  !capped(host),
	} {
		if open {
			gaps = append(gaps, gap)
		}
	}
	slices.Sort(gaps)
	return gaps
}

// Open implements [driver.Provider]. A visit leaves no record to open.
func (v visitor) Open(_ context.Context, name string, _ []driver.Mount) (driver.Sandbox, error) {
	return nil, driver.Errorf(fs.ErrNotExist, "there is no sandbox %q: with ?container=, each one is temporary and has one client", name)
}

// Destroy implements [driver.Provider].
func (v visitor) Destroy(ctx context.Context, name string) error {
	_, err := v.Open(ctx, name, nil)
	return err
}

// List implements [driver.Provider].
func (v visitor) List(ctx context.Context) ([]driver.Info, error) { return nil, v.ready(ctx) }

// Prune implements [driver.Provider].
func (v visitor) Prune(ctx context.Context, _ int) (driver.PruneReport, error) {
	return driver.PruneReport{}, v.ready(ctx)
}
