//go:build linux

package confine

import (
	"cmp"
	"errors"
	"os"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

const socketFlags = unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC

// loopbackFilter passes each request for a TCP socket over IPv4 to the guest.
// Other kinds could leave their device: a datagram can name another, and so can
// an IPv6 address.
func loopbackFilter() filter {
	tcp := slices.Concat(
		loadArg(1), filter{{Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: ^uint32(socketFlags)}},
		is(slices.Concat(loadArg(2), is(verdict(unix.SECCOMP_RET_USER_NOTIF), 0, unix.IPPROTO_TCP), refuse(unix.EPROTONOSUPPORT)), unix.SOCK_STREAM),
		refuse(unix.ENETUNREACH),
	)
	local := slices.Concat(loadArg(0), is(allow, unix.AF_UNIX), refuse(unix.EAFNOSUPPORT))
	socket := slices.Concat(loadArg(0), is(tcp, unix.AF_INET), is(onlyIf(2, allow, unix.NETLINK_ROUTE), unix.AF_NETLINK), local)
	rebind := slices.Concat(loadArg(2), is(deny, unix.SO_BINDTODEVICE, unix.SO_BINDTOIFINDEX), allow)
	return slices.Concat(plainCalls(),
		is(socket, unix.SYS_SOCKET),
		is(local, unix.SYS_SOCKETPAIR),
		is(slices.Concat(loadArg(1), is(rebind, unix.SOL_SOCKET), allow), unix.SYS_SETSOCKOPT),
		allow,
	)
}

// LoopbackOnly leaves the calling thread and its descendants no network but TCP
// on the loopback. It needs no right and no namespace: the process's other
// threads make their sockets for them, each bound to that device. The caller
// must be a process that they can neither kill nor trace.
func LoopbackOnly() error {
	// Root could otherwise trace a process that joins the container, unfiltered.
	if os.Getuid() == 0 {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_SETPCAP, 0, 0, 0); err != nil {
			return os.NewSyscallError("prctl", err)
		}
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return os.NewSyscallError("prctl", err)
	}
	f := loopbackFilter()
	program := unix.SockFprog{Len: uint16(len(f)), Filter: &f[0]}
	listener, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return os.NewSyscallError("seccomp", errno)
	}
	go makeSockets(listener)
	// This fails on a kernel that cannot hand a socket over.
	fd, err := socketBlocking()
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	return unix.Close(fd)
}

// socketBlocking, unlike [unix.Socket], lets the runtime go on meanwhile.
func socketBlocking() (int, error) {
	fd, _, errno := unix.Syscall(unix.SYS_SOCKET, unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if errno != 0 {
		return -1, errno
	}
	return int(fd), nil
}

// These are the kernel's seccomp_notif, seccomp_notif_addfd and seccomp_notif_resp.
type (
	notification struct {
		id   uint64
		_    [6]uint32
		args [6]uint64
	}
	handover struct {
		id                            uint64
		flags, source, _, targetFlags uint32
	}
	response struct {
		id    uint64
		_     int64
		error int32
		_     uint32
	}
)

func ioctl[T any](fd, request uintptr, arg *T) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, fd, request, uintptr(unsafe.Pointer(arg))); errno != 0 {
		return errno
	}
	return nil
}

// makeSockets never closes listener, as a command could then set up its own.
func makeSockets(listener uintptr) {
	for {
		var call notification
		switch err := ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, &call); {
		case errors.Is(err, unix.EINTR) || errors.Is(err, unix.ENOENT):
			continue
		case err != nil:
			panic(os.NewSyscallError("seccomp", err)) // commands would wait for ever
		}
		if errno, failed := errors.AsType[unix.Errno](handSocket(listener, &call)); failed {
			_ = ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, &response{id: call.id, error: -int32(errno)}) // or the caller has gone
		}
	}
}

func handSocket(listener uintptr, call *notification) error {
	flags := int(call.args[1] & socketFlags)
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|flags, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	// A connection to elsewhere gets no answer, so it is given up in seconds.
	if err := cmp.Or(unix.BindToDevice(fd, "lo"), unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_SYNCNT, 1)); err != nil {
		return err
	}
	// A signal in mid-handover would make the caller's socket() return 0.
	var all, before unix.Sigset_t
	for i := range all.Val {
		all.Val[i] = ^all.Val[i]
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &all, &before); err != nil {
		return err
	}
	defer unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil) //nolint:errcheck // it has just worked
	return ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_ADDFD, &handover{
		id: call.id, flags: unix.SECCOMP_ADDFD_FLAG_SEND, source: uint32(fd), targetFlags: uint32(flags & unix.O_CLOEXEC),
	})
}
