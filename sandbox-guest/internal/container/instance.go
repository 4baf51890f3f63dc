//go:build linux

package container

import (
	"cmp"
	"errors"
	"flag"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox-guest/internal/account"
	"github.com/sandseam/sandseam/sandbox-guest/internal/confine"
	"github.com/sandseam/sandseam/sandbox-guest/internal/fdpass"
	"github.com/sandseam/sandseam/sandbox/wire"
)

// Instance is "instance [-visit] ID", for a machine whose first process is not
// the guest. It starts a supervisor if there is none, and then does as [Connect].
//
// The supervisor runs the guest in process and mount namespaces of its own, and
// powers the machine off when it ends, however it ends. With -visit the machine
// is someone else's: the guest shares it, and only this program's file goes.
//
// "instance -leave [-kill] ID" waits for that supervisor to end.
// "instance -hold" stands in for the machine's init, and does nothing.
func Instance(args []string) (int, error) {
	flags := flag.NewFlagSet("instance", flag.ContinueOnError)
	visit := flags.Bool("visit", false, "leave the machine standing")
	hold := flags.Bool("hold", false, "be the first process")
	leave := flags.Bool("leave", false, "wait for the supervisor to end")
	kill := flags.Bool("kill", false, "with -leave, first kill the guest")
	supervisor := flags.Bool("supervise", false, "be the supervisor")
	if err := flags.Parse(args); err != nil {
		return 0, err
	}
	id := flags.Arg(0)
	switch {
	case *hold:
		signal.Ignore(unix.SIGCHLD) // the kernel then reaps orphans
		halt := make(chan os.Signal, 1)
		signal.Notify(halt, unix.SIGPWR, unix.SIGTERM)
		<-halt
		return 0, nil
	case *supervisor:
		return 0, supervise(id, *visit)
	case *leave:
		awaitSupervisor(id, *kill)
		return 0, nil
	}
	lock, err := fdpass.Listen(supervisorName(id))
	if err == nil {
		cmd := self(append([]string{"instance", "-supervise"}, args...)...)
		cmd.ExtraFiles, cmd.SysProcAttr.Setsid = []*os.File{lock}, true
		err = cmp.Or(cmd.Start(), lock.Close())
	}
	if err != nil && !errors.Is(err, unix.EADDRINUSE) {
		return 0, err
	}
	return Connect([]string{"-wait", "10s", id})
}

// leaveWait covers the ending of stubborn commands.
const leaveWait = 15 * time.Second

// awaitSupervisor is told to kill a guest that no client came to own, which has
// no commands and would go on waiting for one.
func awaitSupervisor(id string, kill bool) {
	supervisor, err := fdpass.Connect(supervisorName(id))
	if err != nil {
		return
	}
	if kill {
		if guest, err := fdpass.Connect(socketName(id)); err == nil {
			if peer, err := unix.GetsockoptUcred(fdpass.FD(guest), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil && peer.Pid > 1 {
				_ = unix.Kill(int(peer.Pid), unix.SIGKILL) // or else it has ended
			}
		}
	}
	// Nothing accepts this connection, so it ends with the supervisor.
	_ = supervisor.SetReadDeadline(time.Now().Add(leaveWait))
	_, _, _ = fdpass.Receive(supervisor)
}

// supervisorName is a socket that a supervisor holds for as long as it lives.
func supervisorName(id string) string { return socketName(id) + "/supervisor" }

func self(args ...string) *exec.Cmd {
	return &exec.Cmd{Path: confine.Self, Args: append([]string{os.Args[0]}, args...), Dir: "/", SysProcAttr: &syscall.SysProcAttr{}}
}

func supervise(id string, visit bool) error {
	const lockFD = 3
	unix.CloseOnExec(lockFD)
	guest := self("init", id)
	if visit {
		return errors.Join(guest.Run(), os.Remove(os.Args[0]))
	}
	guest.SysProcAttr.Cloneflags = unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWIPC
	err := guest.Run()
	// A VM's page cache ends with it. In a container this would flush the host's.
	if os.Getenv("container") == "" {
		unix.Sync()
	}
	return errors.Join(err, unix.Reboot(unix.LINUX_REBOOT_CMD_POWER_OFF))
}

// enclose builds the view of a guest that a supervisor started, if setup asks
// for that, and gives up what could undo it.
func enclose(setup *wire.Setup) error {
	if !setup.Enclose {
		return nil
	}
	if os.Getpid() != 1 {
		return errors.New("the guest has no namespaces of its own")
	}
	user, err := account.Lookup(setup.Info.User)
	if err != nil {
		return err
	}
	return confine.Instance(setup, user, filepath.Dir(os.Args[0]))
}
