package sandboxtest

import (
	"fmt"
	"os"
	"syscall"
	"unsafe"
)

// openTerminal makes a terminal on the host, and returns its device's name.
func openTerminal() (master *os.File, name string, err error) {
	if master, err = os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0); err != nil {
		return nil, "", err
	}
	var number uint32 // 0 unlocks the terminal, and then its number is read
	for _, request := range []uintptr{syscall.TIOCSPTLCK, syscall.TIOCGPTN} {
		if _, _, errno := syscall.Syscall(syscall.SYS_IOCTL, master.Fd(), request, uintptr(unsafe.Pointer(&number))); errno != 0 {
			master.Close()
			return nil, "", errno
		}
	}
	return master, fmt.Sprint("/dev/pts/", number), nil
}
