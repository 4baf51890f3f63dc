package sandboxtest

import (
	"bytes"
	"os"
	"path/filepath"
	"runtime"
	"runtime/metrics"
	"time"
)

// onHost reports whether a command line on this machine holds marker.
func onHost(marker string) bool {
	names, _ := filepath.Glob("/proc/[0-9]*/cmdline") // the pattern is valid
	for _, name := range names {
		if line, err := os.ReadFile(name); err == nil && bytes.Contains(line, []byte(marker)) {
			return true
		}
	}
	return false
}

// marked is a script that leaves a process whose command line holds marker.
func marked(marker string) string {
	return "(trap '' TERM HUP; setsid bash -c '" + forever + "; true' " + marker + " &)"
}

func (c *check) needSameMachine() {
	c.Helper()
	c.need(c.cfg.SameMachine, "Config.SameMachine")
}

// hostDir returns an empty directory of the backend's machine.
func (c *check) hostDir() string {
	c.Helper()
	if c.cfg.HostDir != nil {
		return c.cfg.HostDir(c.t)
	}
	c.need(c.cfg.SameMachine, "Config.HostDir or Config.SameMachine")
	return c.openDir("")
}

// openDir makes a directory below parent that its mode hides from nobody.
func (c *check) openDir(parent string) string {
	c.Helper()
	dir, err := os.MkdirTemp(parent, ".sandboxtest-")
	c.ok(err)
	c.Cleanup(func() { c.that(os.RemoveAll(dir) == nil, "cannot remove %s", dir) })
	c.ok(os.Chmod(dir, 0o777))
	return dir
}

// hostWrite makes a file that its mode hides from nobody, and returns its path.
func (c *check) hostWrite(dir, name, content string) string {
	c.Helper()
	name = filepath.Join(dir, name)
	c.ok(os.WriteFile(name, []byte(content), 0o666))
	c.ok(os.Chmod(name, 0o666))
	return name
}

// hostHas checks that dir holds exactly these files.
func (c *check) hostHas(dir string, want map[string]string) {
	c.Helper()
	entries, err := os.ReadDir(dir)
	c.ok(err)
	got := map[string]string{}
	for _, e := range entries {
		data, _ := os.ReadFile(filepath.Join(dir, e.Name())) // a directory counts as empty
		got[e.Name()] = string(data)
	}
	same(c, "the host's directory", got, want)
}

// boundedMemory checks that this process holds on to little while fn moves more
// than 100 MB.
func (c *check) boundedMemory(fn func()) {
	c.Helper()
	live := func() int64 {
		sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		metrics.Read(sample)
		return int64(sample[0].Value.Uint64())
	}
	runtime.GC()
	before, stop, peak := live(), make(chan struct{}), make(chan int64, 1)
	go func() {
		for most := before; ; most = max(most, live()) {
			select {
			case <-stop:
				peak <- max(most, live())
				return
			case <-time.After(10 * time.Millisecond):
			}
		}
	}()
	func() {
		defer close(stop)
		fn()
	}()
	grown := <-peak - before
	c.that(grown < 64<<20, "memory use grew by %d MiB", grown>>20)
}
