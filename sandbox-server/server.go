// Package server serves any sandbox provider over HTTP, to tenants who see only
// their own sandboxes: the /v1 API, the wire over a WebSocket, the plain
// protocol, and that of E2B's SDKs.
//
//	s, err := server.New(ctx, provider, server.Options{
//		Tenants: []server.Tenant{{Name: "ci", Tokens: []string{token}}},
//	})
//	defer s.Close()
//	err = http.Serve(listener, s)
//
// What a server knows of a sandbox is in that sandbox's name and labels on the
// backend, and in a [Store]. Replicas that share both can stand in for each other.
package server

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox-server/e2b"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/pool"
)

// sweepEvery is how often ended sandboxes are deleted and unused connections closed.
const sweepEvery = time.Minute

// A Server is an [http.Handler]. It guards against clients that are slow with a
// body or a reply; the [http.Server] should set only ReadHeaderTimeout and IdleTimeout.
type Server struct {
	opts    Options
	backend driver.Provider
	tenants map[string]*tenant
	tokens  []credential
	mux     http.Handler
	e2b     *e2b.Handler
	metrics *metrics
	audit   *auditor

	pool     *pool.Pool[loose] // nil without Options.Pool
	warmSpec driver.Spec

	id                  string // of this run, among the replicas
	records, ownRecords table[record]
	keys                table[sharedKey]
	replicas            table[time.Time]
	lastBeat            row[time.Time]
	stopBeating         func()
	keysSwept           time.Time

	ctx      context.Context // ends when Close begins
	stop     context.CancelFunc
	sweeper  sync.WaitGroup
	draining atomic.Bool
	busy     atomic.Int64 // requests and commands that Shutdown waits for
}

// New returns a server of p's sandboxes, having found those that an earlier one
// left. The context bounds the call. Close the server before p.
func New(ctx context.Context, p *sandbox.Provider, opts Options) (*Server, error) {
	if err := opts.prepare(); err != nil {
		return nil, err
	}
	s := &Server{opts: opts, backend: p.Driver(), tenants: map[string]*tenant{}, audit: newAuditor(opts)}
	if err := s.addTenants(); err != nil {
		return nil, err
	}
	s.id, s.stopBeating = digest(rand.Text()), func() {}
	s.records, s.ownRecords = newTable[record](s, opts.Store, "sandboxes"), newTable[record](s, newMemoryStore(), "sandboxes")
	s.keys, s.replicas = newTable[sharedKey](s, opts.Store, "keys"), newTable[time.Time](s, opts.Store, "replicas")
	s.metrics = newMetrics(s)
	s.mux = s.besideE2B(s.newMux())
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.e2b = s.newE2B()
	if err := s.start(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Server) start(ctx context.Context) error {
	if s.opts.Replicated {
		if err := s.beat(ctx); err != nil {
			return err
		}
		s.stopBeating = s.keepBeating()
	}
	if err := s.sweep(ctx); err != nil {
		return fmt.Errorf("list the backend's sandboxes: %w", err)
	}
	s.sweeper.Go(s.keepSweeping)
	return s.startPool()
}

func (s *Server) keepSweeping() {
	for tick := time.Tick(sweepEvery); ; {
		select {
		case <-s.ctx.Done():
			return
		case <-tick:
		}
		ctx, cancel := context.WithTimeout(s.ctx, backendWait)
		if err := s.sweep(ctx); err != nil && s.ctx.Err() == nil {
			s.opts.Log.Warn("cannot list the backend's sandboxes", "error", err)
		}
		cancel()
	}
}

func (s *Server) sweep(ctx context.Context) error {
	snap, err := s.survey(ctx)
	if err != nil {
		return err
	}
	for _, t := range s.tenants {
		t.reconcile(ctx, snap, sandbox.PruneLimit)
		for _, l := range snap.tenants[t.name] {
			s.e2b.Review(t.name, t.outward(l.record, l.info).Info)
		}
		t.keys.expire()
		t.trimKeys(ctx)
	}
	for _, l := range snap.displaced {
		// Its maker would have destroyed it by now. But it may be the records that were lost.
		if time.Since(l.info.Created) > settle {
			s.opts.Log.Warn("a kept sandbox waits for its name, which another has", "tenant", l.record.Tenant, "sandbox", l.record.Name, "backend_name", l.info.Name)
		}
	}
	if err = s.sweepOrphans(ctx, snap.unnamed); s.opts.Replicated {
		err = errors.Join(err, s.sweepReplicas(ctx))
	}
	if err != nil && s.ctx.Err() == nil {
		s.opts.Log.Warn("cannot sweep what is left over", "error", err)
	}
	return nil
}

var errDraining = driver.Errorf(driver.ErrUnavailable, "the daemon is shutting down")

// begin admits a piece of work, which must call end.
func (s *Server) begin() error {
	if s.busy.Add(1); s.draining.Load() {
		s.end()
		return errDraining
	}
	return nil
}

func (s *Server) end() { s.busy.Add(-1) }

// Shutdown refuses new work, waits until the requests and commands under way
// have finished or ctx has ended, and then calls Close. Keep the listener open
// meanwhile, so that a wire session that is cut can still resume.
func (s *Server) Shutdown(ctx context.Context) error {
	s.draining.Store(true)
	for tick := time.Tick(10 * time.Millisecond); s.busy.Load() > 0 && ctx.Err() == nil; {
		<-tick
	}
	return s.Close()
}

// Close ends every command and wire session, and destroys the temporary
// sandboxes. Kept ones go on running. A replica destroys only its pool, and the
// wire sessions that it relayed go on through another.
func (s *Server) Close() error {
	s.draining.Store(true)
	s.stop()
	s.sweeper.Wait()
	defer s.stopBeating()
	var (
		wg    sync.WaitGroup
		mu    sync.Mutex
		errs  []error
		slots = make(chan struct{}, 32)
	)
	if s.pool != nil {
		errs = append(errs, s.pool.Close())
	}
	for _, t := range s.tenants {
		for _, name := range t.names() {
			slots <- struct{}{}
			wg.Go(func() {
				defer func() { <-slots }()
				err := t.with(context.Background(), name, (*box).forget)
				mu.Lock()
				defer mu.Unlock()
				errs = append(errs, err)
			})
		}
	}
	wg.Wait()
	return errors.Join(errs...)
}

func invalid(format string, args ...any) error {
	return driver.Errorf(fs.ErrInvalid, format, args...)
}
