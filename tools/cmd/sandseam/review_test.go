//go:build linux

package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox-workspace/checkpoint"
)

func TestMCPKeepsTheModelsChanges(t *testing.T) {
	b, dir := newBackend(t), t.TempDir()
	c := b.connect(protocols[0], nil, "--dir", dir, "--name", "keeps-changes")
	c.call("write", `{"path": "f", "content": "good\u001b]0;title\u0007\n"}`)
	assert.Contains(t, c.call("checkpoint", `{}`), "Saved checkpoint")
	c.call("bash", `{"command": "echo bad >f"}`)
	assert.Contains(t, c.call("diff", `{}`), "+bad")
	assert.Contains(t, c.call("rollback", `{}`), "Rolled back")
	c.leave()

	store, err := checkpoint.Open("")
	require.NoError(t, err)
	list, err := store.List()
	require.NoError(t, err)
	var id string
	for _, c := range list {
		if c.Sandbox == "keeps-changes" && c.Kind == checkpoint.Kept {
			id = c.ID
		}
	}
	require.NotEmpty(t, id)

	terminal := onConsole(t, b.command("diff", id))
	terminal.expect(`\+good\\x1b\]0;title\\a`)
	terminal.ends(0)
	assert.NotContains(t, terminal.text(), "\x1b]")

	require.NoError(t, b.command("apply", id, "--yes").Run())
	text, err := os.ReadFile(filepath.Join(dir, "f"))
	require.NoError(t, err)
	assert.Equal(t, "good\x1b]0;title\a\n", string(text))
}
