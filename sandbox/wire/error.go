package wire

import (
	"context"
	"errors"
	"io/fs"
	"strconv"
	"strings"
	"unicode"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// classes are the errors that survive the wire. Their order is part of the protocol.
var classes = []error{
	fs.ErrNotExist, fs.ErrExist, fs.ErrPermission, fs.ErrInvalid, fs.ErrClosed,
	context.Canceled, context.DeadlineExceeded, errors.ErrUnsupported,
	driver.ErrTimeout, driver.ErrUnavailable, driver.ErrLost, driver.ErrImage, driver.ErrNoCapacity,
	driver.ErrProgram, driver.ErrNoProcess, driver.ErrFinished, driver.ErrBadOffset, driver.ErrFenced,
}

const maxErrorText = 8 << 10

// An Error is an error as it travels: its text, and a bit for each class.
type Error struct {
	Text    string
	Classes uint64
}

// NewError returns err's travelling form, or nil.
func NewError(err error) *Error {
	if err == nil {
		return nil
	}
	e := &Error{Text: err.Error()}
	for i, class := range classes {
		if errors.Is(err, class) {
			e.Classes |= 1 << i
		}
	}
	return e
}

// Err returns e as an error, which is nil if e is.
func (e *Error) Err() error {
	if e == nil {
		return nil
	}
	return e
}

// Error returns the text, bounded and with nothing that a terminal would act on.
func (e *Error) Error() string {
	var b strings.Builder
	for _, r := range e.Text[:min(len(e.Text), maxErrorText)] {
		if unicode.IsControl(r) {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

// Is reports whether the original error matched target.
func (e *Error) Is(target error) bool {
	for i, class := range classes {
		if e.Classes&(1<<i) != 0 && errors.Is(class, target) {
			return true
		}
	}
	return false
}
