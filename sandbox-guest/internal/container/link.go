//go:build linux

package container

import (
	"cmp"
	"errors"
	"flag"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox-guest/internal/fdpass"
)

// What -link says on standard output, in one byte, before anything else.
const (
	linkTaken  = 'L' // the stream goes on over the socket
	linkUnseen = 'N' // there is no such path
	linkFailed = 'S' // it is there, and leads nowhere from here
)

// proofSize random bytes follow linkTaken, and come first on the socket, so that
// the client can tell this connection from one that a command has made.
const proofSize = 16

// A link is a socket on which a client waits, to spare the engine's relay of
// standard input and output.
type link struct {
	offered bool
	path    string
}

func linkFlag(flags *flag.FlagSet) *link {
	var l link
	flags.Func("link", "use this socket in place of standard input and output, if it works", func(path string) error {
		l = link{true, path}
		return nil
	})
	return &l
}

// take makes the socket this process's standard input and output, if it can.
func (l *link) take() (taken bool, err error) {
	if !l.offered {
		return false, nil
	}
	var conn *os.File
	if _, err = os.Lstat(l.path); err == nil {
		conn, err = fdpass.Connect(l.path)
	}
	if err != nil {
		answer := byte(linkFailed)
		if errors.Is(err, fs.ErrNotExist) {
			answer = linkUnseen
		}
		_, err = os.Stdout.Write([]byte{answer})
		return false, err
	}
	defer conn.Close()
	answer := [1 + proofSize]byte{linkTaken}
	if _, err = unix.Getrandom(answer[1:], 0); err == nil {
		_, err = conn.Write(answer[1:])
	}
	if err == nil {
		_, err = os.Stdout.Write(answer[:])
	}
	return true, cmp.Or(err, unix.Dup3(fdpass.FD(conn), 0, 0), unix.Dup3(fdpass.FD(conn), 1, 0))
}
