package lxd

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"strconv"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/spawn"
)

// A visitor makes sandboxes in an instance that the user made. Each is a guest
// and its commands, with no record, and the instance outlives them all.
type visitor struct{ *provider }

func (v visitor) Create(ctx context.Context, spec driver.Spec) (driver.Sandbox, error) {
	name := v.opts.Instance
	if spec.Image != "" || spec.Keep || len(spec.Mounts) > 0 || spec.Limits != (driver.Limits{}) {
		return nil, unsupported("Image, Keep, Mounts and Limits need a new instance, and %q exists: leave them out, or do not attach", name)
	}
	inst, err := v.api.instance(ctx, name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, driver.Errorf(fs.ErrNotExist, "the project %q has no instance %q: see \"lxc list\" or \"incus list\"", v.opts.Project, name)
	case err != nil:
		return nil, err
	case inst.state() != driver.StateRunning:
		return nil, driver.Errorf(driver.ErrUnavailable, "the instance %q is %s: start it first", name, inst.state())
	}
	r, can := spawn.NewRecord(spec), inst.capabilities()
	r.Isolation, r.Network = can.Isolation, can.Network
	platform := "linux/" + spawn.GoArch(inst.Architecture)
	if cmp.Or(spec.Isolation, r.Isolation) != r.Isolation || cmp.Or(spec.Network, r.Network) != r.Network || cmp.Or(spec.Platform, platform) != platform {
		return nil, unsupported("the instance %q is a %s for %s with the network %q: ask for those, or do not attach", name, r.Isolation, platform, r.Network)
	}
	setup, err := r.Setup(nil, can)
	if err != nil {
		return nil, err
	}
	setup.Info.Created = time.Time{} // which tells the guest that the files here are not ours to change
	guest, err := spawn.Guest(inst.Architecture)
	if err != nil {
		return nil, err
	}
	place := &place{v.provider, name, r.ID, guest, ownDir + "-" + r.ID}
	if err = place.install(ctx); err == nil {
		client, greetErr := place.greet(ctx, []string{"instance", "-visit", r.ID}, spawn.Options{Setup: setup, Owner: true})
		if err = greetErr; err == nil {
			sb := place.sandbox(client, true, func(ctx context.Context) error { return place.leave(ctx, false) })
			sb.Freeze = nil // that would be the user's own processes too
			return sb, nil
		}
	}
	cleanup, cancel := outlast(ctx, undoWait)
	defer cancel()
	_ = place.leave(cleanup, true)
	return nil, err
}

// leave waits until the guest has ended its commands and gone, with its program.
// Kill is for one that was never greeted.
func (p *place) leave(ctx context.Context, kill bool) error {
	if conn, err := p.api.start(ctx, p.name, []string{p.program, "instance", "-leave", "-kill=" + strconv.FormatBool(kill), p.id}); err == nil {
		stop := context.AfterFunc(ctx, func() { conn.Close() })
		_, _ = conn.Read(make([]byte, 1)) // it prints nothing
		stop()
		conn.Close()
	}
	// That program may never have run, or be gone by now.
	if err := p.api.unlink(ctx, p.name, p.program); !errors.Is(err, fs.ErrNotExist) && !says(err, "not exist", "no such file", "not found") {
		return err
	}
	return nil
}

// capabilities says what the user's own settings leave of the guarantees.
func (i *instance) capabilities() driver.Capabilities {
	can := driver.Capabilities{Isolation: driver.IsolationContainer, Network: driver.NetworkNone, Stats: true, WritableRoot: true}
	if i.Type == typeVM {
		can.Isolation = driver.IsolationVM
	}
	c := i.ExpandedConfig
	api := cmp.Or(c["security.devlxd"], c["security.guestapi"], "true")
	privileged := isTrue(c["security.privileged"])
	files, sockets := privileged, isTrue(api)
	for _, d := range i.ExpandedDevices {
		if isNIC(d) {
			can.Network = driver.NetworkOpen
		}
		files = files || d["type"] == "disk" && d["pool"] == "" && d["path"] != ""
		sockets = sockets || d["type"] == "proxy"
	}
	for _, gap := range []struct {
		driver.Gap
		open bool
	}{{driver.GapFiles, files}, {driver.GapSockets, sockets}, {driver.GapKernel, privileged}, {driver.GapProcessCap, c["limits.processes"] == ""}} {
		if gap.open {
			can.Gaps = append(can.Gaps, gap.Gap)
		}
	}
	return can
}

func (visitor) Open(_ context.Context, name string, _ []driver.Mount) (driver.Sandbox, error) {
	return nil, notFound(name)
}

func (visitor) List(context.Context) ([]driver.Info, error)  { return nil, nil }
func (visitor) Destroy(_ context.Context, name string) error { return notFound(name) }

func (visitor) Prune(context.Context, int) (driver.PruneReport, error) {
	return driver.PruneReport{}, nil
}
