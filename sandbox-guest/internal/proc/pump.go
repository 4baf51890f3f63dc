//go:build linux

package proc

import (
	"io"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox-guest/internal/fdpass"
)

const (
	// defaultPipe is the capacity that a pipe starts with, and largePipe the
	// most that an ordinary user can give it.
	defaultPipe = 64 << 10
	largePipe   = 1 << 20
)

// A pump copies one output stream. It holds neither a thread nor a buffer while
// the stream is quiet.
type pump struct {
	file      *os.File
	fd        int
	finishing atomic.Bool
	delivered chan error

	grown, eof bool
	// left is how much more to deliver, once the command has exited.
	left int
}

func newPump(fd int) *pump {
	return &pump{file: fdpass.Pollable(fd, "output"), fd: fd, delivered: make(chan error, 1), left: -1}
}

// finish tells the pump that the command has exited.
func (p *pump) finish() {
	p.finishing.Store(true)
	_ = p.file.SetReadDeadline(time.Unix(1, 0)) // fails if the pump has closed it already
}

func (p *pump) run(sink io.Writer, fail func(error)) {
	defer p.file.Close()
	raw, failure := p.file.SyscallConn()
	if failure != nil {
		p.delivered <- failure
		return
	}
	drain := func(uintptr) bool {
		if _, err := io.Copy(sink, p); err != nil {
			failure, sink = err, io.Discard
			fail(err)
			_, _ = io.Copy(sink, p)
		}
		return p.eof
	}
	// Read calls drain whenever there is data, until the end or finish.
	if _ = raw.Read(drain); !p.eof {
		drain(0)
	}
	p.delivered <- failure
	if !p.eof {
		// Children in the background still hold the other end. Their writes
		// must neither block nor raise SIGPIPE.
		_ = p.file.SetReadDeadline(time.Time{})
		_, _ = io.Copy(io.Discard, p.file)
	}
}

// Read returns io.EOF whenever there is nothing to deliver right now.
func (p *pump) Read(b []byte) (int, error) {
	if p.left < 0 && p.finishing.Load() {
		// All that the command wrote is in the pipe, so one pipeful is enough
		// even if its children keep writing.
		queued, _ := unix.IoctlGetInt(p.fd, unix.TIOCINQ)
		p.left = queued + 2*defaultPipe // a terminal holds more than it tells
	}
	if p.left == 0 {
		return 0, io.EOF
	}
	n, err := unix.Read(p.fd, b)
	for err == unix.EINTR {
		n, err = unix.Read(p.fd, b)
	}
	if n <= 0 {
		p.eof = err != unix.EAGAIN // a terminal ends with EIO
		return 0, io.EOF
	}
	if p.left > 0 {
		p.left = max(p.left-n, 0)
	}
	if n >= defaultPipe/2 && !p.grown {
		p.grown = true
		_, _ = unix.FcntlInt(uintptr(p.fd), unix.F_SETPIPE_SZ, largePipe) // only for speed
	}
	return n, nil
}
