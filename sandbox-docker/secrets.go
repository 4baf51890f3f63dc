package docker

import (
	"bytes"
	"context"
	"slices"
	"strconv"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/spawn"
	"github.com/sandseam/sandseam/sandbox/wire"
)

const secretsMount = "/.sandseam-secrets"

func isKind(kind driver.MountKind) func(driver.Mount) bool {
	return func(m driver.Mount) bool { return m.Kind == kind }
}

// secretName is the file of the secret that is mount i of a record.
func secretName(i int) string { return strconv.Itoa(i) }

// withSecrets calls start while r's secrets are files in dir, on the engine's machine.
//
// A sandbox may mount nothing, and so cannot make a file read-only for its own
// root. A helper container therefore fills a volume that is a ramfs, and holds
// it until the sandbox has started with those files bound read-only. After that
// they exist only in the sandbox's mounts. One that is not given is empty.
func (p *provider) withSecrets(ctx context.Context, r *spawn.Record, g *guest, given []driver.Mount, start func(dir string) error) error {
	for _, m := range given {
		if m.Kind == driver.MountSecret && !slices.ContainsFunc(r.Mounts, func(o driver.Mount) bool { return o.Kind == m.Kind && o.Target == m.Target }) {
			return unsupported("a container's mounts are fixed, and %q was made with no secret at %s: create another", r.Name, m.Target)
		}
	}
	if !slices.ContainsFunc(r.Mounts, isKind(driver.MountSecret)) {
		return start("")
	}
	volume := ownVolume(roleSecrets, r.ID)
	dir, err := p.makeVolume(ctx, volume, roleSecrets, map[string]string{"type": "ramfs", "device": "ramfs", "o": "mode=700"})
	if err != nil {
		return err
	}
	config := baseConfig(g.img, "init", "-verify", "-stdio", "-link=", r.ID)
	config.OpenStdin, config.StdinOnce = true, true
	host := baseHostConfig(g)
	host.Binds, host.AutoRemove = append(host.Binds, volume+":"+secretsMount+":nocopy"), true
	return p.withHelper(ctx, g.img, config, host, func(id string) error {
		conn, err := p.startAttached(ctx, id, nil)
		if err != nil {
			return err
		}
		// Calling it a tmpfs has the guest make sure that it is in memory.
		helper, err := spawn.Connect(ctx, conn, spawn.Options{Owner: true, Setup: &wire.Setup{Info: driver.Info{
			Created: r.Created, User: r.User, Workspace: secretsMount, Mounts: []driver.Mount{{Kind: driver.MountTmpfs, Target: secretsMount}},
		}}})
		if err != nil {
			return err
		}
		defer helper.Close()
		for i, m := range r.Mounts {
			if m.Kind != driver.MountSecret {
				continue
			}
			if at := slices.IndexFunc(given, func(o driver.Mount) bool { return o.Target == m.Target }); at >= 0 {
				m.Data = given[at].Data
			}
			if err := helper.WriteFile(ctx, driver.WriteRequest{Name: secretName(i), Mode: 0o600}, bytes.NewReader(m.Data)); err != nil {
				return err
			}
		}
		return start(dir)
	})
}
