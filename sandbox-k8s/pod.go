package k8s

import (
	"cmp"
	"fmt"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/spawn"
)

// What we leave in a namespace has these names, labels and annotations.
const (
	prefix = "sandseam-"
	// volumePrefix cannot start the name of a sandbox's claim.
	volumePrefix = "sandseam.volume-"
	policyName   = "sandseam-no-network"

	labelRole = "sandseam/role"
	// labelFormat is the version of these names, and of a claim's files.
	labelFormat  = "sandseam/format"
	labelID      = "sandseam/id"
	labelNetwork = "sandseam/network"
	format       = "1"

	roleSandbox = "sandbox"
	roleVolume  = "volume"

	// annotationRecord is on a sandbox's claim if it has one, and else on its Pod.
	annotationRecord = "sandseam/record"
	// annotationPod is on a claim, so that each of its Pods is like the first.
	annotationPod = "sandseam/pod"
	// annotationPaused is "true" on the Pod of a paused sandbox.
	annotationPaused = "sandseam/paused"
)

// A Pod's containers, in the order in which they run.
const (
	// guestContainer receives the guest and the secrets.
	guestContainer = "sandseam-guest"
	// seedContainer copies the image's workspace, which a volume will hide.
	seedContainer = "sandseam-seed"
	mainContainer = "sandbox"
)

// Its own volumes, each of which the first container has at its name below /.
const (
	guestVolume  = "sandseam-guest"
	dataVolume   = "sandseam-data"
	secretVolume = "sandseam-secrets"

	guestDir     = "/.sandseam"
	guestProgram = guestDir + "/guest"
	dataDir      = "/.sandseam-data"
	envFile      = "/.sandseam-env"
)

// awaitDelivery ends the Pod if the program that made it has died.
const awaitDelivery = `trap 'exit 0' USR1; sleep 120 & wait; echo 'the guest was never delivered'; exit 1`

func parseUser(user string) (uid, gid int, err error) {
	name, group, hasGroup := strings.Cut(user, ":")
	if !hasGroup {
		group = name
	}
	var ids [2]int
	for i, text := range []string{name, group} {
		id, err := strconv.ParseUint(text, 10, 31)
		if err != nil && text != "root" {
			return 0, 0, unsupported("Kubernetes cannot run a Pod as the user %q: give numbers, such as 1000:1000", user)
		}
		ids[i] = int(id)
	}
	return ids[0], ids[1], nil
}

// durable reports whether a sandbox has a claim, and so outlives its Pod.
func durable(r *spawn.Record) bool { return r.Keep && !r.Scratch }

func checkRecord(r *spawn.Record, limits driver.Limits) error {
	system, arch, _ := strings.Cut(r.Platform, "/")
	switch {
	case r.Isolation != driver.IsolationContainer:
		return unsupported("the k8s backend has no isolation %q, only container: for a stronger wall, name gVisor's or Kata's RuntimeClass with ?runtime_class=", r.Isolation)
	case limits.Processes > 0:
		return unsupported("a Pod cannot have its own limit on processes: set podPidsLimit for the kubelet, and ask for none here")
	case r.Platform != "" && (system != "linux" || arch == "" || strings.Contains(arch, "/")):
		return unsupported("no node can be chosen for the platform %q: use one such as linux/amd64", r.Platform)
	}
	targets := []string{r.Workspace}
	for _, m := range r.Mounts {
		if targets = append(targets, m.Target); !slices.Contains(mountKinds, m.Kind) {
			return unsupported("a Pod cannot have the %s mount at %s: copy the files in, or use a tmpfs, a volume or a secret", m.Kind, m.Target)
		}
	}
	for _, target := range targets {
		if strings.HasPrefix(target, guestDir) {
			return unsupported("paths that start with %s are the guest's: choose another than %s", guestDir, target)
		}
	}
	return nil
}

var mountKinds = []driver.MountKind{driver.MountTmpfs, driver.MountVolume, driver.MountSecret}

// literal keeps the kubelet from expanding $(NAME) in a command.
func literal(args ...string) []string {
	for i, arg := range args {
		args[i] = strings.ReplaceAll(arg, "$", "$$")
	}
	return args
}

func mount(volume, target string) tree { return tree{"name": volume, "mountPath": target} }

func subMount(volume, below, target string, readOnly bool) tree {
	return tree{"name": volume, "subPath": below, "mountPath": target, "readOnly": readOnly}
}

// A layout is a Pod's volumes, and where the sandbox has them.
type layout struct {
	volumes, mounts []tree
	// parents are the workspace's directories that the node would make as root.
	parents []string
	// seeded is false if a mount of the Spec's holds the workspace.
	seeded bool
}

func (l *layout) add(name, kind string, source tree) {
	if !slices.ContainsFunc(l.volumes, func(v tree) bool { return v["name"] == name }) {
		l.volumes = append(l.volumes, tree{"name": name, kind: source})
	}
}

func newLayout(r *spawn.Record) (l layout) {
	// From a disk, the guest would be paged out and in for ever once memory is short.
	l.add(guestVolume, "emptyDir", tree{"medium": "Memory"})
	l.add(secretVolume, "emptyDir", tree{"medium": "Memory"})
	l.mounts = []tree{{"name": guestVolume, "mountPath": guestDir, "readOnly": true}}
	if durable(r) {
		l.add(dataVolume, "persistentVolumeClaim", tree{"claimName": prefix + r.Name})
		l.mounts = append(l.mounts, subMount(dataVolume, "env", envFile, true))
	} else {
		l.add(dataVolume, "emptyDir", tree{})
	}
	if l.seeded = !slices.ContainsFunc(r.Mounts, func(m driver.Mount) bool { return driver.Within(m.Target, r.Workspace) }); l.seeded {
		l.mounts = append(l.mounts, subMount(dataVolume, "workspace", r.Workspace, false))
	}
	for i, m := range r.Mounts {
		switch m.Kind {
		case driver.MountSecret:
			l.mounts = append(l.mounts, subMount(secretVolume, strconv.Itoa(i), m.Target, true))
		case driver.MountVolume:
			name := "sandseam-v-" + m.Source
			l.add(name, "persistentVolumeClaim", tree{"claimName": volumePrefix + m.Source})
			l.mounts = append(l.mounts, subMount(name, "", m.Target, m.ReadOnly))
		default:
			name, source := fmt.Sprint("sandseam-tmpfs-", i), tree{"medium": "Memory"}
			if m.Size > 0 {
				source["sizeLimit"] = strconv.FormatInt(m.Size, 10)
			}
			l.add(name, "emptyDir", source)
			l.mounts = append(l.mounts, mount(name, m.Target))
		}
		if dir, below := strings.CutPrefix(path.Dir(m.Target), r.Workspace+"/"); below {
			l.parents = append(l.parents, dir)
		}
	}
	return l
}

// resources asks for all that the limits allow, so that the node has it.
func resources(limits driver.Limits) tree {
	amounts := tree{}
	if limits.Memory > 0 {
		amounts["memory"] = override{strconv.FormatInt(limits.Memory, 10)}
	}
	if limits.CPUs > 0 {
		amounts["cpu"] = override{fmt.Sprintf("%.0fm", math.Ceil(min(limits.CPUs, 1e6)*1000))}
	}
	return tree{"limits": amounts, "requests": amounts}
}

func labelsFor(role string) tree {
	return tree{"app.kubernetes.io/managed-by": "sandseam", labelRole: role, labelFormat: format}
}

// manifest returns r's Pod, without its record.
func (o *Options) manifest(r *spawn.Record, limits driver.Limits) (tree, error) {
	uid, gid, err := parseUser(cmp.Or(r.User, o.User))
	if err = cmp.Or(err, checkRecord(r, limits)); err != nil {
		return nil, err
	}
	template, err := parseTemplate(o.Template)
	if err != nil {
		return nil, err
	}
	dropped := []string{"ALL"}
	if uid == 0 {
		dropped = []string{"MKNOD", "NET_RAW"}
	}
	container := func(name, image string, mounts []tree, command ...string) tree {
		return tree{
			"name": name, "image": image, "imagePullPolicy": pullPolicies[o.Pull], "command": literal(command...), "args": []string{}, "workingDir": "/",
			"volumeMounts": mounts, "resources": resources(limits), "terminationMessagePolicy": "FallbackToLogsOnError",
			"securityContext": tree{
				"runAsUser": uid, "runAsGroup": gid, "privileged": false, "allowPrivilegeEscalation": false, "capabilities": tree{"drop": dropped},
			},
		}
	}
	l := newLayout(r)
	serve := []string{guestProgram, "pod"}
	if r.Network == driver.NetworkNone && o.NoNetwork == NoNetworkPolicy {
		serve = append(serve, flagPolicy)
	} else if r.Network == driver.NetworkNone {
		serve = append(serve, "-loopback")
	}
	if durable(r) {
		serve = append(serve, "-env", envFile)
	}
	receive := container(guestContainer, o.GuestImage,
		[]tree{mount(guestVolume, "/in/"+guestVolume), mount(dataVolume, "/in/"+dataVolume), mount(secretVolume, "/in/"+secretVolume)}, "sh", "-c", awaitDelivery)
	receive["env"] = []tree{{"name": "SANDSEAM_ID", "value": r.ID}}
	inits := []tree{receive}
	if l.seeded {
		inits = append(inits, container(seedContainer, r.Image, []tree{l.mounts[0], mount(dataVolume, dataDir)},
			append([]string{guestProgram, "seed", dataDir + "/workspace", r.Workspace}, l.parents...)...))
	}
	spec := tree{
		"initContainers": inits, "containers": []tree{container(mainContainer, r.Image, l.mounts, append(serve, r.ID)...)},
		"volumes": l.volumes, "restartPolicy": "Never", "terminationGracePeriodSeconds": fallback{1}, "hostname": fallback{r.Name},
		"automountServiceAccountToken": false, "enableServiceLinks": false,
		"hostNetwork": false, "hostPID": false, "hostIPC": false, "shareProcessNamespace": false,
		"securityContext": tree{
			"runAsNonRoot": uid != 0, "runAsUser": uid, "runAsGroup": gid, "fsGroup": gid,
			"fsGroupChangePolicy": fallback{"OnRootMismatch"}, "seccompProfile": fallback{tree{"type": "RuntimeDefault"}},
		},
	}
	if err := o.place(spec, r.Platform); err != nil {
		return nil, err
	}
	labels := labelsFor(roleSandbox)
	labels[labelID], labels[labelNetwork] = r.ID, r.Network
	_, err = merge("", template, tree{
		"apiVersion": "v1", "kind": "Pod", "spec": spec,
		"metadata": tree{"name": override{prefix + r.Name}, "labels": labels, "annotations": tree{}},
	})
	if err == nil {
		shareResources(template["spec"].(tree), len(inits))
	}
	return template, err
}

// shareResources gives our init containers the sandbox's. That adds nothing to
// what the Pod asks for, and a ResourceQuota wants some on each.
func shareResources(spec tree, ours int) {
	for _, c := range spec["initContainers"].([]any)[:ours] {
		c.(tree)["resources"] = spec["containers"].([]any)[0].(tree)["resources"]
	}
}

// place adds what chooses the node and the runtime.
func (o *Options) place(spec tree, platform string) error {
	selector := tree{"kubernetes.io/os": "linux"}
	for key, value := range o.NodeSelector {
		selector[key] = value
	}
	if _, arch, ok := strings.Cut(platform, "/"); ok {
		const key = "kubernetes.io/arch"
		if chosen, ok := o.NodeSelector[key]; ok && chosen != arch {
			return unsupported("the node selector allows only %s, and not the platform %s", chosen, platform)
		}
		selector[key] = arch
	}
	var tolerations, secrets []tree
	for _, t := range o.Tolerations {
		operator := "Equal"
		if t.Value == "" {
			operator = "Exists"
		}
		tolerations = append(tolerations, tree{"key": t.Key, "operator": operator, "value": t.Value, "effect": t.Effect})
	}
	for _, name := range o.PullSecrets {
		secrets = append(secrets, tree{"name": name})
	}
	spec["nodeSelector"], spec["tolerations"], spec["imagePullSecrets"] = selector, tolerations, secrets
	if o.RuntimeClass != "" {
		spec["runtimeClassName"] = o.RuntimeClass
	}
	return nil
}

func (o *Options) claim(name string, labels, annotations tree) tree {
	spec := tree{"accessModes": []string{"ReadWriteOnce"}, "resources": tree{"requests": tree{"storage": o.Storage}}}
	if o.StorageClass != "" {
		spec["storageClassName"] = o.StorageClass
	}
	return tree{"apiVersion": "v1", "kind": "PersistentVolumeClaim", "spec": spec, "metadata": tree{"name": name, "labels": labels, "annotations": annotations}}
}
