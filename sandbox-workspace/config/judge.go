package config

import (
	"cmp"
	"net/url"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	workspace "github.com/sandseam/sandseam/sandbox-workspace"
	"github.com/sandseam/sandseam/sandbox/driver"
)

// A Request is a setting that only a trusted file may have.
type Request struct {
	Setting
	// Why says what it would do.
	Why string `json:"why"`
}

// A judge knows what the user chose, against which a project's settings are held.
type judge struct {
	project, backend string
	keep             bool
	// chosen are the other layers, merged, and inherited those below the project's.
	chosen, inherited []Setting
	targets           targets
	// mounts are the chosen ones.
	mounts []workspace.Mount
	// exposed is whether commands can write the project's own files.
	exposed bool
	// entrusted says what else of the user's the sandbox's commands could take or change.
	entrusted string
	// masked is whether there is a mask, which guards a file at only one path.
	masked bool
}

func (l *layers) requests() (all []Request) {
	if l.file == nil {
		return nil
	}
	without := func(layers ...Layer) []Setting {
		return merge(slices.DeleteFunc(slices.Clone(l.all), func(s Setting) bool { return slices.Contains(layers, s.Layer) }))
	}
	j := judge{project: l.project, keep: l.opts.Flags.Spec.Keep, chosen: without(Project), inherited: without(Project, Flags), targets: targetsOf(l.all)}
	j.backend = valueOf[string](j.chosen, "on")
	for _, s := range j.chosen {
		if m, ok := s.data.(workspace.Mount); ok {
			j.mounts, j.masked = append(j.mounts, m), j.masked || m.Kind == sandbox.MountMask
			source, _ := resolve(m.Source)
			j.exposed = j.exposed || m.Kind == sandbox.MountHost && m.Writable && (inside(source, l.project) || inside(l.project, source))
		}
	}
	j.entrusted = j.entrusts(merge(l.all))
	for _, s := range l.file.settings {
		if why := j.why(s); why != "" {
			all = append(all, Request{s, why})
		}
	}
	return all
}

// why is empty for a harmless setting. One that is not named here is not harmless.
func (j judge) why(s Setting) string {
	section, _, _ := strings.Cut(s.Key, ".")
	switch section {
	case "on":
		return "chooses the backend"
	case "network":
		return when(s.data != "none", "opens the network")
	case "isolation":
		was := valueOf[string](j.inherited, s.id)
		strongest := s.data == "vm" || was != "vm" && (s.data == "namespace" || s.data == "container" && scheme(j.backend) == "docker")
		return when(s.data != was && !strongest, "may lower the isolation")
	case "user":
		return when(s.data != valueOf[string](j.inherited, s.id), "chooses the user, who may have more rights")
	case "memory":
		return looser[int64](j, s, 0)
	case "cpus":
		return looser[float64](j, s, 0)
	case "processes":
		return looser(j, s, driver.DefaultProcesses)
	case "ttl", "idle_timeout":
		return when(s.data != valueOf[time.Duration](j.inherited, s.id), "decides when the sandbox, and your work in it, ends")
	case "setup_timeout":
		return looser[time.Duration](j, s, 0)
	case "git_identity":
		return when(s.data == true && !valueOf[bool](j.inherited, s.id), "passes your name and email")
	case "hide":
		return when(s.apply == nil, "undoes a hide")
	case "egress":
		return whyEgress(s)
	case "secrets":
		return when(s.apply != nil, "forwards a variable or a secret of this machine")
	case "checkpoints":
		return ""
	case "source":
		return j.source(s)
	}
	why, known := j.inSandbox(section, s)
	if !known {
		return "reaches beyond the sandbox"
	}
	return cmp.Or(why, when(j.exposed, "could change your files, as the project is mounted writable"), j.entrusted)
}

// entrusts looks at the settings in force, so a file that takes a secret away is not held to it.
func (j judge) entrusts(settings []Setting) string {
	if u, err := url.Parse(j.backend); err == nil && (u.Query().Has("container") || u.Query().Has("instance")) {
		return "decides what runs in your own container"
	} else if err == nil && cmp.Or(valueOf[string](j.chosen, "isolation"), u.Query().Get("isolation")) == "none" {
		return "decides what runs, and there is no isolation"
	}
	wayOut := valueOf[string](settings, "network") == "open" || slices.ContainsFunc(settings, func(s Setting) bool { return s.Key == "egress.allow" })
	for _, s := range settings {
		m, _ := s.data.(workspace.Mount)
		secret, isSecret := s.data.(workspace.Secret)
		source, _ := resolve(m.Source)
		switch {
		case s.Layer == Project:
		case isSecret && secret.Value == nil, m.Kind == sandbox.MountSecret, strings.HasPrefix(s.Key, "egress.secrets."), s.Key == "agent.persist_user":
			return "decides what runs with your " + s.Key
		case m.Kind == sandbox.MountHost && m.Writable, m.Kind == sandbox.MountVolume && !m.ReadOnly:
			return "decides what runs, and could change your " + s.Key
		// A variable of the flags may be a secret, or not.
		case wayOut && (isSecret || s.Layer == Flags && strings.HasPrefix(s.Key, "env.") || isShared(m) && !inside(j.project, source)):
			return "decides what runs with a network and your " + s.Key
		}
	}
	return ""
}

// inSandbox judges the settings that decide what runs.
func (j judge) inSandbox(section string, s Setting) (why string, known bool) {
	switch section {
	case "env", "setup", "install", "instructions", "platform":
	case "agent":
		why = when(s.Key == "agent.persist_user", "shares state with your other projects")
	case "image":
		why = j.image(s.data.(string))
	case "workspace":
		moves := slices.ContainsFunc(j.mounts, func(m workspace.Mount) bool {
			return m.Cache == "" && m.Target != "" && !path.IsAbs(m.Target) && m.Target[0] != '~'
		})
		why = when((moves || j.masked) && j.targets != targetsOf(j.chosen), "moves files from under your masks, or your mounts that have a relative target")
	case "files", "skills":
		if f, _ := s.data.(workspace.File); f.Git != "" {
			why = runsGit
		} else if f.Path != "" {
			why = cmp.Or(j.reads(f.Path), when(j.masked, passesMasks))
		}
	case "mounts":
		why = cmp.Or(j.mount(s), j.uncovers(s))
	default:
		return "", false
	}
	return why, true
}

const (
	runsGit     = "runs git on this machine, with your credentials and network"
	passesMasks = "could bring in a masked file at another path; hide would keep it out everywhere"
)

func when(is bool, why string) string {
	if is {
		return why
	}
	return ""
}

func looser[T int | int64 | float64 | time.Duration](j judge, s Setting, standard T) string {
	limit := cmp.Or(valueOf[T](j.inherited, s.id), standard)
	return when(limit != 0 && s.data.(T) > limit, "raises a limit")
}

// reads takes a path that [value.hostPath] gave.
func (j judge) reads(name string) string {
	if !inside(j.project, name) || holdsHome(j.project) {
		return "reads " + name + ", which is outside the project"
	}
	rel, _ := filepath.Rel(j.project, name)
	isGit := func(part string) bool { return strings.EqualFold(part, ".git") }
	return when(slices.ContainsFunc(strings.Split(filepath.ToSlash(rel), "/"), isGit), "reads .git, which can hold credentials")
}

func (j judge) source(s Setting) string {
	switch source, _ := s.data.(workspace.Source); {
	case s.apply == nil:
		return ""
	case source.Git != "":
		return runsGit
	case source.Overwrite && slices.ContainsFunc(j.mounts, isShared):
		return "could overwrite the files of one of your mounts"
	case j.exposed && source.Dir != j.project:
		return "could change your files, as the project is mounted writable"
	}
	return cmp.Or(j.reads(s.path), when(j.masked && s.path != j.project, passesMasks))
}

func isShared(m workspace.Mount) bool {
	return m.Kind == sandbox.MountHost || m.Kind == sandbox.MountVolume
}

func (j judge) image(name string) string {
	registry, _, nested := strings.Cut(name, "/")
	switch kind := scheme(j.backend); {
	case name == valueOf[string](j.inherited, "image"):
		return ""
	case filepath.IsAbs(name) || path.IsAbs(name) || !slices.Contains([]string{"docker", "k8s", "lxd", "incus", "http", "https"}, kind):
		return "is a file of the backend's machine"
	case kind == "lxd" || kind == "incus":
		return "" // its remotes are those that the user named
	case strings.Contains(name, "..") || !nested && slices.Contains(transports, strings.Split(name, ":")[0]):
		return "is a file of the backend's machine"
	}
	return when(nested && (strings.ContainsAny(registry, ".:") || registry == "localhost" || registry != strings.ToLower(registry)), "has the engine contact "+registry)
}

// transports are the prefixes after which Podman takes a path, or another engine's image.
var transports = []string{"dir", "oci", "oci-archive", "docker-archive", "docker-daemon", "containers-storage", "ostree", "sif", "tarball"}

func (j judge) mount(s Setting) string {
	m, _ := s.data.(workspace.Mount)
	switch {
	case m.Kind == sandbox.MountVolume:
		return "uses a volume that other projects can use too; a cache would be this project's alone"
	case m.Kind != sandbox.MountHost:
		return ""
	case m.Writable:
		return "lets the sandbox change " + m.Source
	}
	return cmp.Or(j.reads(m.Source), when(j.masked, passesMasks),
		when(!OnThisMachine(j.backend), "mounts a path of another machine, where its symlinks cannot be checked"),
		when(j.keep, "mounts a path in a kept sandbox, which would follow a symlink put there later"))
}

// uncovers finds a setting that takes the place of a mount that guards part of another.
func (j judge) uncovers(s Setting) string {
	target, _ := strings.CutPrefix(j.targets.id(s), atMount)
	replaces := slices.ContainsFunc(j.inherited, func(o Setting) bool { return j.targets.id(o) == atMount+target })
	return when(replaces && slices.ContainsFunc(j.mounts, func(m workspace.Mount) bool {
		outer := j.targets.abs(cmp.Or(m.Target, m.Source))
		return isShared(m) && outer != target && driver.Within(outer, target)
	}), "uncovers a part of one of your mounts")
}

// confine marks what an untrusted file brings in from the project.
func (c *Config) confine() {
	d := &c.Definition
	for _, s := range c.Settings {
		if m, ok := s.data.(workspace.Mount); ok && s.Layer == Project && m.Kind == sandbox.MountHost {
			d.Mounts[slices.IndexFunc(d.Mounts, func(o workspace.Mount) bool { return o.Target == m.Target })].Confined = true
		}
		d.Source.Confined = d.Source.Confined || s.id == "source" && s.Layer == Project
	}
}
