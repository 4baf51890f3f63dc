//go:build linux

package serve

import (
	"bytes"
	"errors"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox-guest/internal/fdpass"
	"github.com/sandseam/sandseam/sandbox/wire"
)

// A stream is a client's byte stream, as the descriptors that carry it.
type stream struct {
	io.Reader
	io.Writer
	files []*os.File
}

// newStream takes over in and out. The tether, if any, leads to a process that
// waits for the stream to be closed.
func newStream(in, out int, tether *os.File) io.ReadWriteCloser {
	if oneUnixSocket(in, out) {
		unix.Close(out)
		return socket{wire.NewSocket(in), tether}
	}
	for _, fd := range []int{in, out} {
		// One of these applies, and only for speed.
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, 1<<20)
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, 1<<20)
	}
	r, w := fdpass.Pollable(in, "stream"), fdpass.Pollable(out, "stream")
	return &stream{r, w, []*os.File{r, w, tether}}
}

func (s *stream) Close() error {
	for _, f := range s.files {
		f.Close()
	}
	return nil
}

func oneUnixSocket(in, out int) bool {
	var a, b unix.Stat_t
	domain, err := unix.GetsockoptInt(in, unix.SOL_SOCKET, unix.SO_DOMAIN)
	return err == nil && domain == unix.AF_UNIX && unix.Fstat(in, &a) == nil && unix.Fstat(out, &b) == nil && a.Dev == b.Dev && a.Ino == b.Ino
}

// A socket is a stream that is one Unix socket.
type socket struct {
	*wire.Socket
	tether *os.File
}

func (s socket) Close() error {
	defer s.tether.Close()
	return s.Socket.Close()
}

// ServeStdio serves the client that started this guest, which ends if that
// client goes away before its greeting.
func (g *Guest) ServeStdio(tether *os.File) error {
	in, inErr := unix.FcntlInt(0, unix.F_DUPFD_CLOEXEC, 3)
	out, outErr := unix.FcntlInt(1, unix.F_DUPFD_CLOEXEC, 3)
	if err := errors.Join(inErr, outErr, fdpass.DropStdio()); err != nil {
		return err
	}
	go func() {
		if g.server.Serve(newStream(in, out, tether)) != nil {
			g.abandon()
		}
	}()
	return nil
}

// ServeSocket serves the clients that join through ln. Each either passes the
// two descriptors of its stream, or speaks on the socket itself.
func (g *Guest) ServeSocket(ln *os.File) {
	raw, err := ln.SyscallConn()
	if err != nil {
		return
	}
	// Anyone can connect to an abstract socket; one with a path has its directory's protection.
	abstract := strings.HasPrefix(ln.Name(), "@")
	_ = raw.Read(func(listener uintptr) bool {
		for {
			switch fd, _, err := unix.Accept4(int(listener), unix.SOCK_CLOEXEC); {
			case err == unix.EAGAIN:
				return false
			case err != nil:
				time.Sleep(50 * time.Millisecond) // out of descriptors, for now
			case g.mayJoin(fd, abstract):
				go g.join(fd)
			default:
				unix.Close(fd)
			}
		}
	})
}

// mayJoin keeps out the sandbox's own commands, and other users of a shared network.
func (g *Guest) mayJoin(fd int, abstract bool) bool {
	peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil || abstract && int(peer.Uid) != os.Getuid() {
		return false
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	// A peer outside this process namespace has the number 0.
	return peer.Pid == 0 || g.runner == nil || g.runner.IsOutsider(int(peer.Pid))
}

func (g *Guest) join(fd int) {
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, 1<<20) // only for speed
	conn := fdpass.Pollable(fd, "stream")
	_ = conn.SetReadDeadline(time.Now().Add(abandonAfter))
	first, fds, err := fdpass.Receive(conn)
	_ = conn.SetReadDeadline(time.Time{})
	switch {
	case err == nil && len(fds) == 2:
		_ = g.server.Serve(newStream(fds[0], fds[1], conn)) // the client is told
	case err == nil && len(fds) == 0:
		_ = g.server.Serve(&stream{io.MultiReader(bytes.NewReader([]byte{first}), conn), conn, []*os.File{conn}})
	default:
		for _, fd := range fds {
			unix.Close(fd)
		}
		conn.Close()
	}
}
