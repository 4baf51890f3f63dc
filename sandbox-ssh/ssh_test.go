package ssh

import (
	"io/fs"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
)

func TestURLs(t *testing.T) {
	for text, want := range map[string]Options{
		"ssh://box":                {Host: "box"},
		"ssh://me%40corp@[::1]:2/": {Host: "::1", User: "me@corp", Port: 2},
		"ssh://box?identity=i&known_hosts=k&config=c&dir=d&isolation=none&cgroup=g&grace=1m": {
			Host: "box", Identity: "i", KnownHosts: "k", Config: "c", Dir: "d", Isolation: sandbox.IsolationNone, Cgroup: "g", Grace: time.Minute,
		},
	} {
		u, err := url.Parse(text)
		require.NoError(t, err)
		got, err := parseURL(u)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func TestBadURLs(t *testing.T) {
	for text, want := range map[string]string{
		"ssh:": "has a host", "ssh:box": "has a host", "ssh://box/srv": "dir=", "ssh://me:hunter2@box": "no password",
		"ssh://box:0": "bad port", "ssh://box:65536": "bad port", "ssh://-oops": "bad host", "ssh://a;b": "bad host", "ssh://$(x)@box": "bad user",
		"ssh://box?key=k": "unknown parameter", "ssh://box?grace=30": "bad grace", "ssh://box?grace=0s": "bad grace",
		"ssh://box?isolation=vm": "unknown isolation", "ssh://box?dir=~you/x": "full path",
	} {
		_, err := sandbox.OpenProvider(t.Context(), text)
		require.ErrorIs(t, err, fs.ErrInvalid, text)
		assert.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
