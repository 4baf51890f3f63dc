//go:build linux

package prefix_test

import (
	"net/url"
	"testing"

	prefix "github.com/sandseam/sandseam/examples/backend"
	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/sandboxtest"
)

func TestConformance(t *testing.T) {
	home := t.TempDir()
	sandboxtest.Run(t, sandboxtest.Config{
		NewProvider: func(*testing.T) *sandbox.Provider { return prefix.New([]string{"env", "HOME=" + home}, home) },
		SameMachine: true,
		Owner:       &sandboxtest.Owner{URL: "prefix:?command=env&dir=" + url.QueryEscape(home), Env: []string{"HOME=" + home}},
	})
}
