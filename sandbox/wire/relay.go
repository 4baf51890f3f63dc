package wire

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire/internal/codec"
	"github.com/sandseam/sandseam/sandbox/wire/internal/mux"
)

const (
	// opRefused is what a relay makes of a request that it will not pass. It
	// cannot answer by itself, as both ends count the session's bytes.
	opRefused byte = 255 - iota
	// One of these answers a request that came in parts. The client sends it
	// again if no one relay can have seen them all.
	kindPartsTaken
	kindPartsLost
)

var errRefused = driver.Errorf(driver.ErrNoCapacity, "the daemon is at this tenant's limit of running commands, or of very large requests")

// acceptParts answers a request whose parts began on the connection of that number.
func (s *session) acceptParts(st stream, link uint64) error {
	if s.relayed && s.resumed.Load() != link {
		return cmp.Or(st.Send(kindPartsLost, nil), driver.ErrUnavailable)
	}
	return st.Send(kindPartsTaken, nil)
}

// A Relay passes one connection of a client on to a guest, which holds the
// session. So the client can resume through another relay, whatever became of
// this one.
//
// The callbacks come before the guest hears of a request, and may come again,
// here or at another relay, for one that a cut made the client send twice.
type Relay struct {
	// Admit decides on a connection, and may change its greeting. Its error goes to the client.
	Admit func(*Hello) (driver.Ports, error)
	// Run can refuse a command. Otherwise done is called once: with how it
	// ended, or with [ErrUnseen].
	Run func(driver.Cmd) (done func(driver.Exit, error), ok bool)
	// Detach can refuse one too.
	Detach  func(driver.Cmd) (ok bool)
	Control func(driver.Control)

	guest    io.Closer
	mu       sync.Mutex // guards running
	running  map[uint32]func(driver.Exit, error)
	arriving map[uint32][]byte // the streams whose request has yet to come whole
	held     int               // the bytes in arriving
}

// ErrUnseen means that a command's result did not pass through this [Relay].
var ErrUnseen = errors.New("the connection ended before the command")

// Serve returns when conn or the guest's end is closed or ctx ends, and closes conn.
func (r *Relay) Serve(ctx context.Context, conn io.ReadWriteCloser) error {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	guest, err := r.greet(ctx, conn)
	if err != nil {
		_ = WriteMessage(conn, &welcome{Err: NewError(err)})
		return err
	}
	defer context.AfterFunc(ctx, func() { guest.Close() })()
	r.guest, r.running, r.arriving = guest, map[uint32]func(driver.Exit, error){}, map[uint32][]byte{}
	requests := make(chan error)
	go func() {
		err := mux.Pass(guest, conn, r.request)
		guest.Close()
		requests <- err
	}()
	err = mux.Pass(conn, guest, r.reply)
	conn.Close()
	guest.Close()
	err = cmp.Or(<-requests, err)
	for id := range r.running {
		r.end(id, driver.Exit{ExitCode: -1}, ErrUnseen)
	}
	return err
}

// greet returns the guest's end, once the client has its welcome.
func (r *Relay) greet(ctx context.Context, conn io.ReadWriteCloser) (io.ReadWriteCloser, error) {
	ctx, cancel := context.WithTimeout(ctx, helloWait)
	defer cancel()
	defer time.AfterFunc(helloWait, func() { conn.Close() }).Stop()
	var hello Hello
	if err := ReadMessage(conn, &hello); err != nil {
		return nil, err
	}
	ports, err := r.Admit(&hello)
	if err != nil {
		return nil, err
	}
	guest, err := ports.Dial(ctx, portRelay)
	if err != nil {
		// As text: only the guest can say that a session is over.
		return nil, driver.Errorf(driver.ErrUnavailable, "%s", err.Error())
	}
	hello.Setup = nil
	reply, err := greet(ctx, guest, &hello)
	if err != nil {
		return nil, err
	}
	reply.Info = driver.Info{} // it has the backend's names
	if err := WriteMessage(conn, &reply); err != nil {
		guest.Close()
		return nil, err
	}
	return guest, nil
}

// request sees every request whole, or keeps it from running. The guest refuses
// one whose parts came over more than one connection.
func (r *Relay) request(f *mux.Frame) {
	parts, waited := r.arriving[f.Stream]
	if waited && (f.Message || f.Opens || f.Ends) {
		delete(r.arriving, f.Stream)
		r.held -= len(parts)
	}
	if f.Ends || f.Opens {
		defer r.end(f.Stream, driver.Exit{ExitCode: -1}, context.Canceled)
	}
	switch {
	case f.Opens && len(r.arriving) > mux.MaxStreams:
		r.guest.Close() // no correct client leaves so many without a request
	case f.Opens:
		r.arriving[f.Stream] = nil
	case !f.Message:
	case f.Kind == kindPart && waited && r.held+len(parts)+len(f.Payload) <= 4*maxRequest:
		r.arriving[f.Stream] = append(parts, f.Payload...)
		r.held += len(parts) + len(f.Payload)
	case f.Kind == kindPart && waited:
		f.Kind = opRefused
	case f.Kind != opRun && f.Kind != opDetach && f.Kind != opControl:
	case !r.show(f.Stream, f.Kind, append(parts, f.Payload...)):
		f.Kind = opRefused
	}
}

func (r *Relay) show(stream uint32, op byte, args []byte) (pass bool) {
	switch op {
	case opDetach:
		decoded(args, func(cmd driver.Cmd) { pass = r.Detach(cmd) })
		return pass
	case opControl:
		return decoded(args, r.Control)
	}
	decoded(args, func(req runRequest) {
		r.end(stream, driver.Exit{ExitCode: -1}, ErrUnseen)
		var done func(driver.Exit, error)
		if done, pass = r.Run(req.Cmd); pass {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.running[stream] = done
		}
	})
	return pass
}

func decoded[T any](args []byte, fn func(T)) bool {
	var v T
	if codec.Decode(args, &v) != nil {
		return false
	}
	fn(v)
	return true
}

func (r *Relay) reply(f *mux.Frame) {
	if !f.Ends {
		return
	}
	exit := driver.Exit{ExitCode: -1}
	var failure *Error
	if f.Kind != kindResult || codec.Decode(f.Payload, &failure, &exit) != nil {
		r.end(f.Stream, driver.Exit{ExitCode: -1}, ErrUnseen)
	} else {
		r.end(f.Stream, exit, failure.Err())
	}
}

func (r *Relay) end(stream uint32, exit driver.Exit, err error) {
	r.mu.Lock()
	done := r.running[stream]
	delete(r.running, stream)
	r.mu.Unlock()
	if done != nil {
		done(exit, err)
	}
}
