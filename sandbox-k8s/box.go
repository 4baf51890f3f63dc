package k8s

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/spawn"
	"github.com/sandseam/sandseam/sandbox/wire"
)

const (
	// guestWait is how long a guest may take to listen, once its container runs.
	guestWait = 30 * time.Second
	// eventsEvery is how often a Pod that does not start is looked into.
	eventsEvery = 5 * time.Second
	// bindWait is how long a claim may take to get a volume that exists, and
	// provisionWait one that its StorageClass has to make.
	bindWait      = 20 * time.Second
	provisionWait = 2 * time.Minute
	// stopWait is how long a node may take to confirm that a Pod has stopped.
	stopWait = 20 * time.Second
)

// A box is one sandbox, with its Pod and its claim as they were last seen.
// Either can be nil.
type box struct {
	*provider
	*spawn.Record
	pod, claim *object
	// provisioned is whether one of its claims has a StorageClass.
	provisioned bool
}

func (b *box) state() driver.State {
	switch {
	case b.pod == nil || b.pod.ended() != nil:
		return driver.StateStopped
	case b.pod.Metadata.Annotations[annotationPaused] == "true":
		return driver.StatePaused
	}
	return driver.StateRunning
}

// await returns once that container has started, or as soon as it is known that it will not.
func (b *box) await(ctx context.Context, container string) error {
	var since time.Time // when it was first seen to be unschedulable
	for {
		complaint, wait := b.pod.unschedulable(), eventsEvery
		if complaint != "" {
			since = cmp.Or(since, time.Now())
			if wait = b.schedulePatience(complaint) - time.Since(since); wait <= 0 {
				return errUnschedulable(complaint)
			}
		}
		limited, cancel := context.WithTimeout(ctx, wait)
		var err error
		b.pod, err = b.follow(limited, pods, b.pod, func(pod *object) bool {
			return pod.started(container) || pod.ended() != nil || pod.stuck() != nil || pod.unschedulable() != complaint
		})
		late := err != nil && limited.Err() != nil
		cancel()
		if late && complaint == "" {
			err = b.warnings(ctx)
		} else if late {
			err = nil
		}
		if err = cmp.Or(ctx.Err(), b.pod.ended(), b.pod.stuck(), err); err != nil || b.pod.started(container) {
			return err
		}
	}
}

func lacksVolume(complaint string) bool { return strings.Contains(complaint, "PersistentVolumeClaim") }

func (b *box) schedulePatience(complaint string) time.Duration {
	switch {
	case !lacksVolume(complaint):
		return b.opts.ScheduleWait
	case b.provisioned:
		return max(b.opts.ScheduleWait, provisionWait)
	}
	return max(b.opts.ScheduleWait, bindWait)
}

func errUnschedulable(complaint string) error {
	remedy := "ask for less, add a node, or wait longer for one with ?schedule_wait="
	if lacksVolume(complaint) {
		remedy = "name a StorageClass that can make a volume with ?storage_class="
	}
	return driver.Errorf(driver.ErrNoCapacity, "its Pod is unschedulable (%s): %s", complaint, remedy)
}

// warnings finds what the kubelet would otherwise go on trying for ever.
func (b *box) warnings(ctx context.Context) error {
	list, err := b.list(ctx, events, url.Values{"fieldSelector": {"type=Warning,involvedObject.uid=" + b.pod.Metadata.UID}})
	if err != nil || b.pod.condition("PodReadyToStartContainers").Status == "True" {
		return nil //nolint:nilerr // they only save waiting
	}
	tries := map[string]int{}
	for _, e := range list {
		// The first is tried every few seconds, and the second at doubling intervals from half of one.
		most := map[string]int{"FailedCreatePodSandBox": 2, "FailedMount": 6}[e.Reason]
		if tries[e.Reason] += max(e.Count, 1); most > 0 && tries[e.Reason] >= most {
			return driver.Errorf(driver.ErrUnavailable, "the node cannot set up its Pod: %s", oneLine(e.Message))
		}
	}
	return nil
}

// start takes a Pod that this program has just made as far as a working sandbox.
func (b *box) start(ctx context.Context, given []driver.Mount, first bool, progress func(driver.Progress)) (driver.Sandbox, error) {
	setup, err := b.setup(given)
	if err != nil {
		return nil, err
	}
	progress(driver.Progress{Step: "scheduling the Pod"})
	guestStarted, mainStarted, stop := b.startEvents(ctx)
	defer stop()
	if err := b.awaitEarly(ctx, guestStarted, guestContainer); err != nil {
		return nil, err
	}
	if err := b.deliver(ctx, setup.Info.Mounts, first); err != nil {
		return nil, b.explain(ctx, guestContainer, err)
	}
	progress(driver.Progress{Step: "starting " + b.Image})
	if err := b.awaitEarly(ctx, mainStarted, mainContainer); err != nil {
		return nil, err
	}
	// Again, for what is now left of the TTL.
	if setup, err = b.setup(given); err != nil {
		return nil, err
	}
	return b.connect(ctx, setup)
}

func (b *box) setup(given []driver.Mount) (*wire.Setup, error) {
	// A kubelet may cap processes, but a Pod can neither ask for that nor see it.
	return b.Setup(given, driver.Capabilities{
		Pause: true, Stats: true, Gaps: []driver.Gap{driver.GapProcessCap}, MountKinds: mountKinds, WritableRoot: b.pod.Spec.SecurityContext.RunAsUser == 0,
	})
}

// explain prefers to err the reason why the Pod has ended, if it has.
func (b *box) explain(ctx context.Context, container string, err error) error {
	if !errors.Is(err, driver.ErrUnavailable) {
		return err
	}
	// The status may be behind the event on which we entered the container.
	return cmp.Or(b.await(ctx, container), b.gone(ctx), err)
}

// gone is nil unless the Pod is known to have ended.
func (b *box) gone(ctx context.Context) error {
	pod, err := b.get(ctx, pods, b.pod.Metadata.Name)
	switch {
	case errors.Is(err, fs.ErrNotExist) || err == nil && pod.Metadata.UID != b.pod.Metadata.UID:
		return errDeleted
	case err == nil:
		return pod.ended()
	}
	return nil
}

func (b *box) joinCommand(wait time.Duration) []string {
	return append([]string{guestProgram}, spawn.ConnectArgs(b.ID, false, wait)...)
}

func (b *box) redial(ctx context.Context) (io.ReadWriteCloser, error) {
	if err := b.gone(ctx); err != nil {
		return nil, driver.Errorf(fs.ErrNotExist, "%s", err.Error())
	}
	conn, err := b.exec(ctx, b.pod.Metadata.Name, mainContainer, b.joinCommand(0)...)
	if err != nil {
		return nil, err
	}
	return conn, nil
}

// connect greets the guest. Only the program that made the Pod has a setup.
func (b *box) connect(ctx context.Context, setup *wire.Setup) (driver.Sandbox, error) {
	owner := setup != nil && !b.Keep
	conn, err := b.enter(ctx, mainContainer, b.joinCommand(guestWait)...)
	if err != nil {
		return nil, b.explain(ctx, mainContainer, err)
	}
	client, err := spawn.Connect(ctx, conn, spawn.Options{Setup: setup, Owner: owner, Grace: b.opts.Grace, Redial: b.redial})
	if err != nil {
		return nil, b.explain(ctx, mainContainer, err)
	}
	sb := &spawn.Sandbox{Client: client, Temporary: owner, Remove: b.findAndRemove}
	if owner { // whose leaving ends the guest
		sb.Remove = func(ctx context.Context) error { return b.delete(ctx, pods, b.pod, 0) }
	}
	return &spawn.Stewarded{Sandbox: sb, Note: b.notePaused}, nil
}

func (b *box) notePaused(ctx context.Context, paused bool) error {
	// With the UID, a later Pod of this name refuses the patch.
	patch := tree{"metadata": tree{"uid": b.pod.Metadata.UID, "annotations": tree{annotationPaused: strconv.FormatBool(paused)}}}
	err := b.call(ctx, http.MethodPatch, b.url(nil, pods, b.pod.Metadata.Name), patch, nil)
	if err != nil {
		return cmp.Or(b.gone(ctx), err)
	}
	return nil
}

// findAndRemove allows for another program having given the sandbox a new Pod.
func (b *box) findAndRemove(ctx context.Context) error {
	now, err := b.find(ctx, b.Name)
	if errors.Is(err, fs.ErrNotExist) || err == nil && now.ID != b.ID {
		return nil
	} else if err != nil {
		return err
	}
	return now.remove(ctx)
}

// remove deletes the claim first, so that nobody starts the sandbox again.
func (b *box) remove(ctx context.Context) error {
	if b.claim != nil {
		if err := b.delete(ctx, claims, b.claim, 0); err != nil {
			return err
		}
	}
	if b.pod == nil {
		return nil
	}
	if !b.pod.halted() {
		if err := b.delete(ctx, pods, b.pod, 1); err != nil {
			return err
		}
		// A node that is out of touch ends the Pod when it is back.
		if err := b.awaitHalt(ctx); ctx.Err() != nil {
			return err
		}
	}
	return b.delete(ctx, pods, b.pod, 0)
}

func (b *box) awaitHalt(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, stopWait)
	defer cancel()
	_, err := b.follow(limited, pods, b.pod, (*object).halted)
	switch {
	case errors.Is(err, errDeleted):
		return nil
	case err != nil && limited.Err() != nil:
		return cmp.Or(ctx.Err(), fmt.Errorf("%w: the node has not stopped its last Pod: see kubectl describe pod %s", driver.ErrUnavailable, b.pod.Metadata.Name))
	}
	return err
}
