//go:build linux

package proc

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
)

const (
	// maxDetached bounds the detached processes that are remembered. The
	// finished ones make room, oldest first.
	maxDetached = 1024
	// maxKeys bounds the keys, which are never forgotten.
	maxKeys = 100_000
	// keepLogs is how long a finished process is remembered when nobody sweeps.
	keepLogs = 24 * time.Hour
)

// A process is a command under its ID. A detached one may be run several times.
type process struct {
	id  string
	cmd driver.Cmd
	log *outputLog // nil in the foreground

	// controlMu is held across a restart.
	controlMu sync.Mutex
	input     inputGate
	// fedOnce is set by an input that a restart could not repeat.
	fedOnce atomic.Bool

	mu       sync.Mutex
	child    *child
	finished chan struct{} // closed once child's exit and output are recorded
	exit     driver.Exit
	timedOut bool
	// restarting keeps the process running, to readers, between two children.
	restarting chan struct{}
}

func newProcess(cmd driver.Cmd, c *child) *process {
	// No name has an underscore, and a restarted guest repeats no ID.
	id := fmt.Sprintf("p_%010x", rand.Uint64N(1<<40))
	return &process{id: id, cmd: cmd, child: c, finished: make(chan struct{})}
}

// state returns what p is doing, and a channel that is closed when that may have changed.
func (p *process) state() (driver.ProcessInfo, <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	info := driver.ProcessInfo{
		ID: p.id, Name: p.cmd.Name, PID: p.child.pid, Command: describe(p.cmd),
		Detached: p.log != nil, TTY: p.cmd.TTY, Started: p.child.started, Running: true,
	}
	changed := p.finished
	if p.restarting != nil {
		changed = p.restarting
	}
	select {
	case <-changed:
		info.Running, info.Exit, info.TimedOut = false, p.exit, p.timedOut
	default:
	}
	if p.log != nil {
		info.LogStart, info.LogEnd = p.log.bounds()
	}
	return info, changed
}

func (p *process) info() driver.ProcessInfo {
	info, _ := p.state()
	return info
}

func (p *process) current() (*child, <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.child, p.finished
}

// A table holds the processes, oldest first.
type table struct {
	// detachMu makes checking a name or key, and starting under it, one step.
	detachMu sync.Mutex
	keys     map[string]keyed
	freezer  freezer

	mu   sync.Mutex
	list []*process
}

// keyed is a key's process, or its last state once it is forgotten.
type keyed struct {
	process *process
	last    *driver.ProcessInfo
}

func (t *table) add(p *process) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.list = append(t.list, p)
}

func (t *table) remove(p *process) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if i := slices.Index(t.list, p); i >= 0 {
		t.list = slices.Delete(t.list, i, i+1)
	}
}

func (t *table) all() []*process {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.list)
}

// find prefers, among those of one name, the running process and then the newest.
func (t *table) find(ref string) (found *process, err error) {
	for _, p := range t.all() {
		if p.id == ref || ref != "" && p.cmd.Name == ref && p.info().Running {
			return p, nil
		}
		if ref != "" && p.cmd.Name == ref {
			found = p
		}
	}
	if found == nil {
		return nil, driver.Errorf(driver.ErrNoProcess, "no process %q in this sandbox: it never ran, was pruned, or ran before the sandbox last stopped", ref)
	}
	return found, nil
}

// Processes implements [driver.Processes].
func (r *Runner) Processes(context.Context) (list []driver.ProcessInfo, _ error) {
	for _, p := range r.table.all() {
		list = append(list, p.info())
	}
	return list, nil
}

// Sweep implements [driver.Processes].
func (r *Runner) Sweep(_ context.Context, req driver.SweepRequest) (driver.PruneReport, error) {
	r.table.detachMu.Lock()
	defer r.table.detachMu.Unlock()
	return r.table.sweep(req), nil
}

// sweep needs detachMu.
func (t *table) sweep(req driver.SweepRequest) (report driver.PruneReport) {
	for _, p := range t.all() {
		if p.log == nil {
			continue
		}
		info := p.info()
		c, _ := p.current()
		keep := ""
		switch {
		case info.Running:
			keep = "it is running"
		case time.Since(c.ended) < req.Age:
			keep = fmt.Sprintf("it ended less than %v ago", req.Age)
		case len(report.Removed) >= req.Limit:
			keep = "this sweep has reached its limit"
		case c.mark.signal():
			keep = "a process that it started is still running"
		}
		if keep != "" {
			report.Kept = append(report.Kept, driver.PruneItem{Name: p.id, Reason: keep})
			continue
		}
		t.remove(p)
		p.log.close()
		if p.cmd.Key != "" {
			last := p.info()
			t.keys[p.cmd.Key] = keyed{last: &last}
		}
		report.Removed = append(report.Removed, driver.PruneItem{Name: p.id, Reason: fmt.Sprintf("it exited with code %d", info.Exit.ExitCode)})
	}
	return report
}
