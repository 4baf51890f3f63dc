# The template "base" for E2B's SDKs, as docs/e2b.md describes:
#
#   docker build -t e2b-base deploy/e2b
#
# BASE_IMAGE makes a template of another Debian or Ubuntu image.

ARG BASE_IMAGE=docker.io/library/debian:trixie-slim
FROM ${BASE_IMAGE}

ARG PACKAGES="bash build-essential ca-certificates curl git nodejs npm procps python-is-python3 python3 python3-pip python3-venv sudo unzip wget"
RUN set -e; \
    if [ -n "${PACKAGES}" ]; then \
        apt-get update; \
        DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ${PACKAGES}; \
        rm -rf /var/lib/apt/lists/*; \
    fi; \
    id user >/dev/null 2>&1 || useradd --create-home --shell /bin/bash user; \
    printf '%s\n' 'user ALL=(ALL:ALL) NOPASSWD: ALL' 'Defaults !fqdn' \
        'Defaults env_keep += "http_proxy https_proxy no_proxy HTTP_PROXY HTTPS_PROXY NO_PROXY"' >/etc/sudoers.d/user; \
    chmod 440 /etc/sudoers.d/user; \
    find /usr/local -type d -exec chown user:user {} +
# Programs run "pip install" and "npm install -g" with no virtual environment and no sudo.
ENV LANG=C.UTF-8 PIP_BREAK_SYSTEM_PACKAGES=1
USER user
WORKDIR /home/user
