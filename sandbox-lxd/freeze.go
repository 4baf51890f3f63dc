package lxd

import (
	"context"
	"errors"
	"net/http"
)

var errFreezing = errors.New("some of its processes do not freeze: try again")

func (p *place) freeze(ctx context.Context, paused bool) error {
	return retry(ctx, func() (bool, error) {
		inst, err := p.check(ctx)
		switch {
		case err != nil, inst.Status != statusFreezing && (inst.Status == statusFrozen) == paused:
			return false, err
		case inst.Status == statusFrozen:
			err = p.api.change(ctx, p.name, "unfreeze")
		default:
			// The server thaws only what is wholly frozen, so a resume may come here too.
			if err = p.askToFreeze(ctx); err == nil && !paused {
				err = errFreezing
			}
		}
		return errors.Is(err, errFreezing) || says(err, "already", "busy"), err
	})
}

// askToFreeze gives up on a freeze that has begun and stuck. In cgroup v1 a task
// in vfork can slip past one, which then never ends unless it is asked for again.
func (p *place) askToFreeze(ctx context.Context) error {
	var started operation
	err := p.api.call(ctx, http.MethodPut, p.api.url(at("instances", p.name, "state")), map[string]any{"action": "freeze", "timeout": -1}, &started)
	for err == nil {
		var op *operation
		if op, err = p.api.wait(ctx, started.ID, "1"); err != nil || op.Status == statusSuccess {
			break
		}
		var inst *instance
		if inst, err = p.check(ctx); err == nil && inst.Status == statusFreezing {
			err = errFreezing
		}
	}
	return err
}
