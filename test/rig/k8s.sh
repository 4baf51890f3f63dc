#!/bin/bash
# A one-node Kubernetes cluster with deploy/kubernetes/sandboxes applied, and the images
# localhost/sbx/{busybox,debian,noshell,path,user,testbed}:1. It has no kube-proxy, DNS or
# NetworkPolicy enforcement. A stock of local volumes stands in for a provisioner; "up" refills it.
#
# The exported URL is for the service account of those manifests. Beside its kubeconfig are
# "admin.kubeconfig", "kubectl", which runs as the administrator, and "rig", which runs this script.
# "image NAME ROOTFS_TAR" adds an image. The API server is relayed to this machine's loopback, port
# SBX_K8S_PORT.
NAME=k8s
# shellcheck source=test/rig/lib.sh
. "$(dirname "$0")/lib.sh"
VERSION=1.34.3
BIN=$SBX_CACHE/k8s-$VERSION/bin
PORT=${SBX_K8S_PORT:-16443}
NODE_IP=10.200.0.1 # on a link that exists only inside the box
SERVICE_IP=10.202.0.1 # where a Pod looks for the API server
VOLUMES=120
cli() { "$D/kubectl" "$@"; }
images() { ctr -a "$D/containerd.sock" -n k8s.io images "$@"; }

# Debian has no Kubernetes server.
need_kubernetes() {
	[[ ! -x $BIN/kubelet ]] || return 0
	command -v micromamba >/dev/null || die "needs micromamba, to install Kubernetes $VERSION from conda-forge: see https://mamba.readthedocs.io"
	micromamba create -q -y -p "${BIN%/bin}" --override-channels -c conda-forge "kubernetes-server=$VERSION" "kubernetes-client=$VERSION"
}

certificates() {
	local new=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365)
	"${new[@]}" -subj /CN=rig -keyout "$D/ca.key" -out "$D/ca.crt"
	new+=(-CA "$D/ca.crt" -CAkey "$D/ca.key" -addext "basicConstraints=critical,CA:FALSE")
	"${new[@]}" -subj /CN=server -keyout "$D/server.key" -out "$D/server.crt" -addext "subjectAltName=IP:127.0.0.1,IP:$NODE_IP,IP:$SERVICE_IP"
	"${new[@]}" -subj /O=system:masters/CN=admin -keyout "$D/admin.key" -out "$D/admin.crt"
	openssl ecparam -name prime256v1 -genkey -noout -out "$D/accounts.key"
}

# kubeconfig PORT USER_JSON
kubeconfig() {
	cat <<-END
		{"apiVersion": "v1", "kind": "Config", "current-context": "rig",
		 "contexts": [{"name": "rig", "context": {"cluster": "rig", "user": "rig", "namespace": "sandboxes"}}],
		 "clusters": [{"name": "rig", "cluster": {"server": "https://127.0.0.1:$1", "certificate-authority": "$D/ca.crt"}}],
		 "users": [{"name": "rig", "user": $2}]}
	END
}

configure() {
	local admin="{\"client-certificate\": \"$D/admin.crt\", \"client-key\": \"$D/admin.key\"}"
	mkdir -p "$D/cni"
	certificates 2>"$D/openssl.log"
	kubeconfig "$PORT" "$admin" >"$D/admin.kubeconfig"
	kubeconfig 6443 "$admin" >"$D/box.kubeconfig"
	printf '#!/bin/bash\nexec %q --kubeconfig %q --cache-dir %q "$@"\n' "$BIN/kubectl" "$D/admin.kubeconfig" "$D/cache" >"$D/kubectl"
	printf '#!/bin/bash\nSBX_STATE=%q SBX_CACHE=%q exec bash %q "$@"\n' "$SBX_STATE" "$SBX_CACHE" "$SELF" >"$D/rig"
	chmod +x "$D/kubectl" "$D/rig"
	cat >"$D/containerd.toml" <<-END
		version = 2
		root = "$D/containerd"
		grpc.address = "$D/containerd.sock"
		[plugins."io.containerd.grpc.v1.cri"]
		sandbox_image = "localhost/sbx/pause:1"
		restrict_oom_score_adj = true # root in a container may lack CAP_SYS_RESOURCE
		disable_apparmor = true
		cni = {bin_dir = "/usr/lib/cni", conf_dir = "$D/cni"}
	END
	cat >"$D/cni/rig.conflist" <<-END
		{"cniVersion": "1.0.0", "name": "rig", "plugins": [{"type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
		 "ipam": {"type": "host-local", "ranges": [[{"subnet": "10.201.0.0/22"}]]}}]}
	END
	cat >"$D/kubelet.json" <<-END
		{"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
		 "containerRuntimeEndpoint": "unix://$D/containerd.sock", "cgroupDriver": "cgroupfs", "failCgroupV1": false,
		 "failSwapOn": false, "oomScoreAdj": 0, "protectKernelDefaults": true, "makeIPTablesUtilChains": false, "resolvConf": "",
		 "imageGCHighThresholdPercent": 100, "evictionHard": {"memory.available": "100Mi"}, "podPidsLimit": 4096,
		 "tlsCertFile": "$D/server.crt", "tlsPrivateKeyFile": "$D/server.key", "authentication": {"x509": {"clientCAFile": "$D/ca.crt"}}}
	END
}

serve() {
	local setting copy client=(--kubeconfig "$D/box.kubeconfig")
	local controller=("${client[@]}" --leader-elect=false --secure-port 0 --kube-api-qps 200 --kube-api-burst 400)
	private /opt /var/lib /var/log /usr/libexec
	# The kubelet insists on these machine-wide settings, so it is shown copies.
	for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
		kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
		copy=$(mktemp -p /run)
		echo "${setting#*=}" >"$copy"
		mount --bind "$copy" "/proc/sys/${setting%=*}"
	done
	ip link add node0 up type bridge
	ip addr add "$NODE_IP/32" dev node0
	ip addr add "$SERVICE_IP/32" dev node0
	socat "TCP-LISTEN:443,bind=$SERVICE_IP,fork,nodelay" TCP:127.0.0.1:6443,nodelay 2>/dev/null &
	export GOGC=300 # processor time is scarcer than memory
	containerd -c "$D/containerd.toml" &>"$D/containerd.log" &
	etcd --data-dir /run/etcd --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 \
		--listen-peer-urls http://127.0.0.1:2380 &>"$D/etcd.log" &
	"$BIN/kube-apiserver" --etcd-servers http://127.0.0.1:2379 --bind-address 127.0.0.1 --advertise-address "$NODE_IP" \
		--service-cluster-ip-range 10.202.0.0/24 --authorization-mode RBAC --client-ca-file "$D/ca.crt" \
		--tls-cert-file "$D/server.crt" --tls-private-key-file "$D/server.key" \
		--kubelet-client-certificate "$D/admin.crt" --kubelet-client-key "$D/admin.key" \
		--kubelet-certificate-authority "$D/ca.crt" --kubelet-preferred-address-types InternalIP \
		--service-account-issuer rig --service-account-key-file "$D/accounts.key" \
		--service-account-signing-key-file "$D/accounts.key" &>"$D/apiserver.log" &
	socat -b 262144 "UNIX-LISTEN:$D/api.sock,fork,unlink-early,backlog=256" TCP:127.0.0.1:6443,nodelay 2>/dev/null &
	wait_for 120 grep -q 'Serving securely' "$D/apiserver.log"
	wait_for 120 "$BIN/kubectl" "${client[@]}" get --raw /readyz
	"$BIN/kube-controller-manager" "${controller[@]}" --root-ca-file "$D/ca.crt" &>"$D/controller.log" &
	"$BIN/kube-scheduler" "${controller[@]}" &>"$D/scheduler.log" &
	"$BIN/kubelet" "${client[@]}" --config "$D/kubelet.json" --root-dir "$D/kubelet" --node-ip "$NODE_IP" &>"$D/kubelet.log" &
	wait
}

# image NAME ROOTFS_TAR [CONFIG_JSON]
image() {
	local dir=$D/image
	mkdir -p "$dir"
	ln -sf "$2" "$dir/layer.tar"
	cat >"$dir/config.json" <<-END
		{"architecture": "$(dpkg --print-architecture)", "os": "linux", "config": {${3:-}},
		 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <"$2" | cut -d' ' -f1)"]}}
	END
	echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"localhost/sbx/$1:1\"], \"Layers\": [\"layer.tar\"]}]" >"$dir/manifest.json"
	tar -C "$dir" -ch config.json manifest.json layer.tar | images import -
}
load_images() {
	local extra=$D/extra
	mkdir -p "$extra/testbed/src"
	cp /bin/busybox "$extra/true"
	echo 'from the image' >"$extra/testbed/src/f"
	ln -sf src/f "$extra/testbed/link"
	tar -C "$extra" -cf "$D/noshell.tar" true
	cp "$(busybox_tar)" "$D/testbed.tar"
	tar -C "$extra" -rf "$D/testbed.tar" ./testbed
	image pause "$(busybox_tar)" '"Cmd": ["/bin/sh", "-c", "trap exit TERM INT; sleep 2147483647 & wait"]'
	image busybox "$(busybox_tar)"
	image path "$(busybox_tar)" '"Env": ["PATH=/opt/t/bin:/bin"]'
	image noshell "$D/noshell.tar"
	image testbed "$D/testbed.tar"
	image debian "$(debian_tar)"
	image user "$(debian_tar)" '"User": "1000"'
}

stock_volumes() {
	local free dir
	free=$(cli get pv -o 'jsonpath={range .items[?(@.status.phase=="Available")]}x{end}')
	((${#free} < VOLUMES)) || return 0
	for _ in $(seq $((VOLUMES - ${#free}))); do
		dir=$D/volumes/v$SRANDOM
		mkdir -p "$dir"
		cat <<-END
			{"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "${dir##*/}"},
			 "spec": {"capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"], "local": {"path": "$dir"}, "nodeAffinity":
			  {"required": {"nodeSelectorTerms": [{"matchExpressions": [{"key": "kubernetes.io/os", "operator": "Exists"}]}]}}}}
		END
	done | cli create --validate=false -f - >/dev/null
}

relay_pid() {
	local p t
	[[ -s $D/relay.pid ]] && read -r p t <"$D/relay.pid" && [[ $(started "$p") == "$t" ]] && echo "$p"
}
schedulable() { [[ $(cli get node sbx-k8s -o 'jsonpath={.status.conditions[?(@.type=="Ready")].status}{.spec.taints}') == True ]]; }

up() {
	need containerd runc containernetworking-plugins etcd-server iptables socat openssl busybox-static
	need_kubernetes
	if ! box_pid >/dev/null || ! relay_pid >/dev/null || [[ ! -s $D/env ]]; then
		down
		configure
		box_start
		setsid socat -b 262144 "TCP-LISTEN:$PORT,bind=127.0.0.1,reuseaddr,fork,nodelay,backlog=256" "UNIX:$D/api.sock" </dev/null &>"$D/relay.log" &
		echo "$! $(started $!)" >"$D/relay.pid"
		wait_for 60 images ls
		load_images
		wait_for 180 test -e "$D/kubelet.log"
		cli apply --validate=false -k "$(dirname "$SELF")/../../deploy/kubernetes/sandboxes"
		kubeconfig "$PORT" "{\"token\": \"$(cli -n sandseam create token sandboxd --duration 24h)\"}" >"$D/kubeconfig"
		wait_for 120 schedulable
		wait_for 60 cli get serviceaccount default
	fi
	stock_volumes
	echo "export SANDSEAM_TEST_K8S='k8s:?kubeconfig=$D/kubeconfig&pull=never&guest_image=localhost/sbx/busybox:1'" >"$D/env"
}
down() {
	local p
	if p=$(relay_pid); then kill "$p"; fi
	box_stop
}
if [[ ${1:-} == image ]]; then image "${@:2}"; else main "$@"; fi
