package k8s

import (
	"encoding/json"
	"errors"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/spawn"
)

func TestURL(t *testing.T) {
	u, err := url.Parse("k8s:?namespace=n&pull_secrets=a,b&node_selector=pool=agents,+disk=&tolerations=gpu=yes:NoSchedule,spot&schedule_wait=5m")
	require.NoError(t, err)
	opts, err := parseURL(u)
	require.NoError(t, err)
	assert.Equal(t, Options{
		Namespace: "n", PullSecrets: []string{"a", "b"}, NodeSelector: map[string]string{"pool": "agents", "disk": ""},
		Tolerations: []Toleration{{"gpu", "yes", "NoSchedule"}, {Key: "spot"}}, ScheduleWait: 5 * time.Minute,
	}, opts)

	t.Setenv("KUBECONFIG", filepath.Join(t.TempDir(), "absent"))
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	t.Setenv("KUBERNETES_MASTER", "")
	for bad, cause := range map[string]string{
		"k8s://host": "no host", "k8s:?pull=often": "bad pull", "k8s:?grace=0s": "bad grace", "k8s:?node_selector=x": "KEY=VALUE",
		"k8s:?no_network=yes": "filter or policy", "k8s:?user=bob": "numbers", "k8s:?template=absent": "Pod template",
		"k8s:?kubeconfig=absent": "bad kubeconfig", "k8s:": "set KUBECONFIG",
	} {
		_, err := sandbox.OpenProvider(t.Context(), bad)
		assert.ErrorContains(t, err, cause, bad)
		assert.NotErrorIs(t, err, fs.ErrNotExist, bad)
	}
}

func manifestFrom(template string) (tree, error) {
	opts := Options{User: DefaultUser, Template: []byte(template)}
	return opts.manifest(spawn.NewRecord(sandbox.Spec{Name: "a", Image: "image"}), sandbox.Limits{})
}

func TestTemplateCannotUndoTheWalls(t *testing.T) {
	for template, cause := range map[string]string{
		"spec: {hostNetwork: true}":                                                 "spec.hostNetwork",
		"spec: {automountServiceAccountToken: true}":                                "spec.automountServiceAccountToken",
		"spec: {containers: [{name: sandbox, image: other}]}":                       "spec.containers[].image",
		"spec: {containers: [{name: sandbox, securityContext: {privileged: yes}}]}": "privileged",
		"metadata: {labels: {sandseam/network: open}}":                              "sandseam/network",
		"spec: {containers: 1}":                                                     "spec.containers",
		"kind: Deployment":                                                          "must be a Pod",
		"spec: [":                                                                   "bad Pod template",
	} {
		_, err := manifestFrom(template)
		assert.ErrorIs(t, err, fs.ErrInvalid, template)
		assert.ErrorContains(t, err, cause, template)
	}
}

func TestTemplateAsEditorsSaveIt(t *testing.T) {
	for _, template := range []string{
		"\ufeff---\r\napiVersion: v1\r\nkind: Pod\r\nmetadata:\r\n  name: any\r\nspec:\r\n  priorityClassName: low\r\n  securityContext: {runAsUser: 1000}\r\n",
		`{"spec": {"priorityClassName": "low", "restartPolicy": "Never"}}`,
	} {
		pod, err := manifestFrom(template)
		require.NoError(t, err, template)
		assert.Equal(t, "low", pod["spec"].(tree)["priorityClassName"])
		assert.Equal(t, prefix+"a", pod["metadata"].(tree)["name"])
	}
}

func FuzzTemplate(f *testing.F) {
	f.Add("spec: {initContainers: [1, {name: sandseam-seed, resources: 2}], containers: [{name: sandbox}]}")
	f.Add("metadata: {annotations: null}")
	f.Fuzz(func(t *testing.T, template string) {
		if pod, err := manifestFrom(template); err == nil {
			assert.Equal(t, false, pod["spec"].(tree)["hostNetwork"])
			assert.IsType(t, tree{}, pod["metadata"].(tree)["annotations"])
		}
	})
}

// standIn is for what a real API server cannot be made to do.
func standIn(t *testing.T, serve http.HandlerFunc) *sandbox.Provider {
	server := httptest.NewServer(serve)
	t.Cleanup(server.Close)
	p, err := New(Options{Config: &rest.Config{Host: server.URL}})
	require.NoError(t, err)
	t.Cleanup(func() { p.Close() })
	return p
}

// The fixture is a kept sandbox's claim, and comes on a second page after a 429.
func TestListReadsFormat1(t *testing.T) {
	claim, err := os.ReadFile("testdata/claim-1.json")
	require.NoError(t, err)
	shed := false
	list, err := standIn(t, func(w http.ResponseWriter, req *http.Request) {
		page := tree{}
		switch {
		case !shed:
			shed = true
			w.WriteHeader(http.StatusTooManyRequests)
		case path.Base(req.URL.Path) == pods:
		case req.FormValue("continue") == "":
			page["metadata"] = tree{"continue": "more"}
		default:
			page["items"] = []json.RawMessage{claim}
		}
		assert.NoError(t, json.NewEncoder(w).Encode(page))
	}).List(t.Context())
	require.NoError(t, err)
	require.Len(t, list, 1)
	assert.Equal(t, sandbox.Info{Name: "fixture", State: sandbox.StateStopped, Keep: true, Image: "localhost/sbx/busybox:1", Created: list[0].Created}, list[0])
}

func TestAProxysErrorIsNotAMissingSandbox(t *testing.T) {
	err := standIn(t, http.NotFound).Destroy(t.Context(), "a")
	assert.ErrorIs(t, err, sandbox.ErrUnavailable)
	assert.False(t, errors.Is(err, fs.ErrNotExist))
}
