//go:build linux

// Package confine walls a sandbox in on the keeper's own machine. [Start] runs
// in the keeper and [Main] in the guest that it starts.
package confine

import (
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox-guest/internal/account"
	"github.com/sandseam/sandseam/sandbox-guest/internal/fdpass"
	"github.com/sandseam/sandseam/sandbox-guest/internal/proc"
	"github.com/sandseam/sandseam/sandbox-guest/internal/serve"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire"
)

// Mode is the guest's argument that leads to [Main].
const Mode = "confined"

// The descriptors that a confined guest starts with, beside its first client's
// on 0 and 1. A plan names any others.
const (
	// lifelineFD leads to the keeper. The guest ends when it closes.
	lifelineFD = 3 + iota
	listenerFD
)

// A Plan says how to confine one sandbox. Its host paths may be relative to
// the keeper's working directory.
type Plan struct {
	// Setup holds the level, the network and the mounts. The Source of a volume
	// is still its name.
	Setup wire.Setup
	// Data holds the sandbox's own directories: see [DataDirs].
	Data string
	// Volumes holds a directory for each volume.
	Volumes string
	// Image is an unpacked root file system, or empty for the host's.
	Image string
	// Hide is what must stay out of sight even if it is in a system directory.
	Hide []string
	// UserName, UID and GID are the sandbox's user as it sees itself, in a namespace.
	UserName string
	UID, GID int
	// AsNobody makes the sandbox's user the host's [Nobody], and not the keeper's root.
	AsNobody bool
	// MaxProcesses is RLIMIT_NPROC, or 0 to leave it.
	MaxProcesses uint64

	// Start fills in the descriptors: 0 means none. Trees has one for each mount.
	Trees             []int
	Tether, OOMEvents int
}

// DataDirs are the directories of Plan.Data: the workspace, the home and the temporary one.
var DataDirs = [...]string{"workspace", "home", "tmp"}

// Nobody is the host's user and group for a sandbox that root made. Root's own
// number would still own the host's files, and is exempt from RLIMIT_NPROC.
const Nobody = 65534

func (p *Plan) level() driver.Isolation { return p.Setup.Info.Capabilities.Isolation }
func (p *Plan) online() bool            { return p.Setup.Info.Capabilities.Network == driver.NetworkOpen }

// Main confines this process by the keeper's plan, and serves the sandbox.
func Main() (serve.End, error) {
	lifeline := fdpass.Pollable(lifelineFD, "lifeline")
	var plan Plan
	if err := wire.ReadMessage(lifeline, &plan); err != nil {
		return 0, nil // the keeper wanted only this process's namespace, or is gone
	}
	guest := serve.New(nil)
	err := plan.enter(guest, lifeline)
	failure := wire.NewError(err)
	if err = errors.Join(err, wire.WriteMessage(lifeline, &failure)); err != nil {
		return 0, err
	}
	go guest.ServeSocket(fdpass.Pollable(listenerFD, "listener"))
	return guest.Wait(), nil
}

func (p *Plan) enter(guest *serve.Guest, lifeline *os.File) (err error) {
	if err := MarkCloseOnExec(); err != nil {
		return err
	}
	place := serve.Place{TempDir: "/tmp", OOM: proc.NewOOM(optional(p.OOMEvents))}
	if p.level() == driver.IsolationNamespace {
		if err := p.buildRoot(); err != nil {
			return err
		}
	} else {
		place.TempDir = p.Data + "/tmp"
		place.Env = []string{"TMPDIR=" + place.TempDir}
	}
	terminals := watchKeeper(lifeline, func() { guest.Stop(serve.Stopped, "it was destroyed or stopped") })
	if p.level() == driver.IsolationLandlock {
		// Git gives up on a system configuration that it may not read.
		place.Env, place.OpenPTY = append(place.Env, "GIT_CONFIG_NOSYSTEM=1"), terminals
	}
	if p.level() != driver.IsolationNone {
		if err := p.restrict(); err != nil {
			return err
		}
	}
	if err := serve.Harden(); err != nil {
		return err
	}
	if place.Users.Default, err = account.Lookup(""); err != nil {
		return err
	}
	if err := errors.Join(os.Chdir("/"), guest.Configure(&p.Setup, place)); err != nil {
		return err
	}
	return guest.ServeStdio(optional(p.Tether))
}

func optional(fd int) *os.File {
	if fd == 0 {
		return nil
	}
	return os.NewFile(uintptr(fd), "inherited")
}

// MarkCloseOnExec keeps what this process inherited from the programs that it starts.
func MarkCloseOnExec() error {
	return os.NewSyscallError("close_range", unix.CloseRange(3, ^uint(0)>>32, unix.CLOSE_RANGE_CLOEXEC))
}

// restrict gives up, in every thread, what setting up needed.
func (p *Plan) restrict() error {
	if p.MaxProcesses > 0 {
		var limit unix.Rlimit
		if err := unix.Getrlimit(unix.RLIMIT_NPROC, &limit); err != nil {
			return os.NewSyscallError("getrlimit", err)
		}
		most := min(p.MaxProcesses, limit.Max)
		if err := unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Cur: most, Max: most}); err != nil {
			return os.NewSyscallError("setrlimit", err)
		}
	}
	if err := dropCapabilities(); err != nil {
		return err
	}
	return installFilter(buildFilter(p.level() == driver.IsolationLandlock, p.online()))
}

// becomeUser keeps the capabilities, as neither number is the namespace's root
// or the change is towards it.
func (p *Plan) becomeUser() error {
	if !p.AsNobody {
		return nil
	}
	return os.NewSyscallError("setresuid", errors.Join(syscall.Setresgid(p.GID, p.GID, p.GID), syscall.Setresuid(p.UID, p.UID, p.UID)))
}
