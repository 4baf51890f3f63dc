package sandbox

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// Limits on a [Spec].
const (
	// MaxMounts is the most mounts that one sandbox can have.
	MaxMounts = 256
	// MaxSecret is the most bytes that one sandbox's secrets can hold together.
	MaxSecret = 4 << 20
	// MinMemory is the smallest memory limit, below which no command would start.
	MinMemory = 16 << 20

	maxName      = 48
	maxLabels    = 64 << 10
	maxProcesses = 4_000_000 // about as many as Linux can number
	minCPUs      = 0.01
)

func invalid(format string, args ...any) error {
	return driver.Errorf(fs.ErrInvalid, format, args...)
}

// prepareSpec validates spec and returns a copy in the form that drivers expect.
func prepareSpec(spec Spec) (Spec, error) {
	if spec.Name == "" {
		spec.Name = "sb-" + strings.ToLower(rand.Text()[:12])
	}
	spec.Labels, spec.Env = maps.Clone(spec.Labels), maps.Clone(spec.Env)
	err := cmp.Or(checkName("name", spec.Name), checkChoices(spec), checkNumbers(spec), checkLabels(spec.Labels), checkEnv(spec.Env),
		checkText("Image", spec.Image), checkText("Platform", spec.Platform), checkText("User", spec.User), checkText("Workspace", spec.Workspace))
	for name, value := range spec.Env {
		err = cmp.Or(err, checkText("variable "+name, name+value))
	}
	if err != nil {
		return spec, err
	}
	if spec.Workspace != "" {
		if spec.Workspace = path.Clean(spec.Workspace); !path.IsAbs(spec.Workspace) || spec.Workspace == "/" {
			return spec, invalid("the workspace %q must be an absolute path below /", spec.Workspace)
		}
	}
	spec.Mounts, err = prepareMounts(spec.Mounts, cmp.Or(spec.Workspace, driver.DefaultWorkspace))
	return spec, err
}

// checkName allows what is a valid name to every backend, and as a host name.
func checkName(what, name string) error {
	if name == "" || len(name) > maxName || name[0] == '-' || name[len(name)-1] == '-' ||
		strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789-") != "" {
		return invalid("bad %s %.100q: use 1 to %d lower-case letters, digits and inner hyphens", what, name, maxName)
	}
	return nil
}

// checkText refuses what the JSON of a backend's API or records would alter.
func checkText(what, text string) error {
	if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		return invalid("%s must be UTF-8 text with no NUL byte", what)
	}
	return nil
}

func checkChoices(spec Spec) error {
	if !slices.Contains([]Network{"", NetworkNone, NetworkOpen}, spec.Network) {
		return invalid("unknown network %q: use none or open", spec.Network)
	}
	if !slices.Contains([]Isolation{"", IsolationNamespace, IsolationLandlock, IsolationNone, IsolationContainer, IsolationVM}, spec.Isolation) {
		return invalid("unknown isolation %q: use namespace, landlock, none, container or vm", spec.Isolation)
	}
	return nil
}

func checkNumbers(spec Spec) error {
	switch l := spec.Limits; {
	case spec.TTL < 0 || spec.IdleTimeout < 0:
		return invalid("TTL and IdleTimeout cannot be negative")
	case l.Memory != 0 && l.Memory < MinMemory:
		return invalid("a memory limit of %d bytes is too small: the least is %d MiB", l.Memory, MinMemory>>20)
	case l.CPUs != 0 && (l.CPUs < minCPUs || math.IsNaN(l.CPUs) || math.IsInf(l.CPUs, 0)):
		return invalid("bad CPU limit %v: the least is %v", l.CPUs, minCPUs)
	case l.Processes < 0 || l.Processes > maxProcesses:
		return invalid("the limit on processes must be from 0 to %d", maxProcesses)
	}
	return nil
}

func checkLabels(labels map[string]string) error {
	size := 0
	for key, value := range labels {
		if key == "" {
			return invalid("a label has no name")
		}
		if err := checkText(fmt.Sprintf("label %q", key), key+value); err != nil {
			return err
		}
		size += len(key) + len(value)
	}
	if size > maxLabels {
		return invalid("the labels hold %d bytes: the most is %d", size, maxLabels)
	}
	return nil
}

func prepareSecrets(secrets []Mount) ([]Mount, error) {
	for _, m := range secrets {
		if m.Kind != MountSecret {
			return nil, invalid("only secrets can be given to a sandbox that exists, and the mount at %q is not one", m.Target)
		}
	}
	return prepareMounts(secrets, "")
}

// prepareMounts orders mounts with parents first. Relative targets stay
// relative, since only the driver knows where the workspace ends up.
func prepareMounts(mounts []Mount, workspace string) ([]Mount, error) {
	if len(mounts) > MaxMounts {
		return nil, invalid("%d mounts are too many: the most is %d", len(mounts), MaxMounts)
	}
	mounts = slices.Clone(mounts)
	secrets := 0
	for i := range mounts {
		m := &mounts[i]
		if err := prepareMount(m); err != nil {
			return nil, fmt.Errorf("mount %q: %w", cmp.Or(m.Target, m.Source), err)
		}
		if secrets += len(m.Data); secrets > MaxSecret {
			return nil, invalid("the secrets hold more than %d MiB", MaxSecret>>20)
		}
	}
	target := func(m Mount) string { return driver.Abs(workspace, m.Target) }
	slices.SortStableFunc(mounts, func(a, b Mount) int { return cmp.Compare(target(a), target(b)) })
	for i, m := range mounts {
		if target(m) == "/" {
			return nil, invalid("nothing can be mounted at /: use Image for another root file system")
		}
		if driver.Within("/proc", target(m)) || target(m) == "/dev" {
			return nil, invalid("nothing can be mounted at %s, which the sandbox needs for itself", target(m))
		}
		if m.Kind != MountHost && m.Kind != MountTmpfs && m.Kind != MountVolume && workspace != "" && driver.Within(target(m), workspace) {
			return nil, invalid("a %s at %s would leave no workspace", m.Kind, target(m))
		}
		if i > 0 && target(m) == target(mounts[i-1]) {
			return nil, invalid("two mounts have the target %q", target(m))
		}
	}
	return mounts, nil
}

func prepareMount(m *Mount) error {
	m.Kind = cmp.Or(m.Kind, MountHost)
	if m.Kind == MountHost && m.Target == "" && path.IsAbs(filepath.ToSlash(m.Source)) {
		m.Target = filepath.ToSlash(m.Source)
	}
	switch {
	case !slices.Contains([]MountKind{MountHost, MountTmpfs, MountVolume, MountSecret, MountMask}, m.Kind):
		return invalid("unknown kind %q: use host, tmpfs, volume, secret or mask", m.Kind)
	case m.Target == "":
		return invalid("it has no target")
	case m.Writable && (m.ReadOnly || m.Kind == MountSecret || m.Kind == MountMask):
		return invalid("it is read-only, so it cannot be Writable")
	case m.ReadOnly && m.Kind == MountTmpfs:
		return invalid("a tmpfs cannot be ReadOnly: use a mask")
	case m.Size < 0 || m.Size > 0 && m.Kind != MountTmpfs:
		return invalid("only a tmpfs has a Size, and it is positive")
	case m.Data != nil && (m.Kind != MountSecret || m.Source != ""):
		return invalid("only a secret with no Source has Data")
	case m.Source == "" && (m.Kind == MountHost || m.Kind == MountSecret && m.Data == nil):
		return invalid("it has no source")
	case m.Source != "" && (m.Kind == MountTmpfs || m.Kind == MountMask):
		return invalid("a %s has no source", m.Kind)
	}
	if err := checkText("a path", m.Source+m.Target); err != nil {
		return err
	}
	m.Target = path.Clean(m.Target)
	if m.Kind == MountVolume {
		return checkName("volume name", m.Source)
	}
	if m.Kind == MountSecret && m.Source != "" {
		return readSecret(m)
	}
	return nil
}

func readSecret(m *Mount) error {
	f, err := os.Open(m.Source)
	if err != nil {
		return err
	}
	defer f.Close()
	m.Source = ""
	m.Data, err = io.ReadAll(io.LimitReader(f, MaxSecret+1))
	return err
}
