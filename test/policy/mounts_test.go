//go:build linux

package policy

import (
	"archive/tar"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/tools"
)

func mounting(mounts ...sandbox.Mount) tools.Options {
	return tools.Options{Mounts: tools.MountOptions{Spec: sandbox.Spec{Mounts: mounts}}}
}

var scratch = args{"kind": "tmpfs", "path": "/scratch"}

func TestAProjectFromAddToRemove(t *testing.T) {
	onEachBackend(t, func(t *testing.T, backend string) {
		root := hostFiles(t, "app/main.go", "app/.env")
		app := root + "/app"
		require.NoError(t, os.Symlink("app", root+"/link"))
		opts := mounting(sandbox.Mount{Kind: sandbox.MountMask, Target: app + "/.env"})
		opts.Mounts.ProjectRoots, opts.Mounts.Spec.TTL = []string{root}, time.Hour
		s := start(t, backend, opts)
		expires := s.box.Sandbox().Info().Expires
		s.ok("bash", args{"command": "mkdir sub; cd sub; echo work >file; x=kept; f() { echo $x; }; echo lost >/tmp/t"})

		assert.Contains(t, s.ok("mount_add", args{"kind": "project", "path": root + "/link"}), "Not kept: background jobs")
		assert.Equal(t, []string{"Mount the host directory " + strconv.Quote(app) +
			", read-only, and restart the sandbox, which keeps its workspace but ends its jobs?"}, s.asked)
		assert.Contains(t, s.ok("bash", args{"command": "f; cat file " + app + "/main.go"}), "kept\nwork\napp/main.go")
		assert.False(t, s.can("test -e /tmp/t"))
		assert.False(t, s.can("touch "+app+"/new"))
		assert.False(t, s.can("grep env "+app+"/.env"), "the mask holds")
		assert.Contains(t, s.ok("mount_add", args{"kind": "project", "path": app}), "Nothing was changed")
		assert.Contains(t, s.ok("mount_mode", args{"path": app, "writable": false}), "Nothing was changed")
		assert.Len(t, s.asked, 1)

		s.ok("mount_mode", args{"path": app, "writable": true})
		assert.Contains(t, s.asked[1], strconv.Quote(app)+" writable")
		assert.Contains(t, s.ok("mount_list", nil), strconv.Quote(app)+": the host's own files, writable")
		s.sh("touch " + app + "/new")
		s.ok("mount_remove", args{"path": app})
		assert.Len(t, s.asked, 2, "narrowing asks nobody")
		assert.False(t, s.can("test -e "+app+"/main.go"))
		assert.FileExists(t, app+"/new")
		assert.WithinDuration(t, expires, s.box.Sandbox().Info().Expires, 10*time.Minute)
	})
}

func TestTheWorkspaceIsCarriedWhole(t *testing.T) {
	onEachBackend(t, func(t *testing.T, backend string) {
		host := hostFiles(t, "file")
		opts := mounting(sandbox.Mount{Source: host, Target: "deep/host", Writable: true}, sandbox.Mount{Kind: sandbox.MountTmpfs, Target: "memory"},
			sandbox.Mount{Kind: sandbox.MountMask, Target: "a/one"}, sandbox.Mount{Kind: sandbox.MountMask, Target: ".gitignore"})
		opts.Mounts.Secrets = map[string][]byte{"token": []byte("canary-value")}
		s := start(t, backend, opts) // the masks are on missing paths, so commands can write there
		s.sh(`mkdir -p a/empty .git; echo 1 >a/one; ln a/one a/hard; ln -s /nowhere link; ln -s one a/link; printf 'x\0y' >$'odd \xff\nname'
			head -c 3000000 /dev/urandom >big; : >zero; echo 2 >memory/two; echo '*' >.gitignore; echo 3 >deep/three
			chmod 750 big; touch -d 2001-01-01 big a/one; chmod 555 a`)
		const survey = `find . -mindepth 1 -path ./token -prune -o -type f -printf '%p %m %n %Ts ' -exec cksum {} \; -o -printf '%p %m %l\n' | sort`
		before := s.sh(survey)

		s.ok("mount_add", args{"kind": "secret", "name": "token", "path": "token"})
		assert.NotContains(t, s.asked[0], "canary")
		assert.Equal(t, before, s.sh(survey))
		assert.Equal(t, "canary-value", s.sh("cat token"))
		s.ok("mount_remove", args{"path": "token"})
		assert.Equal(t, before, s.sh(survey))
		assert.False(t, s.can("test -e token"))
		assert.FileExists(t, host+"/file")
	})
}

func TestAWorkspaceThatIsAMount(t *testing.T) {
	host := hostFiles(t, "file")
	for _, mount := range []sandbox.Mount{{Source: host, Writable: true}, {Kind: sandbox.MountTmpfs}, {Kind: sandbox.MountVolume, Source: "work"}} {
		mount.Target = "/workspace"
		s := start(t, local(t), mounting(mount))
		before := s.sh("echo 1 >new; ls -A; cat new")
		s.ok("mount_add", scratch)
		assert.Equal(t, before, s.sh("ls -A; cat new"), mount.Kind)
	}
	assert.FileExists(t, host+"/file")
}

// Whether such a workspace is part of the mount is the backend's affair.
func TestAWorkspaceBelowAMount(t *testing.T) {
	host := hostFiles(t, "sub/file")
	for _, mount := range []sandbox.Mount{{Source: host, Writable: true}, {Source: host}, {Kind: sandbox.MountTmpfs}, {Kind: sandbox.MountVolume, Source: "work"}} {
		mount.Target = "/outer"
		opts := mounting(mount)
		opts.Mounts.Spec.Workspace = "/outer/sub"
		s := start(t, local(t), opts)
		s.run("echo 1 >new; echo 2 >../beside")
		const survey = "find /outer -type f -exec cksum {} + | sort"
		before := s.sh(survey)
		require.NotEmpty(t, before)
		s.ok("mount_add", scratch)
		assert.Equal(t, before, s.sh(survey), "%+v", mount)
	}
	assert.FileExists(t, host+"/sub/file")
}

func TestAMountThatASymlinkLeadsIntoTheWorkspace(t *testing.T) {
	for _, below := range []string{"", "/sub"} {
		host := hostFiles(t, "file")
		opts := mounting(sandbox.Mount{Source: host, Target: "/var/tmp/work" + below, Writable: true})
		opts.Mounts.Spec.Workspace = "/tmp/work"
		s := start(t, local(t), opts)
		before := s.sh("test -L /var/tmp; test -f ." + below + "/file; echo 1 >new; find . | sort")
		s.ok("mount_add", scratch)
		assert.FileExists(t, host+"/file")
		assert.Equal(t, before, s.sh("find . | sort"))
	}
}

func TestAFileOfTheImageStaysDeleted(t *testing.T) {
	image := filepath.Join(tempDir(t), "image.tar")
	file, err := os.Create(image)
	require.NoError(t, err)
	w := tar.NewWriter(file)
	require.NoError(t, errors.Join(w.WriteHeader(&tar.Header{Name: "workspace/deleted", Mode: 0o644}), w.WriteHeader(&tar.Header{Name: "workspace/kept", Mode: 0o644}), w.Close(), file.Close()))
	s := start(t, local(t), tools.Options{Mounts: tools.MountOptions{Spec: sandbox.Spec{Image: image, Name: "named"}}})
	require.NoError(t, s.box.Sandbox().Remove(t.Context(), "deleted"))
	s.ok("mount_add", scratch)
	entries, err := s.box.Sandbox().ReadDir(t.Context(), ".")
	require.NoError(t, err)
	require.Len(t, entries, 1)
	assert.Equal(t, "kept", entries[0].Name)
	assert.Equal(t, "named-2", s.box.Sandbox().Name())
}

func TestAVolumeKeepsItsFiles(t *testing.T) {
	s := start(t, local(t), tools.Options{})
	s.ok("mount_add", args{"kind": "volume", "name": "cache", "path": "cache", "writable": true})
	s.sh("echo 1 >cache/one")
	s.ok("mount_remove", args{"path": "cache"})
	assert.Empty(t, s.sh("ls -A"))
	s.ok("mount_add", args{"kind": "volume", "name": "cache", "path": "/cache"})
	assert.Equal(t, "1\n", s.sh("cat /cache/one"))
	assert.False(t, s.can("touch /cache/two"))
}

func TestAnUnreadableFileStopsTheRestart(t *testing.T) {
	s := start(t, local(t), tools.Options{})
	s.sh("echo 1 >locked; chmod 0 locked; echo 2 >/tmp/two")
	s.refused("mount_add", scratch, "locked")
	assert.Equal(t, "1\n2\n", s.sh("chmod 600 locked; cat locked /tmp/two"))
	list, err := s.provider.List(t.Context())
	require.NoError(t, err)
	assert.Len(t, list, 1)
}

func TestAnInvalidRequestAsksNobody(t *testing.T) {
	host := hostFiles(t, "root/set/sub/file", "root/keys/key", "root/held/.env", "root/aliased/.env", "root/file", "root2/file")
	root := host + "/root"
	require.NoError(t, errors.Join(os.Symlink("../root2", root+"/out"), os.Symlink("root", host+"/alias")))
	opts := mounting(sandbox.Mount{Source: root + "/set", Target: "/set"}, sandbox.Mount{Kind: sandbox.MountMask, Target: "a/.env"},
		sandbox.Mount{Kind: sandbox.MountVolume, Source: "shared", Target: "/shared", ReadOnly: true},
		sandbox.Mount{Kind: sandbox.MountSecret, Source: root + "/keys/key", Target: "/key"},
		sandbox.Mount{Kind: sandbox.MountMask, Target: host + "/alias/aliased/.env"})
	opts.Mounts.ProjectRoots, opts.Mounts.Withheld = []string{host + "/alias"}, []string{root + "/held/.env"}
	s := start(t, local(t), opts)
	s.sh("mkdir full; touch full/file; ln -s /set link")
	first := s.box.Sandbox()

	for _, name := range []string{root, root + "/out", root + "/../root2", host + "/root2", root + "/missing", root + "/file", "set"} {
		s.refused("mount_add", args{"kind": "project", "path": name}, "lies below")
	}
	for _, name := range []string{"set", "set/sub", "keys", "held", "aliased"} {
		s.refused("mount_add", args{"kind": "project", "path": root + "/" + name}, "mounted or withholds")
	}
	for name, why := range map[string]string{
		"/": "needs", ".": "needs", "/proc/x": "/proc", "/usr": "would hide", "full": "would hide", "full/file": "is a file", "link/sub": "symlink",
		"/set/sub": "overlaps", "a": "overlaps", "a/.env": "overlaps", "a/.env/x": "overlaps", "": `"path" is required`,
	} {
		s.refused("mount_add", args{"kind": "tmpfs", "path": name}, why)
	}
	s.refused("mount_add", args{"kind": "volume", "name": "shared", "path": "/v", "writable": true}, "the operator has mounted")
	s.refused("mount_add", args{"kind": "volume", "name": "../x", "path": "/v"}, `"name"`)
	s.refused("mount_add", args{"kind": "secret", "name": "other"}, "there is no secret")
	s.refused("mount_add", args{"kind": "tmpfs", "path": "/v", "writable": false}, `"writable"`)
	s.refused("mount_add", args{"kind": "mask", "path": "/v"}, `"kind"`)
	for _, name := range []string{"/set", "a/.env", "/shared/", "/key"} {
		s.refused("mount_remove", args{"path": name}, "the operator set")
		s.refused("mount_mode", args{"path": name, "writable": true}, "the operator set")
	}
	s.refused("mount_remove", args{"path": "/v"}, "nothing is mounted")
	assert.Empty(t, s.asked)
	assert.Same(t, first, s.box.Sandbox())
}

func TestAProjectIsCheckedAgain(t *testing.T) {
	host := hostFiles(t, "root/app/file", "root/other/file", "outside/file")
	s := start(t, local(t), tools.Options{Mounts: tools.MountOptions{ProjectRoots: []string{host + "/root"}}})
	app := host + "/root/app"
	replace := func(script string) { require.NoError(t, exec.Command("sh", "-ec", `rm -r "$0"; `+script, app).Run()) }
	for target, why := range map[string]string{"../outside": "lies below", "other": "changed since"} {
		s.meanwhile = func() { replace(`ln -s ` + target + ` "$0"`) }
		s.refused("mount_add", args{"kind": "project", "path": app}, why)
		assert.Empty(t, s.box.Sandbox().Info().Mounts)
		replace(`mkdir "$0"`)
	}

	// A later restart mounts it again, by its path.
	s.meanwhile = nil
	s.ok("mount_add", args{"kind": "project", "path": app, "writable": true})
	require.NoError(t, errors.Join(os.Rename(app, app+".old"), os.Symlink("../outside", app)))
	assert.True(t, s.call("mount_add", scratch).IsError)
	assert.Len(t, s.box.Sandbox().Info().Mounts, 1)
}
