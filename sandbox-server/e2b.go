package server

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox-server/e2b"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

func (s *Server) newE2B() *e2b.Handler {
	keys := map[string][]string{}
	for _, t := range s.opts.Tenants {
		keys[t.Name] = t.Tokens
	}
	policy := &s.opts.Policy
	return e2b.New(s.ctx, e2b.Options{
		Keys: keys, Templates: slices.Collect(maps.Keys(policy.NamedImages)), Limits: policy.Limits, Upload: s.opts.Limits.Upload,
		OpenNetwork: policy.OpenNetwork, Egress: s.opts.Egress != nil, Secret: s.e2bSecret,
		Tenant: func(name string) e2b.Sandboxes { return e2bView{&view{tenant: s.tenants[name], via: "e2b"}} },
		All: func(ctx context.Context) (all []driver.Info, err error) {
			snap, err := s.survey(ctx)
			for name, found := range snap.tenants {
				for _, l := range found {
					all = append(all, s.tenants[name].outward(l.record, l.info).Info)
				}
			}
			return all, err
		},
	})
}

// e2bSecret returns the store's, which the first daemon to need one makes.
func (s *Server) e2bSecret(ctx context.Context) (string, error) {
	secrets, key := newTable[string](s, s.opts.Store, "secrets"), digest("e2b")
	for {
		found, err := secrets.get(ctx, key)
		if err != nil || found.text != nil {
			return found.value, err
		}
		if _, _, err := secrets.swap(ctx, key, found, new(rand.Text())); err != nil {
			return "", err
		}
	}
}

// besideE2B passes to next the requests that are not in E2B's protocol.
func (s *Server) besideE2B(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name := s.e2b.Route(r)
		if name == "" {
			next.ServeHTTP(w, r)
			return
		}
		began, c := time.Now(), newCall(s, w, r)
		defer c.finish()
		c.serveE2B(name)
		c.account(name, began)
	})
}

// serveE2B holds that protocol to the limits of the others. It tells its client
// of a failure by itself, so only the log is told here.
func (c *call) serveE2B(name string) {
	s, leave := c.server, func() {}
	defer func() { leave() }()
	ctx, cancel := context.WithCancel(c.r.Context())
	defer cancel()
	defer context.AfterFunc(s.ctx, cancel)()
	admit := func(tenant, id string, body e2b.Body) (e2b.Sandboxes, io.Reader, error) {
		c.view = view{tenant: s.tenants[tenant], via: "e2b", remote: c.r.RemoteAddr}
		c.r.SetPathValue("name", id)
		if err := s.begin(); err != nil {
			return nil, nil, err
		}
		leave = s.end
		if err := c.view.requests.take(1); err != nil {
			return nil, nil, err
		}
		leave = func() { c.view.requests.give(1); s.end() }
		if c.body.limit, c.body.sparse = s.opts.Limits.Upload, body == e2b.Interactive; body != e2b.Whole {
			return e2bView{&c.view}, &c.body, nil
		}
		err := c.receive(false)
		return e2bView{&c.view}, bytes.NewReader(c.data.bytes), err
	}
	if err := s.e2b.Serve(flusher{&c.w}, c.r.WithContext(ctx), name, e2b.Gate{Admit: admit, Once: c.onceE2B}); err != nil {
		c.failure, _ = httpapi.NewError(err)
		c.cut = errors.Is(err, http.ErrAbortHandler)
	}
	c.w.WriteHeader(http.StatusOK) // unless there has been a reply
}

func (c *call) onceE2B(key string, answer func(context.Context)) error {
	ctx, cancel := context.WithCancel(c.server.ctx) // a repeat will want the result
	defer cancel()
	c.key = key
	err := c.once(func(*call) error { answer(ctx); return nil }, cancel)
	if reused, ok := errors.AsType[withStatus](err); ok {
		return driver.Errorf(fs.ErrExist, "%s", reused.Error()) // that protocol has 409 for it
	}
	return err
}

// A flusher lets an [http.ResponseController] flush a reply, at the client's pace.
type flusher struct{ *reply }

func (f flusher) FlushError() error { return f.flush() }

// An e2bView is a tenant's sandboxes as package e2b needs them.
type e2bView struct{ *view }

func (v e2bView) Create(ctx context.Context, spec driver.Spec, egress *httpapi.Egress) (*sandbox.Sandbox, error) {
	v.movable, v.egress = true, egress
	sb, err := sandbox.NewProvider(policed(v)).Create(ctx, spec)
	return sb, bare(err)
}

func (v e2bView) Open(ctx context.Context, name string) (*sandbox.Sandbox, error) {
	sb, err := sandbox.NewProvider(v.view).Open(ctx, name)
	return sb, bare(err)
}

func (v e2bView) SetDeadline(ctx context.Context, name string, at time.Time) error {
	return v.setDeadline(ctx, name, at)
}

func (v e2bView) SetEgress(ctx context.Context, name string, rules httpapi.Egress) error {
	return v.setEgress(ctx, name, rules)
}

// Info asks the backend only when no connection can tell, since opening one would wake the sandbox.
func (v e2bView) Info(ctx context.Context, name string) (info driver.Info, err error) {
	var l *lease
	err = v.with(ctx, name, func(b *box) error {
		in, err := b.find(ctx, "")
		if err == nil && in.link != nil {
			l = v.lease(in)
		}
		return err
	})
	if err != nil {
		return info, err
	}
	if l != nil {
		defer l.Close()
		return l.Info(), nil
	}
	list, err := v.List(ctx)
	at := slices.IndexFunc(list, func(info driver.Info) bool { return info.Name == name })
	switch {
	case err != nil:
		return info, err
	case at < 0:
		return info, errNoSandbox(name)
	}
	return list[at], nil
}
