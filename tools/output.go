package tools

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"io/fs"
	"path"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
)

const (
	// maxOutput is the most of a command's or a search's output in one result.
	maxOutput = 30_000
	// maxSaved is the longest output that goes to a file, and maxSavedTotal what
	// those files hold together before the oldest are removed.
	maxSaved      = 64 << 20
	maxSavedTotal = 128 << 20
	cleanUpTime   = 10 * time.Second
)

// An output is what a command wrote: its ends, and up to maxSaved all of it.
// The file is written afterwards, so a full disk cannot disturb the command.
type output struct {
	total      atomic.Int64
	head, tail []byte
	whole      []io.Reader
}

func (o *output) Write(p []byte) (int, error) {
	o.head = append(o.head, p[:min(len(p), maxOutput-len(o.head))]...)
	if o.tail = append(o.tail, p[max(0, len(p)-maxOutput/2):]...); len(o.tail) > 2*maxOutput {
		o.tail = append(o.tail[:0], o.tail[len(o.tail)-maxOutput/2:]...)
	}
	if o.total.Add(int64(len(p))) > maxSaved {
		o.whole = nil
		return len(p), nil
	}
	if n := len(o.whole); n > 0 {
		if last := o.whole[n-1].(*bytes.Buffer); last.Available() >= len(p) {
			return last.Write(p)
		}
	}
	o.whole = append(o.whole, bytes.NewBuffer(append(make([]byte, 0, max(len(p), 4<<10)), p...)))
	return len(p), nil
}

// present returns the output as the model sees it. If it is long and ended is
// set, the whole goes to a file.
func (b *Toolbox) present(ctx context.Context, o *output, command string, ended bool) string {
	total := o.total.Load()
	if total <= maxOutput {
		return string(o.head)
	}
	head, tail := wholeRunes(o.head[:maxOutput/2]), fromRune(o.tail[len(o.tail)-maxOutput/2:])
	var where string
	switch {
	case !ended:
		where = "They were not saved."
	case total > maxSaved:
		where = fmt.Sprintf("Output over %d MiB is not saved: redirect it to a file.", maxSaved>>20)
	default:
		name, err := b.saved.add(ctx, b.sandbox(), command, io.MultiReader(o.whole...), total)
		if where = "The whole output is in " + name + ": use read or grep."; err != nil {
			where = fmt.Sprintf("They could not be saved: %v.", err)
		}
	}
	return withNotes(string(head), fmt.Sprintf("%d of %d bytes are left out here. %s", total-int64(len(head)+len(tail)), total, where)) + "\n" + string(tail)
}

// wholeRunes drops a character that the end of p cuts.
func wholeRunes(p []byte) []byte {
	for i := len(p) - 1; i >= max(0, len(p)-utf8.UTFMax+1); i-- {
		if utf8.RuneStart(p[i]) && !utf8.FullRune(p[i:]) {
			return p[:i]
		}
	}
	return p
}

// fromRune drops a character that the start of p cuts.
func fromRune(p []byte) []byte {
	for i := 1; i < utf8.UTFMax && len(p) > 0 && !utf8.RuneStart(p[0]); i++ {
		p = p[1:]
	}
	return p
}

// savedOutputs are the files that hold long outputs, oldest first.
type savedOutputs struct {
	mu    sync.Mutex
	count int
	files []savedOutput
}

type savedOutput struct {
	name string
	size int64
}

// add writes a file, all or nothing. Its name follows from the calls so far, so
// that a recording replays.
func (s *savedOutputs) add(ctx context.Context, sb *sandbox.Sandbox, command string, r io.Reader, size int64) (string, error) {
	dirs := []string{"/tmp", path.Join(sb.Info().Home, ".cache")}
	if slices.Contains(sb.Capabilities().Gaps, sandbox.GapSharedTmp) {
		dirs = dirs[1:]
	}
	i := slices.IndexFunc(dirs, func(dir string) bool { return path.IsAbs(dir) && !driver.Within(sb.Workspace(), dir) })
	if i < 0 {
		return "", errors.New("this sandbox has no private directory outside the workspace")
	}
	h := fnv.New32a()
	h.Write([]byte(command))
	s.mu.Lock()
	s.count++
	name := path.Join(dirs[i], fmt.Sprintf("sandseam-output-%d-%08x.txt", s.count, h.Sum32()))
	s.mu.Unlock()

	_ = s.trim(ctx, sb, maxSavedTotal-size) // a file that stays is no reason to lose this one
	if err := sb.WriteFrom(ctx, name, r, 0o600); err != nil {
		return "", err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.files = append(s.files, savedOutput{name, size})
	return name, nil
}

// trim removes the oldest files until the others hold at most room bytes.
func (s *savedOutputs) trim(ctx context.Context, sb *sandbox.Sandbox, room int64) error {
	s.mu.Lock()
	n := len(s.files)
	for ; n > 0 && s.files[n-1].size <= room; n-- {
		room -= s.files[n-1].size
	}
	old := s.files[:n]
	s.files = s.files[n:]
	s.mu.Unlock()
	var errs []error
	for _, f := range old {
		// A sandbox that is closed already is out of reach, which is no fault.
		if err := sb.RemoveAll(ctx, f.name); !errors.Is(err, sandbox.ErrUnavailable) && !errors.Is(err, fs.ErrClosed) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

func (b *Toolbox) removeSaved() error {
	ctx, cancel := context.WithTimeout(context.Background(), cleanUpTime)
	defer cancel()
	return b.saved.trim(ctx, b.sandbox(), 0)
}
