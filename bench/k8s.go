package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/coder/websocket"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/sandseam/sandseam/sandbox"
	_ "github.com/sandseam/sandseam/sandbox-k8s"
)

const k8sImage = "localhost/sbx/debian:1"

func init() {
	servers = append(servers, server{name: "k8s", commands: 12, smallFile: 5, connect: connectK8s})
}

// k8sURL is empty when there is no cluster.
func k8sURL() string { return os.Getenv("SANDSEAM_TEST_K8S") }

func connectK8s(ctx context.Context) (*native, error) {
	if k8sURL() == "" {
		return nil, errNoServer
	}
	provider, err := sandbox.OpenProvider(ctx, k8sURL())
	if err != nil {
		return nil, err
	}
	u, _ := url.Parse(k8sURL()) // as OpenProvider has
	config, err := clientcmd.BuildConfigFromFlags("", u.Query().Get("kubeconfig"))
	if err != nil {
		return nil, err
	}
	api := k8sAPI{pods: config.Host + "/api/v1/namespaces/sandboxes/pods"}
	if api.client, err = rest.HTTPClientFor(config); err != nil {
		return nil, err
	}
	name, err := api.launch(ctx, 0)
	if err != nil {
		return nil, err
	}
	create := func(inits int) job {
		return func() (time.Duration, error) {
			start := time.Now()
			name, err := api.launch(ctx, inits)
			if err != nil {
				return 0, err
			}
			defer api.remove(name)
			err = api.exec(ctx, name, nil, io.Discard, "true")
			for inits > 0 && err != nil && time.Since(start) < time.Minute && ctx.Err() == nil {
				time.Sleep(10 * time.Millisecond)
				err = api.exec(ctx, name, nil, io.Discard, "true")
			}
			return since(start, err)
		}
	}
	return &native{
		provider: provider, spec: sandbox.Spec{Image: k8sImage},
		exec: func() error { return api.exec(ctx, name, nil, io.Discard, "true") },
		// kubectl cp is an exec too, of tar.
		write:  func(data []byte) error { return api.exec(ctx, name, data, io.Discard, "sh", "-c", "cat >/tmp/file") },
		read:   func(w io.Writer) error { return api.exec(ctx, name, nil, w, "cat", "/tmp/file") },
		create: create(0),
		floor:  baseline{name: "with 2 init containers", run: create(2)},
		period: time.Second, // the kubelet's
		close:  func() { api.remove(name) },
	}, nil
}

// k8sAPI makes the calls that kubectl makes.
type k8sAPI struct {
	client *http.Client
	pods   string
}

type k8sCondition struct{ Type, Status string }

func (a k8sAPI) send(ctx context.Context, method, path, body string) (io.ReadCloser, error) {
	req, err := http.NewRequestWithContext(ctx, method, a.pods+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	res, err := a.client.Do(req)
	if err != nil {
		return nil, err
	}
	if res.StatusCode >= http.StatusBadRequest {
		return nil, cmp.Or(fmt.Errorf("%s pods%s: %s", method, path, res.Status), res.Body.Close())
	}
	return res.Body, nil
}

// launch makes a Pod that first runs true in that many init containers. With any, it
// has a volume for them to fill, and returns when they have ended: just before its container starts.
func (a k8sAPI) launch(ctx context.Context, inits int) (string, error) {
	var volumes, mounts string
	if inits > 0 {
		volumes, mounts = `{"name": "shared", "emptyDir": {}}`, `{"name": "shared", "mountPath": "/shared"}`
	}
	container := func(name, command string) string {
		return `{"name": "` + name + `", "image": "` + k8sImage + `", "imagePullPolicy": "Never", "command": [` + command + `],
			"volumeMounts": [` + mounts + `],
			"securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}`
	}
	var first []string
	for i := range inits {
		first = append(first, container(fmt.Sprint("init-", i), `"true"`))
	}
	name := "bench-" + strings.ToLower(rand.Text()[:10])
	body, err := a.send(ctx, http.MethodPost, "", `{"metadata": {"name": "`+name+`"}, "spec": {"automountServiceAccountToken": false,
		"securityContext": {"runAsNonRoot": true, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}},
		"volumes": [`+volumes+`], "initContainers": [`+strings.Join(first, ",")+`], "containers": [`+container("main", `"sleep", "3600"`)+`]}}`)
	if err != nil {
		return "", err
	}
	body.Close()
	if body, err = a.send(ctx, http.MethodGet, "?watch=1&timeoutSeconds=120&fieldSelector=metadata.name="+name, ""); err != nil {
		return "", err
	}
	defer body.Close()
	var change struct {
		Object struct {
			Status struct {
				Phase      string
				Conditions []k8sCondition
			}
		}
	}
	status := &change.Object.Status
	for changes := json.NewDecoder(body); err == nil && status.Phase != "Running"; {
		if inits > 0 && slices.Contains(status.Conditions, k8sCondition{"Initialized", "True"}) {
			break
		}
		err = changes.Decode(&change)
	}
	return name, err
}

func (a k8sAPI) remove(name string) {
	if body, err := a.send(context.Background(), http.MethodDelete, "/"+name+"?gracePeriodSeconds=0", ""); err != nil {
		fmt.Fprintln(os.Stderr, "cannot remove", name+":", err)
	} else {
		body.Close()
	}
}

func (a k8sAPI) exec(ctx context.Context, name string, stdin []byte, stdout io.Writer, args ...string) error {
	const in, out, status, closing = 0, 1, 3, 255 // a message's first byte
	query := url.Values{"command": args, "stdout": {"1"}, "stderr": {"1"}, "stdin": {fmt.Sprint(stdin != nil)}}
	//nolint:bodyclose // Dial does
	ws, _, err := websocket.Dial(ctx, a.pods+"/"+name+"/exec?"+query.Encode(), &websocket.DialOptions{HTTPClient: a.client, Subprotocols: []string{"v5.channel.k8s.io"}})
	if err != nil {
		return err
	}
	defer ws.CloseNow() //nolint:errcheck // the command is over
	ws.SetReadLimit(-1)
	for piece := range slices.Chunk(stdin, 32<<10) {
		err = cmp.Or(err, ws.Write(ctx, websocket.MessageBinary, append([]byte{in}, piece...)))
	}
	if stdin != nil {
		err = cmp.Or(err, ws.Write(ctx, websocket.MessageBinary, []byte{closing, in}))
	}
	for err == nil {
		var message []byte
		switch _, message, err = ws.Read(ctx); {
		case len(message) < 2:
		case message[0] == out:
			_, err = stdout.Write(message[1:])
		case message[0] == status && bytes.Contains(message, []byte(`"Success"`)):
			return nil
		case message[0] == status:
			return fmt.Errorf("%q: %s", args, message[1:])
		}
	}
	return err
}
