//go:build linux

// Package container runs the guest where something else has done the confining:
// in a container or a VM.
package container

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox-guest/internal/fdpass"
	"github.com/sandseam/sandseam/sandbox-guest/internal/serve"
	"github.com/sandseam/sandseam/sandbox/wire"
)

// NoGuest is the exit status of Connect when there is no guest to join.
const NoGuest = 5

// socketName is abstract, so that no command can replace it and a read-only
// root can have it.
func socketName(id string) string { return "@sandseam/" + id }

// Init is "init [-stdio [-link PATH]] [-verify] [-once] [-env NAME=NAME...] ID": the
// guest of the sandbox with that ID, which waits for a client's Setup.
func Init(args []string) (serve.End, error) {
	flags := flag.NewFlagSet("init", flag.ContinueOnError)
	stdio := flags.Bool("stdio", false, "serve the first client on standard input and output")
	link := linkFlag(flags)
	verify := flags.Bool("verify", false, "refuse a Setup whose mounts an engine has not made as they were asked for")
	once := flags.Bool("once", false, "delete this program at the end")
	flags.Func("env", "drop all but these variables, as an engine adds some of its host's", keepEnv)
	if err := flags.Parse(args); err != nil {
		return 0, err
	}
	if *once {
		defer os.Remove(os.Args[0])
	}
	if err := serve.Harden(); err != nil {
		return 0, err
	}
	guest := serve.New(func(setup *wire.Setup) (serve.Place, error) {
		if *verify {
			if err := verifyMounts(setup.Info.Mounts); err != nil {
				return serve.Place{}, err
			}
		}
		return prepare(setup)
	})
	ln, err := fdpass.Listen(socketName(flags.Arg(0)))
	if err != nil {
		return 0, err
	}
	go guest.ServeSocket(ln)
	if *stdio {
		if _, err := link.take(); err != nil {
			return 0, err
		}
		if err := guest.ServeStdio(nil); err != nil {
			return 0, err
		}
	}
	return guest.Wait(), nil
}

func keepEnv(names string) error {
	keep := strings.Split(names, "=")
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); !slices.Contains(keep, name) {
			os.Unsetenv(name)
		}
	}
	return nil
}

// Connect is "connect [-start] [-wait DURATION] [-link PATH] ID": it hands
// standard input and output to that sandbox's guest. Newer hosts run it in the
// containers of older ones, so its flags stay as they are.
func Connect(args []string) (int, error) {
	flags := flag.NewFlagSet("connect", flag.ContinueOnError)
	start := flags.Bool("start", false, "start the guest if it is not running")
	wait := flags.Duration("wait", 0, "wait this long for a guest that is starting")
	link := linkFlag(flags)
	if err := flags.Parse(args); err != nil {
		return 0, err
	}
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return 0, os.NewSyscallError("prctl", err)
	}
	id := flags.Arg(0)
	conn, err := fdpass.Connect(socketName(id))
	if errors.Is(err, unix.ECONNREFUSED) && *start {
		// Of two that start at once, one fails to listen and both join the other.
		if err := startGuest(id); err != nil {
			return 0, err
		}
		*wait = max(*wait, 10*time.Second)
	}
	deadline := time.Now().Add(*wait)
	for errors.Is(err, unix.ECONNREFUSED) && time.Now().Before(deadline) {
		time.Sleep(500 * time.Microsecond)
		conn, err = fdpass.Connect(socketName(id))
	}
	if err != nil {
		return NoGuest, fmt.Errorf("the sandbox's guest is not running: %w", err)
	}
	// Once the guest has died, a command could be listening in its place.
	peer, err := unix.GetsockoptUcred(fdpass.FD(conn), unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil || int(peer.Uid) != os.Getuid() {
		return NoGuest, errors.New("the sandbox's socket belongs to another user")
	}
	switch direct, err := link.take(); {
	case err != nil:
		return 0, err
	case direct:
		return 0, fdpass.Hand(conn)
	}
	return 0, fdpass.Join(conn)
}

func startGuest(id string) error {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer null.Close()
	_, err = syscall.ForkExec("/proc/self/exe", []string{os.Args[0], "init", id}, &syscall.ProcAttr{
		Dir: "/", Env: os.Environ(), Files: []uintptr{null.Fd(), null.Fd(), null.Fd()}, Sys: &syscall.SysProcAttr{Setsid: true},
	})
	return os.NewSyscallError("exec", err)
}
