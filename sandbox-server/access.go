package server

import (
	"context"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
)

// An Access is one tenant's sandboxes, for a handler of another protocol.
type Access struct{ tenant *tenant }

// Access returns that of the tenant who holds token.
func (s *Server) Access(token string) (*Access, bool) { return accessTo(s.holder(token)) }

// AccessTenant is Access for a caller that has made sure of the tenant by itself.
func (s *Server) AccessTenant(name string) (*Access, bool) { return accessTo(s.tenants[name]) }

func accessTo(t *tenant) (*Access, bool) {
	if t == nil {
		return nil, false
	}
	return &Access{t}, true
}

// Tenant returns the tenant's name.
func (a *Access) Tenant() string { return a.tenant.name }

// Provider returns the tenant's sandboxes, under the server's policy and quotas.
// Via and remote go to the audit log. Closing a sandbox only lets go of it, and
// the TTL of a new one is a deadline that can move. A secret's Source is read as
// the calling program's own.
func (a *Access) Provider(via, remote string) *sandbox.Provider {
	return sandbox.NewProvider(policed{&view{tenant: a.tenant, via: via, remote: remote, movable: true}})
}

// SetDeadline moves the end of a sandbox, either way. The zero time means never.
func (a *Access) SetDeadline(ctx context.Context, name string, at time.Time) error {
	return (&view{tenant: a.tenant}).setDeadline(ctx, name, at)
}

type policed struct{ *view }

func (p policed) Create(ctx context.Context, spec driver.Spec) (driver.Sandbox, error) {
	if err := p.server.begin(); err != nil {
		return nil, err
	}
	defer p.server.end()
	if err := p.server.opts.Policy.admit(&spec); err != nil {
		return nil, err
	}
	return p.view.Create(ctx, spec)
}
