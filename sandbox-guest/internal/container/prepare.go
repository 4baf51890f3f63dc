//go:build linux

package container

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox-guest/internal/account"
	"github.com/sandseam/sandseam/sandbox-guest/internal/proc"
	"github.com/sandseam/sandseam/sandbox-guest/internal/serve"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire"
)

// prepare makes the container ready for setup's user and workspace.
func prepare(setup *wire.Setup) (serve.Place, error) {
	place := serve.Place{Env: os.Environ(), TempDir: "/tmp"}
	user, err := account.Lookup(setup.Info.User)
	if err != nil {
		return place, err
	}
	place.Users = account.Book{Default: user, CanSwitch: os.Getuid() == 0}
	if user.Other && !place.Users.CanSwitch {
		return place, driver.Errorf(errors.ErrUnsupported, "cannot run as %s: the guest was not started as root", user.Name)
	}
	if unix.Access(place.TempDir, unix.W_OK) != nil {
		place.TempDir = "/dev/shm"
	}
	for _, name := range []string{"/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"} {
		if events, err := os.Open(name); err == nil {
			place.OOM = proc.NewOOM(events)
			break
		}
	}
	return place, makeWorkspace(setup.Info.Workspace, user)
}

func makeWorkspace(dir string, user *account.User) error {
	if _, err := os.Stat(dir); err == nil {
		return nil
	}
	err := os.MkdirAll(dir, 0o755)
	if err == nil {
		err = os.Chown(dir, user.UID, user.GID)
	}
	if err != nil {
		return fmt.Errorf("cannot make the workspace: %w", err)
	}
	return nil
}
