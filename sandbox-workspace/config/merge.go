package config

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/sandseam/sandseam/sandbox"
	workspace "github.com/sandseam/sandseam/sandbox-workspace"
	"github.com/sandseam/sandseam/sandbox/driver"
)

var order = []Layer{BuiltIn, User, Project, Flags}

func below(a, b Layer) bool { return slices.Index(order, a) < slices.Index(order, b) }

// valueOf returns the last value that has that id.
func valueOf[T any](settings []Setting, id string) (v T) {
	for _, s := range settings {
		if s.id == id {
			v, _ = s.data.(T)
		}
	}
	return v
}

// targets spells each path of the sandbox in one way.
type targets struct{ workspace string }

func targetsOf(settings []Setting) targets {
	return targets{path.Clean(cmp.Or(valueOf[string](settings, "workspace"), driver.DefaultWorkspace))}
}

// abs puts the home, which is not yet known, where it most often is.
func (t targets) abs(name string) string {
	if name == "~" || strings.HasPrefix(name, "~/") {
		return path.Join("/home/sandbox", name[1:])
	}
	return driver.Abs(t.workspace, name)
}

// id completes those of the form "kind at target".
func (t targets) id(s Setting) string {
	for _, kind := range []string{atMount, atFile, atPersist} {
		if target, ok := strings.CutPrefix(s.id, kind); ok {
			return kind + t.abs(target)
		}
	}
	return s.id
}

const (
	atMount   = "mount at "
	atFile    = "file at "
	atPersist = "persist at "
)

// merge returns the settings in force. Of those with one id the last wins whole.
func merge(all []Setting) (kept []Setting) {
	t, last := targetsOf(all), map[string]int{}
	for i, s := range all {
		last[t.id(s)] = i
	}
	for i, s := range all {
		if s.apply != nil && (s.id == "" || last[t.id(s)] == i) {
			kept = append(kept, s)
		}
	}
	return kept
}

// checkTwice refuses a layer that contradicts itself, since one of the two would be ignored.
func checkTwice(all []Setting) error {
	type key struct {
		layer Layer
		id    string
	}
	t, seen := targetsOf(all), map[key]bool{}
	for _, s := range all {
		k := key{s.Layer, t.id(s)}
		if s.id != "" && seen[k] {
			return invalid("%s: the %s is given twice: keep one", s.Place(), k.id)
		}
		seen[k] = true
	}
	return nil
}

// withoutCoveredSource lets a higher layer mount the workspace in place of a copy.
func withoutCoveredSource(settings []Setting) []Setting {
	t := targetsOf(settings)
	i := slices.IndexFunc(settings, func(s Setting) bool { return t.id(s) == atMount+t.workspace })
	if i < 0 {
		return settings
	}
	mount := settings[i]
	if m, _ := mount.data.(workspace.Mount); m.Kind != sandbox.MountHost {
		return settings
	}
	return slices.DeleteFunc(settings, func(s Setting) bool { return s.id == "source" && below(s.Layer, mount.Layer) })
}
