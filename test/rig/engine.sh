# shellcheck shell=bash
# Shared by docker.sh and podman.sh, which define daemon, cli and push.
#
# The engine gets the images sbx/busybox, sbx/debian, sbx/noshell, sbx/path and sbx/user, and a
# registry that only it can reach, where the user "rig" may pull $REGISTRY/private/app.
# "restart [SIGNAL]" restarts the engine and keeps its data; the tests run it through "rig", beside the socket.
# shellcheck source=test/rig/lib.sh
. "$(dirname "$0")/lib.sh"
SOCKET=$D/$NAME.sock
REGISTRY=127.0.0.1:5000
PASSWORD=rig-password

serve() {
	private /opt /var/lib /var/cache
	mount -t tmpfs tmpfs /dev/shm
	# shellcheck disable=SC2016 # a bcrypt salt
	perl -e 'print "rig:", crypt($ARGV[0], q{$2b$04$......................}), "\n"' "$PASSWORD" >"$D/htpasswd"
	cat >"$D/registry.yml" <<-END
		version: 0.1
		log: {level: warn, accesslog: {disabled: true}}
		storage: {filesystem: {rootdirectory: $D/registry}}
		http: {addr: "$REGISTRY"}
		auth: {htpasswd: {realm: rig, path: $D/htpasswd}}
	END
	"$SBX_CACHE/registry/usr/bin/docker-registry" serve "$D/registry.yml" &
	while :; do
		daemon &
		echo $! >"$D/daemon.pid"
		wait $! || sleep 0.2
	done
}

replaced() { [[ $(<"$D/daemon.pid") != "$1" ]]; }
restart() {
	# Other tests of this engine hold a shared lock meanwhile.
	exec 9<"$D/rig"
	flock 9
	local old
	old=$(<"$D/daemon.pid")
	in_box bash -c "kill -${1:-TERM} $old"
	wait_for 60 replaced "$old"
	wait_for 60 cli info
}

# derive NAME LINE...: an image of that Dockerfile.
derive() {
	local name=$1 dir=$D/context
	shift
	mkdir -p "$dir"
	cp /bin/busybox "$dir/true"
	printf '%s\n' "$@" >"$dir/Dockerfile"
	cli build -q -t "$name" "$dir"
}
images() {
	local i
	for i in busybox debian; do cli import -c 'CMD ["/bin/sh"]' "$("${i}_tar")" "sbx/$i"; done
	derive sbx/noshell 'FROM scratch' 'COPY true /true'
	derive sbx/path 'FROM sbx/busybox' 'ENV PATH=/opt/t/bin:/bin'
	derive sbx/user 'FROM sbx/debian' 'USER 1000'
	derive "$REGISTRY/private/app" 'FROM sbx/busybox' 'COPY true /pulled'
	wait_for 30 push "$REGISTRY/private/app"
	cli rmi "$REGISTRY/private/app"
}

# The registry is unpacked, not installed: its package would enable a service that listens to all.
need_registry() {
	[[ ! -d $SBX_CACHE/registry ]] || return 0
	local dir
	mkdir -p "$SBX_CACHE"
	dir=$(mktemp -d "$SBX_CACHE/registry.XXXXXX")
	(cd "$dir" && { apt-get download -qq docker-registry || { apt-get update -qq && apt-get download -qq docker-registry; }; } && dpkg -x ./*.deb root)
	mv -T "$dir/root" "$SBX_CACHE/registry"
	rm -r "$dir"
}

up() {
	need iptables perl-base busybox-static "${PACKAGES[@]}"
	need_registry
	box_pid >/dev/null || box_start
	wait_for 60 cli info
	if [[ ! -e $D/rig ]]; then
		images
		printf '#!/bin/bash\nSBX_STATE=%q SBX_CACHE=%q exec bash %q "$@"\n' "$SBX_STATE" "$SBX_CACHE" "$SELF" >"$D/rig"
		chmod +x "$D/rig"
	fi
	echo "export SANDSEAM_TEST_${NAME^^}=unix://$SOCKET" >"$D/env"
}

engine_main() { if [[ ${1:-} == restart ]]; then restart "${2:-}"; else main "$@"; fi; }
