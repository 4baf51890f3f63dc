package config

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/docker/go-units"

	"github.com/sandseam/sandseam/sandbox"
	workspace "github.com/sandseam/sandseam/sandbox-workspace"
)

const masked = "***"

var (
	// Without a password, the user of a web address may be a token.
	credentials = regexp.MustCompile(`(://[^/@:\s]*:)[^/\s]*(@)|(?i)(https?://)[^/\s]*(@)|([?&](?:token|password|secret)=)[^&\s]*`)
	secretName  = regexp.MustCompile(`(?i)token|secret|passw|credential|auth($|_)|key($|_)`)
)

func maskURLs(text string) string {
	return credentials.ReplaceAllString(text, "${1}${3}${5}"+masked+"${2}${4}")
}

// A scalar is a setting with one value, which both a file and a flag can give.
type scalar interface {
	read(value)
	// from returns the setting that cfg has, unless that is zero.
	from(key string, cfg *Config) []Setting
}

type field[T comparable] struct {
	in    func(*Config) *T
	parse func(value) T
}

func (f field[T]) setting(key string, v T) Setting {
	shown := fmt.Sprint(v)
	if size, ok := any(v).(int64); ok {
		shown = units.BytesSize(float64(size))
	}
	return Setting{Key: key, Value: maskURLs(shown), id: key, data: v, apply: func(c *Config) { *f.in(c) = v }}
}

func (f field[T]) read(v value) { v.add(f.setting(v.key, f.parse(v))) }

func (f field[T]) from(key string, cfg *Config) []Setting {
	if v := *f.in(cfg); v != *new(T) {
		return []Setting{f.setting(key, v)}
	}
	return nil
}

var scalars = map[string]scalar{
	"on":        field[string]{func(c *Config) *string { return &c.Backend }, value.word},
	"image":     field[string]{func(c *Config) *string { return &c.Definition.Spec.Image }, value.image},
	"platform":  field[string]{func(c *Config) *string { return &c.Definition.Spec.Platform }, value.text},
	"workspace": field[string]{func(c *Config) *string { return &c.Definition.Spec.Workspace }, value.workspace},
	"user":      field[string]{func(c *Config) *string { return &c.Definition.Spec.User }, value.user},
	"network": field[string]{
		func(c *Config) *string { return (*string)(&c.Definition.Spec.Network) },
		func(v value) string { return v.oneOf("none", "open") },
	},
	"isolation": field[string]{
		func(c *Config) *string { return (*string)(&c.Definition.Spec.Isolation) },
		func(v value) string { return v.oneOf("namespace", "landlock", "none", "container", "vm") },
	},
	"memory":        field[int64]{func(c *Config) *int64 { return &c.Definition.Spec.Limits.Memory }, value.size},
	"cpus":          field[float64]{func(c *Config) *float64 { return &c.Definition.Spec.Limits.CPUs }, value.number},
	"processes":     field[int]{func(c *Config) *int { return &c.Definition.Spec.Limits.Processes }, value.count},
	"ttl":           field[time.Duration]{func(c *Config) *time.Duration { return &c.Definition.Spec.TTL }, value.duration},
	"idle_timeout":  field[time.Duration]{func(c *Config) *time.Duration { return &c.Definition.Spec.IdleTimeout }, value.duration},
	"setup_timeout": field[time.Duration]{func(c *Config) *time.Duration { return &c.Definition.SetupTimeout }, value.duration},
}

func scalarsOf(cfg *Config) (all []Setting) {
	for _, key := range slices.Sorted(maps.Keys(scalars)) {
		all = append(all, scalars[key].from(key, cfg)...)
	}
	return all
}

func inLayer(layer Layer, all []Setting) []Setting {
	for i := range all {
		all[i].Layer = layer
	}
	return all
}

func builtIn() []Setting {
	return inLayer(BuiltIn, append(scalarsOf(&Config{Backend: DefaultBackend()}), identitySetting(true)))
}

func flagSettings(opts Options) []Setting {
	flags := opts.Flags
	all := scalarsOf(&Config{Backend: opts.Backend, Definition: flags})
	if flags.Source != (workspace.Source{}) {
		all = append(all, sourceSetting(flags.Source))
	}
	for _, name := range slices.Sorted(maps.Keys(flags.Spec.Env)) {
		all = append(all, envSetting(name, flags.Spec.Env[name]))
	}
	for _, secret := range flags.Secrets {
		all = append(all, secretSetting(secret))
	}
	for _, m := range flags.Spec.Mounts {
		m.Kind = cmp.Or(m.Kind, sandbox.MountHost)
		all = append(all, mountSetting(workspace.Mount{Mount: m}))
	}
	for _, target := range opts.Unmount {
		all = append(all, unmountSetting(target))
	}
	return inLayer(Flags, append(all, opts.Egress.settings()...))
}

func identitySetting(on bool) Setting {
	return Setting{Key: "git_identity", Value: fmt.Sprint(on), id: "git_identity", data: on, apply: func(*Config) {}}
}

// findIdentity asks git, which alone knows its includes, while the sandbox is
// being made. Without git there is none.
func findIdentity(ctx context.Context, dir string) func() workspace.Identity {
	find := sync.OnceValue(func() workspace.Identity {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		out, _ := exec.CommandContext(ctx, "git", "-C", dir, "config", "--null", "--get-regexp", `^user\.(name|email)$`).Output()
		found := map[string]string{}
		for pair := range strings.SplitSeq(string(out), "\x00") {
			key, text, _ := strings.Cut(pair, "\n")
			found[key] = text
		}
		return workspace.Identity{Name: found["user.name"], Email: found["user.email"]}
	})
	go find()
	return find
}

func sourceSetting(source workspace.Source) Setting {
	shown := cmp.Or(source.Dir, maskURLs(source.Git), source.Tar, "a stream")
	if source.Ref != "" {
		shown += " at " + source.Ref
	}
	if source.IncludeIgnored {
		shown += ", with what git ignores"
	}
	return Setting{Key: "source", Value: shown, id: "source", data: source, apply: func(c *Config) { c.Definition.Source = source }}
}

const variable = "variable "

func envSetting(name, text string) Setting {
	shown := maskURLs(text)
	if secretName.MatchString(name) {
		shown = masked
	}
	return Setting{Key: "env." + name, Value: shown, id: variable + name, data: text, apply: func(c *Config) { c.Definition.Spec.Env[name] = text }}
}

func secretSetting(secret workspace.Secret) Setting {
	shown := masked
	if secret.Env != "" {
		shown += " from $" + secret.Env
	} else if secret.File != "" {
		shown += " from " + secret.File
	}
	if secret.Target != "" {
		shown += ", at " + secret.Target
	}
	name := cmp.Or(secret.Name, secret.Target)
	return Setting{Key: "secrets." + name, Value: shown, id: variable + name, data: secret, apply: func(c *Config) {
		c.Definition.Secrets = append(c.Definition.Secrets, secret)
	}}
}

func mountSetting(m workspace.Mount) Setting {
	shown := strings.TrimSpace(fmt.Sprint(m.Kind, " ", m.Source))
	switch {
	case m.Cache != "":
		shown = "cache " + m.Cache
	case m.Kind == sandbox.MountHost && m.Writable:
		shown += ", writable"
	case m.Kind == sandbox.MountHost || m.ReadOnly:
		shown += ", read-only"
	}
	if m.Optional {
		shown += ", optional"
	}
	target := cmp.Or(m.Target, m.Source)
	return Setting{Key: "mounts." + target, Value: shown, id: atMount + target, data: m, apply: func(c *Config) {
		if d := &c.Definition; m.Kind == sandbox.MountSecret {
			d.Spec.Mounts = append(d.Spec.Mounts, m.Mount)
		} else {
			d.Mounts = append(d.Mounts, m)
		}
	}}
}

func unmountSetting(target string) Setting {
	return Setting{Key: "mounts." + target, Value: "removed", id: atMount + target}
}
