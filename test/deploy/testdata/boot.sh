#!/bin/bash
# Starts systemd in a container, with /unit as its only service. It reads none of
# the distribution's units, so nothing here sets the machine up.
set -euo pipefail

echo 'sandboxd:x:990:990::/var/lib/sandboxd:/bin/false' >>/etc/passwd
echo 'sandboxd:x:990:' >>/etc/group
install -D -m 600 /token /etc/sandboxd/token

mkdir -p /units/sandboxd.service.d /generators
cp /unit /units/sandboxd.service
for target in sysinit basic shutdown; do printf '[Unit]\nDefaultDependencies=no\n' >"/units/$target.target"; done
cat >/units/sandboxd.service.d/test.conf <<END
[Service]
Environment="SANDBOXD_FLAGS=--host 0.0.0.0 --insecure-http $*"
StandardOutput=append:/log
END
touch /log
tail -f /log &

mount -t tmpfs -o mode=755 tmpfs /run
umount -R /sys/fs/cgroup
mount -t cgroup2 cgroup2 /sys/fs/cgroup
# Docker covers parts of /proc, and a sandbox can mount its own only if a whole one is in sight.
mount -t proc proc /mnt
# Credentials reach a service by propagation.
mount --make-rshared /

export container=docker SYSTEMD_UNIT_PATH=/units SYSTEMD_GENERATOR_PATH=/generators
exec /usr/lib/systemd/systemd --system --unit=sandboxd.service --log-target=null
