package k8s

import (
	"context"
	"errors"
	"maps"
	"net/url"
	"slices"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/spawn"
)

// A pair is the Pod and the claim of one name.
type pair struct{ pod, claim *object }

// pairs lists Pods first: a claim is older than its Pod, so none is missed.
func (p *provider) pairs(ctx context.Context) (map[string]pair, error) {
	all := map[string]pair{}
	for _, resource := range []string{pods, claims} {
		list, err := p.list(ctx, resource, url.Values{"labelSelector": {labelRole + "=" + roleSandbox}})
		if err != nil {
			return nil, err
		}
		for _, o := range list {
			both := all[o.Metadata.Name]
			if resource == pods {
				both.pod = o
			} else {
				both.claim = o
			}
			all[o.Metadata.Name] = both
		}
	}
	return all, nil
}

// List implements [driver.Provider].
func (p *provider) List(ctx context.Context) (list []driver.Info, err error) {
	all, err := p.pairs(ctx)
	for _, both := range all {
		// Prune reports those that cannot be read.
		if b, err := p.recognise(both.pod, both.claim); err == nil {
			list = append(list, b.Info(b.state()))
		}
	}
	return list, err
}

// Prune implements [driver.Provider]. The claims of volume mounts stay.
func (p *provider) Prune(ctx context.Context, limit int) (driver.PruneReport, error) {
	s := spawn.Sweep{Limit: limit}
	all, err := p.pairs(ctx)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		pod := all[name].pod
		b, err := p.recognise(pod, all[name].claim)
		switch {
		case errors.Is(err, errNotOurs):
			if pod != nil && pod.Metadata.Labels[labelFormat] == format && pod.Metadata.Annotations[annotationRecord] == "" && !pod.deleting() {
				s.Remove(name, "its claim was deleted", func() error { return p.delete(ctx, pods, pod, 1) })
			}
		case err != nil:
			s.Keep(name, err.Error())
		case b.claim == nil && b.state() == driver.StateStopped:
			s.Remove(b.Name, b.pod.ended().Error(), func() error { return p.delete(ctx, pods, pod, 0) })
		case b.claim == nil && b.abandoned():
			s.Remove(b.Name, "its creation was given up", func() error { return p.delete(ctx, pods, pod, 0) })
		default:
			s.Sandbox(b.Record, b.state(), true, func() error { return b.remove(ctx) })
		}
	}
	return s.Report, err
}

// abandoned finds a Pod that cannot start, and that its creator would have
// deleted by now. Any that does start ends by itself when nobody comes.
func (b *box) abandoned() bool {
	return b.pod.Status.Phase == "Pending" && time.Since(b.Created) > spawn.Settle+b.opts.ScheduleWait &&
		(b.pod.stuck() != nil || b.pod.condition("PodReadyToStartContainers").Status != "True")
}
