package k8s

import (
	"context"
	"errors"
	"net/http"
	"net/url"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// startEvents returns two contexts that end with ctx, or when the kubelet sends
// word that it has started the first container and the sandbox's. The Pod's
// status says so up to a second later. Events can be lost or forbidden, so they
// only save waiting.
func (b *box) startEvents(ctx context.Context) (guest, main context.Context, stop func()) {
	ctx, stop = context.WithCancel(ctx)
	guest, guestStarted := context.WithCancel(ctx)
	main, mainStarted := context.WithCancel(ctx)
	started := map[string]func(){"spec.initContainers{" + guestContainer + "}": guestStarted, "spec.containers{" + mainContainer + "}": mainStarted}
	// Only the status tells that other containers have started, and hooks have run.
	if all := b.pod.Spec.Containers; len(all) != 1 || all[0].Lifecycle.PostStart != nil {
		delete(started, "spec.containers{"+mainContainer+"}")
	}
	selector := "reason=Started,involvedObject.uid=" + b.pod.Metadata.UID
	go func() {
		// A watch from no version would first read all the namespace's events.
		var now object
		if b.call(ctx, http.MethodGet, b.url(url.Values{"limit": {"1"}}, events), nil, &now) != nil {
			return
		}
		_ = b.watch(ctx, events, selector, now.Metadata.ResourceVersion, func(event *object, _ bool) bool {
			if note := started[event.InvolvedObject.FieldPath]; note != nil {
				note()
			}
			return true
		})
	}()
	return guest, main, stop
}

// awaitEarly is await, which also succeeds if early ends before ctx.
func (b *box) awaitEarly(ctx, early context.Context, container string) error {
	err := b.await(early, container)
	if ctx.Err() == nil && errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

// enter runs a program in a container that has started. A cluster may refuse
// until the Pod's status says so too.
func (b *box) enter(ctx context.Context, container string, args ...string) (*stream, error) {
	conn, err := b.exec(ctx, b.pod.Metadata.Name, container, args...)
	if !errors.Is(err, driver.ErrUnavailable) || b.pod.started(container) {
		return conn, err
	}
	if err := b.await(ctx, container); err != nil {
		return nil, err
	}
	return b.exec(ctx, b.pod.Metadata.Name, container, args...)
}
