package tools

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
)

// MountOptions say what the model can mount. A change replaces the sandbox with
// a new one, which [Toolbox.Sandbox] returns and [Toolbox.Close] destroys.
type MountOptions struct {
	// Provider and Spec are those that made the sandbox, which must be temporary.
	// Without a Provider, the model can only list mounts.
	Provider *sandbox.Provider
	Spec     sandbox.Spec
	// Adopt, if set, readies each new sandbox once it has the workspace, and
	// returns the view of it to use. The last one is then the caller's to close.
	Adopt func(context.Context, *sandbox.Sandbox) (*sandbox.Sandbox, error)
	// ProjectRoots are directories below which a project can be mounted. They
	// are looked at on this machine, so the backend must run on it.
	ProjectRoots []string
	// Withheld are paths of this machine that no project may hold or lie in.
	// The sources of the Spec's host mounts and secrets always are.
	Withheld []string
	// Secrets are the contents of the secrets that can be mounted, by name.
	Secrets map[string][]byte
}

// Sandbox returns the sandbox as it is now: a change of mounts replaces it.
func (b *Toolbox) Sandbox() *sandbox.Sandbox { return b.sandbox() }

const (
	kindProject = "project"
	// defaultTmpfs is in MiB.
	defaultTmpfs = 256
)

// A grant is a mount that the model added.
type grant struct {
	sandbox.Mount
	secret string // its name
}

// A mounter serves the mount tools.
type mounter struct {
	MountOptions
	box   *Toolbox
	roots []string // ProjectRoots, resolved
	// gate is held in part by each other call, and whole by a restart.
	gate     *semaphore.Weighted
	restarts int // under the whole gate

	mu     sync.Mutex
	grants []grant
}

type mountAddArgs struct {
	Kind     string `json:"kind" enum:"project,volume,tmpfs,secret" doc:"A project is a directory of the host. A volume is storage that outlives the sandbox. A tmpfs is an empty directory in memory. A secret is a read-only file."`
	Path     string `json:"path,omitempty" doc:"Where it goes in the sandbox. For a project, its absolute path on the host, which is also where it goes. For a secret the default is /run/secrets/NAME."`
	Name     string `json:"name,omitempty" doc:"The name of the volume or secret."`
	Writable *bool  `json:"writable,omitempty" doc:"Lets the sandbox change a project or volume. The default is read-only."`
	Size     int64  `json:"size,omitempty" min:"1" max:"1048576" doc:"The size of a tmpfs in MiB (default 256)."`
}

type mountRemoveArgs struct {
	Path string `json:"path" doc:"The mount's path in the sandbox."`
}

type mountModeArgs struct {
	Path     string `json:"path" doc:"The mount's path in the sandbox."`
	Writable bool   `json:"writable" doc:"True for writable, false for read-only."`
}

func newMounter(b *Toolbox) (*mounter, error) {
	m := &mounter{MountOptions: b.opts.Mounts, box: b, gate: semaphore.NewWeighted(wholeGate)}
	if err := m.checkOptions(); err != nil {
		return nil, err
	}
	define(b, definition[struct{}]{
		name: "mount_list", description: "Lists the sandbox's mounts, and what else can be mounted.",
		hints: Hints{ReadOnly: true, Idempotent: true},
		run:   func(context.Context, struct{}) (Result, error) { return textResult(m.list()), nil },
	})
	if len(m.kinds()) == 0 {
		return m, nil
	}
	for i := range b.tools {
		b.tools[i].Call = m.gated(b.tools[i].Call)
	}
	const restarts = " This restarts the sandbox: the workspace is kept, but background jobs end and other files are lost."
	defineChange(m, "mount_add", "Mounts a project, a volume, a tmpfs or a secret, if the user approves."+restarts, true, m.planAdd)
	defineChange(m, "mount_remove", "Removes a mount that mount_add made."+restarts, false, m.planRemove)
	defineChange(m, "mount_mode", "Makes a project or volume that mount_add made read-only, or writable if the user approves."+restarts, true, m.planMode)
	b.onClose(func() error {
		if m.restarts == 0 || m.Adopt != nil {
			return nil
		}
		return b.sandbox().Close()
	})
	return m, nil
}

func (m *mounter) checkOptions() error {
	sb := m.box.sandbox()
	info := sb.Info()
	switch offered := len(m.ProjectRoots)+len(m.Secrets) > 0; {
	case m.Provider == nil && offered:
		return errors.New("project roots and secrets need Mounts.Provider and Mounts.Spec, to make the sandbox anew")
	case m.Provider == nil:
		return nil
	case info.Keep || m.Spec.Keep:
		return errors.New("a change of mounts replaces the sandbox, so it cannot be a kept one: leave out Mounts.Provider")
	case *sb != *sb.As(""):
		return errors.New("a change of mounts would undo Sandbox.As: set Spec.User instead, or leave out Mounts.Provider")
	case len(m.ProjectRoots) > 0 && !m.can(sandbox.MountHost), len(m.Secrets) > 0 && !m.can(sandbox.MountSecret):
		return driver.Errorf(errors.ErrUnsupported, "this sandbox (isolation %s) cannot mount the projects or secrets that were named: leave them out, or choose another level or backend", info.Capabilities.Isolation)
	}
	for _, has := range info.Mounts {
		if !slices.ContainsFunc(m.Spec.Mounts, func(asked sandbox.Mount) bool { return m.target(asked) == has.Target }) {
			return fmt.Errorf("Mounts.Spec lacks the sandbox's mount at %q: pass the Spec that made it", has.Target)
		}
	}
	for name := range m.Secrets {
		if !isPlainName(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_.") {
			return fmt.Errorf("bad name for a secret, %q: use up to %d letters, digits, and inner dots, hyphens and underscores", name, maxMountName)
		}
	}
	for _, root := range m.ProjectRoots {
		dir, err := resolveDir(root)
		if err != nil {
			return fmt.Errorf("project root %q: %w", root, err)
		}
		m.roots = append(m.roots, dir)
	}
	return nil
}

func (m *mounter) can(kind sandbox.MountKind) bool {
	return m.Provider != nil && slices.Contains(m.box.sandbox().Capabilities().MountKinds, kind)
}

// kinds describes what mount_add can mount.
func (m *mounter) kinds() (kinds []string) {
	if len(m.roots) > 0 {
		kinds = append(kinds, "a project below "+quoteAll(m.roots))
	}
	for _, kind := range []sandbox.MountKind{sandbox.MountVolume, sandbox.MountTmpfs} {
		if m.can(kind) {
			kinds = append(kinds, "a "+string(kind))
		}
	}
	if len(m.Secrets) > 0 {
		kinds = append(kinds, "a secret named "+quoteAll(slices.Sorted(maps.Keys(m.Secrets))))
	}
	return kinds
}

func (m *mounter) granted() []grant {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.grants)
}

func (m *mounter) list() string {
	var lines []string
	grants := m.granted()
	for _, mount := range m.box.sandbox().Info().Mounts {
		g, by := grant{Mount: mount}, "set by the operator"
		if i := indexOfGrant(grants, mount.Target); i >= 0 {
			g, by = grants[i], "added with mount_add"
		}
		lines = append(lines, fmt.Sprintf("%q: %s (%s)", mount.Target, g.describe(), by))
	}
	if lines == nil {
		lines = []string{"There are no mounts."}
	}
	if kinds := m.kinds(); kinds != nil {
		return strings.Join(append(lines, "mount_add can mount: "+strings.Join(kinds, "; ")+"."), "\n")
	}
	return strings.Join(append(lines, "Mounts cannot be changed here."), "\n")
}

func indexOfGrant(grants []grant, target string) int {
	return slices.IndexFunc(grants, func(g grant) bool { return g.Target == target })
}

func isWritable(m sandbox.Mount) bool {
	return m.Writable || m.Kind == sandbox.MountTmpfs || m.Kind == sandbox.MountVolume && !m.ReadOnly
}

func (g *grant) setWritable(writable bool) {
	g.Writable, g.ReadOnly = writable && g.Kind == sandbox.MountHost, !writable && g.Kind == sandbox.MountVolume
}

func (g grant) mode() string {
	if isWritable(g.Mount) {
		return "writable"
	}
	return "read-only"
}

// describe names what is mounted. The source of an operator's mount is not the model's to know.
func (g grant) describe() string {
	switch {
	case g.Kind == sandbox.MountMask:
		return "a mask, which hides that path"
	case g.secret != "":
		return fmt.Sprintf("the secret %q, read-only", g.secret)
	case g.Kind == sandbox.MountSecret:
		return "a secret, read-only"
	case g.Kind == sandbox.MountVolume:
		return fmt.Sprintf("the volume %q, %s", g.Source, g.mode())
	case g.Kind == sandbox.MountTmpfs && g.Size >= 1<<20:
		return fmt.Sprintf("a tmpfs of %d MiB, writable", g.Size>>20)
	case g.Kind == sandbox.MountTmpfs:
		return "a tmpfs, writable"
	}
	return "the host's own files, " + g.mode()
}
