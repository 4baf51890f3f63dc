package checkpoint

import (
	"slices"
	"strings"

	"github.com/sandseam/sandseam/sandbox"
	workspace "github.com/sandseam/sandseam/sandbox-workspace"
)

// hider tells which paths no review shows or applies.
func (b *baseline) hider() func(name string) bool {
	hidden := workspace.Definition{
		Spec: sandbox.Spec{Workspace: string(b.Workspace)}, Source: workspace.Source{Dir: string(b.Project)}, Project: string(b.HideFrom), Hide: b.Hide,
	}.Hidden
	return func(name string) bool {
		// A change there could take the place of another's staged content.
		if len(name) >= len(staging) && strings.HasPrefix(fold(name), staging) {
			return true
		}
		// Mounts in any letter case, since the project's file system may not tell them apart.
		return inGit(name) || len(b.Hide) > 0 && hidden(name) || slices.ContainsFunc(b.Mounts, func(m path) bool {
			return len(name) >= len(m) && strings.EqualFold(name[:len(m)], string(m)) && (len(name) == len(m) || name[len(m)] == '/')
		})
	}
}
