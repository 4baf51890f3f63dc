package http

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"errors"
	"io"
	"io/fs"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

const token = "s3cret-t0ken"

func connect(t *testing.T, opts Options) *sandbox.Provider {
	t.Helper()
	opts.Token = token
	p, err := New(opts)
	require.NoError(t, err)
	t.Cleanup(func() { p.Close() })
	return p
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	s := httptest.NewServer(handler)
	t.Cleanup(s.Close)
	return s.URL
}

func answer(w http.ResponseWriter, status int, body string) {
	w.WriteHeader(status)
	_, _ = io.WriteString(w, body)
}

// oneLine checks an error's class, that it has those words, and that it is fit to show.
func oneLine(t *testing.T, err, class error, words ...string) {
	t.Helper()
	require.ErrorIs(t, err, class)
	assert.NotContains(t, err.Error(), "\n")
	assert.NotContains(t, err.Error(), token)
	for _, word := range words {
		assert.Contains(t, err.Error(), word)
	}
}

func TestBadOptions(t *testing.T) {
	t.Setenv(tokenVariable, token)
	for url, words := range map[string]string{
		"http:":                            "bad daemon URL",
		"http://" + token + "@127.0.0.1:1": tokenVariable,
		"http://a:" + token + "@127.0.0.1": tokenVariable,
		"http://127.0.0.1?token=" + token:  tokenVariable,
		"http://127.0.0.1?plane=true":      "unknown parameter",
		"http://127.0.0.1?plain=maybe":     "true or false",
		"http://127.0.0.1?grace=5":         "30s",
		"http://127.0.0.1?grace=-5s":       "above zero",
		"http://127.0.0.1?ca=x":            "https",
		"https://127.0.0.1?ca=go.mod":      "no certificate",
		"https://127.0.0.1?ca=missing":     "read the CA",
	} {
		_, err := sandbox.OpenProvider(t.Context(), url)
		oneLine(t, err, fs.ErrInvalid, words)
	}
	_, err := New(Options{URL: "http://127.0.0.1", Token: token + "\nX: y"})
	oneLine(t, err, fs.ErrInvalid, "line break")
	t.Setenv(tokenVariable, "")
	_, err = New(Options{URL: "http://127.0.0.1"})
	oneLine(t, err, fs.ErrInvalid, tokenVariable)
}

func TestTheTokenAsAFileHoldsItGoesInAHeader(t *testing.T) {
	t.Setenv(tokenVariable, "\ufeff"+token+"\r\n")
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, token, r.Header.Get(httpapi.HeaderToken))
		assert.Equal(t, "/below/v1/sandboxes", r.RequestURI)
		answer(w, http.StatusOK, `{"sandboxes":[{"id":"1","name":"a"}]}`)
	})
	p, err := sandbox.OpenProvider(t.Context(), url+"/below/?grace=5s")
	require.NoError(t, err)
	defer p.Close()
	list, err := p.List(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []sandbox.Info{{Name: "a"}}, list)
}

func TestCA(t *testing.T) {
	s := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { answer(w, http.StatusOK, "{}") }))
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.StartTLS()
	defer s.Close()
	_, err := connect(t, Options{URL: s.URL}).List(t.Context())
	oneLine(t, err, sandbox.ErrUnavailable, "not trusted", "?ca=")

	ca := filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(ca, append([]byte("\ufeff"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.Certificate().Raw})...), 0o600))
	_, err = connect(t, Options{URL: s.URL, CA: ca}).List(t.Context())
	require.NoError(t, err)

	_, err = connect(t, Options{URL: "https" + serve(t, http.NotFound)[4:]}).List(t.Context())
	oneLine(t, err, sandbox.ErrUnavailable, "does not speak TLS")
}

func TestNoRedirectIsFollowed(t *testing.T) {
	other := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("the other host was asked") })
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, other+"/"+token, http.StatusTemporaryRedirect)
	})
	p := connect(t, Options{URL: url})
	_, err := p.List(t.Context())
	oneLine(t, err, fs.ErrInvalid, other, "final URL")
	_, err = p.Driver().(*provider).dial(t.Context(), "/wire")
	oneLine(t, err, fs.ErrInvalid, other)
}

func TestWhatIsNoDaemon(t *testing.T) {
	for _, c := range []struct {
		status int
		body   string
		class  error
		words  string
	}{
		{http.StatusUnauthorized, "bad token " + token, fs.ErrPermission, tokenVariable},
		{http.StatusForbidden, "no\n\x1b[2J" + token, fs.ErrPermission, "403"},
		{http.StatusNotFound, "", errors.ErrUnsupported, "plain=true"},
		{http.StatusOK, "<html>\nlog in", sandbox.ErrUnavailable, "login page"},
	} {
		_, err := connect(t, Options{URL: serve(t, func(w http.ResponseWriter, _ *http.Request) { answer(w, c.status, c.body) })}).List(t.Context())
		oneLine(t, err, c.class, c.words)
	}
}

func TestADaemonThatIsDown(t *testing.T) {
	s := httptest.NewServer(nil)
	s.Close()
	p := connect(t, Options{URL: s.URL})
	_, err := p.Create(t.Context(), sandbox.Spec{})
	oneLine(t, err, sandbox.ErrUnavailable, s.URL, "check that it is running")
	oneLine(t, p.Destroy(t.Context(), "a"), sandbox.ErrUnavailable)
}

func TestASilentListener(t *testing.T) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer ln.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err = connect(t, Options{URL: "http://" + ln.Addr().String()}).Create(ctx, sandbox.Spec{})
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.NotErrorIs(t, err, sandbox.ErrLost, "nothing was sent that could need undoing")
}

func TestEveryClassSurvives(t *testing.T) {
	classes := []error{
		fs.ErrNotExist, fs.ErrExist, fs.ErrPermission, fs.ErrInvalid, fs.ErrClosed, context.Canceled, context.DeadlineExceeded, errors.ErrUnsupported,
		driver.ErrTimeout, driver.ErrUnavailable, driver.ErrLost, driver.ErrImage, driver.ErrNoCapacity,
		driver.ErrProgram, driver.ErrNoProcess, driver.ErrFinished, driver.ErrBadOffset, driver.ErrFenced,
	}
	for _, sent := range classes {
		var calls atomic.Int32
		err := connect(t, Options{URL: serve(t, func(w http.ResponseWriter, _ *http.Request) {
			calls.Add(1)
			e, status := httpapi.NewError(driver.Errorf(sent, "its own words"))
			w.WriteHeader(status)
			_ = json.NewEncoder(w).Encode(e)
		})}).Destroy(t.Context(), "a")
		require.EqualError(t, err, "destroy sandbox: its own words")
		assert.EqualValues(t, 1, calls.Load(), "the daemon's answer is final")
		for _, class := range classes {
			assert.Equal(t, errors.Is(sent, class), errors.Is(err, class), "%v as %v", sent, class)
		}
	}
}

func TestARetryHasTheSameKey(t *testing.T) {
	var mu sync.Mutex
	var keys []string
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		switch keys = append(keys, r.Header.Get(httpapi.HeaderIdempotencyKey)); len(keys) {
		case 1:
			answer(w, http.StatusBadGateway, "")
		case 2:
			panic(http.ErrAbortHandler)
		case 3:
			w.Header().Set("Retry-After", "86400")
			answer(w, http.StatusServiceUnavailable, "reset")
		case 4:
			w.Header().Set("Content-Length", "100")
			answer(w, http.StatusOK, `{"removed":`)
		default:
			answer(w, http.StatusOK, `{"removed":[{"name":"a"}]}`)
		}
	})
	report, err := connect(t, Options{URL: url}).Prune(t.Context())
	require.NoError(t, err)
	assert.Len(t, report.Removed, 1)
	require.NotEmpty(t, keys[0])
	assert.Equal(t, []string{keys[0], keys[0], keys[0], keys[0], keys[0]}, keys)
}

func TestALostReplyStaysLostWhenTheDaemonThenGoes(t *testing.T) {
	var s *httptest.Server
	s = httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		s.Listener.Close()
		panic(http.ErrAbortHandler)
	}))
	defer s.Close()
	oneLine(t, connect(t, Options{URL: s.URL}).Destroy(t.Context(), "a"), sandbox.ErrLost, "may have taken effect")
}

func TestALostReplyStaysLostWhenItsRepeatIsTurnedAway(t *testing.T) {
	for _, class := range []error{driver.ErrUnavailable, driver.ErrNoCapacity} {
		var seen sync.Map
		var undone atomic.Bool
		p := connect(t, Options{URL: serve(t, func(w http.ResponseWriter, r *http.Request) {
			_, repeat := seen.LoadOrStore(r.Header.Get(httpapi.HeaderIdempotencyKey), true)
			switch {
			case r.Method == http.MethodGet:
				answer(w, http.StatusOK, "{}")
			case r.URL.Query().Has(httpapi.QueryCreated):
				undone.Store(true)
				w.WriteHeader(http.StatusNoContent)
			case repeat:
				e, status := httpapi.NewError(driver.Errorf(class, "not now"))
				w.WriteHeader(status)
				assert.NoError(t, json.NewEncoder(w).Encode(e))
			default:
				answer(w, http.StatusBadGateway, "")
			}
		})})
		err := p.Destroy(t.Context(), "a")
		oneLine(t, err, sandbox.ErrLost, "not now", "may have taken effect")
		require.NotErrorIs(t, err, class)

		_, err = p.Create(t.Context(), sandbox.Spec{Keep: true})
		require.ErrorIs(t, err, sandbox.ErrUnavailable)
		assert.True(t, undone.Load(), "the first attempt's sandbox was left")
	}
}
