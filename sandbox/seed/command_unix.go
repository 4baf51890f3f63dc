//go:build unix

package seed

import (
	"os/exec"
	"syscall"
)

// ownSession lets a cancel end git's helpers too, and keeps ssh from waiting
// for an answer on the terminal.
func ownSession(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
