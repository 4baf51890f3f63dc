package checkpoint

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

func TestRestoreEqualsTheOriginal(t *testing.T) {
	r := newRig(t)
	rapid.Check(t, func(t *rapid.T) {
		first := edited(t, files{}, true)
		second := edited(t, first, true)
		sb := r.sandbox(nil)
		defer sb.Close()
		become(t, sb, first)
		id := r.take(sb)
		become(t, sb, second)
		undo, err := r.Rollback(ctx, sb, id)
		require.NoError(t, err)
		require.Equal(t, first, inSandbox(t, sb))

		require.NoError(t, r.Delete(ctx, id))
		_, err = r.Collect(ctx)
		require.NoError(t, err)
		require.Equal(t, second, r.restored(t, undo.ID))
		require.NoError(t, r.Delete(ctx, undo.ID))
	})
}

func TestOnlyWhatIsNewIsStored(t *testing.T) {
	r := newRig(t)
	big := noise(2, 3<<20)
	sb := r.sandbox(files{"big": plain(big), "copy": plain(big), "text": plain(strings.Repeat("words ", 100_000))})
	c, err := r.Take(ctx, sb, "")
	require.NoError(t, err)
	assert.Equal(t, 3, c.Files)
	assert.EqualValues(t, 2*len(big)+600_000, c.Bytes)
	first := r.size()
	assert.InDelta(t, len(big), first, 10_000)

	r.take(sb)
	assert.Equal(t, first, r.size())
	put(t, sb, files{"big": plain(big + "more")})
	r.take(sb)
	assert.InDelta(t, first, r.size(), 1000)

	_, err = r.Rollback(ctx, sb, c.ID)
	require.NoError(t, err)
	info, err := sb.Stat(ctx, "big")
	require.NoError(t, err)
	assert.True(t, info.ModTime.Equal(always))
}

func TestMountsAreLeftOutAndLeftAlone(t *testing.T) {
	r := newRig(t)
	theirs := r.take(r.sandbox(files{"token": plain("x"), "hidden/f": plain("x"), "own": plain("x")}))
	sb := r.sandbox(files{"d/mine": plain("mine")}, sandbox.Mount{Kind: sandbox.MountTmpfs, Target: "d/scratch"},
		sandbox.Mount{Kind: sandbox.MountSecret, Target: "token", Data: []byte("canary")}, sandbox.Mount{Kind: sandbox.MountMask, Target: "hidden"})
	require.NoError(t, sb.WriteFile(ctx, "d/scratch/f", []byte("theirs"), 0o644))
	c, err := r.Take(ctx, sb, "")
	require.NoError(t, err)
	assert.Equal(t, []Omission{{"d/scratch", "mount"}, {"token", "secret"}}, c.Omitted)
	assert.Equal(t, files{"d": directory, "d/mine": plain("mine")}, r.restored(t, c.ID))

	_, err = r.Rollback(ctx, sb, theirs)
	require.NoError(t, err)
	now := inSandbox(t, sb)
	assert.Equal(t, plain("theirs"), now["d/scratch/f"])
	assert.Equal(t, plain("x"), now["own"])
	assert.NotContains(t, now, "d/mine")
	assert.NotContains(t, now, "hidden")
	token, err := sb.ReadFile(ctx, "token")
	require.NoError(t, err)
	assert.Equal(t, "canary", string(token))

	_, err = r.Rollback(ctx, sb, r.take(r.sandbox(files{"d": plain("a file")})))
	assert.ErrorIs(t, err, fs.ErrExist)
	assert.Equal(t, now, inSandbox(t, sb))

	_, err = r.Rollback(ctx, r.sandbox(nil, sandbox.Mount{Kind: sandbox.MountVolume, Source: "v", Target: "/workspace"}), theirs)
	assert.ErrorIs(t, err, fs.ErrPermission)
}

func TestLabelsAndLifetimes(t *testing.T) {
	r := newRig(t)
	sb := r.sandbox(files{"f": plain(noise(1, 50_000))})
	_, err := r.Find(sb.Info(), "")
	require.ErrorIs(t, err, fs.ErrNotExist)
	good, err := r.Take(ctx, sb, "good")
	require.NoError(t, err)
	put(t, sb, files{"f": plain(noise(2, 50_000))})
	latest := r.take(sb)
	undo, err := r.Rollback(ctx, sb, good.ID)
	require.NoError(t, err)
	for ref, want := range map[string]string{"": latest, "good": good.ID, undo.ID: undo.ID} {
		c, err := r.Find(sb.Info(), ref)
		require.NoError(t, err)
		assert.Equal(t, want, c.ID)
	}
	_, err = r.Find(r.sandbox(nil).Info(), "good")
	assert.ErrorIs(t, err, fs.ErrNotExist, "a label is its sandbox's own")
	assert.ErrorIs(t, r.Label(ctx, latest, "a\x1b[2J"), fs.ErrInvalid)
	assert.ErrorIs(t, r.Delete(ctx, "../format"), fs.ErrNotExist)

	require.NoError(t, r.Retire(ctx, sb.Info()))
	records, err := r.records()
	require.NoError(t, err)
	for _, stored := range records {
		if stored.ID == good.ID {
			assert.Zero(t, stored.Expires)
			continue
		}
		assert.WithinDuration(t, time.Now().Add(Retention), stored.Expires, time.Hour)
		stored.Expires = time.Now().Add(-time.Second)
		require.NoError(t, r.save(recordsDir, stored.ID, stored))
	}
	require.NoError(t, r.Tidy(ctx))
	_, err = r.Get(latest)
	require.NoError(t, err, "it is too soon to tidy")
	done, err := r.Collect(ctx)
	require.NoError(t, err)
	assert.Equal(t, 2, done.Expired)
	assert.InDelta(t, 50_000, done.Freed, 1000)
	assert.Equal(t, files{"f": plain(noise(1, 50_000))}, r.restored(t, good.ID))
}

func TestDamageIsReportedAndNeverRestored(t *testing.T) {
	good := files{"a": plain(noise(1, 300)), "d": directory, "d/b": plain("text"), "l": link("a")}
	rapid.Check(t, func(rt *rapid.T) {
		r := newRig(t)
		source := r.sandbox(good)
		id := r.take(source)
		packs, _ := filepath.Glob(r.path(packsDir, "*"))
		victim := rapid.SampledFrom([]string{packs[0], packs[0], r.path(recordsDir, id)}).Draw(rt, "file")
		data, err := os.ReadFile(victim)
		require.NoError(rt, err)
		if at := rapid.IntRange(0, len(data)-1).Draw(rt, "at"); rapid.Bool().Draw(rt, "cut") {
			data = data[:at]
		} else {
			data[at] ^= 1 << rapid.IntRange(0, 7).Draw(rt, "bit")
		}
		require.NoError(rt, os.WriteFile(victim, data, 0o600))
		r.Store, err = Open(r.dir)
		require.NoError(rt, err)

		sb := r.sandbox(files{"mine": plain("mine")})
		if _, err = r.Rollback(ctx, sb, id); err == nil {
			require.Equal(rt, good, inSandbox(rt, sb), "a bit that zstd does not use")
			return
		}
		require.ErrorIs(rt, err, ErrDamaged)
		require.Equal(rt, files{"mine": plain("mine")}, inSandbox(rt, sb))
		require.ErrorIs(rt, r.Verify(ctx), ErrDamaged)
		require.ErrorContains(rt, r.Verify(ctx), id)

		again := r.take(source)
		require.NoError(rt, r.Delete(ctx, id))
		_, err = r.Collect(ctx)
		require.NoError(rt, err)
		require.NoError(rt, r.Verify(ctx))
		require.Equal(rt, good, r.restored(rt, again))
	})
}

func TestOpenRefusesWhatIsNotItsOwn(t *testing.T) {
	_, err := Open(hostCopy(t, files{"tmp/precious": plain("")}))
	assert.ErrorIs(t, err, fs.ErrExist)
	_, err = Open(hostCopy(t, files{"format": plain("sandseam checkpoints 2\n")}))
	assert.ErrorContains(t, err, "upgrade")
}

// A faulty is a driver whose scan is a fixed tree.
type faulty struct {
	driver.Provider
	listing, content []tree.Entry
}

func (f faulty) Create(ctx context.Context, spec driver.Spec) (driver.Sandbox, error) {
	sb, err := f.Provider.Create(ctx, spec)
	return scanner{sb, f}, err
}

type scanner struct {
	driver.Sandbox
	fixed faulty
}

func (s scanner) Scan(_ context.Context, req driver.ScanRequest, visit tree.Visitor) error {
	entries := s.fixed.listing
	if len(req.Read) > 0 {
		entries = s.fixed.content
	}
	for _, e := range entries {
		if err := visit(e, strings.NewReader("")); err != nil {
			return err
		}
	}
	return nil
}

func TestAScanIsNotTrusted(t *testing.T) {
	r := newRig(t)
	type list = []tree.Entry
	for name, f := range map[string]faulty{
		"dots":         {listing: list{{Name: "..", Mode: fs.ModeDir}}},
		"absolute":     {listing: list{{Name: "/a"}}},
		"empty":        {listing: list{{}}},
		"twice":        {listing: list{{Name: "a"}, {Name: "a"}}},
		"below a link": {listing: list{{Name: "a", Mode: fs.ModeSymlink, Link: "/"}, {Name: "a/b"}}},
		"empty link":   {listing: list{{Name: "a", Mode: fs.ModeSymlink}}},
		"huge":         {listing: list{{Name: "a", Size: 1 << 62}}},
		"grown huge":   {listing: list{{Name: "a"}}, content: list{{Name: "a", Size: 1 << 62}}},
		"not asked":    {listing: list{{Name: "a"}}, content: list{{Name: "b"}}},
	} {
		f.Provider = r.p.Driver()
		sb, err := sandbox.NewProvider(f).Create(ctx, sandbox.Spec{})
		require.NoError(t, err)
		_, err = r.Take(ctx, sb, "")
		assert.ErrorIs(t, err, fs.ErrInvalid, name)
		require.NoError(t, sb.Close())
	}
}

func FuzzParseDir(f *testing.F) {
	f.Add((&node{name: "b", mode: fs.ModeSymlink, link: "x"}).append((&node{name: "a", mode: 0o644, sec: -1}).append(nil)))
	f.Fuzz(func(t *testing.T, data []byte) {
		nodes, _ := parseDir(data)
		for _, n := range nodes {
			require.True(t, legalName(n.name))
		}
	})
}

// The fixture was written by version 1, and every later version must read it.
func TestFormat1(t *testing.T) {
	r := newRig(t)
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/format-1")))
	var err error
	r.Store, err = Open(dir)
	require.NoError(t, err)
	_, err = r.Collect(ctx)
	require.NoError(t, err)
	list, err := r.List()
	require.NoError(t, err)
	require.Len(t, list, 1)
	assert.Equal(t, []any{"fixture", Manual, []Omission{{"token", "secret"}}}, []any{list[0].Label, list[0].Kind, list[0].Omitted})
	assert.Equal(t, files{
		"empty": directory, "d": directory, "d/run\xff": {0o755, "new\n"}, "link": link("d"), "large": plain(strings.Repeat("x", 1<<20+1)),
	}, r.restored(t, list[0].ID))
	review, err := r.ReviewCheckpoint(ctx, list[0].ID)
	require.NoError(t, err)
	defer review.Close()
	assert.Equal(t, []string{`M "d/run\377"`}, summary(review))
}

func TestTheCacheFindsEveryFileThatStayed(t *testing.T) {
	r := newRig(t)
	all := files{}
	for i := range 2000 {
		all[fmt.Sprint([]string{"a/", "a.", "a0", "a-/b/"}[i%4], i)] = plain(fmt.Sprint(i))
	}
	sb := r.sandbox(all)
	r.take(sb)
	require.NoError(t, sb.RemoveAll(ctx, "a-"))
	put(t, sb, files{"a/new": plain(""), "a.": plain("")})
	s, err := r.begin(ctx)
	require.NoError(t, err)
	defer s.end()
	c := capture{session: s, sb: sb}
	require.NoError(t, c.list(ctx, s.loadStamps(instance(sb.Info()))))
	for _, it := range c.items {
		_, old := all[it.path]
		require.Equal(t, old, it.hashed, it.path)
	}
}
