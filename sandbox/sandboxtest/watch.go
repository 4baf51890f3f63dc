package sandboxtest

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/sandseam/sandseam/sandbox"
)

// A watching collects a watcher's events.
type watching struct {
	c      *check
	mu     sync.Mutex
	events []sandbox.Event
	read   int
}

func (c *check) watch(dir string, ignore ...string) *sandbox.Watcher {
	c.Helper()
	c.need(c.caps.Search, "Capabilities.Search")
	w, err := c.sb.Watch(c.ctx, c.at(dir), sandbox.WatchOptions{Ignore: ignore})
	c.ok(err)
	c.Cleanup(func() { w.Close() })
	return w
}

func (c *check) collect(watcher *sandbox.Watcher) *watching {
	w := &watching{c: c}
	go func() {
		for e, err := range watcher.Events() {
			if err == nil {
				w.mu.Lock()
				w.events = append(w.events, e)
				w.mu.Unlock()
			}
		}
	}()
	return w
}

func (w *watching) all() []sandbox.Event {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.events)
}

// sees waits for an event later than the last one waited for.
func (w *watching) sees(op sandbox.EventOp, path string, isDir bool) {
	w.c.Helper()
	want := sandbox.Event{Op: op, Path: path, IsDir: isDir}
	w.c.eventually(fmt.Sprintf("the watch reports %+v", want), func() bool {
		i := slices.Index(w.all()[w.read:], want)
		w.read += i + 1
		return i >= 0
	})
}

// settles waits until every earlier change has been reported.
func (w *watching) settles() {
	w.c.Helper()
	name := "mark-" + unique()
	w.c.ok(w.c.sb.Mkdir(w.c.ctx, w.c.at(name), 0))
	w.sees(sandbox.EventCreate, name, true)
}

var watchCases = []testCase{
	{"watch/new-directories-are-covered", quick, func(c *check) {
		w := c.collect(c.watch("."))
		c.sh("mkdir -p a/b/c && echo 1 >a/b/c/f")
		w.sees(sandbox.EventCreate, "a", true)
		w.sees(sandbox.EventCreate, "a/b/c/f", false)
		w.settles()
		c.sh("echo 2 >>a/b/c/f")
		w.sees(sandbox.EventWrite, "a/b/c/f", false)
		c.sh("chmod 600 a/b/c/f")
		w.sees(sandbox.EventChmod, "a/b/c/f", false)
		c.sh("mv a z")
		w.sees(sandbox.EventRemove, "a", true)
		w.sees(sandbox.EventCreate, "z", true)
		w.settles()
		c.sh("rm z/b/c/f")
		w.sees(sandbox.EventRemove, "z/b/c/f", false)
	}},
	{"watch/nothing-ignored-or-invented", quick, func(c *check) {
		c.writeAll(map[string]string{"old/f": "x", "deps/f": "x"})
		w := c.collect(c.watch(".", "deps/", "*.tmp"))
		c.holds("old/f", "x")
		c.sh("echo y >deps/f; mkdir -p old/deps/x; echo y >old/a.tmp; ls -R")
		// A file call's own temporary file is no change that anybody made.
		c.write("old/new", "x")
		w.sees(sandbox.EventCreate, "old/new", false)
		w.settles()
		for _, e := range w.all() {
			c.that(e.Path == "old/new" || strings.HasPrefix(e.Path, "mark-"), "the watch reported %+v", e)
		}
	}},
	{"watch/a-slow-reader-misses-nothing-silently", quick, func(c *check) {
		const files = 5000
		watcher := c.watch(".")
		c.sh(fmt.Sprintf("for ((i = 0; i < %d; i++)); do : >$i; done", files))
		w := c.collect(watcher)
		c.eventually("every file, or an overflow, is reported", func() bool {
			seen := map[string]bool{}
			for _, e := range w.all() {
				if seen[e.Path] = true; e.Op == sandbox.EventOverflow {
					return true
				}
			}
			return len(seen) == files
		})
	}},
}
