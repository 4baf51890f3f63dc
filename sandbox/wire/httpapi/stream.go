package httpapi

import (
	"context"
	"errors"
	"io"
)

// A WebSocket is what [Stream] needs of one whose message types are T.
type WebSocket[T comparable] interface {
	Reader(ctx context.Context) (T, io.Reader, error)
	Write(ctx context.Context, kind T, p []byte) error
	SetReadLimit(n int64)
	CloseNow() error
}

// Stream returns the bytes of a WebSocket's messages of one kind, for the wire.
// Closing it skips the closing handshake, which would wait on a frozen link.
func Stream[T comparable](ws WebSocket[T], kind T) io.ReadWriteCloser {
	ws.SetReadLimit(-1) // no message is held whole
	return &stream[T]{ws: ws, kind: kind}
}

// A stream uses no context that can end, as the library would allocate at each
// call to watch it.
type stream[T comparable] struct {
	ws      WebSocket[T]
	kind    T
	message io.Reader
}

func (s *stream[T]) Read(p []byte) (n int, err error) {
	for n == 0 && len(p) > 0 {
		if s.message == nil {
			kind, message, err := s.ws.Reader(context.Background())
			if err != nil {
				return 0, err
			} else if kind != s.kind {
				return 0, errors.New("the WebSocket carried a message that is not binary")
			}
			s.message = message
		}
		if n, err = s.message.Read(p); err == io.EOF { // a wrapped EOF is a cut
			s.message = nil
		} else if err != nil {
			return 0, err // what came of a frame that was cut is still masked
		}
	}
	return n, nil
}

func (s *stream[T]) Write(p []byte) (int, error) {
	if err := s.ws.Write(context.Background(), s.kind, p); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (s *stream[T]) Close() error { return s.ws.CloseNow() }
