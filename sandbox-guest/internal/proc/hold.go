//go:build linux

package proc

import (
	"os"
	"runtime"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// A holder traces stopped processes, as a traced one does not wake for SIGCONT.
// A tracer is a thread, and its end lets all of them go.
type holder struct {
	thread int
	work   chan int
	done   chan bool
	// held has each thread that was tried, and whether it is traced.
	held map[int]bool
}

func newHolder() *holder {
	h := &holder{work: make(chan int), done: make(chan bool), held: map[int]bool{}}
	ready := make(chan struct{})
	go h.serve(ready)
	<-ready
	return h
}

func (h *holder) serve(ready chan struct{}) {
	runtime.LockOSThread() // so the thread ends with the goroutine
	if h.thread = unix.Gettid(); h.thread == os.Getpid() {
		// The first thread never ends, so it is kept busy until another has been found.
		defer runtime.UnlockOSThread()
		go h.serve(ready)
		<-ready
		return
	}
	close(ready)
	for thread := range h.work {
		h.done <- unix.PtraceSeize(thread) == nil && unix.PtraceInterrupt(thread) == nil
	}
}

// hold reports whether the process had threads that were new to it. One that
// the kernel does not let us trace stays merely stopped.
func (h *holder) hold(pid int) (more bool) {
	threads, _ := os.ReadDir("/proc/" + strconv.Itoa(pid) + "/task") // it may have ended
	for _, entry := range threads {
		thread, _ := strconv.Atoi(entry.Name())
		if _, tried := h.held[thread]; !tried {
			h.work <- thread
			h.held[thread], more = <-h.done, true
		}
	}
	return more
}

func (h *holder) release() {
	close(h.work)
	settle(func() bool { return unix.Tgkill(os.Getpid(), h.thread, 0) != nil })
}

// settle gives the kernel up to a second to make something true.
func settle(holds func() bool) {
	for deadline := time.Now().Add(time.Second); !holds() && time.Now().Before(deadline); {
		time.Sleep(freezePoll)
	}
}
