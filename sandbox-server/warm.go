package server

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"reflect"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/pool"
	"github.com/sandseam/sandseam/sandbox/wire"
)

// unnamedIdle ends a loose sandbox that its maker has not handed out and no longer checks.
const unnamedIdle = 5 * time.Minute

// A loose sandbox is made before it is anyone's. Its name and label on the
// backend say only which it is, and a row in a table says whose.
type loose struct {
	driver.Sandbox
	id string
}

func (l loose) Driver() driver.Sandbox { return l.Sandbox }

func (s *Server) looseName(id string) string { return "sd-" + digest(s.opts.Realm, "", id) }

// shape is the part of a spec that a sandbox must have from its start.
func shape(spec driver.Spec) driver.Spec {
	spec.Name, spec.TTL, spec.IdleTimeout, spec.Labels, spec.Env, spec.Progress = "", 0, 0, nil, nil, nil
	if spec.Scratch = false; len(spec.Mounts) == 0 {
		spec.Mounts = nil
	}
	return spec
}

func (s *Server) makeLoose(ctx context.Context, spec driver.Spec) (loose, error) {
	id := rand.Text()
	label, _ := json.Marshal(record{Format: recordFormat, ID: id, Loose: true, Maker: s.id}) // it cannot fail
	spec = shape(spec)
	spec.Name, spec.Labels = s.looseName(id), map[string]string{recordLabel: string(label)}
	if s.opts.Replicated {
		spec.Keep, spec.Scratch, spec.IdleTimeout = true, true, unnamedIdle
	}
	sb, err := s.backend.Create(ctx, spec)
	return loose{sb, id}, err
}

// startPool warms sandboxes of the spec that an empty request gets.
func (s *Server) startPool() (err error) {
	if s.opts.Pool == 0 {
		return nil
	}
	if err := s.opts.Policy.admit(&s.warmSpec); err != nil {
		return err
	}
	s.warmSpec.Image = s.opts.Policy.backendImage(s.warmSpec.Image)
	s.pool, err = pool.New(func(ctx context.Context) (loose, error) { return s.makeLoose(ctx, s.warmSpec) }, pool.Options{
		Size: s.opts.Pool, OnError: func(err error) { s.opts.Log.Warn("cannot keep the pool full", "error", err) },
	})
	return err
}

func (s *Server) fitsPool(spec driver.Spec) bool {
	return s.pool != nil && reflect.DeepEqual(shape(spec), s.warmSpec)
}

// takeLoose returns a warm sandbox or else a new one, under the terms of spec,
// and completes its record.
func (s *Server) takeLoose(ctx context.Context, spec driver.Spec, r *record) (_ driver.Sandbox, err error) {
	var sb loose
	warm := false
	if s.fitsPool(spec) {
		sb, warm = s.pool.TryClaim(ctx)
		s.metrics.claimed(warm)
	}
	if !warm {
		if sb, err = s.makeLoose(ctx, spec); err != nil {
			r.ID = sb.id // for the wording of the error
			return nil, err
		}
	}
	if r.ID, r.Created = sb.id, time.Now().Round(0); spec.TTL > 0 {
		r.Expires = r.Created.Add(spec.TTL)
	}
	terms := wire.Terms{Env: spec.Env, IdleTimeout: spec.IdleTimeout}
	if r.Fixed {
		terms.TTL = spec.TTL
	}
	if r.Owned && r.Scratch {
		terms.OwnerWait = s.opts.Limits.Owner
	}
	if err := wire.Settle(ctx, sb, &terms); err != nil {
		return nil, errors.Join(err, discard(ctx, sb))
	}
	return sb.Sandbox, nil
}

// discard destroys a sandbox that no tenant has had.
func discard(ctx context.Context, sb driver.Sandbox) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), backendWait)
	defer cancel()
	return sb.Destroy(ctx)
}
