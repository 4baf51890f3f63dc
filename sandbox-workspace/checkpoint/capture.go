package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync"

	"github.com/sandseam/sandseam/sandbox"
	workspace "github.com/sandseam/sandseam/sandbox-workspace"
	"github.com/sandseam/sandseam/sandbox-workspace/internal/objects"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

const (
	maxOmitted = 100
	maxPath    = 4095
	// maxNames bounds the paths and links of a listing, and maxBatch those of one request.
	maxNames = 512 << 20
	maxBatch = 1 << 20
)

// Take stores the workspace as it is now, and reads only the files that changed
// since the last time. The label may be empty. Files that are being written
// meanwhile are stored as they are met.
func (s *Store) Take(ctx context.Context, sb *sandbox.Sandbox, label string) (Checkpoint, error) {
	if err := checkLabel(label); err != nil {
		return Checkpoint{}, err
	}
	return s.take(ctx, sb, func(r *record) { r.Kind, r.Label = Manual, label })
}

func (s *Store) take(ctx context.Context, sb *sandbox.Sandbox, describe func(*record)) (c Checkpoint, err error) {
	err = s.with(ctx, "checkpoint "+sb.Name(), instance(sb.Info()), func(s *session) error {
		r, err := (&capture{session: s, sb: sb}).run(ctx)
		if err != nil {
			return err
		}
		describe(r)
		if err = s.add(r); err == nil {
			c = r.Checkpoint
		}
		return err
	})
	return c, err
}

// A capture copies a workspace into the store. The sandbox lists and sends; the
// host checks and hashes, so no sandbox can spoil, or read, another's objects.
type capture struct {
	*session
	sb *sandbox.Sandbox
	// skip picks what to store only the name of.
	skip func(name string, n *node) (bool, error)
	// fresh has files whose content is known without a stamp.
	fresh map[string]written
	// lenient leaves out the largest files of a workspace that is over the limit, rather than fail.
	lenient bool

	items []item // in the order of the listing
	used  struct{ names, bytes int64 }
	over  bool
}

type item struct {
	node
	path  string
	stamp uint64
	// hashed is whether File is the content, and hidden whether a parent was skipped.
	hashed, hidden    bool
	mounted, tooLarge bool
}

// run returns a record that lacks only its kind. Its objects are committed.
func (c *capture) run(ctx context.Context) (r *record, err error) {
	info := c.sb.Info()
	r = &record{Sandbox: info.Name, Instance: instance(info)}
	if r.Baseline, err = c.baseline(info); err != nil {
		return nil, err
	}
	stamps := c.loadStamps(r.Instance)
	err = c.list(ctx, stamps)
	if errors.Is(err, fs.ErrPermission) && len(c.items) == 0 {
		if mode, opened := unlockTop(ctx, c.sb); opened {
			defer c.sb.Chmod(context.WithoutCancel(ctx), c.sb.Workspace(), mode) //nolint:errcheck // it has just worked
			err = c.list(ctx, stamps)
		}
	}
	if err != nil {
		return nil, err
	}
	if c.over {
		c.shed()
	}
	if err := c.read(ctx); err != nil {
		return nil, err
	}
	// The cache may name objects that never get committed: list looks for each.
	var saving sync.WaitGroup
	defer saving.Wait()
	saving.Go(func() { c.saveStamps(instance(info), c.items) })
	var top node
	if _, err := c.build(r, &top, "", c.items); err != nil {
		return nil, err
	}
	if err := c.set.Commit(); err != nil {
		return nil, err
	}
	r.Root = top.Hash
	return r, nil
}

// unlockTop opens a workspace whose own mode locks out its owner, as after
// chmod -R 644 ., and returns that mode. A scan does the same for what is below.
func unlockTop(ctx context.Context, sb *sandbox.Sandbox) (mode fs.FileMode, opened bool) {
	info, err := sb.Stat(ctx, sb.Workspace())
	if err != nil || info.Mode&0o700 == 0o700 {
		return 0, false
	}
	mode = info.Mode &^ fs.ModeType
	return mode, sb.Chmod(ctx, sb.Workspace(), mode|0o700) == nil
}

func garbled(name string) error {
	return driver.Errorf(fs.ErrInvalid, "the sandbox sent %.200q, which does not belong in its scan", name)
}

func (c *capture) spend(name string, size int64) error {
	if size < 0 || size > tree.DefaultLimits.Bytes-c.used.bytes {
		return driver.Errorf(fs.ErrInvalid, "with %.200q the workspace is over the limit of %d GiB", name, tree.DefaultLimits.Bytes>>30)
	}
	c.used.bytes += size
	return nil
}

// shed spends the limit anew, on the smallest files first.
func (c *capture) shed() {
	var files []*item
	for i := range c.items {
		if it := &c.items[i]; it.isFile() && !it.hidden {
			files = append(files, it)
		}
	}
	slices.SortStableFunc(files, func(a, b *item) int { return cmp.Compare(a.Size, b.Size) })
	c.used.bytes = 0
	for _, it := range files {
		if it.tooLarge = c.spend(it.path, it.Size) != nil; it.tooLarge {
			it.flags |= foreign
		}
	}
}

func (c *capture) list(ctx context.Context, stamps *stampReader) error {
	type level struct {
		dir, last string
		hidden    bool
	}
	open := []level{{}}
	c.items = make([]item, 0, len(stamps.rest)/48+len(c.fresh))
	return c.sb.Scan(ctx, ".", nil, func(e tree.Entry, _ io.Reader) (err error) {
		dir, base := split(e.Name)
		for len(open) > 1 && open[len(open)-1].dir != dir {
			open = open[:len(open)-1]
		}
		parent := &open[len(open)-1]
		it := item{name: base, mode: e.Mode, path: e.Name, hidden: parent.hidden, mounted: e.Marks&tree.Mounted != 0}
		badLink := it.isLink() && e.Marks&^tree.Ignored == 0 && (e.Link == "" || len(e.Link) > maxPath || strings.Contains(e.Link, "\x00"))
		if parent.dir != dir || !legalName(base) || e.Name[0] == '/' || base <= parent.last || badLink {
			return garbled(e.Name)
		}
		parent.last = base
		if c.used.names += int64(len(e.Name) + len(e.Link)); c.used.names > maxNames || len(c.items) == tree.DefaultLimits.Entries {
			return driver.Errorf(fs.ErrInvalid, "the workspace is over the limit of %d entries, or of %d MiB of names", tree.DefaultLimits.Entries, maxNames>>20)
		}
		if e.Marks&tree.Ignored != 0 {
			it.flags |= ignored
		}
		if e.Marks&(tree.Mounted|tree.Unreadable) != 0 || len(e.Name) > maxPath || it.isLink() && workspace.IsSecretLink(e.Link) {
			it.flags |= foreign
		} else if c.skip != nil && !it.hidden {
			if skip, err := c.skip(e.Name, &it.node); err != nil {
				return err
			} else if skip {
				it.flags |= skipped
			}
		}
		switch {
		case e.Mode.IsDir():
			open = append(open, level{dir: e.Name, hidden: it.hidden || !it.held()})
		case it.isLink():
			it.link = e.Link
		case e.Mode.IsRegular():
			it.sec, it.nsec, it.Size, it.stamp = e.ModTime.Unix(), int64(e.ModTime.Nanosecond()), e.Size, e.Stamp
			if k, ok := stamps.find(e.Name); ok && k.stamp == e.Stamp && k.Size == e.Size {
				it.Hash, it.hashed = k.Hash, true
			} else if w, ok := c.fresh[e.Name]; ok && w.modTime.Equal(e.ModTime) && w.Size == e.Size {
				it.Hash, it.hashed = w.Hash, true
			}
			if it.isFile() && !it.hidden {
				it.hashed = it.hashed && c.set.HasFile(it.File)
				if err = c.spend(e.Name, e.Size); err != nil && c.lenient {
					c.over, err = true, nil
				}
			}
		}
		c.items = append(c.items, it)
		return err
	})
}

// read stores the files whose content is not known.
func (c *capture) read(ctx context.Context) error {
	var batch []*item
	size := 0
	for i := range c.items {
		if it := &c.items[i]; it.isFile() && !it.hidden && !it.hashed {
			batch, size = append(batch, it), size+len(it.path)+1
		}
		if len(batch) > 0 && (size > maxBatch || i == len(c.items)-1) {
			if err := c.readBatch(ctx, batch); err != nil {
				return err
			}
			batch, size = nil, 0
		}
	}
	return nil
}

func (c *capture) readBatch(ctx context.Context, batch []*item) error {
	names := make([]string, len(batch))
	for i, it := range batch {
		names[i] = it.path
	}
	w, buf := &objects.FileWriter{Set: c.set}, make([]byte, 128<<10)
	return c.sb.Scan(ctx, ".", names, func(e tree.Entry, content io.Reader) error {
		if e.Mode.IsDir() {
			return driver.Errorf(fs.ErrPermission, "%.200q can no longer be read: try again", e.Name)
		}
		for len(batch) > 0 && batch[0].path != e.Name {
			batch = batch[1:]
		}
		if len(batch) == 0 || !e.Mode.IsRegular() {
			return garbled(e.Name)
		}
		it := batch[0]
		batch, c.used.bytes = batch[1:], c.used.bytes-it.Size
		if e.Marks != 0 {
			it.flags |= foreign
			return nil
		}
		err := c.spend(e.Name, e.Size)
		if err == nil {
			_, err = io.CopyBuffer(w, io.LimitReader(content, e.Size), buf)
		}
		if err == nil {
			it.File, err = w.End()
		}
		// The stamp stays the listing's: any change since then shows next time.
		it.mode, it.sec, it.nsec, it.hashed = e.Mode, e.ModTime.Unix(), int64(e.ModTime.Nanosecond()), true
		return err
	})
}

// build stores a directory from the items at the start that lie below it, and returns the rest.
func (c *capture) build(r *record, dir *node, name string, items []item) (_ []item, err error) {
	var listing []byte
	for len(items) > 0 && inside(name, items[0].path) {
		it := &items[0]
		switch items = items[1:]; {
		case it.hidden || it.isFile() && !it.hashed: // the second was deleted before it could be read
			continue
		case it.isDir():
			if items, err = c.build(r, &it.node, it.path, items); err != nil {
				return nil, err
			}
		case it.held():
			r.Files, r.Bytes = r.Files+1, r.Bytes+it.Size
		case !it.is(skipped) && len(r.Omitted) < maxOmitted:
			r.Omitted = append(r.Omitted, Omission{it.path, c.reason(it)})
		}
		if it.is(foreign | pinned) {
			dir.flags |= pinned
		}
		listing = it.append(listing)
	}
	dir.Hash, err = c.putDir(listing)
	return items, err
}

func (c *capture) reason(it *item) string {
	for _, m := range c.sb.Info().Mounts {
		if m.Target == driver.Abs(c.sb.Workspace(), it.path) && (m.Kind == sandbox.MountSecret || m.Kind == sandbox.MountMask) {
			return string(m.Kind)
		}
	}
	switch {
	case workspace.IsSecretLink(it.link):
		return "secret"
	case it.mounted:
		return "mount"
	case it.tooLarge:
		return tooLarge
	case it.is(foreign):
		return unreadable
	}
	return "special"
}
