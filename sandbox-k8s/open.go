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
	"github.com/sandseam/sandseam/sandbox/wire"
)

var errNotOurs = errors.New("sandseam did not make it")

func isOurs(o *object) bool { return o != nil && o.Metadata.Labels[labelRole] == roleSandbox }

// recognise makes a box of the Pod and the claim of one name. Either can be nil.
func (p *provider) recognise(pod, claim *object) (*box, error) {
	b, holder := &box{provider: p}, pod
	if !isOurs(pod) || pod.Metadata.Annotations[annotationRecord] == "" {
		if b.claim, holder = claim, claim; !isOurs(claim) || claim.deleting() {
			return nil, errNotOurs
		}
	}
	meta := holder.Metadata
	if meta.Labels[labelFormat] != format {
		return nil, unsupported("%s has format %q and this release reads %s: upgrade sandseam", meta.Name, meta.Labels[labelFormat], format)
	}
	var err error
	if b.Record, err = spawn.DecodeRecord(meta.Name, meta.Annotations[annotationRecord]); err != nil {
		return nil, err
	} else if prefix+b.Name != meta.Name { // a copy, as kubectl debug makes
		return nil, errNotOurs
	}
	if isOurs(pod) && pod.Metadata.Labels[labelID] == b.ID {
		b.pod = pod
	}
	return b, nil
}

func (p *provider) find(ctx context.Context, name string) (*box, error) {
	var claim *object
	pod, err := p.get(ctx, pods, prefix+name)
	if errors.Is(err, fs.ErrNotExist) || err == nil && pod.Metadata.Annotations[annotationRecord] == "" {
		claim, err = p.get(ctx, claims, prefix+name)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	b, err := p.recognise(pod, claim)
	if errors.Is(err, errNotOurs) {
		return nil, driver.Errorf(fs.ErrNotExist, "there is no sandbox %q in %s", name, p.api)
	}
	return b, err
}

// over reports whether the sandbox can never run again.
func (b *box) over() bool { return b.Expired() || b.claim == nil && b.state() == driver.StateStopped }

// openWait bounds the waiting for another program to finish a start, or for a
// Pod's status to show that its guest has ended.
const openWait = 90 * time.Second

// Open implements [driver.Provider]. It resumes a sandbox that is paused.
func (p *provider) Open(ctx context.Context, name string, secrets []driver.Mount) (driver.Sandbox, error) {
	began := time.Now()
	for pause := 50 * time.Millisecond; ; pause = min(2*pause, 2*time.Second) {
		b, err := p.find(ctx, name)
		switch {
		case err != nil:
			return nil, err
		case b.Expired():
			return nil, driver.Errorf(fs.ErrNotExist, "the sandbox %q has expired", name)
		case b.over():
			return nil, driver.Errorf(fs.ErrNotExist, "the sandbox %q has ended: %s", name, b.pod.ended().Error())
		}
		sb, again, err := b.open(ctx, secrets)
		if !again || time.Since(began) > openWait {
			return sb, err
		}
		if err := sleep(ctx, pause); err != nil {
			return nil, err
		}
	}
}

// open also says whether another try may fare better.
func (b *box) open(ctx context.Context, secrets []driver.Mount) (sb driver.Sandbox, again bool, err error) {
	if b.state() == driver.StateStopped {
		return b.restart(ctx, secrets)
	}
	b.provisioned = true // the program that made the Pod knows better, and deletes it
	if err = b.await(ctx, mainContainer); err != nil {
		return nil, errors.Is(err, errDeleted) || b.pod.ended() != nil, err
	}
	if sb, err = b.connect(ctx, nil); err == nil && b.state() == driver.StatePaused {
		if err = sb.Resume(ctx); err != nil {
			return nil, false, cmp.Or(err, sb.Close())
		}
	}
	if b.claim != nil && errors.Is(err, wire.ErrVersion) {
		// The guest of another release makes way for ours. The files stay.
		return nil, true, cmp.Or(b.delete(ctx, pods, b.pod, 1), err)
	}
	return sb, errors.Is(err, driver.ErrUnavailable), err
}

// restart gives a claim a new Pod. The last must have stopped, or two would write to it.
func (b *box) restart(ctx context.Context, secrets []driver.Mount) (sb driver.Sandbox, again bool, err error) {
	for _, m := range secrets {
		target := driver.Abs(b.Workspace, m.Target)
		if !slices.ContainsFunc(b.Mounts, func(o driver.Mount) bool { return o.Kind == m.Kind && o.Target == target }) {
			return nil, false, unsupported("a Pod's mounts are fixed, and %q was made with no secret at %s: create another", b.Name, target)
		}
	}
	var manifest tree
	if err := json.Unmarshal([]byte(b.claim.Metadata.Annotations[annotationPod]), &manifest); err != nil {
		return nil, false, fmt.Errorf("the record of %q is damaged: its files are on the claim %s", b.Name, b.claim.Metadata.Name)
	}
	// Its creator makes the Pod just after the claim.
	if b.pod == nil && time.Since(b.Created).Abs() < undoWait {
		return nil, true, driver.Errorf(driver.ErrUnavailable, "the sandbox is still being created")
	}
	if b.pod != nil {
		if err = b.awaitHalt(ctx); err == nil {
			err = b.delete(ctx, pods, b.pod, 0)
		}
		b.pod = nil
	}
	if err = cmp.Or(err, b.checkPolicy(ctx, manifest), b.makeVolumes(ctx)); err != nil {
		return nil, false, err
	}
	if b.pod, err = b.make(ctx, pods, manifest); errors.Is(err, fs.ErrExist) {
		return nil, true, driver.Errorf(driver.ErrUnavailable, "another Pod has the name %s", prefix+b.Name)
	}
	if err == nil {
		sb, err = b.start(ctx, secrets, false, func(driver.Progress) {})
	}
	if err != nil {
		_ = b.undo(ctx, false) // or the Pod ends by itself
	}
	return sb, false, err
}

// Destroy implements [driver.Provider].
func (p *provider) Destroy(ctx context.Context, name string) error {
	b, err := p.find(ctx, name)
	if err != nil {
		return err
	}
	return b.remove(ctx)
}
