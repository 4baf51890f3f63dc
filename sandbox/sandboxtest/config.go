// Package sandboxtest is the conformance suite: it checks that a backend keeps
// the contract of package sandbox.
//
//	func TestConformance(t *testing.T) {
//		dir := t.TempDir()
//		sandboxtest.Run(t, sandboxtest.Config{
//			NewProvider: func(t *testing.T) *sandbox.Provider { return connect(t, dir) },
//		})
//	}
//
// The suite varies only by what a sandbox declares in its Capabilities and by
// the hooks in [Config]. A case that cannot run is skipped, and says what it
// lacks. The image needs bash, coreutils, grep, sed, setsid, procps and git.
package sandboxtest

import (
	"testing"
	"time"

	"github.com/sandseam/sandseam/sandbox"
)

// Config describes the backend under test. Only NewProvider is required.
type Config struct {
	// NewProvider returns a new provider onto the same server and state at each
	// call, as another program would have. The suite closes it.
	NewProvider func(t *testing.T) *sandbox.Provider
	// Spec is what every sandbox starts from: its image, isolation or user.
	Spec sandbox.Spec

	// SameMachine says that the sandboxes' host is the machine that runs the
	// test, and that the test may reach it as the backend does. The suite then
	// puts its canary files, processes and listeners there.
	SameMachine bool
	// HostDir returns a new, empty directory that has the same path for the
	// test and for the backend's machine, and that the sandbox's user may write
	// when it is mounted. With SameMachine it defaults to a temporary one.
	HostDir func(t *testing.T) string
	// RemoveVolume deletes a volume that the suite made. It is not needed if
	// volumes go with the backend's test state.
	RemoveVolume func(t *testing.T, name string)

	// Cut severs the live connections of sb, which p made, as a network fault
	// would, and lets new ones through. Other cases run meanwhile, each with
	// providers of its own: see Serial.
	Cut func(t *testing.T, p *sandbox.Provider, sb *sandbox.Sandbox)
	// Reboot ends every process of sb, the guest too, as a power cut would. It
	// returns once they are gone.
	Reboot func(t *testing.T, sb *sandbox.Sandbox)
	// Serial says that Cut or Reboot disturbs other sandboxes too, so that the
	// cases that use them must run alone, and last.
	Serial bool
	// Owner lets the suite kill a program that owns a sandbox.
	Owner *Owner

	// Enforced names the requests that the backend must grant here. Otherwise a
	// refusal with [errors.ErrUnsupported] also keeps the contract.
	Enforced []Request
	// NoPull says that the provider fetches no image from outside the test, so
	// that the suite may ask for one that is not there.
	NoPull bool
	// Images are for the cases about unusual images.
	Images Images

	// Thorough runs the costliest cases at full size: 2 GB of output, and as
	// many processes as the default cap allows.
	Thorough bool
	// Patience bounds each wait for something that must happen. It only matters
	// when the backend is broken or slow. The default is one minute.
	Patience time.Duration
}

// Owner says how another process reaches the backend. The suite runs the test
// binary again, which must have the URL's scheme registered, with only the
// calling test selected. There [Run] makes a sandbox and waits to be killed, so
// a test that starts servers first should call [ServeOwner] before it does.
type Owner struct {
	// URL is for [sandbox.OpenProvider].
	URL string
	// Env holds NAME=value pairs, added to the test's own environment.
	Env []string
	// Grace is how long the backend keeps a sandbox whose owner has gone.
	Grace time.Duration
}

// A Request is something that a Spec asks for, and that a backend may refuse.
type Request string

// The requests for [Config.Enforced].
const (
	RequestMemory    Request = "memory"
	RequestCPUs      Request = "cpus"
	RequestProcesses Request = "processes"
	RequestNoNetwork Request = "no network"
	RequestNetwork   Request = "open network"
	RequestUser      Request = "user"
	RequestWorkspace Request = "workspace"
)

// Images names values for Spec.Image. Each is optional.
type Images struct {
	// BusyBox has BusyBox's sh and tools, and no bash.
	BusyBox string
	// NoShell has no sh and no bash. NoShellArgs is a command that it can run
	// and that exits with 0.
	NoShell     string
	NoShellArgs []string
	// Path sets a PATH that starts with /opt/t/bin, and has a shell.
	Path string
	// User sets USER 1000, and has a shell and git.
	User string
}
