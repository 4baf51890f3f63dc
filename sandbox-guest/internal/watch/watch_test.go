//go:build linux

package watch

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox/driver"
)

func TestEvents(t *testing.T) {
	p := start(t, t.TempDir(), nil)
	defer p.stop()
	for _, step := range [][2]string{
		{"mkdir -p a/b/c && echo 1 >a/b/c/f", "create a/, create a/b/, create a/b/c/, create a/b/c/f"},
		{"echo 2 >>a/b/c/f", "write a/b/c/f"},
		{"chmod 700 a/b a/b/c/f", "chmod a/b/, chmod a/b/c/f"},
		{"mv a/b z", "remove a/b/c/f, remove a/b/c/, remove a/b/, create z/, create z/c/, create z/c/f"},
		{"echo 3 >>z/c/f", "write z/c/f"},
		{"mv z/c ../out; echo 4 >>../out/f", "remove z/c/f, remove z/c/"},
		{"mv ../out in", "create in/, create in/f"},
		{"ln -s in link; echo 5 >>link/f", "create link, write in/f"},
		{"exec 3>>in/f; rm -r in; echo 6 >&3", "remove in/f, remove in/"},
		{"echo >.sandseam-1; mv .sandseam-1 f", "create f"},
		{"echo >.sandseam-2; mv .sandseam-2 f", "write f"},
		{"echo >f.tmp; mv f.tmp f", "create f.tmp, write f.tmp, remove f.tmp, write f"},
		{"mv f g", "remove f, create g"},
		{"mkdir -p .sandseam-3/d; echo >.sandseam-3/d/f; mv .sandseam-3/d d; rmdir .sandseam-3", "create d/, create d/f"},
		{"mkdir x; rmdir x; mkdir x; echo >x/f", "create x/, remove x/, create x/, create x/f"},
		{"mkdir n; echo >>x/f; mv x n/x", "create n/, create n/x/, create n/x/f, write x/f, remove x/f, remove x/"},
		{"echo >>n/x/f", "write n/x/f"},
	} {
		p.expect(step[0], step[1])
	}
}

func TestIgnore(t *testing.T) {
	root := t.TempDir()
	sh(t, root, "mkdir -p cache/old")
	p := start(t, root, nil, "cache/", "*.log", "!keep.log", "/top")
	defer p.stop()
	p.expect("mkdir d; for f in cache/old/f a.log keep.log top d/top d/b.log; do : >$f; done", "create d/, create d/top, create keep.log")
	p.expect("mv a.log a; mv keep.log c.log", "create a, remove keep.log")
	p.expect("mv cache seen", "create seen/, create seen/old/, create seen/old/f")
}

func TestEndOfTheRoot(t *testing.T) {
	for _, script := range []string{"rm -r up/root", "mv up/root other", "mv up other", "rm up/root/*; mkdir new; mv -T new up/root"} {
		dir := t.TempDir()
		sh(t, dir, "mkdir -p up/root")
		// While it is held, the kernel says nothing to the directory's own watch.
		held, err := os.Open(dir + "/up/root")
		require.NoError(t, err)
		p := start(t, dir+"/up/root", nil)
		p.expect("mkdir ../sibling; rmdir ../sibling", "")
		sh(t, dir, script)
		require.ErrorIs(t, p.end(), fs.ErrNotExist, script)
		p.stop()
		held.Close()
	}
}

func TestFailuresLeakNothing(t *testing.T) {
	root := t.TempDir()
	sh(t, root, ": >f")
	refuse := func(driver.Event) error { return io.ErrClosedPipe }
	require.ErrorIs(t, Watch(t.Context(), root, driver.WatchRequest{}, refuse), io.ErrClosedPipe)
	require.ErrorIs(t, Watch(t.Context(), root+"/missing", driver.WatchRequest{}, refuse), fs.ErrNotExist)
	require.ErrorIs(t, Watch(t.Context(), root+"/f", driver.WatchRequest{}, refuse), fs.ErrInvalid)
	require.ErrorIs(t, Watch(t.Context(), root, driver.WatchRequest{Ignore: []string{"[a"}}, refuse), fs.ErrInvalid)
	p := start(t, root, nil)
	p.stop()
	require.ErrorIs(t, p.err, context.Canceled)

	open, err := filepath.Glob("/proc/self/fd/*")
	require.NoError(t, err)
	for _, fd := range open {
		target, _ := os.Readlink(fd)
		require.NotContains(t, target, "inotify")
	}
}

func TestOverflowRebuildsTheWatch(t *testing.T) {
	setting, err := os.ReadFile("/proc/sys/fs/inotify/max_queued_events")
	require.NoError(t, err)
	limit, err := strconv.Atoi(strings.TrimSpace(string(setting)))
	require.NoError(t, err)
	root := t.TempDir()
	sh(t, root, ": >0; : >1")
	p := start(t, root, nil)
	defer p.stop()
	for i := range limit + 2000 {
		require.NoError(t, os.Chmod(fmt.Sprint(root, "/", i%2), 0o600))
	}
	sh(t, root, "mkdir missed")
	for e := p.next(); e.Op != driver.EventOverflow; e = p.next() {
		require.Equal(t, driver.EventChmod, e.Op)
	}
	p.expect(": >missed/f", "create missed/f")
}

func TestClosedDirectoryIsWatchedOnceItOpens(t *testing.T) {
	root := t.TempDir()
	sh(t, root, "chmod 755 ..; mkdir -m 0 closed")
	p := start(t, root, func() {
		runtime.LockOSThread() // the thread ends with the goroutine
		_ = unix.Setfsuid(65534)
	})
	defer p.stop()
	sh(t, root, "chmod 755 closed")
	require.Equal(t, driver.EventChmod, p.next().Op)
	require.Equal(t, driver.EventOverflow, p.next().Op)
	p.expect(": >closed/f", "create closed/f")
}

// TestNoCapacity runs again in a user namespace, which has limits of its own.
func TestNoCapacity(t *testing.T) {
	const inside = "WATCH_TEST_OWN_NAMESPACE"
	if os.Getenv(inside) == "" {
		cmd := exec.Command(os.Args[0], "-test.run=^TestNoCapacity$")
		cmd.Env = append(os.Environ(), inside+"=1")
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		}
		out, err := cmd.CombinedOutput()
		if cmd.ProcessState == nil {
			t.Skipf("user namespaces are not allowed here: %v", err)
		}
		require.NoError(t, err, "%s", out)
		return
	}
	setLimit := func(name, value string) {
		require.NoError(t, os.WriteFile("/proc/sys/user/max_inotify_"+name, []byte(value), 0))
	}
	root := t.TempDir()
	setLimit("watches", "30")
	p := start(t, root, nil)
	defer p.stop()
	for range 40 {
		p.expect("mkdir d", "create d/")
		p.expect(`mv d "$(mktemp -d ../out.XXXXXX)"`, "remove d/")
	}
	sh(t, root, "mkdir $(seq 40)")
	require.ErrorIs(t, p.end(), driver.ErrNoCapacity)
	require.ErrorContains(t, p.err, "max_user_watches")

	setLimit("instances", "0")
	require.ErrorIs(t, Watch(t.Context(), root, driver.WatchRequest{}, nil), driver.ErrNoCapacity)
}
