package httpapi

import (
	"encoding/json"
	"errors"
	"io/fs"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire"
)

func travel[T any](t *testing.T, v T) (arrived T) {
	data, err := json.Marshal(v)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &arrived))
	return arrived
}

func TestEveryClassSurvives(t *testing.T) {
	var all []error
	for _, a := range classes {
		all = append(all, a.err)
		for _, b := range classes {
			sent := errors.Join(a.err, b.err)
			e, status := NewError(sent)
			assert.NotEqual(t, http.StatusBadGateway, status)
			e = travel(t, e)
			for _, class := range classes {
				require.Equal(t, errors.Is(sent, class.err), errors.Is(e, class.err), "%s and %s as %s", a.code, b.code, class.code)
			}
		}
	}
	assert.Equal(t, wire.NewError(&wire.Error{Classes: ^uint64(0)}).Classes, wire.NewError(errors.Join(all...)).Classes, "the wire has a class with no code")
	assert.ErrorIs(t, &Error{Code: StatusCode(401)}, fs.ErrPermission)
	assert.ErrorIs(t, &Error{Code: StatusCode(503)}, driver.ErrUnavailable)
	assert.NotErrorIs(t, &Error{Code: StatusCode(502)}, driver.ErrUnavailable)
}

func TestDurations(t *testing.T) {
	for text, want := range map[string]time.Duration{`"1m30s"`: 90 * time.Second, `1.5`: 1500 * time.Millisecond, `1e-12`: 1, `-2`: -2 * time.Second, `null`: 0} {
		var d Duration
		require.NoError(t, json.Unmarshal([]byte(text), &d))
		assert.Equal(t, Duration(want), travel(t, d))
	}
	for _, text := range []string{`"30"`, `1e30`, `true`, `"9999999h"`} {
		assert.ErrorContains(t, json.Unmarshal([]byte(text), new(Duration)), "bad duration")
	}
}

func TestASpecSurvives(t *testing.T) {
	spec := driver.Spec{
		Name: "n", Keep: true, TTL: time.Hour + 1, IdleTimeout: 2, Labels: map[string]string{"a": ""}, Image: "i", Platform: "p", Workspace: "/w", User: "u",
		Env: map[string]string{"A": "b"}, Network: "open", Isolation: "vm", Limits: driver.Limits{Memory: 1, CPUs: 0.5, Processes: 3},
		Mounts: []driver.Mount{{Kind: "secret", Target: "empty", Data: []byte{}}, {Kind: "secret", Data: []byte{0xff}}, {Source: "s", Writable: true, ReadOnly: true, Size: 1}},
	}
	assert.Equal(t, spec, travel(t, NewSpec(spec)).Driver())
}
