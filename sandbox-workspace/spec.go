package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
)

// usualHome is that of the local and ssh backends.
const usualHome = "/home/sandbox"

func (d Definition) workspace() string {
	return path.Clean(cmp.Or(d.Spec.Workspace, driver.DefaultWorkspace))
}

func (d Definition) allMounts() (all []Mount) {
	for _, m := range d.Spec.Mounts {
		all = append(all, Mount{Mount: m})
	}
	return append(all, d.Mounts...)
}

func inHome(name string) bool { return name == "~" || strings.HasPrefix(name, "~/") }

func expand(name, home string) string {
	if inHome(name) {
		return path.Join(home, name[1:])
	}
	return name
}

func (m Mount) isHost() bool {
	return m.Cache == "" && cmp.Or(m.Kind, sandbox.MountHost) == sandbox.MountHost
}

// spec returns what to ask of the backend, if the sandbox's home is to be home.
func (d Definition) spec(ctx context.Context, home string, remote bool, warn func(string)) (sandbox.Spec, error) {
	spec, hide := d.Spec, d.hider()
	spec.Mounts = nil
	var masks []sandbox.Mount
	for _, m := range d.allMounts() {
		m.Target = expand(m.Target, home)
		if m.Cache != "" {
			m.Kind, m.Source = sandbox.MountVolume, "cache-"+digest(d.scope(), m.Cache)
		} else if m.isHost() {
			if _, err := os.Stat(m.Source); m.Optional && !remote && errors.Is(err, fs.ErrNotExist) {
				continue
			}
			if m.Confined && (d.Spec.Keep || remote) {
				return spec, driver.Errorf(fs.ErrPermission, "a kept or distant sandbox would follow a symlink put at %s later: trust the file that asks for that mount", m.Source)
			}
			m.Target = cmp.Or(m.Target, m.Source)
			more, err := hide.masks(ctx, m, warn)
			if err = cmp.Or(hide.check(m.Source), err); err != nil {
				return spec, err
			}
			masks = append(masks, more...)
		}
		spec.Mounts = append(spec.Mounts, m.Mount)
	}
	for _, mask := range masks {
		// Where another mount is on top, the hidden file is covered already.
		target := driver.Abs(d.workspace(), mask.Target)
		if !slices.ContainsFunc(spec.Mounts, func(m sandbox.Mount) bool { return driver.Abs(d.workspace(), m.Target) == target }) {
			spec.Mounts = append(spec.Mounts, mask)
		}
	}
	if hasSecretFiles(d.Secrets) {
		spec.Mounts = append(spec.Mounts, sandbox.Mount{Kind: sandbox.MountTmpfs, Target: secretsDir, Size: 4 * sandbox.MaxSecret})
	}
	return spec, nil
}

// create makes the sandbox. Mounts are fixed before a backend has looked at the
// image, so the home is first taken to be where it was last time; if it is not,
// the sandbox is made once more.
func (w *Workspace) create(ctx context.Context, p *sandbox.Provider, d Definition) (err error) {
	home, hint := usualHome, ""
	if slices.ContainsFunc(d.Mounts, func(m Mount) bool { return inHome(m.Target) }) {
		writes := slices.ContainsFunc(d.allMounts(), func(m Mount) bool { return m.Writable })
		hint = "homes/" + digest(w.opts.Backend, d.Spec.Image, d.Spec.User, strconv.FormatBool(writes))
		_ = w.store.read(hint, &home) // it is only a guess
	}
	for guessed := true; ; {
		if w.Spec, err = d.spec(ctx, home, w.opts.Remote, w.warn); err != nil {
			return err
		}
		sb, err := p.Create(ctx, w.Spec)
		if err != nil {
			// Only the backend can tell that a source on its machine is missing.
			missing := slices.IndexFunc(d.Mounts, func(m Mount) bool { return m.Optional && strings.Contains(err.Error(), strconv.Quote(m.Source)) })
			if missing < 0 || !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			d.Mounts = slices.Delete(slices.Clone(d.Mounts), missing, missing+1)
			continue
		}
		actual := sb.Info().Home
		if hint == "" || actual == home {
			w.Sandbox = sb
			return nil
		}
		if err := sb.Destroy(context.WithoutCancel(ctx)); err != nil {
			return err
		}
		if !guessed || !path.IsAbs(actual) {
			return driver.Errorf(errors.ErrUnsupported, "this sandbox has no fixed home for a mount at ~: give each mount an absolute target")
		}
		home, guessed = actual, false
		_ = w.store.write(hint, home) // without it, the next one is made twice too
	}
}

// checkConfined runs once the mounts are made, when no later link can change them.
func (d Definition) checkConfined() error {
	for _, m := range d.Mounts {
		if m.Confined && realPath(m.Source) != m.Source {
			return fmt.Errorf("the mount source %s has become a symlink: %w", m.Source, fs.ErrPermission)
		}
	}
	return nil
}
