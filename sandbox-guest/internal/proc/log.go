//go:build linux

package proc

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sandseam/sandseam/sandbox/driver"
)

const (
	defaultLog = 16 << 20
	// maxSwitches bounds the memory that tells stdout from stderr.
	maxSwitches = 1 << 19
	maxHoles    = 256
)

// An outputLog keeps the last bytes of a process's two streams, as a ring in a
// file that has no name. Writing never waits for a reader.
type outputLog struct {
	dir  string
	size int64
	// wanted is set once anyone has attached.
	wanted atomic.Bool

	mu         sync.Mutex
	file       *os.File
	start, end int64
	// switches are the offsets after start at which the stream changes, and
	// firstErr is whether the byte at start is stderr's.
	switches []int64
	firstErr bool
	// holes are the runs of offsets that a full disk kept out, in order.
	holes   [][2]int64
	changed chan struct{} // closed at the next change; nil when nobody waits
}

// lazyLog returns a log that makes its file when it is first written.
func lazyLog(dir string, size int64) *outputLog {
	return &outputLog{dir: dir, size: cmp.Or(size, defaultLog)}
}

func newLog(dir string, size int64) (*outputLog, error) {
	l := lazyLog(dir, size)
	return l, l.create()
}

func (l *outputLog) create() error {
	file, err := os.CreateTemp(l.dir, ".sandseam-log-")
	if err == nil {
		err = os.Remove(file.Name())
	}
	if err != nil {
		file.Close()
		return fmt.Errorf("cannot make the process's log: %s", err.Error())
	}
	l.file = file
	return nil
}

func (l *outputLog) writers() []io.Writer {
	return []io.Writer{logWriter{l, false}, logWriter{l, true}}
}

type logWriter struct {
	log    *outputLog
	stderr bool
}

func (w logWriter) Write(p []byte) (int, error) {
	w.log.append(p, w.stderr)
	return len(p), nil
}

var copyBuffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

func (w logWriter) ReadFrom(r io.Reader) (int64, error) { return copyPooled(w, r) }

// copyPooled spares each burst of output the buffer that io.Copy would allocate.
func copyPooled(w io.Writer, r io.Reader) (int64, error) {
	buf := copyBuffers.Get().(*[64 << 10]byte)
	defer copyBuffers.Put(buf)
	return io.CopyBuffer(struct{ io.Writer }{w}, r, buf[:])
}

func (l *outputLog) append(p []byte, stderr bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.file == nil {
		_ = l.create() // without a file, what follows is a hole
	}
	if l.isStderr(len(l.switches)) != stderr {
		l.switches = append(l.switches, l.end)
	}
	for len(p) > 0 {
		at := l.end % l.size
		n := min(int64(len(p)), l.size-at)
		_, err := l.file.WriteAt(p[:n], at)
		if last := len(l.holes) - 1; err != nil && last >= 0 && l.holes[last][1] == l.end {
			l.holes[last][1] += n
		} else if err != nil {
			l.holes = append(l.holes, [2]int64{l.end, l.end + n})
		}
		l.end, p = l.end+n, p[n:]
	}
	for len(l.holes) > maxHoles || len(l.holes) > 0 && l.holes[0][1] <= l.start {
		l.start, l.holes = max(l.start, l.holes[0][1]), l.holes[1:]
	}
	l.start = max(l.start, l.end-l.size)
	if len(l.switches) > maxSwitches {
		l.start = max(l.start, l.switches[0])
	}
	passed, _ := slices.BinarySearch(l.switches, l.start+1)
	l.firstErr, l.switches = l.isStderr(passed), l.switches[passed:]
	l.notify()
}

// isStderr tells the stream after the first n switches.
func (l *outputLog) isStderr(n int) bool { return l.firstErr != (n%2 == 1) }

func (l *outputLog) notify() {
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
}

// bounds returns the offsets that the log holds.
func (l *outputLog) bounds() (start, end int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.start, l.end
}

// grown returns a channel that is closed once the log reaches past offset.
func (l *outputLog) grown(offset int64) <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.changed == nil {
		l.changed = make(chan struct{})
	}
	changed := l.changed
	if l.end > offset {
		l.notify()
	}
	return changed
}

// read returns the chunk at offset, which is before limit, using buf for its data.
func (l *outputLog) read(offset, limit int64, buf []byte) driver.Chunk {
	l.mu.Lock()
	defer l.mu.Unlock()
	if offset < l.start {
		return driver.Chunk{Offset: offset, Gap: min(l.start, limit) - offset}
	}
	for _, hole := range l.holes {
		if offset < hole[0] {
			limit = min(limit, hole[0])
		} else if offset < hole[1] {
			return driver.Chunk{Offset: offset, Gap: min(hole[1], limit) - offset}
		}
	}
	passed, _ := slices.BinarySearch(l.switches, offset+1)
	if passed < len(l.switches) {
		limit = min(limit, l.switches[passed])
	}
	at := offset % l.size
	buf = buf[:min(int64(len(buf)), limit-offset, l.size-at)]
	if _, err := l.file.ReadAt(buf, at); err != nil {
		return driver.Chunk{Offset: offset, Gap: int64(len(buf))}
	}
	return driver.Chunk{Offset: offset, Stderr: l.isStderr(passed), Data: buf}
}

func (l *outputLog) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.file.Close()
	l.start, l.switches = l.end, nil
}
