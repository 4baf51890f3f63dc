//go:build linux

package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox-guest/internal/account"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// wide returns the file calls of a workspace that takes many batches, both by its files and by its directories.
func wide(t *testing.T, user *account.User) *Files {
	dir := t.TempDir()
	for i := range 2 * batchesAhead * batchEntries {
		name := fmt.Sprint(dir, "/flat/", i, []string{"", ".o"}[i%2])
		if i%4 == 0 {
			name = fmt.Sprint(dir, "/deep/", i%7, "/", i%31, "/", i)
		}
		require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o755))
		require.NoError(t, os.WriteFile(name, make([]byte, i%9), 0o644))
	}
	require.NoError(t, errors.Join(os.WriteFile(dir+"/.gitignore", []byte("*.o\n"), 0o644), os.Symlink("../deep", dir+"/flat/link")))
	return New(dir, "", account.Book{Default: user})
}

func (f *Files) each(ctx context.Context, fn func(tree.Entry) error) error {
	return f.Scan(ctx, driver.ScanRequest{Dir: driver.Path{Name: "."}}, func(e tree.Entry, _ io.Reader) error { return fn(e) })
}

func descriptors(t *testing.T) int {
	open, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	return len(open)
}

func TestListingsAreWholeAndInOrder(t *testing.T) {
	f := wide(t, &account.User{})
	var want []tree.Entry
	require.NoError(t, filepath.Walk(f.workspace, func(name string, info fs.FileInfo, err error) error {
		if name, below := strings.CutPrefix(name, f.workspace+"/"); below && err == nil {
			e := tree.Entry{Name: name, Mode: info.Mode(), ModTime: info.ModTime()}
			if e.Link, _ = os.Readlink(f.workspace + "/" + name); e.Mode.IsRegular() {
				e.Size = info.Size()
			}
			if strings.HasSuffix(name, ".o") {
				e.Marks = tree.Ignored
			}
			want = append(want, e)
		}
		return err
	}))
	for _, scans := range []int{1, 2 * cap(f.turns)} {
		var all sync.WaitGroup
		for range scans {
			all.Go(func() {
				var got []tree.Entry
				assert.NoError(t, f.each(t.Context(), func(e tree.Entry) error {
					e.Stamp = 0
					got = append(got, e)
					return nil
				}))
				assert.Equal(t, want, got)
			})
		}
		all.Wait()
	}
}

func TestAListingThatWaitsOrEndsEarlyHoldsNothing(t *testing.T) {
	f := wide(t, &account.User{})
	before := descriptors(t)
	for _, last := range []int{1, batchEntries, batchesAhead * batchEntries} {
		ctx, cancel := context.WithCancel(t.Context())
		seen := 0
		require.ErrorIs(t, f.each(ctx, func(tree.Entry) error {
			if seen++; seen == last {
				assert.Less(t, descriptors(t), before+(batchesAhead+2)*batchDirs)
				// Every turn comes free while the client keeps the scan waiting.
				for range cap(f.turns) {
					f.turns <- struct{}{}
					defer func() { <-f.turns }()
				}
				cancel()
			}
			return nil
		}), context.Canceled)
		cancel()
		assert.Equal(t, last, seen)
		assert.Empty(t, f.turns)
		assert.Equal(t, before, descriptors(t))
	}
}

func TestAFileThatBecomesADirectoryIsNotListedAsEmpty(t *testing.T) {
	f := wide(t, &account.User{})
	const last = "z"
	require.NoError(t, os.WriteFile(f.workspace+"/"+last, nil, 0o644))
	var got tree.Entry
	require.NoError(t, f.each(t.Context(), func(e tree.Entry) error {
		if got = e; e.Name != ".gitignore" {
			return nil
		}
		return errors.Join(os.Remove(f.workspace+"/"+last), os.MkdirAll(f.workspace+"/"+last+"/below", 0o755))
	}))
	assert.Equal(t, last, got.Name)
	assert.Equal(t, tree.Unreadable, got.Marks)
}

func TestAllOfAListingHasItsUsersRights(t *testing.T) {
	if os.Getuid() != 0 {
		t.Skip("this test needs root, to act as another user")
	}
	const nobody = 65534
	user := &account.User{UID: nobody, GID: nobody, Other: true}
	f := wide(t, user)
	// The user may read the names in flat, but look at none. Its own directory is unlocked for it.
	require.NoError(t, errors.Join(
		os.Chmod(filepath.Dir(f.workspace), 0o755), os.Chmod(f.workspace, 0o755), os.Chmod(f.workspace+"/flat", 0o744),
		os.Chown(f.workspace+"/deep/0/0", nobody, nobody), os.Chmod(f.workspace+"/deep/0/0", 0),
	))
	if err := user.Do(func() error { _, err := os.Stat(f.workspace); return err }); err != nil {
		t.Skipf("this test needs a temporary directory that other users can reach: %v", err)
	}
	unlocked := 0
	require.NoError(t, f.each(t.Context(), func(e tree.Entry) error {
		assert.Equal(t, strings.HasPrefix(e.Name, "flat/"), e.Marks&tree.Unreadable != 0, e.Name)
		if strings.HasPrefix(e.Name, "deep/0/0/") {
			unlocked++
		}
		return nil
	}))
	assert.NotZero(t, unlocked)
	info, err := os.Stat(f.workspace + "/deep/0/0")
	require.NoError(t, err)
	assert.Zero(t, info.Mode().Perm())
}
