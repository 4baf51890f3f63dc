package docker

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/client"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/spawn"
)

// A complaint is the start of what a program wrote to its standard error.
type complaint []byte

func (c *complaint) Write(p []byte) (int, error) {
	*c = append(*c, p[:min(len(p), 1024-len(*c))]...)
	return len(p), nil
}

// A relay is a process's standard input and output, as the engine passes them on.
type relay struct {
	hijacked client.HijackedResponse
	header   [8]byte
	left     int64 // of the present frame of standard output
	said     complaint
	execID   string
}

func (r *relay) Write(p []byte) (int, error) { return r.hijacked.Conn.Write(p) }
func (r *relay) Close() error                { return r.hijacked.Conn.Close() }

// Read does without stdcopy, which would cost a goroutine and a copy.
func (r *relay) Read(p []byte) (int, error) {
	for r.left == 0 {
		if _, err := io.ReadFull(r.hijacked.Reader, r.header[:]); err != nil {
			return 0, err
		}
		size := int64(binary.BigEndian.Uint32(r.header[4:]))
		if stdcopy.StdType(r.header[0]) == stdcopy.Stdout {
			r.left = size
		} else if _, err := io.CopyN(&r.said, r.hijacked.Reader, size); err != nil {
			return 0, err
		}
	}
	n, err := r.hijacked.Reader.Read(p[:min(int64(len(p)), r.left)])
	r.left -= int64(n)
	return n, err
}

// attach is for a container that has not started yet.
func (e *engine) attach(ctx context.Context, id string) (*relay, error) {
	res, err := e.api.ContainerAttach(ctx, id, client.ContainerAttachOptions{Stream: true, Stdin: true, Stdout: true, Stderr: true})
	return &relay{hijacked: res.HijackedResponse}, e.explain("start the container", err)
}

func (e *engine) exec(ctx context.Context, id string, args []string) (*relay, error) {
	made, err := e.api.ExecCreate(ctx, id, client.ExecCreateOptions{
		Cmd: args, User: rootUser, WorkingDir: "/", AttachStdin: true, AttachStdout: true, AttachStderr: true,
	})
	var res client.ExecAttachResult
	if err == nil {
		res, err = e.api.ExecAttach(ctx, made.ID, client.ExecAttachOptions{})
	}
	return &relay{hijacked: res.HijackedResponse, execID: made.ID}, e.explainAs(driver.ErrUnavailable, "enter the container", err)
}

// What a guest that is given -link says first: see its package container.
const (
	linkTaken  = 'L'
	linkUnseen = 'N'
	linkFailed = 'S'
	proofSize  = 16
)

// A stream leads to a guest.
type stream struct {
	io.ReadWriteCloser
	answer byte
}

// awaitGuest returns the offered socket if the guest took it, or else r. It
// closes r unless it returns it.
func (e *engine) awaitGuest(ctx context.Context, r *relay, o *offer) (stream, error) {
	stop := context.AfterFunc(ctx, func() { r.Close() })
	var answer [1]byte
	_, err := io.ReadFull(r, answer[:])
	if err == nil && answer[0] != linkTaken && answer[0] != linkUnseen && answer[0] != linkFailed {
		// Docker reports a failed exec as the process's output.
		r.said, err = answer[:], io.EOF
		_, _ = io.CopyN(&r.said, r, r.left)
	}
	var proof [proofSize]byte
	if err == nil && answer[0] == linkTaken {
		_, err = io.ReadFull(r, proof[:])
	}
	if !stop() {
		return stream{}, ctx.Err()
	}
	if err == nil && answer[0] != linkTaken {
		return stream{r, answer[0]}, nil
	}
	r.Close()
	if err == nil {
		conn, err := o.accept(proof)
		return stream{conn, linkTaken}, err
	}
	if r.execID != "" {
		if ended, err := e.api.ExecInspect(ctx, r.execID, client.ExecInspectOptions{}); err == nil && ended.ExitCode == spawn.NoGuest {
			return stream{}, driver.Errorf(fs.ErrNotExist, "the sandbox's guest has ended")
		}
	}
	if len(r.said) > 0 {
		err = errors.New(oneLine(string(r.said)))
	}
	return stream{}, driver.Errorf(driver.ErrUnavailable, "the guest did not start: %s", err.Error())
}
