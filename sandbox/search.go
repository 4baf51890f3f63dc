package sandbox

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"sync"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// MaxSearchLimit is the largest Limit of a search.
const MaxSearchLimit = 1_000_000

const maxContext = 1000

// GlobOptions narrows a [Sandbox.Glob].
type GlobOptions struct {
	// Dir is where the pattern and the results start. It defaults to the workspace.
	Dir string
	// GitIgnore leaves out .git and what git's ignore files name.
	GitIgnore bool
	// Limit bounds the number of paths (default 10,000).
	Limit int
}

// Glob lists, sorted, the paths that match a pattern with *, ?, [class], {a,b}
// and **. All of these match names that start with a dot.
func (s *Sandbox) Glob(ctx context.Context, pattern string, opts GlobOptions) (res GlobResult, err error) {
	err = s.file(ctx, "glob", cmp.Or(opts.Dir, "."), func(dir driver.Path) error {
		if err := checkSearch(pattern, opts.Limit); err != nil {
			return err
		}
		res, err = s.conn.driver.Glob(ctx, driver.GlobRequest{
			Dir: dir, Pattern: pattern, GitIgnore: opts.GitIgnore, Limit: cmp.Or(opts.Limit, 10_000),
		})
		return err
	})
	return res, err
}

// GrepOptions narrows a [Sandbox.Grep].
type GrepOptions struct {
	// Dir is a directory, where the results' paths start, or one file. It
	// defaults to the workspace.
	Dir string
	// Literal takes the pattern as plain text.
	Literal    bool
	IgnoreCase bool
	// Glob limits the files. One without a slash matches a name at any depth.
	Glob string
	// Before and After are the lines of context around each match.
	Before, After int
	// NoIgnore also searches .git and what git's ignore files name.
	NoIgnore bool
	// Limit bounds the number of matching lines (default 1,000).
	Limit int
}

// Grep lists the lines that match a regular expression in Go's syntax, sorted
// by path and line. It skips binary files and follows no symlinks.
func (s *Sandbox) Grep(ctx context.Context, pattern string, opts GrepOptions) (res GrepResult, err error) {
	err = s.file(ctx, "grep", cmp.Or(opts.Dir, "."), func(dir driver.Path) error {
		if err := checkSearch(pattern, opts.Limit); err != nil {
			return err
		}
		if min(opts.Before, opts.After) < 0 || max(opts.Before, opts.After) > maxContext {
			return invalid("Before and After must be from 0 to %d", maxContext)
		}
		res, err = s.conn.driver.Grep(ctx, driver.GrepRequest{
			Dir: dir, Pattern: pattern, Literal: opts.Literal, IgnoreCase: opts.IgnoreCase, Glob: opts.Glob,
			Before: opts.Before, After: opts.After, NoIgnore: opts.NoIgnore, Limit: cmp.Or(opts.Limit, 1000),
		})
		return err
	})
	return res, err
}

func checkSearch(pattern string, limit int) error {
	switch {
	case pattern == "":
		return invalid("the pattern is empty")
	case limit < 0 || limit > MaxSearchLimit:
		return invalid("Limit must be from 0 to %d", MaxSearchLimit)
	}
	return nil
}

// WatchOptions narrows a [Sandbox.Watch].
type WatchOptions struct {
	// Ignore holds patterns in the form of .gitignore's lines.
	Ignore []string
}

// A Watcher reports the changes below a directory.
type Watcher struct {
	events chan Event
	stop   context.CancelCauseFunc
	done   sync.WaitGroup
	err    error
}

var errWatcherClosed = errors.New("watcher closed")

// Watch returns once every later change below dir will be reported. The watch
// lasts until ctx ends or the Watcher is closed. A reader that falls far behind
// gets [EventOverflow].
func (s *Sandbox) Watch(ctx context.Context, dir string, opts WatchOptions) (*Watcher, error) {
	ctx, stop := context.WithCancelCause(ctx)
	w := &Watcher{events: make(chan Event), stop: stop}
	w.done.Go(func() {
		defer close(w.events)
		defer stop(nil)
		err := s.file(ctx, "watch", dir, func(p driver.Path) error {
			return s.conn.driver.Watch(ctx, driver.WatchRequest{Dir: p, Ignore: opts.Ignore}, func(e Event) error {
				select {
				case w.events <- e:
					return nil
				case <-s.conn.life.Done():
					return errClosed
				case <-ctx.Done():
					return ctx.Err()
				}
			})
		})
		if !errors.Is(context.Cause(ctx), errWatcherClosed) {
			w.err = err
		}
	})
	if _, ready := <-w.events; !ready {
		return nil, cmp.Or(w.err, driver.Errorf(ErrLost, "watch %s: it ended before it began", dir))
	}
	return w, nil
}

// Events yields each change until the watch ends. Unless Close ended it, the
// last pair holds the error.
func (w *Watcher) Events() iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		for e := range w.events {
			if !yield(e, nil) {
				return
			}
		}
		if w.err != nil {
			yield(Event{}, w.err)
		}
	}
}

// Close ends the watch.
func (w *Watcher) Close() error {
	w.stop(errWatcherClosed)
	w.done.Wait()
	return nil
}
