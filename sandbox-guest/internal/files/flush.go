//go:build linux

package files

import (
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

const flushEvery = 8 << 20

// A flusher starts writing a file to disk while the rest of it arrives. A rename
// over another file makes ext4 do that anyway, but all at once, while the client waits.
type flusher struct {
	rawFile
	turns            gate
	on               bool
	written, flushed int64
	busy             atomic.Bool
	running          sync.WaitGroup
}

func (f *flusher) Write(p []byte) (int, error) {
	n, err := f.rawFile.Write(p)
	if f.written += int64(n); f.on && f.written-f.flushed >= flushEvery && !f.busy.Swap(true) {
		from, size := f.flushed, f.written-f.flushed
		f.flushed = f.written
		f.running.Go(func() {
			defer f.busy.Store(false)
			// It is only for speed, and does nothing on an overlay.
			_ = f.turns.inside(func() error { return unix.SyncFileRange(int(f.rawFile), from, size, unix.SYNC_FILE_RANGE_WRITE) })
		})
	}
	return n, err
}

// wait comes before the file is closed.
func (f *flusher) wait() error {
	f.running.Wait()
	return nil
}
