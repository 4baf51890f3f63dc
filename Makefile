# The guest is built with exactly this toolchain, so that anyone can reproduce it.
GUEST_GO := go1.27.5
LINT_VERSION := v2.16.0
VERSION ?= $(shell git describe --tags --match 'v*' --always --dirty 2>/dev/null || echo devel)

MODULES := $(shell go list -m -f '{{.Dir}}')
LINT := $(CURDIR)/bin/golangci-lint-$(LINT_VERSION)
# The race detector needs a C compiler; without one the tests run plain.
RACE := $(if $(filter 1,$(shell go env CGO_ENABLED)),-race)

.PHONY: build sandboxd install release archives soak capabilities test test-servers test-all test-wasm fuzz lint vet cross bench bench-all guest guest-dev guest-check

build:
	CGO_ENABLED=0 go build -trimpath -ldflags '-X main.version=$(VERSION)' -o bin/ ./tools/cmd/sandseam

sandboxd:
	CGO_ENABLED=0 go build -trimpath -ldflags '-X main.version=$(VERSION)' -o bin/ ./sandbox-server/cmd/sandboxd

install:
	CGO_ENABLED=0 go install -trimpath -ldflags '-X main.version=$(VERSION)' ./tools/cmd/sandseam

release:
	release/tag.sh '$(VERSION)'

# Run this in a checkout of a release. Every module has a tag on that commit, so name the right one.
GORELEASER_FLAGS ?= --skip=publish

archives:
	GORELEASER_CURRENT_TAG='$(VERSION)' goreleaser release --clean $(GORELEASER_FLAGS)

# Property tests draw the same cases on every run, unless another seed is given.
export RAPID_SEED ?= 1
SERVERS := DOCKER PODMAN SSH LXD INCUS K8S

# These restart their servers or keep them busy, so they run one at a time, before all others.
ALONE := /sandbox-(docker|ssh|lxd|k8s)$$|/soak$$
# The race detector needs a second build of all that a test links. QUICK=1 keeps it for the seam, the guest and the
# middleware, which link little; the rest is built as a release is. It also leaves out REPEATS of the conformance suite.
LIGHT := /sandbox(/|$$)|/sandbox-(guest|mock|egress|http)|/examples/backend$$
REPEATS := ^TestConformance$$/^(none|local|nginx|replicas)$$
TESTED = go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' work
TEST = go test $(RACE) -vet=off -timeout 20m
TEST_RELEASED = CGO_ENABLED=0 GOFLAGS="$$(go env GOFLAGS) -trimpath" go test -vet=off -timeout 20m
TEST_HEAVY = $(if $(QUICK),$(TEST_RELEASED) -skip '$(REPEATS)',$(TEST))

test:
	@status=0; \
	$(TEST_HEAVY) -p 1 $$($(TESTED) | grep -E '$(ALONE)') || status=1; \
	$(TEST_HEAVY) $$($(TESTED) | grep -Ev '$(ALONE)|$(LIGHT)') || status=1; \
	$(TEST) $$($(TESTED) | grep -E '$(LIGHT)') && exit $$status
	@$(if $(QUICK),echo 'SKIPPED: the tests that match $(REPEATS); they run without QUICK')
	@$(foreach s,$(SERVERS),$(if $(SANDSEAM_TEST_$(s)),,echo "SKIPPED: the tests on a real $(s) server; make test-all runs them";))

# These five start the real servers, so they need root on Debian 12.
test-servers:
	test/rig/with-servers.sh env SANDSEAM_TEST_ALL=1 $(TEST_RELEASED) -p 1 -short -run '^Test(Conformance|Soak)$$' $$($(TESTED) | grep -E '$(ALONE)')
	@echo 'SKIPPED: on the real servers, all but the short conformance suite and soak; make test-all runs the rest'

test-all:
	SANDSEAM_TEST_ALL=1 test/rig/with-servers.sh $(MAKE) test

bench-all:
	test/rig/with-servers.sh $(MAKE) bench

SOAK_OPS ?= 100000
SOAK_SEED ?= 1

soak:
	test/rig/with-servers.sh env SANDSEAM_TEST_ALL=1 SOAK_OPS=$(SOAK_OPS) SOAK_SEED=$(SOAK_SEED) go test -v -count 1 -timeout 2h ./test/soak

capabilities:
	@set -e; dir=$$(mktemp -d); trap 'rm -r "$$dir"' EXIT; chmod 1777 "$$dir"; \
	SANDBOXTEST_REPORT=$$dir test/rig/with-servers.sh go test -p 1 -timeout 20m -run '^Test(Conformance|Mock)$$' \
		./sandbox/sandboxtest ./sandbox-local ./sandbox-docker ./sandbox-ssh ./sandbox-lxd ./sandbox-k8s; \
	go run ./test/capabilities "$$dir" >"$$dir/page"; cp "$$dir/page" docs/capabilities.md

FUZZTIME ?= 10s

fuzz:
	@set -e; go test -list '^Fuzz' work | awk '/^Fuzz/ {names = names " " $$1} /^ok/ {if (names) print $$2 names; names = ""}' | \
		while read -r pkg names; do for name in $$names; do go test -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZTIME) $$pkg; done; done

# With the settings of a release, these share its build cache.
lint vet: export CGO_ENABLED := 0
lint vet: export GOFLAGS += -trimpath
lint vet: export GOGC := 400

lint: $(LINT)
	$(LINT) run $(MODULES:$(CURDIR)%=.%/...)

# Most of it is linters that are not enabled, so optimizing those would cost more than it saves.
$(LINT):
	GOBIN=$(CURDIR)/bin go install -gcflags 'github.com/...=-N -l -dwarf=false' -ldflags '-s -w' github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
	mv bin/golangci-lint $@

vet:
	go vet work

cross:
	GOOS=darwin GOARCH=arm64 go vet work
	GOOS=windows GOARCH=amd64 go vet work
	GOOS=js GOARCH=wasm go build ./sandbox ./sandbox/mock ./sandbox-http
	GOOS=wasip1 GOARCH=wasm go build ./sandbox ./sandbox/mock ./sandbox-http

# This needs Node.js 26.
test-wasm:
	env -i HOME="$$HOME" PATH="$$PATH:$$(go env GOROOT)/lib/wasm" GOOS=js GOARCH=wasm go test -trimpath -vet=off ./sandbox/mock

bench: build sandboxd
	go run ./bench $(BENCH)

# Nothing of the builder's own settings may reach the guest. It reads one small record, for which
# the JSON v2 engine would add 500 kB and take it past its size limit.
GUEST_ENV := GOTOOLCHAIN=$(GUEST_GO) GOWORK=off GOFLAGS= GOEXPERIMENT=nojsonv2 GOFIPS140=off CGO_ENABLED=0
GUEST_ARCHS := amd64 arm64
# Nearly all of the program counts as resident, so what is on no hot path is built without inlining.
GUEST_COLD := $(addprefix ./internal/,account confine container keeper serve watch) archive/tar encoding/json flag fmt net os/... regexp/syntax time \
	github.com/sandseam/sandseam/sandbox/driver io/fs path/filepath strconv

# guest-dev leaves the programs in .scratch/guest, for SANDSEAM_GUEST_DIR.
guest-dev:
	@set -e; for arch in $(GUEST_ARCHS); do \
		$(GUEST_ENV) GOOS=linux GOARCH=$$arch GOAMD64=v1 GOARM64=v8.0 go -C sandbox-guest build \
			-trimpath -buildvcs=false $(GUEST_COLD:%=-gcflags %=-l) -ldflags '-s -w -buildid= -funcalign=16' \
			-o ../.scratch/guest/guest-linux-$$arch .; \
	done

PACK = $(GUEST_ENV) go -C sandbox-guest run ./cmd/pack
PROGRAMS = $(GUEST_ARCHS:%=../.scratch/guest/guest-linux-%)

guest: guest-dev
	$(PACK) ../sandbox/spawn $(PROGRAMS)

guest-check: guest-dev
	@mkdir -p .scratch/packed
	$(PACK) ../.scratch/packed $(PROGRAMS)
	@for file in .scratch/packed/*; do \
		cmp -s $$file sandbox/spawn/$${file##*/} || { echo "the embedded guest is stale: run make guest and commit"; exit 1; }; \
	done
