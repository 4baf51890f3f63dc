//go:build linux

package local_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox"
)

// startWaker starts a program that notes the time over and over, and has a timer send it SIGCONT every 50 ms.
func startWaker(t *testing.T, sb *sandbox.Sandbox) {
	program := fmt.Sprintf(`my ($event, $id, $every) = (pack("q i i x48", 0, %d, 0), pack("i", 0), pack("q4", (0, 5e7) x 2));
		syscall(%d, 1, $event, $id) == 0 && syscall(%d, unpack("i", $id), 0, $every, 0) == 0 or die $!;
		for ($| = 1, my $now = "\0" x 16; ; select undef, undef, undef, 0.01) { syscall(%d, 0, $now); printf "%%d%%09d\n", unpack("q2", $now) }`,
		unix.SIGCONT, unix.SYS_TIMER_CREATE, unix.SYS_TIMER_SETTIME, unix.SYS_CLOCK_GETTIME)
	output(t, sb, "perl -e '"+program+"' >ticks & until [ -s ticks ]; do kill -0 $! || exit; sleep 0.01; done")
}

func awaitTick(t *testing.T, sb *sandbox.Sandbox) []string {
	return strings.Fields(output(t, sb, `n=$(wc -l <ticks); while [ $(wc -l <ticks) = $n ]; do sleep 0.01; done; cat ticks`))
}

func TestATimerDoesNotEndAPause(t *testing.T) {
	t.Parallel()
	for _, level := range levels {
		t.Run(string(level), func(t *testing.T) {
			t.Parallel()
			sb := create(t, provider(t, openDir(t)), sandbox.Spec{Isolation: level})
			startWaker(t, sb)
			require.NoError(t, sb.Pause(t.Context()))
			from := time.Now().UnixNano()
			time.Sleep(200 * time.Millisecond)
			to := time.Now().UnixNano()
			require.NoError(t, sb.Resume(t.Context()))
			for _, tick := range awaitTick(t, sb) {
				at, err := strconv.ParseInt(tick, 10, 64)
				require.NoError(t, err)
				require.False(t, from < at && at < to, "it ran while paused")
			}
			require.NoError(t, sb.Pause(t.Context()))
			require.NoError(t, sb.Close())
		})
	}
}
