package k8s

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/spawn"
)

// undoWait bounds what a call still does after its context has ended.
const undoWait = 10 * time.Second

var errNameTaken = driver.Errorf(fs.ErrExist, "that name is taken: open or destroy the sandbox that has it, or choose another")

type provider struct {
	*api
	opts Options
}

var _ driver.Provider = (*provider)(nil)

// Create implements [driver.Provider].
func (p *provider) Create(ctx context.Context, spec driver.Spec) (driver.Sandbox, error) {
	spec.Image = cmp.Or(spec.Image, p.opts.Image)
	b := &box{provider: p, Record: spawn.NewRecord(spec)}
	manifest, err := p.opts.manifest(b.Record, spec.Limits)
	if err != nil {
		return nil, err
	}
	if err := p.checkPolicy(ctx, manifest); err != nil {
		return nil, err
	}
	if spec.Progress == nil {
		spec.Progress = func(driver.Progress) {}
	}
	var sb driver.Sandbox
	if err = b.take(ctx, manifest); err == nil {
		sb, err = b.start(ctx, spec.Mounts, true, spec.Progress)
	}
	if err == nil {
		return sb, nil
	}
	if ctx.Err() == nil && b.Expired() {
		err = driver.Errorf(driver.ErrUnavailable, "the TTL of %v passed before the sandbox was ready: give it a longer one", spec.TTL)
	}
	if undoErr := b.undo(ctx, true); undoErr != nil {
		err = fmt.Errorf("%w; and it could not be deleted: %s", err, undoErr.Error())
	}
	return nil, err
}

// take makes the claims and the Pod. Every sandbox of one name has the same
// name for its Pod, and for its claim, so the cluster lets only one be.
func (b *box) take(ctx context.Context, manifest tree) error {
	stored := *b.Record
	stored.Env = nil // it can hold secrets, and so is a file of the claim
	if durable(b.Record) {
		pod, err := json.Marshal(manifest)
		if err != nil {
			return err
		}
		labels := labelsFor(roleSandbox)
		labels[labelID] = b.ID
		if b.claim, err = b.makeOwn(ctx, claims, b.opts.claim(prefix+b.Name, labels, tree{annotationRecord: stored.Encode(), annotationPod: string(pod)})); err != nil {
			return err
		}
	} else {
		manifest["metadata"].(tree)["annotations"].(tree)[annotationRecord] = stored.Encode()
	}
	err := b.makeVolumes(ctx)
	if err == nil {
		b.pod, err = b.makeOwn(ctx, pods, manifest)
	}
	if err != nil || durable(b.Record) {
		return err
	}
	// A kept sandbox that has stopped may have no Pod to hold its name.
	claim, err := b.get(ctx, claims, prefix+b.Name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if other, err := b.recognise(nil, claim); errors.Is(err, errNotOurs) {
		return nil
	} else if err == nil && other.Expired() {
		return other.remove(ctx)
	}
	return errNameTaken
}

// makeOwn first clears the name of what is left of a sandbox whose life is over.
func (b *box) makeOwn(ctx context.Context, resource string, manifest tree) (*object, error) {
	const attempts = 4
	for range attempts {
		made, err := b.make(ctx, resource, manifest)
		if !errors.Is(err, fs.ErrExist) {
			return made, err
		}
		old, err := b.get(ctx, resource, prefix+b.Name)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			continue
		case err != nil:
			return nil, err
		case old.Metadata.Labels[labelRole] != roleSandbox || old.Metadata.Labels[labelID] == b.ID:
			return nil, errNameTaken
		}
		if err := b.clear(ctx, resource, old); err != nil {
			return nil, err
		}
	}
	return nil, errNameTaken
}

func (b *box) clear(ctx context.Context, resource string, old *object) error {
	if old.deleting() {
		limited, cancel := context.WithTimeout(ctx, stopWait)
		defer cancel()
		if _, err := b.follow(limited, resource, old, func(*object) bool { return false }); !errors.Is(err, errDeleted) {
			return cmp.Or(ctx.Err(), driver.Errorf(fs.ErrExist, "the last sandbox of that name is still being deleted: wait, or choose another"))
		}
		return nil
	}
	other, err := b.find(ctx, b.Name)
	switch {
	case resource == pods && (errors.Is(err, fs.ErrNotExist) || err == nil && other.ID == b.ID) && old.Metadata.Annotations[annotationRecord] == "":
		return b.delete(ctx, pods, old, 0) // its claim has gone
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case other.over():
		return other.remove(ctx)
	}
	return errNameTaken
}

// make is not cut short by ctx: the server would go on without us, and finish
// after the clean-up. If only its answer is lost, it returns what was made.
func (b *box) make(ctx context.Context, resource string, manifest tree) (*object, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	whole, cancel := linger(ctx)
	defer cancel()
	made, err := b.create(whole, resource, manifest)
	if errors.Is(err, driver.ErrUnavailable) && b.pod == nil {
		if found, _ := b.get(whole, resource, prefix+b.Name); found != nil && found.Metadata.Labels[labelID] == b.ID {
			return found, err
		}
	}
	if err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	return made, nil
}

// linger returns a context that ends undoWait after ctx.
func linger(ctx context.Context) (context.Context, context.CancelFunc) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(undoWait, cancel) })
	return later, func() {
		stop()
		cancel()
	}
}

// makeVolumes makes the claims of the volume mounts, on their first use.
func (b *box) makeVolumes(ctx context.Context) error {
	all := []*object{b.claim}
	for _, m := range b.Mounts {
		if m.Kind != driver.MountVolume {
			continue
		}
		name := volumePrefix + m.Source
		claim, err := b.get(ctx, claims, name)
		if errors.Is(err, fs.ErrNotExist) {
			if claim, err = b.create(ctx, claims, b.opts.claim(name, labelsFor(roleVolume), nil)); errors.Is(err, fs.ErrExist) {
				claim, err = b.get(ctx, claims, name)
			}
		}
		if err != nil {
			return err
		}
		all = append(all, claim)
	}
	b.provisioned = slices.ContainsFunc(all, func(c *object) bool { return c != nil && c.Spec.StorageClassName != "" })
	return nil
}

// undo deletes the Pod, in which no command has run, and perhaps the claim.
func (b *box) undo(ctx context.Context, claim bool) (err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoWait)
	defer cancel()
	if claim && b.claim != nil {
		err = b.delete(ctx, claims, b.claim, 0)
	}
	if b.pod != nil {
		err = cmp.Or(err, b.delete(ctx, pods, b.pod, 0))
	}
	return err
}
