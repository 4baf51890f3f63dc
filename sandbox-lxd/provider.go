package lxd

import (
	"context"
	"errors"
	"io/fs"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/spawn"
)

const (
	// prefix starts the names of our instances and volumes.
	prefix = "sandseam-"
	// recordKey holds an instance's [spawn.Record], and marks a volume as ours.
	recordKey = "user.sandseam"
)

type provider struct {
	api  *api
	opts Options
	// settle is how long after its start an instance cannot still be in the making.
	settle time.Duration
	// noLoans is set once a push has worked where a lent guest did not.
	noLoans atomic.Bool
}

// A box is one of our instances, as it was when the server described it.
type box struct {
	*instance
	record *spawn.Record
}

func notFound(name string) error {
	return driver.Errorf(fs.ErrNotExist, "there is no sandbox %q", name)
}

// ours passes over a user's copy of a sandbox, which has its record and another name.
func ours(inst *instance) (box, error) {
	name, named := strings.CutPrefix(inst.Name, prefix)
	if !named || inst.Config[recordKey] == "" {
		return box{}, notFound(name)
	}
	record, err := spawn.DecodeRecord(name, inst.Config[recordKey])
	if err == nil && record.Name != name {
		err = notFound(name)
	}
	return box{inst, record}, err
}

// find returns the sandbox of that name, if it has that ID or the ID is empty.
func (p *provider) find(ctx context.Context, name, id string) (box, error) {
	inst, err := p.api.instance(ctx, prefix+name)
	if errors.Is(err, fs.ErrNotExist) {
		return box{}, notFound(name)
	} else if err != nil {
		return box{}, err
	}
	b, err := ours(inst)
	if err == nil && id != "" && b.record.ID != id {
		err = notFound(name)
	}
	return b, err
}

func (i *instance) started() bool { return i.LastUsed.Unix() > 0 }

func (i *instance) state() driver.State {
	switch i.Status {
	case statusStopped:
		return driver.StateStopped
	case statusFrozen:
		return driver.StatePaused
	}
	// What is in between, or in error, is not proven to have stopped.
	return driver.StateRunning
}

// each visits our instances, with the error of a record that cannot be read.
func (p *provider) each(ctx context.Context, visit func(box, error)) error {
	list, err := p.api.instances(ctx)
	for i := range list {
		if b, err := ours(&list[i]); !errors.Is(err, fs.ErrNotExist) {
			visit(b, err)
		}
	}
	return err
}

func (p *provider) List(ctx context.Context) (list []driver.Info, err error) {
	err = p.each(ctx, func(b box, err error) {
		if err != nil {
			b.record = &spawn.Record{Name: strings.TrimPrefix(b.Name, prefix), Keep: true}
		}
		list = append(list, b.record.Info(b.state()))
	})
	return list, err
}

func (p *provider) Destroy(ctx context.Context, name string) error {
	b, err := p.find(ctx, name, "")
	if err != nil {
		return err
	}
	return p.remove(ctx, b.record)
}

// remove succeeds if the sandbox is gone already. It looks again after each
// step, as the guest, the server and other programs may be ending it too.
func (p *provider) remove(ctx context.Context, r *spawn.Record) error {
	return retry(ctx, func() (bool, error) {
		b, err := p.find(ctx, r.Name, r.ID)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return false, nil
		case err != nil:
			return refused(err), err
		case b.Status != statusStopped:
			if err = p.api.change(ctx, b.Name, "stop"); err != nil {
				return true, err
			}
			if _, err = p.find(ctx, r.Name, r.ID); errors.Is(err, fs.ErrNotExist) {
				return false, nil // it was ephemeral
			}
		}
		err = p.api.delete(ctx, b.Name)
		return !says(err, "protected"), err
	})
}

// patience bounds waiting for an instance that is busy with another operation.
const patience = 30 * time.Second

func refused(err error) bool {
	_, ok := errors.AsType[*refusal](err)
	return ok && !errors.Is(err, fs.ErrPermission)
}

// retry calls try until it succeeds, or says that its error will not pass.
func retry(ctx context.Context, try func() (again bool, err error)) error {
	return retryFor(ctx, patience, try)
}

func retryFor(ctx context.Context, limit time.Duration, try func() (again bool, err error)) error {
	deadline := time.Now().Add(limit)
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		again, err := try()
		if err == nil || !again || time.Now().After(deadline) {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}

func (p *provider) Prune(ctx context.Context, limit int) (driver.PruneReport, error) {
	sweep := spawn.Sweep{Limit: limit}
	err := p.each(ctx, func(b box, err error) {
		if err != nil {
			sweep.Keep(strings.TrimPrefix(b.Name, prefix), err.Error())
			return
		}
		remove := func() error { return p.remove(ctx, b.record) }
		// A server notes the start of an instance while it still reports it as stopped.
		settled := b.started() && time.Since(b.LastUsed) > p.settle
		if settled && p.guestless(ctx, b) {
			sweep.Remove(b.record.Name, "it is temporary and has no guest", remove)
		} else {
			sweep.Sandbox(b.record, b.state(), settled, remove)
		}
	})
	return sweep.Report, errors.Join(err, ctx.Err())
}

// guestless finds a temporary sandbox whose owner died between starting it and
// starting its guest, so that nothing inside will ever end it.
func (p *provider) guestless(ctx context.Context, b box) bool {
	if b.record.Keep || b.Status != statusRunning {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	place, err := p.place(b)
	if err != nil {
		return false
	}
	client, err := place.greet(ctx, spawn.ConnectArgs(b.record.ID, false, 0), spawn.Options{})
	if err == nil {
		client.Close()
	}
	return errors.Is(err, fs.ErrNotExist)
}

func (p *provider) Close() error {
	p.api.client.CloseIdleConnections()
	return nil
}
