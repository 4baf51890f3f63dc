//go:build linux

package lxd

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
)

func TestRootCannotUndoItsConfinement(t *testing.T) {
	onEachServer(t, func(t *testing.T, r *rig) {
		for _, network := range []sandbox.Network{sandbox.NetworkNone, sandbox.NetworkOpen} {
			t.Run(string(network), func(t *testing.T) {
				dir := tempDir(t)
				require.NoError(t, os.Chmod(dir, 0o777))
				sb := create(t, r.provider(t, Options{}), sandbox.Spec{Network: network, Mounts: []sandbox.Mount{
					{Source: dir, Target: "/host"}, {Kind: sandbox.MountSecret, Target: "/run/token", Data: []byte("x")},
				}})
				assert.Equal(t, "0 1", sh(t, sb, "echo $(id -u) $PPID"))
				for _, script := range []string{
					"umount /host", "umount /run/token", "umount /.sandseam", "mount -o remount,bind,rw /host", "touch /host/f",
					"mount -t tmpfs x /tmp", "unshare -U true", "unshare -m true", "ip link set lo down", "hostname x",
					"echo 1 >/proc/sys/net/ipv4/ip_forward", "mkdir /sys/fs/cgroup/memory/x", "mv /.sandseam /x", "ls /.sandseam/*",
					"cat /proc/1/environ", "ls /proc/1/root/", "ls /dev/lxd/sock", "ls /dev/incus/sock", "ps | grep -q '[-]supervise'",
				} {
					res, err := sb.Run(t.Context(), sandbox.Cmd{Script: script})
					require.NoError(t, err)
					assert.NotContains(t, []int{0, 127}, res.ExitCode, script)
				}
				// Nor can the instance's own root, which has every capability, write the host's files.
				r.outside(t, prefix+sb.Name(), "cd /.sandseam/disks && mount -o remount,bind,rw 0; touch 0/f")
				assert.NoFileExists(t, dir+"/f")
				booted := strings.Contains(r.outside(t, prefix+sb.Name(), "cat /proc/1/cmdline"), "init")
				assert.Equal(t, network == sandbox.NetworkOpen, booted, "whether the image's init runs")
			})
		}
	})
}

func TestRootInstallsAPackage(t *testing.T) {
	onEachServer(t, func(t *testing.T, r *rig) {
		sb := create(t, r.provider(t, Options{}), sandbox.Spec{Image: "debian"})
		assert.Equal(t, "42 4755 ran", sh(t, sb, `set -e; mkdir -p p/DEBIAN p/usr/bin; cp /bin/true p/usr/bin/t; chown 42 p/usr/bin/t; chmod 4755 p/usr/bin/t
			printf 'Package: t\nVersion: 1\nArchitecture: all\nMaintainer: t\nDescription: t\n' >p/DEBIAN/control
			printf '#!/bin/sh\nsetpriv --reuid 42 --regid 42 --clear-groups sh -c "echo ran >/tmp/postinst"\n' >p/DEBIAN/postinst; chmod 755 p/DEBIAN/postinst
			dpkg-deb -b p t.deb >&2; dpkg -i t.deb >&2; echo $(stat -c '%u %a' /usr/bin/t) $(cat /tmp/postinst)`))
	})
}

func TestMasksAreRefusedWhereInitCouldSeeThrough(t *testing.T) {
	onEachServer(t, func(t *testing.T, r *rig) {
		dir, p := tempDir(t), r.provider(t, Options{})
		require.NoError(t, os.WriteFile(dir+"/.env", []byte("secret"), 0o644))
		spec := sandbox.Spec{Network: sandbox.NetworkOpen, Mounts: []sandbox.Mount{{Source: dir, Target: "p"}, {Kind: sandbox.MountMask, Target: "p/.env"}}}
		_, err := p.Create(t.Context(), spec)
		require.ErrorIs(t, err, errors.ErrUnsupported)
		spec.User = "nobody"
		assert.Empty(t, sh(t, create(t, p, spec), "cat p/.env /.sandseam/disks/0/.env 2>/dev/null; true"))
	})
}

func TestAMasksParentsCannotBeRenamed(t *testing.T) {
	onEachServer(t, func(t *testing.T, r *rig) {
		dir := usersDir(t)
		require.NoError(t, errors.Join(os.Mkdir(dir+"/conf", 0o755), os.WriteFile(dir+"/conf/key", []byte("secret"), 0o644)))
		mask := func(target string) sandbox.Mount { return sandbox.Mount{Kind: sandbox.MountMask, Target: target} }
		sb := create(t, r.provider(t, Options{}), sandbox.Spec{Mounts: []sandbox.Mount{
			{Source: dir, Target: "p", Writable: true}, mask("p/conf/key"), mask("/etc/inittab"),
			mask("absent"), {Kind: sandbox.MountSecret, Target: "absent/token", Data: []byte("given")},
		}})
		for _, name := range []string{"p/conf", "/etc"} {
			assert.ErrorContains(t, sb.Rename(t.Context(), name, name+"2"), "busy", name)
		}
		assert.Equal(t, "given", sh(t, sb, "cat p/conf/key /etc/inittab absent/token"))
	})
}

func TestWrittenFilesBelongToTheHostsUser(t *testing.T) {
	onEachServer(t, func(t *testing.T, r *rig) {
		p := r.provider(t, Options{})
		mount := func(dir string) []sandbox.Mount {
			return []sandbox.Mount{{Source: dir, Target: ".", Writable: true}}
		}
		for _, user := range []string{"", "1234:5678", "1500"} {
			dir := usersDir(t)
			sh(t, create(t, p, sandbox.Spec{User: user, Mounts: mount(dir)}), "mkdir d; touch d/f")
			for _, name := range []string{dir, dir + "/d/f"} {
				var st syscall.Stat_t
				require.NoError(t, syscall.Stat(name, &st))
				assert.Equal(t, [2]uint32{mappedUser, mappedUser}, [2]uint32{st.Uid, st.Gid}, "%s as user %q", name, user)
			}
		}

		stranger := tempDir(t)
		require.NoError(t, os.Chown(stranger, 1501, 1501))
		_, err := p.Create(t.Context(), sandbox.Spec{Mounts: mount(stranger)})
		require.ErrorIs(t, err, errors.ErrUnsupported)
		assert.ErrorContains(t, err, "add root:1501:1 to /etc/subuid")

		// By HTTPS the owner is not known beforehand, and so cannot be mapped.
		opts, _ := r.relayed(t, true)
		_, err = r.provider(t, opts).Create(t.Context(), sandbox.Spec{Mounts: mount(usersDir(t))})
		require.ErrorIs(t, err, errors.ErrUnsupported)
	})
}

func TestProfiles(t *testing.T) {
	onEachServer(t, func(t *testing.T, r *rig) {
		root := map[string]string{"type": "disk", "path": "/", "pool": "default"}
		weak := map[string]settings{
			"security.privileged": {Config: config{"security.privileged": "true"}},
			"raw.lxc":             {Config: config{"raw.lxc": "lxc.environment = A=1"}},
			"disk":                {Devices: devices{"home": {"type": "disk", "path": "/mnt", "source": tempDir(t)}}},
			"proxy":               {Devices: devices{"port": {"type": "proxy", "bind": "instance", "listen": "tcp:127.0.0.1:1", "connect": "tcp:127.0.0.1:1"}}},
		}
		all := settings{config{"limits.processes": "77", "environment.HOST": "x"}, devices{"root": root, "eth0": {"type": "nic", "nictype": "p2p"}}}
		for cause, s := range weak {
			_, err := r.provider(t, Options{Profiles: []string{r.post(t, "profiles", s)}}).Create(t.Context(), sandbox.Spec{})
			require.ErrorIs(t, err, errors.ErrUnsupported)
			assert.ErrorContains(t, err, cause)
			all.add(s)
		}
		_, err := r.provider(t, Options{Profiles: []string{"absent"}}).Create(t.Context(), sandbox.Spec{})
		require.ErrorIs(t, err, fs.ErrInvalid)

		named := r.post(t, "profiles", settings{Config: config{"environment.NAMED": "yes"}})
		assert.Equal(t, "yes", sh(t, create(t, r.provider(t, Options{Profiles: []string{named}}), sandbox.Spec{}), "echo $NAMED"))

		project := r.project(t, nil, all)
		sb := create(t, r.provider(t, Options{Project: project}), sandbox.Spec{})
		inst, err := r.apiFor(t, project).instance(t.Context(), prefix+sb.Name())
		require.NoError(t, err)
		delete(inst.ExpandedDevices, guestDevice)
		assert.Equal(t, devices{"root": root}, inst.ExpandedDevices)
		assert.Equal(t, "77", inst.ExpandedConfig["limits.processes"])
		assert.NotContains(t, inst.ExpandedConfig, "security.privileged")
		assert.Equal(t, "[]", sh(t, sb, "echo [$A$HOST]"))
		_, err = r.provider(t, Options{}).Open(t.Context(), sb.Name())
		assert.ErrorIs(t, err, fs.ErrNotExist, "another project's sandbox")
	})
}

func TestRestrictedProject(t *testing.T) {
	onEachServer(t, func(t *testing.T, r *rig) {
		project := r.project(t, config{"restricted": "true"}, settings{Devices: devices{"root": {"type": "disk", "path": "/", "pool": "default"}}})
		p := r.provider(t, Options{Project: project})
		assert.Equal(t, "1", sh(t, create(t, p, sandbox.Spec{}), "echo $PPID"))
		for _, spec := range []sandbox.Spec{{Mounts: []sandbox.Mount{{Source: tempDir(t)}}}, {Network: sandbox.NetworkOpen}} {
			_, err := p.Create(t.Context(), spec)
			assert.ErrorIs(t, err, errors.ErrUnsupported)
		}
		_, err := p.Create(t.Context(), sandbox.Spec{Image: "bare"})
		assert.ErrorIs(t, err, sandbox.ErrImage, "an image with no init")
	})
}
