//go:build linux

package ssh

import (
	"archive/tar"
	"bytes"
	"errors"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/sandboxtest"
)

func TestConformance(t *testing.T) {
	r := server(t)
	for _, user := range []string{"sbx", "root"} {
		t.Run(user, func(t *testing.T) {
			opts := r.as(user)
			opts.Dir = openDir(t) + "/state"
			const grace = 5 * time.Second
			address := strings.Replace(os.Getenv("SANDSEAM_TEST_SSH"), "//sbx@", "//"+user+"@", 1)
			enforced := []sandboxtest.Request{sandboxtest.RequestNetwork, sandboxtest.RequestNoNetwork, sandboxtest.RequestUser, sandboxtest.RequestWorkspace}
			// Root can always make a cgroup below its own in version 1.
			if _, err := os.Stat("/sys/fs/cgroup/memory"); err == nil && user == "root" {
				enforced = append(enforced, sandboxtest.RequestMemory, sandboxtest.RequestCPUs, sandboxtest.RequestProcesses)
			}
			var relays sync.Map
			sandboxtest.Run(t, sandboxtest.Config{
				NewProvider: func(t *testing.T) *sandbox.Provider {
					opts, via := r.behind(t, opts)
					p, err := New(opts)
					require.NoError(t, err)
					relays.Store(p, via)
					return p
				},
				SameMachine: true,
				HostDir: func(t *testing.T) string {
					dir := openDir(t)
					require.NoError(t, errors.Join(os.Chown(dir, r.uid(t, user), r.uid(t, user)), os.Chmod(dir, 0o777)))
					return dir
				},
				Images:   images(t),
				Thorough: user == "sbx",
				Cut: func(_ *testing.T, p *sandbox.Provider, _ *sandbox.Sandbox) {
					via, _ := relays.Load(p)
					via.(*relay).cut()
				},
				Reboot:   func(t *testing.T, _ *sandbox.Sandbox) { r.do(t, "reboot") },
				Serial:   true,
				Owner:    &sandboxtest.Owner{URL: address + "&grace=" + grace.String() + "&dir=" + opts.Dir, Grace: grace},
				Enforced: enforced,
				NoPull:   true,
			})
		})
	}
}

// images are archives on the far machine, made of the rig's BusyBox.
func images(t *testing.T) sandboxtest.Images {
	program := read(t, "/bin/busybox")
	applets, err := exec.Command("/bin/busybox", "--list").Output()
	require.NoError(t, err)
	image := func(links ...string) string {
		var archive bytes.Buffer
		w := tar.NewWriter(&archive)
		require.NoError(t, w.WriteHeader(&tar.Header{Name: "bin/busybox", Mode: 0o755, Size: int64(len(program))}))
		_, err := w.Write([]byte(program))
		for _, name := range links {
			if name != "busybox" {
				err = errors.Join(err, w.WriteHeader(&tar.Header{Name: "bin/" + name, Typeflag: tar.TypeSymlink, Linkname: "busybox"}))
			}
		}
		require.NoError(t, errors.Join(err, w.Close()))
		return write(t, openDir(t)+"/root.tar", archive.String())
	}
	return sandboxtest.Images{BusyBox: image(strings.Fields(string(applets))...), NoShell: image(), NoShellArgs: []string{"/bin/busybox", "true"}}
}

func TestDoctor(t *testing.T) {
	r := server(t)
	for _, user := range []string{"sbx", "root"} {
		for _, level := range []sandbox.Isolation{sandbox.IsolationNamespace, sandbox.IsolationLandlock} {
			opts := r.as(user)
			opts.Isolation = level
			report := provider(t, opts).Doctor(t.Context(), sandbox.Spec{})
			assert.True(t, report.OK(), "%+v", report)
			assert.Equal(t, level, report.Capabilities.Isolation)
		}
	}
}
