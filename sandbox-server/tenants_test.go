package server

import (
	"encoding/base64"
	"io/fs"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/mock"
	"github.com/sandseam/sandseam/sandbox/wire"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

func TestEveryRouteNeedsAToken(t *testing.T) {
	r := newRig(t, Options{})
	r.create(`{"name": "box"}`)
	before := len(r.mock.Calls())
	for _, token := range []string{"", "wrong", aliceToken[:8], aliceToken + "x"} {
		stranger := client{t, r.web, token}
		for _, rt := range routes {
			target, body, header := sample(t, rt)
			stranger.do(target, body, header...).is(401, `"unauthorized"`)
		}
		for _, target := range []string{"GET /", "GET /nothing", "PUT /healthz", "POST /../exec", "POST //exec"} {
			stranger.do(target, "").is(401)
		}
	}
	assert.Len(t, r.mock.Calls(), before)
	client{t, r.web, ""}.do("GET /healthz", "", "x-rhema-token", aliceToken).is(200, `{"ok":true}`)
}

func TestTenantsCannotSeeOrTouchEachOther(t *testing.T) {
	const canary = "what-only-the-first-knows"
	for _, rt := range routes {
		t.Run(rt.method+" "+rt.path, func(t *testing.T) {
			r := newRig(t, Options{})
			r.mock.On("rm file").Always().Optional()
			made := as[httpapi.Sandbox](r.do("POST "+boxes, `{"name": "box", "keep": true, "labels": {"a": "`+canary+`"}}`, "Idempotency-Key", "k").is(201))
			r.do("PUT "+boxes+"/box/files?path=file", canary).is(204)
			r.create(`{"name": "` + canary + `"}`)
			r.mock.Stop(r.backendName(canary)) // so that a prune would take it
			hers, before := []string{r.backendName("box"), r.backendName(canary)}, len(r.mock.Calls())

			target, body, header := sample(t, rt)
			withID := target + map[bool]string{true: "&", false: "?"}[strings.Contains(target, "?")] + "id=" + made.ID
			for i, target := range []string{target, withID, strings.Replace(target, "/box", "/"+hers[0], 1)} {
				if i == 0 {
					header = append(header, "Idempotency-Key", "k")
				}
				a := r.bob.do(target, body, header...)
				if i == 0 {
					header = header[:len(header)-2]
				}
				if strings.Contains(rt.path, "{name}") {
					a.is(404)
				}
				for _, private := range []string{canary, base64.StdEncoding.EncodeToString([]byte(canary)), made.ID, "alice"} {
					assert.NotContains(t, a.body, private)
				}
			}
			for _, call := range r.mock.Calls()[before:] {
				assert.NotContains(t, hers, call.Sandbox, call.String())
			}
			assert.Equal(t, map[string]string{"file": canary}, r.mock.Files(hers[0]))
			assert.Equal(t, []string{"box", canary}, r.names())

			// The request was one that works for the owner.
			switch a := r.do(target, body, header...); {
			case strings.HasSuffix(target, "/wire"):
				a.is(400, "WebSocket")
			case strings.HasSuffix(target, "/stats"):
				a.is(501)
			case strings.HasSuffix(target, "/egress"):
				a.is(403, "--allow-egress")
			case target == "POST "+boxes:
				a.is(409)
			default:
				assert.Less(t, a.status, 300, a.body)
			}
		})
	}
}

func TestASessionResumesOnlyInItsOwnSandbox(t *testing.T) {
	r := newRig(t, Options{})
	r.create(`{"name": "box"}`)
	r.create(`{"name": "other"}`)
	r.bob.create(`{"name": "box"}`)
	hello := wire.Hello{Token: "known", Grace: time.Minute}
	w, conn, err := r.greet("box", hello)
	require.NoError(t, err)
	hello.Redial = 1
	_, _, err = r.bob.greet("box", hello)
	require.ErrorIs(t, err, fs.ErrNotExist)
	_, _, err = r.greet("other", hello)
	require.ErrorIs(t, err, fs.ErrNotExist)

	conn.Close()
	_, err = w.Stat(t.Context(), driver.StatRequest{Name: "."})
	require.NoError(t, err)
}

func TestVolumesArePrivate(t *testing.T) {
	r := newRig(t, Options{})
	mounts := `"mounts": [{"kind": "volume", "source": "cache", "target": "/cache"}]}`
	assert.Equal(t, "cache", r.create(`{"name": "a", ` + mounts).Mounts[0].Source)
	r.do("PUT "+boxes+"/a/files?path=/cache/f", "hers").is(204)
	r.create(`{"name": "b", ` + mounts)
	r.do("GET "+boxes+"/b/files?path=/cache/f", "").is(200, "hers")
	r.bob.create(`{"name": "a", ` + mounts)
	r.bob.do("GET "+boxes+"/a/files?path=/cache/f", "").is(404)
	r.bob.create(`{"name": "b", ` + strings.Replace(mounts, `"cache"`, `"`+r.backendName("cache")+`"`, 1))
	r.bob.do("GET "+boxes+"/b/files?path=/cache/f", "").is(404)
}

func TestWhatTheServerDidNotMakeIsLeftAlone(t *testing.T) {
	m := mock.New(t)
	r := rigOver(t, m, Options{})
	r.create(`{"name": "real", "keep": true}`)
	labels := m.Calls(mock.OpCreate)[0].Spec.Labels
	foreign := map[string]map[string]string{"plain": nil, "copy": labels, r.backendName("squatted"): nil}
	for name, labels := range foreign {
		_, err := m.Provider().Create(t.Context(), sandbox.Spec{Name: name, Labels: labels})
		require.NoError(t, err)
		m.Stop(name)
	}
	assert.Equal(t, []string{"real"}, r.names())
	assert.Empty(t, rigOver(t, m, Options{Realm: "another"}).names())
	for _, name := range []string{"plain", "copy", "squatted"} {
		r.do("DELETE "+boxes+"/"+name, "").is(404)
	}
	r.do("POST /squatted/get", `{"path": "/f"}`).is(503)
	r.do("POST /v1/prune", "").is(200, `"removed":[]`)
	assert.Empty(t, m.Calls(mock.OpDestroy, mock.OpPrune, mock.OpOpen))
}

func TestSessionNamesAreLegalAndDistinct(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a := rapid.OneOf(rapid.StringMatching(`[a-zA-Z0-9._-]{3,60}`), rapid.StringMatching(`[^/\\\x00]{3,}`)).Draw(t, "session")
		name, err := sessionName(a)
		require.NoError(t, err)
		require.Regexp(t, legalName, name)
		for _, b := range []string{name, strings.ToLower(a), a + ".", a + "-"} {
			other, err := sessionName(b)
			require.NoError(t, err)
			require.Equal(t, a == b, name == other)
		}
	})
}

func TestTokenFiles(t *testing.T) {
	bare := []Tenant{{Name: DefaultTenant, Tokens: []string{"s3cret=="}}}
	named := []Tenant{{Name: "a", Tokens: []string{"one", "three"}, Sandboxes: 2, Commands: 3}, {Name: "b", Tokens: []string{"t#o"}}}
	for text, want := range map[string][]Tenant{
		"s3cret==": bare, "s3cret==\n\n": bare, "\ufeffs3cret==\r\n": bare, "# ours\n  s3cret== # old\t\n": bare,
		"a one sandboxes=2\nb t#o\na three commands=3":                             named,
		"\ufeff# x\r\na\tone  sandboxes=2\r\n\r\nb\u00a0t#o\ra three commands=3\n": named,
	} {
		got, err := ParseTokens([]byte(text))
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for text, want := range map[string]string{
		"": "no token", "#s3cret\n": "no token", "\xff\xfes\x003\x00": "UTF-16", "a:s3cret\nb:s3cret2": "line 2", "a s3cret\ns3cret2": "line 2",
		"a: s3cret": "name", "a s3cret extra": "can follow", "a s3cret sandboxes=0": "can follow", "s3cret commands=1": "quota comes after",
		"a s3cret\u200b": "ASCII", "a s3cret commands=1\na s3cret2 commands=2": "another quota", "a = s3cret": "can follow",
	} {
		_, err := ParseTokens([]byte(text))
		require.ErrorContains(t, err, want, text)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}

func FuzzParseTokens(f *testing.F) {
	f.Add([]byte("\ufeffa one sandboxes=2 # x\r\nb two"))
	f.Fuzz(func(t *testing.T, data []byte) {
		tenants, err := ParseTokens(data)
		require.Equal(t, err == nil, len(tenants) > 0)
		for _, tenant := range tenants {
			require.NoError(t, tenant.check())
		}
	})
}

func TestUnsafeOptionsAreRefused(t *testing.T) {
	one := []Tenant{{Name: "a", Tokens: []string{"t"}}}
	for want, opts := range map[string]Options{
		"needs a tenant":    {},
		"is not empty":      {Tenants: []Tenant{{Name: "a", Tokens: []string{""}}}},
		"the same token":    {Tenants: []Tenant{one[0], {Name: "b", Tokens: []string{"t"}}}},
		"negative":          {Tenants: one, Limits: Limits{Body: -1}},
		"with a symlink":    {Tenants: one, Policy: Policy{Mounts: []HostPath{{"/data/", true}, {"/data/in", false}}}},
		"unknown isolation": {Tenants: one, Policy: Policy{Isolation: []driver.Isolation{"jail"}}},
		`cannot use "ssh"`:  {Tenants: one, Git: GitPolicy{Schemes: []string{"ssh"}}},
		"bad git host":      {Tenants: one, Git: GitPolicy{Hosts: []string{"https://git.test"}}},
	} {
		_, err := New(t.Context(), mock.New(t).Provider(), opts)
		assert.ErrorContains(t, err, want)
	}
}
