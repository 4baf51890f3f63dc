package server

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/mock"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

func TestASpecCannotReachTheHostByDefault(t *testing.T) {
	r := newRig(t, Options{})
	file := filepath.Join(t.TempDir(), "canary")
	require.NoError(t, os.WriteFile(file, []byte("x"), 0o600))
	secret := fmt.Sprintf(`[{"kind": "secret", "source": %q, "target": "s"}]`, file)
	for _, spec := range []string{
		`{"mounts": [{"kind": "host", "source": "/data", "target": "/data"}]}`, `{"mounts": [{"source": "/data"}]}`, `{"mounts": ` + secret + `}`,
		`{"image": "/data/root.tar"}`, `{"network": "open"}`, `{"isolation": "none"}`, `{"isolation": "landlock"}`, `{"limits": {"processes": 4097}}`,
	} {
		err := as[*httpapi.Error](r.do("POST "+boxes, spec).is(403))
		require.ErrorIs(t, err, fs.ErrPermission)
		require.ErrorIs(t, err, errors.ErrUnsupported)
	}
	for _, spec := range []string{
		`{"labels": {"sandboxd": "{}"}}`, `{"name": "../x"}`, `{"privileged": true}`, `{"keep": true, "attach": true}`, `{"ttl": "soon"}`, `{"ttl": -1}`, `{} {}`,
		`{"mounts": [{"kind": "bind", "source": "/", "target": "x"}]}`, `{"mounts": [{"kind": "volume", "source": "/data", "target": "x"}]}`, "{\"user\": \"\xff\"}",
		`{"user": "\udc80"}`, `{"keep": false, "keep": true}`, `{"Keep": true}`,
	} {
		r.do("POST "+boxes, spec).is(400)
	}
	r.do("POST "+boxes, `{"mounts": [`+strings.Repeat("{},", maxObjects)+`{}]}`).is(400, "braces")
	assert.Empty(t, r.mock.Calls(mock.OpCreate))
	r.create(`{"name": "box", "keep": true, "isolation": "namespace", "network": "none"}`)
	r.do("POST "+boxes+"/box/open", `{"secrets": `+secret+`}`).is(403)
}

func TestTheOperatorAllowsExactlyWhatItNames(t *testing.T) {
	p := Policy{
		Image: "base", Images: []string{"/images/*", "/sets/*/root.tar"}, NamedImages: map[string]string{"go": "/private/go.tar"},
		Mounts: []HostPath{{"/ro", false}, {"/rw/", true}}, OpenNetwork: true, Isolation: []driver.Isolation{"landlock"},
		Limits: driver.Limits{Memory: 1 << 30, CPUs: 2, Processes: 100},
	}
	mount := func(source string, writable bool) driver.Spec {
		return driver.Spec{Mounts: []driver.Mount{{Source: source, Writable: writable}}}
	}
	for _, spec := range []driver.Spec{
		{Image: "go"}, {Image: "/images/a.tar"}, {Network: "open"}, {Isolation: "landlock"}, {Limits: p.Limits}, mount("/ro", false), mount("/rw", true),
	} {
		require.NoError(t, p.admit(&spec))
	}
	for _, spec := range []driver.Spec{
		{Image: "/images/../x"}, {Image: "/sets/../root.tar"}, {Image: "/private/go.tar"}, {Isolation: "none"},
		{Limits: driver.Limits{Memory: 1<<30 + 1}}, {Limits: driver.Limits{CPUs: 2.5}}, {Limits: driver.Limits{Processes: 101}},
		mount("/ro", true), mount("/rw/link", false), mount("/rw/link/..", false), mount("/rwx", false),
	} {
		require.ErrorIs(t, p.admit(&spec), fs.ErrPermission, "%+v", spec)
	}

	r := newRig(t, Options{Policy: p})
	assert.Equal(t, "base", r.create(`{"limits": {"cpus": 1}}`).Image)
	assert.Equal(t, "go", r.create(`{"image": "go", "ttl": 3600}`).Image)
	made := r.mock.Calls(mock.OpCreate)
	assert.Equal(t, driver.Limits{Memory: 1 << 30, CPUs: 1, Processes: 100}, made[0].Spec.Limits)
	assert.Equal(t, "/private/go.tar", made[1].Spec.Image)
	assert.Equal(t, []time.Duration{time.Hour, 0}, []time.Duration{made[0].Spec.IdleTimeout, made[1].Spec.IdleTimeout})
	r.mock.FailNext(mock.OpCreate, driver.Errorf(driver.ErrImage, "/private/go.tar is damaged"))
	r.do("POST "+boxes, `{"image": "go"}`).is(422, `"go is damaged"`)
}

// A new field of the seam's has to be given a rule, and a way to travel.
func TestThePolicyKnowsEveryFieldOfASpec(t *testing.T) {
	var fields []string
	for f := range reflect.TypeFor[driver.Spec]().Fields() {
		fields = append(fields, f.Name)
	}
	assert.Equal(t, []string{
		"Name", "Keep", "Scratch", "TTL", "IdleTimeout", "Labels", "Image", "Platform", "Workspace", "User", "Env", "Mounts", "Network", "Limits", "Isolation", "Progress",
	}, fields)
}
