package config_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox-workspace/config"
)

// A machine is a home, with a project and a directory of the user's in it.
type machine struct {
	t             require.TestingT
	home, project string
	opts          config.Options
}

func newMachine(t *testing.T) *machine {
	home, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	for _, name := range []string{"HOME", "USERPROFILE"} {
		t.Setenv(name, home)
	}
	for _, name := range []string{"XDG_CONFIG_HOME", "XDG_STATE_HOME", "DOCKER_HOST"} {
		t.Setenv(name, "")
	}
	m := &machine{t: t, home: home, project: filepath.Join(home, "project")}
	m.opts = config.Options{Dir: m.project, Backend: "local:"}
	m.write("private/key", "canary")
	m.write("project/data/file", "")
	m.write("project/.git/config", "")
	return m
}

func (m *machine) write(name, text string) {
	name = filepath.Join(m.home, name)
	require.NoError(m.t, os.MkdirAll(filepath.Dir(name), 0o755))
	require.NoError(m.t, os.WriteFile(name, []byte(text), 0o644))
}

func (m *machine) link(name, to string) {
	name = filepath.Join(m.home, name)
	require.NoError(m.t, os.RemoveAll(name))
	require.NoError(m.t, os.Symlink(to, name))
}

func (m *machine) files(user, project string) {
	m.write(".config/sandseam/config.toml", user)
	m.write("project/sandseam.toml", project)
}

func (m *machine) try() (*config.Config, error) { return config.Load(context.Background(), m.opts) }

func (m *machine) load() *config.Config {
	cfg, err := m.try()
	require.NoError(m.t, err)
	return cfg
}

func (m *machine) trust() {
	review, err := config.Inspect(m.opts)
	require.NoError(m.t, err)
	require.NoError(m.t, review.Trust())
}
