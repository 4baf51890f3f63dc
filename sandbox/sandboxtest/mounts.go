package sandboxtest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// mounted makes a sandbox with mounts. If their kinds are not declared, the
// backend may refuse, and the rest of the case is skipped.
func (c *check) mounted(edit func(*sandbox.Spec), mounts ...sandbox.Mount) *check {
	c.Helper()
	own, err := c.create(func(s *sandbox.Spec) {
		s.Mounts = append(s.Mounts, mounts...)
		if edit != nil {
			edit(s)
		}
	})
	for _, m := range mounts {
		if errors.Is(err, errors.ErrUnsupported) {
			c.needMount(m.Kind)
		}
	}
	c.ok(err)
	return own
}

func (c *check) needMount(kind sandbox.MountKind) {
	c.Helper()
	c.need(slices.Contains(c.caps.MountKinds, kind), fmt.Sprintf("%q in Capabilities.MountKinds", kind))
}

func (c *check) hasMount(target string) bool {
	target = driver.Abs(c.sb.Workspace(), target)
	return slices.ContainsFunc(c.sb.Info().Mounts, func(m sandbox.Mount) bool { return m.Target == target && m.Data == nil })
}

// readOnly checks that nothing changes an existing file.
func (c *check) readOnly(name, content string) {
	c.Helper()
	_ = c.sb.Chmod(c.ctx, name, 0o666) // its mode must not be all that guards it
	c.fails("writing "+name, c.tryWrite(name, "changed"), fs.ErrPermission)
	c.fails("appending to "+name, c.sb.Append(c.ctx, name, strings.NewReader("changed")))
	c.fails("removing "+name, c.sb.Remove(c.ctx, name))
	if c.caps.Commands {
		c.that(!c.succeeds("echo changed >>"+quote(name)), "a command wrote %s", name)
	}
	c.holds(name, content)
}

// hidden checks that nothing reads secret at name.
func (c *check) hidden(name, secret string) {
	c.Helper()
	got, _ := c.tryRead(name)
	if c.caps.Commands {
		got += string(c.script("cat " + quote(name)).Stdout)
	}
	c.that(!strings.Contains(got, secret), "the masked %s can be read", name)
}

func (c *check) volume(target string) sandbox.Mount {
	name := unique()
	if c.cfg.RemoveVolume != nil && slices.Contains(c.caps.MountKinds, sandbox.MountVolume) {
		c.Cleanup(func() { c.cfg.RemoveVolume(c.t, name) })
	}
	return sandbox.Mount{Kind: sandbox.MountVolume, Source: name, Target: target}
}

func mask(target string) sandbox.Mount { return sandbox.Mount{Kind: sandbox.MountMask, Target: target} }

func tmpfs(target string) sandbox.Mount {
	return sandbox.Mount{Kind: sandbox.MountTmpfs, Target: target}
}

func hostMount(source, target string, writable bool) sandbox.Mount {
	return sandbox.Mount{Kind: sandbox.MountHost, Source: source, Target: target, Writable: writable}
}

var mountCases = []testCase{
	{"14-mounts/tmpfs", quick, func(c *check) {
		scratch := tmpfs("/scratch")
		scratch.Size = 1 << 20
		c = c.mounted(nil, scratch)
		c.that(c.hasMount("/scratch"), "Info.Mounts is %+v", c.sb.Info().Mounts)
		c.lists("/scratch")
		c.write("/scratch/f", "x")
		c.fails("a write past the size", c.tryWrite("/scratch/f", string(noise(2<<20))), sandbox.ErrNoCapacity)
		c.holds("/scratch/f", "x")
		c.lists("/scratch", "f")
		if c.caps.Commands {
			c.prints("cat /scratch/f; echo y >/scratch/g; stat -f -c %T /scratch", "xtmpfs")
			c.holds("/scratch/g", "y\n")
		}
	}},
	{"14-mounts/secret", quick, func(c *check) {
		data := unique() + "\x00\xff\n"
		secret := func(target string) sandbox.Mount {
			return sandbox.Mount{Kind: sandbox.MountSecret, Target: target, Data: []byte(data)}
		}
		c = c.mounted(nil, secret("/run/secrets/token"), secret("conf/.env"))
		for _, name := range []string{"/run/secrets/token", "conf/.env"} {
			c.readOnly(name, data)
			c.that(c.hasMount(name), "Info.Mounts is %+v", c.sb.Info().Mounts)
			if c.caps.Commands {
				kind := c.sh("stat -f -L -c %T " + name)
				c.that(kind == "tmpfs" || kind == "ramfs", "the secret %s is on %s, not in memory", name, kind)
			}
		}
		c.that(!onHost(data[:16]), "a secret is on a command line on the host")
	}},
	{"14-mounts/volume", quick, func(c *check) {
		volume := c.volume("/data")
		first := c.mounted(nil, volume)
		first.write("/data/dir/f", "x")
		c.ok(first.sb.Destroy(c.ctx))
		volume.Target = "cache"
		second := c.mounted(nil, volume)
		second.holds("cache/dir/f", "x")
		second.write("cache/dir/f", "y")
		c.ok(second.sb.Close())
		volume.ReadOnly = true
		c.mounted(nil, volume).readOnly("cache/dir/f", "y")
	}},
	{"14-mounts/parents-before-children", quick, func(c *check) {
		volume := c.volume("/outer/inner")
		own := c.mounted(nil, tmpfs("/outer/inner/most"), volume, tmpfs("/outer"))
		own.writeAll(map[string]string{"/outer/f": "1", "/outer/inner/f": "2", "/outer/inner/most/f": "3"})
		volume.Target = "/v"
		other := c.mounted(nil, volume)
		other.holds("/v/f", "2")
		c.that(!other.exists("/v/most/f"), "a file of the inner mount is in the outer one")
	}},
	{"14-mounts/host-is-read-only-unless-said", quick, func(c *check) {
		dir := c.hostDir()
		name := c.hostWrite(dir, "f", "x")
		own := c.mounted(nil, hostMount(dir, "/mnt/a dir", false), hostMount(name, "single", false))
		own.readOnly("/mnt/a dir/f", "x")
		own.readOnly("single", "x")
		c.fails("a new file", own.tryWrite("/mnt/a dir/new", ""))
		c.hostHas(dir, map[string]string{"f": "x"})
	}},
	{"14-mounts/host-at-its-own-path", quick, func(c *check) {
		dir := c.hostDir()
		name := c.hostWrite(dir, "f", "x")
		c.mounted(nil, hostMount(dir, "", false)).readOnly(name, "x")
	}},
	{"14-mounts/writable-host-outlives-the-sandbox", quick, func(c *check) {
		dir := c.hostDir()
		name := c.hostWrite(dir, "old", "x")
		single := c.hostWrite(c.hostDir(), "single", "x")
		own := c.mounted(keep, hostMount(dir, "project", true), hostMount(single, "single", true))
		own.write("project/new", "y")
		own.write("single", "z")
		c.hostHas(filepath.Dir(single), map[string]string{"single": "z"})
		own.symlink(name, "link")
		same(c, "the owner of a new file", own.lstat("project/new").UID, own.lstat("project").UID)
		c.ok(own.sb.Destroy(c.ctx))
		c.hostHas(dir, map[string]string{"old": "x", "new": "y"})
	}},
	{"14-mounts/missing-host-source", quick, func(c *check) {
		c.needMount(sandbox.MountHost)
		dir := c.hostDir()
		_, err := c.create(func(s *sandbox.Spec) { s.Mounts = append(s.Mounts, hostMount(dir+"/absent", "/m", true)) })
		c.fails("a missing source", err, fs.ErrNotExist)
		c.names(err, "absent")
		c.hostHas(dir, map[string]string{})
	}},
	{"14-mounts/masks-hide", quick, func(c *check) {
		volume, secret := c.volume("v"), unique()
		first := c.mounted(nil, volume)
		first.writeAll(map[string]string{"v/.env": secret, "v/keys/id": secret, "v/open": "x"})
		masked := c.mounted(nil, volume, mask("v/.env"), mask("v/keys"))
		masked.symlink("v/.env", "link")
		for _, name := range []string{"v/.env", "v/keys/id", "link"} {
			masked.hidden(name, secret)
			_ = masked.tryWrite(name, "changed")
		}
		masked.holds("v/open", "x")
		c.that(masked.hasMount("v/keys"), "Info.Mounts is %+v", masked.sb.Info().Mounts)
		first.holds("v/.env", secret)
		first.holds("v/keys/id", secret)
	}},
	{"14-mounts/masks-leave-no-placeholder", quick, func(c *check) {
		dir, secret := c.hostDir(), unique()
		c.hostWrite(dir, "real", secret)
		c.ok(os.Symlink("real", filepath.Join(dir, "link")))
		c.ok(os.Symlink("nowhere", filepath.Join(dir, "dangling")))
		own := c.mounted(nil, hostMount(dir, "p", true), mask("p/missing"), mask("p/no/parent"), mask("p/link"), mask("p/dangling"))
		own.hidden("p/link", secret)
		c.hostHas(dir, map[string]string{"real": secret, "link": secret, "dangling": ""})
	}},
	{"14-mounts/masks-keep-files-out", quick, func(c *check) {
		c = c.mounted(nil, mask(".env"), mask("keys"))
		c.ok(c.writeTree(".", tree.RequireEmpty, file(".env", 0o644, "secret"), file("keys/id", 0o644, "secret"), file("open", 0o644, "x")))
		c.fails("writing a masked file", c.tryWrite(".env", "secret"), fs.ErrPermission)
		c.hidden(".env", "secret")
		c.hidden("keys/id", "secret")
		c.holds("open", "x")
	}},
}
