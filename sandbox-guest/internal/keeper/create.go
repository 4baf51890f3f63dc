//go:build linux

package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandseam/sandseam/sandbox-guest/internal/confine"
	"github.com/sandseam/sandseam/sandbox/driver"
)

// sharedDir holds the data of root's landlock sandboxes. They run as nobody with
// no mounts to show them a path, so nobody must be able to reach it.
const (
	sharedDir      = "shared"
	sharedFallback = "/var/lib/sandseam"
)

func (k *keeper) create() error {
	spec := k.req.Spec
	r := record{
		Format: recordFormat, ID: k.req.ID, Name: spec.Name, Keep: spec.Keep, Created: time.Now().UTC(), Labels: spec.Labels,
		Image: spec.Image, Isolation: cmp.Or(spec.Isolation, driver.IsolationNamespace), Network: spec.Network,
		Workspace: spec.Workspace, User: spec.User, Env: spec.Env, Mounts: spec.Mounts, IdleTimeout: spec.IdleTimeout,
		Memory: spec.Limits.Memory, CPUs: spec.Limits.CPUs, Processes: spec.Limits.Processes,
	}
	if !isID(r.ID) || !filepath.IsLocal(r.Name) {
		return driver.Errorf(fs.ErrInvalid, "bad sandbox name or ID")
	}
	if err := cmp.Or(checkPlatform(spec.Platform), k.store.checkExecutable()); err != nil {
		return err
	}
	if r.Isolation == driver.IsolationLandlock && canBeNobody() {
		r.Outside = k.store.sharedDir()
	}
	plan, err := k.plan(&r, spec.Mounts)
	if err != nil {
		return err
	}
	if r.Image != "" {
		if r.ImageKey, err = k.unpackImage(r.Image); err != nil {
			return err
		}
		plan.Image = imagePath(r.ImageKey)
	}
	if spec.TTL > 0 {
		r.Expires = time.Now().Add(spec.TTL).UTC()
		plan.Setup.Info.Expires = r.Expires
	}
	e, err := k.claim(r)
	if err != nil {
		return err
	}
	if err := e.makeData(&plan); err != nil {
		return errors.Join(err, e.remove())
	}
	return k.supervise(e, plan, true)
}

func (s *store) checkExecutable() error {
	var st unix.Statfs_t
	if unix.Statfs(sandboxesDir, &st) == nil && st.Flags&unix.ST_NOEXEC != 0 {
		return unsupported("%s is mounted noexec, so programs in a workspace would not run: name another directory with ?dir=", s.dir)
	}
	return nil
}

func (s *store) sharedDir() string {
	for dir := s.dir; dir != "/"; dir = filepath.Dir(dir) {
		if info, err := os.Stat(dir); err != nil || info.Mode()&0o001 == 0 {
			return sharedFallback
		}
	}
	return filepath.Join(s.dir, sharedDir)
}

// claim makes a locked entry under r's name. It appears whole or not at all.
func (k *keeper) claim(r record) (e *entry, err error) {
	e = &entry{record: r, base: tempPrefix + r.ID}
	if err := os.Mkdir(e.path(), 0o700); err != nil {
		return nil, err
	}
	if e.dir, err = os.Open(e.path()); err == nil {
		e.lock, err = os.OpenFile(e.short(lockFile), os.O_RDWR|os.O_CREATE, 0o600)
	}
	if err == nil {
		_, err = e.lockOp(unix.F_OFD_SETLK)
	}
	if err == nil {
		err = errors.Join(os.NewSyscallError("mkfifo", unix.Mkfifo(e.short(stopFile), 0o600)), k.noteStart(e))
	}
	if err == nil && clientGone() {
		err = context.Canceled // its request to destroy may have come and found nothing
	}
	if err == nil {
		if err = e.rename(r.Name); errors.Is(err, fs.ErrExist) && k.store.evict(r.Name) {
			err = e.rename(r.Name)
		}
		if errors.Is(err, fs.ErrExist) {
			err = driver.Errorf(fs.ErrExist, "a sandbox named %q exists already: open it, remove it, or use another name", r.Name)
		}
	}
	if err != nil {
		return nil, errors.Join(err, removeTree(sandboxesDir, e.base))
	}
	return e, nil
}

// evict frees a name that only an expired or abandoned sandbox holds.
func (s *store) evict(name string) bool {
	e, err := s.find(name, "")
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	defer e.close()
	return (e.expired() || !e.Keep && !e.inUse()) && e.destroy() == nil
}

func (e *entry) makeData(plan *confine.Plan) error {
	if e.Outside != "" {
		if err := os.MkdirAll(e.Outside, 0o711); err != nil {
			return err
		}
	}
	if err := os.Mkdir(plan.Data, 0o711); err != nil {
		return err
	}
	for _, name := range confine.DataDirs {
		if err := makeOwnDir(plan.Data+"/"+name, plan); err != nil {
			return err
		}
	}
	if plan.Image != "" {
		workspace := plan.Data + "/" + confine.DataDirs[0]
		if err := fillWorkspace(plan.Image, plan.Setup.Info.Workspace, workspace); err != nil {
			return err
		}
		if err := giveAway(workspace, plan); err != nil {
			return err
		}
	}
	if !e.Keep {
		return nil
	}
	dir, err := os.Open(sandboxesDir)
	if err != nil {
		return err
	}
	defer dir.Close()
	return errors.Join(e.dir.Sync(), dir.Sync())
}

// makeOwnDir makes a directory that belongs to the sandbox's user.
func makeOwnDir(name string, plan *confine.Plan) error {
	mode := fs.FileMode(0o700)
	if plan.Setup.Info.Capabilities.Isolation == driver.IsolationNamespace {
		mode = 0o755 // its parent keeps others out
	}
	if err := os.Mkdir(name, mode); err != nil || !plan.AsNobody {
		return err
	}
	return os.Lchown(name, confine.Nobody, confine.Nobody)
}

func giveAway(dir string, plan *confine.Plan) error {
	if !plan.AsNobody {
		return nil
	}
	return filepath.WalkDir(dir, func(name string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return os.Lchown(name, confine.Nobody, confine.Nobody)
	})
}

// makeVolumes returns those that are new.
func makeVolumes(plan *confine.Plan) (made []string, err error) {
	for _, m := range plan.Setup.Info.Mounts {
		if m.Kind != driver.MountVolume {
			continue
		}
		name := volumesDir + "/" + m.Source
		if err = os.MkdirAll(volumesDir, 0o700); err == nil {
			err = makeOwnDir(name, plan)
		}
		if err == nil {
			made = append(made, name)
		} else if !errors.Is(err, fs.ErrExist) {
			return made, fmt.Errorf("volume %q: %w", m.Source, err)
		}
	}
	return made, nil
}

// restart starts a kept sandbox whose lock this keeper holds.
func (k *keeper) restart(e *entry) error {
	var mounts []driver.Mount
	workspace := cmp.Or(e.Workspace, driver.DefaultWorkspace)
	given := slices.Clone(k.req.Spec.Mounts)
	for _, m := range e.Mounts {
		if m.Kind == driver.MountSecret {
			i := slices.IndexFunc(given, func(s driver.Mount) bool { return driver.Abs(workspace, s.Target) == driver.Abs(workspace, m.Target) })
			if i < 0 {
				e.removePlaceholder(workspace, m.Target)
				continue
			}
			m.Data = given[i].Data
			given = slices.Delete(given, i, i+1)
		}
		mounts = append(mounts, m)
	}
	if len(given) > 0 {
		return driver.Errorf(fs.ErrInvalid, "sandbox %q was created with no secret at %q", e.Name, given[0].Target)
	}
	plan, err := k.plan(&e.record, mounts)
	if err != nil {
		return err
	}
	if e.ImageKey != "" {
		plan.Image = imagePath(e.ImageKey)
	}
	temp := confine.DataDirs[2]
	if err := cmp.Or(removeCgroups(e.Cgroups, e.ID), removeTree(plan.Data, temp), makeOwnDir(plan.Data+"/"+temp, &plan), k.noteStart(e)); err != nil {
		return err
	}
	return k.supervise(e, plan, false)
}

// removePlaceholder deletes the empty file that a secret in the workspace was
// mounted on, so that a secret that is absent does not pass for an empty one.
func (e *entry) removePlaceholder(workspace, target string) {
	root, err := os.OpenRoot(filepath.Join(e.path(), e.ID, confine.DataDirs[0]))
	if err != nil {
		return
	}
	defer root.Close()
	name, _ := filepath.Rel(workspace, driver.Abs(workspace, target))
	if info, err := root.Lstat(name); err == nil && info.Mode().IsRegular() && info.Size() == 0 {
		_ = root.Remove(name) // it stays empty otherwise
	}
}
