package ssh

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"
)

const exitWait = time.Second

// A stream is the standard input and output of a command on the server. Pipes
// stand between it and its channel, whose own reads and writes cannot be
// interrupted while the connection is frozen.
type stream struct {
	*bufio.Reader
	*io.PipeWriter
	output *io.PipeReader
	stderr tail
	// exited is whether the server reported the command's end.
	exited, succeeded atomic.Bool
	// ended is closed with the channel, once stderr is whole.
	ended chan struct{}
	life  context.Context
	end   context.CancelFunc
}

func newStream(ch ssh.Channel, requests <-chan *ssh.Request, command string, release func()) *stream {
	fromUs, input := io.Pipe()
	output, toUs := io.Pipe()
	s := &stream{Reader: bufio.NewReader(output), PipeWriter: input, output: output, ended: make(chan struct{})}
	s.life, s.end = context.WithCancel(context.Background())
	// The server reports no exit status on a channel that we have closed.
	context.AfterFunc(s.life, func() {
		s.await()
		ch.Close()
	})
	go func() {
		ok, err := ch.SendRequest("exec", true, ssh.Marshal(struct{ Command string }{command}))
		if ok {
			if _, err = io.CopyBuffer(ch, fromUs, make([]byte, 128<<10)); err == nil {
				err = ch.CloseWrite()
			}
		} else if err == nil {
			fmt.Fprint(&s.stderr, "the server refuses to run commands")
			ch.Close()
		}
		fromUs.CloseWithError(err)
	}()
	go func() {
		_, err := io.CopyBuffer(toUs, ch, make([]byte, 128<<10))
		toUs.CloseWithError(err)
	}()
	go func() {
		defer close(s.ended)
		var draining sync.WaitGroup
		draining.Go(func() { _, _ = io.Copy(&s.stderr, ch.Stderr()) })
		for req := range requests {
			if strings.HasPrefix(req.Type, "exit-") {
				s.exited.Store(true)
				s.succeeded.Store(req.Type == "exit-status" && string(req.Payload) == "\x00\x00\x00\x00")
			}
			_ = req.Reply(false, nil) // that is all that a server's keepalive needs
		}
		release()
		draining.Wait()
	}()
	return s
}

// await gives a command whose input or output has ended a moment to exit.
func (s *stream) await() {
	select {
	case <-s.ended:
	case <-time.After(exitWait):
	}
}

// finished reports whether such a command did exit, rather than lose its connection.
func (s *stream) finished() bool {
	s.await()
	return s.exited.Load()
}

// Succeeded spares a [spawn.Machine] a second keeper, to delete what the first has.
func (s *stream) Succeeded() bool { return s.finished() && s.succeeded.Load() }

// CloseWrite ends the command's input.
func (s *stream) CloseWrite() error { return s.PipeWriter.Close() }

// Close unblocks Read and Write at once.
func (s *stream) Close() error {
	s.end()
	s.output.Close()
	return s.PipeWriter.Close()
}

// tailSize is how much of another program's words an error repeats.
const tailSize = 400

// A tail keeps the end of what is written to it.
type tail struct {
	mu   sync.Mutex
	text []byte
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, p...)
	t.text = t.text[max(0, len(t.text)-tailSize):]
	return len(p), nil
}

// quote returns the text as one harmless line after intro, or nothing.
func (t *tail) quote(intro string) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	text := strings.Join(strings.Fields(string(t.text)), " ")
	if text == "" {
		return ""
	}
	return fmt.Sprintf("%s%q", intro, text)
}
