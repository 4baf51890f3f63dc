package k8s

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"sync"

	"github.com/coder/websocket"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// Each message of an exec starts with its channel. Version 5 adds nothing that
// we need, and makes the API server translate what it otherwise only passes on.
const (
	execProtocol = "v4.channel.k8s.io"

	channelStdin  = 0
	channelStdout = 1
	channelStatus = 3

	maxComplaint = 4096
	maxMessage   = 256 << 10
)

// A stream is the standard input and output of a program in a container.
type stream struct {
	ws      *websocket.Conn
	current io.Reader
	// said is the start of its standard error, and exit the runtime's last word.
	said, exit []byte
}

func (a *api) exec(ctx context.Context, pod, container string, args ...string) (*stream, error) {
	query := url.Values{"container": {container}, "command": args, "stdin": {"1"}, "stdout": {"1"}, "stderr": {"1"}}
	//nolint:bodyclose // Dial does that
	ws, res, err := websocket.Dial(ctx, a.url(query, pods, pod, "exec"), &websocket.DialOptions{HTTPClient: a.client, Subprotocols: []string{execProtocol}})
	switch {
	case err == nil:
		ws.SetReadLimit(-1) // no message is held whole
		return &stream{ws: ws}, nil
	case res == nil || res.Body == nil:
		return nil, a.unreachable(ctx, err)
	case res.StatusCode == http.StatusForbidden || res.StatusCode == http.StatusUnauthorized:
		return nil, refusal(res)
	}
	return nil, driver.Errorf(driver.ErrUnavailable, "cannot enter the Pod: %s", refusal(res).Error())
}

var messages = sync.Pool{New: func() any { return new([1 + maxMessage]byte) }}

func (s *stream) Write(p []byte) (written int, err error) {
	message := messages.Get().(*[1 + maxMessage]byte)
	defer messages.Put(message)
	message[0] = channelStdin
	for written < len(p) {
		n := copy(message[1:], p[written:])
		if err := s.ws.Write(context.Background(), websocket.MessageBinary, message[:1+n]); err != nil {
			return written, err
		}
		written += n
	}
	return written, nil
}

func (s *stream) Read(p []byte) (int, error) {
	for {
		if s.current == nil {
			if err := s.next(); err != nil {
				return 0, cmp.Or(s.complaint(), io.EOF)
			}
			continue
		}
		n, err := s.current.Read(p)
		if err == io.EOF { // not errors.Is: a message that is cut short wraps it
			s.current, err = nil, nil
		}
		if n > 0 || err != nil {
			return n, err
		}
	}
}

func (s *stream) next() error {
	_, r, err := s.ws.Reader(context.Background())
	var channel [1]byte
	if err == nil {
		_, err = io.ReadFull(r, channel[:])
	}
	if err != nil {
		return err
	}
	text := &s.said
	switch channel[0] {
	case channelStdout:
		s.current = r
		return nil
	case channelStatus:
		text = &s.exit
	}
	more, err := io.ReadAll(io.LimitReader(r, int64(maxComplaint-len(*text))))
	*text = append(*text, more...)
	if err == nil {
		_, err = io.Copy(io.Discard, r)
	}
	return err
}

func (s *stream) complaint() error {
	var exit status
	_ = json.Unmarshal(s.exit, &exit) // there is none if the connection was cut
	if text := oneLine(cmp.Or(string(s.said), exit.Message)); text != "" {
		return errors.New(text)
	}
	return nil
}

func (s *stream) Close() error { return s.ws.CloseNow() }
