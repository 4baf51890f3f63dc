# Run at a commit that "make release" made: see docs/development.md.
version: 2
project_name: sandseam

before:
  hooks:
    - release/notices.sh .scratch/THIRD_PARTY_NOTICES.txt

builds:
  - &build
    id: sandseam
    binary: sandseam
    main: ./tools/cmd/sandseam
    env: [CGO_ENABLED=0]
    flags: [-trimpath]
    ldflags: ["-s -w -X main.version={{.Tag}}"]
    mod_timestamp: "{{.CommitTimestamp}}"
    targets: [linux_amd64, linux_arm64, darwin_amd64, darwin_arm64, windows_amd64]
  - <<: *build
    id: sandboxd
    binary: sandboxd
    main: ./sandbox-server/cmd/sandboxd

archives:
  - name_template: "sandseam_{{.Version}}_{{.Os}}_{{.Arch}}"
    format_overrides:
      - goos: windows
        formats: [zip]
    files:
      - README.md
      - CHANGELOG.md
      - CONTRIBUTING.md
      - docs/*
      - deploy/apparmor/sandseam
      - deploy/sandboxd.service
      - src: .scratch/THIRD_PARTY_NOTICES.txt
        strip_parent: true

checksum:
  name_template: checksums.txt

release:
  github: {owner: sandseam, name: sandseam}

changelog:
  disable: true
