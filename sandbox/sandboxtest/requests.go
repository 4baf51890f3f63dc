package sandboxtest

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
)

// granted makes a sandbox with a request that may be refused, in which case the
// rest of the case is skipped.
func (c *check) granted(request Request, edit func(*sandbox.Spec)) *check {
	c.Helper()
	own, err := c.create(edit)
	if errors.Is(err, errors.ErrUnsupported) && !slices.Contains(c.cfg.Enforced, request) {
		c.Skipf("needs a backend that grants the request for %s; this one rightly refused: %v", request, err)
	}
	c.ok(err)
	return own
}

// capped starts processes until that fails, and gives up a little past limit.
func (c *check) capped(limit int) {
	c.Helper()
	most := limit + driver.GuestThreads
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	// bash complains at once when it cannot fork, and then tries again for long.
	res, err := c.sb.Run(ctx, sandbox.Cmd{
		Script: fmt.Sprintf("for ((i = 0; i < %d; i++)); do %s & printf x; done", most+20, forever),
		Stderr: writerFunc(func(p []byte) (int, error) {
			cancel()
			return len(p), nil
		}),
	})
	if !errors.Is(err, context.Canceled) {
		c.ok(err)
	}
	started := len(res.Stdout)
	c.that(started <= most, "%d processes ran under a limit of %d", started, limit)
	c.that(started >= limit/2, "only %d processes could run under a limit of %d", started, limit)
	c.eventually("commands work again", func() bool {
		res, err := c.try(sandbox.Cmd{Script: "/bin/true && /bin/true"})
		return err == nil && res.ExitCode == 0
	})
}

// hog makes the command's own process hold 300 MB.
const hog = "exec dd if=/dev/zero of=/dev/null bs=300M count=1 iflag=fullblock"

// platforms has them by what uname -m prints.
var platforms = map[string]string{"x86_64": "linux/amd64", "aarch64": "linux/arm64", "no Linux": "plan9/mips"}

var requestCases = []testCase{
	{"14-enforced/memory", quick, func(c *check) {
		c.needCommands()
		c = c.granted(RequestMemory, func(s *sandbox.Spec) { s.Limits.Memory = 96 << 20 })
		bystander := c.start(c.ctx, sandbox.Cmd{Script: "echo $$ >bystander; exec " + forever})
		pids := c.pids("bystander")
		res := c.script(hog)
		same(c, "the exit past the memory limit", res.Exit, sandbox.Exit{ExitCode: 137, Signal: sandbox.SIGKILL, OutOfMemory: true, Duration: res.Duration})
		for _, script := range []string{"exit 137", "kill -KILL $$"} {
			c.that(!c.script(script).OutOfMemory, "%q was reported as out of memory", script)
		}
		res = c.script("(" + hog + "); true")
		same(c, "the exit of a shell whose child passed the limit", res.Exit, sandbox.Exit{Duration: res.Duration})
		c.alive("other commands", pids)
		c.sh("kill -KILL " + pids[0])
		c.that(!c.exits(bystander, 137).OutOfMemory, "a command was blamed for another's lack of memory")
	}},
	{"14-enforced/files-larger-than-memory", quick, func(c *check) {
		c.needCommands()
		c.granted(RequestMemory, func(s *sandbox.Spec) { s.Limits.Memory = 96 << 20 }).roundTrip()
	}},
	{"14-enforced/cpus", sleepy, func(c *check) {
		c.needCommands()
		c = c.granted(RequestCPUs, func(s *sandbox.Spec) { s.Limits.CPUs = 0.1 })
		// A loaded machine only lowers the share.
		share, err := strconv.ParseFloat(c.sh(`LC_ALL=C TIMEFORMAT=%P; { time timeout 2 sh -c 'while :; do :; done'; } 2>&1; true`), 64)
		c.ok(err)
		c.that(share < 20, "a busy loop had %v%% of a core under a limit of 10%%", share)
	}},
	{"14-enforced/processes", quick, func(c *check) {
		c.needCommands()
		c.granted(RequestProcesses, func(s *sandbox.Spec) { s.Limits.Processes = 40 }).capped(40)
	}},
	{"14-enforced/no-network", quick, func(c *check) {
		c = c.granted(RequestNoNetwork, func(s *sandbox.Spec) { s.Network = sandbox.NetworkNone })
		same(c, "the network", c.caps.Network, sandbox.NetworkNone)
		c.noNetwork()
	}},
	{"14-enforced/open-network", quick, func(c *check) {
		c = c.granted(RequestNetwork, func(s *sandbox.Spec) { s.Network = sandbox.NetworkOpen })
		same(c, "the network", c.caps.Network, sandbox.NetworkOpen)
		c.eventually("the sandbox has a network", func() bool { return c.cfg.SameMachine && c.reachesLoopback() || c.hasRoutes() })
	}},
	{"14-enforced/user", quick, func(c *check) {
		c = c.granted(RequestUser, func(s *sandbox.Spec) { s.User = "1234:5678" })
		c.write("dir/f", "x")
		info := c.lstat("dir/f")
		same(c, "a new file's owner", []uint32{info.UID, info.GID}, []uint32{1234, 5678})
		c.prints(`id -u; id -G; touch dir/g "$HOME/f"`, "1234\n5678")
	}},
	{"14-enforced/unknown-user", quick, func(c *check) {
		c.needCommands()
		_, err := c.create(func(s *sandbox.Spec) { s.User = "no-such-user" })
		c.fails("an unknown user", err)
	}},
	{"14-enforced/workspace", quick, func(c *check) {
		dir := "/" + unique() + "/test bed"
		c = c.granted(RequestWorkspace, func(s *sandbox.Spec) { s.Workspace = dir })
		same(c, "the workspace", c.sb.Workspace(), dir)
		c.write("f", "x")
		c.holds(dir+"/f", "x")
		c.prints("pwd; cat f", dir+"\nx")
	}},
	{"14-enforced/own-platform", quick, func(c *check) {
		machine := c.sh("uname -m")
		c.need(platforms[machine] != "", "an amd64 or arm64 machine")
		c.fresh(func(s *sandbox.Spec) { s.Platform = platforms[machine] }).prints("uname -m", machine)
	}},
	{"14-enforced/other-platforms", quick, func(c *check) {
		native := c.sh("uname -m")
		c.need(c.cfg.NoPull || !c.caps.WritableRoot, "Config.NoPull, or a registry might be asked for another platform's image")
		for machine, platform := range platforms {
			if machine == native {
				continue
			}
			if own, err := c.create(func(s *sandbox.Spec) { s.Platform = platform }); err == nil {
				own.prints("uname -m", machine)
			}
		}
	}},
	{"14-enforced/isolation", quick, func(c *check) {
		// Not a VM, which would take long to boot where it is granted.
		for _, level := range []sandbox.Isolation{sandbox.IsolationNamespace, sandbox.IsolationLandlock, sandbox.IsolationContainer, c.caps.Isolation} {
			own, err := c.create(func(s *sandbox.Spec) { s.Isolation = level })
			if err == nil {
				same(c, "the isolation", own.caps.Isolation, level)
			} else if level == c.caps.Isolation || !errors.Is(err, errors.ErrUnsupported) {
				c.Errorf("asking for isolation %q: %v", level, err)
			}
		}
	}},

	{"capabilities/absent-ones-are-refused", quick, func(c *check) {
		refused := func(have bool, name string, call func() error) {
			c.Helper()
			if !have {
				c.fails("without Capabilities."+name, call(), errors.ErrUnsupported)
			}
		}
		start := func(cmd sandbox.Cmd) func() error {
			return func() error { return errOf(c.sb.Start(c.ctx, cmd)) }
		}
		refused(c.caps.Detach, "Detach", start(sandbox.Cmd{Script: "true", Detach: true}))
		refused(c.caps.Terminals || !c.caps.Commands, "Terminals", start(sandbox.Cmd{Script: "true", TTY: true}))
		refused(c.caps.Users || !c.caps.Commands, "Users", start(sandbox.Cmd{Script: "true", User: "12345"}))
		refused(c.caps.Users, "Users", func() error { return c.as("12345").tryWrite("f", "") })
		refused(c.caps.Ports, "Ports", func() error { return errOf(c.sb.Listen(c.ctx, 0)) })
		refused(c.caps.Search, "Search", func() error { return errOf(c.sb.Glob(c.ctx, "*", sandbox.GlobOptions{})) })
		refused(c.caps.Search, "Search", func() error { return errOf(c.sb.Grep(c.ctx, "x", sandbox.GrepOptions{})) })
		refused(c.caps.Search, "Search", func() error { return errOf(c.sb.Watch(c.ctx, ".", sandbox.WatchOptions{})) })
		refused(c.caps.Stats, "Stats", func() error { return errOf(c.sb.Stats(c.ctx)) })
		refused(c.caps.Pause, "Pause", func() error { return c.fresh(nil).sb.Pause(c.ctx) })
	}},
	{"capabilities/users", quick, func(c *check) {
		c.need(c.caps.Users, "Capabilities.Users")
		c.ok(c.sb.Chmod(c.ctx, c.dir, 0o777))
		c.ok(c.sb.WriteFile(c.ctx, c.at("private"), []byte("x"), 0o600))
		other := c.as("12345:23456")
		other.write("theirs/f", "x")
		c.ok(other.writeTree("theirs/tree", 0, file("f", 0o644, "")))
		for _, name := range []string{"theirs", "theirs/f", "theirs/tree/f"} {
			info := c.lstat(name)
			same(c, "the owner of "+name, []uint32{info.UID, info.GID}, []uint32{12345, 23456})
		}
		c.fails("reading another's file", other.readErr("private"), fs.ErrPermission)
		c.fails("changing its mode", other.sb.Chmod(c.ctx, c.at("private"), 0o666), fs.ErrPermission)
		c.fails("an unknown user", c.as("no-such-user").readErr("theirs/f"))
		c.holds("private", "x")
		c.as("root").write("theirs/f", "by root")
		same(c, "the owner of a file that root replaced", c.lstat("theirs/f").UID, 12345)
		if c.caps.Commands {
			other.prints("id -u; id -G; cat private 2>/dev/null || echo denied >/dev/stdout", "12345\n23456\ndenied")
			sameBytes(c, "Cmd.User", other.output(sandbox.Cmd{Script: "id -u", User: "root"}), "0\n")
		}
	}},
	{"capabilities/writable-root", quick, func(c *check) {
		c.need(c.caps.WritableRoot, "Capabilities.WritableRoot")
		name, own := "/etc/"+unique(), c.fresh(nil)
		if c.caps.Users {
			own = own.as("root")
		}
		own.write(name, "x")
		own.prints("cat "+name, "x")
		c.that(!c.exists(name), "a change to one sandbox's root shows in another")
	}},
	{"capabilities/pause", sleepy, func(c *check) {
		c.need(c.caps.Pause, "Capabilities.Pause")
		c = c.fresh(nil)
		c.write("f", "x")
		if c.caps.Commands {
			c.sh("(while :; do date +%s%3N >>ticks; sleep 0.05; done) & until [ -s ticks ]; do sleep 0.01; done")
		}
		c.ok(c.sb.Resume(c.ctx))
		c.ok(c.sb.Pause(c.ctx))
		c.ok(c.sb.Pause(c.ctx))
		info, _ := c.listed(c.p, c.sb.Name())
		same(c, "the state", info.State, sandbox.StatePaused)
		c.fails("a call while paused", c.background("a call", func() error { return c.readErr("f") })(), sandbox.ErrUnavailable)
		time.Sleep(time.Second)
		c.ok(c.sb.Resume(c.ctx))
		c.holds("f", "x")
		// A VM's clock stands still with it.
		if c.caps.Commands && c.caps.Isolation != sandbox.IsolationVM {
			c.eventually("the ticks show the pause", func() bool {
				return c.succeeds(`while read -r t; do ((last && t - last >= 900)) && exit; last=$t; done <ticks; false`)
			})
		}
		c.ok(c.sb.Pause(c.ctx))
		c.ok(c.sb.Close())
		c.destroyed(c.sb.Name())
	}},
	{"capabilities/stats", quick, func(c *check) {
		c.need(c.caps.Stats, "Capabilities.Stats")
		c = c.fresh(nil)
		before, err := c.sb.Stats(c.ctx)
		c.ok(err)
		c.sh("for i in $(seq 30); do " + forever + " & done; for ((i = 0; i < 50000; i++)); do :; done")
		c.eventually("the stats show the work", func() bool {
			after, err := c.sb.Stats(c.ctx)
			c.ok(err)
			return after.CPU > before.CPU && after.Memory > 0 && after.Processes >= 30 && after.Processes < 100
		})
		room := before.Room
		c.that(room.CPUs > 0 && room.Memory > before.Memory && room.Disk > 0 && room.Disk >= room.DiskUsed, "the room is %+v", room)
	}},
}

func errOf[T any](_ T, err error) error { return err }
