package sandboxtest_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
	"github.com/sandseam/sandseam/sandbox/sandboxtest"
)

// faulty breaks a provider by changing its Specs, or by wrapping its sandboxes.
type faulty struct {
	driver.Provider
	spec func(*driver.Spec)
	wrap func(box) driver.Sandbox
}

func (f faulty) Create(ctx context.Context, spec driver.Spec) (driver.Sandbox, error) {
	if f.spec != nil {
		f.spec(&spec)
	}
	sb, err := f.Provider.Create(ctx, spec)
	if err != nil || f.wrap == nil {
		return sb, err
	}
	return f.wrap(box{sb}), nil
}

type box = struct{ driver.Sandbox }

func wrapped[T interface {
	~struct{ driver.Sandbox }
	driver.Sandbox
}]() faulty {
	return faulty{wrap: func(b box) driver.Sandbox { return T(b) }}
}

type writesInPlace box

func (b writesInPlace) WriteFile(ctx context.Context, req driver.WriteRequest, r io.Reader) error {
	data, err := io.ReadAll(io.LimitReader(r, 8<<20))
	return errors.Join(err, b.Sandbox.WriteFile(ctx, req, bytes.NewReader(data)))
}

type replacesTheName box

func (b replacesTheName) WriteFile(ctx context.Context, req driver.WriteRequest, r io.Reader) error {
	_ = b.Change(ctx, driver.Change{Path: req.Path, Op: driver.ChangeRemove})
	return b.Sandbox.WriteFile(ctx, req, r)
}

type appliesUmask box

func (b appliesUmask) WriteFile(ctx context.Context, req driver.WriteRequest, r io.Reader) error {
	req.Mode &^= 0o022
	return b.Sandbox.WriteFile(ctx, req, r)
}

type manglesNames box

func (b manglesNames) ReadDir(ctx context.Context, dir driver.Path) ([]driver.FileInfo, error) {
	list, err := b.Sandbox.ReadDir(ctx, dir)
	for i := range list {
		list[i].Name = strings.ToValidUTF8(list[i].Name, "?")
	}
	return list, err
}

// reads changes each read before the mock sees it.
type reads struct {
	driver.Sandbox
	change func(*driver.ReadRequest)
}

func (b reads) ReadFile(ctx context.Context, req driver.ReadRequest, w io.Writer) error {
	b.change(&req)
	return b.Sandbox.ReadFile(ctx, req, w)
}

func reading(change func(*driver.ReadRequest)) faulty {
	return faulty{wrap: func(b box) driver.Sandbox { return reads{b.Sandbox, change} }}
}

type losesClasses box

func (b losesClasses) Change(ctx context.Context, req driver.Change) error {
	if err := b.Sandbox.Change(ctx, req); err != nil {
		return errors.New(err.Error())
	}
	return nil
}

type overwrites box

func (b overwrites) WriteTree(ctx context.Context, req driver.TreeRequest, src tree.Source) error {
	req.Policy = tree.Replace
	return b.Sandbox.WriteTree(ctx, req, src)
}

type neverCloses box

func (neverCloses) Close() error { return nil }

type alwaysDestroys box

func (b alwaysDestroys) Close() error { return b.Destroy(context.Background()) }

type neverPauses box

func (neverPauses) Pause(context.Context) error { return nil }

type inventsResults box

func (inventsResults) Glob(context.Context, driver.GlobRequest) (driver.GlobResult, error) {
	return driver.GlobResult{}, nil
}

func eachMount(change func(*driver.Mount)) faulty {
	return faulty{spec: func(s *driver.Spec) {
		for i := range s.Mounts {
			change(&s.Mounts[i])
		}
	}}
}

func TestBrokenDriversFail(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		fault           faulty
		name, complaint string
	}{
		"half a write stays":     {wrapped[writesInPlace](), "10-write/all-or-nothing", `the file "f"`},
		"a write replaces links": {wrapped[replacesTheName](), "10-write/through-a-symlink", `the file "real/f"`},
		"a write removes first":  {wrapped[replacesTheName](), "10-write/readers-see-no-half", "unexpected error: read"},
		"umask applies":          {wrapped[appliesUmask](), "10-write/parents-and-modes", "the mode of a/b/666"},
		"names become UTF-8":     {wrapped[manglesNames](), "10-write/any-legal-name", "the entries of moved"},
		"errors lose classes":    {wrapped[losesClasses](), "09-paths/errors-have-classes", fs.ErrNotExist.Error()},
		"trees overwrite":        {wrapped[overwrites](), "trees/policies", "RequireEmpty over files"},
		"Close does nothing":     {wrapped[neverCloses](), "12-lifetime/close-destroys", "still listed"},
		"Close destroys kept":    {wrapped[alwaysDestroys](), "12-lifetime/kept-until-destroyed", "there is no sandbox"},
		"Pause does nothing":     {wrapped[neverPauses](), "capabilities/pause", "a call while paused"},
		"an absent call answers": {wrapped[inventsResults](), "capabilities/absent-ones-are-refused", "Capabilities.Search"},

		"long reads are cut": {reading(func(r *driver.ReadRequest) { r.Length = 4 << 20 }), "10-write/exact-bytes", "got 4194304 bytes"},
		"offsets are lost":   {reading(func(r *driver.ReadRequest) { r.Offset = 0 }), "files/ranges", "bytes at 7"},
		"paths are cleaned":  {reading(func(r *driver.ReadRequest) { r.Name = path.Clean(r.Name) }), "09-paths/symlinks-resolve-as-in-the-kernel", "link/../f"},
		"reads are root's":   {reading(func(r *driver.ReadRequest) { r.User = "root" }), "09-paths/calls-have-only-the-users-rights", "reading a file of mode 0"},

		"labels are lost":      {faulty{spec: func(s *driver.Spec) { s.Labels = nil }}, "11-create/describes-the-sandbox", "the labels"},
		"TTL is ignored":       {faulty{spec: func(s *driver.Spec) { s.TTL = 0 }}, "12-lifetime/ttl", "has expired"},
		"User is ignored":      {faulty{spec: func(s *driver.Spec) { s.User = "" }}, "14-enforced/user", "owner"},
		"Workspace is ignored": {faulty{spec: func(s *driver.Spec) { s.Workspace = "" }}, "14-enforced/workspace", "the workspace"},
		"Isolation falls back": {faulty{spec: func(s *driver.Spec) { s.Isolation = "" }}, "14-enforced/isolation", "the isolation"},
		"ReadOnly is ignored":  {eachMount(func(m *driver.Mount) { m.ReadOnly = false }), "14-mounts/volume", "writing cache/dir/f"},
		"Size is ignored":      {eachMount(func(m *driver.Mount) { m.Size = 0 }), "14-mounts/tmpfs", "past the size"},
		"masks are ignored": {faulty{spec: func(s *driver.Spec) {
			s.Mounts = slices.DeleteFunc(s.Mounts, func(m driver.Mount) bool { return m.Kind == driver.MountMask })
		}}, "14-mounts/masks-hide", "can be read"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cfg := mockConfig(t)
			sound := cfg.NewProvider
			cfg.Patience = time.Second
			cfg.NewProvider = func(t *testing.T) *sandbox.Provider {
				broken := tc.fault
				broken.Provider = sound(t).Driver()
				return sandbox.NewProvider(broken)
			}
			assert.Contains(t, strings.Join(sandboxtest.Failures(t, cfg, tc.name), "\n"), tc.complaint)
		})
	}
}

func TestASoundDriverHasNoFailures(t *testing.T) {
	assert.Empty(t, sandboxtest.Failures(t, mockConfig(t), "10-write/all-or-nothing"))
}
