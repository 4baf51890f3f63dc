package http

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

// replying returns a session whose every request gets that reply, and their count.
func replying(t *testing.T, status int, body string) (*session, *atomic.Int32) {
	var calls atomic.Int32
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		assert.Empty(t, r.Header.Get(httpapi.HeaderIdempotencyKey), "net/http would resend this")
		if status == 0 {
			panic(http.ErrAbortHandler)
		}
		answer(w, status, body)
	})
	return newSession(connect(t, Options{URL: url}).Driver().(*provider).client, driver.Info{Name: "s", Workspace: "/w"}, ""), &calls
}

func TestEachPlainFailureIsFinal(t *testing.T) {
	for _, c := range []struct {
		status int
		body   string
		class  error
	}{
		{400, `{"error":"bad path"}`, fs.ErrInvalid},
		{401, `{"error":"unauthorized"}`, fs.ErrPermission},
		{403, `{"error":"forbidden"}`, fs.ErrPermission},
		{403, `<html>`, fs.ErrPermission},
		{404, `{"error":"no file"}`, fs.ErrNotExist},
		{413, `length limit exceeded`, fs.ErrInvalid},
		{422, `Failed to deserialize`, fs.ErrInvalid},
		{429, ``, sandbox.ErrNoCapacity},
		{500, `{"error":"oops"}`, sandbox.ErrLost},
		{502, `{"error":"upstream"}`, sandbox.ErrLost},
		{503, `{"error":"unavailable"}`, sandbox.ErrUnavailable},
		{503, `upstream reset`, sandbox.ErrLost},
		{504, `{"error":"the seed timed out"}`, sandbox.ErrTimeout},
		{504, `<html>`, sandbox.ErrLost},
		{200, `<html>`, sandbox.ErrLost},
		{0, ``, sandbox.ErrLost},
	} {
		s, calls := replying(t, c.status, c.body)
		exit, err := s.Run(t.Context(), driver.Cmd{Script: "true"})
		oneLine(t, err, c.class)
		assert.Equal(t, -1, exit.ExitCode)
		oneLine(t, s.seed(t.Context(), httpapi.PlainSeed{Git: "x"}), c.class)
		oneLine(t, s.WriteFile(t.Context(), driver.WriteRequest{Name: "f", Mode: 0o644}, strings.NewReader("")), c.class)
		assert.EqualValues(t, 3, calls.Load(), "%d %s", c.status, c.body)
	}
}

func TestASuccessThatIsNone(t *testing.T) {
	for body, words := range map[string]string{`{"error":"disk on fire"}`: "disk on fire", `{"error":""}`: "no reason", `{}`: "did not answer as a daemon"} {
		s, _ := replying(t, http.StatusOK, body)
		_, err := s.Run(t.Context(), driver.Cmd{Script: "true"})
		assert.ErrorContains(t, err, words)
		assert.ErrorContains(t, s.ReadFile(t.Context(), driver.ReadRequest{Name: "f"}, io.Discard), words)
		if body != `{}` {
			assert.ErrorContains(t, s.seed(t.Context(), httpapi.PlainSeed{Git: "x"}), words)
		}
	}
}

func TestANullExitCode(t *testing.T) {
	s, _ := replying(t, http.StatusOK, `{"exit_code":null,"stdout":"","stderr":"","timed_out":false,"new":1}`)
	exit, err := s.Run(t.Context(), driver.Cmd{Script: "true"})
	require.NoError(t, err)
	assert.Equal(t, -1, exit.ExitCode)
}

func TestAnExecThatNeverLeftIsSentAgain(t *testing.T) {
	var sent []string
	c := &client{base: "http://daemon.invalid", token: token, transport: roundTripper(func(r *http.Request) (*http.Response, error) {
		body, _ := io.ReadAll(r.Body)
		if sent = append(sent, string(body)); len(sent) == 1 {
			return nil, &net.OpError{Op: "dial", Err: errors.New("refused")}
		}
		return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(`{"exit_code":3,"timed_out":false}`))}, nil
	})}
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	exit, err := newSession(c, driver.Info{Name: "s"}, "").Run(ctx, driver.Cmd{Script: "true", Timeout: 1500 * time.Millisecond})
	require.NoError(t, err)
	assert.Equal(t, 3, exit.ExitCode)
	require.Len(t, sent, 2)
	assert.Contains(t, sent[1], `"timeout_secs":2}`)
}

func FuzzQuote(f *testing.F) {
	if _, err := exec.LookPath("bash"); err != nil {
		f.Skip("this test needs bash")
	}
	for _, text := range []string{"", "a b", `'; echo x; '`, "$(id) `id` $HOME * ~ !! \\", "\n\r\n", "é\u2028", "\xff'\\x41\xe4a\x01\x7f\n", "\x01\x7f"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		text = strings.ReplaceAll(text, "\x00", "")
		word := strings.ToValidUTF8(quote(text), "?") // as JSON would
		out, err := exec.CommandContext(t.Context(), "bash", "-c", "printf %s. "+word).Output()
		require.NoError(t, err)
		require.Equal(t, text+".", string(out))
	})
}
