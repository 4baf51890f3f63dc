package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/client"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/spawn"
)

// undoWait is how long a cancelled call waits for its own clean-up, which then
// goes on in the background.
const undoWait = 10 * time.Second

var errNameTaken = driver.Errorf(fs.ErrExist, "that name is taken: open or destroy the sandbox that has it, or choose another")

type provider struct {
	*engine
	opts  Options
	links links
	// turns and endings spare the engine a storm of starts or of exits.
	turns, endings gate
	locks          locks
}

var _ driver.Provider = (*provider)(nil)

// patiently returns soon after ctx ends, even if the engine has frozen.
func patiently(ctx context.Context, open func() (driver.Sandbox, error), undo func(driver.Sandbox)) (driver.Sandbox, error) {
	type result struct {
		sb  driver.Sandbox
		err error
	}
	results, abandoned := make(chan result), make(chan struct{})
	go func() {
		sb, err := open()
		select {
		case results <- result{sb, err}:
		case <-abandoned:
			if err == nil {
				undo(sb)
			}
		}
	}()
	var late <-chan time.Time
	for ended := ctx.Done(); ; {
		select {
		case r := <-results:
			if r.err != nil {
				return nil, cmp.Or(ctx.Err(), r.err)
			}
			return r.sb, nil
		case <-ended:
			ended, late = nil, time.After(undoWait)
		case <-late:
			close(abandoned)
			return nil, ctx.Err()
		}
	}
}

func checkIsolation(level driver.Isolation) error {
	if level != "" && level != driver.IsolationContainer {
		return unsupported("the docker backend has no isolation %q, only container: for a stronger wall, name a runtime such as runsc or kata with ?runtime=", level)
	}
	return nil
}

// Create implements [driver.Provider].
func (p *provider) Create(ctx context.Context, spec driver.Spec) (driver.Sandbox, error) {
	if err := checkIsolation(spec.Isolation); err != nil {
		return nil, err
	}
	if err := p.ready(ctx); err != nil {
		return nil, err
	}
	if err := p.checkMounts(spawn.NewRecord(spec)); err != nil {
		return nil, err
	}
	img, err := p.image(ctx, spec)
	if err != nil {
		return nil, err
	}
	if spec.User == "" {
		if spec.User, err = p.hostUser(ctx, spec.Mounts); err != nil {
			return nil, err
		}
	}
	if err := p.turns.enter(ctx); err != nil {
		return nil, err
	}
	return patiently(ctx, func() (driver.Sandbox, error) {
		defer p.turns.leave()
		return p.create(ctx, spec, img)
	}, func(sb driver.Sandbox) {
		cleanup, cancel := spawn.Cleanup(ctx)
		defer cancel()
		_ = sb.Destroy(cleanup) // nobody is left to tell
	})
}

// create tries again after each fault that it can mend.
func (p *provider) create(ctx context.Context, spec driver.Spec, img *image) (driver.Sandbox, error) {
	arch, err := p.cpu(ctx, img)
	if err != nil {
		return nil, err
	}
	const attempts = 4
	links := p.links
	for attempt := 1; ; attempt++ {
		r := spawn.NewRecord(spec)
		if r.Image = img.name; r.User == "" || r.User == img.user {
			r.User, r.Home = img.user, img.home
		}
		g, err := newGuest(r, arch, img)
		if err != nil {
			return nil, err
		}
		b := &box{provider: p, Record: r, linkDir: links.make(r.ID)}
		if !r.Keep {
			b.owned = lockDir(b.linkDir)
		}
		sb, err := b.create(ctx, spec, g)
		if err == nil {
			return sb, nil
		}
		switch undoErr := b.undo(ctx, err); {
		case undoErr != nil && b.container != "":
			return nil, fmt.Errorf("%w; and its container is left for prune: %s", err, undoErr.Error())
		case r.Expired() && ctx.Err() == nil:
			return nil, driver.Errorf(driver.ErrUnavailable, "the TTL of %v passed before the sandbox was ready: give it a longer one", spec.TTL)
		case attempt == attempts || ctx.Err() != nil:
			return nil, err
		case errors.Is(err, errNameTaken) && p.clearName(ctx, r.Name):
		case b.linkDir != "" && strings.Contains(err.Error(), b.linkDir):
			if links = ""; p.needsSharedDisk(r) {
				return nil, p.errNoSharedDisk()
			}
		case lacksGuest(err) && !r.Keep:
			if err := p.locks.hold(ctx, g.volume, func() error { return p.fill(ctx, g) }); err != nil {
				return nil, err
			}
		default:
			return nil, err
		}
	}
}

// undo removes what a create has made before it failed with cause.
func (b *box) undo(ctx context.Context, cause error) error {
	ctx, cancel := spawn.Cleanup(ctx)
	defer cancel()
	if b.container == "" && errors.Is(cause, driver.ErrUnavailable) {
		// Only the engine's answer may have been lost.
		if made, err := b.find(ctx, b.Name); err == nil && made.ID == b.ID {
			b.container = made.container
		}
	}
	return b.remove(ctx)
}

func (p *provider) needsSharedDisk(r *spawn.Record) bool {
	return !p.opts.EngineMounts && slices.ContainsFunc(r.Mounts, isKind(driver.MountHost))
}

// clearName removes the sandbox of that name if its life is over.
func (p *provider) clearName(ctx context.Context, name string) bool {
	b, err := p.find(ctx, name)
	return err == nil && b.isOver() && b.remove(ctx) == nil
}

func (b *box) create(ctx context.Context, spec driver.Spec, g *guest) (driver.Sandbox, error) {
	setup, err := b.Setup(spec.Mounts, driver.Capabilities{})
	if err != nil {
		return nil, err
	}
	if b.Keep {
		err = b.fill(ctx, g)
	} else {
		err = b.provide(ctx, g)
	}
	if err != nil {
		return nil, err
	}
	var conn stream
	err = b.withSecrets(ctx, b.Record, g, setup.Info.Mounts, func(secrets string) (err error) {
		conn, err = b.launch(ctx, spec, g, secrets)
		return err
	})
	if err == nil && conn.answer == linkUnseen && b.linkDir != "" && b.needsSharedDisk(b.Record) {
		err = b.errNoSharedDisk()
	}
	if err != nil {
		if conn.ReadWriteCloser != nil {
			conn.Close()
		}
		return nil, err
	}
	sb, err := b.greet(ctx, conn, spec.Mounts, !b.Keep)
	if err != nil {
		return nil, err
	}
	if g.img.arch != g.arch {
		if err = checkEmulation(ctx, sb, g); err != nil {
			sb.Client.Close()
			return nil, err
		}
	}
	return paced{sb, b.endings}, nil
}

// A paced sandbox waits its turn to end, as the guest's exit sets the engine to work.
type paced struct {
	*spawn.Sandbox
	endings gate
}

func (s paced) Close() error {
	ctx, cancel := spawn.Cleanup(context.Background())
	defer cancel()
	if s.Temporary && s.endings.enter(ctx) == nil {
		defer s.endings.leave()
	}
	return s.Sandbox.Close()
}

func (s paced) Destroy(ctx context.Context) error {
	if s.endings.enter(ctx) == nil {
		defer s.endings.leave()
	}
	return s.Sandbox.Destroy(ctx)
}

// launch makes and starts the container.
func (b *box) launch(ctx context.Context, spec driver.Spec, g *guest, secrets string) (conn stream, err error) {
	var o *offer
	if !b.Keep {
		o = newOffer(b.linkDir)
		defer o.close()
	}
	// Its life starts here, not with the filling of volumes.
	if b.Created = time.Now().Round(0); spec.TTL > 0 {
		b.Expires = b.Created.Add(spec.TTL)
	}
	config, host := b.configure(b.Record, spec.Limits, g, o)
	if b.linkDir != "" {
		b.addMount(host, mount.Mount{Type: mount.TypeBind, Source: b.linkDir, Target: linkMount, ReadOnly: true})
	}
	if err := b.addMounts(ctx, host, b.Record, g.img, secrets); err != nil {
		return conn, err
	}
	if b.container, err = b.createContainer(ctx, prefix+b.Name, g.img, config, host); err != nil {
		return conn, err
	}
	made, err := b.inspect(ctx, b.container)
	if err != nil {
		return conn, err
	}
	if b.host = made.HostConfig; b.needsSharedDisk(b.Record) {
		makeMountPoints(b.Mounts)
	}
	if err := checkGranted(host, b.host, spec.Limits); err != nil {
		return conn, err
	}
	if !b.Keep {
		return b.startAttached(ctx, b.container, o)
	}
	if err := b.start(ctx, b.container); err != nil {
		return conn, err
	}
	return b.join(ctx, b.linkDir, startWait)
}

// start is not cut short by ctx, for the same reason as createContainer.
func (e *engine) start(ctx context.Context, id string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	ctx, cancel := spawn.Cleanup(ctx)
	defer cancel()
	_, err := e.api.ContainerStart(ctx, id, client.ContainerStartOptions{})
	return e.explain("start the container", err)
}

func (e *engine) startAttached(ctx context.Context, id string, o *offer) (stream, error) {
	// Podman's attach sets the container up, and so must not be cut short either.
	whole, cancel := spawn.Cleanup(ctx)
	defer cancel()
	r, err := e.attach(whole, id)
	if err != nil {
		return stream{}, err
	}
	if err := e.start(ctx, id); err != nil {
		r.Close()
		return stream{}, err
	}
	return e.awaitGuest(ctx, r, o)
}

// checkEmulation tries the shell, if there is one, of an image for another CPU.
func checkEmulation(ctx context.Context, sb driver.Commands, g *guest) error {
	_, err := sb.Run(ctx, driver.Cmd{Script: "exit 0"})
	if errors.Is(err, driver.ErrProgram) && !errors.Is(err, fs.ErrNotExist) {
		return unsupported("the engine's machine is %s and cannot run %s, which is for %s: install QEMU's binfmt handlers there, or choose another image", g.arch, g.img.name, g.img.arch)
	} else if errors.Is(err, driver.ErrProgram) {
		return nil
	}
	return err
}
