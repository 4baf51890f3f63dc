// Package httpapi is what sandboxd and its clients exchange over HTTP: the
// bodies of /v1 and of the plain protocol, the headers, and errors.
package httpapi

import (
	"encoding/json"
	"fmt"
	"math"
	"time"
)

// The headers of both protocols.
const (
	// HeaderToken holds the bare token. "Authorization: Bearer" does as well.
	HeaderToken = "X-Rhema-Token" //nolint:gosec // a header's name
	// HeaderIdempotencyKey makes a repeated request get the first one's reply.
	HeaderIdempotencyKey = "Idempotency-Key"
	// HeaderReplayed is "true" on such a reply.
	HeaderReplayed = "Idempotent-Replayed"
)

// The parameters that tell a sandbox from others that had its name.
const (
	// QueryID holds a [Sandbox.ID]. Every route about one sandbox takes it; one
	// of the plain protocol then makes no session, and answers 503 if it is gone.
	QueryID = "id"
	// QueryCreated, on DELETE, holds the idempotency key of a create to undo,
	// whether that has finished, is under way or is yet to arrive.
	QueryCreated = "created"
)

// The media types of /v1.
const (
	TypeJSON   = "application/json"
	TypeEvents = "application/x-ndjson"
	TypeBytes  = "application/octet-stream"
	TypeTar    = "application/x-tar"
	TypeGzip   = "application/gzip"
)

// A Duration is written as Go writes one, "1m30s", and is also read from a
// number of seconds.
type Duration time.Duration

// MarshalText implements [encoding.TextMarshaler].
func (d Duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }

// UnmarshalJSON implements [json.Unmarshaler].
func (d *Duration) UnmarshalJSON(data []byte) error {
	var value any
	if err := json.Unmarshal(data, &value); err != nil {
		return err
	}
	switch value := value.(type) {
	case nil:
		return nil
	case string:
		if parsed, err := time.ParseDuration(value); err == nil {
			*d = Duration(parsed)
			return nil
		}
	case float64:
		// Rounding away from zero keeps a tiny limit from meaning none.
		if ns := math.Ceil(math.Abs(value) * float64(time.Second)); ns < math.MaxInt64 {
			*d = Duration(math.Copysign(ns, value))
			return nil
		}
	}
	return fmt.Errorf(`bad duration %.40s: use seconds, or text such as "1m30s"`, data)
}
