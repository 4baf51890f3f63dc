//go:build linux

package serve

import (
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Harden keeps commands, which run as the same user, from reading the guest's
// memory or descriptors and from ending it with a signal that can be caught.
// A change of user undoes the first, so it comes after any.
func Harden() error {
	// Caught rather than ignored, since commands would inherit ignoring.
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGPIPE,
		unix.SIGABRT, unix.SIGILL, unix.SIGTRAP, unix.SIGBUS, unix.SIGFPE, unix.SIGSEGV, unix.SIGSYS, unix.SIGSTKFLT)
	heedSignals()
	unix.Umask(0o022)
	// An idle guest's heap is a fraction of the collector's usual 4 MiB floor.
	debug.SetGCPercent(50)
	if runtime.GOMAXPROCS(0) > maxProcs {
		runtime.GOMAXPROCS(maxProcs)
	}
	return os.NewSyscallError("prctl", unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0))
}

// heedSignals undoes the ignoring that this process inherited, which commands
// would inherit in turn: a server started by posix_spawn ignores signal 32.
// Package signal cannot reach all of them.
func heedSignals() {
	const ignore, last, setSize = 1, 64, 8
	for sig := uintptr(1); sig <= last; sig++ {
		var action, standard [4]uintptr // the kernel's struct sigaction, with the handler first
		_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, sig, 0, uintptr(unsafe.Pointer(&action)), setSize, 0, 0)
		if errno == 0 && action[0] == ignore {
			_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, sig, uintptr(unsafe.Pointer(&standard)), 0, setSize, 0, 0)
		}
	}
}

const (
	maxProcs     = 4
	spareThreads = 8
	// userThreads are for the calls that hold a thread while they act as another user.
	userThreads = 3
)

// reserveThreads leaves the runtime some idle threads. It dies when it cannot
// make one, as happens once commands have filled the cap on processes. No
// command may start before the function that it returns has.
func reserveThreads(spare int) (wait func()) {
	var all sync.WaitGroup
	all.Add(spare)
	for range spare {
		go func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			all.Done()
			all.Wait()
		}()
	}
	return all.Wait
}
