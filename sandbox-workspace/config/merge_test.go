package config_test

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandseam/sandseam/sandbox"
	workspace "github.com/sandseam/sandseam/sandbox-workspace"
	"github.com/sandseam/sandseam/sandbox-workspace/config"
)

// A model is what the layers so far should come to.
type model struct {
	sizes     map[string]int64 // of the tmpfs at each target
	env       map[string]string
	hide      map[string]bool
	setup     []workspace.Step
	processes int
	layers    map[string]config.Layer
}

func some(t *rapid.T, words ...string) []string {
	return rapid.SliceOfDistinct(rapid.SampledFrom(words), rapid.ID).Draw(t, "names")
}

// draw adds a layer to the model, and returns it both as a file and as flags.
func (m *model) draw(t *rapid.T, layer config.Layer) (text string, flags config.Options) {
	isFile := layer != config.Flags
	var top, tables strings.Builder
	top.WriteString("git_identity = false\n")
	if n := rapid.IntRange(0, 3).Draw(t, "processes"); n > 0 {
		fmt.Fprintf(&top, "processes = %d\n", n)
		flags.Flags.Spec.Limits.Processes, m.processes, m.layers["processes"] = n, n, layer
	}
	flags.Flags.Spec.Env = map[string]string{}
	for _, name := range some(t, "A", "B", "C") {
		if isFile && rapid.Bool().Draw(t, "remove") {
			fmt.Fprintf(&top, "env.%s = false\n", name)
			delete(m.env, name)
			delete(m.layers, "env."+name)
			continue
		}
		value := rapid.StringMatching(`[a-z ]{0,3}`).Draw(t, "value")
		fmt.Fprintf(&top, "env.%s = %q\n", name, value)
		flags.Flags.Spec.Env[name], m.env[name], m.layers["env."+name] = value, value, layer
	}
	for _, name := range some(t, "a", "a/b", "c") {
		target := fmt.Sprintf(rapid.SampledFrom([]string{"%s", "./%s/", "/workspace/%s"}).Draw(t, "spelling"), name)
		fmt.Fprintf(&tables, "[[mounts]]\ntarget = %q\n", target)
		size := rapid.Int64Range(-1, 2).Draw(t, "size")
		if size < 0 {
			tables.WriteString("remove = true\n")
			flags.Unmount = append(flags.Unmount, target)
			delete(m.sizes, name)
			continue
		}
		// With no size, a lower layer's must not show through.
		if tables.WriteString("kind = 'tmpfs'\n"); size > 0 {
			fmt.Fprintf(&tables, "size = %d\n", size)
		}
		m.sizes[name] = size
		flags.Flags.Spec.Mounts = append(flags.Flags.Spec.Mounts, sandbox.Mount{Kind: sandbox.MountTmpfs, Target: target, Size: size})
	}
	if isFile {
		hide, steps := some(t, "x", "y"), some(t, "one", "two")
		fmt.Fprintf(&top, "hide = %s\nsetup = %s\n", list(hide), list(steps))
		for _, name := range hide {
			m.hide[name] = true
		}
		for _, script := range steps {
			m.setup = append(m.setup, workspace.Step{script})
		}
	}
	return top.String() + tables.String(), flags
}

func list(words []string) string { return strings.ReplaceAll(fmt.Sprintf("%q", words), " ", ", ") }

func TestMergeRules(t *testing.T) {
	host := newMachine(t)
	rapid.Check(t, func(t *rapid.T) {
		want := model{sizes: map[string]int64{}, env: map[string]string{}, hide: map[string]bool{}, layers: map[string]config.Layer{}}
		user, _ := want.draw(t, config.User)
		project, _ := want.draw(t, config.Project)
		_, flags := want.draw(t, config.Flags)
		host.t, host.opts.Flags, host.opts.Unmount = t, flags.Flags, flags.Unmount
		host.files(user, project)
		host.trust()
		cfg := host.load()

		def, sizes, layers := cfg.Definition, map[string]int64{}, map[string]config.Layer{}
		for _, m := range def.Mounts {
			sizes[strings.TrimPrefix(path.Clean(m.Target), "/workspace/")] = m.Size
		}
		for _, s := range cfg.Settings {
			if s.Key == "processes" || strings.HasPrefix(s.Key, "env.") {
				layers[s.Key] = s.Layer
			}
		}
		require.Len(t, def.Mounts, len(want.sizes))
		require.Equal(t, want.sizes, sizes)
		require.Equal(t, want.env, def.Spec.Env)
		require.Equal(t, want.processes, def.Spec.Limits.Processes)
		require.Equal(t, want.setup, def.Setup)
		require.Equal(t, want.layers, layers)
		require.ElementsMatch(t, slices.Collect(maps.Keys(want.hide)), def.Hide)
	})
}

func TestAVariableAndASecretShareTheirName(t *testing.T) {
	m := newMachine(t)
	m.files("secrets.A.env = 'X'\nenv.B = 'plain'", "env.A = 'plain'")
	m.opts.Flags.Secrets = []workspace.Secret{{Name: "B", Env: "Y"}}
	m.trust()
	def := m.load().Definition
	require.Equal(t, map[string]string{"A": "plain"}, def.Spec.Env)
	require.Equal(t, m.opts.Flags.Secrets, def.Secrets)
}

func TestAMountedWorkspaceTakesTheSourcesPlace(t *testing.T) {
	m := newMachine(t)
	m.files("", `source = "."`)
	m.opts.Flags.Spec.Mounts = []sandbox.Mount{{Source: m.project, Target: "/workspace", Writable: true}}
	require.Empty(t, m.load().Definition.Source.Dir)
}
