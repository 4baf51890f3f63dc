//go:build linux

package proc

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// Usage adds up what the guest and its commands use.
func (r *Runner) Usage(ctx context.Context) (stats driver.Stats, err error) {
	for _, who := range []int{unix.RUSAGE_SELF, unix.RUSAGE_CHILDREN} {
		var use unix.Rusage
		_ = unix.Getrusage(who, &use) // it cannot fail
		stats.CPU += time.Duration(use.Utime.Nano() + use.Stime.Nano())
	}
	var pages int64
	own, _ := os.ReadFile("/proc/self/statm")
	_, _ = fmt.Sscan(string(own), new(int64), &pages)
	stats.Memory = pages * int64(os.Getpagesize())
	for pid, t := range r.started().tasks() {
		stats.CPU, stats.Memory, stats.Processes = stats.CPU+t.cpu, stats.Memory+share(pid, t.resident), stats.Processes+t.threads
	}
	stats.Processes++
	stats.Room, err = r.Room(ctx)
	return stats, err
}

// share counts each page once among those that have it, where a process lets us see that.
func share(pid int, resident int64) int64 {
	text, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/smaps_rollup")
	_, rest, _ := bytes.Cut(text, []byte("\nPss:"))
	var kib int64
	if _, err := fmt.Sscan(string(rest), &kib); err != nil {
		return resident
	}
	return kib << 10
}

// Room describes the machine, and the file system under the workspace.
func (r *Runner) Room(context.Context) (driver.Room, error) {
	var machine unix.Sysinfo_t
	_ = unix.Sysinfo(&machine) // it cannot fail
	var disk unix.Statfs_t
	if err := unix.Statfs(r.cfg.Workspace, &disk); err != nil {
		return driver.Room{}, os.NewSyscallError("statfs", err)
	}
	return driver.Room{
		CPUs: runtime.NumCPU(), Memory: int64(machine.Totalram) * int64(machine.Unit),
		Disk: int64(disk.Blocks) * disk.Frsize, DiskUsed: int64(disk.Blocks-disk.Bfree) * disk.Frsize,
	}, nil
}
