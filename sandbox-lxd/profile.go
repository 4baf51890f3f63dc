package lxd

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"
)

// inherit returns what a sandbox takes from profiles, and its root disk's pool.
func (p *provider) inherit(ctx context.Context, online bool) (settings, string, error) {
	all := settings{config{}, devices{}}
	for i, name := range append([]string{"default"}, p.opts.Profiles...) {
		profile, err := p.api.profile(ctx, name)
		if errors.Is(err, fs.ErrNotExist) {
			return all, "", invalid("the project %q has no profile %q: make it, or name another", p.opts.Project, name)
		}
		if err == nil {
			err = all.take(name, profile, i > 0)
		}
		if err != nil {
			return all, "", err
		}
	}
	maps.DeleteFunc(all.Devices, func(_ string, d map[string]string) bool { return d["type"] == "none" || isNIC(d) && !online })
	list := slices.Collect(maps.Values(all.Devices))
	root := slices.IndexFunc(list, isRoot)
	switch {
	case root < 0:
		return all, "", unsupported("the profile \"default\" of the project %q has no root disk: run \"lxd init\" or \"incus admin init\", or name a profile that has one", p.opts.Project)
	case online && !slices.ContainsFunc(list, isNIC):
		return all, "", unsupported("an open network needs a NIC, and the profiles have none: add one to \"default\", or name a profile that has one")
	}
	return all, list[root]["pool"], nil
}

func isRoot(device map[string]string) bool { return device["type"] == "disk" && device["path"] == "/" }
func isNIC(device map[string]string) bool  { return device["type"] == "nic" }

// take adds a profile to s. One that was not asked for gives only its root disk,
// NICs and limits. One that was is taken whole, or refused.
func (s *settings) take(name string, profile *settings, asked bool) error {
	for _, key := range slices.Sorted(maps.Keys(profile.Config)) {
		value := profile.Config[key]
		switch {
		case strings.HasPrefix(key, "limits.") || asked && harmless(key, value):
			s.Config[key] = value
		case asked:
			return unsupported("the profile %q sets %s, which could weaken a sandbox: use a profile without it, or attach to an instance of your own", name, key)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(profile.Devices)) {
		device := profile.Devices[key]
		switch kind := device["type"]; {
		case isRoot(device):
			maps.DeleteFunc(s.Devices, func(_ string, d map[string]string) bool { return isRoot(d) })
			fallthrough
		case isNIC(device) || asked && (kind == "none" || kind == "gpu" || kind == "disk" && hasAnyPrefix(device["source"], "agent:", "cloud-init:")):
			s.Devices[key] = device
		case asked:
			return unsupported("the profile %q has the %s device %q, which leads out of a sandbox: use Mounts or Dial instead, or attach to an instance of your own", name, kind, key)
		}
	}
	return nil
}

// harmless lists what is known to be, since a new server may have new ways out.
func harmless(key, value string) bool {
	switch key {
	case recordKey:
		return false
	case "security.privileged", "security.nesting", "security.devlxd", "security.guestapi", "boot.autostart":
		return !isTrue(value)
	}
	return hasAnyPrefix(key, "environment.", "user.", "cloud-init.", "snapshots.", "nvidia.", "cluster.", "agent.",
		"security.idmap.isolated", "security.idmap.size", "security.secureboot", "security.csm", "security.sev")
}
