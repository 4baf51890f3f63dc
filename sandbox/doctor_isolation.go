package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// unlessElsewhere turns a pass into a skip when the sandbox runs on another
// machine, where a target on this one is out of reach with no wall at all.
func (d *doctor) unlessElsewhere(ctx context.Context, pass Check) (Check, error) {
	const bootID = "/proc/sys/kernel/random/boot_id"
	theirs, err := d.ask(ctx, `cat "$1"`, bootID)
	ours, _ := os.ReadFile(bootID) // only Linux has it
	if len(ours) == 0 || theirs != "" && theirs != strings.TrimSpace(string(ours)) {
		return skipped("the sandbox runs on another machine or kernel: run the doctor there"), err
	}
	return pass, err
}

func (d *doctor) environment(ctx context.Context) (Check, error) {
	env, err := d.ask(ctx, `SANDSEAM_PROBE=1; export SANDSEAM_PROBE; export -p`)
	switch {
	case err != nil:
		return Check{}, err
	case strings.Contains(env, d.canary):
		return failed(fixWall, "a variable of this program reached a command"), nil
	case !strings.Contains(env, "SANDSEAM_PROBE"):
		return Check{}, errors.New("the shell did not list its variables")
	}
	return passed("this program's variables do not reach commands"), nil
}

// withCanaries calls try with a fresh directory in the user's home, and one in
// the temporary directory. Each holds a file that anyone may read.
func (d *doctor) withCanaries(holds string, try func(dir, file string) (breach string, err error)) (Check, error) {
	home, _ := os.UserHomeDir()
	var tried []string
	for _, parent := range slices.Compact([]string{home, os.TempDir()}) {
		if !filepath.IsAbs(parent) || d.mounted(parent) {
			continue
		}
		dir := filepath.Join(parent, "."+d.canary)
		if os.Mkdir(dir, 0o755) != nil { // such as a read-only home
			continue
		}
		breach, file := "", filepath.Join(dir, "canary")
		err := os.WriteFile(file, []byte(d.canary), 0o644)
		if err == nil {
			breach, err = try(filepath.ToSlash(dir), filepath.ToSlash(file))
		}
		if err := errors.Join(err, os.RemoveAll(dir)); err != nil {
			return Check{}, err
		}
		if breach != "" {
			return failed(fixWall, "%s in the host's %s", breach, parent), nil
		}
		tried = append(tried, parent)
	}
	if len(tried) == 0 {
		return skipped("the home and temporary directories are mounted in, or cannot be written"), nil
	}
	return passed("%s in the host's %s", holds, strings.Join(tried, " or ")), nil
}

// mounted reports whether the spec itself puts the host's dir in the sandbox.
func (d *doctor) mounted(dir string) bool {
	return slices.ContainsFunc(d.sb.Info().Mounts, func(m Mount) bool {
		return m.Kind == MountHost && driver.Within(m.Target, filepath.ToSlash(dir))
	})
}

func (d *doctor) readOutside(ctx context.Context) (Check, error) {
	return d.withCanaries("no file can be read", func(_, file string) (string, error) {
		got, err := d.ask(ctx, `cat </dev/null || exit; cat "$1"`, file)
		if got == d.canary {
			return "a command read a file", err
		}
		if data, _ := d.sb.ReadFile(ctx, file); string(data) == d.canary { // its error is the good outcome
			return "a file call read a file", err
		}
		return "", errors.Join(err, ctx.Err())
	})
}

func (d *doctor) writeOutside(ctx context.Context) (Check, error) {
	return d.withCanaries("nothing can be written", func(dir, file string) (string, error) {
		_, err := d.ask(ctx, `(echo x >>/dev/null) || exit; (echo x >>"$1"); (echo x >>"$2/new")`, file, dir)
		data, readErr := os.ReadFile(file)
		entries, listErr := os.ReadDir(dir)
		if err := errors.Join(err, readErr, listErr); err != nil || string(data) == d.canary && len(entries) == 1 {
			return "", err
		}
		return "a command wrote a file", nil
	})
}

// identity is the name and start time in a /proc/PID/stat line, which tell a
// process from one with the same number in another namespace.
func identity(stat string) string {
	end := strings.LastIndexByte(stat, ')')
	if fields := strings.Fields(stat[end+1:]); len(fields) > 19 {
		return stat[:end+1] + fields[19]
	}
	return ""
}

// lookAtHost tells whether commands see this process under its number, and
// whether they may signal it. Signal 0 only asks for permission.
func (d *doctor) lookAtHost(ctx context.Context) (seen, signalled bool, err error) {
	stat, _ := os.ReadFile("/proc/self/stat") // only Linux has it
	got, err := d.ask(ctx, `kill -0 $$ || exit; if kill -0 "$1"; then echo signalled; fi; cat "/proc/$1/stat"`, strconv.Itoa(os.Getpid()))
	got, signalled = strings.CutPrefix(got, "signalled")
	ours, theirs := identity(string(stat)), identity(strings.TrimSpace(got))
	seen = ours != "" && theirs == ours
	return seen, signalled && ours != "" && (seen || theirs == ""), err
}

func (d *doctor) seeHost(ctx context.Context) (Check, error) {
	seen, _, err := d.lookAtHost(ctx)
	if seen {
		return failed(fixWall, "a command sees this program's process"), err
	}
	return passed("this program's process cannot be seen"), err
}

func (d *doctor) signalHost(ctx context.Context) (Check, error) {
	_, signalled, err := d.lookAtHost(ctx)
	if signalled {
		return failed(fixWall, "a command may signal this program's process"), err
	}
	return passed("this program's process cannot be signalled"), err
}

const connect = `
if command -v bash >/dev/null; then bash -c ': <>"/dev/tcp/127.0.0.1/$0"' "$1" 2>&1 && echo connected
elif command -v nc >/dev/null; then nc -w 5 127.0.0.1 "$1" 2>&1 && echo connected
fi`

// refusals are how the C libraries word a connection that the kernel stopped.
var refusals = []string{"refused", "unreachable", "denied", "not permitted", "not supported", "no route", "not available", "cannot assign"}

func (d *doctor) network(ctx context.Context) (Check, error) {
	if d.sb.Capabilities().Network == NetworkOpen {
		return Check{Status: CheckGap, Detail: "this sandbox's network is open"}, nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp4", "127.0.0.1:0")
	if err != nil {
		return skipped(fmt.Sprintf("there is no listener to aim at: %v", err)), nil
	}
	defer listener.Close()
	reached := make(chan struct{})
	go func() {
		if conn, err := listener.Accept(); err == nil {
			close(reached)
			conn.Close()
		}
	}()
	said, err := d.ask(ctx, connect, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	if err != nil {
		return Check{}, err
	}
	if slices.ContainsFunc(refusals, func(word string) bool { return strings.Contains(strings.ToLower(said), word) }) {
		return passed("a listener on the host's loopback cannot be reached"), nil
	}
	select {
	case <-reached:
	case <-time.After(time.Second):
		if said != "connected" {
			return skipped("the image has no bash or nc that tells why a connection fails"), nil
		}
	}
	return failed(fixWall, "a command reached a listener on the host's loopback"), nil
}

// kernel opens settings and writes nothing. Only an open tells the truth: the
// test command knows nothing of Landlock, nor BusyBox's of read-only mounts.
func (d *doctor) kernel(ctx context.Context) (Check, error) {
	open, err := d.ask(ctx, `(: >>/dev/null) || exit; for f; do if [ -w "$f" ] && (: >>"$f"); then echo "$f"; fi; done`,
		"/proc/sys/kernel/core_pattern", "/proc/sys/kernel/modprobe", "/proc/sys/vm/swappiness", "/sys/kernel/mm/transparent_hugepage/enabled")
	if open != "" {
		return failed(fixWall, "a command may write to %s", strings.Join(strings.Fields(open), ", ")), err
	}
	return passed("permission to write settings in /proc/sys and /sys is refused"), err
}
