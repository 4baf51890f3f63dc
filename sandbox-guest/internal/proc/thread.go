//go:build linux

package proc

import "runtime"

// onForkThread runs each fork.
var onForkThread = func(fork func()) { fork() }

// Restrict makes every command a child of one thread, on which it first calls
// restrict. What that does to the thread then binds commands, and not the guest.
// Call it once, before [New].
func Restrict(restrict func() error) (err error) {
	work, done := make(chan func()), make(chan struct{})
	go func() {
		runtime.LockOSThread() // for good, and the runtime clones no thread from a locked one
		for fn := range work {
			fn()
			done <- struct{}{}
		}
	}()
	onForkThread = func(fn func()) {
		work <- fn
		<-done
	}
	onForkThread(func() { err = restrict() })
	return err
}
