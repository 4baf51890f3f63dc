package docker

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/sandseam/sandseam/sandbox/spawn"
)

const (
	// guestMount is a read-only volume, in which guestProgram is a symlink to a
	// file that was whole before the link was made.
	guestMount   = "/.sandseam"
	guestProgram = guestMount + "/guest"

	fillTries = 3
)

// A guest is the guest program, and the volume that brings it to a container.
type guest struct {
	*spawn.Binary
	arch, volume string
	// img is any image, for the container through which the volume is filled.
	img *image
}

// newGuest gives a kept sandbox a volume of its own, which a later release can
// refill. Temporary ones share one, and so start without a copy.
func newGuest(r *spawn.Record, arch string, img *image) (*guest, error) {
	binary, err := spawn.Guest(arch)
	if err != nil {
		return nil, err
	}
	g := &guest{Binary: binary, arch: arch, volume: prefix + binary.FileName(), img: img}
	if r.Keep {
		g.volume = ownVolume(roleGuest, r.ID)
	}
	return g, nil
}

// provide makes g's volume if it is missing. One that exists is taken to be
// filled, which a failed start disproves.
func (p *provider) provide(ctx context.Context, g *guest) error {
	return p.locks.hold(ctx, g.volume, func() error {
		_, err := p.api.VolumeInspect(ctx, g.volume, client.VolumeInspectOptions{})
		if cerrdefs.IsNotFound(err) {
			return p.fill(ctx, g)
		}
		return p.explain("look for the guest's volume", err)
	})
}

func lacksGuest(err error) bool { return err != nil && strings.Contains(err.Error(), guestProgram) }

// fill is safe beside other programs that do the same: each writes a file of its own.
func (e *engine) fill(ctx context.Context, g *guest) error {
	program, err := g.Bytes()
	if err != nil {
		return err
	}
	if _, err := e.makeVolume(ctx, g.volume, roleGuest, nil); err != nil {
		return err
	}
	// No image can have content at this path, to be copied into the volume.
	dir := "/" + spawn.NewID()
	host := &container.HostConfig{NetworkMode: "none", Binds: []string{g.volume + ":" + dir + ":nocopy"}}
	return e.withHelper(ctx, g.img, baseConfig(g.img, "version"), host, func(id string) error {
		stat := func(name string) container.PathStat {
			res, _ := e.api.ContainerStatPath(ctx, id, client.ContainerStatPathOptions{Path: path.Join(dir, path.Base(name))})
			return res.Stat // zero if it is missing
		}
		for tries := 1; ; tries++ {
			if to := path.Base(stat(guestProgram).LinkTarget); strings.HasPrefix(to, g.FileName()) && stat(to).Size == int64(len(program)) {
				return nil
			}
			// An engine replaces the link in two steps, and fails if another program's comes between them.
			err := e.send(ctx, id, dir, g.FileName()+"-"+spawn.NewID(), program, path.Base(guestProgram))
			if err == nil || tries == fillTries || ctx.Err() != nil {
				return err
			}
		}
	})
}

// send copies a program into a container and then, if there is one, a link to it.
func (e *engine) send(ctx context.Context, id, dir, name string, program []byte, link string) error {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	err := w.WriteHeader(&tar.Header{Name: name, Mode: 0o555, Size: int64(len(program))})
	if err == nil {
		_, err = w.Write(program)
	}
	if err == nil && link != "" {
		err = w.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: link, Linkname: name, Mode: 0o777})
	}
	if err = cmp.Or(err, w.Close()); err != nil {
		return err
	}
	_, err = e.api.CopyToContainer(ctx, id, client.CopyToContainerOptions{DestinationPath: dir, Content: &archive})
	return e.explain("copy the guest into a container", err)
}

// withHelper calls fn with a container that is no sandbox, and then removes it.
func (e *engine) withHelper(ctx context.Context, img *image, config *container.Config, host *container.HostConfig, fn func(id string) error) error {
	config.Labels = labelsFor(roleHelper)
	id, err := e.createContainer(ctx, helperPrefix+spawn.NewID(), img, config, host)
	if err != nil {
		return err
	}
	err = fn(id)
	cleanup, cancel := spawn.Cleanup(ctx)
	defer cancel()
	return cmp.Or(err, e.removeContainer(cleanup, id))
}

// makeVolume returns the path of a volume of ours on the engine's machine.
func (e *engine) makeVolume(ctx context.Context, name, role string, options map[string]string) (string, error) {
	if err := ctx.Err(); err != nil {
		return "", err
	}
	// The engine would go on without us, and finish after the clean-up.
	ctx, cancel := spawn.Cleanup(ctx)
	defer cancel()
	made, err := e.api.VolumeCreate(ctx, client.VolumeCreateOptions{Name: name, Driver: "local", DriverOpts: options, Labels: labelsFor(role)})
	if err != nil {
		// Podman fails the loser of a race.
		if found, inspectErr := e.api.VolumeInspect(ctx, name, client.VolumeInspectOptions{}); inspectErr == nil {
			made.Volume, err = found.Volume, nil
		}
	}
	if err == nil && role == roleData && made.Volume.Labels[labelRole] != role {
		err = errors.New("it exists, and sandseam did not make it: choose another name")
	}
	return made.Volume.Mountpoint, e.explain(fmt.Sprint("make the volume ", name), err)
}

func (e *engine) removeVolume(ctx context.Context, name string) error {
	_, err := e.api.VolumeRemove(ctx, name, client.VolumeRemoveOptions{})
	if cerrdefs.IsNotFound(err) {
		return nil
	}
	return e.explain("remove the volume "+name, err)
}
