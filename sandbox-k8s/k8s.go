// Package k8s makes sandboxes that are Kubernetes Pods. Any Linux image works,
// under Pod Security "restricted" and with no service-account token.
//
// Importing it registers the URL "k8s:", whose parameters are the fields of
// [Options]: kubeconfig, context, namespace, image, guest_image, pull,
// pull_secrets, user, runtime_class, node_selector, tolerations, template,
// storage, storage_class, no_network, schedule_wait and grace.
package k8s

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"strings"
	"time"

	"k8s.io/client-go/rest"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/spawn"
)

// The defaults of [Options].
const (
	// DefaultImage is Debian with bash, git and curl.
	DefaultImage        = "docker.io/library/buildpack-deps:bookworm-scm"
	DefaultGuestImage   = "docker.io/library/busybox:1.37"
	DefaultUser         = "1000:1000"
	DefaultStorage      = "10Gi"
	DefaultScheduleWait = 3 * time.Second
)

// A PullPolicy says when a node fetches an image from its registry.
type PullPolicy string

// The pull policies. Empty means PullMissing.
const (
	PullMissing PullPolicy = "missing"
	PullAlways  PullPolicy = "always"
	PullNever   PullPolicy = "never"
)

var pullPolicies = map[PullPolicy]string{"": "IfNotPresent", PullMissing: "IfNotPresent", PullAlways: "Always", PullNever: "Never"}

// NoNetwork says what keeps a sandbox with no network from having one.
type NoNetwork string

const (
	// NoNetworkFilter is the default. It leaves commands only Unix sockets and TCP
	// on 127.0.0.0/8, on any cluster whose nodes have Linux 5.14.
	NoNetworkFilter NoNetwork = "filter"
	// NoNetworkPolicy relies on the NetworkPolicy sandseam-no-network, and leaves
	// UDP and IPv6 on the loopback. Create refuses if another policy opens the
	// Pod, or if the Pod can reach the API server.
	NoNetworkPolicy NoNetwork = "policy"
)

// A Toleration lets a Pod run on nodes with a taint. An empty Value or Effect matches any.
type Toleration struct{ Key, Value, Effect string }

// Options configures a provider. The zero value works.
type Options struct {
	// Kubeconfig is a file. With neither it nor Config, the cluster is found as
	// kubectl finds it, or else is the one that this program runs in.
	Kubeconfig string
	// Context names one of the kubeconfig's contexts.
	Context string
	// Config stands in for both.
	Config *rest.Config
	// Namespace defaults to that of the context, or of this program's Pod.
	Namespace string

	// Image is that of a Spec that names none.
	Image string
	// GuestImage receives the guest before a sandbox starts. It needs BusyBox's
	// sh, head, sleep, tar and uname, or their like.
	GuestImage  string
	Pull        PullPolicy
	PullSecrets []string
	// User is the "uid" or "uid:gid" of a Spec that names none. Kubernetes does
	// not tell an image's own.
	User string

	RuntimeClass string
	NodeSelector map[string]string
	Tolerations  []Toleration
	// Template is a Pod, in YAML or JSON, that each sandbox's starts from. Its
	// container "sandbox", if it has one, is the sandbox's.
	Template []byte

	// Storage and StorageClass are for the claims of kept sandboxes and of volumes.
	Storage, StorageClass string
	NoNetwork             NoNetwork

	// ScheduleWait is how long a Pod may be unschedulable. Make it minutes where
	// an autoscaler adds nodes.
	ScheduleWait time.Duration
	// Grace is how long a sandbox waits for a client whose connection was cut.
	// It defaults to [spawn.DefaultGrace].
	Grace time.Duration
}

func init() {
	sandbox.Register("k8s", func(_ context.Context, u *url.URL) (*sandbox.Provider, error) {
		opts, err := parseURL(u)
		if err != nil {
			return nil, err
		}
		return New(opts)
	})
}

func invalid(format string, args ...any) error { return driver.Errorf(fs.ErrInvalid, format, args...) }

func unsupported(format string, args ...any) error {
	return driver.Errorf(errors.ErrUnsupported, format, args...)
}

func parseURL(u *url.URL) (opts Options, err error) {
	if u.Scheme != "k8s" || u.Host != "" || u.User != nil || u.Path != "" || u.Opaque != "" {
		return opts, invalid(`a k8s URL has no host or path: write "k8s:" or "k8s:?context=NAME&namespace=NAME"`)
	}
	var secrets, selector, tolerations, template string
	err = sandbox.ParseQuery(u, map[string]any{
		"kubeconfig": &opts.Kubeconfig, "context": &opts.Context, "namespace": &opts.Namespace,
		"image": &opts.Image, "guest_image": &opts.GuestImage, "pull": (*string)(&opts.Pull), "pull_secrets": &secrets, "user": &opts.User,
		"runtime_class": &opts.RuntimeClass, "node_selector": &selector, "tolerations": &tolerations, "template": &template,
		"storage": &opts.Storage, "storage_class": &opts.StorageClass, "no_network": (*string)(&opts.NoNetwork),
		"schedule_wait": &opts.ScheduleWait, "grace": &opts.Grace,
	})
	if err != nil {
		return opts, err
	}
	opts.PullSecrets, opts.NodeSelector = items(secrets), map[string]string{}
	for _, item := range items(selector) {
		key, value, ok := strings.Cut(item, "=")
		if !ok {
			return opts, invalid("bad node_selector %q: use KEY=VALUE, with commas between several", item)
		}
		opts.NodeSelector[key] = value
	}
	for _, item := range items(tolerations) {
		var t Toleration
		item, t.Effect, _ = strings.Cut(item, ":")
		t.Key, t.Value, _ = strings.Cut(item, "=")
		opts.Tolerations = append(opts.Tolerations, t)
	}
	if template != "" {
		if opts.Template, err = os.ReadFile(template); err != nil {
			return opts, invalid("cannot read the Pod template: %s", err.Error())
		}
	}
	return opts, nil
}

func items(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' })
}

func (o *Options) check() error {
	switch {
	case o.Grace < 0 || o.ScheduleWait < 0:
		return invalid("Grace and ScheduleWait cannot be negative")
	case pullPolicies[o.Pull] == "":
		return invalid("bad pull %q: use missing, always or never", o.Pull)
	case o.NoNetwork != "" && o.NoNetwork != NoNetworkFilter && o.NoNetwork != NoNetworkPolicy:
		return invalid("bad no_network %q: use filter or policy", o.NoNetwork)
	}
	_, _, err := parseUser(o.User)
	return err
}

// New returns a provider of Pods. It contacts nothing until it is used.
func New(opts Options) (*sandbox.Provider, error) {
	opts.Image, opts.GuestImage = cmp.Or(opts.Image, DefaultImage), cmp.Or(opts.GuestImage, DefaultGuestImage)
	opts.User, opts.Storage = cmp.Or(opts.User, DefaultUser), cmp.Or(opts.Storage, DefaultStorage)
	opts.ScheduleWait, opts.Grace = cmp.Or(opts.ScheduleWait, DefaultScheduleWait), cmp.Or(opts.Grace, spawn.DefaultGrace)
	_, err := parseTemplate(opts.Template)
	if err = cmp.Or(opts.check(), err); err != nil {
		return nil, err
	}
	a, err := newAPI(opts)
	if err != nil {
		return nil, err
	}
	return sandbox.NewProvider(&provider{api: a, opts: opts}), nil
}
