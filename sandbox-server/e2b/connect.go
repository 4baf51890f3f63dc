package e2b

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

// The Connect protocol, with its JSON codec: a unary call is one JSON body each
// way, and a stream is envelopes of a flag byte, a 32-bit length and a message.
const (
	typeStream = "application/connect+json"
	flagEnd    = 2
	headSize   = 5

	maxMessage       = 8 << 20
	defaultKeepalive = 90 * time.Second
)

var errMediaType = unsupported("unsupported media type")

func (c *call) expect(want string) error {
	got, _, _ := mime.ParseMediaType(c.r.Header.Get("Content-Type"))
	if got != want {
		return driver.Errorf(errMediaType, "this method takes %s: sandboxd has only Connect's JSON codec", want)
	}
	return nil
}

// duration reads a header that counts units. An absent one is 0.
func (c *call) duration(header string, unit time.Duration) (time.Duration, error) {
	n, err := strconv.ParseUint(cmp.Or(c.r.Header.Get(header), "0"), 10, 34)
	if err != nil {
		return 0, invalid("%s must be a number of at most 10 digits", header)
	}
	return time.Duration(min(n, uint64(longest/unit))) * unit, nil
}

func (c *call) timeout() (time.Duration, error) {
	return c.duration("Connect-Timeout-Ms", time.Millisecond)
}

// bound applies the client's timeout to the call.
func (c *call) bound() (cancel func(), err error) {
	limit, err := c.timeout()
	if cancel = func() {}; limit > 0 {
		c.ctx, cancel = context.WithTimeout(c.ctx, limit)
	}
	return cancel, err
}

func method[T any](handle func(*call, T) (object, error)) route {
	return route{kind: unary, handle: func(c *call) error {
		var req T
		cancel, err := c.bound()
		defer cancel()
		if err = cmp.Or(c.expect(httpapi.TypeJSON), err, c.decode(&req)); err != nil {
			return err
		}
		reply, err := handle(c, req)
		if err != nil {
			return err
		}
		return c.json(http.StatusOK, reply)
	}}
}

func serverStream[T any](handle func(*call, T) error) route {
	return route{kind: streaming, handle: func(c *call) error {
		var req T
		keepalive, err := c.duration("Keepalive-Ping-Interval", time.Second)
		if err = cmp.Or(c.expect(typeStream), err, c.receive(&req)); errors.Is(err, io.EOF) {
			return invalid("the request has no message")
		} else if err != nil {
			return err
		}
		if !errors.Is(c.receive(new(T)), io.EOF) {
			return invalid("something follows the request's one message")
		}
		c.stream.keepalive = cmp.Or(keepalive, defaultKeepalive)
		return c.whileRunning(func() error { return handle(c, req) })
	}}
}

// whileRunning ends the call's context when its sandbox is killed or paused, and then tells of that.
func (c *call) whileRunning(handle func() error) error {
	ctx, drop := context.WithCancelCause(c.ctx)
	defer drop(nil)
	c.ctx = ctx
	defer c.track(drop)()
	err := handle()
	if err != nil && errors.Is(context.Cause(ctx), errGone) {
		return errGone
	}
	return err
}

// receive reads the next envelope of the request, or returns io.EOF after the last.
func (c *call) receive(v any) error {
	var head [headSize]byte
	var data []byte
	_, err := io.ReadFull(c.body, head[:])
	switch size := binary.BigEndian.Uint32(head[1:]); {
	case err != nil:
	case head[0] != 0:
		return invalid("a message has the flags %#x: it cannot be compressed", head[0])
	case size > maxMessage:
		return driver.Errorf(httpapi.ErrTooLarge, "a message has %d bytes: the most is %d", size, maxMessage)
	default:
		// Memory goes by what has come, not by what was announced.
		if data, err = io.ReadAll(io.LimitReader(c.body, int64(size))); err == nil && len(data) < int(size) {
			err = io.ErrUnexpectedEOF
		}
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return invalid("a message is cut short")
	} else if err != nil {
		return err
	}
	return decode(data, v)
}

// A stream is a reply's envelopes.
type stream struct {
	keepalive time.Duration

	mu           sync.Mutex
	began, ended bool
	buf          []byte
	ping         *time.Timer
}

// envelope sends the message that fill appends.
func (c *call) envelope(flags byte, flush bool, fill func([]byte) []byte) error {
	s := &c.stream
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return http.ErrHandlerTimeout
	}
	if s.ended = flags == flagEnd; s.ended && s.ping != nil {
		s.ping.Stop()
	}
	if !s.began {
		s.began = true
		c.w.Header().Set("Content-Type", typeStream)
		c.w.Header().Set("X-Accel-Buffering", "no")
	}
	s.buf = fill(append(s.buf[:0], flags, 0, 0, 0, 0))
	binary.BigEndian.PutUint32(s.buf[1:], uint32(len(s.buf)-headSize))
	if _, err := c.w.Write(s.buf); err != nil || !flush {
		return err
	}
	return http.NewResponseController(c.w).Flush()
}

func marshal(v object) func([]byte) []byte {
	data, _ := json.Marshal(v) // nothing that we send can fail
	return func(buf []byte) []byte { return append(buf, data...) }
}

func (c *call) send(v object) error { return c.envelope(0, true, marshal(v)) }

// sendLast leaves the flush to the stream's end, which follows at once.
func (c *call) sendLast(v object) error { return c.envelope(0, false, marshal(v)) }

func (c *call) endStream(v object) error { return c.envelope(flagEnd, false, marshal(v)) }

// open sends a stream's first message, and then ping at the interval that the client asked for.
func (c *call) open(first, ping object) error {
	err := c.send(first)
	s := &c.stream
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ping = time.AfterFunc(s.keepalive, func() {
		if c.send(ping) == nil {
			s.ping.Reset(s.keepalive)
		}
	})
	return err
}

// A blob is bytes as proto JSON has them: base64 in either alphabet, padded or not.
type blob []byte

var toStandard = strings.NewReplacer("-", "+", "_", "/", "=", "")

func (b *blob) UnmarshalText(text []byte) (err error) {
	*b, err = base64.RawStdEncoding.DecodeString(toStandard.Replace(string(text)))
	return err
}

// A number may come quoted, as proto JSON allows.
type number uint32

func (n *number) UnmarshalJSON(text []byte) error {
	return json.Unmarshal([]byte(strings.Trim(string(text), `"`)), (*uint32)(n))
}
