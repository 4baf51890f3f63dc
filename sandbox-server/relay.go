package server

import (
	"context"
	"errors"
	"io"
	"log/slog"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire"
)

// relay passes a wire connection on to the guest, where the session then lives.
// So when this replica dies, the client resumes through another.
func (c *call) relay(in *instance, conn io.ReadWriteCloser) {
	s, t := c.server, c.view.tenant
	var l *lease
	counted := func() bool {
		if t.commands.take(1) != nil {
			s.metrics.commands.WithLabelValues("refused").Inc()
			return false
		}
		return true
	}
	r := wire.Relay{
		Admit: func(hello *wire.Hello) (_ driver.Ports, err error) {
			hello.Owner = hello.Owner && !in.keep
			if l, err = t.admitRelay(in, *hello); err != nil {
				return nil, err
			}
			s.metrics.sessions.Inc()
			return l.link, nil
		},
		Run: func(cmd driver.Cmd) (func(driver.Exit, error), bool) {
			if !counted() {
				return nil, false
			}
			number := l.auditCommand("run", cmd)
			return func(exit driver.Exit, err error) {
				if t.commands.give(1); !errors.Is(err, wire.ErrUnseen) {
					l.auditExit(number, exit, err)
				}
			}, true
		},
		Detach: func(cmd driver.Cmd) bool {
			if !counted() {
				return false
			}
			defer t.commands.give(1)
			l.auditCommand("detach", cmd)
			s.metrics.commands.WithLabelValues("detached").Inc()
			return true
		},
		Control: func(req driver.Control) { l.auditControl(req) }, // l is set later
	}
	if err := r.Serve(in.ctx, conn); l == nil {
		s.opts.Log.Debug("a wire connection was not admitted", slog.Any("error", err))
		return
	}
	s.metrics.sessions.Dec()
	l.link.checked.Store(nil) // it may have been the guest that ended
	l.Close()
}

func (t *tenant) admitRelay(in *instance, hello wire.Hello) (*lease, error) {
	ctx, cancel := context.WithTimeout(in.ctx, backendWait)
	defer cancel()
	if hello.Redial == 0 {
		if err := t.checkHello(in, hello); err != nil {
			return nil, err
		}
	} else if in.keep && in.Secrets {
		// To open one that has stopped would start it without its secrets.
		if found, _, err := t.refresh(ctx, 0); err != nil {
			return nil, err
		} else if found[in.Name].info.State == driver.StateStopped {
			return nil, errNoSandbox(in.Name)
		}
	}
	return (&view{tenant: t, id: in.ID, via: "wire"}).open(ctx, in.Name, nil)
}
