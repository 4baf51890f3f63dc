//go:build linux

package local_test

import (
	"archive/tar"
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox"
	local "github.com/sandseam/sandseam/sandbox-local"
	"github.com/sandseam/sandseam/sandbox/sandboxtest"
)

const (
	patience = time.Minute
	poll     = 10 * time.Millisecond

	// roleVariable makes the test binary play a part inside a sandbox.
	roleVariable = "SANDSEAM_TEST_ROLE"
)

var roles = map[string]func(){}

func TestMain(m *testing.M) {
	sandboxtest.ServeOwner()
	if role := roles[os.Getenv(roleVariable)]; role != nil {
		role()
		return
	}
	os.Exit(m.Run())
}

// lacks skips a test for want of something, unless every test must run.
func lacks(t *testing.T, what string) {
	t.Helper()
	if os.Getenv("SANDSEAM_TEST_ALL") == "1" {
		t.Fatal("this test needs " + what)
	}
	t.Skip("this test needs " + what)
}

// openDir returns a directory that other users can pass through.
func openDir(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "sandseam-test-")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	require.NoError(t, os.Chmod(dir, 0o755))
	return dir
}

func provider(t *testing.T, dir string) *sandbox.Provider {
	t.Helper()
	p, err := local.New(local.Options{Dir: dir})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, p.Close()) })
	return p
}

func create(t *testing.T, p *sandbox.Provider, spec sandbox.Spec) *sandbox.Sandbox {
	t.Helper()
	sb, err := p.Create(t.Context(), spec)
	require.NoError(t, err)
	return sb
}

func output(t *testing.T, sb *sandbox.Sandbox, script string) string {
	t.Helper()
	res, err := sb.Run(t.Context(), sandbox.Cmd{Script: script, Timeout: patience})
	require.NoError(t, err)
	require.Zero(t, res.ExitCode, "%s: %s", script, res.Stderr)
	return string(res.Stdout)
}

// play runs this test binary in sb, in that role.
func play(t *testing.T, sb *sandbox.Sandbox, role string) string {
	t.Helper()
	self, err := os.Open("/proc/self/exe")
	require.NoError(t, err)
	defer self.Close()
	require.NoError(t, sb.WriteFrom(t.Context(), "player", self, 0o755))
	return output(t, sb, "env -u SANDSEAM_GUEST_DIR "+roleVariable+"="+role+" ./player")
}

func names(t *testing.T, dir string) (list []string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	if !os.IsNotExist(err) {
		require.NoError(t, err)
	}
	for _, e := range entries {
		list = append(list, e.Name())
	}
	return list
}

// parents maps each live process to its parent.
func parents() map[int]int {
	all := map[int]int{}
	stats, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, name := range stats {
		text, _ := os.ReadFile(name)
		if fields := strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:])); len(fields) > 1 && fields[0] != "Z" {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(name)))
			all[pid], _ = strconv.Atoi(fields[1])
		}
	}
	return all
}

// family finds the keeper of sb, and then all that descends from it, by way of
// a command that it starts there.
func family(t *testing.T, sb *sandbox.Sandbox) []int {
	t.Helper()
	marker := fmt.Sprint("marker-", sb.Name(), time.Now().UnixNano())
	_, err := sb.Start(t.Context(), sandbox.Cmd{Args: []string{"bash", "-c", "read", marker}, Detach: true, OpenStdin: true})
	require.NoError(t, err)
	var pids []int
	require.Eventually(t, func() bool {
		all := parents()
		for pid, guest := range all {
			if args, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); bytes.Contains(args, []byte(marker)) {
				pids = []int{all[guest]}
			}
		}
		for i := 0; i < len(pids); i++ {
			for pid, parent := range all {
				if parent == pids[i] {
					pids = append(pids, pid)
				}
			}
		}
		return len(pids) >= 3
	}, patience, poll)
	args, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pids[0]))
	require.NoError(t, err)
	require.Contains(t, string(args), "keeper")
	return pids
}

// powerCut kills a sandbox's keeper and everything in it, with no time to clean up.
func powerCut(t *testing.T, sb *sandbox.Sandbox) {
	t.Helper()
	pids := family(t, sb)
	for _, pid := range pids {
		_ = unix.Kill(pid, unix.SIGKILL) // some die with their namespace first
	}
	awaitGone(t, pids)
}

func awaitGone(t *testing.T, pids []int) {
	t.Helper()
	require.Eventually(t, func() bool {
		for _, pid := range pids {
			// A dead leader shows as a zombie while its other threads still hold the locks.
			threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
			if _, alive := parents()[pid]; alive || len(threads) > 1 {
				return false
			}
		}
		return true
	}, patience, poll)
}

// writeImage makes a root file system archive. Content that starts with "->" is a link.
func writeImage(t *testing.T, files map[string]string) string {
	t.Helper()
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for name, content := range files {
		h := &tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))}
		if target, ok := strings.CutPrefix(content, "->"); ok {
			h.Typeflag, h.Linkname, h.Size, content = tar.TypeSymlink, target, 0, ""
		}
		require.NoError(t, w.WriteHeader(h))
		_, err := w.Write([]byte(content))
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	name := filepath.Join(t.TempDir(), "root.tar")
	require.NoError(t, os.WriteFile(name, archive.Bytes(), 0o644))
	return name
}
