//go:build linux

// Command sandbox-guest is the program that lives in every sandbox and does its
// process and file work. Backends embed and start it through package spawn; it
// is not for running by hand.
package main

import (
	"cmp"
	"fmt"
	"os"
	"runtime"

	"github.com/sandseam/sandseam/sandbox-guest/internal/confine"
	"github.com/sandseam/sandseam/sandbox-guest/internal/container"
	"github.com/sandseam/sandseam/sandbox-guest/internal/keeper"
	"github.com/sandseam/sandseam/sandbox/wire"
)

func init() {
	// A keeper confines one of its threads and then lets it end, which the
	// first thread cannot.
	if len(os.Args) > 1 && (os.Args[1] == "keeper" || os.Args[1] == keeper.DetachedMode) {
		runtime.LockOSThread()
	}
}

func main() {
	status, err := run(append(os.Args[1:], "")[0], os.Args[min(2, len(os.Args)):])
	if err != nil {
		fmt.Fprintln(os.Stderr, "sandseam guest:", err)
		status = cmp.Or(status, 1)
	}
	os.Exit(status)
}

func run(mode string, args []string) (int, error) {
	switch mode {
	case "keeper":
		return 0, keeper.Main()
	case keeper.DetachedMode:
		return 0, keeper.Detached()
	case confine.Mode:
		end, err := confine.Main()
		return int(end), err
	case "init":
		end, err := container.Init(args)
		return int(end), err
	case "connect":
		return container.Connect(args)
	case "instance":
		return container.Instance(args)
	case "pod":
		end, err := container.Pod(args)
		return int(end), err
	case "seed":
		return 0, container.Seed(args)
	case "version":
		_, err := fmt.Println(wire.Version)
		return 0, err
	}
	return 2, fmt.Errorf("unknown mode %q: this program is started by sandseam, not by hand", mode)
}
