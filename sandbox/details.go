package sandbox

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"strings"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// LstatDetails is [Sandbox.Lstat] with Details, where the sandbox has that capability.
func (s *Sandbox) LstatDetails(ctx context.Context, name string) (FileInfo, error) {
	return s.stat(ctx, "lstat", name, driver.StatRequest{Details: true, NoFollow: true})
}

// ReadDirDetails is [Sandbox.ReadDir] with Details, where the sandbox has that capability.
func (s *Sandbox) ReadDirDetails(ctx context.Context, name string) ([]FileInfo, error) {
	return s.readDir(ctx, name, true)
}

// WriteWithAttributes is [Sandbox.WriteFrom] that also replaces the file's
// extended attributes in one namespace, together with the content.
func (s *Sandbox) WriteWithAttributes(ctx context.Context, name string, r io.Reader, perm fs.FileMode, attrs Attributes) error {
	var err error
	if attrs.Namespace == "" || strings.ContainsAny(attrs.Namespace, ".\x00") {
		err = invalid("attributes need a namespace, with no dot in it")
	} else if !s.Capabilities().Details {
		err = driver.Errorf(errors.ErrUnsupported, "this sandbox has no extended attributes")
	}
	if err != nil {
		return &fs.PathError{Op: "write", Path: name, Err: err}
	}
	return s.write(ctx, name, driver.WriteRequest{Mode: perm, Attributes: attrs}, r)
}

// Describe returns the process's present state, with its whole Invocation.
func (p *Process) Describe(ctx context.Context) (ProcessInfo, error) {
	req := driver.Control{Process: p.info.ID, Op: driver.ControlDescribe}
	return p.sandbox.get(ctx, "describe process", func() (ProcessInfo, error) { return p.sandbox.conn.driver.Control(ctx, req) })
}
