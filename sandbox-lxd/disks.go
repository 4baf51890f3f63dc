package lxd

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// An owner is a user and a group.
type owner struct{ uid, gid int }

// parseUser fails for a name other than root, which only the image can look up.
func parseUser(user string) (o owner, ok bool) {
	number := func(name string) (int, error) {
		if name == "root" {
			return 0, nil
		}
		return strconv.Atoi(name)
	}
	name, group, _ := strings.Cut(cmp.Or(user, "root"), ":")
	uid, uidErr := number(name)
	gid, gidErr := number(cmp.Or(group, name))
	return owner{uid, gid}, uidErr == nil && gidErr == nil
}

func isDisk(m driver.Mount) bool { return m.Kind == driver.MountHost || m.Kind == driver.MountVolume }

// addDisks has the server mount host files and volumes below [ownDir], from
// where the guest takes them to their targets, in order with the other mounts.
func (p *plan) addDisks(inst *newInstance, shift bool) error {
	if err := p.checkMounts(); err != nil {
		return err
	}
	user, numbered := parseUser(p.record.User)
	var mapped *owner
	disks := slices.DeleteFunc(slices.Clone(p.record.Mounts), func(m driver.Mount) bool { return !isDisk(m) })
	for i, m := range disks {
		device := map[string]string{"type": "disk", "path": fmt.Sprintf("%s/disks/%d", ownDir, i)}
		inst.Devices[fmt.Sprint(prefix, i)] = device
		if m.Kind == driver.MountVolume {
			device["pool"], device["source"], device["readonly"] = p.pool, prefix+m.Source, strconv.FormatBool(m.ReadOnly)
			continue
		}
		source, host, err := p.hostSource(m.Source)
		if err != nil {
			return err
		}
		device["source"], device["readonly"] = source, strconv.FormatBool(!m.Writable)
		// The host's root is never mapped: it would own the kernel's settings too.
		switch becomes := m.Writable && numbered && host.uid != 0 && (host.uid != user.uid || !shift); {
		case inst.Type == typeVM:
		case becomes && mapped != nil && mapped.uid != host.uid:
			return unsupported("the writable mounts belong to both user %d and user %d, and the sandbox's user can be only one: mount one read-only", mapped.uid, host.uid)
		case becomes:
			mapped = cmp.Or(mapped, &host)
		case shift:
			device["shift"] = "true"
		}
	}
	if mapped != nil {
		inst.Config["raw.idmap"] = fmt.Sprintf("uid %d %d", mapped.uid, user.uid)
		p.mapped = fmt.Sprintf("add root:%d:1 to /etc/subuid", mapped.uid)
		if mapped.gid != 0 {
			inst.Config["raw.idmap"] += fmt.Sprintf("\ngid %d %d", mapped.gid, user.gid)
			p.mapped += fmt.Sprintf(" and root:%d:1 to /etc/subgid", mapped.gid)
		}
	}
	return nil
}

func (p *plan) checkMounts() error {
	r := p.record
	for _, target := range append([]driver.Mount{{Target: r.Workspace}}, r.Mounts...) {
		if driver.Within(ownDir, target.Target) {
			return invalid("%s is the guest's own directory: choose another path than %s", ownDir, target.Target)
		}
	}
	// Root can leave work for the image's init, which sees every disk unmasked.
	masks := slices.ContainsFunc(r.Mounts, func(m driver.Mount) bool { return m.Kind == driver.MountMask })
	name, _, _ := strings.Cut(r.User, ":")
	if user, numbered := parseUser(name); masks && !p.held && numbered && user.uid == 0 && slices.ContainsFunc(r.Mounts, isDisk) {
		return unsupported("root could see through a mask on a host mount or volume when the image's init runs, as it does with a network, in a VM and in a restricted project: set another User, or copy the files in")
	}
	return r.CheckSources()
}

// hostSource returns the path to give the server, and its owner where we can tell.
func (p *plan) hostSource(source string) (string, owner, error) {
	if !p.local {
		if !path.IsAbs(source) {
			return "", owner{}, invalid("cannot mount %q: a source on another machine is an absolute path", source)
		}
		return path.Clean(source), owner{}, nil
	}
	source, err := filepath.Abs(source)
	if err != nil {
		return "", owner{}, err
	}
	// What we may not see, the server may.
	info, err := os.Stat(source)
	if errors.Is(err, fs.ErrPermission) {
		return source, owner{}, nil
	} else if err != nil {
		return "", owner{}, fmt.Errorf("cannot mount: %w", err)
	}
	if info.Mode()&fs.ModeDevice != 0 {
		return "", owner{}, unsupported("cannot mount the device %s: mount a file or a directory", source)
	}
	return source, ownerOf(info), nil
}
