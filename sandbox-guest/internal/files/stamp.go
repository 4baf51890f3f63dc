//go:build linux

package files

import (
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A stamper makes stamps from the inode and its time of last change, which no
// program can set. It gives none where a change could leave that time as it is.
type stamper struct {
	// now is on the coarse clock that file systems use: two changes within one of its ticks have one time.
	now time.Time
	// mapped has the inodes that a process can write through memory, which sets the time only once.
	mapped map[uint64]bool
}

func newStamper() stamper {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) // at zero, nothing gets a stamp
	s := stamper{now: time.Unix(now.Unix()), mapped: map[uint64]bool{}}
	processes, _ := os.ReadDir("/proc")
	for _, p := range processes {
		if p.Name()[0] > '9' {
			continue
		}
		maps, _ := os.ReadFile("/proc/" + p.Name() + "/maps") // it has ended, or is another user's
		for line := range strings.Lines(string(maps)) {
			if !strings.Contains(line, "w-s ") {
				continue
			}
			if fields := strings.Fields(line); len(fields) > 4 {
				inode, _ := strconv.ParseUint(fields[4], 10, 64)
				s.mapped[inode] = true
			}
		}
	}
	return s
}

func (s stamper) stamp(st *status) uint64 {
	// A write sets the time first and copies afterwards.
	settle := 10 * time.Millisecond
	if st.Ctime.Nsec == 0 {
		settle = 2 * time.Second // the file system keeps whole seconds, or pairs of them
	}
	changed := time.Unix(st.Ctime.Sec, int64(st.Ctime.Nsec))
	if s.now.Sub(changed) < settle || s.mapped[st.Ino] {
		return 0
	}
	const spread = 0x9e3779b97f4a7c15
	return uint64(changed.UnixNano()) ^ st.Ino*spread
}

func descriptorPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }
