package server

import (
	"cmp"
	"context"
	_ "embed" // the OpenAPI document
	"errors"
	"io/fs"
	"log/slog"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

//go:embed openapi.json
var openAPI []byte

type route struct {
	method, path string
	handle       func(*call) error
	// query names the parameters that a route of /v1 takes, beside a sandbox's ID.
	query []string
	// streams reports whether a request's body is too large to hold in memory.
	streams func(*http.Request) bool
	// resumes marks the route that goes on during a shutdown, and at the limit of requests.
	resumes bool
}

const sandboxPath = "/v1/sandboxes/{name}"

var routes = []route{
	{method: "GET", path: "/healthz", handle: func(c *call) error { return c.json(http.StatusOK, httpapi.Health{OK: true}) }},
	{method: "GET", path: "/metrics", handle: (*call).metrics},
	{method: "GET", path: "/v1/openapi.json", handle: func(c *call) error { return c.send(http.StatusOK, httpapi.TypeJSON, openAPI) }},

	{method: "POST", path: "/v1/sandboxes", handle: (*call).create},
	{method: "GET", path: "/v1/sandboxes", handle: (*call).list},
	{method: "POST", path: "/v1/prune", handle: (*call).prune},
	{method: "GET", path: sandboxPath, handle: (*call).inspect},
	{method: "DELETE", path: sandboxPath, handle: (*call).destroy, query: []string{httpapi.QueryCreated}},
	{method: "POST", path: sandboxPath + "/open", handle: (*call).open},
	{method: "POST", path: sandboxPath + "/pause", handle: (*call).pause},
	{method: "POST", path: sandboxPath + "/resume", handle: (*call).resume},
	{method: "GET", path: sandboxPath + "/stats", handle: (*call).stats},
	{method: "GET", path: sandboxPath + "/egress", handle: (*call).getEgress},
	{method: "PUT", path: sandboxPath + "/egress", handle: (*call).putEgress},
	{method: "POST", path: sandboxPath + "/exec", handle: (*call).exec},
	{method: "GET", path: sandboxPath + "/files", handle: (*call).readFile, query: []string{"path", "user", "offset", "length"}},
	{method: "PUT", path: sandboxPath + "/files", handle: (*call).writeFile, query: []string{"path", "user", "mode"}, streams: func(*http.Request) bool { return true }},
	{method: "POST", path: sandboxPath + "/seed", handle: (*call).seed, query: []string{"into", "overwrite"}, streams: isArchive},
	{method: "GET", path: sandboxPath + "/wire", handle: (*call).wire, resumes: true},

	{method: "POST", path: "/{session}/exec", handle: (*call).plainExec},
	{method: "POST", path: "/{session}/put", handle: (*call).plainPut},
	{method: "POST", path: "/{session}/get", handle: (*call).plainGet},
	{method: "POST", path: "/{session}/seed", handle: (*call).plainSeed},
}

func (s *Server) newMux() *http.ServeMux {
	mux, methods := http.NewServeMux(), map[string][]string{}
	add := func(pattern string, rt route) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { s.serve(w, r, &rt) })
	}
	for _, rt := range routes {
		add(rt.method+" "+rt.path, rt)
		methods[rt.path] = append(methods[rt.path], rt.method)
	}
	for path, allowed := range methods {
		add(path, route{handle: func(c *call) error {
			c.w.Header().Set("Allow", strings.Join(allowed, ", "))
			return withStatus{invalid("this route takes %s", strings.Join(allowed, " or ")), http.StatusMethodNotAllowed}
		}})
	}
	add("/", route{handle: func(c *call) error {
		return driver.Errorf(fs.ErrNotExist, "there is no route %.200q: /v1/openapi.json lists them", c.r.URL.Path)
	}})
	return mux
}

// ServeHTTP implements [http.Handler].
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// The mux would redirect these, before any token was checked.
	if p := r.URL.EscapedPath(); !path.IsAbs(p) || path.Clean(p) != p {
		s.serve(w, r, &route{handle: func(*call) error { return invalid(`bad path: it has a segment that is empty, "." or ".."`) }})
		return
	}
	s.mux.ServeHTTP(w, r)
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request, rt *route) {
	began := time.Now()
	c := newCall(s, w, r)
	defer c.finish()
	err := c.admit(rt)
	if err != nil {
		c.fail(err)
	}
	c.account(cmp.Or(strings.TrimSpace(rt.method+" "+rt.path), "other"), began)
}

// account counts and logs a request that has been answered.
func (c *call) account(name string, began time.Time) {
	s := c.server
	s.metrics.requests.WithLabelValues(name, strconv.Itoa(c.w.status)).Inc()
	s.metrics.requestSeconds.WithLabelValues(name).Observe(time.Since(began).Seconds())
	c.log(name, time.Since(began))
	if c.cut {
		panic(http.ErrAbortHandler) // so that half a reply cannot pass for a whole one
	}
}

// admit checks what every route has in common, and then runs its handler.
func (c *call) admit(rt *route) error {
	s := c.server
	t := s.authenticate(c.r)
	if t == nil {
		c.w.Header().Set("WWW-Authenticate", "Bearer")
		return httpapi.ErrUnauthorized
	}
	c.view = view{tenant: t, via: "v1", remote: c.r.RemoteAddr}
	if rt.method == "" {
		return rt.handle(c)
	}
	slots := &t.greetings
	if !rt.resumes {
		if err := s.begin(); err != nil {
			return err
		}
		defer s.end()
		slots = &t.requests
	}
	if err := slots.take(1); err != nil {
		return err
	}
	defer slots.give(1)
	if err := c.parseQuery(rt); err != nil {
		return err
	}

	if rt.method != http.MethodGet {
		c.key = c.r.Header.Get(httpapi.HeaderIdempotencyKey)
		if err := c.receive(rt.streams != nil && rt.streams(c.r)); err != nil {
			return err
		}
	}
	ctx := c.r.Context()
	if c.key != "" {
		ctx = context.WithoutCancel(ctx) // a repeat will want the result
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.ctx, cancel)()
	if c.ctx = ctx; c.key != "" {
		return c.once(rt.handle, cancel)
	}
	return rt.handle(c)
}

func (c *call) parseQuery(rt *route) (err error) {
	if c.r.URL.RawQuery == "" {
		return nil
	}
	if c.query, err = url.ParseQuery(c.r.URL.RawQuery); err != nil {
		return invalid("bad query: %w", err)
	}
	if c.view.id = c.query.Get(httpapi.QueryID); !strings.HasPrefix(rt.path, "/v1/") {
		return nil
	}
	for name, values := range c.query {
		if !slices.Contains(rt.query, name) && (name != httpapi.QueryID || !strings.HasPrefix(rt.path, sandboxPath)) {
			return invalid("this route has no parameter %.100q", name)
		}
		if len(values) > 1 {
			return invalid("the parameter %q is given twice", name)
		}
	}
	return nil
}

// log leaves out the URL and the headers, where a client may have put anything.
func (c *call) log(route string, took time.Duration) {
	attrs := append(make([]slog.Attr, 0, 8), slog.String("route", route), slog.Int("status", c.w.status),
		slog.Duration("duration", took), slog.String("remote", c.r.RemoteAddr))
	if t := c.view.tenant; t != nil {
		attrs = append(attrs, slog.String("tenant", t.name))
		if name := cmp.Or(c.name(), c.r.PathValue("session")); name != "" {
			attrs = append(attrs, slog.String("sandbox", c.server.audit.text(name)))
		}
	}
	level := slog.LevelInfo
	if e := c.failure; e != nil {
		if attrs = append(attrs, slog.String("code", e.Code)); e.Code == httpapi.CodeInternal || errors.Is(e, driver.ErrLost) {
			level, attrs = slog.LevelError, append(attrs, slog.String("error", c.server.audit.text(e.Message)))
		}
	}
	c.server.opts.Log.LogAttrs(context.Background(), level, "request", attrs...)
}

func (c *call) metrics() error {
	c.server.metrics.handler.ServeHTTP(&c.w, c.r)
	return nil
}
