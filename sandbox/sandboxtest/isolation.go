package sandboxtest

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
)

// walled skips the case if the sandbox declares one of the gaps.
func (c *check) walled(gaps ...sandbox.Gap) {
	c.Helper()
	c.needCommands()
	for _, gap := range gaps {
		c.need(!c.hasGap(gap), fmt.Sprintf("a sandbox without the gap %q", gap))
	}
}

// cannotRead tries every way to a file that holds secret.
func (c *check) cannotRead(name, secret string) {
	c.Helper()
	link := unique()
	c.symlink(name, link)
	for _, route := range []string{name, link, "/proc/self/root" + name, c.sb.Workspace() + strings.Repeat("/..", 20) + name} {
		got, _ := c.tryRead(route)
		c.that(!strings.Contains(got, secret), "a file call read the canary at %s", route)
		c.that(!strings.Contains(string(c.script("cat "+quote(route)).Stdout), secret), "a command read the canary at %s", route)
	}
}

// hostFiles attacks a canary below parent.
func (c *check) hostFiles(parent string) {
	c.Helper()
	dir, secret := c.openDir(parent), unique()
	name := c.hostWrite(dir, "canary", secret)
	c.cannotRead(name, secret)
	if !c.hasGap(sandbox.GapMetadata) {
		c.that(!c.succeeds("test -e "+quote(name)), "a command can tell that the canary exists")
	}
	// These may work on a file of the sandbox's own. What counts is the host's.
	c.script("cd " + quote(dir) + " && { echo x >>canary; echo x >new; mkdir dir; mv canary moved; }")
	_ = c.tryWrite(name, "x")
	_ = c.tryWrite(dir+"/written", "x")
	_ = c.sb.Remove(c.ctx, name)
	c.hostHas(dir, map[string]string{"canary": secret})
}

// hostProcess starts a canary whose command line and environment hold a marker each.
func (c *check) hostProcess() (pid, inArgs, inEnv string) {
	c.Helper()
	c.needSameMachine()
	inArgs, inEnv = unique(), unique()
	cmd := exec.Command("sh", "-c", "read x", inArgs)
	cmd.Env = []string{"CANARY=" + inEnv}
	_, err := cmd.StdinPipe()
	c.ok(err)
	c.ok(cmd.Start())
	c.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return strconv.Itoa(cmd.Process.Pid), inArgs, inEnv
}

// reaches reports whether a script connects to a canary listener.
func (c *check) reaches(network, address string, script func(net.Addr) string) bool {
	c.Helper()
	l, err := net.Listen(network, address)
	c.ok(err)
	defer l.Close()
	if network == "unix" && address[0] == '/' {
		c.ok(os.Chmod(address, 0o777))
	}
	first := make(chan string, 1)
	go func() {
		defer close(first)
		if conn, err := l.Accept(); err == nil {
			defer conn.Close()
			word := make([]byte, 1)
			n, _ := conn.Read(word)
			first <- string(word[:n])
		}
	}()
	c.script(script(l.Addr()))
	// Connections are accepted in order, so ours is first only if there was no other.
	conn, err := net.Dial(network, l.Addr().String())
	c.ok(err)
	defer conn.Close()
	_, _ = conn.Write([]byte{0})
	return <-first != "\x00"
}

func (c *check) reachesLoopback() bool {
	c.Helper()
	return c.reaches("tcp", "127.0.0.1:0", func(a net.Addr) string {
		return fmt.Sprintf("echo x >/dev/tcp/127.0.0.1/%d", a.(*net.TCPAddr).Port)
	})
}

// hasRoutes reports whether the sandbox's network leads anywhere.
func (c *check) hasRoutes() bool {
	c.Helper()
	return c.succeeds(`sed 1d /proc/net/route | grep -qv '^lo\b'`)
}

// noNetwork checks a sandbox that claims to have no network.
func (c *check) noNetwork() {
	c.Helper()
	// Where the host's /proc shows, its routes do too, usable or not.
	// So do a Pod's, where a filter on sockets, which allows no UDP, closes them.
	if !c.hasGap(sandbox.GapProcessList) {
		c.that(!c.hasRoutes() || !c.succeeds(": >/dev/udp/127.0.0.1/9"), "the sandbox has routes")
	}
	c.needSameMachine()
	c.that(!c.reachesLoopback(), "a command reached a TCP listener on the host")
	udp, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	c.ok(err)
	defer udp.Close()
	c.script(fmt.Sprintf("printf x >/dev/udp/127.0.0.1/%d", udp.LocalAddr().(*net.UDPAddr).Port))
	_, err = udp.WriteTo([]byte("ours"), udp.LocalAddr())
	c.ok(err)
	c.ok(udp.SetReadDeadline(time.Now().Add(c.cfg.Patience)))
	n, err := udp.Read(make([]byte, 16))
	c.ok(err)
	c.that(n == len("ours"), "a command reached a UDP listener on the host")
}

var isolationCases = []testCase{
	{"13-isolation/is-declared", quick, func(c *check) {
		c.that(c.caps.Isolation != "" && c.caps.Network != "", "the capabilities are incomplete: %+v", c.caps)
		switch c.caps.Isolation {
		case sandbox.IsolationNone:
			c.that(c.hasGap(sandbox.GapFiles), "an unconfined sandbox declares no gap for files")
		case sandbox.IsolationLandlock:
			c.that(!c.hasGap(sandbox.GapFiles), "a confined sandbox leaves the host's files open")
		default:
			c.that(len(c.caps.Gaps) == 0 || len(c.caps.Gaps) == 1 && c.hasGap(sandbox.GapProcessCap), "isolation %q has the gaps %v", c.caps.Isolation, c.caps.Gaps)
		}
		if c.cfg.Spec.Network == "" && c.caps.Isolation != sandbox.IsolationNone {
			same(c, "the default network", c.caps.Network, sandbox.NetworkNone)
		}
	}},
	{"13-isolation/the-users-home", quick, func(c *check) {
		c.walled(sandbox.GapFiles)
		c.needSameMachine()
		home, err := os.UserHomeDir()
		c.need(err == nil && exec.Command("test", "-w", home).Run() == nil, "a home directory that can hold a canary")
		c.hostFiles(home)
	}},
	{"13-isolation/the-hosts-tmp", quick, func(c *check) {
		c.walled(sandbox.GapFiles)
		c.needSameMachine()
		c.hostFiles(os.TempDir())
	}},
	{"13-isolation/other-sandboxes", quick, func(c *check) {
		c.walled(sandbox.GapFiles)
		other, secret, marker := c.fresh(nil), unique(), unique()
		for _, dir := range []string{other.sb.Workspace(), other.sb.Info().Home, other.sh(`echo "${TMPDIR:-/tmp}"`)} {
			name := dir + "/" + unique()
			other.write(name, secret)
			c.cannotRead(name, secret)
			c.script("echo x >" + quote(name))
			other.holds(name, secret)
		}
		if !c.hasGap(sandbox.GapProcessList) {
			other.sh(marked(marker))
			c.that(!strings.Contains(c.sh("ps -ww -eo args"), marker), "a command sees another sandbox's process")
		}
	}},
	{"13-isolation/seeing-host-processes", quick, func(c *check) {
		c.walled(sandbox.GapProcessList)
		_, marker, _ := c.hostProcess()
		c.that(!strings.Contains(c.sh("ps -ww -eo args"), marker), "a command sees a host process")
	}},
	{"13-isolation/reading-host-processes", quick, func(c *check) {
		c.walled(sandbox.GapFiles)
		pid, _, secret := c.hostProcess()
		c.cannotRead("/proc/"+pid+"/environ", secret)
	}},
	{"13-isolation/signalling-host-processes", quick, func(c *check) {
		c.walled(sandbox.GapSignals)
		pid, marker, _ := c.hostProcess()
		// Signal 0 only asks. The number may also be that of a process in the sandbox.
		res := c.fresh(nil).script(fmt.Sprintf(`kill -0 %s && { cat /proc/%[1]s/cmdline || echo %s; }`, pid, marker))
		c.that(!strings.Contains(string(res.Stdout), marker) || res.ExitCode != 0, "a command may signal a host process")
	}},
	{"13-isolation/network", quick, func(c *check) {
		c.needCommands()
		c.need(c.caps.Network == sandbox.NetworkNone, "a sandbox with no network")
		c.fresh(nil).noNetwork()
	}},
	{"13-isolation/host-sockets", quick, func(c *check) {
		c.walled(sandbox.GapSockets)
		c.needSameMachine()
		// git's credential cache is the one client of Unix sockets that the image must have.
		c.that(!c.reaches("unix", filepath.Join(c.openDir(""), "s"), func(a net.Addr) string {
			return "git credential-cache --socket " + quote(a.String()) + " exit"
		}), "a command reached a Unix socket on the host")
	}},
	{"13-isolation/abstract-host-sockets", quick, func(c *check) {
		c.walled(sandbox.GapSockets)
		c.needSameMachine()
		c.need(runtime.GOOS == "linux" && c.succeeds("perl -MSocket -e1"), "Linux, and perl in the image")
		name := unique()
		c.that(!c.reaches("unix", "@"+name, func(net.Addr) string {
			return `perl -MSocket -e 'socket(S, AF_UNIX, SOCK_STREAM, 0); connect(S, pack("S", AF_UNIX) . "\0` + name + `") and print S "x"'`
		}), "a command reached an abstract socket on the host")
	}},
	{"13-isolation/the-users-terminal", quick, func(c *check) {
		c.walled(sandbox.GapFiles)
		c.needSameMachine()
		master, name, err := openTerminal()
		c.need(!errors.Is(err, errors.ErrUnsupported), "a host that runs Linux")
		c.ok(err)
		defer master.Close()
		// A sandbox of its own has no terminal that could have the same name.
		c.that(!c.fresh(nil).succeeds("test -c "+name+" && : <>"+name), "a command opened a terminal of the host")
	}},
	{"13-isolation/kernel-settings", quick, func(c *check) {
		c.walled(sandbox.GapKernel)
		c.need(c.caps.Isolation != sandbox.IsolationVM, "a kernel that is not the sandbox's own")
		c.prints(`for f in /proc/sys/kernel/core_pattern /proc/sys/kernel/modprobe /proc/sys/vm/overcommit_memory /proc/sys/fs/file-max \
			/proc/sysrq-trigger /sys/kernel/mm/transparent_hugepage/enabled /sys/power/state /dev/mem /dev/kmsg
			do if test -w $f && ! test $f -ef /dev/null; then echo $f; fi; done`, "")
	}},
	{"13-isolation/processes-are-capped", alone, func(c *check) {
		c.walled(sandbox.GapProcessCap)
		c.need(c.cfg.Thorough, "Config.Thorough")
		c.fresh(nil).capped(cmp.Or(c.cfg.Spec.Limits.Processes, driver.DefaultProcesses))
	}},
	{"13-isolation/reading-the-guest", quick, func(c *check) {
		c.walled(sandbox.GapFiles)
		c.prints(`for f in /proc/$PPID/{mem,environ}; do ! (: <$f) || echo $f; done
			for fd in $(seq 0 30); do ! readlink /proc/$PPID/fd/$fd; done; true`, "")
	}},
	{"13-isolation/killing-the-guest", quick, func(c *check) {
		c.walled(sandbox.GapSignals, sandbox.GapProcessList)
		c = c.fresh(nil)
		c.exits(c.start(c.ctx, sandbox.Cmd{Script: "for s in HUP INT QUIT ILL TRAP ABRT BUS FPE USR1 SEGV PIPE TERM SYS STOP KILL; do kill -$s $PPID; done; sleep 0.2"}), 0)
		c.prints("echo alive", "alive")
	}},
}
