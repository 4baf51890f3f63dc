package lxd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/spawn"
	"github.com/sandseam/sandseam/sandbox/wire"
)

// ownDir holds the guest and our disks. No init mounts over it.
const ownDir = "/.sandseam"

// bootWait bounds the wait for a VM's agent, and for an address.
const bootWait = 3 * time.Minute

// A place is where the guest of one sandbox runs.
type place struct {
	*provider
	name, id string
	guest    *spawn.Binary
	program  string
}

func programOf(guest *spawn.Binary) string { return path.Join(ownDir, guest.FileName()) }

func (p *provider) place(b box) (*place, error) {
	guest, err := spawn.Guest(b.Architecture)
	if err != nil {
		return nil, err
	}
	return &place{p, b.Name, b.record.ID, guest, programOf(guest)}, nil
}

func (p *place) install(ctx context.Context) error {
	program, err := p.guest.Bytes()
	if dir := path.Dir(p.program); err == nil && dir != "/" {
		err = p.api.push(ctx, p.name, dir, "directory", nil)
	}
	if err == nil {
		err = p.api.push(ctx, p.name, p.program, "file", program)
	}
	if err != nil {
		return fmt.Errorf("cannot copy the guest in: %w", err)
	}
	return nil
}

func (p *place) greet(ctx context.Context, args []string, opts spawn.Options) (*wire.Client, error) {
	conn, err := p.api.start(ctx, p.name, append([]string{p.program}, args...))
	if err != nil {
		return nil, err
	}
	opts.Grace, opts.Redial = p.opts.Grace, p.redial
	return spawn.Connect(ctx, conn, opts)
}

func (p *place) redial(ctx context.Context) (io.ReadWriteCloser, error) {
	conn, err := p.api.start(ctx, p.name, append([]string{p.program}, spawn.ConnectArgs(p.id, false, 0)...))
	if refused(err) {
		if inst, err := p.api.instance(ctx, p.name); errors.Is(err, fs.ErrNotExist) || err == nil && inst.Status == statusStopped {
			return nil, driver.Errorf(fs.ErrNotExist, "the sandbox's instance has stopped")
		}
		err = errors.New(err.Error())
	}
	return conn, err
}

// await returns once a VM's agent answers, and a NIC has an address.
func (p *place) await(ctx context.Context, r *spawn.Record) error {
	online := r.Network == driver.NetworkOpen
	if r.Isolation != driver.IsolationVM && !online {
		return nil
	}
	began := time.Now()
	return retryFor(ctx, bootWait, func() (bool, error) {
		state, err := p.api.state(ctx, p.name)
		switch {
		case err != nil:
			return false, err
		case state.Processes < 0:
			return true, driver.Errorf(driver.ErrImage, "the VM's agent does not answer: use an image that has the LXD or Incus agent")
		case online && !state.addressed(time.Since(began) > ipv4Wait):
			return state.Processes > 0, driver.Errorf(driver.ErrUnavailable, "the instance got no address: check that its image sets up eth0, and that its network has DHCP")
		}
		return false, nil
	})
}

// ipv4Wait is how long an IPv6 address, which tends to come first, is not enough.
const ipv4Wait = 10 * time.Second

func (s *instanceState) addressed(anyFamily bool) bool {
	for nic := range maps.Values(s.Network) {
		for _, a := range nic.Addresses {
			if a.Scope == "global" && (anyFamily || a.Family == "inet") {
				return true
			}
		}
	}
	return false
}

// enter starts the guest of a running instance, or joins it.
func (p *place) enter(ctx context.Context, r *spawn.Record, mounts []driver.Mount, owner bool) (*spawn.Sandbox, error) {
	can := driver.Capabilities{Pause: true, Stats: true, WritableRoot: true, MountKinds: []driver.MountKind{
		driver.MountHost, driver.MountTmpfs, driver.MountVolume, driver.MountSecret, driver.MountMask,
	}}
	if r.Isolation == driver.IsolationVM {
		can.Gaps = []driver.Gap{driver.GapProcessCap}
	}
	setup, err := r.Setup(mounts, can)
	if err != nil {
		return nil, err
	}
	setup.Enclose = true
	args, opts := []string{"instance", r.ID}, spawn.Options{Setup: setup, Owner: owner}
	// Only its owner starts a temporary sandbox's guest, and knows its whole Spec.
	if !r.Keep && !owner {
		args, opts.Setup = spawn.ConnectArgs(r.ID, false, 0), nil
	}
	client, err := p.greet(ctx, args, opts)
	if err != nil {
		return nil, err
	}
	return p.sandbox(client, owner, func(ctx context.Context) error { return p.remove(ctx, r) }), nil
}

func (p *place) sandbox(client *wire.Client, temporary bool, remove func(context.Context) error) *spawn.Sandbox {
	return &spawn.Sandbox{Client: client, Temporary: temporary, Remove: remove, Freeze: p.freeze, Measure: p.measure}
}

// check keeps a call from reaching a later sandbox of the same name.
func (p *place) check(ctx context.Context) (*instance, error) {
	inst, err := p.api.instance(ctx, p.name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if b, _ := ours(inst); err != nil || inst.Status == statusStopped || p.opts.Instance == "" && (b.record == nil || b.record.ID != p.id) {
		return nil, driver.Errorf(driver.ErrUnavailable, "the sandbox has ended")
	}
	return inst, nil
}

func (p *place) measure(ctx context.Context) (driver.Stats, error) {
	if _, err := p.check(ctx); err != nil {
		return driver.Stats{}, err
	}
	state, err := p.api.state(ctx, p.name)
	return driver.Stats{CPU: time.Duration(state.CPU.Usage), Memory: state.Memory.Usage, Processes: state.Processes}, err
}

func (p *provider) Open(ctx context.Context, name string, secrets []driver.Mount) (sb driver.Sandbox, err error) {
	id, installed := "", false
	err = retry(ctx, func() (bool, error) {
		b, err := p.find(ctx, name, id)
		if err != nil {
			return false, err
		}
		r := b.record
		if id = r.ID; r.Expired() || !r.Keep && b.Status == statusStopped && b.started() {
			return false, driver.Errorf(fs.ErrNotExist, "the sandbox %q has ended", name)
		}
		place, err := p.place(b)
		if err == nil {
			err = place.wake(ctx, b)
		}
		if err != nil {
			return says(err, "already", "busy") || errors.Is(err, errInTheMaking), err
		}
		entered, err := place.enter(ctx, r, secrets, false)
		switch {
		case err == nil:
			sb = entered
			return false, nil
		case errors.Is(err, wire.ErrVersion) && r.Keep:
			// Another release's guest: its files stay, and its processes cannot.
			return true, cmp.Or(p.api.change(ctx, b.Name, "stop"), err)
		case errors.Is(err, errNoProgram) && !installed:
			installed = true
			return true, cmp.Or(place.install(ctx), err)
		}
		// It may have been stopping, or not yet have the guest that its maker starts.
		passing := refused(err) || errors.Is(err, driver.ErrUnavailable) && !errors.Is(err, wire.ErrVersion)
		return passing, err
	})
	return sb, err
}

var errInTheMaking = driver.Errorf(driver.ErrUnavailable, "the sandbox is still being created")

// wake makes the instance run.
func (p *place) wake(ctx context.Context, b box) (err error) {
	switch {
	case slices.Contains([]int{statusRunning, statusReady}, b.Status):
	case b.Status == statusFrozen, b.Status == statusFreezing:
		err = p.freeze(ctx, false)
	case !b.started() && (!b.record.Keep || time.Since(b.record.Created) < spawn.Settle):
		err = errInTheMaking
	default:
		err = p.api.change(ctx, p.name, "start")
	}
	if err != nil {
		return err
	}
	return p.await(ctx, b.record)
}
