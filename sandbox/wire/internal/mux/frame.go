// Package mux carries many streams of small typed messages over one byte
// stream. Each stream has its own flow control, and a session can move to a new
// connection without losing or repeating a byte.
//
// Only the client opens streams. Neither end trusts the other: whatever a peer
// sends, memory stays within a window for each open stream.
package mux

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"sync"
)

// These are a part of the protocol: ends that differ in them would wait for each
// other for ever, so a change needs a new wire.Version.
const (
	// MaxPayload is the most bytes in one message.
	MaxPayload = 256 << 10
	// MaxStreams is the most streams that a session has open at once.
	MaxStreams = 8192

	// window is how far a sender may be ahead of a stream's reader.
	window = 2 << 20
	// A server may have little memory, so its windows start at firstWindow and
	// grow only as they are read, by at most maxGrowth for all streams together.
	firstWindow = MaxPayload * 3 / 2
	maxGrowth   = 4 * window
	// maxReason bounds a goodbye's text.
	maxReason = 1 << 10
	// overhead is charged to the window for each message, so that a flood of
	// empty ones is bounded too.
	overhead = 64
	// headerSize covers length (4 bytes), stream (4), type (1) and kind (1).
	headerSize = 10
)

// ErrProtocol means that the peer sent something that no correct peer sends.
var ErrProtocol = errors.New("protocol violation")

func violation(format string, args ...any) error {
	return fmt.Errorf("%w: "+format, append([]any{ErrProtocol}, args...)...)
}

type frameType uint8

const (
	typeOpen   frameType = iota + 1
	typeData             // a message
	typeLast             // a message, and then typeClose
	typeClose            // the sender has forgotten the stream
	typeCancel           // the client wants the server to stop and reply
	typeCredit           // more window, as 8 bytes
	typeBye              // the session is over, and why: do not wait for a redial
	typeAck              // bytes received so far, as 8 bytes; the only type that is not counted
)

type header struct {
	length, stream uint32
	typ            frameType
	kind           byte
}

func (h header) put(b []byte) {
	binary.BigEndian.PutUint32(b, h.length)
	binary.BigEndian.PutUint32(b[4:], h.stream)
	b[8], b[9] = byte(h.typ), h.kind
}

func parseHeader(b []byte) (header, error) {
	h := header{binary.BigEndian.Uint32(b), binary.BigEndian.Uint32(b[4:]), frameType(b[8]), b[9]}
	var least, most uint32
	switch h.typ {
	case typeData, typeLast:
		most = MaxPayload
	case typeCredit, typeAck:
		least, most = 8, 8
	case typeBye:
		most = maxReason
	case typeOpen, typeClose, typeCancel:
	default:
		return h, violation("garbled frame %q", b[:headerSize])
	}
	if h.length > most {
		return h, violation("oversized frame of %d bytes, where the most is %d", h.length, most)
	}
	if h.length < least {
		return h, violation("garbled frame %q", b[:headerSize])
	}
	return h, nil
}

// A buffer comes from the pool for its size, a power of two plus a header.
type buffer struct {
	b     []byte
	class int
	// pinned keeps it out of the pool, as a dropped link may still be writing it.
	pinned bool
}

const smallest = 6 // log2 of the least capacity

var pools [19 - smallest]sync.Pool

func getBuffer(payload int) *buffer {
	class := max(bits.Len(uint(max(payload, 1)-1)), smallest) - smallest
	if buf, ok := pools[class].Get().(*buffer); ok {
		return buf
	}
	return &buffer{b: make([]byte, 0, 1<<(class+smallest)+headerSize), class: class}
}

// A backlog of packFrom bytes goes on in full buffers of the largest size.
// Otherwise a long stream would leave a window's worth in the pool of every size.
const packFrom = 64 << 10

func (buf *buffer) room() int { return cap(buf.b) - len(buf.b) }

func (buf *buffer) release() {
	if buf != nil && !buf.pinned {
		buf.b = buf.b[:0]
		pools[buf.class].Put(buf)
	}
}
