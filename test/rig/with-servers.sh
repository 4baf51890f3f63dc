#!/bin/bash
# Runs a command with every real server up and its SANDSEAM_TEST_ variables set,
# and stops the servers afterwards. Needs root on Debian 12.
set -euo pipefail
rig=$(dirname "$(readlink -f "$0")")
servers=(docker podman sshd lxd incus k8s)

stop() {
	local status=$? server
	for server in "${servers[@]}"; do "$rig/$server.sh" down || status=1; done
	exit "$status"
}
trap stop EXIT

for server in "${servers[@]}"; do
	exports=$("$rig/$server.sh" up)
	eval "$exports"
done
"$@"
