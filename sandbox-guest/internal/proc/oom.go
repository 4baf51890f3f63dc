//go:build linux

package proc

import (
	"bytes"
	"os"
	"strconv"
	"sync"
	"time"
)

// claimWait is how long a command that was killed for memory has to end and say so.
const claimWait = 200 * time.Millisecond

// An OOM tells a kill for memory from any other, by the cgroup's count of them.
// A nil one is for a sandbox with no such count.
type OOM struct {
	events *os.File
	// score is the guest's oom_score_adj, or nil, and usual its value.
	score *os.File
	usual []byte

	mu      sync.Mutex
	settled uint64 // kills that no command can be blamed for any more
}

// NewOOM takes the cgroup's file that counts kills, or nil. Call it while this
// process may still open its own files in /proc.
func NewOOM(events *os.File) *OOM {
	if events == nil {
		return nil
	}
	const score = "/proc/self/oom_score_adj"
	o := &OOM{events: events}
	o.settled = o.count()
	// Landlock forbids the writing, and then the guest has no shield.
	o.usual, _ = os.ReadFile(score)
	o.score, _ = os.OpenFile(score, os.O_WRONLY, 0)
	return o
}

func (o *OOM) count() uint64 {
	buf := make([]byte, 512)
	n, _ := o.events.ReadAt(buf, 0)
	_, rest, _ := bytes.Cut(buf[:n], []byte("\noom_kill "))
	digits, _, _ := bytes.Cut(rest, []byte("\n"))
	count, _ := strconv.ParseUint(string(digits), 10, 64)
	return count
}

// claim takes one kill for a command that has just ended by KILL.
func (o *OOM) claim() bool {
	if o == nil {
		return false
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.count() <= o.settled {
		return false
	}
	o.settled++
	return true
}

// settle writes off the kills that ended no command, only some child of one, so
// that a later kill -9 is not taken for them. It runs as commands start and end.
func (o *OOM) settle() {
	if o == nil {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if count := o.count(); count > o.settled {
		o.mu.Unlock()
		time.Sleep(claimWait)
		o.mu.Lock()
		o.settled = max(o.settled, count)
	}
}

// expose gives the next child a score that has the kernel kill it before the
// guest, however small it is, and returns what undoes that for the guest.
func (o *OOM) expose() (restore func()) {
	if o == nil || o.score == nil {
		return func() {}
	}
	_, _ = o.score.WriteString("1000")
	return func() { _, _ = o.score.Write(o.usual) }
}
