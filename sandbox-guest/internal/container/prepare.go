//go:build linux

package container

import (
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox-guest/internal/account"
	"github.com/sandseam/sandseam/sandbox-guest/internal/proc"
	"github.com/sandseam/sandseam/sandbox-guest/internal/serve"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire"
)

// prepare makes the container ready for setup's user and workspace.
func prepare(setup *wire.Setup) (serve.Place, error) {
	if err := enclose(setup); err != nil {
		return serve.Place{}, err
	}
	place := serve.Place{Env: os.Environ(), TempDir: "/tmp"}
	user, err := account.Lookup(setup.Info.User)
	if err != nil {
		return place, err
	}
	place.Users = account.Book{Default: user, CanSwitch: os.Getuid() == 0}
	if user.Other && !place.Users.CanSwitch {
		return place, driver.Errorf(errors.ErrUnsupported, "cannot run as %s: the guest was not started as root", user.Name)
	}
	if isOurs(&setup.Info) {
		makeTempDir(place.TempDir, setup.Info.Mounts)
		nameLoopback()
	}
	if unix.Access(place.TempDir, unix.W_OK) != nil {
		place.TempDir = "/dev/shm"
	}
	place.OOM = findOOM()
	return place, settle(&setup.Info, user, place.TempDir)
}

var findOOM = sync.OnceValue(func() *proc.OOM {
	for _, name := range []string{"/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"} {
		if events, err := os.Open(name); err == nil {
			return proc.NewOOM(events)
		}
	}
	return nil
})
