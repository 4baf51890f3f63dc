//go:build linux

package proc

import (
	"bytes"
	"os"
	"strconv"
	"sync"
)

// oomCounter tells a kill for memory from any other, by the cgroup's count of them.
type oomCounter struct {
	file *os.File // nil when memory is not limited

	mu      sync.Mutex
	claimed uint64
}

func (o *oomCounter) read() uint64 {
	if o.file == nil {
		return 0
	}
	buf := make([]byte, 512)
	n, _ := o.file.ReadAt(buf, 0)
	_, rest, _ := bytes.Cut(buf[:n], []byte("\noom_kill "))
	digits, _, _ := bytes.Cut(rest, []byte("\n"))
	count, _ := strconv.ParseUint(string(digits), 10, 64)
	return count
}

// claim takes one kill that happened after the count was since. No kill is
// taken twice, so a neighbour's exit code 137 is not blamed on it as well.
func (o *oomCounter) claim(since uint64) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	next := max(since, o.claimed) + 1
	if o.read() < next {
		return false
	}
	o.claimed = next
	return true
}

// expose makes the kernel kill a command before the guest, even a small one.
func (o *oomCounter) expose(pid int) {
	if o.file != nil {
		_ = os.WriteFile("/proc/"+strconv.Itoa(pid)+"/oom_score_adj", []byte("1000"), 0) // it may be gone, or another user's
	}
}
