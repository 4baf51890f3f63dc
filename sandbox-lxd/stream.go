package lxd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/spawn"
)

// The WebSockets of a command, in the order of a stream's.
var descriptors = [...]string{"0", "1", "2", "control"}

const (
	maxComplaint = 1024
	// exitWait bounds asking why a command ended.
	exitWait = 5 * time.Second
)

// A stream is the standard input and output of a command in an instance.
type stream struct {
	api    *api
	op     string
	ctx    context.Context // ends at Close
	cancel context.CancelFunc
	raw    [len(descriptors)]net.Conn
	ws     [len(descriptors)]*websocket.Conn

	out       messages
	heard     atomic.Bool
	exit      func() error
	complaint chan string
}

func (a *api) start(ctx context.Context, name string, args []string) (io.ReadWriteCloser, error) {
	op, err := a.exec(ctx, name, args)
	if err != nil {
		return nil, err
	}
	s := &stream{api: a, op: op.ID, complaint: make(chan string, 1)}
	s.ctx, s.cancel = context.WithCancel(context.WithoutCancel(ctx))
	var errs [len(descriptors)]error
	// Control goes first: the command starts without it, and its end kills the command.
	s.ws[3], s.raw[3], errs[3] = a.websocket(ctx, op, descriptors[3])
	var wg sync.WaitGroup
	for i, fd := range descriptors[:3] {
		if errs[3] == nil {
			wg.Go(func() { s.ws[i], s.raw[i], errs[i] = a.websocket(ctx, op, fd) })
		}
	}
	wg.Wait()
	if err := cmp.Or(errs[:]...); err != nil {
		s.Close()
		return nil, err
	}
	s.out.ws, s.exit = s.ws[1], sync.OnceValue(s.whyExited)
	// Every socket is read, since that is what answers the server's pings.
	go drain(s.ws[0])
	go drain(s.ws[3])
	go func() {
		text, _ := io.ReadAll(io.LimitReader(&messages{ws: s.ws[2]}, maxComplaint))
		s.complaint <- strings.Join(strings.Fields(string(text)), " ")
		drain(s.ws[2])
	}()
	return s, nil
}

func drain(ws *websocket.Conn) { _, _ = io.Copy(io.Discard, &messages{ws: ws}) }

func (s *stream) Write(p []byte) (int, error) {
	if err := s.ws[0].Write(context.Background(), websocket.MessageBinary, p); err != nil {
		if !s.heard.Load() {
			err = cmp.Or(s.exit(), err)
		}
		return 0, err
	}
	return len(p), nil
}

func (s *stream) Read(p []byte) (int, error) {
	n, err := s.out.Read(p)
	if n > 0 {
		s.heard.Store(true)
	} else if err != nil && !s.heard.Load() {
		err = cmp.Or(s.exit(), err)
	}
	return n, err
}

var errNoProgram = errors.New("its program did not run")

// whyExited explains a command that ended without a word of output.
func (s *stream) whyExited() error {
	ctx, cancel := context.WithTimeout(s.ctx, exitWait)
	defer cancel()
	var complaint string
	select {
	case complaint = <-s.complaint:
	case <-ctx.Done():
	}
	op, err := s.api.wait(ctx, s.op, "-1")
	switch {
	case ctx.Err() != nil:
		return nil
	case err != nil:
		return fmt.Errorf("%w: %s", errNoProgram, err.Error())
	case op.Metadata.Return == spawn.NoGuest:
		return driver.Errorf(fs.ErrNotExist, "the sandbox's guest has ended")
	}
	return fmt.Errorf("%w: it ended with status %d and said %q", errNoProgram, op.Metadata.Return, complaint)
}

func (s *stream) Close() error {
	s.cancel()
	for i, raw := range s.raw {
		if raw != nil {
			raw.Close()
			_ = s.ws[i].CloseNow()
		}
	}
	return nil
}

// messages reads a WebSocket's binary messages as one stream. The server ends
// one with a text message, or by closing it.
type messages struct {
	ws      *websocket.Conn
	current io.Reader
}

func (m *messages) Read(p []byte) (int, error) {
	for {
		if m.current == nil {
			kind, r, err := m.ws.Reader(context.Background())
			if err != nil || kind != websocket.MessageBinary {
				return 0, io.EOF
			}
			m.current = r
		}
		n, err := m.current.Read(p)
		if err == io.EOF { // not errors.Is: a message that is cut short wraps it
			m.current, err = nil, nil
		}
		if n > 0 || err != nil {
			return n, err
		}
	}
}
