module github.com/sandseam/sandseam/sandbox-server/cmd/sandboxd

go 1.27.0

require (
	github.com/docker/go-units v0.5.0
	github.com/sandseam/sandseam/sandbox v0.0.0-00010101000000-000000000000
	github.com/sandseam/sandseam/sandbox-docker v0.0.0-00010101000000-000000000000
	github.com/sandseam/sandseam/sandbox-egress v0.0.0-00010101000000-000000000000
	github.com/sandseam/sandseam/sandbox-k8s v0.0.0-00010101000000-000000000000
	github.com/sandseam/sandseam/sandbox-local v0.0.0-00010101000000-000000000000
	github.com/sandseam/sandseam/sandbox-lxd v0.0.0-00010101000000-000000000000
	github.com/sandseam/sandseam/sandbox-server v0.0.0-00010101000000-000000000000
	github.com/sandseam/sandseam/sandbox-ssh v0.0.0-00010101000000-000000000000
	github.com/stretchr/testify v1.12.1
)

require (
	github.com/Microsoft/go-winio v0.6.4 // indirect
	github.com/beorn7/perks v1.0.1 // indirect
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/coder/websocket v1.8.17 // indirect
	github.com/containerd/errdefs v1.0.0 // indirect
	github.com/containerd/errdefs/pkg v0.3.0 // indirect
	github.com/davecgh/go-spew v1.1.2-0.20180830191138-d8f796af33cc // indirect
	github.com/distribution/reference v0.7.0 // indirect
	github.com/docker/go-connections v0.8.2 // indirect
	github.com/felixge/httpsnoop v1.1.0 // indirect
	github.com/fxamacker/cbor/v2 v2.10.0 // indirect
	github.com/go-logr/logr v1.4.4 // indirect
	github.com/go-logr/stdr v1.2.2 // indirect
	github.com/gofrs/flock v0.13.2 // indirect
	github.com/moby/docker-image-spec v1.3.1 // indirect
	github.com/moby/moby/api v1.57.1 // indirect
	github.com/moby/moby/client v0.6.4 // indirect
	github.com/moby/patternmatcher v0.6.1 // indirect
	github.com/munnerz/goautoneg v0.0.0-20191010083416-a7dc8b61c822 // indirect
	github.com/opencontainers/go-digest v1.0.0 // indirect
	github.com/opencontainers/image-spec v1.1.1 // indirect
	github.com/pandatix/go-abnf v0.6.0 // indirect
	github.com/prometheus/client_golang v1.25.0 // indirect
	github.com/prometheus/client_model v0.6.3 // indirect
	github.com/prometheus/common v0.75.0 // indirect
	github.com/prometheus/procfs v0.23.0 // indirect
	github.com/spf13/pflag v1.1.0 // indirect
	github.com/x448/float16 v0.8.4 // indirect
	go.opentelemetry.io/auto/sdk v1.2.2 // indirect
	go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp v0.73.0 // indirect
	go.opentelemetry.io/otel v1.48.0 // indirect
	go.opentelemetry.io/otel/log v1.48.0 // indirect
	go.opentelemetry.io/otel/metric v1.48.0 // indirect
	go.opentelemetry.io/otel/trace v1.48.0 // indirect
	go.yaml.in/yaml/v2 v2.4.5 // indirect
	go.yaml.in/yaml/v3 v3.0.6 // indirect
	golang.org/x/crypto v0.62.0 // indirect
	golang.org/x/net v0.65.0 // indirect
	golang.org/x/oauth2 v0.38.0 // indirect
	golang.org/x/sys v0.51.0 // indirect
	golang.org/x/term v0.49.0 // indirect
	golang.org/x/text v0.45.0 // indirect
	golang.org/x/time v0.16.0 // indirect
	google.golang.org/protobuf v1.36.12 // indirect
	gopkg.in/inf.v0 v0.9.1 // indirect
	k8s.io/apimachinery v0.38.0 // indirect
	k8s.io/client-go v0.38.0 // indirect
	k8s.io/klog/v2 v2.140.0 // indirect
	k8s.io/utils v0.0.0-20260626114624-be93311217bd // indirect
	sigs.k8s.io/json v0.0.0-20250730193827-2d320260d730 // indirect
	sigs.k8s.io/randfill v1.0.0 // indirect
	sigs.k8s.io/structured-merge-diff/v7 v7.0.1 // indirect
	sigs.k8s.io/yaml v1.6.0 // indirect
)

replace (
	github.com/sandseam/sandseam/sandbox => ../../../sandbox
	github.com/sandseam/sandseam/sandbox-docker => ../../../sandbox-docker
	github.com/sandseam/sandseam/sandbox-k8s => ../../../sandbox-k8s
	github.com/sandseam/sandseam/sandbox-local => ../../../sandbox-local
	github.com/sandseam/sandseam/sandbox-lxd => ../../../sandbox-lxd
	github.com/sandseam/sandseam/sandbox-server => ../..
	github.com/sandseam/sandseam/sandbox-ssh => ../../../sandbox-ssh
)

replace github.com/sandseam/sandseam/sandbox-egress => ../../../sandbox-egress
