//go:build linux

package local_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox"
)

const storedID = "AAAABBBBCCCCDDDDEEEEFFFFGG"

// formatOne is a kept sandbox's record as the first format has it. Every later
// release must open it.
const formatOne = `{"format":1,"protocol":1,"id":"` + storedID + `","name":"old","keep":true,"created":"2027-01-02T03:04:05Z",
"labels":{"team":"a"},"isolation":"namespace","network":"none","workspace":"/src","user":"1234","env":{"KEPT":"yes"},
"mounts":[{"kind":"tmpfs","target":"/scratch","size":1048576},{"kind":"volume","source":"cache","target":"/cache","readOnly":true}],
"idleTimeout":3600000000000}`

// store lays a sandbox out by hand.
func store(t *testing.T, dir, name, record string) {
	t.Helper()
	entry := filepath.Join(dir, "sandboxes", name)
	for _, sub := range []string{"workspace", "home", "tmp"} {
		require.NoError(t, os.MkdirAll(filepath.Join(entry, storedID, sub), 0o755))
	}
	require.NoError(t, errors.Join(
		os.WriteFile(entry+"/record.json", []byte(record), 0o600), os.WriteFile(entry+"/lock", nil, 0o600), unix.Mkfifo(entry+"/stop", 0o600),
		os.WriteFile(filepath.Join(entry, storedID, "workspace", "file"), []byte("stored\n"), 0o644)))
}

func TestFormatOneOpens(t *testing.T) {
	dir := t.TempDir()
	store(t, dir, "old", formatOne)
	require.NoError(t, errors.Join(os.MkdirAll(dir+"/volumes/cache", 0o755), os.WriteFile(dir+"/volumes/cache/hit", []byte("cached\n"), 0o644)))
	sb, err := provider(t, dir).Open(t.Context(), "old")
	require.NoError(t, err)
	assert.Equal(t, "stored\ncached\n/src yes 1234\n", output(t, sb, `touch /scratch/f; cat file /cache/hit; echo $PWD $KEPT $(id -u)`))
	assert.Equal(t, map[string]string{"team": "a"}, sb.Info().Labels)
	require.NoError(t, sb.Destroy(t.Context()))
	assert.FileExists(t, dir+"/volumes/cache/hit")
}

func TestARunningGuestOfAnotherReleaseIsReplaced(t *testing.T) {
	dir := t.TempDir()
	p := provider(t, dir)
	sb := create(t, p, sandbox.Spec{Name: "kept", Keep: true})
	output(t, sb, "echo whole >file")
	old := family(t, sb)
	name := dir + "/sandboxes/kept/record.json"
	record, err := os.ReadFile(name)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(name, []byte(strings.Replace(string(record), `"protocol":`, `"protocol":9`, 1)), 0o600))
	again, err := p.Open(t.Context(), "kept")
	require.NoError(t, err)
	assert.Equal(t, "whole\n", output(t, again, "cat file"))
	awaitGone(t, old)
	require.NoError(t, again.Destroy(t.Context()))
}

func TestManyOpenAStoppedSandboxAtOnce(t *testing.T) {
	p := provider(t, t.TempDir())
	powerCut(t, create(t, p, sandbox.Spec{Name: "kept", Keep: true}))
	opened := make([]*sandbox.Sandbox, 12)
	var wg sync.WaitGroup
	for i := range opened {
		wg.Go(func() {
			var err error
			opened[i], err = p.Open(t.Context(), "kept")
			assert.NoError(t, err)
		})
	}
	wg.Wait()
	require.NotContains(t, opened, (*sandbox.Sandbox)(nil))
	for _, sb := range opened {
		output(t, sb, "echo >>/dev/shm/count") // one guest has one /dev/shm
	}
	assert.Equal(t, "12\n", output(t, opened[0], "wc -l </dev/shm/count"))
	require.NoError(t, p.Destroy(t.Context(), "kept"))
}

func TestPruneKeepsWhatItCannotDecideOn(t *testing.T) {
	dir := t.TempDir()
	with := func(from, to string) string { return strings.Replace(formatOne, from, to, 1) }
	store(t, dir, "old", formatOne)
	store(t, dir, "newer", with(`"format":1`, `"format":99`))
	store(t, dir, "damaged", formatOne[:40])
	store(t, dir, "expired", with(`"name":"old"`, `"name":"expired","expires":"2001-01-01T00:00:00Z"`))
	store(t, dir, "orphan", with(`"name":"old","keep":true`, `"name":"orphan"`))
	past := time.Now().Add(-30 * 24 * time.Hour)
	unused, half := "images/"+strings.Repeat("a", 32), ".tmp-ZZZZZZZZZZZZZZZZZZZZ"
	for _, name := range []string{"sandboxes/foreign", "sandboxes/" + half, unused, "images/foreign"} {
		require.NoError(t, errors.Join(os.MkdirAll(dir+"/"+name, 0o700), os.Chtimes(dir+"/"+name, past, past)))
	}
	p := provider(t, dir)
	reasons := func(items []sandbox.PruneItem) map[string]string {
		m := map[string]string{}
		for _, item := range items {
			m[item.Name] = item.Reason
		}
		return m
	}

	capped, err := p.Driver().Prune(t.Context(), 1)
	require.NoError(t, err)
	assert.Equal(t, []sandbox.PruneItem{{Name: half, Reason: "it was left half made or half deleted"}}, capped.Removed)
	assert.Contains(t, reasons(capped.Kept)["orphan"], "limit")

	report, err := p.Prune(t.Context())
	require.NoError(t, err)
	assert.Len(t, report.Removed, 2)
	kept := reasons(report.Kept)
	for name, why := range map[string]string{"old": "kept", "newer": "upgrade", "damaged": "damaged", "foreign": "no record"} {
		assert.Contains(t, kept[name], why)
	}
	assert.Equal(t, []string{"damaged", "foreign", "newer", "old"}, names(t, dir+"/sandboxes"))
	assert.DirExists(t, dir+"/"+unused, "a record that cannot be read may use it")
	_, err = p.Open(t.Context(), "newer")
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorIs(t, p.Destroy(t.Context(), "foreign"), fs.ErrNotExist)

	require.NoError(t, errors.Join(os.RemoveAll(dir+"/sandboxes/newer"), os.RemoveAll(dir+"/sandboxes/damaged")))
	_, err = p.Prune(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []string{"foreign"}, names(t, dir+"/images"))
}

func TestNothingOutlivesAKilledKeeperOrGuest(t *testing.T) {
	for _, level := range levels {
		for victim := range 2 {
			p := provider(t, openDir(t))
			sb := create(t, p, sandbox.Spec{Isolation: level})
			output(t, sb, "setsid sleep 600 &")
			pids := family(t, sb)
			require.NoError(t, unix.Kill(pids[victim], unix.SIGKILL))
			awaitGone(t, pids)
			_, err := sb.Run(t.Context(), sandbox.Cmd{Script: "true"})
			assert.True(t, errors.Is(err, sandbox.ErrUnavailable) || errors.Is(err, sandbox.ErrLost), err)
			require.NoError(t, sb.Close())
			list, err := p.List(t.Context())
			require.NoError(t, err)
			assert.Empty(t, list)
		}
	}
}

func TestNothingSecretIsOnDisk(t *testing.T) {
	dir := t.TempDir()
	p := provider(t, dir)
	secret := []sandbox.Mount{{Kind: sandbox.MountSecret, Target: "token", Data: []byte("canary-secret")}}
	create(t, p, sandbox.Spec{Env: map[string]string{"TOKEN": "canary-variable"}, Mounts: secret})
	kept := create(t, p, sandbox.Spec{Keep: true, Mounts: secret})
	require.NoError(t, filepath.WalkDir(dir+"/sandboxes", func(name string, d fs.DirEntry, err error) error {
		if err == nil && d.Type().IsRegular() {
			data, _ := os.ReadFile(name)
			assert.NotRegexp(t, "canary|Y2FuYXJ5", string(data), name)
		}
		return err
	}))
	require.NoError(t, kept.Destroy(t.Context()))
}
