package main

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestASecretsFileCannotBeMounted(t *testing.T) {
	dir := t.TempDir()
	file, link := filepath.Join(dir, "key"), filepath.Join(t.TempDir(), "link")
	require.NoError(t, os.WriteFile(file, []byte("a-value-for-this-test"), 0o600))
	require.NoError(t, os.Symlink(file, link))
	start := func(mount string) error {
		_, err := parseFlags([]string{"--base", t.TempDir(), "--token", "a-token-for-these-tests-only", "--bind-secret", "KEY:" + link + "=a.test", "--allow-mount", mount}, io.Discard)
		return err
	}
	for _, mount := range []string{"*", file, dir, filepath.Dir(dir) + ":rw"} {
		assert.ErrorContains(t, start(mount), "would let a sandbox read the file of the secret KEY", mount)
	}
	assert.NoError(t, start(t.TempDir()))
}
