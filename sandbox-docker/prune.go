package docker

import (
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/volume"
	"github.com/moby/moby/client"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/spawn"
)

// Prune implements [driver.Provider]. Volumes of data and built images stay.
func (p *provider) Prune(ctx context.Context, limit int) (driver.PruneReport, error) {
	s := &sweep{provider: p, Limit: limit, ids: map[string]bool{}, builds: map[string]bool{}}
	all, err := p.containers(ctx)
	if err != nil {
		return s.Report, err
	}
	for _, c := range all {
		s.container(ctx, c)
	}
	if s.undecided {
		return s.Report, ctx.Err()
	}
	volumes, err := p.api.VolumeList(ctx, client.VolumeListOptions{Filters: labelled()})
	for _, v := range volumes.Items {
		s.volume(ctx, v)
	}
	s.linkDirs()
	return s.Report, p.explain("list volumes", err)
}

type sweep struct {
	*provider
	spawn.Sweep
	// ids and builds are those of the sandboxes that were seen.
	ids, builds map[string]bool
	// undecided means that a sandbox could not be read, so anything may be its.
	undecided bool
}

func (s *sweep) container(ctx context.Context, c container.Summary) {
	name := strings.TrimPrefix(c.Names[0], "/")
	if c.Labels[labelRole] == roleHelper && strings.HasPrefix(name, helperPrefix) {
		s.leftover(name, time.Unix(c.Created, 0), func() error { return s.removeContainer(ctx, c.ID) })
		return
	}
	b, err := s.recognise(c.ID, name, c.Labels, c.State)
	switch {
	case errors.Is(err, errNotOurs):
	case err != nil:
		s.undecided = true
		s.Keep(name, err.Error())
	default:
		_, build, _ := strings.Cut(b.guest, "/")
		s.ids[b.ID], s.builds[build] = true, s.builds[build] || !b.Keep
		remove := func() error { return b.remove(ctx) }
		if !b.Keep && b.state != driver.StateRunning && s.links.abandoned(b.ID) {
			s.Remove(b.Name, "it is temporary and its owner is gone", remove)
		} else {
			s.Sandbox(b.Record, b.state, b.started, remove)
		}
	}
}

func (s *sweep) leftover(name string, made time.Time, remove func() error) {
	if time.Since(made) < spawn.Settle {
		s.Keep(name, "a sandbox that is in the making may need it")
	} else {
		s.Remove(name, "no sandbox needs it", remove)
	}
}

// volume can rely on the engine to refuse one that a container has.
func (s *sweep) volume(ctx context.Context, v volume.Volume) {
	role := v.Labels[labelRole]
	made, err := time.Parse(time.RFC3339, v.CreatedAt)
	if err != nil || v.Labels[labelFormat] != format || role != roleGuest && role != roleSecrets {
		return
	}
	id, own := strings.CutPrefix(v.Name, ownVolume(role, ""))
	build, ours := strings.CutPrefix(v.Name, prefix)
	if own && !s.ids[id] || !own && ours && !s.builds[build] && !isCurrent(build) {
		s.leftover(v.Name, made, func() error { return s.removeVolume(ctx, v.Name) })
	}
}

func isCurrent(build string) bool {
	for _, arch := range []string{"amd64", "arm64"} {
		if binary, err := spawn.Guest(arch); err == nil && binary.FileName() == build {
			return true
		}
	}
	return false
}

func (s *sweep) linkDirs() {
	entries, _ := os.ReadDir(string(s.links)) // missing until a sandbox is made
	for _, e := range entries {
		if info, err := e.Info(); err == nil && isID(e.Name()) && !s.ids[e.Name()] {
			s.leftover(s.links.of(e.Name()), info.ModTime(), func() error { return s.links.remove(e.Name()) })
		}
	}
}
