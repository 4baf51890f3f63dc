package checkpoint

import (
	"cmp"
	"context"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox-workspace/internal/objects"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// TrackOptions say where a workspace's files came from.
type TrackOptions struct {
	// Project is the host's directory that was copied, which [Review.Apply] changes. It may be empty.
	Project string
	// Hide has patterns, in the form of .gitignore's lines, of paths that no review shows or applies.
	Hide []string
	// Seed spares reading the files back from the sandbox. It may be nil.
	Seed *Seed
}

// A Seed stores files on their way into a new sandbox, in which nothing runs.
// Pass its Through to the seed's options, and then itself to [Store.Track].
type Seed struct {
	ctx    context.Context
	store  *Store
	mounts []path
	files  map[string]written
}

// NewSeed returns a Seed for sb. The context bounds its waiting for the store.
func (s *Store) NewSeed(ctx context.Context, sb *sandbox.Sandbox) *Seed {
	return &Seed{ctx, s, mountsBelow(sb.Info()), map[string]written{}}
}

// Through passes on a tree that goes to the top of the workspace.
func (s *Seed) Through(src tree.Source) tree.Source {
	return func(visit tree.Visitor) error {
		session, err := s.store.begin(s.ctx)
		if err != nil {
			return err
		}
		defer session.end()
		w := &objects.FileWriter{Set: session.set}
		err = src(func(e tree.Entry, content io.Reader) error {
			if !e.Mode.IsRegular() || e.Link != "" || inGit(e.Name) || covers(s.mounts, e.Name) {
				return visit(e, content)
			}
			if err := visit(e, io.TeeReader(content, w)); err != nil {
				return err
			}
			f, err := w.End()
			s.files[e.Name] = written{f, e.ModTime}
			return err
		})
		if err != nil {
			return err
		}
		return session.set.Commit()
	}
}

// Track makes the workspace as it is now the baseline of its reviews. Call it
// right after seeding: all that is there then is reviewed, whatever git ignores.
func (s *Store) Track(ctx context.Context, sb *sandbox.Sandbox, opts TrackOptions) error {
	_, err := s.track(ctx, sb, opts, &baseline{})
	return err
}

func (s *Store) track(ctx context.Context, sb *sandbox.Sandbox, opts TrackOptions, b *baseline) (rest places, err error) {
	err = s.with(ctx, "keep the baseline of "+sb.Name(), instance(sb.Info()), func(s *session) (err error) {
		if opts.Project != "" {
			if opts.Project, err = filepath.Abs(opts.Project); err != nil {
				return err
			}
		}
		c := capture{session: s, sb: sb, skip: func(_ string, n *node) (bool, error) { return isGit(n.name), nil }}
		if opts.Seed != nil {
			c.fresh = opts.Seed.files
		}
		r, err := c.run(ctx)
		if err != nil {
			return err
		}
		b.Root, b.Project, b.Hide, b.Workspace = r.Root, path(opts.Project), opts.Hide, path(sb.Workspace())
		err = s.setBaseline(sb.Info(), b)
		rest = c.unreviewed(b)
		return err
	})
	return rest, err
}

// Tracked reports whether a sandbox has a baseline.
func (s *Store) Tracked(info sandbox.Info) bool {
	b, _ := s.baseline(info)
	return b != nil
}

// Accept moves the baseline to the workspace as it is now, and applies nothing.
// After a setup, it keeps what that made out of reviews.
func (s *Store) Accept(ctx context.Context, sb *sandbox.Sandbox) error {
	_, err := s.accept(ctx, sb)
	return err
}

func (s *Store) accept(ctx context.Context, sb *sandbox.Sandbox) (rest places, err error) {
	err = s.with(ctx, "move the baseline of "+sb.Name(), instance(sb.Info()), func(s *session) error {
		r, c, err := s.reviewable(ctx, sb, nil)
		if err != nil {
			return err
		}
		r.Baseline.Root, rest = r.Root, c.unreviewed(r.Baseline)
		return s.setBaseline(sb.Info(), r.Baseline)
	})
	return rest, err
}

func (s *session) setBaseline(info sandbox.Info, b *baseline) error {
	for _, name := range mountsBelow(info) {
		if !slices.Contains(b.Mounts, name) {
			b.Mounts = append(b.Mounts, name)
		}
	}
	// A sandbox that ends unseen must not hold its files in the store for ever.
	if b.Expires = info.Expires; !info.Keep {
		b.Expires = cmp.Or(b.Expires, time.Now().Add(90*24*time.Hour).Round(0))
	}
	return s.save(baselinesDir, instance(info), b)
}

// reviewable captures the workspace without .git and the new files that git ignores,
// but for the places that also picks, with all below them. It may be nil.
func (s *session) reviewable(ctx context.Context, sb *sandbox.Sandbox, also func(name string) bool) (*record, *capture, error) {
	b, err := s.baseline(sb.Info())
	if b == nil {
		return nil, nil, cmp.Or(err, errUntracked("sandbox "+sb.Name()))
	}
	base, picked := s.finder(b.Root), ""
	c := &capture{session: s, sb: sb, lenient: true, skip: func(name string, n *node) (bool, error) {
		switch {
		case picked != "" && inside(picked, name):
			return false, nil
		case also != nil && also(name):
			picked = name
			return false, nil
		case !n.is(ignored):
			return isGit(n.name), nil
		}
		was, err := base.find(name)
		return !was.held(), err
	}}
	r, err := c.run(ctx)
	return r, c, err
}

// isGit reports whether any file system could take a name for ".git". Letter
// case does not count on most of macOS's and Windows's, nor do invisible
// characters on HFS+, and NTFS has short names, streams and silent endings.
func isGit(base string) bool {
	if !strings.ContainsAny(base, "gG") {
		return false
	}
	base = strings.Map(func(r rune) rune {
		if r >= 0x200c && r <= 0x200f || r >= 0x202a && r <= 0x202e || r >= 0x206a && r <= 0x206f || r == 0xfeff {
			return -1
		}
		return r
	}, base)
	base, _, _ = strings.Cut(base, ":")
	base = strings.TrimRight(base, ". ")
	return strings.EqualFold(base, ".git") || strings.EqualFold(base, "git~1")
}

func inGit(name string) bool {
	for base := range strings.SplitSeq(name, "/") {
		if isGit(base) {
			return true
		}
	}
	return false
}
