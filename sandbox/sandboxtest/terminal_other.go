//go:build !linux

package sandboxtest

import (
	"errors"
	"os"
)

func openTerminal() (master *os.File, name string, err error) {
	return nil, "", errors.ErrUnsupported
}
