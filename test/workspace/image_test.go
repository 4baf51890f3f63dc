//go:build linux

package workspace_test

import (
	"context"
	"crypto/rand"
	"os"
	"strings"
	"testing"

	"github.com/moby/moby/client"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	egress "github.com/sandseam/sandseam/sandbox-egress"
	workspace "github.com/sandseam/sandseam/sandbox-workspace"
)

func TestTheKeyCoversWhatAnImagesNameStandsFor(t *testing.T) {
	s := on(t, "docker")
	engine, err := client.New(client.WithHost(os.Getenv("SANDSEAM_TEST_DOCKER")))
	require.NoError(t, err)
	defer engine.Close()
	word := strings.ToLower(rand.Text())
	removeLater := func(image string) {
		t.Cleanup(func() {
			_, err := engine.ImageRemove(context.Background(), image, client.ImageRemoveOptions{Force: true})
			assert.NoError(t, err)
		})
	}
	// A sandbox goes before its image.
	ensure := func(def workspace.Definition, want workspace.Origin) *workspace.Workspace {
		w, err := workspace.Ensure(t.Context(), s.p, def, s.opts)
		require.NoError(t, err)
		if w.Origin == workspace.Created && def.Spec.Image == "" {
			removeLater(w.Info().Image)
		}
		s.destroyLater(w.Name())
		require.Equal(t, want, w.Origin)
		return w
	}

	files := dir(t)
	s.opts.Backend = strings.Replace(s.opts.Backend, "image=sbx/debian", "build="+files, 1)
	p, err := sandbox.OpenProvider(t.Context(), s.opts.Backend)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, p.Close()) })
	s.p = egress.Select(p, func(sandbox.Info) (*egress.Gate, error) { return nil, nil })

	tagged := workspace.Definition{Spec: sandbox.Spec{Image: "sbx/moved:" + word}}
	for _, version := range []string{"1", "2"} {
		require.NoError(t, os.WriteFile(files+"/Dockerfile", []byte("FROM sbx/debian\nENV V="+version+word+"\n"), 0o644))
		built := ensure(workspace.Definition{}, workspace.Created).Info().Image
		ensure(workspace.Definition{}, workspace.Resumed)

		_, err = engine.ImageTag(t.Context(), client.ImageTagOptions{Source: built, Target: tagged.Spec.Image})
		require.NoError(t, err)
		if version == "1" {
			removeLater(tagged.Spec.Image)
		}
		require.Equal(t, version+word, s.sh(ensure(tagged, workspace.Created), "echo $V"))
	}
}
