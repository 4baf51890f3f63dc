package config_test

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox-workspace/config"
)

const (
	mountsProject = `mounts = [{ source = ".", target = "/workspace", writable = true }]`
	guardsAPart   = `mounts = [{ source = "~/private", target = "/p", writable = true }, { kind = "tmpfs", target = "/p/keys" }]`
)

func TestRefusals(t *testing.T) {
	for name, c := range map[string]struct {
		user, project, on, mask string
		keep                    bool
		key, why                string
	}{
		"backend":              {project: `on = "ssh://far"`, key: "on", why: "backend"},
		"no isolation":         {project: `isolation = "none"`, key: "isolation", why: "lower"},
		"landlock":             {project: `isolation = "landlock"`, key: "isolation", why: "lower"},
		"below a VM":           {user: `isolation = "vm"`, project: `isolation = "container"`, on: "lxd:", key: "isolation", why: "lower"},
		"network":              {project: `network = "open"`, key: "network", why: "network"},
		"root":                 {project: `user = "root"`, key: "user", why: "rights"},
		"memory":               {user: `memory = "1g"`, project: `memory = "2g"`, key: "memory", why: "limit"},
		"cpus":                 {user: `cpus = 1`, project: `cpus = 1.5`, key: "cpus", why: "limit"},
		"processes":            {project: `processes = 100000`, key: "processes", why: "limit"},
		"ttl":                  {project: `ttl = "1m"`, key: "ttl", why: "your work"},
		"unmask by a copy":     {mask: "/workspace/data/file", project: `files = [{ source = "data", target = "k" }]`, key: "files.k", why: "masked"},
		"unmask by a mount":    {mask: "data/file", project: `mounts = [{ source = "data", target = "/m" }]`, key: "mounts./m", why: "masked"},
		"unmask by the source": {mask: "data/file", project: `source = "data"`, key: "source", why: "masked"},
		"unmask by a move":     {mask: "/workspace/.env", project: `workspace = "/w"`, key: "workspace", why: "masks"},
		"identity":             {user: `git_identity = false`, project: `git_identity = true`, key: "git_identity", why: "name"},
		"unhide":               {user: `hide = [".env"]`, project: `hide = ["!.env"]`, key: "hide", why: "undoes"},
		"variable":             {project: `secrets.A = { env = "A" }`, key: "secrets.A", why: "forwards"},
		"secret file":          {project: `secrets.A = { file = "data/file" }`, key: "secrets.A", why: "forwards"},
		"source above":         {project: `source = ".."`, key: "source", why: "outside"},
		"source at home":       {project: `source = "~/private"`, key: "source", why: "outside"},
		"source by link":       {project: `source = "out"`, key: "source", why: "outside"},
		"source in .git":       {project: `source = ".git"`, key: "source", why: ".git"},
		"tar by link":          {project: `source.tar = "out/key"`, key: "source", why: "outside"},
		"git source":           {project: `source = "https://example.com/a.git"`, key: "source", why: "runs git"},
		"git path":             {project: `source.git = "data"`, key: "source", why: "runs git"},
		"overwrite":            {user: guardsAPart, project: `source = { dir = ".", overwrite = true }`, key: "source", why: "overwrite"},
		"file by link":         {project: `files = [{ source = "out/key", target = "k" }]`, key: "files.k", why: "outside"},
		"missing file":         {project: `files = [{ source = "out/absent", target = "k", optional = true }]`, key: "files.k", why: "outside"},
		"git's config":         {project: `files = [{ source = "data/../.git/config", target = "k" }]`, key: "files.k", why: ".git"},
		"git skill":            {project: `skills.s.git = "git@example.com:a.git"`, key: "skills.s", why: "runs git"},
		"skill at home":        {project: `skills.s.source = "~/private"`, key: "skills.s", why: "outside"},
		"mount at home":        {project: `mounts = [{ source = "~/private" }]`, key: "mounts.~/private", why: "outside"},
		"mount by link":        {project: `mounts = [{ source = "out", target = "/m" }]`, key: "mounts./m", why: "outside"},
		"mount of a sibling":   {project: `mounts = [{ source = "../project-2", target = "/m", optional = true }]`, key: "mounts./m", why: "outside"},
		"writable mount":       {project: `mounts = [{ source = "data", writable = true }]`, key: "mounts.data", why: "change"},
		"far mount":            {project: `mounts = [{ source = "data" }]`, on: "ssh://far", key: "mounts.data", why: "another machine"},
		"kept mount":           {project: `mounts = [{ source = "data" }]`, keep: true, key: "mounts.data", why: "kept"},
		"volume":               {project: `mounts = [{ kind = "volume", source = "v", target = "/v" }]`, key: "mounts./v", why: "other projects"},
		"uncover":              {user: guardsAPart, project: `mounts = [{ target = "/p/./keys/", remove = true }]`, key: "mounts./p/./keys/", why: "uncovers"},
		"move mounts":          {user: `mounts = [{ kind = "tmpfs", target = "keys" }]`, project: `workspace = "/w"`, key: "workspace", why: "moves"},
		"agent's config":       {project: `agent.config = ["~/private"]`, key: "mounts.~/private", why: "outside"},
		"user's state":         {project: `agent.persist_user = ["~/.agent"]`, key: "agent.persist_user", why: "other projects"},
		"archive":              {project: `image = "root.tar"`, key: "image", why: "a file"},
		"archive on ssh":       {project: `image = "/root.tar"`, on: "ssh://far", key: "image", why: "a file"},
		"podman's archive":     {project: `image = "docker-archive:root.tar"`, on: "docker:", key: "image", why: "a file"},
		"registry":             {project: `image = "registry.example.com/a"`, on: "docker:", key: "image", why: "contact"},
		"setup in my files":    {user: mountsProject, project: `setup = "true"`, key: "setup", why: "mounted writable"},
		"setup with my secret": {user: `secrets.A.env = "A"`, project: `setup = "true"`, key: "setup", why: "your secrets.A"},
		"install with my key":  {user: `egress.secrets.A.hosts = "example.com"`, project: `install = true`, key: "install", why: "your egress.secrets.A"},
		"file with my login":   {user: `agent.persist_user = "~/.login"`, project: `files = [{ content = "x", target = "~/.profile" }]`, key: "files.~/.profile", why: "persist_user"},
		"setup in my cache":    {user: guardsAPart, project: `setup = "true"`, key: "setup", why: "change your mounts./p"},
		"setup sends my files": {user: "network = 'open'\nagent.config = '~/private'", project: `setup = "true"`, key: "setup", why: "a network"},
		"setup on this host":   {user: `isolation = "none"`, project: `setup = "true"`, key: "setup", why: "no isolation"},
		"setup in a container": {project: `setup = "true"`, on: "docker:?container=mine", key: "setup", why: "own container"},
		"env over my files":    {user: mountsProject, project: `env.BASH_ENV = "x"`, key: "env.BASH_ENV", why: "mounted writable"},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t)
			m.link("project/out", "../private")
			m.files(c.user, "\n"+c.project)
			m.opts.Backend, m.opts.Flags.Spec.Keep = cmp.Or(c.on, "local:"), c.keep
			if c.mask != "" {
				m.opts.Flags.Spec.Mounts = []sandbox.Mount{{Kind: sandbox.MountMask, Target: c.mask}}
			}

			_, err := m.try()
			var refused *config.UntrustedError
			require.ErrorAs(t, err, &refused)
			require.ErrorIs(t, err, fs.ErrPermission)
			require.Len(t, refused.Requests, 1)
			assert.Contains(t, err.Error(), c.key+" (line 2)")
			assert.Contains(t, refused.Requests[0].Why, c.why)

			m.trust()
			m.load()
		})
	}
}

func TestWhatNeedsNoTrust(t *testing.T) {
	m := newMachine(t)
	m.link("project/in", "data")
	m.opts.Backend = "docker:"
	m.files(`
memory = "2g"
network = "open"
secrets.A.env = "A"
mounts = [{ source = "~/private", target = "/p" }]`, `
source = "."
image = "library/golang:1.26"
workspace = "/work/{project}"
network = "none"
isolation = "container"
memory = "1g"
hide = ["*.pem"]
install = true
setup = ["make"]
instructions = "Be brief."
env.CI = 1
secrets.A = false
caches.go = "~/go"
files = [{ source = "data/file", target = "f" }]
skills.s.source = "data"
agent.persist_project = "~/.agent"
mounts = [{ source = "in", target = "/in" }, { target = "/p", remove = true }, { kind = "tmpfs", target = "/t", size = "1m" }]`)
	def := m.load().Definition
	assert.Empty(t, def.Secrets)
	assert.Regexp(t, `^/work/project-[0-9a-f]{8}$`, def.Spec.Workspace)
	require.Len(t, def.Mounts, 3)
	assert.Equal(t, filepath.Join(m.project, "data"), def.Mounts[1].Source)
	assert.True(t, def.Mounts[1].Confined && def.Source.Confined)
}

func TestARemovedSecretsFileStaysHidden(t *testing.T) {
	m := newMachine(t)
	m.files(`egress.secrets.A = { file = "data/file", hosts = "example.com" }`, "source = '.'\nenv.A = false")
	cfg := m.load()
	assert.Empty(t, cfg.Egress.Secrets)
	assert.True(t, cfg.Definition.Hidden("data/file"))
}

func TestTrustIsForWhatWasShown(t *testing.T) {
	const asks = `mounts = [{ source = "data", writable = true }]`
	changed := func(m *machine) {
		_, err := m.try()
		require.ErrorContains(t, err, "has changed since it was trusted")
	}
	m := newMachine(t)
	m.files("", asks)
	review, err := config.Inspect(m.opts)
	require.NoError(t, err)
	require.Equal(t, asks, review.Text)

	m.files("", asks+"\nnetwork = 'open'")
	require.NoError(t, review.Trust())
	changed(m)
	m.files("", asks)
	m.load()

	m.write("copy/sandseam.toml", asks)
	_, err = config.Load(t.Context(), config.Options{Dir: filepath.Join(m.home, "copy")})
	require.ErrorContains(t, err, "is not trusted")

	m.link("project/data", "../private")
	changed(m)
}

func TestTrustFormat(t *testing.T) {
	m := newMachine(t)
	m.files("", `network = "open"`)
	m.trust()
	records, err := filepath.Glob(filepath.Join(m.home, ".local/state/sandseam/trust/*"))
	require.NoError(t, err)
	require.Len(t, records, 1)
	const data = `"data":{"file":"any","digest":"3921cfcee8e16ce8789f91ae5c4f3dfe352e67080f45016961d35821802ea7ba"}}`
	require.NoError(t, os.WriteFile(records[0], []byte(`{"format":1,`+data), 0o600))
	m.load()
	for _, text := range []string{`{"format":2,` + data, "damaged"} {
		require.NoError(t, os.WriteFile(records[0], []byte(text), 0o600))
		_, err = m.try()
		require.ErrorContains(t, err, "is not trusted")
	}
}

func TestLinksThatAreNeverFollowed(t *testing.T) {
	m := newMachine(t)
	m.link("project/out", "../private")
	m.files(`mounts = [{ source = "out", target = "/m" }]`, "")
	_, err := m.try()
	require.ErrorContains(t, err, "the project's symlink leads")

	m.link("project/out", ".git")
	m.link("shortcut", "project")
	m.files(`mounts = [{ source = "~/shortcut/out", writable = true }]`, "")
	_, err = m.try()
	require.ErrorContains(t, err, "the project's symlink leads")

	m.link("project/later", "../absent")
	m.files("", `mounts = [{ source = "later", optional = true }]`)
	_, err = m.try()
	require.ErrorContains(t, err, "leads nowhere")

	m.link("project/sandseam.toml", "../private/key")
	_, err = m.try()
	require.ErrorContains(t, err, "escapes")
}

func TestAFileInTheHomeHasNoProjectToRead(t *testing.T) {
	m := newMachine(t)
	m.write("sandseam.toml", `source = "private"`)
	m.write(".git/config", "")
	m.opts.Dir = m.home
	_, err := m.try()
	require.ErrorContains(t, err, "outside the project")

	m.opts.Dir = filepath.Join(m.home, "private")
	require.Zero(t, m.load().Definition.Source)
}
