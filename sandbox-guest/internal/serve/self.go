//go:build linux

package serve

import (
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"sync"

	"golang.org/x/sys/unix"
)

// Harden keeps commands, which run as the same user, from reading the guest's
// memory or descriptors and from ending it with a signal that can be caught.
// A change of user undoes the first, so it comes after any.
func Harden() error {
	// Caught rather than ignored, since commands would inherit ignoring.
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGPIPE,
		unix.SIGABRT, unix.SIGILL, unix.SIGTRAP, unix.SIGBUS, unix.SIGFPE, unix.SIGSEGV, unix.SIGSYS, unix.SIGSTKFLT)
	unix.Umask(0o022)
	// An idle guest's heap is a fraction of the collector's usual 4 MiB floor.
	debug.SetGCPercent(50)
	if runtime.GOMAXPROCS(0) > maxProcs {
		runtime.GOMAXPROCS(maxProcs)
	}
	return os.NewSyscallError("prctl", unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0))
}

const (
	maxProcs     = 4
	spareThreads = 8
)

// reserveThreads leaves the runtime some idle threads. It dies when it cannot
// make one, as happens once commands have filled the cap on processes.
func reserveThreads() {
	var all sync.WaitGroup
	all.Add(spareThreads)
	for range spareThreads {
		go func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			all.Done()
			all.Wait()
		}()
	}
}
