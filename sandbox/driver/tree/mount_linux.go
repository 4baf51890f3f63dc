package tree

import (
	"errors"
	"io/fs"
	"os"
	"runtime"
	"syscall"
	"unsafe"
)

// isMount reports whether the child of dir that info describes is a mount
// point. Device numbers cannot tell: a bind mount may share its parent's, and a
// btrfs subvolume has its own.
func isMount(dir *os.Root, info fs.FileInfo) (bool, error) {
	f, err := dir.OpenFile(".", os.O_RDONLY|nonblock, 0)
	if err != nil {
		return false, err
	}
	defer f.Close()
	if mount, known := statxMount(f.Fd(), info.Name()); known {
		return mount, nil
	}
	// Here a mounted file goes unseen, but the kernel will not move or delete one.
	return info.IsDir() && crossesMount(int(f.Fd()), info.Name()), nil
}

// statxMount knows the answer on Linux 5.8 and later.
func statxMount(dir uintptr, base string) (mount, known bool) {
	const noFollow, noAutomount, attrMountRoot = 0x100, 0x800, 0x2000
	var trap uintptr
	switch runtime.GOARCH {
	case "amd64":
		trap = 332
	case "arm64", "riscv64", "loong64":
		trap = 291
	default:
		return false, false
	}
	name, err := syscall.BytePtrFromString(base)
	if err != nil {
		return false, false
	}
	var st struct {
		_          uint64
		attributes uint64
		_          [5]uint64
		supported  uint64
		_          [24]uint64
	}
	_, _, errno := syscall.Syscall6(trap, dir, uintptr(unsafe.Pointer(name)), noFollow|noAutomount, 0, uintptr(unsafe.Pointer(&st)), 0)
	return st.attributes&attrMountRoot != 0, errno == 0 && st.supported&attrMountRoot != 0
}

// crossesMount asks for a rename that can never succeed. The kernel compares
// the two mounts before it objects to the dots.
func crossesMount(dir int, base string) bool {
	return errors.Is(syscall.Renameat(dir, ".", dir, base+"/."), syscall.EXDEV)
}
