//go:build linux

package lxd

import (
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/spawn"
)

func TestLendable(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	guest, err := spawn.Guest(runtime.GOARCH)
	require.NoError(t, err)
	first := lendable(guest)
	require.FileExists(t, first)
	assert.Equal(t, first, lendable(guest))

	require.NoError(t, os.Chmod(first, 0o755))
	require.NoError(t, os.WriteFile(first, []byte("damaged"), 0o755))
	require.NoError(t, os.Chtimes(first, time.Time{}, time.Now().Add(-2*staleCopy)))
	assert.FileExists(t, lendable(guest))
	assert.NoFileExists(t, first)

	require.NoError(t, os.Chmod(filepath.Dir(first), 0o777))
	assert.Empty(t, lendable(guest), "from a directory that others can write")
}

// loan returns the host's file that is mounted as a sandbox's guest, if any.
func (r *rig) loan(t *testing.T, sb *sandbox.Sandbox) string {
	inst, err := r.api.instance(t.Context(), prefix+sb.Name())
	require.NoError(t, err)
	return inst.ExpandedDevices[guestDevice]["source"]
}

func TestALentGuest(t *testing.T) {
	onEachServer(t, func(t *testing.T, r *rig) {
		t.Setenv("XDG_CACHE_HOME", tempDir(t))
		p := r.provider(t, Options{})
		assert.Empty(t, r.loan(t, create(t, p, sandbox.Spec{Keep: true})), "a kept sandbox outlives the cache")
		sb := create(t, p, sandbox.Spec{TTL: time.Hour})
		file := r.loan(t, sb)
		require.FileExists(t, file)
		assert.Contains(t, r.outside(t, prefix+sb.Name(), "chmod 777 "+ownDir+"/guest-*"), "Read-only")

		require.NoError(t, os.Remove(file))
		require.NoError(t, sb.Pause(t.Context()))
		again, err := p.Open(t.Context(), sb.Name())
		require.NoError(t, err)
		assert.Equal(t, "up", sh(t, again, "echo up"))
		require.NoError(t, sb.Close())
		_, err = r.api.instance(t.Context(), prefix+sb.Name())
		assert.ErrorIs(t, err, os.ErrNotExist)
	})
}

func TestTheGuestIsPushedWhereALoanFails(t *testing.T) {
	onEachServer(t, func(t *testing.T, r *rig) {
		guest, err := spawn.Guest(runtime.GOARCH)
		require.NoError(t, err)
		for name, spoil := range map[string]func(t *testing.T, cache string){
			// The rig's server does not see what is mounted after its start.
			"unseen": func(t *testing.T, cache string) {
				require.NoError(t, syscall.Mount("tmpfs", cache, "tmpfs", syscall.MS_NOEXEC, ""))
				t.Cleanup(func() { assert.NoError(t, syscall.Unmount(cache, syscall.MNT_DETACH)) })
			},
			"not executable": func(t *testing.T, _ string) { require.NoError(t, os.Chmod(lendable(guest), 0o444)) },
		} {
			t.Run(name, func(t *testing.T) {
				cache := tempDir(t)
				t.Setenv("XDG_CACHE_HOME", cache)
				spoil(t, cache)
				p := r.provider(t, Options{})
				sb := create(t, p, sandbox.Spec{})
				assert.Equal(t, "up", sh(t, sb, "echo up"))
				assert.Empty(t, r.loan(t, sb))
				assert.True(t, p.Driver().(*provider).noLoans.Load())
			})
		}
	})
}
