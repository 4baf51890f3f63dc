package server

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// Any allows every image, or as a mount's path every path.
const Any = "*"

// A Policy says what a Spec from the network may ask for. The zero Policy allows
// nothing that reaches the host.
type Policy struct {
	// Image is that of a Spec that names none. Empty means the backend's.
	Image string
	// Images are the others allowed, as patterns of [path.Match]. On some
	// backends an image is a path of the host.
	Images []string
	// NamedImages are allowed too, and map a tenant's name for one to the backend's.
	NamedImages map[string]string
	// Mounts are the host's paths that may be mounted.
	Mounts []HostPath
	// OpenNetwork allows [driver.NetworkOpen].
	OpenNetwork bool
	// Isolation lists the levels allowed beside the backend's default and the
	// two that no backend improves on, namespace and vm.
	Isolation []driver.Isolation
	// Limits are both the default and the most.
	Limits driver.Limits
}

// A HostPath allows exactly one path. What is below it is not allowed, since a
// tenant who can write there could make that a symlink to anywhere.
type HostPath struct {
	Path     string
	Writable bool
}

func (p *Policy) validate() error {
	for _, pattern := range p.Images {
		if _, err := path.Match(pattern, ""); err != nil {
			return invalid("bad pattern of images %q", pattern)
		}
	}
	for _, level := range p.Isolation {
		if !slices.Contains([]driver.Isolation{driver.IsolationNamespace, driver.IsolationLandlock, driver.IsolationNone, driver.IsolationContainer, driver.IsolationVM}, level) {
			return invalid("unknown isolation %q: use namespace, landlock, none, container or vm", level)
		}
	}
	for _, m := range p.Mounts {
		if m.Path != Any && !path.IsAbs(m.Path) {
			return invalid("the mount %q must be an absolute path", m.Path)
		}
		for _, parent := range p.Mounts {
			if inner, outer := path.Clean(m.Path), path.Clean(parent.Path); parent.Writable && inner != outer && driver.Within(outer, inner) {
				return invalid("the mount %q lies in the writable %q, so a tenant could replace it with a symlink: allow only one", m.Path, parent.Path)
			}
		}
	}
	if p.Limits.Memory < 0 || p.Limits.CPUs < 0 || p.Limits.Processes < 0 {
		return invalid("a limit cannot be negative")
	}
	return nil
}

// A refusal is what a backend's is, a request that will not be enforced, and
// also a matter of permission.
var errRefused = errors.Join(fs.ErrPermission, errors.ErrUnsupported)

func refuse(flag, format string, args ...any) error {
	return driver.Errorf(errRefused, "this daemon does not allow "+format+": its operator can, with "+flag, args...)
}

// admit checks spec and fills in the operator's defaults. It comes before the
// seam's own checks, which would read a secret's Source.
func (p *Policy) admit(spec *driver.Spec) error {
	spec.Image = cmp.Or(spec.Image, p.Image)
	switch _, forged := spec.Labels[recordLabel]; {
	case forged:
		return invalid("the label %q is the daemon's own", recordLabel)
	case !p.allowsImage(spec.Image):
		return refuse("--allow-image", "the image %q", spec.Image)
	case !p.OpenNetwork && spec.Network == driver.NetworkOpen:
		return refuse("--allow-network", "an open network")
	case !slices.Contains(p.Isolation, spec.Isolation) && !slices.Contains([]driver.Isolation{"", driver.IsolationNamespace, driver.IsolationVM}, spec.Isolation):
		return refuse("--allow-isolation", "the isolation %q", spec.Isolation)
	}
	if most := cmp.Or(p.Limits.Processes, driver.DefaultProcesses); spec.Limits.Processes > most {
		return refuse("--processes", "more than %d processes", most)
	}
	spec.Limits.Processes = cmp.Or(spec.Limits.Processes, p.Limits.Processes)
	return cmp.Or(
		bound(&spec.Limits.Memory, p.Limits.Memory, "--memory", "bytes of memory"),
		bound(&spec.Limits.CPUs, p.Limits.CPUs, "--cpus", "CPUs"),
		p.admitMounts(spec.Mounts),
	)
}

func bound[T int64 | float64](asked *T, most T, flag, unit string) error {
	if *asked = cmp.Or(*asked, most); most > 0 && *asked > most {
		return refuse(flag, "more than %v %s", most, unit)
	}
	return nil
}

func (p *Policy) backendImage(image string) string { return cmp.Or(p.NamedImages[image], image) }

func (p *Policy) allowsImage(image string) bool {
	return image == p.Image || p.NamedImages[image] != "" || slices.ContainsFunc(p.Images, func(pattern string) bool {
		matched, _ := path.Match(pattern, image)
		return pattern == Any || matched && path.Clean(image) == image
	})
}

func (p *Policy) admitMounts(mounts []driver.Mount) error {
	for _, m := range mounts {
		switch m.Kind {
		case driver.MountTmpfs, driver.MountMask, driver.MountVolume:
		case driver.MountSecret:
			if m.Source != "" {
				return driver.Errorf(errRefused, "a secret's source would be a file of the daemon's: send its data instead")
			}
		case driver.MountHost, "":
			if !slices.ContainsFunc(p.Mounts, func(allowed HostPath) bool {
				return (allowed.Path == Any || path.Clean(allowed.Path) == m.Source) && (allowed.Writable || !m.Writable)
			}) {
				return refuse("--allow-mount", "that mount of the host's %q", m.Source)
			}
		default:
			return invalid("unknown kind of mount %q: use host, tmpfs, volume, secret or mask", m.Kind)
		}
	}
	return nil
}

// A policed view holds each Spec to the policy, for callers that have not.
type policed struct{ *view }

func (p policed) Create(ctx context.Context, spec driver.Spec) (driver.Sandbox, error) {
	if err := p.server.begin(); err != nil {
		return nil, err
	}
	defer p.server.end()
	if err := p.server.opts.Policy.admit(&spec); err != nil {
		return nil, err
	}
	return p.view.Create(ctx, spec)
}
