// Package config reads a [workspace.Definition] from layers: the built-in one,
// the user's file, the project's sandseam.toml, and a program's flags.
//
//	cfg, err := config.Load(ctx, config.Options{})
//	p, err := sandbox.OpenProvider(ctx, cfg.Backend)
//	w, err := workspace.Ensure(ctx, p, cfg.Definition, cfg.Options)
//
// A project's file comes with the repository, and so is not trusted. Whatever
// it asks of the host is refused until a [Review] of that exact file is accepted.
package config

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/sandseam/sandseam/sandbox"
	workspace "github.com/sandseam/sandseam/sandbox-workspace"
	"github.com/sandseam/sandseam/sandbox/driver"
)

// Options say where the layers are. The zero Options read the usual files.
type Options struct {
	// Dir is where the search for the project's file starts. It defaults to the
	// current directory.
	Dir string
	// File is the project's file, in place of a search.
	File string
	// UserFile defaults to sandseam/config.toml in $XDG_CONFIG_HOME, or ~/.config.
	UserFile string
	// NoFiles reads neither.
	NoFiles bool
	// StateDir is as in [workspace.Options]. It holds what is trusted.
	StateDir string

	// Backend, Flags and Unmount are the highest layer. Of Flags it takes Spec,
	// Source and Secrets, where they are not zero. Unmount has targets.
	Backend string
	Flags   workspace.Definition
	Unmount []string
	// Egress is of that layer too.
	Egress Egress
}

// A Config is the merged layers.
type Config struct {
	// Backend is a URL for [sandbox.OpenProvider].
	Backend    string
	Definition workspace.Definition
	// Options has Backend, Remote and StateDir set.
	Options workspace.Options
	Egress  Egress
	// Settings are the values in force, for display.
	Settings []Setting
}

// A Layer is where a setting comes from.
type Layer string

// The layers, lowest first.
const (
	BuiltIn Layer = "built-in"
	User    Layer = "user"
	Project Layer = "project"
	Flags   Layer = "flags"
)

// A Setting is one value of one layer.
type Setting struct {
	Key string `json:"key"`
	// Value is text for people, with secrets masked.
	Value string `json:"value"`
	Layer Layer  `json:"layer"`
	File  string `json:"file,omitempty"`
	Line  int    `json:"line,omitempty"`

	// id is shared by the settings that replace each other. Without one, a setting adds.
	id string
	// data is the value, for judging it.
	data any
	// apply is nil for a setting that only removes.
	apply func(*Config)
	// path is a file of this machine that must exist.
	path string
}

// Place returns the file and the line, or else the layer.
func (s Setting) Place() string {
	if s.File == "" {
		return string(s.Layer)
	}
	return fmt.Sprintf("%s:%d", s.File, s.Line)
}

// Load merges the layers. It changes nothing. If the project's file is not
// trusted and needs to be, the error is an [*UntrustedError].
func Load(ctx context.Context, opts Options) (*Config, error) {
	l, err := load(opts)
	if err != nil {
		return nil, err
	}
	if err := l.refuse(l.requests()); err != nil {
		return nil, err
	}
	cfg, err := l.config()
	if err != nil {
		return nil, err
	}
	for _, s := range cfg.Settings {
		if _, isMount := s.data.(workspace.Mount); s.path == "" || isMount && cfg.Options.Remote {
			continue
		}
		if _, err := os.Stat(s.path); err != nil {
			return nil, fmt.Errorf("%s: %s: %w: make it, or correct the path; a mount or a file can have optional = true", s.Place(), s.Key, err)
		}
	}
	if valueOf[bool](cfg.Settings, "git_identity") {
		cfg.Definition.Identity = findIdentity(ctx, l.project)
	}
	return cfg, nil
}

// Backend returns what [Load] would as Config.Backend, for a program that only
// needs to find sandboxes. No other setting has to be trusted.
func Backend(opts Options) (string, error) {
	if opts.Backend != "" {
		return opts.Backend, nil
	}
	l, err := load(opts)
	if err != nil {
		return "", err
	}
	if err := l.refuse(slices.DeleteFunc(l.requests(), func(r Request) bool { return r.Key != "on" })); err != nil {
		return "", err
	}
	return valueOf[string](merge(l.all), "on"), nil
}

// DefaultBackend is the built-in layer's.
func DefaultBackend() string {
	if runtime.GOOS == "linux" {
		return "local:"
	}
	return "docker:"
}

// scheme also reads "local" as "local:".
func scheme(backend string) string {
	return strings.ToLower(backend[:strings.IndexAny(backend+":", ":?")])
}

// OnThisMachine reports whether a backend's host paths are this program's too.
func OnThisMachine(backend string) bool {
	u, err := url.Parse(backend)
	if err != nil || u.Host != "" {
		return false
	}
	switch query := u.Query(); scheme(backend) {
	case "docker":
		engine := cmp.Or(query.Get("host"), os.Getenv("DOCKER_HOST"))
		return query.Get("mounts") != "engine" && (engine == "" || strings.HasPrefix(engine, "unix:") || strings.HasPrefix(engine, "npipe:"))
	case "local", "lxd", "incus":
		return true
	}
	return false
}

func (l *layers) config() (*Config, error) {
	flags := l.opts.Flags.Spec
	cfg := &Config{Settings: merge(l.all), Definition: workspace.Definition{
		Project: l.project, Spec: sandbox.Spec{Name: flags.Name, Keep: flags.Keep, Labels: flags.Labels, Env: map[string]string{}},
	}}
	if err := checkTwice(l.all); err != nil {
		return nil, err
	}
	cfg.Settings = withoutCoveredSource(cfg.Settings)
	for _, s := range cfg.Settings {
		s.apply(cfg)
	}
	cfg.Definition.Hide = append(cfg.Definition.Hide, boundFiles(l.all)...)
	cfg.Options = workspace.Options{Backend: cfg.Backend, Remote: !OnThisMachine(cfg.Backend), StateDir: l.opts.StateDir}
	if !l.trusted() {
		cfg.confine()
	}
	return cfg, nil
}

func invalid(format string, args ...any) error {
	return driver.Errorf(fs.ErrInvalid, format, args...)
}
