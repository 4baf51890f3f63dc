package lxd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/spawn"
)

// A plan is a Spec, and all that the server has to say about it.
type plan struct {
	spec   driver.Spec
	record *spawn.Record
	// base is what comes from profiles.
	base   settings
	source source
	incus  bool
	// local is whether the server's files are this machine's.
	local bool
	// arch is as Go names it.
	arch string
	// pool and member are where volumes go.
	pool, member string
	// held is whether the guest program stands in for the image's init.
	held bool
	// lent is the file that the server is to mount as the guest, in place of a push.
	lent string
	// mapped says how to let the server map a host user, when the instance needs that.
	mapped string
}

func (p *provider) plan(ctx context.Context, spec driver.Spec) (*plan, error) {
	r := spawn.NewRecord(spec)
	if r.Isolation != driver.IsolationContainer && r.Isolation != driver.IsolationVM {
		return nil, unsupported("LXD and Incus have the isolation container or vm: use the local or ssh backend for %q", r.Isolation)
	}
	if spec.TTL > 0 {
		r.Expires = r.Expires.Add(spawn.Settle) // until startClock, lest Prune take it half made
	}
	server, err := p.api.server(ctx)
	if err != nil {
		return nil, err
	}
	env := server.Environment
	if server.Auth != "trusted" || len(env.Architectures) == 0 {
		return nil, p.api.untrusted()
	}
	if p.opts.Target != "" && !env.Clustered {
		return nil, unsupported("the server at %s is not in a cluster: leave out the target", p.api.where)
	}
	plan := &plan{spec: spec, record: r, incus: env.Server == "incus", local: p.opts.Address == "" && !env.Clustered, arch: spawn.GoArch(env.Architectures[0])}
	if !strings.HasPrefix(p.opts.Target, "@") {
		plan.member = p.opts.Target
	}
	if own := "linux/" + plan.arch; r.Platform != "" && r.Platform != own {
		return nil, unsupported("the server is %s and cannot run %s: use another, or the docker backend", own, r.Platform)
	}
	if r.Isolation == driver.IsolationContainer && spec.Limits != (driver.Limits{}) {
		// A client that may not read the warnings has only the server's word.
		warnings, _ := p.api.warnings(ctx)
		if err := checkControllers(spec.Limits, warnings, plan.member); err != nil {
			return nil, err
		}
	}
	project, err := p.api.projectSettings(ctx)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, invalid("the server has no project %q: make it, or name another", p.opts.Project)
	} else if err != nil {
		return nil, err
	}
	// A network and a VM's agent need the image's init. A restricted project insists on it.
	restricted := isTrue(project.Config["restricted"]) && project.Config["restricted.containers.lowlevel"] != "allow"
	plan.held = r.Isolation == driver.IsolationContainer && r.Network == driver.NetworkNone && !restricted
	// A kept sandbox outlives a cache. An image's init needs the closed directory that a push makes.
	if plan.held && plan.local && !r.Keep && !p.noLoans.Load() {
		if guest, err := spawn.Guest(plan.arch); err == nil {
			plan.lent = lendable(guest)
		}
	}
	if plan.source, err = imageSource(r.Image, p.opts.Remotes, plan.incus); err != nil {
		return nil, err
	}
	if plan.base, plan.pool, err = p.inherit(ctx, r.Network == driver.NetworkOpen); err != nil {
		return nil, err
	}
	return plan, nil
}

// checkControllers refuses a limit that the server would take and then ignore.
func checkControllers(limits driver.Limits, warnings []warning, member string) error {
	asked := map[string]bool{"memory controller": limits.Memory > 0, "CPU controller": limits.CPUs > 0, "pids controller": limits.Processes > 0}
	for _, w := range warnings {
		controller := strings.TrimPrefix(w.Type, "Couldn't find the CGroup ")
		if asked[controller] && w.Status != "resolved" && (member == "" || w.Location == member) {
			return unsupported("the server's kernel has no cgroup %s, so that limit would not hold: enable it there, or leave the limit out", controller)
		}
	}
	return nil
}

func isTrue(value string) bool {
	return slices.Contains([]string{"true", "1", "yes", "on"}, strings.ToLower(value))
}

func imageSource(image string, remotes map[string]Remote, incus bool) (source, error) {
	s := source{Type: "image", Alias: image}
	if name, alias, ok := strings.Cut(image, ":"); ok {
		known := map[string]Remote{"images": {URL: "https://images.lxd.canonical.com"}, "ubuntu": {URL: "https://cloud-images.ubuntu.com/releases"}}
		if incus {
			known["images"] = Remote{URL: "https://images.linuxcontainers.org"}
		}
		maps.Copy(known, remotes)
		remote, ok := known[name]
		if !ok || alias == "" {
			return s, driver.Errorf(driver.ErrImage, "bad image %q: write ALIAS, FINGERPRINT or REMOTE:ALIAS, where the remotes are %s", image, strings.Join(slices.Sorted(maps.Keys(known)), ", "))
		}
		s.Alias, s.Mode, s.Server, s.Protocol, s.Certificate = alias, "pull", remote.URL, cmp.Or(remote.Protocol, "simplestreams"), remote.Certificate
	}
	const shortFingerprint = 12
	if len(s.Alias) >= shortFingerprint && strings.Trim(s.Alias, "0123456789abcdef") == "" {
		s.Alias, s.Fingerprint = "", s.Alias
	}
	return s, nil
}

// instance turns the plan into a request. With shift, it counts on the server
// to show a host mount's files under their own owners.
func (p *plan) instance(shift bool) (*newInstance, error) {
	r := p.record
	inst := &newInstance{
		Name: prefix + r.Name, Type: "container", Ephemeral: !r.Keep, Source: p.source,
		settings: settings{maps.Clone(p.base.Config), maps.Clone(p.base.Devices)},
		// None, so that no later change to one reaches the sandbox.
		Profiles: []string{},
	}
	c := inst.Config
	c[recordKey], c["boot.autostart"] = r.Encode(), "false"
	c[map[bool]string{false: "security.devlxd", true: "security.guestapi"}[p.incus]] = "false"
	if p.held {
		guest, err := spawn.Guest(p.arch)
		if err != nil {
			return nil, err
		}
		c["raw.lxc"] = "lxc.init.cmd = " + programOf(guest) + " instance -hold"
		if p.lent != "" {
			inst.Devices[guestDevice] = map[string]string{"type": "disk", "source": p.lent, "path": programOf(guest), "readonly": "true"}
		}
	}
	if r.Isolation == driver.IsolationVM {
		inst.Type = typeVM
	}
	return inst, cmp.Or(setLimits(c, p.spec.Limits, inst.Type == typeVM), p.addDisks(inst, shift))
}

func setLimits(c config, limits driver.Limits, vm bool) error {
	if limits.Memory > 0 {
		c["limits.memory"] = strconv.FormatInt(limits.Memory, 10)
	}
	if vm {
		if limits.Processes > 0 || limits.CPUs != math.Trunc(limits.CPUs) {
			return unsupported("a VM has whole CPUs and no limit on processes: ask for those, or use the isolation \"container\"")
		}
		if limits.CPUs > 0 {
			c["limits.cpu"] = fmt.Sprintf("%.0f", limits.CPUs)
		}
		// The server refuses a VM that has a container's limits.
		maps.DeleteFunc(c, func(key, _ string) bool {
			return hasAnyPrefix(key, "limits.processes", "limits.cpu.allowance", "limits.cpu.priority", "limits.memory.swap", "limits.memory.enforce", "limits.kernel.", "limits.hugepages.")
		})
		return nil
	}
	if limits.Memory > 0 {
		c["limits.memory.enforce"], c["limits.memory.swap"] = "hard", "false"
	}
	if limits.CPUs > 0 {
		c["limits.cpu.allowance"] = fmt.Sprintf("%.0fms/100ms", math.Floor(limits.CPUs*100+1e-9))
	}
	if limits.Processes > 0 || c["limits.processes"] == "" {
		c["limits.processes"] = strconv.Itoa(cmp.Or(limits.Processes, driver.DefaultProcesses) + driver.GuestThreads)
	}
	return nil
}

func hasAnyPrefix(s string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(s, prefix) })
}
