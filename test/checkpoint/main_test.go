//go:build linux

// Package checkpoint_test tests checkpoints and reviews on real sandboxes.
package checkpoint_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	_ "github.com/sandseam/sandseam/sandbox-docker"
	_ "github.com/sandseam/sandseam/sandbox-local"
	_ "github.com/sandseam/sandseam/sandbox-ssh"
	"github.com/sandseam/sandseam/sandbox-workspace/checkpoint"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
	"github.com/sandseam/sandseam/test/internal/need"
)

// A rig is a store and a local backend.
type rig struct {
	*checkpoint.Store
	t        *testing.T
	p        *sandbox.Provider
	dir, url string
}

func newRig(t *testing.T) rig {
	r := rig{t: t, dir: t.TempDir(), url: "local:?dir=" + need.PublicDir(t)}
	var err error
	r.Store, err = checkpoint.Open(r.dir)
	require.NoError(t, err)
	r.p = connect(t, r.url)
	t.Cleanup(func() {
		list, err := r.p.List(ctx)
		assert.NoError(t, err)
		for _, info := range list {
			if info.Keep {
				assert.NoError(t, r.p.Destroy(ctx, info.Name))
			}
		}
	})
	return r
}

var ctx = context.Background()

func connect(t *testing.T, url string) *sandbox.Provider {
	p, err := sandbox.OpenProvider(ctx, url)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, p.Close()) })
	return p
}

func (r rig) create(spec sandbox.Spec) *sandbox.Sandbox {
	sb, err := r.p.Create(ctx, spec)
	require.NoError(r.t, err)
	return sb
}

func (r rig) take(sb *sandbox.Sandbox) checkpoint.Checkpoint {
	r.t.Helper()
	c, err := r.Take(ctx, sb, "")
	require.NoError(r.t, err)
	return c
}

func (r rig) rollBack(sb *sandbox.Sandbox, id string) (undo string) {
	r.t.Helper()
	c, err := r.Rollback(ctx, sb, id)
	require.NoError(r.t, err)
	return c.ID
}

func changes(t *testing.T) func(*checkpoint.Review, error) []string {
	return func(review *checkpoint.Review, err error) (lines []string) {
		t.Helper()
		require.NoError(t, err)
		defer review.Close()
		for _, c := range review.Changes() {
			lines = append(lines, c.String())
		}
		return lines
	}
}

func sh(t *testing.T, sb *sandbox.Sandbox, script string) string {
	t.Helper()
	res, err := sb.Run(ctx, sandbox.Cmd{Script: "set -e\n" + script})
	require.NoError(t, err)
	require.Zero(t, res.ExitCode, "%s", res.Stderr)
	return string(res.Stdout)
}

// project makes a directory of the host from names and contents.
func project(t *testing.T, pairs ...string) string {
	dir := need.PublicDir(t)
	for i := 0; i < len(pairs); i += 2 {
		name := filepath.Join(dir, pairs[i])
		require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o755))
		require.NoError(t, os.WriteFile(name, []byte(pairs[i+1]), 0o644))
	}
	return dir
}

// A state has the hash of each regular file.
type state map[string]string

func stateOf(t *testing.T, src tree.Source) state {
	t.Helper()
	found := state{}
	require.NoError(t, src(func(e tree.Entry, content io.Reader) error {
		sum := sha256.New()
		_, err := io.Copy(sum, content)
		if e.Mode.IsRegular() {
			found[e.Name] = fmt.Sprintf("%.6x", sum.Sum(nil))
		}
		return err
	}))
	return found
}

func inSandbox(t *testing.T, sb *sandbox.Sandbox) state {
	t.Helper()
	return stateOf(t, func(visit tree.Visitor) error { return sb.ReadTree(ctx, ".", visit) })
}

func onHost(t *testing.T, dir string) state {
	t.Helper()
	root, err := os.OpenRoot(dir)
	require.NoError(t, err)
	defer root.Close()
	return stateOf(t, tree.Dir(root, nil))
}
