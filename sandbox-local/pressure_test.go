//go:build linux

package local_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox"
)

func limited(t *testing.T, limits sandbox.Limits) *sandbox.Sandbox {
	sb, err := provider(t, t.TempDir()).Create(t.Context(), sandbox.Spec{Limits: limits})
	if errors.Is(err, errors.ErrUnsupported) {
		if os.Geteuid() == 0 {
			lacks(t, "a cgroup")
		}
		t.Skip("an ordinary user has no cgroup here; root's run covers this")
	}
	require.NoError(t, err)
	return sb
}

func inParallel(n int, fn func(i int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { fn(i) })
	}
	wg.Wait()
}

func TestUnreadInputDoesNotFillTheGuest(t *testing.T) {
	sb, input := limited(t, sandbox.Limits{Memory: 64 << 20}), make([]byte, 8<<20)
	inParallel(20, func(int) {
		res, err := sb.Run(t.Context(), sandbox.Cmd{Args: []string{"sleep", "1"}, Stdin: bytes.NewReader(input)})
		assert.NoError(t, err)
		assert.Zero(t, res.ExitCode)
	})
}

func TestTheGuestWorksWhenCommandsFillTheCap(t *testing.T) {
	sb := limited(t, sandbox.Limits{Processes: 20})
	// Each shell that cannot fork keeps trying, and so takes any place that comes free.
	_, err := sb.Start(t.Context(), sandbox.Cmd{Script: "exec 2>full; for i in {1..100}; do sleep 600 & done"})
	require.NoError(t, err)
	require.Eventually(t, func() bool {
		complaint, _ := sb.ReadFile(t.Context(), "full")
		return len(complaint) > 0
	}, patience, poll)
	inParallel(32, func(i int) {
		for range 50 {
			if !assert.NoError(t, sb.WriteFile(t.Context(), fmt.Sprint("f", i), []byte("x"), 0)) {
				return
			}
		}
	})
}

func TestAnAnswerThatIsTooLargeIsOnlyAnError(t *testing.T) {
	host, target := t.TempDir(), strings.Repeat("x", 4000)
	require.NoError(t, os.Symlink(target, host+"/0"))
	for i := range 35_000 {
		require.NoError(t, os.Link(host+"/0", fmt.Sprint(host, "/link", i)))
	}
	sb := create(t, provider(t, t.TempDir()), sandbox.Spec{Mounts: []sandbox.Mount{{Source: host, Target: "/m"}}})
	_, err := sb.ReadDir(t.Context(), "/m")
	require.ErrorIs(t, err, fs.ErrInvalid)
	output(t, sb, "true")
}

// emptyQueue has a Len, as a buffer does, and yet blocks.
type emptyQueue struct{ io.Reader }

func (emptyQueue) Len() int { return 0 }

func TestNoCallWaitsForABlockedReader(t *testing.T) {
	sb := create(t, provider(t, t.TempDir()), sandbox.Spec{})
	r, w := io.Pipe()
	defer w.Close()
	_, err := sb.Run(t.Context(), sandbox.Cmd{Script: "true", Stdin: emptyQueue{r}})
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), poll)
	defer cancel()
	require.ErrorIs(t, sb.WriteFrom(ctx, "f", emptyQueue{r}, 0), context.DeadlineExceeded)
}

func TestAProcessThatWasGivenStdinDoesNotRestart(t *testing.T) {
	sb := create(t, provider(t, t.TempDir()), sandbox.Spec{})
	p, err := sb.Start(t.Context(), sandbox.Cmd{Script: "wc -c", Detach: true, Stdin: strings.NewReader("abc")})
	require.NoError(t, err)
	require.ErrorContains(t, p.Restart(t.Context()), "cannot be repeated")
}

func TestCloseEndsAWatchThatNobodyReads(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	sb := create(t, provider(t, t.TempDir()), sandbox.Spec{})
	_, err := sb.Watch(context.Background(), ".", sandbox.WatchOptions{})
	require.NoError(t, err)
	output(t, sb, "touch a b c")
	require.NoError(t, sb.Close())
}

func TestAKeptSandboxHoldsNothingOfItsCreators(t *testing.T) {
	name := filepath.Join(t.TempDir(), "lock")
	lock := func() (int, error) {
		fd, err := unix.Open(name, unix.O_CREAT|unix.O_RDWR, 0o600) // on purpose without O_CLOEXEC
		require.NoError(t, err)
		high, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD, 200)
		require.NoError(t, errors.Join(err, unix.Close(fd)))
		return high, unix.Flock(high, unix.LOCK_EX|unix.LOCK_NB)
	}
	fd, err := lock()
	require.NoError(t, err)
	p := provider(t, t.TempDir())
	require.NoError(t, errors.Join(create(t, p, sandbox.Spec{Name: "kept", Keep: true}).Close(), unix.Close(fd)))
	fd, err = lock()
	require.NoError(t, errors.Join(err, unix.Close(fd), p.Destroy(t.Context(), "kept")))
}

func TestARelativeImageStartsAtTheWorkingDirectory(t *testing.T) {
	t.Chdir(filepath.Dir(writeImage(t, map[string]string{"marker": ""})))
	_, err := create(t, provider(t, t.TempDir()), sandbox.Spec{Image: "root.tar"}).Stat(t.Context(), "/marker")
	require.NoError(t, err)
}
