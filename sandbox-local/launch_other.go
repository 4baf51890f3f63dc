//go:build !linux

package local

import (
	"errors"
	"runtime"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire"
)

func newLauncher(string) (wire.Dialer, error) {
	return nil, driver.Errorf(errors.ErrUnsupported, "local sandboxes need Linux, and this is %s: use the docker, ssh or lxd backend", runtime.GOOS)
}
