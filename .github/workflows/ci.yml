name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  # The real servers need Debian 12 with cgroup v1, which hosted runners lack: .ci/run covers them.
  check:
    runs-on: ubuntu-22.04 # later ones forbid user namespaces
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        targets: [guest-check vet lint, cross test-wasm, test]
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-go@v7
        with:
          go-version: "1.27"
          cache-dependency-path: "**/go.sum"
      - uses: actions/setup-node@v7
        with:
          node-version: 26
      - run: make ${{ matrix.targets }}
