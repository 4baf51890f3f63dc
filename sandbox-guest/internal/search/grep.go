//go:build linux

package search

import (
	"cmp"
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox/driver"
)

const (
	maxWorkers    = 4
	maxUnreadable = 100
	// lineCost is what a line adds to a result beside its path and text.
	lineCost = 48
)

// Grep lists the lines that match req.Pattern in root, a directory or a file.
// Each goroutine that it starts runs inside worker.
func Grep(ctx context.Context, root string, req driver.GrepRequest, worker func(func())) (driver.GrepResult, error) {
	prog, err := compile(req)
	if err != nil {
		return driver.GrepResult{}, err
	}
	if strings.HasPrefix(req.Glob, "!") {
		return driver.GrepResult{}, driver.Errorf(fs.ErrInvalid,
			`bad glob %q: it names the files to search and cannot be negated; write \! to match a !`, req.Glob)
	}
	filter, err := compileGlobs(cmp.Or(req.Glob, "*"), true)
	if err != nil {
		return driver.GrepResult{}, err
	}
	g := &grep{req: req, prog: prog}
	switch info, statErr := os.Stat(root); {
	case statErr != nil:
		err = statErr
	case info.IsDir():
		err = g.tree(ctx, root, filter, worker)
	case !info.Mode().IsRegular():
		err = driver.Errorf(fs.ErrInvalid, "%s is neither a directory nor a regular file", root)
	case filter.match(filepath.Base(root), false):
		f := newScanner(prog, req).file(ctx, unix.AT_FDCWD, root, filepath.Base(root))
		if g.files = []found{f}; f.err != nil {
			err = &fs.PathError{Op: "read", Path: root, Err: f.err}
		}
	}
	if err := cmp.Or(ctx.Err(), err); err != nil {
		return driver.GrepResult{}, err
	}
	return g.result(), nil
}

// A tally measures lines against the bounds of a result.
type tally struct{ matches, bytes int }

func (t *tally) add(l driver.GrepLine) {
	t.bytes += len(l.Path) + len(l.Text) + lineCost
	if !l.Context {
		t.matches++
	}
}

func (t *tally) merge(u tally) { t.matches, t.bytes = t.matches+u.matches, t.bytes+u.bytes }

func (t *tally) over(limit int) bool { return t.matches > limit || t.bytes > maxResult }

// found is what one file gave.
type found struct {
	tally
	order int
	path  string
	lines []driver.GrepLine
	err   error
}

// A grep hands out files in the order of the result. So once the files that
// are done overfill it, no file that is still waiting can be a part of it, and
// the result does not depend on which goroutine was faster.
type grep struct {
	req  driver.GrepRequest
	prog *program

	mu         sync.Mutex
	walker     *walker
	started    int
	jobs       []*job
	files      []found // in order
	total      tally
	unreadable int
}

// A job is one goroutine's current file.
type job struct {
	order  int
	cancel context.CancelFunc
}

func (g *grep) tree(ctx context.Context, root string, filter globs, worker func(func())) (err error) {
	if g.walker, err = newWalker(ctx, root, filter, !g.req.NoIgnore); err != nil {
		return err
	}
	defer g.walker.close()
	var others sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), maxWorkers) - 1 {
		others.Go(func() { worker(func() { g.work(ctx) }) })
	}
	g.work(ctx)
	others.Wait()
	return nil
}

func (g *grep) work(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	j, s := &job{cancel: cancel}, newScanner(g.prog, g.req)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.jobs = append(g.jobs, j)
	for !g.total.over(g.req.Limit) {
		e, ok := g.walker.next(ctx)
		if !ok {
			return
		}
		g.started++
		j.order = g.started
		f := found{path: e.path, err: e.err}
		if e.err == nil && e.kind == unix.DT_REG {
			g.mu.Unlock()
			f = s.file(ctx, g.walker.fd, e.path, e.path)
			g.mu.Lock()
		}
		if vanished(f.err) || ctx.Err() != nil {
			continue
		}
		if f.order = j.order; f.err != nil || f.lines != nil {
			g.keep(f)
		}
	}
}

// keep adds f, and stops the jobs that can no longer add to the result.
func (g *grep) keep(f found) {
	if f.err != nil {
		// Twice as many, because an ignore file can fail both as rules and as text.
		if g.unreadable++; g.unreadable > 2*maxUnreadable && f.lines == nil && f.order > g.files[len(g.files)-1].order {
			return
		}
	}
	at, _ := slices.BinarySearchFunc(g.files, f.order, func(f found, order int) int { return f.order - order })
	g.files = slices.Insert(g.files, at, f)
	if g.total.merge(f.tally); !g.total.over(g.req.Limit) {
		return
	}
	var sum tally
	last := slices.IndexFunc(g.files, func(f found) bool {
		sum.merge(f.tally)
		return sum.over(g.req.Limit)
	})
	for _, j := range g.jobs {
		if j.order > g.files[last].order {
			j.cancel()
		}
	}
}

func (g *grep) result() (res driver.GrepResult) {
	var sum tally
	for _, f := range g.files {
		if f.err != nil && len(res.Unreadable) < maxUnreadable && !slices.Contains(res.Unreadable, f.path) {
			res.Unreadable = append(res.Unreadable, f.path)
		}
		// Context that leads up to a match is kept only along with it.
		whole, reach := 0, 0
		for i, l := range f.lines {
			if sum.add(l); sum.over(g.req.Limit) {
				res.Lines, res.Truncated = append(res.Lines, f.lines[:whole]...), true
				return res
			}
			if !l.Context {
				reach = l.Number + g.req.After
			}
			if l.Number <= reach {
				whole = i + 1
			}
		}
		res.Lines = append(res.Lines, f.lines...)
	}
	return res
}
