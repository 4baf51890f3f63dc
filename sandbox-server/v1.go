package server

import (
	"cmp"
	"net/http"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

func (c *call) create() error {
	var req httpapi.Spec
	if err := c.decodeMounts(&req); err != nil {
		return err
	}
	if req.Attach && req.Keep {
		return invalid("a kept sandbox has no owner: set keep or attach, not both")
	}
	spec := req.Driver()
	c.view.egress = req.Egress
	if !req.Keep && !req.Attach && spec.TTL == 0 {
		spec.IdleTimeout = cmp.Or(spec.IdleTimeout, c.server.opts.Limits.Idle)
	}
	if c.view.attach = req.Attach; c.key != "" {
		c.view.key = digest(c.key)
	}
	sb, err := c.make(spec)
	if err != nil {
		return err
	}
	return c.describe(http.StatusCreated, sb)
}

// make is the only way from a request to a new sandbox.
func (c *call) make(spec driver.Spec) (*sandbox.Sandbox, error) {
	if err := c.server.opts.Policy.admit(&spec); err != nil {
		return nil, err
	}
	sb, err := c.provider().Create(c.ctx, spec)
	return sb, bare(err)
}

func (c *call) describe(status int, sb *sandbox.Sandbox) error {
	defer sb.Close()
	reply := leaseOf(sb).link.view
	reply.Info = sb.Info()
	return c.json(status, reply)
}

func (c *call) open() error {
	var req httpapi.Open
	if err := c.decodeMounts(&req); err != nil {
		return err
	}
	secrets := httpapi.DriverMounts(req.Secrets)
	if err := c.server.opts.Policy.admitMounts(secrets); err != nil {
		return err
	}
	c.view.check = true
	sb, err := c.provider().Open(c.ctx, c.name(), secrets...)
	if err != nil {
		return bare(err)
	}
	return c.describe(http.StatusOK, sb)
}

func (c *call) list() error {
	list, err := c.view.list(c.ctx)
	if err != nil {
		return err
	}
	return c.json(http.StatusOK, httpapi.List{Sandboxes: list})
}

// inspect starts nothing, so it has the details only of a sandbox that is in use.
func (c *call) inspect() error {
	found, _, err := c.view.refresh(c.ctx, 0)
	if err != nil {
		return err
	}
	l, exists := found[c.name()]
	if !exists || c.view.id != "" && c.view.id != l.record.ID {
		return errNoSandbox(c.name())
	}
	reply := c.view.outward(l.record, l.info)
	err = c.view.with(c.ctx, c.name(), func(b *box) error {
		if in, err := b.find(c.ctx, reply.ID); err == nil && in.link != nil && l.info.State != driver.StateStopped {
			reply = in.link.view
			reply.State, reply.Expires = l.info.State, l.info.Expires
		}
		return nil
	})
	if err != nil {
		return err
	}
	return c.json(http.StatusOK, reply)
}

func (c *call) destroy() error {
	if key := c.query.Get(httpapi.QueryCreated); c.query.Has(httpapi.QueryCreated) {
		if key == "" || key == c.key {
			return invalid("the parameter %s holds the %s of another request", httpapi.QueryCreated, httpapi.HeaderIdempotencyKey)
		}
		if err := c.view.keys.withdraw(c.ctx, key); err != nil {
			return err
		}
		if c.server.opts.Replicated {
			if err := c.view.withdrawShared(c.ctx, key); err != nil {
				return err
			}
		}
		c.view.key = digest(key)
	}
	return c.done(bare(c.provider().Destroy(c.ctx, c.name())))
}

func (c *call) prune() error {
	var req httpapi.Prune
	if err := c.decode(&req); err != nil {
		return err
	}
	if req.Limit < 0 {
		return invalid("the limit cannot be negative")
	}
	report, err := c.view.Prune(c.ctx, min(cmp.Or(req.Limit, sandbox.PruneLimit), sandbox.PruneLimit))
	if err != nil {
		return err
	}
	return c.json(http.StatusOK, report)
}

func (c *call) pause() error {
	return c.done(c.use(func(sb *sandbox.Sandbox) error { return bare(sb.Pause(c.ctx)) }))
}

func (c *call) resume() error {
	return c.done(c.use(func(sb *sandbox.Sandbox) error { return bare(sb.Resume(c.ctx)) }))
}

func (c *call) stats() error {
	return c.use(func(sb *sandbox.Sandbox) error {
		stats, err := sb.Stats(c.ctx)
		if err != nil {
			return bare(err)
		}
		return c.json(http.StatusOK, stats)
	})
}
