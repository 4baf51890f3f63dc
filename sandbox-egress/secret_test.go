package egress

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io/fs"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandseam/sandseam/sandbox/driver"
)

var standIn = Placeholder("TOKEN")

func secretWorld(t *testing.T) *world {
	return newWorld(t, Options{Policy: Policy{Allow: []string{"other.test"}, Secrets: []Secret{{"TOKEN", "\uFEFF" + canary + "\r\n", []string{"api.test"}}}}})
}

func basic(text string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte(text)) }

func TestASecretGoesOnlyToItsHosts(t *testing.T) {
	w := secretWorld(t)
	var got atomic.Value
	w.web(func(out http.ResponseWriter, r *http.Request) {
		got.Store(r.Host + r.URL.RequestURI() + " " + r.Header.Get("Authorization") + r.Header.Get("X-Key"))
		http.Redirect(out, r, "https://other.test/next", http.StatusFound)
	})
	assert.Equal(t, http.StatusFound, w.get("https://api.test/", "Authorization", "Bearer "+standIn).StatusCode)
	assert.Equal(t, "api.test/ Bearer "+canary, got.Load(), "and the redirect is not followed")
	w.get("https://API.test./?k="+standIn, "X-Key", standIn)
	assert.Equal(t, "api.test/?k="+standIn+" "+canary, got.Load())
	w.get("https://api.test/", "Authorization", basic("git:"+standIn))
	assert.Equal(t, "api.test/ "+basic("git:"+canary), got.Load())
	for _, address := range []string{"https://other.test/", "http://other.test/"} {
		w.get(address, "X-Key", standIn)
		assert.Equal(t, "other.test/ "+standIn, got.Swap(""))
	}

	assert.Contains(t, w.get("http://api.test/", "Authorization", basic("git:"+standIn)).body, "the secret TOKEN is never sent over plain HTTP")
	assert.Contains(t, w.ask(w.tunnel("api.test:443"), "GET / HTTP/1.1\r\nHost: api.test\r\nX-Key: "+standIn).body, "never sent over plain HTTP")
	assert.Equal(t, http.StatusForbidden, w.get("https://api.test/", "Connection", "Upgrade", "Upgrade", "websocket").StatusCode)
	req := must(http.NewRequest(http.MethodGet, "https://api.test/", nil))
	req.Host, req.Header["X-Key"] = "other.test", []string{standIn}
	assert.Equal(t, http.StatusForbidden, w.read(w.client("socks5").Do(req)).StatusCode)
	w.serve(public+":8443", newAuthority(), func(http.ResponseWriter, *http.Request) { got.Store("an impostor") })
	assert.Contains(t, w.get("https://api.test:8443/", "X-Key", standIn).body, "certificate")
	assert.Empty(t, got.Load())
	assert.Contains(t, w.audited(), `"secrets":["TOKEN"]`)
}

func TestAnEchoIsMasked(t *testing.T) {
	logged := secretWorld(t)
	log.SetOutput(logged) // its clean-up looks for the value
	defer log.SetOutput(os.Stderr)
	w := secretWorld(t)
	w.web(func(out http.ResponseWriter, r *http.Request) {
		key := r.Header.Get("Authorization")
		control := http.NewResponseController(out)
		switch r.URL.Path {
		case "/headers":
			out.Header().Set("Link", key)
			out.WriteHeader(http.StatusEarlyHints)
			out.Header().Set("Trailer", "Last")
			fmt.Fprint(out, url.QueryEscape(key), string(must(json.Marshal(key))))
			out.Header().Set("Last", key)
		case "/slowly":
			for _, b := range []byte(key) {
				_, _ = out.Write([]byte{b})
				_ = control.Flush()
			}
		case "/gzip", "/br":
			out.Header().Set("Content-Encoding", r.URL.Path[1:])
			z := gzip.NewWriter(out)
			fmt.Fprint(z, strings.Repeat(key, 50))
			z.Close()
		case "/range":
			http.ServeContent(out, r, "", time.Time{}, strings.NewReader(key))
		default:
			conn, _, _ := control.Hijack()
			defer conn.Close()
			fmt.Fprint(conn, map[string]string{"/extra": "HTTP/1.1 204 OK\r\n\r\n"}[r.URL.Path], key, "\r\n\r\n")
		}
	})
	for _, key := range []string{standIn, basic(standIn), basic("a:" + standIn), basic("ab:" + standIn), basic("abc:" + standIn)} {
		for _, path := range []string{"/headers", "/slowly", "/gzip", "/range", "/broken", "/extra", "/br"} {
			res := w.get("https://api.test"+path, "Authorization", key, "Range", "bytes=5-14", "Accept-Encoding", "br")
			all := fmt.Sprint(res.Header, res.Trailer, res.body)
			assertClean(t, all)
			assert.NotRegexp(t, "N2Yz|ZjNh|LzdmM", all, "in base64")
			switch path {
			case "/br", "/broken":
				assert.Equal(t, http.StatusBadGateway, res.StatusCode)
			case "/extra":
			default:
				assert.Contains(t, res.body, strings.Repeat("*", len(canary)), path)
			}
		}
	}
}

func TestASecretStaysOutOfHeadersThatServersPassOn(t *testing.T) {
	secrets := must(compileSecrets([]Secret{{"TOKEN", canary, []string{"api.test"}}}))
	for want, names := range map[string]string{
		canary:  "Authorization Cookie X-Api-Key Private-Token X-Goog-Api-Key X-Amz-Security-Token X-Honeycomb-Team Secret",
		standIn: "User-Agent Referer Origin Accept Content-Type Access-Control-Request-Headers X-Request-Id X-Amz-Meta-Note Destination",
	} {
		for name := range strings.FieldsSeq(names) {
			h := http.Header{name: {standIn}}
			reveal(h, secrets)
			assert.Equal(t, want, h.Get(name), name)
		}
	}
}

func TestAnEchoIsNotGivenInPieces(t *testing.T) {
	w := secretWorld(t)
	w.web(func(out http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/cut" {
			conn, _, _ := http.NewResponseController(out).Hijack()
			defer conn.Close()
			fmt.Fprint(conn, canary[:len(canary)-1])
			return
		}
		if other := r.Header.Get("X-Range"); other != "" {
			r.Header.Set("Range", other)
		}
		http.ServeContent(out, r, "", time.Time{}, strings.NewReader(canary)) // as an earlier request left it
	})
	assert.Equal(t, strings.Repeat("*", len(canary)), w.get("https://api.test/", "Range", "bytes=1-").body)
	assert.Contains(t, w.get("https://api.test/", "X-Range", "bytes=1-").body, "ask for the whole")
	assert.Equal(t, "sandseam: egress to api.test:443 failed: the response broke off, or is not valid HTTP\n", w.get("https://api.test/cut", "Key", standIn).body)
}

func TestSpellings(t *testing.T) {
	m := newMasks(`Key/"<1>"???x`, "short-one", "one-more-key")
	for _, text := range []string{
		`key/"<1>"???x`, `KEY/"<1>"???X`, `Key/\"<1>\"???x`, `Key\/\"\u003C1\u003E\"???x`, `Key%2f%22%3c1%3e%22%3f%3f%3fx`, `Key/%22%3C1%3E%22%3F%3F%3Fx`,
		`Key/&quot;&lt;1&gt;&quot;???x`, "S2V5LyI8MT4iPz8_e", "s\x00h\x00o\x00r\x00t\x00-\x00o\x00n\x00e", "short-one-more-key",
	} {
		for _, around := range []string{"", "\xff", strings.Repeat("a\xfe", 1<<17)} {
			assert.True(t, around+strings.Repeat("*", len(text))+around == m.text(around+text+around), text)
		}
	}
	alone := newMasks(canary)
	for n := range 2 * len(canary) {
		before := strings.Repeat("\xff", n)
		assert.Equal(t, before+strings.Repeat("*", len(canary)), alone.text(before+canary), "at any offset in binary data")
	}
	h := http.Header{"Short-One": {"1"}, "Other": {"SHORT-ONE"}}
	m.header(h)
	assert.Equal(t, http.Header{"Other": {"*********"}}, h)
}

func TestMaskingDoesNotDependOnHowABodyIsSplit(t *testing.T) {
	m := newMasks(canary)
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOf(rapid.SampledFrom([]string{canary, canary[:9], "\n", "é", "\xff", "x"})).Draw(t, "parts"), "")
		out := httptest.NewRecorder()
		w := &maskedWriter{ResponseWriter: out, masks: m}
		for rest := []byte(text); len(rest) > 0; {
			n := rapid.IntRange(1, len(rest)).Draw(t, "n")
			_, _ = w.Write(rest[:n])
			if rest = rest[n:]; text[len(text)-len(rest)-1] == '\n' {
				require.Equal(t, len(text)-len(rest), out.Body.Len(), "a whole line is never held back")
			}
		}
		w.finish()
		assert.Equal(t, strings.ReplaceAll(text, canary, strings.Repeat("*", len(canary))), out.Body.String())
	})
}

func TestTheSandboxGetsAPlaceholderAndACertificate(t *testing.T) {
	w, ctx := secretWorld(t), t.Context()
	require.NoError(t, w.box.WriteFile(ctx, driver.WriteRequest{Name: bundles[1], Mode: 0o644}, strings.NewReader("its own roots\n")))
	for range 2 {
		require.NoError(t, w.box.Change(ctx, driver.Change{Name: trustFile(w.proxy.port), Op: driver.ChangeRemove}))
		_, err := w.proxy.Run(ctx, driver.Cmd{})
		require.NoError(t, err)
		assert.Equal(t, standIn, w.box.env["TOKEN"])
		var bundle bytes.Buffer
		file := driver.Path{Name: w.box.env["SSL_CERT_FILE"]}
		require.NoError(t, w.box.ReadFile(ctx, driver.ReadRequest{Path: file, Length: -1}, &bundle))
		assert.Equal(t, string(w.proxy.authority().pem)+"its own roots\n", bundle.String())
	}
	assert.NotEqual(t, w.proxy.authority().pem, secretWorld(t).proxy.authority().pem)
}

func TestBadSecrets(t *testing.T) {
	hosts := []string{"a.test"}
	for _, secrets := range [][]Secret{
		{{canary, canary, hosts}}, {{"A", "short", hosts}}, {{"A", canary + "\nmore", hosts}}, {{"A", canary, nil}}, {{"https_proxy", canary, hosts}},
		{{"A", canary, []string{"*"}}}, {{"A", canary, []string{"10.0.0.0/8"}}}, {{"A", canary, []string{canary}}}, {{"A", canary, hosts}, {"A", canary, hosts}},
	} {
		err := Policy{Secrets: secrets}.Validate()
		require.ErrorIs(t, err, fs.ErrInvalid)
		assertClean(t, err.Error())
	}
	p := Policy{Secrets: []Secret{{"A", canary, hosts}}}
	assertClean(t, fmt.Sprintf("%v %+v %#v %s", p, p, p, must(json.Marshal(p))))
}

func TestBindings(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("FROM_ENV", canary)
	require.NoError(t, os.WriteFile("a=b", []byte(canary), 0o600))
	for _, text := range []string{"FROM_ENV=a.test,b.test:443", "OTHER:a=b=a.test,b.test:443"} {
		s := must(must(ParseBinding(text)).Secret())
		assert.Equal(t, []string{canary, "a.test", "b.test:443"}, append([]string{s.Value}, s.Hosts...))
	}
	for _, text := range []string{"", canary, "FROM_ENV", "FROM_ENV=", "FROM_ENV=" + canary, "A:=a.test", "A:" + canary + "=a.test", "NOT_SET=a.test", "A=" + canary + "=a.test"} {
		b, err := ParseBinding(text)
		if err == nil {
			_, err = b.Secret()
		}
		require.Error(t, err, text)
		assertClean(t, err.Error())
	}
}
