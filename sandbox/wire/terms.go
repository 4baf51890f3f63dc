package wire

import (
	"cmp"
	"context"
	"io"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// A guest takes these for ports of its own. So they reach it through every
// backend and middleware, and package sandbox keeps programs from them.
const (
	portRelay = -1
	portTerms = -2
)

// Terms are what a daemon settles with a guest once it knows whom the sandbox
// is for. The guest then holds to them with no daemon alive.
type Terms struct {
	// Env replaces the sandbox's.
	Env map[string]string
	// IdleTimeout replaces the sandbox's. Zero means none.
	IdleTimeout time.Duration
	// TTL, if set, ends the sandbox this long from now.
	TTL time.Duration
	// OwnerWait, if set, ends the sandbox with its last relayed session that
	// is an owner, or after this long if none has come.
	OwnerWait time.Duration
}

// Settle gives a guest its terms, before any command runs. With nil it only
// checks that the guest has some, which one that has restarted has not: the
// error is then [io/fs.ErrNotExist].
func Settle(ctx context.Context, guest driver.Ports, terms *Terms) error {
	conn, err := guest.Dial(ctx, portTerms)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	var failure *Error
	if err = WriteMessage(conn, &terms); err == nil {
		err = ReadMessage(conn, &failure)
	}
	if err != nil {
		return cmp.Or(ctx.Err(), driver.Errorf(driver.ErrUnavailable, "the guest did not answer: %s", err.Error()))
	}
	return failure.Err()
}

// A tunnel is a call's data both ways, as a connection.
type tunnel struct {
	io.Reader
	io.Writer
	close func()
}

func (t tunnel) Close() error {
	t.close()
	return nil
}

// dialSelf serves one of the guest's own ports.
func (s *session) dialSelf(ctx context.Context, c served, port int) error {
	if err := c.sendValue(kindValue, &port); err != nil {
		return err
	}
	conn := tunnel{c.body(), writer{c.stream, kindData}, c.Close}
	if port == portTerms {
		var terms *Terms
		if err := ReadMessage(conn, &terms); err != nil {
			return err
		}
		failure := NewError(s.server.Settle(terms))
		return WriteMessage(conn, &failure)
	}
	if s.Busy != nil { // only the calls inside count
		s.Busy(-1)
		defer s.Busy(1)
	}
	if s.server.serve(conn, true) == nil { // else the client has been told
		<-ctx.Done()
	}
	return nil
}
