package workspace

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
)

// A Definition says what a project needs. The zero Definition is an empty
// workspace. It is obeyed as it is: package config decides whom to trust.
//
// A path in the sandbox starts at the workspace when it is relative, and at the
// user's home when it begins with "~/".
type Definition struct {
	// Spec is the sandbox. Its Mounts are passed on as they are.
	Spec sandbox.Spec
	// Project is the project's directory on this machine. Caches and agent
	// state belong to it. It defaults to Source.Dir.
	Project string
	Source  Source
	// Hide has patterns for what is never copied in, and is masked in host
	// mounts of the project. See [Definition.Hidden].
	Hide   []string
	Mounts []Mount

	// Files and Skills are put in place after the source.
	Files, Skills []File
	// Instructions are added to AGENTS.md.
	Instructions string
	// Install names directories of the workspace. The lockfile in each picks
	// the package manager that installs its dependencies, before Setup.
	Install []string
	// Setup runs in one shell, whose directory and variables carry on.
	Setup []Step
	// SetupTimeout bounds Install and Setup together. Zero means no bound.
	SetupTimeout time.Duration

	// Identity is called once the sandbox exists, so it can be looked up meanwhile.
	Identity func() Identity `json:"-"`
	Secrets  []Secret        `json:"-"`
	Agent    Agent

	Checkpoints Checkpoints
}

// Checkpoints says which are taken unasked. It needs the [Hooks] of package checkpoint.
type Checkpoints struct {
	// AfterRun takes one whenever a [Workspace] is closed, if its files have changed.
	AfterRun bool
}

// A Source is where files come from. At most one of the first four fields is set.
type Source struct {
	// Dir is copied without what git ignores.
	Dir string
	// Git is anything that git clone takes.
	Git string
	// Tar names a tar or tar.gz file, and Archive streams one.
	Tar     string
	Archive io.Reader `json:"-"`

	// Ref, Depth, Submodules and Token go with Git, as in package seed.
	Ref        string
	Depth      int
	Submodules bool
	Token      string `json:"-"`
	// IncludeIgnored goes with Dir.
	IncludeIgnored bool
	// Confined refuses a repository in Dir that borrows another's objects.
	Confined bool `json:"-"`
	// Overwrite fills a workspace that has files already.
	Overwrite bool
}

// A Mount is a [sandbox.Mount] whose target may begin with "~/".
type Mount struct {
	sandbox.Mount
	// Optional leaves out a host mount whose source is missing.
	Optional bool
	// Cache makes it a volume of that name which only this project has. Kind
	// and Source are then empty.
	Cache string
	// Confined is for a host mount that a stranger chose. Source must have no
	// symlink in it, and sockets and .git directories below it are masked.
	Confined bool `json:"-"`
}

// A File is a file or a directory to put in the sandbox. It comes from Path or
// Git if either is set, and else holds Content.
type File struct {
	// Target is its path. A skill's is a name below [Agent.Skills].
	Target string
	// Content is the file's text, or a skill's SKILL.md.
	Content string
	// Executable goes with Content.
	Executable bool
	// Path is on this machine, or with Git a directory of that repository.
	Path     string
	Git, Ref string
}

// A Step is one script, or several that run at once. Each of several starts in
// the shell's directory and with its variables, and changes neither.
type Step []string

// Identity is who git says made a commit, unless the repository names another.
type Identity struct {
	Name, Email string
}

// Key identifies the sandbox that d describes on a backend. It covers the
// definition and the image, but no secret and not the content of the source.
func (d Definition) Key(backend string) string {
	d = d.complete()
	var image string
	if info, err := os.Stat(d.Spec.Image); err == nil && info.Mode().IsRegular() {
		image = fmt.Sprint(info.Size(), " ", info.ModTime().UnixNano())
	}
	d.Spec.Name, d.Spec.Keep, d.Spec.Mounts = "", false, slices.Clone(d.Spec.Mounts)
	for i, m := range d.Spec.Mounts {
		if m.Kind == sandbox.MountSecret {
			d.Spec.Mounts[i].Source = ""
		}
	}
	// Only a number that is not finite fails, and Create refuses that.
	var fields any
	text, _ := json.Marshal(d)
	_ = json.Unmarshal(text, &fields)
	text, _ = json.Marshal(withoutZeros(fields))
	return digest("key 1", backend, image, fmt.Sprint(hasSecretFiles(d.Secrets)), string(text))
}

// withoutZeros keeps a key the same when a release adds a field.
func withoutZeros(v any) any {
	switch v := v.(type) {
	case map[string]any:
		for name, field := range v {
			// An empty variable or label is not an absent one.
			if pairs, ok := field.(map[string]any); ok && len(pairs) > 0 && (name == "Env" || name == "Labels") {
				continue
			}
			if v[name] = withoutZeros(field); v[name] == nil {
				delete(v, name)
			}
		}
		if len(v) > 0 {
			return v
		}
	case []any:
		for i := range v {
			v[i] = withoutZeros(v[i])
		}
		if len(v) > 0 {
			return v
		}
	default:
		if v != "" && v != false && v != 0.0 {
			return v
		}
	}
	return nil
}

// complete makes this machine's paths absolute, and fills in Project.
func (d Definition) complete() Definition {
	d.Source.Dir, d.Source.Tar = absolute(d.Source.Dir), absolute(d.Source.Tar)
	if d.Project == "" {
		d.Project = d.Source.Dir
	}
	d.Project = realPath(d.Project)
	return d
}

// scope names what belongs to the project. Clones made from one directory are
// different projects.
func (d Definition) scope() string { return digest(d.Project, d.Source.Git, d.Source.Tar) }

func (d Definition) check() error {
	s, sources := d.Source, 0
	for _, set := range []bool{s.Dir != "", s.Git != "", s.Tar != "", s.Archive != nil} {
		if set {
			sources++
		}
	}
	if sources > 1 {
		return invalid("a source is one of Dir, Git, Tar and Archive")
	}
	for _, pattern := range d.Hide {
		if err := CheckPattern(pattern); err != nil {
			return err
		}
	}
	shared := slices.ContainsFunc(d.Mounts, func(m Mount) bool { return m.Cache != "" }) ||
		slices.ContainsFunc(d.Agent.Persist, func(p Persist) bool { return !p.User })
	if shared && d.Project+s.Git+s.Tar == "" {
		return invalid("caches and a project's state need Project, which tells whose they are")
	}
	for _, skill := range d.Skills {
		if !fs.ValidPath(skill.Target) || skill.Target == "." || strings.Contains(skill.Target, "/") {
			return invalid("bad name for a skill, %q: it names one directory", skill.Target)
		}
	}
	return nil
}

// digest returns 32 hexadecimal digits.
func digest(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return hex.EncodeToString(sum[:16])
}

func absolute(name string) string {
	if abs, err := filepath.Abs(name); err == nil && name != "" {
		return abs
	}
	return name
}

// realPath leaves a missing path for its user to report.
func realPath(name string) string {
	name = absolute(name)
	if resolved, err := filepath.EvalSymlinks(name); err == nil && name != "" {
		return resolved
	}
	return name
}

func invalid(format string, args ...any) error {
	return driver.Errorf(fs.ErrInvalid, format, args...)
}
