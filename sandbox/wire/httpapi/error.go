package httpapi

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"slices"
	"strings"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire"
)

// The classes of error that only HTTP has.
var (
	// ErrUnauthorized means a missing or wrong token. It is also [fs.ErrPermission].
	ErrUnauthorized = driver.Errorf(fs.ErrPermission, "a valid token is required")
	// ErrTooLarge means a body past the daemon's limit. It is also [fs.ErrInvalid].
	ErrTooLarge = driver.Errorf(fs.ErrInvalid, "the body is too large")
	// ErrSlow means that the client stopped sending. It is also [driver.ErrUnavailable].
	ErrSlow = driver.Errorf(driver.ErrUnavailable, "the request came too slowly")
)

// CodeInternal is the code of an error with no class.
const CodeInternal = "internal"

// classes are in the order in which they decide the code and the status. None
// has 502, which is left to mean a proxy's failure.
var classes = []struct {
	err    error
	code   string
	status int
}{
	{driver.ErrLost, "lost", http.StatusInternalServerError},
	{ErrUnauthorized, "unauthorized", http.StatusUnauthorized},
	{ErrTooLarge, "too_large", http.StatusRequestEntityTooLarge},
	{ErrSlow, "too_slow", http.StatusRequestTimeout},
	{driver.ErrProgram, "program", http.StatusUnprocessableEntity},
	{driver.ErrImage, "image", http.StatusUnprocessableEntity},
	{driver.ErrNoCapacity, "no_capacity", http.StatusTooManyRequests},
	{driver.ErrTimeout, "timeout", http.StatusGatewayTimeout},
	{driver.ErrUnavailable, "unavailable", http.StatusServiceUnavailable},
	{driver.ErrNoProcess, "no_process", http.StatusNotFound},
	{driver.ErrFinished, "finished", http.StatusConflict},
	{driver.ErrFenced, "fenced", http.StatusConflict},
	{driver.ErrBadOffset, "bad_offset", http.StatusBadRequest},
	{fs.ErrPermission, "permission", http.StatusForbidden},
	{errors.ErrUnsupported, "unsupported", http.StatusNotImplemented},
	{fs.ErrInvalid, "invalid", http.StatusBadRequest},
	{fs.ErrNotExist, "not_found", http.StatusNotFound},
	{fs.ErrExist, "exists", http.StatusConflict},
	{fs.ErrClosed, "closed", http.StatusConflict},
	{context.DeadlineExceeded, "deadline_exceeded", http.StatusGatewayTimeout},
	{context.Canceled, "canceled", http.StatusInternalServerError},
}

// An Error is the body of every failure. It matches, with [errors.Is], the
// classes that the daemon's own error did.
type Error struct {
	Message string `json:"error"`
	// Code is the class that matters most, and Also has the others.
	Code string   `json:"code,omitempty"`
	Also []string `json:"also,omitempty"`
}

// NewError returns the body and the status that stand for err.
func NewError(err error) (*Error, int) {
	e, status := &Error{Message: err.Error(), Code: CodeInternal}, http.StatusInternalServerError
	for _, class := range classes {
		switch {
		case !errors.Is(err, class.err):
		case e.Code == CodeInternal:
			e.Code, status = class.code, class.status
		default:
			e.Also = append(e.Also, class.code)
		}
	}
	return e, status
}

// DeadEnd reports a path that leads through a file, or round a loop of links.
// These have no class, and of an errno only the text comes over the wire.
func DeadEnd(err error) bool {
	e, _ := NewError(err)
	return e.Code == CodeInternal &&
		(strings.HasSuffix(e.Message, ": not a directory") || strings.HasSuffix(e.Message, ": too many levels of symbolic links"))
}

// StatusCode returns the code to assume for a failure that came with none, from
// a proxy or another daemon. Whether a 502 or a 504 means that nothing ran
// depends on the request, so that is left to the caller.
func StatusCode(status int) string {
	switch status {
	case http.StatusBadRequest, http.StatusUnprocessableEntity:
		return "invalid"
	case http.StatusNotFound:
		return "not_found"
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusRequestTimeout, http.StatusRequestEntityTooLarge,
		http.StatusTooManyRequests, http.StatusNotImplemented, http.StatusServiceUnavailable:
		for _, class := range classes {
			if class.status == status {
				return class.code
			}
		}
	}
	return CodeInternal
}

// Error returns the message, bounded and with nothing that a terminal would act on.
func (e *Error) Error() string { return (&wire.Error{Text: e.Message}).Error() }

// Is reports whether the daemon's error matched target.
func (e *Error) Is(target error) bool {
	for _, class := range classes {
		if (e.Code == class.code || slices.Contains(e.Also, class.code)) && errors.Is(class.err, target) {
			return true
		}
	}
	return false
}
