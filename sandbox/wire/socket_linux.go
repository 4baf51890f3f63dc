package wire

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"syscall"
	"unsafe"

	"github.com/sandseam/sandseam/sandbox/wire/internal/mux"
)

const (
	// maxLoans bounds the descriptors that wait at either end.
	maxLoans = 16
	// drainedBelow is far under the least send buffer that Linux gives a Unix socket by default.
	drainedBelow = 64 << 10
)

// A Socket is one end of a Unix stream socket, as a connection for [Connect] or
// [Server.Serve]. Between two of them, calls are quicker than over other streams.
type Socket struct {
	file *os.File
	raw  syscall.RawConn

	mu       sync.Mutex
	outgoing []int
	arrived  []loan
	closed   bool
	control  []byte // the reader's
}

type loan struct {
	id   fileID
	file *os.File
}

// NewSocket takes over fd.
func NewSocket(fd int) *Socket {
	// A bad descriptor shows at its first use, and the buffer is only for speed.
	syscall.CloseOnExec(fd)
	_ = syscall.SetNonblock(fd, true)
	_ = syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_SNDBUF, 1<<20)
	file := os.NewFile(uintptr(fd), "socket")
	raw, _ := file.SyscallConn() // it fails only for a nil file
	return &Socket{file: file, raw: raw, control: make([]byte, syscall.CmsgSpace(4*maxLoans))}
}

// Drained reports whether the peer has read nearly all that was written.
func (s *Socket) Drained() (drained bool) {
	_ = s.raw.Control(func(fd uintptr) {
		var unread int32
		_, _, errno := syscall.RawSyscall(syscall.SYS_IOCTL, fd, syscall.TIOCOUTQ, uintptr(unsafe.Pointer(&unread)))
		drained = errno == 0 && unread < drainedBelow
	})
	return drained
}

// Read and Write make raw system calls, which cannot block here. The usual ones
// wake the runtime's monitor thread, for a tenth of a small call's time.
func (s *Socket) Read(p []byte) (int, error) {
	data := syscall.Iovec{Base: unsafe.SliceData(p)}
	data.SetLen(len(p))
	msg := syscall.Msghdr{Iov: &data, Iovlen: 1, Control: &s.control[0]}
	var n uintptr
	var errno syscall.Errno
	switch err := s.raw.Read(func(fd uintptr) bool {
		msg.SetControllen(len(s.control))
		n, _, errno = syscall.RawSyscall(sysRecvmsg, fd, uintptr(unsafe.Pointer(&msg)), syscall.MSG_CMSG_CLOEXEC)
		return errno != syscall.EAGAIN
	}); {
	case err != nil:
		return 0, err
	case errno != 0:
		return 0, errno
	case n == 0 && len(p) > 0:
		return 0, io.EOF
	}
	if msg.Controllen > 0 && !s.keep(s.control[:msg.Controllen]) {
		return 0, errNoLoan
	}
	return int(n), nil
}

var errNoLoan = fmt.Errorf("%w: a descriptor that is no regular local file", mux.ErrProtocol)

// keep holds the newest descriptors for their calls. A call that finds none declines the loan.
func (s *Socket) keep(control []byte) (valid bool) {
	var foreign []int
	messages, _ := syscall.ParseSocketControlMessage(control)
	for _, m := range messages {
		fds, _ := syscall.ParseUnixRights(&m)
		for _, fd := range fds {
			if id, ok := lendable(fd); ok {
				s.hold(loan{id, os.NewFile(uintptr(fd), "lent file")})
			} else {
				foreign = append(foreign, fd)
			}
		}
	}
	if foreign != nil {
		go closeAll(foreign) // a socket can linger for as long as its sender likes
	}
	return foreign == nil
}

func (s *Socket) hold(l loan) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.arrived = append(s.arrived, l); s.closed || len(s.arrived) > maxLoans {
		s.arrived[0].file.Close()
		s.arrived = slices.Delete(s.arrived, 0, 1)
	}
}

func (s *Socket) claim(id fileID) *os.File {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.arrived, func(l loan) bool { return l.id == id })
	if i < 0 {
		return nil
	}
	file := s.arrived[i].file
	s.arrived = slices.Delete(s.arrived, i, i+1)
	return file
}

// localFileSystems are ext4, XFS, Btrfs, F2FS, ZFS, tmpfs and overlayfs. On
// others a read may hang, as on NFS, or depend on who reads, as in /proc.
var localFileSystems = []uint32{0xef53, 0x58465342, 0x9123683e, 0xf2f52010, 0x2fc12fc1, 0x01021994, 0x794c7630}

// lendable is asked at both ends, as neither trusts the other.
func lendable(fd int) (fileID, bool) {
	var system syscall.Statfs_t
	var st syscall.Stat_t
	ok := syscall.Fstatfs(fd, &system) == nil && slices.Contains(localFileSystems, uint32(system.Type)) &&
		syscall.Fstat(fd, &st) == nil && st.Mode&syscall.S_IFMT == syscall.S_IFREG
	return fileID{uint64(st.Dev), st.Ino}, ok //nolint:unconvert // it is narrower on some CPUs
}

func (s *Socket) lend(fd int) (fileID, bool) {
	id, ok := lendable(fd)
	s.mu.Lock()
	defer s.mu.Unlock()
	if !ok || s.closed || len(s.outgoing) == maxLoans {
		return id, false
	}
	// A call that is cancelled closes its own before the write.
	copied, _, errno := syscall.RawSyscall(syscall.SYS_FCNTL, uintptr(fd), syscall.F_DUPFD_CLOEXEC, 0)
	if errno == 0 {
		s.outgoing = append(s.outgoing, int(copied))
	}
	return id, errno == 0
}

func (s *Socket) Write(p []byte) (sent int, err error) {
	s.mu.Lock()
	fds := s.outgoing
	s.outgoing = nil
	s.mu.Unlock()
	defer closeAll(fds)
	// What fails here, as more descriptors than the user may have in flight, is left to the plain write.
	_ = s.raw.Write(func(fd uintptr) bool {
		if len(fds) > 0 {
			sent, err = syscall.SendmsgN(int(fd), p, syscall.UnixRights(fds...), nil, syscall.MSG_NOSIGNAL)
			return !errors.Is(err, syscall.EAGAIN)
		}
		if n, _, errno := syscall.RawSyscall(syscall.SYS_WRITE, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p))); errno == 0 {
			sent = int(n)
		}
		return true
	})
	if sent == len(p) {
		return sent, nil
	}
	n, err := s.file.Write(p[sent:])
	return sent + n, err
}

// Close also closes the descriptors that no call has taken.
func (s *Socket) Close() error {
	s.mu.Lock()
	closeAll(s.outgoing)
	for _, l := range s.arrived {
		l.file.Close()
	}
	s.closed, s.outgoing, s.arrived = true, nil, nil
	s.mu.Unlock()
	return s.file.Close()
}

func closeAll(fds []int) {
	for _, fd := range fds {
		syscall.Close(fd)
	}
}
