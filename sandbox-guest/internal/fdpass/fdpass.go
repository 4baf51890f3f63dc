//go:build linux

// Package fdpass hands open files to another process over a Unix socket.
package fdpass

import (
	"io"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const maxFiles = 2

// Send sends one byte with the files attached.
func Send(conn syscall.Conn, fds ...int) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var sendErr error
	err = raw.Write(func(fd uintptr) bool {
		sendErr = unix.Sendmsg(int(fd), []byte{0}, unix.UnixRights(fds...), nil, unix.MSG_NOSIGNAL)
		return sendErr != unix.EAGAIN
	})
	if err != nil {
		return err
	}
	return sendErr
}

// Receive reads one byte, and the files that came with it, if any.
func Receive(conn syscall.Conn) (b byte, fds []int, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, nil, err
	}
	data, control := make([]byte, 1), make([]byte, unix.CmsgSpace(4*maxFiles))
	var n, controlSize int
	var recvErr error
	err = raw.Read(func(fd uintptr) bool {
		n, controlSize, _, _, recvErr = unix.Recvmsg(int(fd), data, control, unix.MSG_CMSG_CLOEXEC)
		return recvErr != unix.EAGAIN
	})
	switch {
	case err != nil:
		return 0, nil, err
	case recvErr != nil:
		return 0, nil, recvErr
	case n == 0:
		return 0, nil, io.EOF
	}
	messages, err := unix.ParseSocketControlMessage(control[:controlSize])
	if err == nil && len(messages) > 0 {
		fds, err = unix.ParseUnixRights(&messages[0])
	}
	return data[0], fds, err
}

// Pollable wraps fd so that waiting on it holds no thread, and no command inherits it.
func Pollable(fd int, name string) *os.File {
	unix.CloseOnExec(fd)
	_ = unix.SetNonblock(fd, true) // a bad descriptor shows at its first use
	return os.NewFile(uintptr(fd), name)
}

// Pair returns two connected sockets.
func Pair() (ours *os.File, theirs int, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, -1, os.NewSyscallError("socketpair", err)
	}
	return Pollable(fds[0], "socket"), fds[1], nil
}

// DropStdio points standard input and output at /dev/null, so that this process
// no longer holds the stream that they were.
func DropStdio() error {
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return &os.PathError{Op: "open", Path: os.DevNull, Err: err}
	}
	defer unix.Close(null)
	if err := unix.Dup3(null, 0, 0); err != nil {
		return err
	}
	return unix.Dup3(null, 1, 0)
}

// Join hands standard input and output to the guest at the other end of conn,
// and waits until the guest is done with them: a server ends its stream when
// the process that it started exits.
func Join(conn *os.File) error {
	if err := Send(conn, 0, 1); err != nil {
		return err
	}
	return Linger(conn)
}

// Hand is Join for a stream that no server ends. It waits only until the guest
// has taken it, as the guest admits no process that it cannot look at.
func Hand(conn *os.File) error {
	err := Send(conn, 0, 1)
	for unread := 1; unread > 0 && err == nil; time.Sleep(time.Millisecond) {
		unread, err = unix.IoctlGetInt(FD(conn), unix.SIOCOUTQ)
	}
	return err
}

// Linger lets go of standard input and output, and waits for conn to be closed.
func Linger(conn *os.File) error {
	if err := DropStdio(); err != nil {
		return err
	}
	_, _, _ = Receive(conn)
	return nil
}

// Connect connects to a Unix socket. A leading @ makes the name abstract.
func Connect(name string) (*os.File, error) {
	return socket("connect", name, unix.Connect)
}

// Listen is the other side of Connect.
func Listen(name string) (*os.File, error) {
	return socket("listen", name, func(fd int, addr unix.Sockaddr) error {
		if err := unix.Bind(fd, addr); err != nil {
			return err
		}
		return unix.Listen(fd, unix.SOMAXCONN)
	})
}

func socket(op, name string, use func(int, unix.Sockaddr) error) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	if err := use(fd, &unix.SockaddrUnix{Name: name}); err != nil {
		unix.Close(fd)
		return nil, &os.PathError{Op: op, Path: name, Err: err}
	}
	return Pollable(fd, name), nil
}

// FD returns f's descriptor and, unlike f.Fd, never makes it blocking.
func FD(f *os.File) (fd int) {
	raw, err := f.SyscallConn()
	if err != nil || raw.Control(func(n uintptr) { fd = int(n) }) != nil {
		return -1
	}
	return fd
}
