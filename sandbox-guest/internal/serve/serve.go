//go:build linux

// Package serve is the guest inside a sandbox: it serves clients over the wire,
// and decides when the sandbox's life is over.
package serve

import (
	"cmp"
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/sandseam/sandseam/sandbox-guest/internal/account"
	"github.com/sandseam/sandseam/sandbox-guest/internal/files"
	"github.com/sandseam/sandseam/sandbox-guest/internal/proc"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire"
)

// An End is why a guest stopped, and its exit status.
type End int

const (
	// Stopped means that its owner left, that it was idle, or that it was told to.
	Stopped End = 0
	// Expired means that its TTL has passed.
	Expired End = 3
	// Abandoned means that the client that started it never came.
	Abandoned End = 4
)

// An ending is an End, and what the clients are told of it.
type ending struct {
	End
	reason string
}

// abandonAfter is how long a new guest waits for its client.
const abandonAfter = time.Minute

// A Place is what a guest needs to know of where it runs.
type Place struct {
	Users account.Book
	// Env is the image's environment.
	Env     []string
	TempDir string
	OOM     *proc.OOM
	// OpenPTY defaults to opening a terminal directly.
	OpenPTY func() (master, slave int, err error)
}

// A Guest serves one sandbox.
type Guest struct {
	// prepare makes the place ready for the first client's Setup.
	prepare func(*wire.Setup) (Place, error)
	server  wire.Server
	ended   chan ending

	mu      sync.Mutex
	setup   *wire.Setup
	runner  *proc.Runner
	driver  driver.Guest
	claimed bool // the client that it waits for has come
	terms   *terms

	idleMu      sync.Mutex
	busy        int
	idle        *time.Timer
	idleTimeout time.Duration
}

// New returns a guest that has no Setup yet. Prepare may be nil if
// [Guest.Configure] is called before any client comes.
func New(prepare func(*wire.Setup) (Place, error)) *Guest {
	g := &Guest{prepare: prepare, ended: make(chan ending, 1)}
	g.server.Admit, g.server.Settle = g.admit, g.settle
	time.AfterFunc(abandonAfter, g.abandon)
	return g
}

// Configure makes the guest ready for commands.
func (g *Guest) Configure(setup *wire.Setup, place Place) error {
	info := &setup.Info
	if place.OpenPTY == nil {
		place.OpenPTY = proc.OpenPTY
	}
	if dir, err := os.Stat(info.Workspace); err != nil || !dir.IsDir() {
		return driver.Errorf(fs.ErrInvalid, "the workspace %s is not a directory: check what is mounted there", info.Workspace)
	}
	user := place.Users.Default
	user.Home = cmp.Or(info.Home, user.Home)
	spare := spareThreads
	if place.Users.CanSwitch {
		spare += userThreads
	}
	runner, err := proc.New(proc.Config{
		Workspace: info.Workspace, Users: place.Users, ImageEnv: place.Env, SpecEnv: setup.Env,
		TempDir: place.TempDir, OOM: place.OOM, OpenPTY: place.OpenPTY, Busy: g.addBusy, Ready: reserveThreads(spare),
	})
	if err != nil {
		return err
	}
	info.State, info.User, info.Home, info.Mounts = driver.StateRunning, user.Name, user.Home, slices.Clone(info.Mounts)
	for i := range info.Mounts {
		info.Mounts[i].Data = nil
	}
	can := &info.Capabilities
	can.Commands, can.Detach, can.Terminals, can.Search, can.Users = true, true, true, true, place.Users.CanSwitch
	can.Details = true
	// Without a network namespace, no network means no sockets at all.
	can.Ports = can.Isolation != driver.IsolationLandlock || can.Network == driver.NetworkOpen
	var ports driver.Ports = driver.Unsupported{}
	if can.Ports {
		ports = loopback{}
	}
	g.setup, g.runner, g.driver = setup, runner, struct {
		*proc.Runner
		*files.Files
		driver.Ports
	}{runner, files.New(info.Workspace, place.TempDir, place.Users), ports}

	if setup.TTL > 0 {
		time.AfterFunc(setup.TTL, func() { g.Stop(Expired, "its TTL has passed") })
	}
	g.setIdle(setup.IdleTimeout)
	return g.guardMounts(info.Mounts)
}

func (g *Guest) admit(hello wire.Hello) (wire.Service, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.setup == nil {
		if hello.Setup == nil {
			return wire.Service{}, driver.Errorf(driver.ErrUnavailable, "the sandbox is still being created")
		}
		place, err := g.prepare(hello.Setup)
		if err == nil {
			err = g.Configure(hello.Setup, place)
		}
		if err != nil {
			return wire.Service{}, err
		}
	}
	g.addBusy(0)
	service := wire.Service{Guest: g.driver, Info: g.setup.Info, Busy: g.addBusy}
	switch {
	case hello.Owner && g.terms != nil && g.terms.unowned != nil:
		service.Done = g.own()
	case g.setup.Info.Keep:
		g.claimed = true
	case hello.Owner && !g.claimed:
		g.claimed, service.Done = true, func() { g.Stop(Stopped, "the program that created it has gone") }
	}
	return service, nil
}

// addBusy counts calls and detached processes. The idle clock runs while there are none.
func (g *Guest) addBusy(delta int) {
	g.idleMu.Lock()
	defer g.idleMu.Unlock()
	if g.busy += delta; g.idle == nil {
		return
	}
	if g.busy == 0 {
		g.idle.Reset(g.idleTimeout)
	} else {
		g.idle.Stop()
	}
}

func (g *Guest) abandon() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.claimed {
		g.Stop(Abandoned, "its creation was given up")
	}
}

// Stop makes Wait return.
func (g *Guest) Stop(end End, reason string) {
	select {
	case g.ended <- ending{end, reason}:
	default:
	}
}

// Wait returns once the sandbox's life is over and its commands are ended.
func (g *Guest) Wait() End {
	why := <-g.ended
	g.server.CloseWith(why.reason)
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.runner != nil && os.Getpid() != 1 { // the kernel does it for PID 1
		g.runner.Close()
	}
	return why.End
}
