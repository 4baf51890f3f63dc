package config_test

import (
	"encoding/json"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/sandseam/sandseam/sandbox"
	workspace "github.com/sandseam/sandseam/sandbox-workspace"
	"github.com/sandseam/sandseam/sandbox-workspace/config"
)

const sample = `version = 1
source = "."
hide = [".env", 'conf/secret']
git_identity = false
setup = ["""
cd web
export NAME=café
""", ["npm ci", "go mod download"]]

[[mounts]]
source = 'data/file'
target = "~/file"
`

func TestFilesAsTheyAreSaved(t *testing.T) {
	crlf := strings.ReplaceAll(sample, "\n", "\r\n")
	utf16 := func(order unicode.Endianness) string {
		text, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(crlf)
		require.NoError(t, err)
		return text
	}
	for name, text := range map[string]string{
		"clean":           sample,
		"CRLF":            crlf,
		"Notepad":         "\ufeff" + crlf,
		"PowerShell":      utf16(unicode.LittleEndian),
		"big-endian":      utf16(unicode.BigEndian),
		"no last newline": strings.TrimSpace(sample),
		"tabs":            strings.ReplaceAll(sample, " = ", "\t=\t"),
		"backslashes":     strings.NewReplacer("conf/", `conf\`, "data/", `data\`).Replace(sample),
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t)
			m.files("", text)
			m.opts.Dir = filepath.Join(m.project, "data")
			cfg := m.load()
			require.Equal(t, workspace.Definition{
				Spec:    sandbox.Spec{Env: map[string]string{}},
				Project: m.project,
				Source:  workspace.Source{Dir: m.project, Confined: true},
				Hide:    []string{".env", "conf/secret"},
				Setup:   []workspace.Step{{"cd web\nexport NAME=café\n"}, {"npm ci", "go mod download"}},
				Mounts: []workspace.Mount{{
					Kind: sandbox.MountHost, Source: filepath.Join(m.project, "data", "file"), Target: "~/file", Confined: true,
				}},
			}, cfg.Definition)
			require.Equal(t, 10, cfg.Settings[len(cfg.Settings)-2].Line)
		})
	}
}

func TestMistakes(t *testing.T) {
	for text, want := range map[string]string{
		"\nsetpu = []":        `:2: unknown key "setpu": did you mean "setup"?`,
		"Network = 'none'":    `:1: unknown key "Network": did you mean "network"?`,
		"[environment]\nA=''": `:1: unknown key "environment": did you mean "env"?`,
		"[[mounts]]\nsource='data'\n[[mounts]]\n\ntraget=''":   `:5: unknown key "mounts.traget": did you mean "target"?`,
		"mounts = [\n{source='data'},\n{writeable=true},\n]":   `:3: unknown key "mounts.writeable": did you mean "writable"?`,
		"[[mounts]]\nsource='data'\nsetup=[]":                  `:3: unknown key "mounts.setup": to set setup, move it above`,
		"[env]\nA='1'\nsetup=['make']":                         `:3: env.setup must be text`,
		"mounts = [{source='absent'}]":                         `no such file or directory: make it`,
		"mounts = [{source='data'},\n{source='./data/'}]":      `:2: the mount at /workspace/data is given twice`,
		"mounts = [{kind='tmpfs', target='/t', source='x'}]":   `mounts.source goes only with`,
		"source = { dir = '.', ref = 'main' }":                 `source.ref goes only with git`,
		"source = 'https://me:canary@example.com/a.git'":       `holds a password`,
		"\n" + `source = "web\site"`:                           `:2: invalid escape`,
		"setup = ['caf\xe9']":                                  `save the file as UTF-8`,
		"setup = [['a', ['b']]]":                               `setup must be text`,
		"source =\u00a0'.'":                                    `no-break spaces`,
		"source = “.”":                                         `curly quotes`,
		"network = 'host'":                                     `use none, open`,
		"ttl = 60":                                             `such as "90s"`,
		"memory = 'lots'":                                      `such as "512m"`,
		"hide = ['../x']":                                      `bad pattern`,
		"secrets.A = 'canary'":                                 `secrets.A must be a reference`,
		"version = 2\nnew = 1":                                 `upgrade sandseam`,
		"a = " + strings.Repeat("[", 9000) + "1":               `:1: `,
		"# " + strings.Repeat("x", config.MaxFile):             `more than 256 KiB`,
		"files = [{target='f', content='', source='data'}]":    `exactly one of`,
		"mounts = [{source='~other/data', target='/d'}]":       `only ~/ is understood`,
		"mounts = [{target='/d', remove=true, writable=true}]": `goes only with`,
	} {
		m := newMachine(t)
		m.files("", text)
		_, err := m.try()
		if assert.ErrorContains(t, err, want) {
			assert.NotContains(t, err.Error(), "canary")
		}
	}
}

func TestSettingsShowNoSecretAndLoadWritesNothing(t *testing.T) {
	m := newMachine(t)
	t.Setenv("SOURCE", "canary")
	m.files(`
secrets.A.env = "SOURCE"
secrets.B.file = "~/private/key"
env.API_KEY = "canary"
env.DATABASE = "postgres://me:canary@db/app"
env.INDEX = "https://canary@example.com/simple"`, "")
	m.opts.Backend = "ssh://me:canary@far"
	text, err := json.Marshal(m.load().Settings)
	require.NoError(t, err)
	require.NotContains(t, string(text), "canary")
	require.Contains(t, string(text), "postgres://me:***@db/app")
	_, err = os.Stat(filepath.Join(m.home, ".local"))
	require.ErrorIs(t, err, fs.ErrNotExist)
}

func TestTheBuiltInLayerHasOnlyAnIdentity(t *testing.T) {
	if _, err := exec.LookPath("git"); err != nil && os.Getenv("SANDSEAM_TEST_ALL") != "1" {
		t.Skip("this test needs git")
	}
	m := newMachine(t)
	m.write(".gitconfig", "[include]\npath = more\n[credential]\nhelper = store\n")
	m.write("more", "[user]\nname = Some One\nemail = one@example.com\nsigningkey = key\n")
	def := m.load().Definition
	require.Equal(t, workspace.Identity{Name: "Some One", Email: "one@example.com"}, def.Identity())
	def.Identity = nil
	require.Equal(t, workspace.Definition{Project: m.project, Spec: sandbox.Spec{Env: map[string]string{}}}, def)
}

// FuzzUntrusted checks that no file panics, and that none gets anything of the host.
func FuzzUntrusted(f *testing.F) {
	for _, text := range []string{sample, mountsProject, "[skills.a]\nsource='data'\n[agent]\nconfig='~'", "files=[{source='.',target='a'}]\nimage=1"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		m := newMachine(t)
		m.files("git_identity = false", text)
		cfg, err := m.try()
		if err != nil {
			return
		}
		def := cfg.Definition
		require.Empty(t, def.Secrets)
		require.Empty(t, def.Source.Git+def.Spec.Image+def.Spec.User)
		require.NotEqual(t, sandbox.NetworkOpen, def.Spec.Network)
		paths := []string{def.Source.Dir, def.Source.Tar}
		for _, mount := range def.Mounts {
			require.False(t, mount.Writable)
			paths = append(paths, mount.Source)
		}
		for _, file := range append(def.Files, def.Skills...) {
			require.Empty(t, file.Git)
			paths = append(paths, file.Path)
		}
		for _, name := range paths {
			require.True(t, name == "" || strings.HasPrefix(name+"/", m.project+"/"), name)
		}
	})
}
