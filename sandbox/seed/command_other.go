//go:build !unix

package seed

import "os/exec"

func ownSession(*exec.Cmd) {}
