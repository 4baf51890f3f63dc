//go:build linux

package proc

import (
	"cmp"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox-guest/internal/fdpass"
	"github.com/sandseam/sandseam/sandbox/driver"
)

// OpenPTY returns the two ends of a new terminal.
func OpenPTY() (master, slave int, err error) {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	if master, err = unix.Open("/dev/ptmx", flags, 0); err != nil {
		return -1, -1, fmt.Errorf("cannot make a terminal: /dev/ptmx: %s", err.Error())
	}
	if err = unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0); err == nil {
		var number uint32
		if number, err = unix.IoctlGetUint32(master, unix.TIOCGPTN); err == nil {
			slave, err = unix.Open(fmt.Sprintf("/dev/pts/%d", number), flags, 0)
		}
	}
	if err != nil {
		unix.Close(master)
		return -1, -1, fmt.Errorf("cannot make a terminal: %s", err.Error())
	}
	return master, slave, nil
}

func (c *child) openTerminal(open func() (int, int, error), size driver.TTYSize) ([]uintptr, error) {
	master, slave, err := open()
	if err != nil {
		return nil, err
	}
	c.held, c.outputs = []int{slave}, []*pump{newPump(master)}
	// Input has a descriptor of its own, since it closes before the output does.
	input, err := unix.FcntlInt(uintptr(master), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	c.input = fdpass.Pollable(input, "terminal")
	if mode, err := unix.IoctlGetTermios(slave, unix.TCGETS); err == nil {
		mode.Iflag |= unix.IUTF8
		_ = unix.IoctlSetTermios(slave, unix.TCSETS, mode) // only backspace depends on it
	}
	return []uintptr{uintptr(slave), uintptr(slave), uintptr(slave)}, resize(c.input, size)
}

// control runs fn on f's descriptor, which cannot be closed meanwhile.
func control(f *os.File, fn func(fd int) error) error {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	var inner error
	err = raw.Control(func(fd uintptr) { inner = fn(int(fd)) })
	return cmp.Or(err, inner)
}

func resize(master *os.File, size driver.TTYSize) error {
	return control(master, func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: cmp.Or(size.Rows, 24), Col: cmp.Or(size.Cols, 80)})
	})
}

// sendEOF types the end-of-file key if the terminal is reading lines; a program
// that reads keys would take it for one. The first press ends an unfinished line.
func sendEOF(master *os.File) {
	var mode *unix.Termios
	err := control(master, func(fd int) (err error) {
		mode, err = unix.IoctlGetTermios(fd, unix.TCGETS)
		return err
	})
	if err == nil && mode.Lflag&unix.ICANON != 0 {
		_, _ = master.Write([]byte{mode.Cc[unix.VEOF], mode.Cc[unix.VEOF]})
	}
}
