package spawn

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire"
)

// KeeperArg is the argument with which a [Machine] needs the guest program run.
const KeeperArg = "keeper"

// A Machine is a [driver.Provider] of sandboxes that confine themselves on one
// Linux machine. All that it needs is a way to run the guest program there.
type Machine struct {
	// Launch runs the guest program with [KeeperArg], in a session of its own
	// and with no terminal, and returns its standard input and output. If
	// that stream has a method Succeeded() bool, which tells after Close that the
	// program has exited with 0, closing a temporary sandbox saves a launch.
	Launch wire.Dialer
	// Dir is the machine's state directory. Empty means the user's default.
	Dir string
	// Cgroup is a delegated cgroup below which limits are enforced. Empty means
	// the one that the guest program is started in.
	Cgroup string
	// Isolation is the level of a Spec that names none. Empty means namespaces.
	Isolation driver.Isolation
	// Grace is how long a client may take to redial. Leave it 0 where a
	// connection cannot be cut.
	Grace time.Duration
}

var _ driver.Provider = (*Machine)(nil)

// CheckIsolation refuses a level that a Machine does not have.
func CheckIsolation(level driver.Isolation) error {
	switch level {
	case "", driver.IsolationNamespace, driver.IsolationLandlock, driver.IsolationNone:
		return nil
	}
	return driver.Errorf(fs.ErrInvalid, "unknown isolation %q: this backend has namespace, landlock and none", level)
}

// ask sends a request to a new keeper, and returns its stream unless it fails.
func (m *Machine) ask(ctx context.Context, req wire.KeeperRequest) (io.ReadWriteCloser, wire.KeeperReply, error) {
	conn, err := m.Launch(ctx)
	if err != nil {
		return nil, wire.KeeperReply{}, err
	}
	reply, err := m.exchange(ctx, conn, req)
	if err != nil {
		return nil, reply, err
	}
	return conn, reply, nil
}

// exchange closes conn when it fails.
func (m *Machine) exchange(ctx context.Context, conn io.ReadWriteCloser, req wire.KeeperRequest) (reply wire.KeeperReply, err error) {
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	req.Dir, req.Cgroup = m.Dir, m.Cgroup
	for err = wire.WriteMessage(conn, &req); err == nil; {
		if err = wire.ReadMessage(conn, &reply); err != nil || reply.Progress == nil {
			break
		}
		if req.Spec.Progress != nil {
			req.Spec.Progress(*reply.Progress)
		}
	}
	switch {
	case !stop():
		err = ctx.Err()
	case err != nil:
		err = driver.Errorf(driver.ErrUnavailable, "the guest program did not answer: %s", err.Error())
	default:
		err = reply.Err.Err()
	}
	if err != nil {
		conn.Close()
	}
	return reply, err
}

func (m *Machine) askOnce(ctx context.Context, req wire.KeeperRequest) (wire.KeeperReply, error) {
	conn, reply, err := m.ask(ctx, req)
	if err == nil {
		conn.Close()
	}
	return reply, err
}

// Create implements [driver.Provider].
func (m *Machine) Create(ctx context.Context, spec driver.Spec) (driver.Sandbox, error) {
	if err := NewRecord(spec).CheckSources(); err != nil {
		return nil, err
	}
	spec.Isolation = cmp.Or(spec.Isolation, m.Isolation)
	id := NewID()
	conn, err := m.Launch(ctx)
	if err != nil {
		return nil, err
	}
	_, err = m.exchange(ctx, conn, wire.KeeperRequest{Op: wire.KeeperCreate, Spec: spec, ID: id})
	asked := err == nil
	var sb driver.Sandbox
	if asked {
		sb, err = m.connect(ctx, conn, spec.Name, id, !spec.Keep)
	}
	if err != nil && (asked || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)) {
		// The keeper cleans up by itself; this waits for it, but not on a dead link.
		cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
		defer cancel()
		_ = m.remove(cleanup, spec.Name, id)
	}
	return sb, err
}

// Open implements [driver.Provider].
func (m *Machine) Open(ctx context.Context, name string, secrets []driver.Mount) (driver.Sandbox, error) {
	conn, reply, err := m.ask(ctx, wire.KeeperRequest{Op: wire.KeeperOpen, Spec: driver.Spec{Name: name, Mounts: secrets}})
	if err != nil {
		return nil, err
	}
	sb, err := m.connect(ctx, conn, name, reply.ID, false)
	if err == nil && reply.Paused {
		if err = sb.Resume(ctx); err != nil {
			return nil, errors.Join(err, sb.Close())
		}
	}
	return sb, err
}

func (m *Machine) connect(ctx context.Context, conn io.ReadWriteCloser, name, id string, owner bool) (driver.Sandbox, error) {
	client, err := Connect(ctx, conn, Options{Owner: owner, Grace: m.Grace, Redial: func(ctx context.Context) (io.ReadWriteCloser, error) {
		conn, _, err := m.ask(ctx, wire.KeeperRequest{Op: wire.KeeperJoin, Spec: driver.Spec{Name: name}, ID: id})
		return conn, err
	}})
	if err != nil {
		return nil, err
	}
	return m.steward(id, &Sandbox{Client: client, Temporary: owner, Remove: func(ctx context.Context) error {
		// The keeper of a temporary sandbox deletes it, or exits with a failure.
		if process, ok := conn.(interface{ Succeeded() bool }); ok && owner && process.Succeeded() {
			return nil
		}
		return m.remove(ctx, name, id)
	}}), nil
}

func (m *Machine) remove(ctx context.Context, name, id string) error {
	reply, err := m.askOnce(ctx, wire.KeeperRequest{Op: wire.KeeperDestroy, Spec: driver.Spec{Name: name}, ID: id})
	if errors.Is(reply.Err.Err(), fs.ErrNotExist) {
		return nil
	}
	return err
}

// List implements [driver.Provider].
func (m *Machine) List(ctx context.Context) ([]driver.Info, error) {
	reply, err := m.askOnce(ctx, wire.KeeperRequest{Op: wire.KeeperList})
	return reply.List, err
}

// Destroy implements [driver.Provider].
func (m *Machine) Destroy(ctx context.Context, name string) error {
	_, err := m.askOnce(ctx, wire.KeeperRequest{Op: wire.KeeperDestroy, Spec: driver.Spec{Name: name}})
	return err
}

// Prune implements [driver.Provider].
func (m *Machine) Prune(ctx context.Context, limit int) (driver.PruneReport, error) {
	reply, err := m.askOnce(ctx, wire.KeeperRequest{Op: wire.KeeperPrune, Limit: limit})
	return reply.Pruned, err
}

// Close implements [driver.Provider]. A Machine holds nothing.
func (m *Machine) Close() error { return nil }
