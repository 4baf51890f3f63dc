package seed

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAGrowingCloneIsStopped(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "f"), make([]byte, 11), 0o600))
	for _, limits := range []Limits{{Bytes: 10}, {Entries: 1}} {
		var err error
		watch(t.Context(), dir, limits, func(cause error) { err = cause })
		assert.ErrorIs(t, err, fs.ErrInvalid)
	}
}

func TestAGuardAllowsNoWayPastItsProxy(t *testing.T) {
	t.Setenv("no_proxy", "*")
	for want, g := range map[string]Guard{
		"https:file": {Protocols: []string{"https", "ssh", "git", "ext", "file"}, Proxy: "http://proxy.test"},
		"":           {Protocols: []string{"https"}},
	} {
		cmd := git(t.Context(), "", allProtocols)
		g.confine(cmd, allProtocols, t.TempDir())
		assert.Contains(t, cmd.Env, "GIT_ALLOW_PROTOCOL="+want)
		assert.NotContains(t, cmd.Env, "no_proxy=*")
	}
}
