package checkpoint

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"iter"
	"strings"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox-workspace/internal/patch"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// maxWatched is the largest file whose diff an event carries.
const maxWatched = 1 << 20

// An Event is a change in the workspace.
type Event struct {
	sandbox.Event
	// Diff leads from the baseline to the file as it is when the event is read,
	// in the [Plain] style. Only regular files of up to 1 MiB that a review could show have one.
	Diff string
}

// A Watcher is a [sandbox.Watcher] whose events carry diffs.
type Watcher struct {
	ctx   context.Context
	store *Store
	sb    *sandbox.Sandbox
	inner *sandbox.Watcher
}

// Watch is [sandbox.Sandbox.Watch] for the workspace of a sandbox that is tracked.
func (s *Store) Watch(ctx context.Context, sb *sandbox.Sandbox, opts sandbox.WatchOptions) (*Watcher, error) {
	if b, err := s.baseline(sb.Info()); b == nil {
		return nil, cmp.Or(err, errUntracked("sandbox "+sb.Name()))
	}
	inner, err := sb.Watch(ctx, ".", opts)
	if err != nil {
		return nil, err
	}
	return &Watcher{ctx, s, sb, inner}, nil
}

// Events yields each change until the watch ends. Unless Close ended it, the last pair holds the error.
func (w *Watcher) Events() iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		for e, err := range w.inner.Events() {
			event := Event{Event: e}
			if err == nil && !e.IsDir && e.Op != sandbox.EventOverflow && !inGit(e.Path) {
				event.Diff, err = w.diff(e.Path)
			}
			if !yield(event, err) || err != nil {
				return
			}
		}
	}
}

// Close ends the watch.
func (w *Watcher) Close() error { return w.inner.Close() }

func (w *Watcher) diff(name string) (string, error) {
	s, err := w.store.begin(w.ctx)
	if err != nil {
		return "", err
	}
	defer s.end()
	b, err := s.baseline(w.sb.Info())
	if b == nil || b.hider()(name) {
		return "", err
	}
	if err := s.refresh(); err != nil {
		return "", err
	}
	was, err := s.finder(b.Root).find(name)
	if err != nil || was.isFile() && was.Size > maxWatched {
		return "", err
	}
	now, ok, err := w.current(name)
	if !ok {
		return "", err
	}
	f := patch.File{Name: name, Old: s.version(was), New: now}
	added, removed, binary, err := f.Count()
	if err != nil || added+removed == 0 && !binary && f.Old.Mode == f.New.Mode {
		return "", err
	}
	var text strings.Builder
	out := bufio.NewWriter(&text)
	err = cmp.Or(f.Write(out, patch.Plain), out.Flush())
	return text.String(), err
}

// current reads a file by a scan, which follows no link and reads no secret.
func (w *Watcher) current(name string) (v patch.Version, ok bool, err error) {
	info, err := w.sb.Lstat(w.ctx, name)
	if err != nil {
		return v, errors.Is(err, fs.ErrNotExist), w.ctx.Err()
	}
	if info.Size > maxWatched {
		return v, false, nil
	}
	err = w.sb.Scan(w.ctx, ".", []string{name}, func(e tree.Entry, content io.Reader) error {
		data, err := io.ReadAll(io.LimitReader(content, maxWatched+1))
		v, ok = patch.Text(gitMode(e.Mode), data), e.Marks == 0 && len(data) <= maxWatched
		return err
	})
	return v, ok && err == nil, err
}
