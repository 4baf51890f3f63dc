// Package e2b answers the HTTP protocol of E2B's SDKs with any sandboxes of this
// project. It only translates: package server mounts it, and applies its own
// policy, quotas and audit log.
//
// What it knows of a sandbox is in that sandbox's name, label and deadline, and
// access tokens are derived, so any replica can answer any request. The one
// exception is a polling watcher, which lives where it was made.
package e2b

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

// Sandboxes are one tenant's. Closing one only lets go of it.
type Sandboxes interface {
	// Create makes a sandbox whose TTL SetDeadline can move. Egress may be nil.
	Create(ctx context.Context, spec sandbox.Spec, egress *httpapi.Egress) (*sandbox.Sandbox, error)
	Open(ctx context.Context, name string) (*sandbox.Sandbox, error)
	// Info tells a sandbox's present state and deadline, and does not wake it.
	Info(ctx context.Context, name string) (sandbox.Info, error)
	List(ctx context.Context) ([]sandbox.Info, error)
	Destroy(ctx context.Context, name string) error
	// SetDeadline takes the zero time for never.
	SetDeadline(ctx context.Context, name string, at time.Time) error
	SetEgress(ctx context.Context, name string, egress httpapi.Egress) error
}

// Options configures a [Handler].
type Options struct {
	// Keys has each tenant's API keys.
	Keys map[string][]string
	// Secret returns random text that is the same for every replica, and after a
	// restart. With it, an access token tells nothing of a key.
	Secret func(context.Context) (string, error)
	// Templates has the names that a Spec's Image can be. Without "base", that
	// template is the default image.
	Templates []string
	// OpenNetwork and Egress say which kinds of network the operator allows.
	OpenNetwork, Egress bool
	// Limits are those of a sandbox that asks for no size.
	Limits sandbox.Limits
	// Upload bounds the bytes of an upload once it is decompressed.
	Upload int64

	// Tenant reaches a tenant's sandboxes outside any request.
	Tenant func(name string) Sandboxes
	// All lists every tenant's sandboxes.
	All func(context.Context) ([]sandbox.Info, error)
}

// A Body says how a request's body arrives.
type Body uint8

const (
	// Whole must be small enough for memory.
	Whole Body = iota
	// Streamed is read as it comes.
	Streamed
	// Interactive is streamed, and may be as sparse as typing.
	Interactive
)

// A Gate holds one request to the rules of the server that mounts a [Handler].
type Gate struct {
	// Admit lets the request through once its tenant and any sandbox are known, and returns its body.
	Admit func(tenant, id string, body Body) (Sandboxes, io.Reader, error)
	// Once calls answer with a context that outlasts the client, or repeats the reply
	// that the request with this idempotency key has had. It fails if it does neither.
	Once func(key string, answer func(context.Context)) error
}

// A Handler answers the protocol's routes.
type Handler struct {
	opts    Options
	ctx     context.Context
	mux     *http.ServeMux
	tenants map[string]tenant // by the prefix of their sandboxes' IDs
	signers signers
	secret  atomic.Pointer[string]
	room    atomic.Pointer[sandbox.Room]

	mu       sync.Mutex
	streams  map[*call]context.CancelCauseFunc
	alarms   map[string]*time.Timer
	changing map[string]chan struct{}
	watchers map[string]*watcher
}

// New returns a handler whose work in the background ends with ctx.
func New(ctx context.Context, opts Options) *Handler {
	h := &Handler{
		opts: opts, ctx: ctx, mux: http.NewServeMux(), tenants: map[string]tenant{},
		streams: map[*call]context.CancelCauseFunc{}, alarms: map[string]*time.Timer{}, watchers: map[string]*watcher{},
		changing: map[string]chan struct{}{},
	}
	for name, keys := range opts.Keys {
		h.tenants[prefixOf(name)] = tenant{name, keys}
	}
	for pattern := range routes {
		h.mux.Handle(pattern, http.NotFoundHandler()) // it only matches
	}
	return h
}

// A kind says who may use a route, and how its errors look.
type kind uint8

const (
	control kind = iota // takes an API key
	inside              // takes an access token, as all that follow do
	signed              // or a signature
	unary
	streaming
)

type route struct {
	kind    kind
	handle  func(*call) error
	arrival Body
	// params are all that its query may have.
	params []string
}

const processes, files = "POST /process.Process/", "POST /filesystem.Filesystem/"

var fileParams = []string{"path", "username", "signature", "signature_expiration"}

var routes = map[string]route{
	"POST /sandboxes":                 {handle: (*call).createOnce},
	"POST /v2/sandboxes":              {handle: (*call).createOnce},
	"GET /sandboxes":                  {handle: (*call).list, params: []string{"metadata"}},
	"GET /v2/sandboxes":               {handle: (*call).list, params: listParams},
	"GET /sandboxes/{id}":             {handle: (*call).describe},
	"DELETE /sandboxes/{id}":          {handle: (*call).kill},
	"POST /sandboxes/{id}/connect":    {handle: (*call).connect},
	"POST /v2/sandboxes/{id}/connect": {handle: (*call).connect},
	"POST /sandboxes/{id}/timeout":    {handle: (*call).setTimeout},
	"POST /sandboxes/{id}/pause":      {handle: (*call).pause},
	"PUT /sandboxes/{id}/network":     {handle: (*call).setNetwork},
	"GET /sandboxes/{id}/metrics":     {handle: (*call).metrics, params: []string{"start", "end"}},

	"PUT /sandboxes/{id}/paused-retention": {handle: (*call).setRetention},

	healthRoute:   {kind: inside, handle: (*call).health},
	"GET /files":  {kind: signed, handle: (*call).download, params: fileParams},
	"POST /files": {kind: signed, handle: (*call).upload, arrival: Streamed, params: fileParams},

	processes + "Start":       serverStream((*call).start),
	processes + "Connect":     serverStream((*call).attach),
	processes + "List":        method((*call).listProcesses),
	processes + "SendInput":   method((*call).sendInput),
	processes + "StreamInput": {kind: streaming, handle: (*call).streamInput, arrival: Interactive},
	processes + "CloseStdin":  method((*call).closeStdin),
	processes + "SendSignal":  method((*call).sendSignal),
	processes + "Update":      method((*call).resize),

	files + "Stat":             method((*call).stat),
	files + "MakeDir":          method((*call).makeDir),
	files + "Move":             method((*call).move),
	files + "Remove":           method((*call).remove),
	files + "ListDir":          method((*call).listDir),
	files + "WatchDir":         serverStream((*call).watchDir),
	files + "CreateWatcher":    method((*call).createWatcher),
	files + "GetWatcherEvents": method((*call).watcherEvents),
	files + "RemoveWatcher":    method((*call).removeWatcher),
}

const (
	healthRoute = "GET /health"
	otherRoute  = "other"

	headerKey     = "X-Api-Key" //nolint:gosec // a header's name
	headerSandbox = "E2b-Sandbox-Id"
	headerToken   = "X-Access-Token" //nolint:gosec // a header's name
)

// Route names the route of a request that is this protocol's, and is empty for
// any other. All of the routes that are refused have one name.
func (h *Handler) Route(r *http.Request) string {
	if _, pattern := h.mux.Handler(r); routes[pattern].handle != nil {
		return pattern
	}
	// A gateway may add an API key of its own to the daemon's other routes.
	ours := r.Header.Get(httpapi.HeaderToken) != "" || strings.HasPrefix(r.URL.Path, "/v1/") || strings.HasPrefix(r.Header.Get("Authorization"), "Bearer ")
	if r.Header.Get(headerSandbox) != "" || r.Header.Get(headerKey) != "" && !ours {
		return otherRoute
	}
	return ""
}

// Serve answers a request for the route that Route named, and returns the
// failure that the client was told of. After one that matches
// [http.ErrAbortHandler], the caller must cut the connection.
func (h *Handler) Serve(w http.ResponseWriter, r *http.Request, name string, gate Gate) error {
	c := &call{Handler: h, w: w, r: r, ctx: r.Context(), name: name, gate: gate, route: routes[name]}
	if c.handle == nil {
		if c.handle = (*call).refuse; r.Header.Get(headerSandbox) != "" {
			c.kind = inside
		}
	}
	return c.finish(c.run())
}
