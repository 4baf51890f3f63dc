package driver

import (
	"errors"
	"fmt"
)

// The classes of error that a caller can act on, beside those of io/fs and
// context, and [errors.ErrUnsupported]. All of them survive the wire.
var (
	// ErrTimeout means that a command ran past its Timeout and was ended.
	ErrTimeout = errors.New("command timed out")
	// ErrUnavailable means that nothing ran; trying again is safe.
	ErrUnavailable = errors.New("sandbox unavailable")
	// ErrLost means that contact was lost and the call may have taken effect.
	ErrLost = errors.New("sandbox lost")
	// ErrImage means that the image is missing or unusable.
	ErrImage = errors.New("bad image")
	// ErrNoCapacity means that a disk, a quota or a limit is used up.
	ErrNoCapacity = errors.New("no capacity")
	// ErrProgram means that a command's program could not be started. It comes
	// with fs.ErrNotExist or fs.ErrPermission where that is the cause.
	ErrProgram = errors.New("cannot run the program")
	// ErrNoProcess means that no process has that ID or name.
	ErrNoProcess = errors.New("no such process")
	// ErrFinished means that the process has already ended.
	ErrFinished = errors.New("process finished")
	// ErrBadOffset means that an offset lies outside a process's log.
	ErrBadOffset = errors.New("bad offset")
	// ErrFenced means that another caller took over a process's input.
	ErrFenced = errors.New("input taken over")
)

// Errorf formats an error that also matches class, without class's own text.
func Errorf(class error, format string, args ...any) error {
	return &classed{err: fmt.Errorf(format, args...), class: class}
}

type classed struct{ err, class error }

func (e *classed) Error() string   { return e.err.Error() }
func (e *classed) Unwrap() []error { return []error{e.err, e.class} }
