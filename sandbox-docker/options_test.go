//go:build linux

package docker

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"testing"
	"testing/iotest"
	"time"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/registry"
	"github.com/moby/moby/client"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandseam/sandseam/sandbox"
)

func write(t *testing.T, dir string, files map[string]string) {
	t.Helper()
	for name, text := range files {
		name = filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o755))
		require.NoError(t, os.WriteFile(name, []byte(text), 0o755))
	}
}

func TestURL(t *testing.T) {
	u, err := url.Parse("docker:?host=tcp://h:1&certs=/c&pull=never&build=.&dockerfile=f&target=t&runtime=r&network=n&root=ro&mounts=engine&grace=5s&creates=2&dir=/d")
	require.NoError(t, err)
	opts, err := parseURL(u)
	require.NoError(t, err)
	require.Equal(t, Options{
		Host: "tcp://h:1", Certs: "/c", Pull: PullNever, Build: Build{Dir: ".", Dockerfile: "f", Target: "t"}, Runtime: "r", Network: "n",
		ReadOnlyRoot: true, EngineMounts: true, Grace: 5 * time.Second, Creates: 2, Dir: "/d",
	}, opts)

	for _, bad := range []string{
		"//host", "?colour=red", "?pull=often", "?root=no", "?grace=5", "?grace=-1s", "?creates=0", "?host=/run/docker.sock", "?host=ssh://u:hunter2@h",
		"?host=unix:///s&context=c", "?host=unix:///s&certs=/c", "?host=tcp://h:1&certs=" + t.TempDir(), "?context=absent", "?dockerfile=f", "?image=i&build=.",
		"?network=host", "?network=container:c", "?container=c&image=i",
	} {
		_, err := sandbox.OpenProvider(t.Context(), "docker:"+bad)
		require.ErrorIs(t, err, fs.ErrInvalid, bad)
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func TestDiscovery(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("DOCKER_CONFIG", dir)
	t.Setenv("DOCKER_HOST", "")
	sockets := []string{"", dir + "/absent", dir + "/plain", dir + "/s", dir + "/t"}
	finds := func(opts Options, host, certs string) {
		t.Helper()
		at, err := discover(opts, sockets)
		require.NoError(t, err)
		require.Equal(t, []string{host, certs}, []string{at.host, at.certs})
	}
	finds(Options{}, client.DefaultDockerHost, "")
	write(t, dir, map[string]string{"plain": "", "config.json": ""})
	listen(t, "unix", dir+"/s")
	listen(t, "unix", dir+"/t")
	finds(Options{}, "unix://"+dir+"/s", "")

	for _, name := range []string{"one", "two"} {
		write(t, dir, map[string]string{
			fmt.Sprintf("contexts/meta/%x/meta.json", sha256.Sum256([]byte(name))): `{"Endpoints": {"docker": {"Host": "ssh://` + name + `"}}}`,
		})
	}
	write(t, dir, map[string]string{"config.json": "\ufeff{\r\n\"currentContext\": \"one\"\r\n}\r\n"})
	finds(Options{}, "ssh://one", "")
	t.Setenv("DOCKER_CONTEXT", "two")
	finds(Options{}, "ssh://two", "")
	t.Setenv("DOCKER_HOST", "tcp://three:1")
	finds(Options{}, "tcp://three:1", "")
	t.Setenv("DOCKER_TLS_VERIFY", "1")
	finds(Options{}, "tcp://three:1", dir)
	finds(Options{Context: "one"}, "ssh://one", "")
	finds(Options{Host: "unix:///four"}, "unix:///four", "")
	t.Run("TLS with no home is never plain text", func(t *testing.T) {
		for _, name := range []string{"DOCKER_CONFIG", "DOCKER_CERT_PATH", "HOME", "USERPROFILE"} {
			t.Setenv(name, "")
		}
		_, err := discover(Options{}, sockets)
		require.ErrorIs(t, err, fs.ErrInvalid)
		require.ErrorContains(t, err, "DOCKER_CERT_PATH")
	})

	t.Setenv("DOCKER_HOST", "")
	t.Setenv("DOCKER_CONTEXT", "")
	write(t, dir, map[string]string{"config.json": "{"})
	_, err := discover(Options{}, sockets)
	require.ErrorContains(t, err, "config.json")
}

func TestCredentials(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("DOCKER_CONFIG", dir)
	t.Setenv("XDG_RUNTIME_DIR", dir)
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	write(t, dir, map[string]string{
		"config.json": `{"auths": {"https://index.docker.io/v1/": {"auth": "aHViOmE6Yg=="}, "http://a.test/v2/": {"identitytoken": "t"}},
			"credHelpers": {"b.test": "t", "c.test": "t"}}`,
		"containers/auth.json": `{"auths": {"c.test": {"auth": "YzpwYw=="}}}`,
		"docker-credential-t": `#!/bin/sh
			[ "$(cat)" = b.test ] || { echo "credentials not found in native keychain"; exit 1; }
			echo '{"Username": "<token>", "Secret": "s"}'`,
	})
	all, err := allCredentials(t.Context())
	require.NoError(t, err)
	require.Equal(t, map[string]registry.AuthConfig{
		hubKey:   {ServerAddress: hubKey, Username: "hub", Password: "a:b"},
		"a.test": {ServerAddress: "a.test", IdentityToken: "t"},
		"b.test": {ServerAddress: "b.test", IdentityToken: "s"},
		"c.test": {ServerAddress: "c.test", Username: "c", Password: "pc"},
	}, all)

	files, err := readLogins()
	require.NoError(t, err)
	for _, domain := range []string{"a.test:5000", "a.test.evil.test", "test"} {
		auth, err := credentials(t.Context(), files, domain)
		require.NoError(t, err)
		require.Zero(t, auth, domain)
	}
}

// A real engine drops a limit only on a kernel that lacks it.
func TestADroppedLimitIsRefused(t *testing.T) {
	limits := sandbox.Limits{Memory: 1 << 30, CPUs: 1, Processes: 9}
	asked := container.HostConfig{Memory: 1 << 30, MemorySwap: 1 << 30, CPUQuota: cpuPeriod, PidsLimit: new(int64(25))}
	require.NoError(t, checkGranted(&asked, &asked, limits))
	for _, drop := range []func(*container.HostConfig){
		func(h *container.HostConfig) { h.Memory = 0 }, func(h *container.HostConfig) { h.MemorySwap = -1 },
		func(h *container.HostConfig) { h.CPUQuota = 0 }, func(h *container.HostConfig) { h.PidsLimit = nil },
	} {
		got := asked
		drop(&got)
		require.ErrorIs(t, checkGranted(&asked, &got, limits), errors.ErrUnsupported)
	}
	require.Equal(t, []sandbox.Gap{sandbox.GapProcessCap}, capabilities(&container.HostConfig{}).Gaps)
}

func TestTheRelayReadsAsStdcopyDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var framed []byte
		for _, data := range rapid.SliceOf(rapid.SliceOf(rapid.Byte())).Draw(t, "frames") {
			framed = append(framed, rapid.ByteRange(1, 2).Draw(t, "stream"), 0, 0, 0)
			framed = append(binary.BigEndian.AppendUint32(framed, uint32(len(data))), data...)
		}
		var stdout, stderr bytes.Buffer
		_, err := stdcopy.StdCopy(&stdout, &stderr, bytes.NewReader(framed))
		require.NoError(t, err)

		r := &relay{hijacked: client.HijackedResponse{Reader: bufio.NewReader(iotest.HalfReader(bytes.NewReader(framed)))}}
		got, err := io.ReadAll(iotest.HalfReader(r))
		require.NoError(t, err)
		require.Equal(t, stdout.String(), string(got))
		require.Equal(t, stderr.String()[:min(stderr.Len(), 1024)], string(r.said))
	})
}

func TestAFreezeThatRuncGaveUpIsTriedAgain(t *testing.T) {
	for text, want := range map[string]bool{
		"Cannot pause container d2f4: OCI runtime pause failed: unable to freeze: unknown": true,
		"`/usr/bin/runc pause d2f4` failed: exit status 1":                                 true,
		"Container d2f4 is already paused":                                                 false,
	} {
		require.Equal(t, want, gaveUpFreezing(errors.New(text)), text)
	}
}
