package server

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/mock"
	"github.com/sandseam/sandseam/sandbox/wire"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

const (
	theBox = boxes + "/box"
	run    = "POST " + theBox + "/exec"
)

func rigWithBox(t *testing.T, opts Options) *rig {
	r := newRig(t, opts)
	r.create(`{"name": "box"}`)
	return r
}

func TestASandboxFromCreationToItsEnd(t *testing.T) {
	r := newRig(t, Options{})
	made := r.create("\ufeff" + `{"name": "box", "labels": {"a": "b"}, "ttl": "1h"}` + "\r\n")
	assert.Equal(t, map[string]string{"a": "b"}, made.Labels)
	assert.Equal(t, made, as[httpapi.Sandbox](r.do("GET "+theBox, "").is(200)))
	r.do("POST "+boxes, `{"name": "box"}`).is(409, `\"box\"`)
	r.do("POST "+theBox+"/pause", "").is(204)
	r.do("GET "+theBox, "").is(200, `"paused"`)
	r.do("POST "+theBox+"/open", "").is(200, `"paused"`)
	r.do(run, `{"script": "x"}`).is(503)
	r.do("POST "+theBox+"/resume", "").is(204)
	r.do("POST "+theBox+"/open", "").is(200, `"running"`)
	r.do("PATCH "+theBox, "").is(405)
	r.do("GET "+theBox+"?force=1", "").is(400)
	r.do("GET /v3/sandboxes", "").is(404)
	r.do("DELETE "+theBox, "").is(204)
	r.do("DELETE "+theBox, "").is(404)

	r.create(`{"name": "box"}`)
	for _, target := range []string{"GET " + theBox, "DELETE " + theBox, "POST " + theBox + "/pause", "GET " + theBox + "/wire"} {
		r.do(target+"?id="+made.ID, "").is(404)
	}
	assert.Regexp(t, legalName, r.create("").Name)
}

func TestExec(t *testing.T) {
	r := rigWithBox(t, Options{})
	r.mock.On("cat").ReadStdin().Stdout("\xff\x00").Stderr("e").Exit(3)
	r.do(run, `{"args": ["cat"], "stdin": "/wA=", "base64": true, "env": {"A": "b"}}`).is(200, `"exitCode":3`, `"stdout":"/wA="`, `"stderr":"ZQ=="`)
	call := r.mock.Calls(mock.OpRun)[0]
	assert.Equal(t, []byte("\xff\x00"), call.Stdin)
	assert.Equal(t, map[string]string{"A": "b"}, call.Cmd.Env)

	r.mock.On("slow").Stdout("0123456789").Hang()
	r.do(run, `{"script": "slow", "timeout": 0.5, "maxOutput": 4}`).is(200, `"timedOut":true`, `"stdout":"0189"`, `"stdoutDropped":6`)
	r.mock.On("gone").Fail(errors.Join(sandbox.ErrProgram, fs.ErrNotExist)).Times(2)
	r.do(run, `{"args": ["gone"]}`).is(422, `"code":"program","also":["not_found"]`)
	r.do(run, `{"args": ["gone"], "stream": true}`).is(422)
	for _, bad := range []string{``, `{"script": "a", "args": ["b"]}`, `{"script": "a", "stdin": "!", "base64": true}`, `{"script": "a", "maxOutput": 99999999}`} {
		r.do(run, bad).is(400)
	}
}

func TestAStreamKeepsCharactersWhole(t *testing.T) {
	r := rigWithBox(t, Options{})
	long := strings.Repeat("€a", 20_001)
	r.mock.On("talk").Stdout("a\xe2").Stderr("e").Stdout("\x82").Stdout("\xac" + long + "\xe2").Fail(sandbox.ErrLost)
	var stdout, stderr string
	var last httpapi.Event
	for line := range strings.Lines(r.do(run, `{"script": "talk", "stream": true}`).is(200).body) {
		last = httpapi.Event{}
		require.NoError(t, json.Unmarshal([]byte(line), &last))
		stdout, stderr = stdout+last.Stdout, stderr+last.Stderr
	}
	assert.True(t, stdout == "a€"+long+"\ufffd")
	assert.Equal(t, "e", stderr)
	require.ErrorIs(t, last.Error, sandbox.ErrLost)

	r.mock.On("bytes").Stdout("\xe2").Stderr("\xff")
	r.do(run, `{"script": "bytes", "stream": true, "base64": true}`).is(200, `{"stdout":"4g=="}`+"\n"+`{"stderr":"/w=="}`)
}

func TestACommandEndsWithItsClient(t *testing.T) {
	r := rigWithBox(t, Options{})
	hold := mock.NewHold()
	r.mock.On("wait").Wait(hold)
	ctx, leave := context.WithCancel(t.Context())
	r.later(ctx, run, `{"script": "wait"}`)
	<-hold.Reached()
	leave()
	eventually(t, func() bool { return strings.Contains(r.log.String(), `"outcome":"canceled"`) })
}

func TestFilesAndArchives(t *testing.T) {
	r := rigWithBox(t, Options{})
	file := theBox + "/files?path=a%20b/%26%23"
	r.do("PUT "+file+"&mode=755", "\x00123\xff").is(204)
	assert.Equal(t, "\x00123\xff", r.do("GET "+file, "").is(200).body)
	assert.Equal(t, "23", r.do("GET "+file+"&offset=2&length=2", "").is(200).body)
	r.do("PUT "+file, "").is(204)
	assert.Empty(t, r.do("GET "+file, "").is(200).body)
	r.do("GET "+theBox+"/files?path=none", "").is(404)
	for _, bad := range []string{"GET " + theBox + "/files", "GET " + file + "&offset=-1", "PUT " + file + "&mode=999", "GET " + file + "&path=x"} {
		r.do(bad, "").is(400)
	}
	r.do("PUT "+file, "x", "Content-Encoding", "gzip").is(400)

	seed := func(query, tar string) answer {
		return r.do("POST "+theBox+"/seed"+query, tar, "Content-Type", httpapi.TypeTar)
	}
	seed("", archive(t, "f", "1")).is(409)
	seed("?into=src", archive(t, "f", "1")).is(204)
	seed("?into=src&overwrite=true", archive(t, "f", "2")).is(204)
	seed("?into=other", archive(t, "../f", "3")).is(400)
	seed("?into=other", "not an archive").is(400)
	assert.Equal(t, map[string]string{"a b/&#": "", "src/f": "2"}, r.mock.Files(r.backendName("box")))
}

func TestThePlainProtocol(t *testing.T) {
	r := newRig(t, Options{})
	exact := func(target, body, want string) { assert.JSONEq(t, want, r.do("POST "+target, body).is(200).body) }
	r.mock.On("one").Stdout("o").Exit(2)
	exact("/s/exec", `{"command": "one", "timeout_secs": 18446744073709551615, "cwd": null, "later": 1}`, `{"exit_code": 2, "stdout": "o", "stderr": "", "timed_out": false}`)
	r.mock.On("two").Signal(sandbox.SIGKILL)
	exact("/s/exec", `{"command": "two", "timeout_secs": 0, "cwd": "/workspace"}`, `{"exit_code": null, "signal": 9, "stdout": "", "stderr": "", "timed_out": false}`)
	r.mock.On("three").Stdout("so far").Hang()
	r.do("POST /s/exec", `{"command": "three", "timeout_secs": 1}`).is(200, `"exit_code":null`, `"stdout":"so far"`, `"timed_out":true`)

	exact("/s/put", `{"path": "/workspace/d/f", "content_base64": "aGk="}`, `{"error": null}`)
	exact("/s/get", `{"path": "/d//f"}`, `{"content_base64": "aGk=", "error": null}`)
	exact("/s/put", `{"path": "/workspace2", "content_base64": ""}`, `{"error": null}`)
	exact("/s/get", `{"path": "/workspace/workspace2"}`, `{"content_base64": "", "error": null}`)
	r.do("POST /s/get", `{"path": "/none"}`).is(404)
	r.do("POST /s/get", `{"path": "/d"}`).is(400)
	r.do("POST /s/get", `{"path": "/d/f/below"}`).is(400, "not a directory")
	r.do("POST /s/put", `{"path": "/d/f/below", "content_base64": ""}`).is(400, "not a directory")
	r.do("POST /s/seed", `{"tarball_base64": "bm8="}`).is(400)
	r.do("POST /gone/get?id=X", `{"path": "/f"}`).is(503)

	for target, bodies := range map[string][]string{
		"/new/get":  {`{"path": "f"}`, `{"path": "/a/../f"}`, `{"path": "/\u0000"}`, `{}`, `[`},
		"/new/put":  {`{"path": "/f"}`, `{"path": "/f", "content_base64": "!"}`},
		"/new/exec": {`{}`, `{"command": "x", "cwd": "sub"}`, `{"command": "x", "timeout_secs": -1}`},
		"/new/seed": {`{}`, `{"git": "https://a.test/r", "tarball_base64": "AA=="}`, `{"git": "/srv/repo"}`},
	} {
		for _, body := range bodies {
			r.do("POST "+target, body).is(400)
		}
	}
	for _, session := range []string{"", ".", "..", "%2e%2e", "a%2Fb", "a%5Cb", "a%00b"} {
		r.do("POST /"+session+"/get", `{"path": "/f"}`).is(400)
	}
	assert.Equal(t, []string{"s"}, r.names(), "a bad request made a session")
}

func TestAnySegmentIsASessionOfItsOwn(t *testing.T) {
	r := newRig(t, Options{})
	sessions := []string{"v1", "metrics", "healthz", "sandboxes", "A", "a", "a.", "%C3%A9", "e%CC%81", "%FF", "%FE", "a%20b", strings.Repeat("x", 300)}
	for _, session := range sessions {
		r.do("POST /"+session+"/get", `{"path": "/f"}`).is(404)
		r.do("POST /"+session+"/put", `{"path": "/f", "content_base64": ""}`).is(200)
	}
	assert.Len(t, r.names(), len(sessions))
	r.do("GET "+boxes, "").is(200, `"session":"a b"`)
}

func TestFirstUsesAtOnceMakeOneSandbox(t *testing.T) {
	r := newRig(t, Options{Limits: Limits{Sandboxes: 1}})
	var wg sync.WaitGroup
	var answers [16]answer
	for i := range answers {
		wg.Go(func() { answers[i] = <-r.later(t.Context(), "POST /S/put", `{"path": "/f", "content_base64": ""}`) })
	}
	wg.Wait()
	for _, a := range answers {
		a.is(200)
	}
	assert.Len(t, r.names(), 1)
}

func TestKeptSandboxesOutliveTheServerAndStillCount(t *testing.T) {
	m, opts := mock.New(t), Options{Limits: Limits{Sandboxes: 3}}
	first := rigOver(t, m, opts)
	made := first.create(`{"name": "box", "keep": true, "mounts": [{"kind": "secret", "target": "/s", "data": "MQ=="}]}`)
	first.do("POST /My.Session/put", `{"path": "/f", "content_base64": "aGk="}`).is(200)
	first.create(`{"name": "temporary"}`)
	require.NoError(t, first.server.Close())
	m.Stop(first.backendName("box"))

	r := rigOver(t, m, opts)
	r.create(`{"name": "third"}`)
	r.do("POST "+boxes, "").is(429)
	r.do("POST /My.Session/get", `{"path": "/f"}`).is(200, "aGk=")
	r.do("GET "+theBox, "").is(200, `"stopped"`, made.ID)
	for _, secret := range []string{"Mg==", "Mw=="} {
		r.do("POST "+theBox+"/open", `{"secrets": [{"kind": "secret", "target": "/s", "data": "`+secret+`"}]}`).is(200)
		r.do("POST "+theBox+"/open", `{"secrets": [{"kind": "secret", "target": "/s", "data": "MQ=="}]}`).is(501)
		m.Stop(r.backendName("box"))
	}
	m.Stop(r.backendName("third"))
	r.create(`{"name": "fourth"}`) // in the place of one that has ended
	m.Stop(r.backendName("fourth"))
	r.do("POST /v1/prune", "").is(200, `"removed":[{"name":"fourth"`)
	r.do("POST /v1/prune", "").is(200, `"removed":[]`)
}

func TestIdleConnectionsCloseAndStoppedSessionsStartAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := mock.New(t)
		s, err := New(t.Context(), m.Provider(), Options{Tenants: []Tenant{{Name: "a", Tokens: []string{"t"}}}})
		require.NoError(t, err)
		defer s.Close()
		use := func(route, body string) { direct(t, s, route, strings.NewReader(body)).is(200) }
		use("POST /s/put", `{"path": "/f", "content_base64": ""}`)
		m.Stop(s.tenants["a"].backendName("s"))
		time.Sleep(checkEvery)
		use("POST /s/get", `{"path": "/f"}`)
		assert.Len(t, m.Calls(mock.OpClose), 1)
		time.Sleep(3 * sweepEvery)
		assert.Len(t, m.Calls(mock.OpClose), 2)
		time.Sleep(2 * time.Hour)
		direct(t, s, "GET /v1/sandboxes/s", nil).is(200, `"stopped"`)
		use("POST /s/get", `{"path": "/f"}`)

		m.On("quiet").Do(func(context.Context, *mock.Command) error { time.Sleep(35 * time.Second); return nil })
		direct(t, s, "POST /v1/sandboxes/s/exec", strings.NewReader(`{"script": "quiet", "stream": true}`)).is(200, "{}\n{}\n{}\n{\"exit\"")
	})
}

func TestASandboxThatStoppedWhilePausedStartsAgain(t *testing.T) {
	r := newRig(t, Options{})
	r.create(`{"name": "box", "keep": true}`)
	r.do("POST "+theBox+"/pause", "").is(204)
	r.mock.Stop(r.backendName("box"))
	r.do("GET "+theBox, "").is(200, `"stopped"`)
	r.do("POST "+theBox+"/open", "").is(200, `"running"`)
}

func TestAnAttachedSandboxEndsWithItsOwners(t *testing.T) {
	r := newRig(t, Options{})
	r.create(`{"name": "box", "attach": true}`)
	first, second := r.connect(wire.Hello{Token: "1", Owner: true}), r.connect(wire.Hello{Token: "2", Owner: true})
	visitor := r.connect(wire.Hello{Token: "3", Grace: time.Minute})
	assert.Equal(t, "box", visitor.Info().Name)
	assert.Empty(t, visitor.Info().Labels)
	first.Close()
	eventually(t, func() bool { return strings.Contains(r.do("GET /metrics", "").body, "sandboxd_wire_sessions 2") })
	assert.Equal(t, []string{"box"}, r.names())
	second.Close()
	r.awaitNoSandbox()
	var err error
	eventually(t, func() bool {
		_, err = visitor.Processes(t.Context())
		return errors.Is(err, driver.ErrUnavailable)
	})

	r.create(`{"name": "box"}`)
	_, _, err = r.greet("box", wire.Hello{Token: "1", Owner: true})
	require.ErrorContains(t, err, "attach")
	_, _, err = r.greet("box", wire.Hello{Token: "1", Grace: time.Hour})
	require.ErrorContains(t, err, "--max-grace")

	r = newRig(t, Options{Limits: Limits{Owner: time.Millisecond}})
	r.create(`{"attach": true}`)
	r.awaitNoSandbox()
}

// A frame that is cut reaches the server in part, and still masked.
func TestACutFrameLosesAndGarblesNothing(t *testing.T) {
	r := rigWithBox(t, Options{})
	var dials atomic.Int64
	r.web.Client().Transport.(*http.Transport).DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return &fragile{conn, 300_000 + 7919*int(dials.Add(1))}, err
	}
	want := strings.Repeat("0123456789", 300_000)
	w := r.connect(wire.Hello{Token: "1", Grace: time.Minute})
	require.NoError(t, w.WriteFile(t.Context(), driver.WriteRequest{Name: "f", Mode: 0o644}, strings.NewReader(want)))
	assert.True(t, want == r.mock.Files(r.backendName("box"))["f"])
	assert.Greater(t, dials.Load(), int64(3))
}

// fragile hangs up after some bytes, and lets them arrive.
type fragile struct {
	net.Conn
	left int
}

func (f *fragile) Write(p []byte) (int, error) {
	if f.left -= len(p); f.left >= 0 {
		return f.Conn.Write(p)
	}
	_, _ = f.Conn.Write(p[:max(len(p)+f.left, 0)])
	return len(p), f.Conn.(*net.TCPConn).CloseWrite()
}

func TestShutdownLetsCommandsFinish(t *testing.T) {
	r := rigWithBox(t, Options{})
	holds := []*mock.Hold{mock.NewHold(), mock.NewHold()}
	r.mock.On("http").Wait(holds[0]).Exit(4)
	r.mock.On("wire").Wait(holds[1]).Exit(5)
	answered, w := r.later(t.Context(), run, `{"script": "http"}`), r.connect(wire.Hello{Token: "1", Grace: time.Minute})
	var wg sync.WaitGroup
	wg.Go(func() {
		exit, err := w.Run(t.Context(), driver.Cmd{Script: "wire"})
		assert.NoError(t, err)
		assert.Equal(t, 5, exit.ExitCode)
	})
	<-holds[0].Reached()
	<-holds[1].Reached()
	wg.Go(func() { assert.NoError(t, r.server.Shutdown(t.Context())) })
	eventually(t, func() bool { return r.do("GET /healthz", "").status == 503 })
	_, err := w.Run(t.Context(), driver.Cmd{Script: "late"})
	require.ErrorIs(t, err, driver.ErrUnavailable)
	holds[0].Release()
	(<-answered).is(200, `"exitCode":4`)
	holds[1].Release()
	wg.Wait()
	assert.Empty(t, must(r.mock.Provider().List(t.Context())))
}

// A client whose base URL ends in /v1 sees what it really asked for.
func TestAnUnknownRouteIsNamed(t *testing.T) {
	direct(t, newRig(t, Options{Tenants: []Tenant{{Name: "a", Tokens: []string{"t"}}}}).server, "POST /v1"+boxes, nil).is(404, "/v1/v1/sandboxes")
}
