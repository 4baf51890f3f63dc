# sandboxd on this machine's loopback, as docs/deploy.md describes:
#
#   SANDBOXD_TOKEN_FILE=~/.config/sandboxd/token docker compose -p sandboxd -f deploy/compose.yaml up -d

services:
  sandboxd:
    image: ${SANDBOXD_IMAGE:-sandboxd}
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [--token-file, /run/secrets/token, --insecure-http]
    secrets: [token]
    volumes: ["state:/var/lib/sandboxd"]
    ports: ["127.0.0.1:${SANDBOXD_PORT:-8080}:8080"]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # Something must reap the helpers of a git that was killed.
    init: true
    restart: unless-stopped
    # Above --shutdown-timeout, so that running commands can finish.
    stop_grace_period: 45s
    # The daemon answers 401 without a token, which is proof enough that it serves.
    healthcheck:
      test: [CMD, bash, -c, 'exec 3<>/dev/tcp/127.0.0.1/8080 && printf "GET /healthz HTTP/1.0\r\n\r\n" >&3 && grep -q " 401 " <&3']
      interval: 30s
      timeout: 10s

secrets:
  token:
    file: ${SANDBOXD_TOKEN_FILE:?name a token file that uid 1000 can read}

volumes:
  state:
