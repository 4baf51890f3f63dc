package checkpoint

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
	"github.com/sandseam/sandseam/sandbox/mock"
)

var ctx = context.Background()

// A file is an entry of a test's tree. Its text is a symlink's too.
type file struct {
	mode fs.FileMode
	text string
}

type files map[string]file

func plain(text string) file { return file{0o644, text} }
func link(text string) file  { return file{fs.ModeSymlink | 0o777, text} }

var directory = file{mode: fs.ModeDir | 0o755}

func (f file) GoString() string { return fmt.Sprintf("%v %d bytes %.40q", f.mode, len(f.text), f.text) }

// Every file has this time, so only its content can show that it changed.
var always = time.Unix(1_600_000_000, 123_456_700)

func (f files) source(visit tree.Visitor) error {
	for _, name := range slices.Sorted(maps.Keys(f)) {
		e := tree.Entry{Name: name, Mode: f[name].mode, ModTime: always}
		if e.Mode.IsRegular() {
			e.Size = int64(len(f[name].text))
		} else {
			e.Link = f[name].text
		}
		if err := visit(e, strings.NewReader(f[name].text)); err != nil {
			return err
		}
	}
	return nil
}

func read(t require.TestingT, src tree.Source) files {
	found := files{}
	require.NoError(t, src(func(e tree.Entry, content io.Reader) error {
		data, err := io.ReadAll(content)
		found[e.Name] = file{e.Mode, e.Link + string(data)}
		return err
	}))
	return found
}

func inSandbox(t require.TestingT, sb *sandbox.Sandbox) files {
	return read(t, func(visit tree.Visitor) error { return sb.ReadTree(ctx, ".", visit) })
}

func onHost(t require.TestingT, dir string) files {
	root, err := os.OpenRoot(dir)
	require.NoError(t, err)
	defer root.Close()
	return read(t, tree.Dir(root, nil))
}

func hostCopy(t *testing.T, f files) string {
	dir := t.TempDir()
	root, err := os.OpenRoot(dir)
	require.NoError(t, err)
	defer root.Close()
	require.NoError(t, tree.Extract(root, f.source, tree.RequireEmpty))
	return dir
}

// replace makes the workspace hold just f.
func replace(t require.TestingT, sb *sandbox.Sandbox, f files) {
	entries, err := sb.ReadDir(ctx, ".")
	require.NoError(t, err)
	for _, e := range entries {
		require.NoError(t, sb.RemoveAll(ctx, e.Name))
	}
	put(t, sb, f)
}

func put(t require.TestingT, sb *sandbox.Sandbox, f files) {
	require.NoError(t, sb.WriteTree(ctx, ".", f.source, tree.Replace))
}

// A rig is a store and a provider of mock sandboxes.
type rig struct {
	*Store
	t *testing.T
	p *sandbox.Provider
}

func newRig(t *testing.T) rig {
	s, err := Open(filepath.Join(t.TempDir(), "store"))
	require.NoError(t, err)
	return rig{s, t, mock.New(t).Provider()}
}

func (r rig) sandbox(f files, mounts ...sandbox.Mount) *sandbox.Sandbox {
	sb, err := r.p.Create(ctx, sandbox.Spec{Mounts: mounts})
	require.NoError(r.t, err)
	put(r.t, sb, f)
	return sb
}

func (r rig) take(sb *sandbox.Sandbox) string {
	c, err := r.Take(ctx, sb, "")
	require.NoError(r.t, err)
	return c.ID
}

func (r rig) restored(t require.TestingT, id string) files {
	sb, err := r.Restore(ctx, r.p, sandbox.Spec{}, id)
	require.NoError(t, err)
	defer sb.Close()
	return inSandbox(t, sb)
}

// tracked returns a project, and a sandbox that was copied from it.
func (r rig) tracked(f files, mounts ...sandbox.Mount) (string, *sandbox.Sandbox) {
	dir, sb := hostCopy(r.t, f), r.sandbox(f, mounts...)
	require.NoError(r.t, r.Track(ctx, sb, TrackOptions{Project: dir}))
	return dir, sb
}

func (r rig) review(sb *sandbox.Sandbox) *Review {
	review, err := r.Review(ctx, sb)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { review.Close() })
	return review
}

func summary(r *Review) (lines []string) {
	for _, c := range r.Changes() {
		lines = append(lines, c.String())
	}
	return lines
}

func patchOf(t require.TestingT, r *Review, style Style) string {
	var text bytes.Buffer
	require.NoError(t, r.Patch(&text, style))
	return text.String()
}

func noise(seed byte, n int) string {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return string(data)
}

var (
	large = strings.Repeat(noise(1, 4096), 256)
	// Few names, so that edits meet: "a.b" sorts between "a" and "a/b".
	names = rapid.SampledFrom([]string{"a", "a.b", "b", "-x", "sp ace ", "q\"\\\t", "line\nbreak\xff", "é"})
	lines = rapid.Map(rapid.SliceOf(rapid.SampledFrom([]string{"one\n", "two\n", "three\r\n", "\n", "-- a\n", "@@ x\n", "\\ y\n", "end", "\xff\x1b"})),
		func(parts []string) string { return strings.Join(parts, "") })
	texts = rapid.OneOf(lines, lines, lines, rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return "\x00" + string(b) }))
)

// edited is f after some random edits. Odd adds large files, and modes that git cannot tell apart.
func edited(t *rapid.T, f files, odd bool) files {
	f = maps.Clone(f)
	modes, dirModes := []fs.FileMode{0o644, 0o755}, []fs.FileMode{0o755}
	if odd {
		modes, dirModes = append(modes, 0o400, 0o666, fs.ModeSetuid|0o711), append(dirModes, 0o555, 0o700, fs.ModeSticky|0o777, fs.ModeSetgid|0o775)
	}
	for range rapid.IntRange(0, 8).Draw(t, "edits") {
		parts := rapid.SliceOfN(names, 1, 3).Draw(t, "path")
		name := strings.Join(parts, "/")
		if len(f) > 0 && rapid.Bool().Draw(t, "existing") {
			name = rapid.SampledFrom(slices.Sorted(maps.Keys(f))).Draw(t, "name")
		}
		was := f[name]
		maps.DeleteFunc(f, func(other string, _ file) bool { return other == name || inside(name, other) })
		switch kind := rapid.IntRange(0, 40).Draw(t, "kind"); {
		case kind == 40 && odd:
			f[name] = plain(large + texts.Draw(t, "tail"))
		case kind%5 == 0:
			f[name] = file{rapid.SampledFrom(modes).Draw(t, "mode"), texts.Draw(t, "text")}
		case kind%5 == 1:
			f[name] = file{rapid.SampledFrom(modes).Draw(t, "mode"), was.text + rapid.OneOf(rapid.Just(""), texts).Draw(t, "more")}
		case kind%5 == 2:
			f[name] = link(rapid.SampledFrom([]string{"a", "../..", "/no/where"}).Draw(t, "link"))
		case kind%5 == 3:
			f[name] = file{mode: fs.ModeDir | rapid.SampledFrom(dirModes).Draw(t, "mode")}
		}
		for dir, _ := split(name); dir != ""; dir, _ = split(dir) {
			if !f[dir].mode.IsDir() {
				f[dir] = directory
			}
		}
	}
	return f
}

// become is replace, with the setuid and setgid bits that a tree arrives without.
func become(t require.TestingT, sb *sandbox.Sandbox, f files) {
	replace(t, sb, f)
	for name, f := range f {
		if f.mode&(fs.ModeSetuid|fs.ModeSetgid) != 0 {
			require.NoError(t, sb.Chmod(ctx, name, f.mode&^fs.ModeType))
		}
	}
}
