//go:build linux

package local_test

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/sandboxtest"
	"github.com/sandseam/sandseam/sandbox/spawn"
)

var levels = []sandbox.Isolation{sandbox.IsolationNamespace, sandbox.IsolationLandlock, sandbox.IsolationNone}

func TestConformance(t *testing.T) {
	for _, level := range levels {
		t.Run(string(level), func(t *testing.T) {
			dir := openDir(t)
			t.Cleanup(func() { require.Empty(t, append(names(t, dir+"/sandboxes"), names(t, dir+"/shared")...)) })
			cfg := sandboxtest.Config{
				NewProvider: func(t *testing.T) *sandbox.Provider { return provider(t, dir) },
				Spec:        sandbox.Spec{Isolation: level},
				SameMachine: true,
				NoPull:      true,
				Reboot:      powerCut,
				Owner:       &sandboxtest.Owner{URL: "local:?dir=" + dir},
				Enforced:    []sandboxtest.Request{sandboxtest.RequestNetwork},
			}
			if level == sandbox.IsolationNamespace {
				cfg.Thorough, cfg.Images = true, images(t)
				cfg.Enforced = append(cfg.Enforced, sandboxtest.RequestNoNetwork, sandboxtest.RequestUser, sandboxtest.RequestWorkspace)
			}
			// Root can always make a cgroup below its own in version 1.
			if os.Geteuid() == 0 && unix.Access("/sys/fs/cgroup/memory", unix.W_OK) == nil {
				cfg.Enforced = append(cfg.Enforced, sandboxtest.RequestMemory, sandboxtest.RequestCPUs, sandboxtest.RequestProcesses)
			}
			sandboxtest.Run(t, cfg)
		})
	}
}

// staticProgram is one that runs with no libraries, given the argument "version".
func staticProgram(t *testing.T) string {
	t.Helper()
	guest, err := spawn.Guest(runtime.GOARCH)
	require.NoError(t, err)
	program, err := guest.Bytes()
	require.NoError(t, err)
	return string(program)
}

func images(t *testing.T) sandboxtest.Images {
	images := sandboxtest.Images{NoShell: writeImage(t, map[string]string{"app": staticProgram(t)}), NoShellArgs: []string{"/app", "version"}}
	files := map[string]string{}
	t.Run("a static BusyBox is installed", func(t *testing.T) {
		name, _ := exec.LookPath("busybox")
		binary, err := elf.Open(name)
		if err != nil || slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
			lacks(t, "busybox-static")
		}
		defer binary.Close()
		program, err := os.ReadFile(name)
		require.NoError(t, err)
		applets, err := exec.Command(name, "--list").Output()
		require.NoError(t, err)
		for applet := range strings.FieldsSeq(string(applets)) {
			files["bin/"+applet] = "->busybox"
		}
		files["bin/busybox"] = string(program)
	})
	if len(files) > 0 {
		images.BusyBox = writeImage(t, files)
	}
	return images
}

// TestAsAnOrdinaryUser runs this package's tests again, so that a run by root covers both.
func TestAsAnOrdinaryUser(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("this whole run is an ordinary user's; run as root to cover root too")
	}
	const uid = 61234
	home := openDir(t)
	program, err := os.ReadFile("/proc/self/exe")
	require.NoError(t, err)
	binary := filepath.Join(home, "local.test")
	syscall.ForkLock.RLock()
	err = os.WriteFile(binary, program, 0o755)
	syscall.ForkLock.RUnlock()
	require.NoError(t, err)
	require.NoError(t, os.Chown(home, uid, uid))

	cmd := exec.CommandContext(t.Context(), binary, "-test.v", "-test.skip", "TestAsAnOrdinaryUser|TestThousandCycles")
	cmd.Dir, cmd.Env = home, append(os.Environ(), "HOME="+home, "USER=ordinary", "XDG_STATE_HOME=")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
	out, err := cmd.CombinedOutput()
	lines := slices.DeleteFunc(strings.Split(string(out), "\n"), func(line string) bool {
		return strings.HasPrefix(line, "=== ") || strings.Contains(line, "--- PASS")
	})
	t.Log(strings.Join(lines, "\n"))
	require.NoError(t, err)
	require.Contains(t, string(out), "--- PASS: TestConformance/namespace/13-isolation/the-users-home")
}
