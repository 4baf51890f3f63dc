# The image of sandboxd, as docs/deploy.md describes. From the repository's top:
#
#   docker build -f deploy/Dockerfile -t sandboxd .

ARG BUILD_IMAGE=docker.io/library/golang:1.27-trixie
ARG RUNTIME_IMAGE=docker.io/library/debian:trixie-slim

FROM ${BUILD_IMAGE} AS build
COPY . /src
ARG VERSION=devel
# Outside the workspace, only the modules that the daemon requires are read.
RUN GOWORK=off CGO_ENABLED=0 go -C /src/sandbox-server/cmd/sandboxd build \
        -trimpath -buildvcs=false -ldflags "-X main.version=${VERSION}" -o /sandboxd .

# The sandboxes run this stage's programs.
FROM ${RUNTIME_IMAGE}
RUN set -e; \
    if ! { command -v bash && command -v git && test -s /etc/ssl/certs/ca-certificates.crt; } >/dev/null; then \
        apt-get update; \
        DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends bash ca-certificates git; \
        rm -rf /var/lib/apt/lists/*; \
    fi; \
    grep -q '^[^:]*:[^:]*:1000:' /etc/passwd || echo 'sandbox:x:1000:1000::/var/lib/sandboxd:/bin/bash' >>/etc/passwd; \
    grep -q '^[^:]*:[^:]*:1000:' /etc/group || echo 'sandbox:x:1000:' >>/etc/group; \
    install -d -o 1000 -g 1000 -m 700 /var/lib/sandboxd
COPY --from=build /sandboxd /usr/local/bin/sandboxd
USER 1000:1000
VOLUME /var/lib/sandboxd
EXPOSE 8080
# A default container has no user namespaces, hence landlock. Arguments given at
# run time come after these, and the last of a flag wins.
ENTRYPOINT ["/usr/local/bin/sandboxd", "--base", "/var/lib/sandboxd", "--backend", "local:?isolation=landlock", "--host", "0.0.0.0", "--port", "8080"]
