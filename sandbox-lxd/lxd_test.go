package lxd

import (
	"io/fs"
	"net/url"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
)

func TestURL(t *testing.T) {
	u, err := url.Parse("incus://[::1]:9?cert=c&key=k&server_cert=s&project=p&profiles=a,b&target=@g&image=i&grace=1m")
	require.NoError(t, err)
	opts, err := parseURL(u)
	require.NoError(t, err)
	assert.Equal(t, Options{
		Incus: true, Address: "[::1]:9", Cert: "c", Key: "k", ServerCert: "s", Project: "p", Profiles: []string{"a", "b"}, Target: "@g", Image: "i", Grace: time.Minute,
	}, opts)

	for _, bad := range []string{
		"lxd:remote", "lxd:///path", "lxd://me@host", "lxd:?colour=red", "lxd:?grace=0s", "lxd:?grace=soon", "lxd://host", "lxd:?cert=c",
		"lxd://host?socket=s", "lxd://host?cert=absent&key=absent", "lxd:?instance=a&image=b",
	} {
		_, err := sandbox.OpenProvider(t.Context(), bad)
		assert.ErrorIs(t, err, fs.ErrInvalid, bad)
	}
}

func TestFindSocket(t *testing.T) {
	t.Setenv("LXD_DIR", "l")
	t.Setenv("INCUS_DIR", "i")
	assert.Equal(t, filepath.Join("l", "unix.socket"), findSocket(false))
	assert.Equal(t, filepath.Join("i", "unix.socket"), findSocket(true))
	t.Setenv("LXD_DIR", "")
	assert.Equal(t, filepath.Join("i", "unix.socket"), findSocket(false))
}

func TestParseUser(t *testing.T) {
	for user, want := range map[string]owner{"": {0, 0}, "root": {0, 0}, "root:root": {0, 0}, "7": {7, 7}, "7:root": {7, 0}, "root:8": {0, 8}} {
		got, ok := parseUser(user)
		assert.True(t, ok, user)
		assert.Equal(t, want, got, user)
	}
	for _, user := range []string{"me", "root2", "1root", "7:root2", "7:staff"} {
		_, ok := parseUser(user)
		assert.False(t, ok, user)
	}
}

func TestLimits(t *testing.T) {
	container := config{"limits.processes": "9", "limits.memory.enforce": "soft"}
	require.NoError(t, setLimits(container, driver.Limits{Memory: 1 << 30, CPUs: 0.29, Processes: 100}, false))
	assert.Equal(t, config{
		"limits.memory": "1073741824", "limits.memory.enforce": "hard", "limits.memory.swap": "false",
		"limits.cpu.allowance": "29ms/100ms", "limits.processes": "116",
	}, container)

	vm := config{"limits.processes": "9"}
	require.NoError(t, setLimits(vm, driver.Limits{Memory: 1 << 30, CPUs: 2}, true))
	assert.Equal(t, config{"limits.memory": "1073741824", "limits.cpu": "2"}, vm)
}

func TestProgress(t *testing.T) {
	assert.Equal(t, driver.Progress{Step: "fetching i", Done: 42, Total: 100}, progress("i", "rootfs: 42% (9.10MB/s)"))
	for _, text := range []string{"", "%", "rootfs: 12MB (9.10MB/s)", "rootfs: 100% (1MB/s)"} {
		assert.Equal(t, driver.Progress{Step: "preparing i"}, progress("i", text), text)
	}
}
