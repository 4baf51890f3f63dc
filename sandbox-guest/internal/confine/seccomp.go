//go:build linux

package confine

import (
	"errors"
	"os"
	"runtime"
	"slices"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// A filter is a piece of a classic BPF program.
type filter = []unix.SockFilter

// Offsets in the kernel's seccomp_data. That of an argument is its low half's.
const (
	atNumber = 0
	atArch   = 4
	atArgs   = 16

	// x32Bit marks amd64's second table of system calls.
	x32Bit = 0x40000000
)

func load(offset uint32) filter {
	return filter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}}
}

func loadArg(n uint32) filter { return load(atArgs + 8*n) }

func verdict(action uint32) filter { return filter{{Code: unix.BPF_RET | unix.BPF_K, K: action}} }

func refuse(errno unix.Errno) filter { return verdict(unix.SECCOMP_RET_ERRNO | uint32(errno)) }

var (
	allow = verdict(unix.SECCOMP_RET_ALLOW)
	deny  = refuse(unix.EPERM)
)

// when runs then, which must end in a verdict, if the loaded value passes test
// against any of values.
func when(test uint16, then filter, values ...uint32) (f filter) {
	for i, value := range values {
		f = append(f, unix.SockFilter{Code: unix.BPF_JMP | test | unix.BPF_K, K: value, Jt: uint8(len(values) - 1 - i)})
	}
	f[len(f)-1].Jf = uint8(len(then))
	return append(f, then...)
}

func is(then filter, values ...uint32) filter { return when(unix.BPF_JEQ, then, values...) }

// onlyIf gives then if argument n is one of values, and otherwise denies.
func onlyIf(n uint32, then filter, values ...uint32) filter {
	return slices.Concat(loadArg(n), is(then, values...), deny)
}

const newNamespaces = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET |
	unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP

func auditArch() uint32 {
	return map[string]uint32{
		"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64, "riscv64": unix.AUDIT_ARCH_RISCV64,
		"ppc64le": unix.AUDIT_ARCH_PPC64LE, "loong64": unix.AUDIT_ARCH_LOONGARCH64,
	}[runtime.GOARCH]
}

// plainCalls starts a filter: it ends the calls that the rest could not judge,
// and leaves the call's number loaded.
func plainCalls() filter {
	kill := verdict(unix.SECCOMP_RET_KILL_PROCESS)
	return slices.Concat(
		load(atArch), is(filter{{Code: unix.BPF_JMP | unix.BPF_JA, K: 1}}, auditArch()), kill,
		load(atNumber), when(unix.BPF_JGE, refuse(unix.ENOSYS), x32Bit),
		// A filter cannot see into these, and programs fall back when they are missing.
		is(refuse(unix.ENOSYS), unix.SYS_CLONE3, unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER),
	)
}

// buildFilter denies what a process without capabilities could still use to
// reach the host, or much of the kernel. With shared set, it also closes what
// namespaces would have made private.
func buildFilter(shared, online bool) filter {
	f := slices.Concat(plainCalls(),
		is(deny, unix.SYS_SETNS, unix.SYS_MOUNT, unix.SYS_UMOUNT2, unix.SYS_PIVOT_ROOT, unix.SYS_OPEN_TREE, unix.SYS_MOVE_MOUNT,
			unix.SYS_FSOPEN, unix.SYS_MOUNT_SETATTR, unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY, unix.SYS_BPF,
			unix.SYS_PERF_EVENT_OPEN, unix.SYS_USERFAULTFD, unix.SYS_SYSLOG, unix.SYS_OPEN_BY_HANDLE_AT, unix.SYS_FANOTIFY_INIT),
		is(slices.Concat(loadArg(0), when(unix.BPF_JSET, deny, newNamespaces), allow), unix.SYS_CLONE, unix.SYS_UNSHARE),
		is(slices.Concat(loadArg(1), is(deny, unix.TIOCSTI, unix.TIOCLINUX), allow), unix.SYS_IOCTL),
	)
	// Other families, vsock among them, cross network namespaces.
	families := []uint32{unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK, unix.AF_UNIX}
	if !shared {
		return slices.Concat(f, is(onlyIf(0, allow, families...), unix.SYS_SOCKET), allow)
	}
	socket := deny
	if online {
		routeOnly := onlyIf(2, allow, unix.NETLINK_ROUTE)
		socket = slices.Concat(loadArg(0), is(allow, unix.AF_INET, unix.AF_INET6), is(routeOnly, unix.AF_NETLINK), deny)
	}
	const typeMask, ioprioWhoProcess = 0xf, 1
	self := onlyIf(1, allow, 0)
	return slices.Concat(f,
		is(socket, unix.SYS_SOCKET),
		// One of a pair of datagram sockets can still send to any path.
		is(slices.Concat(loadArg(1), filter{{Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: typeMask}},
			is(allow, unix.SOCK_STREAM, unix.SOCK_SEQPACKET), deny), unix.SYS_SOCKETPAIR),
		is(deny, unix.SYS_SHMGET, unix.SYS_SHMAT, unix.SYS_SHMCTL, unix.SYS_SEMGET, unix.SYS_SEMOP, unix.SYS_SEMTIMEDOP, unix.SYS_SEMCTL,
			unix.SYS_MSGGET, unix.SYS_MSGSND, unix.SYS_MSGRCV, unix.SYS_MSGCTL, unix.SYS_MQ_OPEN, unix.SYS_MQ_UNLINK),
		// Another process's limits may be read, which is how a command's tree is found, but not set.
		is(slices.Concat(loadArg(0), is(allow, 0), loadArg(2), is(slices.Concat(load(atArgs+8*2+4), is(allow, 0), deny), 0), deny), unix.SYS_PRLIMIT64),
		is(onlyIf(0, self, unix.PRIO_PROCESS), unix.SYS_SETPRIORITY),
		is(onlyIf(0, self, ioprioWhoProcess), unix.SYS_IOPRIO_SET),
		is(onlyIf(0, allow, 0), unix.SYS_SCHED_SETAFFINITY, unix.SYS_SCHED_SETSCHEDULER, unix.SYS_SCHED_SETPARAM, unix.SYS_SCHED_SETATTR),
		allow,
	)
}

// installFilter also sets no_new_privs, and both reach every thread.
func installFilter(f filter) error {
	if auditArch() == 0 {
		return driver.Errorf(errors.ErrUnsupported, "there is no system call filter for %s", runtime.GOARCH)
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return os.NewSyscallError("prctl", err)
	}
	program := unix.SockFprog{Len: uint16(len(f)), Filter: &f[0]}
	const flags = unix.SECCOMP_FILTER_FLAG_TSYNC | unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return driver.Errorf(errors.ErrUnsupported, "this kernel cannot filter system calls (seccomp: %v)", errno)
	}
	return nil
}

// dropCapabilities empties every thread's sets. The bounding set stays, as
// under no_new_privs nothing can be gained from it.
func dropCapabilities() error {
	header, none := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, new([2]unix.CapUserData)
	if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(header)), uintptr(unsafe.Pointer(none)), 0); errno != 0 {
		return os.NewSyscallError("capset", errno)
	}
	return nil
}
