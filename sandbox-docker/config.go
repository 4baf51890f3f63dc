package docker

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/spawn"
)

// What we leave on an engine has these names and labels.
const (
	prefix = "sandseam-"
	// helperPrefix cannot start a sandbox's container's name.
	helperPrefix = "sandseam.helper-"

	labelRole = "sandseam.role"
	// labelFormat is the version of these names, labels and mounts.
	labelFormat = "sandseam.format"
	labelRecord = "sandseam.record"
	// labelGuest is "CPU/build" of the guest that a container was made with.
	labelGuest = "sandseam.guest"
	format     = "1"

	roleSandbox = "sandbox"
	roleHelper  = "helper"
	roleGuest   = "guest"
	roleSecrets = "secrets"
	roleData    = "volume"
)

const (
	// rootUser runs the guest, so that a command can have any user.
	rootUser = "0:0"
	// cpuPeriod is the kernel's default, in microseconds.
	cpuPeriod = 100_000
)

func labelsFor(role string) map[string]string {
	return map[string]string{labelRole: role, labelFormat: format}
}

// ownVolume names a volume that goes with one sandbox.
func ownVolume(role, id string) string { return prefix + role + "." + id }

// baseConfig runs the guest, and nothing of the image's own.
func baseConfig(img *image, args ...string) *container.Config {
	return &container.Config{
		Image: img.id, Entrypoint: []string{guestProgram}, Cmd: args, User: rootUser, WorkingDir: "/",
		Healthcheck: &container.HealthConfig{Test: []string{"NONE"}},
		// The guest catches every other, and would hold up the engine's shutdown.
		StopSignal: "SIGKILL",
	}
}

func baseHostConfig(g *guest) *container.HostConfig {
	return &container.HostConfig{
		NetworkMode: "none", IpcMode: container.IPCModePrivate, Init: new(false),
		// The log would hold the whole stream, secrets included.
		LogConfig:   container.LogConfig{Type: "none"},
		SecurityOpt: []string{"no-new-privileges"}, CapDrop: []string{"MKNOD", "NET_RAW"},
		Binds: []string{g.volume + ":" + guestMount + ":ro,nocopy"},
	}
}

// configure returns all of a sandbox's container but its mounts.
func (p *provider) configure(r *spawn.Record, limits driver.Limits, g *guest, o *offer) (*container.Config, *container.HostConfig) {
	config := baseConfig(g.img, "init", "-verify", "-env="+strings.Join(g.img.variables, "="))
	// Only a temporary one is started just once, by a client that is attached.
	if !r.Keep {
		config.Cmd, config.OpenStdin, config.StdinOnce = append(config.Cmd, "-stdio", o.flag()), true, true
	}
	config.Cmd = append(config.Cmd, r.ID)
	config.Hostname, config.Labels = r.Name, labelsFor(roleSandbox)
	config.Labels[labelRecord], config.Labels[labelGuest] = r.Encode(), g.arch+"/"+g.FileName()

	host := baseHostConfig(g)
	host.AutoRemove, host.Runtime, host.ReadonlyRootfs = !r.Keep, p.opts.Runtime, p.opts.ReadOnlyRoot
	if p.opts.Setuid {
		host.SecurityOpt = nil
	}
	if r.Network == driver.NetworkOpen {
		host.NetworkMode = container.NetworkMode(cmp.Or(p.opts.Network, "bridge"))
	} else if !p.podman.Load() && !p.opts.ReadOnlyRoot && p.opts.Runtime == "" {
		// The runtime still makes a namespace with a loopback. This spares Docker's
		// own network code, which is slow and can deadlock in 20.10.
		config.NetworkDisabled = true
	}
	host.PidsLimit = new(int64(cmp.Or(limits.Processes, driver.DefaultProcesses)) + driver.GuestThreads)
	host.Memory, host.MemorySwap = limits.Memory, limits.Memory
	if limits.CPUs > 0 {
		host.CPUPeriod, host.CPUQuota = cpuPeriod, int64(math.Round(min(limits.CPUs, 1e6)*cpuPeriod))
	}
	if p.opts.ReadOnlyRoot {
		config.Volumes = map[string]struct{}{}
		for _, dir := range []string{r.Workspace, "/tmp"} {
			if !slices.ContainsFunc(r.Mounts, func(m driver.Mount) bool { return m.Kind != driver.MountMask && driver.Within(m.Target, dir) }) {
				config.Volumes[dir] = struct{}{}
			}
		}
	}
	return config, host
}

// checkGranted refuses a container from which the engine has dropped something,
// as both do with a limit that the kernel lacks, and Podman with a runtime.
func checkGranted(asked, got *container.HostConfig, limits driver.Limits) error {
	const remedy = "enable that controller for the engine (`docker info` lists what is missing), or ask for no such limit"
	switch {
	case limits.Memory > 0 && got.Memory != asked.Memory:
		return unsupported("the engine cannot limit memory: %s", remedy)
	case limits.Memory > 0 && got.MemorySwap != asked.MemorySwap:
		return unsupported("the engine cannot count swap in a memory limit: boot its kernel with swapaccount=1, or ask for no such limit")
	case limits.CPUs > 0 && got.CPUQuota != asked.CPUQuota:
		return unsupported("the engine cannot limit CPU time: %s", remedy)
	case limits.Processes > 0 && !capped(got):
		return unsupported("the engine cannot limit processes: %s", remedy)
	case asked.Runtime != "" && got.Runtime != asked.Runtime:
		return unsupported("the engine ignored the runtime %q: with Podman, start the service as `podman --runtime %[1]s system service` and leave the option out", asked.Runtime)
	}
	return nil
}

func capped(host *container.HostConfig) bool { return host.PidsLimit != nil && *host.PidsLimit > 0 }

func capabilities(host *container.HostConfig) driver.Capabilities {
	can := driver.Capabilities{
		Pause: true, Stats: true, WritableRoot: !host.ReadonlyRootfs,
		MountKinds: []driver.MountKind{driver.MountTmpfs, driver.MountVolume, driver.MountSecret, driver.MountMask},
	}
	if !capped(host) {
		can.Gaps = []driver.Gap{driver.GapProcessCap}
	}
	return can
}

// createContainer is not cut short by ctx: the engine would go on without us,
// and finish after the clean-up.
func (e *engine) createContainer(ctx context.Context, name string, img *image, config *container.Config, host *container.HostConfig) (string, error) {
	if err := ctx.Err(); err != nil {
		return "", err
	}
	ctx, cancel := spawn.Cleanup(ctx)
	defer cancel()
	made, err := e.api.ContainerCreate(ctx, client.ContainerCreateOptions{Name: name, Config: config, HostConfig: host, Platform: img.platform})
	switch {
	case err == nil:
		return made.ID, nil
	case strings.Contains(err.Error(), "is already in use"): // Podman's status for it is 500
		return "", errNameTaken
	case strings.Contains(strings.ToLower(err.Error()), "unknown runtime"), strings.Contains(err.Error(), "invalid runtime name"):
		return "", unsupported("the engine has no runtime %q: add it to the runtimes in its daemon.json", host.Runtime)
	}
	return "", e.explain("make the container", err)
}
