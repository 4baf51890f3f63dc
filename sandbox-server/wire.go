package server

import (
	"bufio"
	"context"
	"net"
	"net/http"
	"strings"

	"github.com/coder/websocket"

	"github.com/sandseam/sandseam/sandbox/wire"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

// wire hands a connection to the sandbox's wire server. It starts nothing, as
// the client may only be redialling.
func (c *call) wire() error {
	var in *instance
	err := c.view.with(c.ctx, c.name(), func(b *box) (err error) {
		in, err = b.reach(c.ctx, c.view.id, nil)
		return err
	})
	if err != nil {
		return err
	}
	if h := c.r.Header; !strings.EqualFold(h.Get("Upgrade"), "websocket") || !strings.Contains(strings.ToLower(h.Get("Connection")), "upgrade") {
		return invalid("this route is a WebSocket: a proxy must pass on the headers Upgrade and Connection")
	}
	// No origin needs checking: a page cannot borrow a token as it can a cookie.
	ws, err := websocket.Accept(roomy{c.w.ResponseWriter}, c.r, &websocket.AcceptOptions{InsecureSkipVerify: true})
	if c.w.status = http.StatusSwitchingProtocols; err != nil {
		c.w.status = http.StatusBadRequest
		return nil // Accept has answered
	}
	conn := httpapi.Stream(ws, websocket.MessageBinary)
	if c.server.opts.Replicated {
		c.relay(in, conn)
		return nil
	}
	defer context.AfterFunc(c.ctx, func() { conn.Close() })()
	_ = in.wire.Serve(conn) // its error has gone to the client
	return nil
}

// roomy gives a WebSocket a write buffer that holds a small call's whole reply.
// With the usual 4 KiB it would go out as several packets.
type roomy struct{ http.ResponseWriter }

func (w roomy) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffers, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil {
		buffers.Writer = bufio.NewWriterSize(conn, 16<<10)
	}
	return conn, buffers, err
}

// checkHello decides on a new wire session.
func (t *tenant) checkHello(in *instance, hello wire.Hello) error {
	switch most := t.server.opts.Limits.Grace; {
	case t.server.draining.Load():
		return errDraining
	case hello.Grace > most:
		return refuse("--max-grace", "a grace of more than %v", most)
	case hello.Grace < 0:
		return invalid("the grace cannot be negative")
	case hello.Owner && !in.keep && (!in.Owned || in.tied() && in.unowned == nil):
		return invalid("only a sandbox made with attach can have an owner")
	}
	return nil
}

func (t *tenant) admit(in *instance, hello wire.Hello) (wire.Service, error) {
	s, owner := t.server, hello.Owner && in.tied()
	if err := t.checkHello(in, hello); err != nil {
		return wire.Service{}, err
	}
	if err := t.requests.take(1); err != nil {
		return wire.Service{}, err
	}
	ctx, cancel := context.WithTimeout(in.ctx, backendWait)
	defer cancel()
	sb, err := (&view{tenant: t, id: in.ID, via: "wire"}).Open(ctx, in.Name, nil)
	if err != nil {
		t.requests.give(1)
		return wire.Service{}, err
	}
	// Owners are counted, because one whose welcome was lost greets again.
	if owner {
		in.owners.Add(1)
		in.unowned.Stop()
	}
	s.metrics.sessions.Inc()
	return wire.Service{Guest: metered{sb, &t.streams}, Info: sb.Info(), Hold: t.results.hold, Done: func() {
		sb.Close()
		t.requests.give(1)
		s.metrics.sessions.Dec()
		if owner && in.owners.Add(-1) == 0 {
			t.abandon(in, "its owner left")
		}
	}}, nil
}
