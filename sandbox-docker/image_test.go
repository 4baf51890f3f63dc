//go:build linux

package docker

import (
	"context"
	"encoding/base64"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/moby/moby/client"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
)

// The registry is inside the engine's own network namespace.
const (
	rigRegistry  = "127.0.0.1:5000"
	privateImage = rigRegistry + "/private/app"
)

func (r rig) built(dockerfile string, opts Options) *sandbox.Provider {
	opts.Build.Dir = r.TempDir()
	write(r.T, opts.Build.Dir, map[string]string{"Dockerfile": dockerfile})
	return r.provider(opts)
}

func oneLineError(t require.TestingT, err, class error, words ...string) {
	require.ErrorIs(t, err, class)
	require.NotContains(t, err.Error(), "\n")
	for _, word := range words {
		require.ErrorContains(t, err, word)
	}
}

func loginFile(password string) string {
	return `{"auths": {"` + rigRegistry + `": {"auth": "` + base64.StdEncoding.EncodeToString([]byte("rig:"+password)) + `"}}}`
}

func TestPull(t *testing.T) {
	for _, name := range []string{"docker", "podman"} {
		t.Run(name, func(t *testing.T) { onEngine(t, name, testPull) })
	}
}

func testPull(r rig) {
	dir := r.TempDir()
	r.Setenv("DOCKER_CONFIG", dir)
	r.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	forget := func() {
		_, _ = r.api.ImageRemove(context.Background(), privateImage, client.ImageRemoveOptions{Force: true})
	}
	r.Cleanup(forget)
	var steps []sandbox.Progress
	try := func(config string, policy PullPolicy, image string) error {
		write(r.T, dir, map[string]string{"config.json": config})
		steps = nil
		sb, err := r.provider(Options{Pull: policy}).Create(r.Context(), sandbox.Spec{Image: image, Progress: func(p sandbox.Progress) { steps = append(steps, p) }})
		if err == nil {
			r.sh(sb, "test -e /pulled")
			require.NoError(r, sb.Close())
		}
		return err
	}
	good := loginFile("rig-password")
	oneLineError(r, try(good, PullNever, privateImage), sandbox.ErrImage, "docker pull "+privateImage)
	oneLineError(r, try("", PullMissing, privateImage), sandbox.ErrImage, "docker login "+rigRegistry)
	oneLineError(r, try(loginFile("wrong"), PullMissing, privateImage), sandbox.ErrImage, "docker login")
	oneLineError(r, try(good, PullMissing, rigRegistry+"/absent"), sandbox.ErrImage, "absent")
	oneLineError(r, try(`{"credsStore": "rig-absent"}`, PullMissing, privateImage), sandbox.ErrImage, "docker-credential-rig-absent")

	require.NoError(r, try(good, PullMissing, privateImage))
	require.Equal(r, "pull "+privateImage, steps[0].Step)
	require.True(r, slices.ContainsFunc(steps, func(p sandbox.Progress) bool { return p.Done > 0 && p.Done <= p.Total }) || r.name == "podman", "%v", steps)
	require.NoError(r, try("", PullMissing, privateImage))
	require.Empty(r, steps)
	require.ErrorIs(r, try("", PullAlways, privateImage), sandbox.ErrImage)

	forget()
	write(r.T, dir, map[string]string{"docker-credential-rig": `#!/bin/sh
		[ "$1 $(cat)" = "get ` + rigRegistry + `" ] && echo '{"Username": "rig", "Secret": "rig-password"}'`})
	require.NoError(r, try(`{"credHelpers": {"`+rigRegistry+`": "rig"}}`, PullAlways, privateImage))

	forget()
	sb := r.create(r.built("FROM "+privateImage+"\nRUN cp /pulled /"+unique(), Options{Pull: PullMissing}), sandbox.Spec{})
	r.sh(sb, "test -e /pulled")
	_, err := r.api.ImageRemove(r.Context(), sb.Info().Image, client.ImageRemoveOptions{})
	require.Error(r, err, "the image of a sandbox is in use")
	require.NoError(r, sb.Close())
	// Or the engine would have the layers, and the next pull nothing to download.
	_, err = r.api.ImageRemove(r.Context(), sb.Info().Image, client.ImageRemoveOptions{PruneChildren: true})
	require.NoError(r, err)
}

func TestBuildIsCachedByContent(t *testing.T) {
	onEngines(t, func(r rig) {
		dir, text := r.TempDir(), unique()
		write(r.T, dir, map[string]string{
			"ci/Dockerfile": "\ufeffFROM sbx/busybox AS base\r\nARG WORD\r\nCOPY . /src\r\nRUN echo $WORD >/word\r\nFROM base\r\nRUN false\r\n",
			".dockerignore": "\ufeffci\r\nlogs\r\n!logs/keep\r\n*.env\r\n", "a": text, "secret.env": "x", "logs/drop": "x", "logs/keep": "x",
		})
		p := r.provider(Options{Build: Build{Dir: dir, Dockerfile: "ci/Dockerfile", Target: "base", Args: map[string]string{"WORD": "a b"}}})
		create := func() (sb *sandbox.Sandbox, steps int) {
			sb = r.create(p, sandbox.Spec{Progress: func(sandbox.Progress) { steps++ }})
			return sb, steps
		}
		sb, steps := create()
		require.Greater(r, steps, 2)
		require.Equal(r, "a b "+text+" keep", r.sh(sb, "echo $(cat /word /src/a; echo; ls /src/logs; ls /src | grep env)"))

		write(r.T, dir, map[string]string{"secret.env": "y"})
		require.NoError(r, os.Chtimes(dir+"/a", time.Time{}, time.Now().Add(time.Hour)))
		_, steps = create()
		require.Zero(r, steps)

		write(r.T, dir, map[string]string{"a": "new"})
		sb, _ = create()
		require.Equal(r, "new", r.sh(sb, "cat /src/a"))
	})
}

func TestBuildFailures(t *testing.T) {
	onEngines(t, func(r rig) {
		_, err := r.built("FROM sbx/busybox\nRUN echo the $((6*7))nd cause; false", Options{}).Create(r.Context(), sandbox.Spec{})
		oneLineError(r, err, sandbox.ErrImage, "the 42nd cause")
		for _, build := range []Build{{Dir: r.TempDir()}, {Dir: r.TempDir() + "/absent"}, {Dir: r.TempDir(), Dockerfile: "../Dockerfile"}} {
			_, err = r.provider(Options{Build: build}).Create(r.Context(), sandbox.Spec{})
			oneLineError(r, err, sandbox.ErrImage, build.Dir)
		}
	})
}

func TestTheImageOnlyLendsItsFiles(t *testing.T) {
	onEngines(t, func(r rig) {
		p := r.built(`FROM sbx/busybox
			RUN mkdir -p /testbed/src /srv/app && echo x >/testbed/src/f && chown 1000 /srv/app
			ENV HOME=/srv/app ODD="a=b c"
			USER 1000
			ENTRYPOINT ["touch", "/tmp/ran"]
			CMD ["/tmp/ran-too"]`, Options{})
		sb := r.create(p, sandbox.Spec{Workspace: "/testbed"})
		require.Equal(r, "/srv/app a=b c 1000 1000 x y", r.sh(sb, "echo y >>src/f; echo $HOME $ODD $RIG_CANARY $(stat -c %u . src; cat src/f; ls /tmp)"))
		require.Equal(r, "/home/nobody", r.sh(r.create(p, sandbox.Spec{User: "nobody"}), "touch ~/f; echo $HOME"))
	})
}

func TestReadOnlyRoot(t *testing.T) {
	onEngines(t, func(r rig) {
		p := r.provider(Options{ReadOnlyRoot: true, Dir: r.leavesNothing()})
		sb := r.create(p, sandbox.Spec{User: "1234", Keep: true, Mounts: []sandbox.Mount{secret("/run/secrets/s", "s")}})
		require.False(r, sb.Capabilities().WritableRoot)
		r.sh(sb, "cp /bin/busybox true && ./true && touch ~/f /tmp/f")
		require.ErrorIs(r, sb.As("root").WriteFile(r.Context(), "/etc/f", nil, 0o644), os.ErrPermission)
		r.kill(sb)
		sb, err := p.Open(r.Context(), sb.Name())
		require.NoError(r, err)
		r.sh(sb, "./true")

		bare := r.create(p, sandbox.Spec{Image: "sbx/noshell", User: "1234"})
		require.NoError(r, errors.Join(bare.WriteFile(r.Context(), "f", nil, 0o644), bare.WriteFile(r.Context(), "/tmp/f", nil, 0o644)))
	})
}

func TestAptInstallsAsRoot(t *testing.T) {
	onEngines(t, func(r rig) {
		sb := r.create(r.provider(Options{}), sandbox.Spec{Image: debian, User: "1000"})
		out := r.sh(sb.As("root"), `set -e; exec 3>&1 >&2; mkdir -p /repo /p/DEBIAN /p/usr/bin; cd /repo
			printf 'Package: hello\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: none\n' >/p/DEBIAN/control
			printf '#!/bin/sh\necho hello\n' >/p/usr/bin/hello; chmod 2755 /p/usr/bin/hello; chgrp 5 /p/usr/bin/hello
			dpkg-deb -b /p hello.deb
			{ cat /p/DEBIAN/control; echo "Filename: ./hello.deb"; echo "Size: $(stat -c %s hello.deb)"; echo "SHA256: $(sha256sum <hello.deb | cut -c-64)"; } >Packages
			rm -f /etc/apt/sources.list.d/*; echo 'deb [trusted=yes] copy:/repo ./' >/etc/apt/sources.list
			apt-get update; apt-get install -y hello; hello >&3`)
		require.Equal(r, "hello", out)
	})
}

func TestRuntime(t *testing.T) {
	onEngines(t, func(r rig) {
		_, err := r.provider(Options{Runtime: "absent", Dir: r.leavesNothing()}).Create(r.Context(), sandbox.Spec{})
		oneLineError(r, err, errors.ErrUnsupported, "absent")
		if r.name == "podman" {
			return // its API has no choice of runtime
		}
		p := r.provider(Options{Runtime: "other"})
		b, err := internals(p).find(r.Context(), r.create(p, sandbox.Spec{}).Name())
		require.NoError(r, err)
		log, err := os.ReadFile(r.file("other.log"))
		require.NoError(r, err)
		require.Contains(r, string(log), b.container)
	})
}

func TestAnImageForAnotherCPU(t *testing.T) {
	onEngines(t, func(r rig) {
		// No machine emulates this shell, which is no program at all.
		dir := r.TempDir()
		write(r.T, dir, map[string]string{"Dockerfile": "FROM scratch\nCOPY sh /bin/sh", "sh": "\x7fELF" + strings.Repeat("\x00", 100)})
		require.NoError(r, os.Chmod(filepath.Join(dir, "sh"), 0o755))
		_, err := r.provider(Options{Build: Build{Dir: dir}, Dir: r.leavesNothing()}).Create(r.Context(), sandbox.Spec{Platform: "linux/s390x"})
		oneLineError(r, err, errors.ErrUnsupported, "s390x", "QEMU")
	})
}

func TestTheLoopbackHasItsNames(t *testing.T) {
	onEngines(t, func(r rig) {
		for _, readOnly := range []bool{false, true} {
			sb := r.create(r.provider(Options{ReadOnlyRoot: readOnly}), sandbox.Spec{Image: debian})
			require.Equal(r, "lo", r.sh(sb, "ls /sys/class/net"))
			require.Regexp(r, `^(::1|127\.0\.0\.1)\s`, r.sh(sb, "getent hosts localhost"))
		}
	})
}
