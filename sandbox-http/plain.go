package http

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

// A session is a sandbox as the plain protocol reaches it.
type session struct {
	driver.Unsupported
	c    *client
	info driver.Info
	// query keeps sandboxd from making a sandbox anew that has ended.
	query string
	open  context.Context
	end   context.CancelFunc
}

func newSession(c *client, info driver.Info, id string) *session {
	s := &session{c: c, info: info}
	if id != "" {
		s.query = "?" + url.Values{httpapi.QueryID: {id}}.Encode()
	}
	s.open, s.end = context.WithCancel(context.Background())
	return s
}

func beyondPlain(what, remedy string) error {
	return driver.Errorf(errors.ErrUnsupported, "the plain protocol has no %s: %s", what, remedy)
}

// createSession is Create on a daemon that has only the plain protocol, where a
// session is kept, and has nothing but a name.
func (p *provider) createSession(ctx context.Context, spec driver.Spec) (driver.Sandbox, error) {
	for _, field := range []struct {
		name string
		set  bool
	}{
		{"TTL", spec.TTL != 0}, {"IdleTimeout", spec.IdleTimeout != 0}, {"Labels", len(spec.Labels) > 0}, {"Image", spec.Image != ""},
		{"Platform", spec.Platform != ""}, {"Workspace", spec.Workspace != ""}, {"User", spec.User != ""}, {"Env for a whole sandbox", len(spec.Env) > 0},
		{"Mounts", len(spec.Mounts) > 0}, {"Network", spec.Network != ""}, {"Limits", spec.Limits != driver.Limits{}}, {"Isolation", spec.Isolation != ""},
	} {
		if field.set {
			return nil, beyondPlain(field.name, "leave it out, or use sandboxd")
		}
	}
	if !spec.Keep {
		return nil, beyondPlain("way to delete a sandbox", "set Keep, or use sandboxd")
	}
	return p.openSession(ctx, spec.Name, true)
}

// openSession makes the session if it is new, as any use of one does. A session
// shows that it was there before only by having files.
func (p *provider) openSession(ctx context.Context, name string, fresh bool) (driver.Sandbox, error) {
	// Such a daemon promises no isolation, so none is declared.
	s := newSession(p.client, driver.Info{Name: name, State: driver.StateRunning, Keep: true, Created: time.Now(), Capabilities: driver.Capabilities{
		Isolation: driver.IsolationNone, Network: driver.NetworkOpen, Commands: true,
		Gaps: []driver.Gap{
			driver.GapFiles, driver.GapMetadata, driver.GapProcessList, driver.GapSignals,
			driver.GapSockets, driver.GapSharedTmp, driver.GapKernel, driver.GapProcessCap,
		},
	}}, "")
	script := `printf '%s\n' "$PWD" "$HOME" "$EUID"`
	if fresh {
		script = `for f in *; do fail exists 'a sandbox with that name has files: open it, or choose another name'; done; ` + script
	}
	out, err := s.helper(ctx, true, script)
	if err != nil {
		return nil, err
	}
	lines := strings.Split(out, "\n")
	if len(lines) != 4 || !path.IsAbs(lines[0]) {
		return nil, p.garbled(request{harmless: true}, "its shell printed "+p.excerpt([]byte(out)))
	}
	s.info.Workspace, s.info.Home, s.info.User = lines[0], lines[1], lines[2]
	return s, nil
}

func (s *session) Info() driver.Info { return s.info }

func (s *session) Destroy(context.Context) error {
	return beyondPlain("way to delete a sandbox", "ask the daemon's operator, or use sandboxd")
}

func (s *session) Close() error {
	s.end()
	return nil
}

// post sends a request that the daemon does not deduplicate: unless it is
// harmless, it is never sent again once it may have arrived.
func (s *session) post(ctx context.Context, route string, harmless bool, in, out any) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.open, cancel)()
	err := s.c.call(ctx, request{method: http.MethodPost, path: "/" + s.info.Name + "/" + route + s.query, in: in, out: out, harmless: harmless})
	if err != nil && s.open.Err() != nil {
		return driver.Errorf(fs.ErrClosed, "the sandbox is closed")
	}
	return err
}

// failure returns the error that a reply of 200 can still hold.
func (s *session) failure(done httpapi.PlainDone) error {
	if done.Error == nil {
		return nil
	}
	return errors.New(cmp.Or(s.c.clean(*done.Error), "the daemon failed, and gave no reason"))
}

func (s *session) change(ctx context.Context, route string, harmless bool, in any) error {
	var done httpapi.PlainDone
	err := s.post(ctx, route, harmless, in, &done)
	return cmp.Or(err, s.failure(done))
}

func (s *session) seed(ctx context.Context, from httpapi.PlainSeed) error {
	return s.change(ctx, "seed", false, from)
}
