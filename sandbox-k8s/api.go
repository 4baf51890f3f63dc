package k8s

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// The resources that we use.
const (
	pods       = "pods"
	claims     = "persistentvolumeclaims"
	configMaps = "configmaps"
	events     = "events"
	policies   = "networkpolicies"
)

// An api is one namespace of a cluster. client-go finds it and signs in; the
// calls are plain JSON, since its types would double the time to build and start.
type api struct {
	client    *http.Client
	server    *url.URL
	namespace string
}

func newAPI(opts Options) (*api, error) {
	config, namespace, err := findCluster(opts)
	if err != nil {
		return nil, err
	}
	if len(validation.IsDNS1123Label(namespace)) > 0 {
		return nil, invalid("bad namespace %q: use lower-case letters, digits and hyphens", namespace)
	}
	// With a dialer of its own, a provider shares its connections with no other.
	if config.Dial == nil {
		config.Dial = (&net.Dialer{Timeout: 30 * time.Second}).DialContext
	}
	config.UserAgent, config.Timeout = cmp.Or(config.UserAgent, "sandseam"), 0
	a := &api{namespace: namespace}
	if a.server, _, err = rest.DefaultServerUrlFor(config); err == nil {
		a.client, err = rest.HTTPClientFor(config)
	}
	if err != nil {
		return nil, invalid("bad kubeconfig: %s", err.Error())
	}
	return a, nil
}

func findCluster(opts Options) (config *rest.Config, namespace string, err error) {
	if opts.Config != nil {
		if opts.Kubeconfig != "" || opts.Context != "" {
			return nil, "", invalid("give a Config, or a Kubeconfig and Context, not both")
		}
		return rest.CopyConfig(opts.Config), cmp.Or(opts.Namespace, "default"), nil
	}
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules, rules.WarnIfAllMissing = opts.Kubeconfig, nil, false
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: opts.Context})
	if config, err = loader.ClientConfig(); err == nil {
		namespace, _, err = loader.Namespace()
	}
	switch {
	case clientcmd.IsEmptyConfig(err):
		return nil, "", driver.Errorf(driver.ErrUnavailable, "found no Kubernetes cluster: set KUBECONFIG, or name a file with ?kubeconfig=")
	case err != nil:
		return nil, "", invalid("bad kubeconfig: %s", err.Error())
	}
	return config, cmp.Or(opts.Namespace, namespace), nil
}

// Close implements [driver.Provider].
func (a *api) Close() error {
	utilnet.CloseIdleConnectionsFor(a.client.Transport)
	return nil
}

func (a *api) url(query url.Values, resource string, rest ...string) string {
	group := "api/v1"
	if resource == policies {
		group = "apis/networking.k8s.io/v1"
	}
	u := a.server.JoinPath(append([]string{group, "namespaces", a.namespace, resource}, rest...)...)
	u.RawQuery = query.Encode()
	return u.String()
}

// send returns the body of a success. It waits out a server that sheds load, as
// that has not begun the request.
func (a *api) send(ctx context.Context, method, address string, in any) (io.ReadCloser, error) {
	var body []byte
	if in != nil {
		var err error
		if body, err = json.Marshal(in); err != nil {
			return nil, err
		}
	}
	const attempts = 10
	for attempt := 1; ; attempt++ {
		req, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(body))
		if err != nil {
			return nil, err
		}
		req.Header.Set("Content-Type", "application/json")
		if method == http.MethodPatch {
			req.Header.Set("Content-Type", "application/merge-patch+json")
		}
		req.Header.Set("Accept", "application/json")
		res, err := a.client.Do(req)
		if err != nil {
			return nil, a.unreachable(ctx, err)
		}
		if res.StatusCode < http.StatusMultipleChoices {
			return res.Body, nil
		}
		err = refusal(res)
		res.Body.Close()
		if res.StatusCode != http.StatusTooManyRequests || attempt == attempts {
			return nil, err
		}
		seconds, _ := strconv.Atoi(res.Header.Get("Retry-After"))
		if err := sleep(ctx, time.Duration(min(max(seconds, 1), 10))*time.Second); err != nil {
			return nil, err
		}
	}
}

func (a *api) call(ctx context.Context, method, address string, in, out any) error {
	body, err := a.send(ctx, method, address, in)
	if err != nil {
		return err
	}
	defer body.Close()
	if out == nil {
		out = &struct{}{}
	}
	if err := json.NewDecoder(body).Decode(out); err != nil {
		return a.unreachable(ctx, err)
	}
	return nil
}

// unreachable passes err on as text, so that a missing file is not taken for a missing sandbox.
func (a *api) unreachable(ctx context.Context, err error) error {
	if inner, ok := errors.AsType[*url.Error](err); ok {
		err = inner.Err
	}
	return cmp.Or(ctx.Err(), driver.Errorf(driver.ErrUnavailable, "cannot reach the Kubernetes API server at %s: %s", a.server.Host, err.Error()))
}

// A status is how the API server, or an exec, says what went wrong.
type status struct {
	Message string
	Details struct{ Kind string }
}

func refusal(res *http.Response) error {
	var s status
	_ = json.NewDecoder(io.LimitReader(res.Body, 1<<20)).Decode(&s) // a proxy may answer in its own way
	text := cmp.Or(s.Message, res.Status)
	switch code := res.StatusCode; {
	case code == http.StatusNotFound && s.Details.Kind == "namespaces":
		return invalid("%s: make it with deploy/kubernetes, or name another with ?namespace=", text)
	case code == http.StatusNotFound && s.Message != "":
		return driver.Errorf(fs.ErrNotExist, "%s", text)
	case code == http.StatusConflict:
		return driver.Errorf(fs.ErrExist, "%s", text)
	case code == http.StatusUnauthorized:
		return driver.Errorf(fs.ErrPermission, "the cluster does not accept these credentials (%s): sign in again", text)
	case strings.Contains(text, "exceeded quota"):
		return driver.Errorf(driver.ErrNoCapacity, "%s: destroy other sandboxes, or raise the namespace's ResourceQuota", text)
	case strings.Contains(text, "violates PodSecurity"):
		return unsupported("%s: ask for less, or use a namespace with a lower Pod Security level", text)
	case code == http.StatusForbidden && strings.Contains(text, " cannot "):
		return driver.Errorf(fs.ErrPermission, "%s: bind the Role in deploy/kubernetes/sandboxes/rbac.yaml to that user", text)
	case code == http.StatusForbidden:
		return unsupported("the cluster refused: %s", text)
	case code == http.StatusBadRequest || code == http.StatusUnprocessableEntity || code == http.StatusRequestEntityTooLarge:
		return invalid("the cluster refused: %s", text)
	}
	return driver.Errorf(driver.ErrUnavailable, "the Kubernetes API server failed: %s", text)
}

func (a *api) get(ctx context.Context, resource, name string) (*object, error) {
	var o object
	if err := a.call(ctx, http.MethodGet, a.url(nil, resource, name), nil, &o); err != nil {
		return nil, err
	}
	return &o, nil
}

// create has the server refuse a field that it does not know, and not drop it.
func (a *api) create(ctx context.Context, resource string, manifest tree) (*object, error) {
	var o object
	if err := a.call(ctx, http.MethodPost, a.url(url.Values{"fieldValidation": {"Strict"}}, resource), manifest, &o); err != nil {
		return nil, err
	}
	return &o, nil
}

// delete spares a later object of the same name, and succeeds if o is gone already.
func (a *api) delete(ctx context.Context, resource string, o *object, grace int) error {
	options := tree{"preconditions": tree{"uid": o.Metadata.UID}, "gracePeriodSeconds": grace}
	err := a.call(ctx, http.MethodDelete, a.url(nil, resource, o.Metadata.Name), options, nil)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

func (a *api) list(ctx context.Context, resource string, query url.Values) (all []*object, err error) {
	query.Set("limit", "500")
	for {
		var page struct {
			Metadata struct{ Continue string }
			Items    []*object
		}
		if err := a.call(ctx, http.MethodGet, a.url(query, resource), nil, &page); err != nil {
			return nil, err
		}
		if all = append(all, page.Items...); page.Metadata.Continue == "" {
			return all, nil
		}
		query.Set("continue", page.Metadata.Continue)
	}
}

// errDeleted cannot tell more, as the cause goes with the Pod.
var errDeleted = driver.Errorf(driver.ErrUnavailable, "its Pod was evicted or deleted")

// watch reports changes after that version, until visit returns false or the server stops.
func (a *api) watch(ctx context.Context, resource, selector, version string, visit func(o *object, deleted bool) bool) error {
	query := url.Values{"watch": {"1"}, "fieldSelector": {selector}, "resourceVersion": {version}}
	body, err := a.send(ctx, http.MethodGet, a.url(query, resource), nil)
	if err != nil {
		return err
	}
	defer body.Close()
	for decoder := json.NewDecoder(body); ; {
		var change struct {
			Type   string
			Object *object
		}
		if decoder.Decode(&change) != nil || change.Type == "ERROR" || change.Object == nil || !visit(change.Object, change.Type == "DELETED") {
			return nil //nolint:nilerr // a watch can end at any time
		}
	}
}

// follow returns the first state of o, from this one on, that done accepts. It
// is the last one seen if that fails, with errDeleted if o has gone.
func (a *api) follow(ctx context.Context, resource string, o *object, done func(*object) bool) (*object, error) {
	for !done(o) {
		var deleted bool
		err := a.watch(ctx, resource, "metadata.name="+o.Metadata.Name, o.Metadata.ResourceVersion, func(next *object, gone bool) bool {
			o, deleted = next, gone
			return !deleted && !done(o)
		})
		if deleted {
			return o, errDeleted
		} else if err != nil || done(o) {
			return o, err
		}
		// The version can be too old to go on from.
		if err := sleep(ctx, 100*time.Millisecond); err != nil {
			return o, err
		}
		now, err := a.get(ctx, resource, o.Metadata.Name)
		if errors.Is(err, fs.ErrNotExist) || err == nil && now.Metadata.UID != o.Metadata.UID {
			return o, errDeleted
		} else if err != nil {
			return o, err
		}
		o = now
	}
	return o, nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

func (a *api) String() string {
	return fmt.Sprintf("the namespace %s at %s", a.namespace, a.server.Host)
}
