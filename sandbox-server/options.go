package server

import (
	"cmp"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// Options configures a [Server]. Only Tenants is required, and the zero value
// of everything else is safe.
type Options struct {
	Tenants []Tenant
	// Realm tells this server's sandboxes from those of another on the same backend.
	Realm string

	// Store defaults to memory, where a restart forgets the deadlines that were moved.
	Store Store
	// Replicated says that other servers have the same backend, Store, Realm and
	// Tenants. Any of them then serves any sandbox, and none takes a sandbox or
	// a wire session with it when it ends.
	Replicated bool
	// Pool is how many temporary sandboxes this server keeps warm. They go to
	// requests that set nothing but a name, labels, variables and a lifetime.
	Pool int

	Policy Policy
	Git    GitPolicy
	Limits Limits
	// Egress, if nil, leaves a sandbox with no network no way out through this server.
	Egress Egress

	// Log gets a line for each request, and Audit for each command, seed and
	// sandbox. A nil Log discards, and a nil Audit is Log.
	Log, Audit *slog.Logger
}

// Limits bound what clients can use. A zero field means its value in [DefaultLimits].
type Limits struct {
	// Sandboxes, stopped ones too, and running Commands are counted for each tenant.
	Sandboxes, Commands int
	// Requests is a tenant's requests under way, with its wire sessions.
	Requests int
	// Streams is a tenant's calls on the wire that carry data and are not
	// commands: file transfers, logs, input, watches and connections to ports.
	Streams int
	// Body is the bytes of a JSON body, and Upload of a file or an archive.
	Body, Upload int64
	// Stall is how long a client may keep a request or its reply waiting.
	Stall time.Duration
	// Grace is the longest that a wire session may ask to outlast its connection.
	Grace time.Duration
	// Owner is how long a sandbox made with "attach" waits for its owner.
	Owner time.Duration
	// Idle is the IdleTimeout of a plain session, and of a temporary sandbox
	// that nothing else would end.
	Idle time.Duration
}

// DefaultLimits returns the limits that apply where no other is given.
func DefaultLimits() Limits {
	return Limits{
		Sandboxes: 1000, Commands: 1000, Requests: 4000, Streams: 1000, Body: 32 << 20, Upload: 64 << 30,
		Stall: time.Minute, Grace: 5 * time.Minute, Owner: time.Minute, Idle: time.Hour,
	}
}

func (o *Options) prepare() error {
	l, d := o.Limits, DefaultLimits()
	if min(l.Sandboxes, l.Commands, l.Requests, l.Streams) < 0 || min(l.Body, l.Upload) < 0 || min(l.Stall, l.Grace, l.Owner, l.Idle) < 0 {
		return invalid("a limit cannot be negative")
	}
	if o.Pool < 0 {
		return invalid("the size of the pool cannot be negative")
	}
	if o.Replicated && o.Egress != nil {
		return invalid("replicas cannot serve egress, as a proxy would end with its replica: leave the rules to the clients, or run one daemon")
	}
	if o.Store == nil {
		if o.Replicated {
			return invalid("replicas need a Store that they share")
		}
		o.Store = newMemoryStore()
	}
	o.Limits = Limits{
		Sandboxes: cmp.Or(l.Sandboxes, d.Sandboxes), Commands: cmp.Or(l.Commands, d.Commands), Requests: cmp.Or(l.Requests, d.Requests),
		Streams: cmp.Or(l.Streams, d.Streams), Body: cmp.Or(l.Body, d.Body), Upload: cmp.Or(l.Upload, d.Upload),
		Stall: cmp.Or(l.Stall, d.Stall), Grace: cmp.Or(l.Grace, d.Grace), Owner: cmp.Or(l.Owner, d.Owner), Idle: cmp.Or(l.Idle, d.Idle),
	}
	o.Log = cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	o.Audit = cmp.Or(o.Audit, o.Log)
	return cmp.Or(o.Policy.validate(), o.Git.prepare())
}

// A quota counts something of which a tenant may have only so much.
type quota struct {
	what string
	most int64
	used atomic.Int64
}

func (q *quota) take(n int64) error {
	if q.used.Add(n) > q.most {
		q.give(n)
		return driver.Errorf(driver.ErrNoCapacity, "this tenant is at its limit of %d %s", q.most, q.what)
	}
	return nil
}

func (q *quota) give(n int64) { q.used.Add(-n) }

func (q *quota) hold(n int) (release func(), err error) {
	return func() { q.give(int64(n)) }, q.take(int64(n))
}
