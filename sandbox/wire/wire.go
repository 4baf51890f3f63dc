// Package wire carries a [driver.Guest] over one byte stream: [Client] is one
// end and [Server] the other. Any number of clients can share a guest, and a
// client whose connection is cut redials and goes on where it was.
//
// The client trusts nothing that the server sends: every length is bounded, and
// the server opens no streams.
package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire/internal/codec"
)

// Version names the protocol, with the layout of every type that it carries.
// Both ends must have the same.
const Version = 1

// ErrVersion means that the other end speaks another [Version].
var ErrVersion = errors.New("protocol version mismatch")

// Setup tells a guest what sandbox it serves. It travels in the stream, so
// nothing in it appears on a command line or in a server's records.
type Setup struct {
	// Info is what the guest tells each client. It uses Keep, User, Home and
	// Workspace, fills in User and Home, and leaves the data of secrets out.
	Info driver.Info
	// Env is set over the guest's own environment and the non-interactive defaults.
	Env map[string]string
	// TTL is what is left of the sandbox's life. Zero means no end.
	TTL         time.Duration
	IdleTimeout time.Duration
	// Enclose makes the guest of a system container or VM put every mount in
	// place itself, and then give up the rights that could undo them.
	Enclose bool
}

// Hello opens a connection.
type Hello struct {
	// Token names the session, and is all that a redial needs to take it over.
	// It must be unguessable.
	Token string
	// Grace is how long the session outlasts a lost connection.
	Grace time.Duration
	// Owner ties a temporary sandbox's life to this session.
	Owner bool
	// Setup is used by a guest that has had none yet.
	Setup *Setup

	// Redial counts from 1 the attempts to resume the session, at offset Received.
	Redial   uint64
	Received uint64
}

// welcome answers a Hello.
type welcome struct {
	Err      *Error
	Info     driver.Info
	Received uint64
}

const (
	magic       = "sandseam"
	prefaceSize = len(magic) + 2 + 4
	maxMessage  = 32 << 20
)

// WriteMessage writes what v points to, behind the protocol's version. Messages
// come before a session: its greeting, and requests to a keeper.
func WriteMessage(w io.Writer, v any) error {
	b := binary.BigEndian.AppendUint16([]byte(magic), Version)
	b = codec.Append(append(b, 0, 0, 0, 0), v)
	binary.BigEndian.PutUint32(b[prefaceSize-4:], uint32(len(b)-prefaceSize))
	_, err := w.Write(b)
	return err
}

// ReadMessage reads one message into what v points to, and not a byte more.
func ReadMessage(r io.Reader, v any) error {
	preface := make([]byte, prefaceSize)
	if _, err := io.ReadFull(r, preface); err != nil {
		return err
	}
	version, size := binary.BigEndian.Uint16(preface[len(magic):]), binary.BigEndian.Uint32(preface[prefaceSize-4:])
	switch {
	case string(preface[:len(magic)]) != magic:
		return fmt.Errorf("the other end is not sandseam: it sent %q", preface)
	case version != Version:
		return fmt.Errorf("%w: the other end speaks version %d and this one %d", ErrVersion, version, Version)
	case size > maxMessage:
		return fmt.Errorf("oversized message of %d bytes, where the most is %d", size, maxMessage)
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(r, body); err != nil {
		return err
	}
	return codec.Decode(body, v)
}
