//go:build linux

package k8s

import (
	"encoding/base64"
	"net/http"
	"path"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox"
)

func TestPod(t *testing.T) {
	r := onCluster(t)
	t.Parallel()
	cases := map[string]func(*testing.T){}
	for name, run := range map[string]func(rig){
		"no network": noNetwork, "secrets": secretsAreNotStored, "options": options, "the image's workspace": imageWorkspace, "calls": calls,
		"a stopped one": stoppedOne, "scratch": scratch, "orphans": orphans, "store": store,
		"no events": noEvents, "an early exec is refused": earlyExecRefused, "a hook": postStartHook,
	} {
		cases[name] = func(t *testing.T) { run(r.with(t)) }
	}
	together(t, cases)
}

// sockets prints what a command may do, and what it hears from the address in $PEER.
const sockets = `perl -MSocket=:all -e '
	sub try { print "$_[0] " if $_[1] }
	try "udp", socket(U, AF_INET, SOCK_DGRAM, 0);
	try "ipv6", socket(V, AF_INET6, SOCK_STREAM, 0);
	try "mptcp", socket(M, AF_INET, SOCK_STREAM, 262);
	try "unix", socket(X, AF_UNIX, SOCK_STREAM, 0);
	try "tcp", socket(S, AF_INET, SOCK_STREAM, 0);
	try "rebind", setsockopt(S, SOL_SOCKET, 25, "eth0");
	print scalar <S> if connect(S, pack_sockaddr_in(7000, inet_aton($ENV{PEER})))'`

// This cluster enforces no NetworkPolicy, so only the guest is in the way.
func noNetwork(r rig) {
	serving := func(r rig, spec sandbox.Spec) (sb *sandbox.Sandbox, address string) {
		spec.Image = debian
		sb = r.create(spec)
		r.output(sb, `perl -MSocket -e 'socket(L, AF_INET, SOCK_STREAM, 0); bind(L, pack_sockaddr_in(7000, INADDR_ANY)) && listen(L, 9) or die $!;
			exit if fork; while (accept(C, L)) { print C "hello"; close C }'`)
		return sb, r.output(sb, `getent hosts $HOSTNAME | cut -d' ' -f1`)
	}
	open, openAddress := serving(r, sandbox.Spec{Network: sandbox.NetworkOpen})
	other, _ := serving(r, sandbox.Spec{Network: sandbox.NetworkOpen})
	require.Regexp(r, "^udp .*tcp rebind hello$", r.output(other, "PEER="+openAddress+" "+sockets))
	for user, r := range map[string]rig{"": r, "root": r.namespace("lax", "baseline")} {
		closed, closedAddress := serving(r, sandbox.Spec{User: user})
		assert.Equal(r, "unix tcp hello", r.output(closed, "PEER=127.0.0.1 "+sockets))
		assert.Equal(r, "unix tcp", r.output(closed, "PEER="+openAddress+" "+sockets))
		assert.NotContains(r, r.output(open, "PEER="+closedAddress+" "+sockets), "hello")
		assert.Equal(r, user == "root", closed.Capabilities().WritableRoot)
		assert.Equal(r, user == "root", closed.Capabilities().Users)
	}
}

func secretsAreNotStored(r rig) {
	const canary = "canary-of-the-tests"
	sb := r.create(sandbox.Spec{
		Keep: true, Env: map[string]string{"TOKEN": canary},
		Mounts: []sandbox.Mount{{Kind: sandbox.MountSecret, Target: "conf/token", Data: []byte(canary)}},
	})
	assert.Equal(r, canary+canary, r.output(sb, `touch conf/beside; cat conf/token; echo $TOKEN; env | grep KUBERNETES; ls /var/run/secrets /run/secrets; true`))
	stored := r.kubectl("", "get", "-ojson", "pod/"+prefix+sb.Name(), "pvc/"+prefix+sb.Name()) + r.kubectl("", "logs", "--all-containers", prefix+sb.Name())
	assert.Contains(r, stored, "conf/token")
	assert.NotContains(r, stored, canary)
	assert.NotContains(r, stored, base64.RawStdEncoding.EncodeToString([]byte(canary)))
}

// The Pod of a restart is like the first, whatever the options of whoever opens it.
func options(plain rig) {
	r := plain
	r.apply(`{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: other}, handler: runc}`)
	r.opts.RuntimeClass, r.opts.PullSecrets, r.opts.User, r.opts.NoNetwork = "other", []string{"registry"}, "2000", NoNetworkPolicy
	r.opts.NodeSelector, r.opts.Tolerations = map[string]string{"kubernetes.io/hostname": "sbx-k8s"}, []Toleration{{Key: "agents", Effect: "NoSchedule"}}
	r.opts.Template = []byte(`
metadata: {labels: {team: a}}
spec:
  volumes: [{name: extra, emptyDir: {}}]
  containers:
    - name: sandbox
      # Nothing listens on the Pod's own loopback, so it seems that a policy is enforced.
      env: [{name: OF_TEMPLATE, value: set}, {name: KUBERNETES_SERVICE_HOST, value: 127.0.0.1}]
      volumeMounts: [{name: extra, mountPath: /extra}]
      resources: {limits: {memory: 1Gi, cpu: 1}, requests: {cpu: 10m}}`)
	name := r.create(sandbox.Spec{Keep: true, Limits: sandbox.Limits{Memory: 64 << 20}}).Name()
	r.stop(name)
	sb, err := plain.provider().Open(r.Context(), name)
	require.NoError(r, err)
	assert.Equal(r, "set 2000", r.output(sb, "touch /extra/f && echo $OF_TEMPLATE $(id -u)"))
	assert.Equal(r, `a other registry sbx-k8s agents {"cpu":"1","memory":"67108864"}`, r.kubectl("", "get", "pod", prefix+name, `-ojsonpath={.metadata.labels.team} `+
		`{.spec.runtimeClassName} {.spec.imagePullSecrets[0].name} {.spec.nodeSelector.kubernetes\.io/hostname} {.spec.tolerations[0].key} {.spec.containers[0].resources.limits}`))
}

func imageWorkspace(r rig) {
	sb := r.create(sandbox.Spec{Image: "localhost/sbx/testbed:1", Workspace: "/testbed"})
	assert.Equal(r, "from the image\nmore\n1000 755\n1000 755", r.output(sb, "echo more >>link && cat src/f && stat -c '%u %a' . src"))
	sb = r.create(sandbox.Spec{Image: "localhost/sbx/testbed:1", Workspace: "/testbed", Mounts: []sandbox.Mount{{Kind: sandbox.MountTmpfs, Target: "/testbed"}}})
	assert.Equal(r, "mine", r.output(sb, "touch mine && ls"))
	assert.Equal(r, guestContainer, r.kubectl("", "get", "pod", prefix+sb.Name(), "-ojsonpath={.spec.initContainers[*].name}"))
	const odd = "/$(HOME) $$x"
	assert.Equal(r, odd, r.output(r.create(sandbox.Spec{Workspace: odd}), "pwd"))
}

type spy struct {
	next http.RoundTripper
	// refuse returns the status with which to answer in the server's place, or 0.
	refuse func(*http.Request) int
}

func (s spy) WrappedRoundTripper() http.RoundTripper { return s.next }

func (s spy) RoundTrip(req *http.Request) (*http.Response, error) {
	if code := s.refuse(req); code != 0 {
		return &http.Response{StatusCode: code, Body: http.NoBody}, nil
	}
	return s.next.RoundTrip(req)
}

func (r rig) spied(tap *wiretap, refuse func(*http.Request) int) rig {
	r = r.tapped(tap)
	r.opts.Config.Wrap(func(next http.RoundTripper) http.RoundTripper { return spy{next, refuse} })
	return r
}

// A Role need not allow watching events.
func noEvents(r rig) {
	r = r.spied(new(wiretap), func(req *http.Request) int {
		if path.Base(req.URL.Path) == events && req.URL.Query().Has("watch") {
			return http.StatusForbidden
		}
		return 0
	})
	assert.Equal(r, "up", r.output(r.create(sandbox.Spec{}), "echo up"))
}

func earlyExecRefused(r rig) {
	const name = "refused-early"
	admin := r.admin()
	r = r.spied(new(wiretap), func(req *http.Request) int {
		container := req.URL.Query().Get("container")
		if container == "" {
			return 0
		}
		if pod, err := admin.get(req.Context(), pods, prefix+name); err != nil || !pod.started(container) {
			return http.StatusBadRequest
		}
		return 0
	})
	assert.Equal(r, "up", r.output(r.create(sandbox.Spec{Name: name}), "echo up"))
}

func postStartHook(r rig) {
	r.opts.Template = []byte(`spec: {containers: [{name: sandbox, lifecycle: {postStart: {exec: {command: [sh, -c, "sleep 2; echo ran >/dev/shm/hook"]}}}}]}`)
	assert.Equal(r, "ran", r.output(r.create(sandbox.Spec{}), "cat /dev/shm/hook"))
}

// calls pins the figures of docs/scale.md. Watches are left out, as a slow start takes more.
func calls(r rig) {
	var mu sync.Mutex
	var seen []string
	tap := new(wiretap)
	r = r.spied(tap, func(req *http.Request) int {
		mu.Lock()
		defer mu.Unlock()
		if what := strings.NewReplacer("/api/v1/namespaces/sandboxes/", "", "/"+prefix+"counted", "").Replace(req.URL.Path); what != events && !req.URL.Query().Has("watch") {
			seen = append(seen, req.Method+" "+what)
		}
		return 0
	})
	sb := r.create(sandbox.Spec{Name: "counted"})
	for range 20 {
		r.output(sb, "true")
	}
	require.NoError(r, sb.Close())
	assert.Equal(r, []string{"POST pods", "GET " + claims, "GET pods/exec", "GET pods/exec", "DELETE pods"}, seen)
	assert.Len(r, tap.conns, 3, "one for all calls, and one for each exec")
}
