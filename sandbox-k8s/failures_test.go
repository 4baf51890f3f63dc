//go:build linux

package k8s

import (
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
)

// Kubernetes itself would leave most of these Pods pending for ever.
func TestCreateNamesTheCause(t *testing.T) {
	r := onCluster(t)
	t.Parallel()
	r.apply(`{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: unhandled}, handler: unhandled}`)
	full := r.namespace("full", "restricted")
	full.apply(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: none, namespace: full}, spec: {hard: {pods: "0"}}}`)
	full.kubectl("", "-n", "full", "wait", "quota/none", "--for=jsonpath={.status.used.pods}=0")
	type edit = func(*Options, *sandbox.Spec)
	cases := map[string]func(*testing.T){}
	refused := func(name string, class error, cause string, change edit) {
		cases[name] = func(t *testing.T) {
			r, spec := r.with(t), sandbox.Spec{Name: name}
			change(&r.opts, &spec)
			_, err := r.provider().Create(t.Context(), spec)
			require.ErrorIs(t, err, class)
			assert.ErrorContains(t, err, cause)
			assert.Empty(t, r.traces(name))
		}
	}
	refused("too-big", sandbox.ErrNoCapacity, "Insufficient memory", func(_ *Options, s *sandbox.Spec) { s.Limits.Memory = 1 << 50 })
	refused("no-node", sandbox.ErrNoCapacity, "node affinity/selector", func(o *Options, _ *sandbox.Spec) { o.NodeSelector = map[string]string{"pool": "absent"} })
	refused("no-volume", sandbox.ErrNoCapacity, "storage_class", func(o *Options, s *sandbox.Spec) { o.Storage, s.Keep = "1Pi", true })
	refused("no-image", sandbox.ErrImage, "localhost/sbx/absent:1", func(_ *Options, s *sandbox.Spec) { s.Image, s.Keep = "localhost/sbx/absent:1", true })
	// Nothing listens on that port of the node's own loopback.
	refused("no-registry", sandbox.ErrImage, "127.0.0.1:9/app", func(o *Options, s *sandbox.Spec) { o.Pull, s.Image = PullMissing, "127.0.0.1:9/app" })
	refused("no-guest-image", sandbox.ErrImage, "guest_image", func(o *Options, _ *sandbox.Spec) { o.GuestImage = "localhost/sbx/absent:1" })
	refused("no-guest-shell", sandbox.ErrImage, "cannot run sh", func(o *Options, _ *sandbox.Spec) { o.GuestImage = "localhost/sbx/noshell:1" })
	refused("unreadable", sandbox.ErrImage, "cannot copy", func(_ *Options, s *sandbox.Spec) { s.Image, s.Workspace = debian, "/root" })
	refused("root", errors.ErrUnsupported, `PodSecurity "restricted`, func(_ *Options, s *sandbox.Spec) { s.User = "root" })
	refused("no-class", errors.ErrUnsupported, `RuntimeClass "absent" not found`, func(o *Options, _ *sandbox.Spec) { o.RuntimeClass = "absent" })
	refused("no-handler", sandbox.ErrUnavailable, `"unhandled" is configured`, func(o *Options, _ *sandbox.Spec) { o.RuntimeClass = "unhandled" })
	refused("typo", fs.ErrInvalid, `unknown field "spec.priorityClas"`, func(o *Options, _ *sandbox.Spec) { o.Template = []byte("spec: {priorityClas: x}") })
	refused("no-rights", fs.ErrPermission, "rbac.yaml", func(o *Options, _ *sandbox.Spec) { o.Namespace = "default" })
	refused("no-namespace", fs.ErrInvalid, "?namespace=", func(o *Options, _ *sandbox.Spec) { *o = full.opts; o.Namespace = "absent" })
	refused("no-quota", sandbox.ErrNoCapacity, "exceeded quota", func(o *Options, _ *sandbox.Spec) { *o = full.opts })
	refused("no-policy", errors.ErrUnsupported, policyName, func(o *Options, _ *sandbox.Spec) { *o = full.opts; o.NoNetwork = NoNetworkPolicy })
	refused("lax-policy", errors.ErrUnsupported, "does not enforce", func(o *Options, _ *sandbox.Spec) { o.NoNetwork = NoNetworkPolicy })
	r.apply(`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: allow-dns},
  spec: {podSelector: {matchExpressions: [{key: resolves, operator: Exists}]}, egress: [{ports: [{protocol: UDP, port: 53}]}]}}`)
	refused("other-policy", errors.ErrUnsupported, "allow-dns", func(o *Options, _ *sandbox.Spec) {
		o.NoNetwork, o.Template = NoNetworkPolicy, []byte("metadata: {labels: {resolves: names}}")
	})
	together(t, cases)
}

func TestAnEndNamesTheCause(t *testing.T) {
	r := onCluster(t)
	t.Parallel()
	ends := func(r rig, spec sandbox.Spec, cause string, end func(*sandbox.Sandbox)) {
		sb := r.create(spec)
		p, err := sb.Start(r.Context(), sandbox.Cmd{Args: []string{"sleep", "1000"}})
		require.NoError(r, err)
		end(sb)
		// The guest may have lived just long enough to see the command die.
		if res, err := p.Wait(r.Context()); err != nil || res.Signal == 0 {
			assert.ErrorIs(r, err, sandbox.ErrLost)
			assert.ErrorContains(r, err, cause)
		}
		for err == nil {
			_, err = sb.Stat(r.Context(), ".")
		}
		assert.ErrorContains(r, err, cause)
	}
	together(t, map[string]func(*testing.T){
		"eviction": func(t *testing.T) {
			// Or the Pod, and with it the cause, could go before a busy test has looked.
			r := r.with(t)
			r.opts.Template = []byte("metadata: {finalizers: [sandseam.test/hold]}")
			ends(r, sandbox.Spec{}, "its Pod was evicted: Eviction API", func(sb *sandbox.Sandbox) {
				a, name := r.admin(), prefix+sb.Name()
				t.Cleanup(func() { r.kubectl("", "patch", "pod", name, "--type=merge", `-p={"metadata": {"finalizers": null}}`) })
				eviction := tree{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": tree{"name": name}}
				require.NoError(t, a.call(t.Context(), http.MethodPost, a.url(nil, pods, name, "eviction"), eviction, nil))
			})
		},
		"out of memory": func(t *testing.T) {
			spec := sandbox.Spec{Limits: sandbox.Limits{Memory: 48 << 20}, Mounts: []sandbox.Mount{{Kind: driver.MountTmpfs, Target: "/m"}}}
			ends(r.with(t), spec, "ran out of memory", func(sb *sandbox.Sandbox) {
				// The file alone would fill the memory, and only the guest is large enough to be killed.
				err := sb.WriteFrom(t.Context(), "/m/f", io.LimitReader(rand.NewChaCha8([32]byte{}), 48<<20), 0o644)
				require.ErrorIs(t, err, sandbox.ErrLost)
			})
		},
	})
}

// namespace returns the rig with a namespace of the test's own, and all rights.
func (r rig) namespace(name, level string) rig {
	r.kubectl(`{apiVersion: v1, kind: Namespace, metadata: {name: `+name+`, labels: {pod-security.kubernetes.io/enforce: `+level+`}}}`, "apply", "-f-")
	r.kubectl("", "-n", name, "wait", "--for=create", "serviceaccount/default")
	r.opts.Namespace, r.opts.Kubeconfig = name, filepath.Join(r.dir, "admin.kubeconfig")
	return r
}
