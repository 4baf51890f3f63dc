package docker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/client"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/spawn"
)

func isWritableHost(m driver.Mount) bool { return m.Kind == driver.MountHost && m.Writable }

// dataVolume keeps the names of volumes apart from the user's own.
func dataVolume(name string) string { return prefix + roleData + "-" + name }

func (p *provider) takesHostMounts() bool { return p.opts.EngineMounts || p.at.onThisMachine() }

func (p *provider) errNoSharedDisk() error {
	return unsupported("the engine at %s does not share this machine's disk, so it cannot mount our files: copy them in, or add ?mounts=engine if the paths are on its machine", p.engine)
}

func (p *provider) checkMounts(r *spawn.Record) error {
	for _, own := range []string{guestMount, linkMount, "/proc", "/sys"} {
		if driver.Within(own, r.Workspace) {
			return invalid("the workspace cannot be at %s, which the sandbox needs for itself", r.Workspace)
		}
		if i := slices.IndexFunc(r.Mounts, func(m driver.Mount) bool { return driver.Within(own, m.Target) }); i >= 0 {
			return invalid("nothing can be mounted at %s, which the sandbox needs for itself", r.Mounts[i].Target)
		}
	}
	for _, m := range r.Mounts {
		// Podman turns mounts back into the text of its flags, and splits that.
		if p.podman.Load() && strings.Contains(m.Target+m.Source[len(filepath.VolumeName(m.Source)):], ":") {
			return unsupported("Podman cannot take a colon in the paths of the mount at %q: use a path that has none", m.Target)
		}
		if m.Kind == driver.MountHost {
			if err := p.checkSource(m.Source); err != nil {
				return err
			}
		}
	}
	return r.CheckSources()
}

func (p *provider) checkSource(source string) error {
	switch {
	case !p.takesHostMounts():
		return p.errNoSharedDisk()
	case !filepath.IsAbs(source) && !strings.HasPrefix(source, "/"):
		return invalid("the mount source %q must be an absolute path", source)
	case p.opts.EngineMounts:
		return nil
	}
	// Podman would make a missing one.
	if _, err := os.Stat(source); err != nil {
		return fmt.Errorf("mount source %q: %w", source, errors.Unwrap(err))
	}
	return nil
}

// hostUser returns who a sandbox must run as for its files in a writable host
// mount to be the host user's, or nothing if any user will do.
func (p *provider) hostUser(ctx context.Context, mounts []driver.Mount) (string, error) {
	i := slices.IndexFunc(mounts, isWritableHost)
	if i < 0 {
		return "", nil
	}
	res, err := p.api.Info(ctx, client.InfoOptions{})
	switch {
	case err != nil:
		return "", p.explain("ask the engine how it maps users", err)
	case slices.Contains(res.Info.SecurityOptions, "name=rootless"):
		return rootUser, nil
	case slices.Contains(res.Info.SecurityOptions, "name=userns"):
		return "", unsupported("the engine remaps users, so files written in %s would not be yours: mount it read-only, or copy files in and out", mounts[i].Source)
	case p.opts.EngineMounts:
		return "", unsupported("who should own the files written in %s on the engine's machine is not known: name the user, as uid:gid", mounts[i].Source)
	case runtime.GOOS != "linux":
		return "", nil // the VM's file sharing writes as the host user
	case res.Info.OperatingSystem == "Docker Desktop":
		return rootUser, nil
	}
	uid, gid := os.Getuid(), os.Getgid()
	if uid == 0 { // as under sudo, or in CI
		uid, gid = ownerOf(mounts[i].Source)
	}
	return fmt.Sprint(uid, ":", gid), nil
}

// makeMountPoints makes those that lie in a writable host mount, where the
// engine would make them as root. The engine reports what cannot be made.
func makeMountPoints(mounts []driver.Mount) {
	for i, m := range mounts {
		var parent driver.Mount
		for _, outer := range mounts[:i] {
			if driver.Within(outer.Target, m.Target) {
				parent = outer
			}
		}
		if m.Kind == driver.MountMask || !isWritableHost(parent) {
			continue
		}
		info, err := os.Stat(m.Source)
		isFile := m.Kind == driver.MountSecret || m.Kind == driver.MountHost && err == nil && !info.IsDir()
		makeMountPoint(parent.Source, strings.TrimPrefix(m.Target, parent.Target+"/"), isFile)
	}
}

func makeMountPoint(dir, name string, isFile bool) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return
	}
	defer root.Close()
	uid, gid := ownerOf(dir)
	parts := strings.Split(name, "/")
	for i := range parts {
		step := filepath.Join(parts[:i+1]...)
		if isFile && i == len(parts)-1 {
			var f *os.File
			if f, err = root.OpenFile(step, os.O_CREATE|os.O_EXCL, 0o644); err == nil {
				f.Close()
			}
		} else {
			err = root.Mkdir(step, 0o755)
		}
		if err == nil && os.Getuid() == 0 {
			_ = root.Lchown(step, uid, gid)
		}
	}
}

// addMounts puts r's mounts in host. Its secrets are in the directory secrets.
func (p *provider) addMounts(ctx context.Context, host *container.HostConfig, r *spawn.Record, img *image, secrets string) error {
	var masks []string
	for i, m := range r.Mounts {
		switch m.Kind {
		case driver.MountHost:
			p.addMount(host, mount.Mount{Type: mount.TypeBind, Source: m.Source, Target: m.Target, ReadOnly: !m.Writable})
		case driver.MountSecret:
			p.addMount(host, mount.Mount{Type: mount.TypeBind, Source: secrets + "/" + secretName(i), Target: m.Target, ReadOnly: true})
		case driver.MountVolume:
			if _, err := p.makeVolume(ctx, dataVolume(m.Source), roleData, nil); err != nil {
				return err
			}
			p.addMount(host, mount.Mount{
				Type: mount.TypeVolume, Source: dataVolume(m.Source), Target: m.Target, ReadOnly: m.ReadOnly, VolumeOptions: &mount.VolumeOptions{NoCopy: true},
			})
		case driver.MountTmpfs:
			p.addTmpfs(host, m)
		case driver.MountMask:
			masks = append(masks, m.Target)
		}
	}
	return p.addMasks(ctx, host, img, masks)
}

// addMount gives Podman the short form, as it reads a comma in the long one as
// the start of an option. Docker gets the long one, which makes no missing source.
func (e *engine) addMount(host *container.HostConfig, m mount.Mount) {
	if !e.podman.Load() {
		host.Mounts = append(host.Mounts, m)
		return
	}
	options := "rw"
	if m.ReadOnly {
		options = "ro"
	}
	if m.Type == mount.TypeVolume {
		options += ",nocopy"
	}
	host.Binds = append(host.Binds, m.Source+":"+m.Target+":"+options)
}

func (e *engine) addTmpfs(host *container.HostConfig, m driver.Mount) {
	options := "exec,mode=1777"
	if m.Size > 0 {
		options += ",size=" + strconv.FormatInt(m.Size, 10)
	}
	if e.podman.Load() {
		options += ",notmpcopyup"
	}
	if host.Tmpfs == nil {
		host.Tmpfs = map[string]string{}
	}
	host.Tmpfs[m.Target] = options
}

// addMasks uses the runtime's masked paths, which follow symlinks and need no
// mount point, so that a missing path stays missing.
func (e *engine) addMasks(ctx context.Context, host *container.HostConfig, img *image, masks []string) error {
	if len(masks) == 0 {
		return nil
	}
	if e.podman.Load() {
		host.SecurityOpt = append(host.SecurityOpt, "mask="+strings.Join(masks, ":"))
		return nil
	}
	// Ours would replace those that guard /proc and /sys, which vary by release.
	defaults, err := e.masks.get(ctx, func() (paths []string, err error) {
		err = e.withHelper(ctx, img, baseConfig(img, "version"), &container.HostConfig{NetworkMode: "none"}, func(id string) error {
			c, err := e.inspect(ctx, id)
			if err != nil {
				return err
			}
			if paths = c.HostConfig.MaskedPaths; len(paths) == 0 {
				return unsupported("this engine does not tell which paths it masks, so none can be added: use Docker or Podman")
			}
			return nil
		})
		return paths, err
	})
	host.MaskedPaths = slices.Concat(defaults, masks)
	return err
}
