package wire

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// StateDir returns the absolute form of dir, or this user's default if dir is empty.
func StateDir(dir string) (string, error) {
	if dir != "" {
		return filepath.Abs(dir)
	}
	if xdg := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(xdg) {
		return filepath.Join(xdg, "sandseam"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("no place for sandboxes: %w: name one with ?dir=", err)
	}
	return filepath.Abs(filepath.Join(home, ".local", "state", "sandseam"))
}

// KeeperOp is what a [KeeperRequest] asks for.
type KeeperOp uint8

// After the reply to one of the first three, the stream leads to the guest.
const (
	KeeperCreate KeeperOp = iota + 1
	// KeeperOpen starts a kept sandbox that has stopped.
	KeeperOpen
	// KeeperJoin starts nothing.
	KeeperJoin
	KeeperList
	KeeperDestroy
	KeeperPrune
	// KeeperPaused and KeeperResumed note, for listings, what a client has the guest do.
	KeeperPaused
	KeeperResumed
)

// A KeeperRequest is the one message that a keeper reads. The keeper is the
// guest program outside any sandbox: it keeps the records of its machine, makes
// and confines sandboxes there, and cleans up after each.
type KeeperRequest struct {
	Op KeeperOp
	// Dir is the state directory. Empty means the user's default.
	Dir string
	// Cgroup is the directory below which cgroups are made. Empty means the keeper's own.
	Cgroup string
	// Spec is whole for KeeperCreate. Otherwise it has the Name and, for
	// KeeperOpen, the secrets.
	Spec driver.Spec
	// ID tells a sandbox from earlier ones of the same name. The client chooses
	// it on KeeperCreate; later, empty matches any.
	ID string
	// Limit bounds KeeperPrune.
	Limit int
}

// A KeeperReply answers a request, after any number that hold only Progress.
type KeeperReply struct {
	Progress *driver.Progress
	Err      *Error
	ID       string
	Paused   bool
	List     []driver.Info
	Pruned   driver.PruneReport
}
