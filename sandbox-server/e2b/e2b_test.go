package e2b

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

// Sandboxes outlive a daemon's release, and their clients keep their tokens.
func TestWhatIsStoredStaysReadable(t *testing.T) {
	const label = `{"format":1,"template":"base","metadata":{"a":"b"},"timeout":60,"autoPause":true,"autoResume":true,"retention":7,"cpuCount":2,"memoryMB":512}`
	b, ours := boxOf(sandbox.Info{State: sandbox.StateRunning, Labels: map[string]string{"e2b": label}, Expires: time.Date(2030, 1, 31, 0, 0, 0, 0, time.UTC)})
	assert.True(t, ours)
	assert.Equal(t, record{1, "base", map[string]string{"a": "b"}, 60, true, true, 7, size{2, 512}}, b.record)
	assert.Equal(t, time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), b.end())
	assert.Equal(t, "i37a8eec1ce19", prefixOf("default"))
	assert.Equal(t, "c5d53923d2ef31d417ecc3a8b715876df8beef399339a9dcc81711422ed3dc56", accessToken("secret", "key", "id"))

	b, ours = boxOf(sandbox.Info{Labels: map[string]string{"e2b": `{"format":1,"template":"base","timeout":60}`}})
	assert.True(t, ours)
	assert.Equal(t, record{Format: 1, Template: "base", Timeout: 60}, b.record)

	_, ours = boxOf(sandbox.Info{Labels: map[string]string{"e2b": `{"format":2}`}})
	assert.False(t, ours)
}

func TestOtherProtocolsKeepTheirRoutes(t *testing.T) {
	h := New(t.Context(), Options{})
	for _, c := range []struct{ request, headers, want string }{
		{"POST /sandboxes/exec", "X-Rhema-Token", ""},
		{"POST /sandboxes/exec", "X-Rhema-Token X-Api-Key", ""},
		{"POST /v2/get", "", ""},
		{"GET /v1/sandboxes", "X-Api-Key", ""},
		{"GET /healthz", "", ""},
		{"GET /sandboxes/exec", "", "GET /sandboxes/{id}"},
		{"GET /templates", "X-Api-Key", "other"},
		{"GET /metrics", "E2b-Sandbox-Id", "other"},
	} {
		method, path, _ := strings.Cut(c.request, " ")
		r := httptest.NewRequest(method, path, nil)
		for name := range strings.FieldsSeq(c.headers) {
			r.Header.Set(name, "x")
		}
		assert.Equal(t, c.want, h.Route(r), "%+v", c)
	}
}

func TestNetworks(t *testing.T) {
	open, proxy, both := Options{OpenNetwork: true}, Options{Egress: true}, Options{OpenNetwork: true, Egress: true}
	const some = `{"network":{"allowOut":["a.test"],"denyOut":["0.0.0.0/0"]}}`
	for _, c := range []struct {
		operator Options
		request  string
		network  sandbox.Network
		egress   *httpapi.Egress
		err      error
	}{
		{Options{}, `{}`, sandbox.NetworkNone, nil, nil},
		{open, `{}`, sandbox.NetworkOpen, nil, nil},
		{proxy, `{}`, sandbox.NetworkNone, &httpapi.Egress{Allow: []string{"*"}}, nil},
		{Options{}, `{"allow_internet_access":true}`, "", nil, fs.ErrPermission},
		{open, `{"allow_internet_access":false}`, sandbox.NetworkNone, nil, nil},
		{both, `{"network":{"denyOut":["0.0.0.0/0"]}}`, sandbox.NetworkNone, &httpapi.Egress{}, nil},
		{both, some, sandbox.NetworkNone, &httpapi.Egress{Allow: []string{"a.test"}}, nil},
		{open, some, "", nil, fs.ErrPermission},
		{both, `{"network":{"denyOut":["192.0.2.1"]}}`, sandbox.NetworkNone, &httpapi.Egress{Allow: []string{"*"}, Deny: []string{"192.0.2.1"}}, nil},
		{open, `{"network":{"denyOut":["192.0.2.1"]}}`, "", nil, fs.ErrPermission},
		{both, `{"network":{"allowOut":["0.0.0.0/0"],"denyOut":["192.0.2.1"]}}`, sandbox.NetworkOpen, nil, nil},
		{both, `{"network":{"allowOut":["192.0.2.1"],"denyOut":["192.0.2.0/24"]}}`, "", nil, errors.ErrUnsupported},
	} {
		var req createRequest
		var spec sandbox.Spec
		require.NoError(t, decode([]byte(c.request), &req))
		egress, err := New(t.Context(), c.operator).chooseNetwork(&spec, req.Internet, req.Network)
		require.ErrorIs(t, err, c.err, c.request)
		assert.Equal(t, []any{c.network, c.egress}, []any{spec.Network, egress}, "%+v", c)
	}
}

func TestAnyMetadataFindsItsSandbox(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		metadata, inner := rapid.MapOf(rapid.String(), rapid.String()).Draw(t, "metadata"), url.Values{}
		for key, value := range metadata {
			inner.Set(url.PathEscape(key), url.PathEscape(value))
		}
		f, err := parseFilter(url.Values{"metadata": {inner.Encode()}})
		require.NoError(t, err)
		assert.True(t, f.admits(box{Metadata: metadata}))
		assert.Equal(t, len(metadata) == 0, f.admits(box{}))
	})
}

// Whatever comes, a stream ends with a last envelope that is JSON.
func FuzzStream(f *testing.F) {
	for _, seed := range []string{"", "\x00\x00\x00\x00\x02{}", "\x00\x00\x00\x00\x0c{\"pty\":null}\x00", "\x01\xff\xff\xff\xff"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", nil)
		r.Header.Set("Content-Type", typeStream)
		c := &call{Handler: New(t.Context(), Options{}), ctx: t.Context(), w: w, r: r, body: bytes.NewReader(body)}
		c.route = serverStream(func(*call, startRequest) error { return nil })
		if err := c.finish(c.handle(c)); err != nil {
			require.ErrorIs(t, err, fs.ErrInvalid)
		}
		reply, err := io.ReadAll(w.Body)
		require.NoError(t, err)
		require.Greater(t, len(reply), headSize)
		assert.EqualValues(t, []any{byte(flagEnd), uint32(len(reply) - headSize)}, []any{reply[0], binary.BigEndian.Uint32(reply[1:])})
		assert.True(t, json.Valid(reply[headSize:]))
	})
}

func TestTextThatWouldBeAlteredIsRefused(t *testing.T) {
	var req struct{ MaxDepth string }
	for _, body := range []string{`{"maxDepth": "\ud83d"}`, "{\"maxDepth\": \"\xff\"}", `{"maxDepth": "1", "max_depth": "2"}`, `{} {}`} {
		assert.ErrorContains(t, decode([]byte(body), &req), "bad or unsupported request", body)
	}
	require.NoError(t, decode([]byte(`{"max_depth": "3"}`), &req))
	assert.Equal(t, "3", req.MaxDepth)
}
