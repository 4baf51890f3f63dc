//go:build linux

package watch

import (
	"io/fs"
	"maps"
	"os"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// listing maps each path below root to whether it is a directory.
func listing(t require.TestingT, root string) map[string]bool {
	paths := map[string]bool{}
	require.NoError(t, fs.WalkDir(os.DirFS(root), ".", func(name string, e fs.DirEntry, err error) error {
		if err == nil && !strings.HasPrefix(name, "mark") {
			paths[name] = e.IsDir()
		}
		return err
	}))
	return paths
}

// TestReplayGivesTheTree makes random changes, while the watch keeps up or lags.
// Each event must make sense after those before it, and name a path that existed.
func TestReplayGivesTheTree(t *testing.T) {
	base := t.TempDir()
	paths := rapid.SampledFrom([]string{"a", "b", "c", "a/a", "a/b", "b/a", "a/a/a", "b/a/b", "../out", "../out/a"})
	changes := []func(a, b string) error{
		func(a, _ string) error { return os.MkdirAll(a, 0o755) },
		func(a, _ string) error { return os.WriteFile(a, []byte("x"), 0o644) },
		unix.Rename,
		func(a, b string) error {
			return unix.Renameat2(unix.AT_FDCWD, a, unix.AT_FDCWD, b, unix.RENAME_EXCHANGE)
		},
		func(a, _ string) error { return os.RemoveAll(a) },
	}
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(base, "")
		require.NoError(t, err)
		root := dir + "/root"
		require.NoError(t, os.MkdirAll(root+"/a/a", 0o755))
		p := start(t, root, nil)
		defer p.stop()
		model := listing(t, root)
		for range 4 {
			existed := maps.Clone(model)
			if rapid.Bool().Draw(t, "lag") {
				p.stall()
			}
			for range rapid.IntRange(1, 25).Draw(t, "changes") {
				change := changes[rapid.IntRange(0, len(changes)-1).Draw(t, "change")]
				// Many changes are impossible; those do nothing.
				_ = change(path.Join(root, paths.Draw(t, "a")), path.Join(root, paths.Draw(t, "b")))
				maps.Copy(existed, listing(t, root))
			}
			for _, e := range p.drain() {
				t.Log(e)
				isDir, present := model[e.Path]
				require.Contains(t, existed, e.Path)
				require.True(t, model[path.Dir(e.Path)], "%v outside a directory", e)
				require.Equal(t, e.Op != driver.EventCreate, present, e)
				require.True(t, !present || isDir == e.IsDir, e)
				if model[e.Path] = e.IsDir; e.Op == driver.EventRemove {
					delete(model, e.Path)
				}
			}
			require.Equal(t, listing(t, root), model)
		}
	})
}
