//go:build linux

package deploy

import (
	"bufio"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox/spawn"
	"github.com/sandseam/sandseam/test/internal/need"
)

// overlay points the manifests at the rig's images.
const overlay = `
resources: [base]
images: [{name: registry.example/sandboxd, newName: localhost/sbx/sandboxd, newTag: "1"}]
patches:
  - target: {kind: Deployment}
    patch: |
      - op: replace
        path: /spec/template/spec/containers/0/args/0
        value: --backend=k8s:?namespace=sandboxes&pull=never&image=localhost/sbx/busybox:1&guest_image=localhost/sbx/busybox:1
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --realm=deploy}
`

// TestKubernetes applies deploy/kubernetes, so the daemon signs in as a Pod does.
func TestKubernetes(t *testing.T) {
	u, err := url.Parse(need.Server(t, "K8S"))
	require.NoError(t, err)
	t.Parallel()
	rig, dir, token := filepath.Dir(u.Query().Get("kubeconfig")), t.TempDir(), rand.Text()
	kubectl := func(args ...string) *exec.Cmd {
		return exec.Command(filepath.Join(rig, "kubectl"), append([]string{"-n", "sandseam"}, args...)...)
	}

	root, config := filepath.Join(dir, "root"), ""
	require.NoError(t, os.CopyFS(filepath.Join(root, "usr/local/bin"), os.DirFS(filepath.Dir(need.Command(t, "sandboxd")))))
	if guests := os.Getenv(spawn.DirVariable); guests != "" {
		require.NoError(t, os.CopyFS(filepath.Join(root, "guests"), os.DirFS(guests)))
		config = fmt.Sprintf(`"Env": ["%s=/guests"]`, spawn.DirVariable)
	}
	output(t, exec.Command("tar", "-C", root, "--mode=a+rX", "-cf", root+".tar", "."))
	output(t, exec.Command(filepath.Join(rig, "rig"), "image", "sandboxd", root+".tar", config))

	require.NoError(t, os.CopyFS(filepath.Join(dir, "base"), os.DirFS(top+"/deploy/kubernetes")))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "kustomization.yaml"), []byte(overlay), 0o644))
	t.Cleanup(func() {
		if t.Failed() {
			logs, _ := kubectl("logs", "--prefix", "-l", "app.kubernetes.io/name=sandboxd").CombinedOutput()
			t.Logf("%s", logs)
		}
		output(t, kubectl("delete", "--ignore-not-found", "deployment,secret,service,pdb,networkpolicy", "sandboxd"))
	})
	output(t, kubectl("create", "secret", "generic", "sandboxd", "--from-literal=tokens="+token))
	output(t, exec.Command(filepath.Join(rig, "kubectl"), "apply", "--warnings-as-errors", "-k", dir))
	output(t, kubectl("rollout", "status", "deployment/sandboxd", "--timeout", patience.String()))

	var replicas []daemon
	for pod := range strings.FieldsSeq(output(t, kubectl("get", "endpointslices", "-ojsonpath={.items[*].endpoints[*].targetRef.name}"))) {
		replicas = append(replicas, daemon{T: t, url: forward(t, kubectl("port-forward", "--address=127.0.0.1", pod, ":8080")), token: token, client: &http.Client{Timeout: patience}})
	}
	require.Len(t, replicas, 2)
	session := unique()
	assert.Equal(t, "1000", replicas[0].sh(session, "echo shared >f; id -u"))
	assert.Equal(t, "shared", replicas[1].sh(session, "cat f"))
	name := "sandseam-" + replicas[1].sh(session, "hostname")
	output(t, kubectl("-n", "sandboxes", "delete", "--wait=false", "pvc/"+name, "pod/"+name))
}

// forward starts a kubectl port-forward, and returns its URL.
func forward(t *testing.T, cmd *exec.Cmd) string {
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait() // it is always killed
	})
	var address string
	_, err = fmt.Fscanf(bufio.NewReader(out), "Forwarding from %s", &address)
	require.NoError(t, err)
	return "http://" + address
}
