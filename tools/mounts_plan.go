package tools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
)

const maxMountName = 48

// A change is a valid change of mounts.
type change struct {
	request Request
	grants  []grant // all of them, afterwards
	done    string
}

// unchanged says that things already are as a call wants them.
type unchanged string

func (u unchanged) Error() string { return string(u) }

func changeAt(g grant, grants []grant, widens bool, action, done string) change {
	return change{grants: grants, done: done, request: Request{
		Paths: []string{g.Target}, Changes: true, Widens: widens, beyondPaths: widens && g.Kind != sandbox.MountHost,
		Question: action + ", and restart the sandbox, which keeps its workspace but ends its jobs?",
	}}
}

func (m *mounter) planAdd(ctx context.Context, args mountAddArgs) (change, error) {
	g, err := m.grantFor(args)
	if err != nil {
		return change{}, err
	}
	grants := m.granted()
	if i := indexOfGrant(grants, g.Target); i >= 0 && grants[i].describe() == g.describe() {
		return change{}, unchanged(fmt.Sprintf("%q already holds %s.", g.Target, g.describe()))
	}
	if err := cmp.Or(m.checkVolume(g), m.checkOverlap(g)); err != nil {
		return change{}, err
	}
	if err := m.checkVacant(ctx, g.Target); err != nil {
		return change{}, err
	}
	action := fmt.Sprintf("Mount %s, at %q", g.describe(), g.Target)
	if g.Kind == sandbox.MountHost {
		action = fmt.Sprintf("Mount the host directory %q, %s", g.Source, g.mode())
	}
	return changeAt(g, append(grants, g), true, action, fmt.Sprintf("%q now holds %s.", g.Target, g.describe())), nil
}

func (m *mounter) grantFor(args mountAddArgs) (g grant, err error) {
	g.Kind, g.Target = sandbox.MountKind(args.Kind), driver.Abs(m.box.sandbox().Workspace(), args.Path)
	if args.Kind == kindProject {
		g.Kind = sandbox.MountHost
	}
	named, writable := g.Kind == sandbox.MountVolume || g.Kind == sandbox.MountSecret, args.Writable != nil && *args.Writable
	offer := "mount_add can mount: " + strings.Join(m.kinds(), "; ")
	switch {
	case !m.can(g.Kind):
		return g, fmt.Errorf(`argument "kind": this sandbox cannot have a %s; %s`, args.Kind, offer)
	case args.Path == "" && g.Kind != sandbox.MountSecret:
		return g, fmt.Errorf(`argument "path" is required for a %s`, args.Kind)
	case named && args.Name == "":
		return g, fmt.Errorf(`argument "name" is required for a %s`, args.Kind)
	case !named && args.Name != "":
		return g, fmt.Errorf(`argument "name" is only for a volume or a secret, not a %s`, args.Kind)
	case args.Size != 0 && g.Kind != sandbox.MountTmpfs:
		return g, errors.New(`argument "size" is only for a tmpfs`)
	case g.Kind == sandbox.MountSecret && writable, g.Kind == sandbox.MountTmpfs && args.Writable != nil && !writable:
		return g, errors.New(`argument "writable": a secret is always read-only, and a tmpfs always writable`)
	}
	g.setWritable(writable)
	switch g.Kind {
	case sandbox.MountHost:
		g.Source, err = m.project(args.Path)
		g.Target = filepath.ToSlash(g.Source)
	case sandbox.MountVolume:
		if g.Source = args.Name; !isPlainName(args.Name, "") {
			err = fmt.Errorf(`argument "name": use up to %d lower-case letters, digits and inner hyphens`, maxMountName)
		}
	case sandbox.MountTmpfs:
		g.Size = cmp.Or(args.Size, defaultTmpfs) << 20
	default:
		data, ok := m.Secrets[args.Name]
		if !ok {
			return g, fmt.Errorf(`argument "name": there is no secret %q; %s`, shorten(args.Name, maxQuoted), offer)
		}
		g.secret, g.Data = args.Name, append([]byte{}, data...)
		if args.Path == "" {
			g.Target = "/run/secrets/" + args.Name
		}
	}
	return g, err
}

func isPlainName(name, more string) bool {
	return name != "" && len(name) <= maxMountName && strings.Trim(name, "-.") == name &&
		strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789-"+more) == ""
}

// project returns the real path of a directory that may be mounted.
func (m *mounter) project(name string) (string, error) {
	if len(m.roots) == 0 {
		return "", errors.New(`argument "kind": the operator named no project root, so no project can be mounted`)
	}
	// One message for every cause, which tells nothing of the rest of the host.
	dir, err := resolveDir(name)
	if err != nil || !filepath.IsAbs(name) || !slices.ContainsFunc(m.roots, func(root string) bool { return dir != root && hostWithin(root, dir) }) {
		return "", fmt.Errorf(`argument "path": %q is not the absolute path of a directory that, with symlinks resolved, lies below %s`, shorten(name, maxQuoted), quoteAll(m.roots))
	}
	// Mounted a second time, these would be free of their masks and modes.
	withheld := slices.Clone(m.Withheld)
	for _, mount := range m.Spec.Mounts {
		switch {
		case mount.Kind == sandbox.MountMask:
			// A mask covers a project's file only under the path that it is mounted at.
			if target := filepath.FromSlash(m.target(mount)); resolve(target) != target {
				withheld = append(withheld, target)
			}
		case mount.Kind != sandbox.MountVolume && mount.Source != "":
			withheld = append(withheld, mount.Source)
		}
	}
	for _, other := range withheld {
		if other = resolve(other); hostWithin(dir, other) || hostWithin(other, dir) {
			return "", fmt.Errorf(`argument "path": %q overlaps a path that the operator has mounted or withholds, so it cannot be mounted`, dir)
		}
	}
	return dir, nil
}

func resolveDir(name string) (string, error) {
	if info, err := os.Stat(name); err != nil {
		return "", err
	} else if !info.IsDir() {
		return "", errors.New("it is not a directory")
	}
	return resolve(name), nil
}

// resolve makes a host path absolute, and follows its symlinks as far as it exists.
func resolve(name string) string {
	if abs, err := filepath.Abs(name); err == nil {
		name = abs
	}
	if resolved, err := filepath.EvalSymlinks(name); err == nil {
		return resolved
	}
	if parent := filepath.Dir(name); parent != name {
		return filepath.Join(resolve(parent), filepath.Base(name))
	}
	return name
}

func hostWithin(dir, name string) bool {
	return driver.Within(filepath.ToSlash(dir), filepath.ToSlash(name))
}

// target is where one of the Spec's mounts is.
func (m *mounter) target(mount sandbox.Mount) string {
	return driver.Abs(m.box.sandbox().Workspace(), cmp.Or(mount.Target, filepath.ToSlash(mount.Source)))
}

func (m *mounter) checkVolume(g grant) error {
	if g.Kind == sandbox.MountVolume && slices.ContainsFunc(m.Spec.Mounts, func(o sandbox.Mount) bool { return o.Kind == g.Kind && o.Source == g.Source }) {
		return fmt.Errorf(`argument "name": the operator has mounted the volume %q, and it cannot be mounted again`, g.Source)
	}
	return nil
}

// checkOverlap keeps mounts apart, so that none changes what another shows.
func (m *mounter) checkOverlap(g grant) error {
	info := m.box.sandbox().Info()
	if len(info.Mounts) >= sandbox.MaxMounts {
		return fmt.Errorf("the sandbox has %d mounts, which is the most: remove one first", len(info.Mounts))
	}
	for _, needed := range []string{info.Workspace, info.Home, "/tmp"} {
		if driver.Within(g.Target, needed) {
			return fmt.Errorf(`argument "path": a mount at %q would hide %q, which the sandbox needs`, g.Target, needed)
		}
	}
	for _, system := range []string{"/proc", "/sys", "/dev"} {
		if driver.Within(system, g.Target) {
			return fmt.Errorf(`argument "path": nothing can be mounted in %s`, system)
		}
	}
	for _, other := range info.Mounts {
		stillMasked := other.Kind == sandbox.MountMask && g.Kind == sandbox.MountHost
		if driver.Within(other.Target, g.Target) || driver.Within(g.Target, other.Target) && !stillMasked {
			return fmt.Errorf(`argument "path": %q overlaps the mount at %q: see mount_list, and choose another path or use mount_mode`, g.Target, other.Target)
		}
	}
	return nil
}

// checkVacant makes sure that a mount at target hides no file, which the restart
// would lose, and that no symlink leads it elsewhere.
func (m *mounter) checkVacant(ctx context.Context, target string) error {
	sb, name := m.box.sandbox(), "/"
	for element := range strings.SplitSeq(target[1:], "/") {
		name = path.Join(name, element)
		switch info, err := sb.Lstat(ctx, name); {
		case errors.Is(err, fs.ErrNotExist):
			return nil
		case err != nil:
			return fmt.Errorf(`argument "path": %w`, err)
		case !info.Mode.IsDir():
			return fmt.Errorf(`argument "path": %q is a file or a symlink in the sandbox: move it, or choose another path`, name)
		}
	}
	entries, err := sb.ReadDir(ctx, target)
	if err == nil && len(entries) > 0 {
		return fmt.Errorf(`argument "path": a mount would hide the files in %q: move them, or choose another path`, target)
	}
	return err
}

// own finds a mount that the model added.
func (m *mounter) own(name string) (grants []grant, index int, err error) {
	info := m.box.sandbox().Info()
	grants, name = m.granted(), driver.Abs(info.Workspace, name)
	switch index = indexOfGrant(grants, name); {
	case index >= 0:
		return grants, index, nil
	case slices.ContainsFunc(info.Mounts, func(mount sandbox.Mount) bool { return mount.Target == name }):
		return nil, 0, fmt.Errorf(`argument "path": the operator set the mount at %q, and it cannot be changed or removed`, name)
	}
	return nil, 0, fmt.Errorf(`argument "path": nothing is mounted at %q: see mount_list`, shorten(name, maxQuoted))
}

func (m *mounter) planRemove(_ context.Context, args mountRemoveArgs) (change, error) {
	grants, i, err := m.own(args.Path)
	if err != nil {
		return change{}, err
	}
	g := grants[i]
	done := fmt.Sprintf("The mount at %q is removed.", g.Target)
	if g.Kind == sandbox.MountTmpfs {
		done += " Its files are gone."
	}
	return changeAt(g, slices.Delete(grants, i, i+1), false, fmt.Sprintf("Remove the mount at %q, which holds %s", g.Target, g.describe()), done), nil
}

func (m *mounter) planMode(_ context.Context, args mountModeArgs) (change, error) {
	grants, i, err := m.own(args.Path)
	if err != nil {
		return change{}, err
	}
	g := &grants[i]
	if isWritable(g.Mount) == args.Writable {
		return change{}, unchanged(fmt.Sprintf("%q is already %s.", g.Target, g.mode()))
	}
	what := fmt.Sprintf("the host directory %q", g.Source)
	switch g.Kind {
	case sandbox.MountHost:
	case sandbox.MountVolume:
		what = fmt.Sprintf("the volume %q at %q", g.Source, g.Target)
	default:
		return change{}, fmt.Errorf(`argument "writable": a %s is always %s`, g.Kind, g.mode())
	}
	g.setWritable(args.Writable)
	return changeAt(*g, grants, args.Writable, fmt.Sprintf("Make %s %s", what, g.mode()), fmt.Sprintf("%q is now %s.", g.Target, g.mode())), nil
}
