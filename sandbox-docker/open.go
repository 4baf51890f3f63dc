package docker

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/spawn"
	"github.com/sandseam/sandseam/sandbox/wire"
)

var errNotOurs = errors.New("sandseam did not make it")

func (p *provider) errNoSandbox(name string) error {
	return driver.Errorf(fs.ErrNotExist, "there is no sandbox %q on the engine at %s", name, p.engine)
}

// recognise makes a box of a container. Labels alone prove nothing: a container
// inherits those of an image that was committed from a sandbox.
func (p *provider) recognise(id, name string, labels map[string]string, status container.ContainerState) (*box, error) {
	name, named := strings.CutPrefix(strings.TrimPrefix(name, "/"), prefix)
	if !named || labels[labelRole] != roleSandbox {
		return nil, errNotOurs
	}
	if labels[labelFormat] != format {
		return nil, unsupported("the container of %q has format %q and this release reads %s: upgrade sandseam", name, labels[labelFormat], format)
	}
	r, err := spawn.DecodeRecord(name, labels[labelRecord])
	if err != nil {
		return nil, err
	} else if r.Name != name {
		return nil, errNotOurs
	}
	b := &box{provider: p, Record: r, container: id, guest: labels[labelGuest]}
	b.state, b.started = stateOf(status)
	return b, nil
}

func (p *provider) find(ctx context.Context, name string) (*box, error) {
	if err := p.ready(ctx); err != nil {
		return nil, err
	}
	c, err := p.inspect(ctx, prefix+name)
	var b *box
	if err == nil {
		b, err = p.recognise(c.ID, c.Name, c.Config.Labels, c.State.Status)
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, errNotOurs) || err == nil && b.Name != name {
		return nil, p.errNoSandbox(name)
	} else if err != nil {
		return nil, err
	}
	b.host, b.imageID = c.HostConfig, c.Image
	// Another user's sandbox, or one with no such mount, is reached through the relay.
	if dir := p.links.of(b.ID); slices.ContainsFunc(c.Mounts, func(m container.MountPoint) bool { return m.Source == dir && m.Destination == linkMount }) {
		b.linkDir = dir
	}
	return b, nil
}

// Open implements [driver.Provider]. It resumes a sandbox that is paused.
func (p *provider) Open(ctx context.Context, name string, secrets []driver.Mount) (driver.Sandbox, error) {
	return patiently(ctx, func() (driver.Sandbox, error) {
		const attempts = 4
		outdated := false
		for attempt := 1; ; attempt++ {
			b, err := p.find(ctx, name)
			if err != nil {
				return nil, err
			}
			if b.Expired() || !b.Keep && b.state == driver.StateStopped {
				return nil, driver.Errorf(fs.ErrNotExist, "the sandbox %q has ended", name)
			}
			sb, err := b.open(ctx, secrets, outdated)
			switch {
			case err == nil:
				return sb, nil
			case attempt == attempts || ctx.Err() != nil:
				return nil, err
			case b.Keep && (errors.Is(err, wire.ErrVersion) || lacksGuest(err)):
				outdated = true
			case !errors.Is(err, driver.ErrUnavailable) && !errors.Is(err, fs.ErrNotExist):
				return nil, err
			}
			// Its guest may have ended just as we came.
		}
	}, func(sb driver.Sandbox) { sb.Close() })
}

// open replaces an outdated guest, which ends its processes and keeps the files.
func (b *box) open(ctx context.Context, secrets []driver.Mount, outdated bool) (driver.Sandbox, error) {
	if outdated && b.state != driver.StateStopped {
		if _, err := b.api.ContainerStop(ctx, b.container, client.ContainerStopOptions{}); err != nil {
			return nil, b.explain("stop the guest of another release", err)
		}
		b.state = driver.StateStopped
	}
	var err error
	switch b.state {
	case driver.StatePaused:
		err = b.freeze(ctx, false)
	case driver.StateStopped:
		err = b.restart(ctx, secrets, outdated)
	}
	if err != nil {
		return nil, err
	}
	conn, err := b.join(ctx, b.linkDir, startWait)
	if err != nil {
		return nil, err
	}
	sb, err := b.greet(ctx, conn, secrets, false)
	if err != nil {
		return nil, err
	}
	return sb, nil
}

func (b *box) restart(ctx context.Context, secrets []driver.Mount, outdated bool) error {
	setup, err := b.Setup(secrets, driver.Capabilities{})
	if err != nil {
		return err
	}
	arch, build, _ := strings.Cut(b.guest, "/")
	g, err := newGuest(b.Record, arch, &image{id: b.imageID})
	if err != nil {
		return err
	}
	if outdated || build != g.FileName() {
		if err := b.fill(ctx, g); err != nil {
			return err
		}
	}
	if b.linkDir != "" {
		b.links.make(b.ID) // the container cannot start without it
	}
	return b.withSecrets(ctx, b.Record, g, setup.Info.Mounts, func(string) error {
		err := b.start(ctx, b.container)
		if err != nil {
			// Podman fails the later of two programs that start it.
			if state, _ := b.stateNow(ctx, b.container); state == driver.StateRunning {
				return nil
			}
		}
		return err
	})
}

// Destroy implements [driver.Provider].
func (p *provider) Destroy(ctx context.Context, name string) error {
	b, err := p.find(ctx, name)
	if err != nil {
		return err
	}
	return b.remove(ctx)
}

func labelled() client.Filters { return client.Filters{}.Add("label", labelRole) }

func (p *provider) containers(ctx context.Context) ([]container.Summary, error) {
	if err := p.ready(ctx); err != nil {
		return nil, err
	}
	var res client.ContainerListResult
	var err error
	// Podman's listing fails when a container is removed meanwhile.
	waitErr := poll(ctx, func() (bool, error) {
		res, err = p.api.ContainerList(ctx, client.ContainerListOptions{All: true, Filters: labelled()})
		return !p.podman.Load() || !isGone(err), nil
	})
	if waitErr != nil {
		return nil, waitErr
	}
	return slices.DeleteFunc(res.Items, func(c container.Summary) bool { return len(c.Names) == 0 }), p.explain("list containers", err)
}

// List implements [driver.Provider].
func (p *provider) List(ctx context.Context) (list []driver.Info, err error) {
	all, err := p.containers(ctx)
	for _, c := range all {
		// Prune reports those that cannot be read.
		if b, err := p.recognise(c.ID, c.Names[0], c.Labels, c.State); err == nil {
			list = append(list, b.Info(b.state))
		}
	}
	return list, err
}
