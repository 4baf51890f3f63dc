module github.com/sandseam/sandseam/tools/cmd/sandseam

go 1.26.0

require (
	github.com/creack/pty v1.1.24
	github.com/docker/go-units v0.5.0
	github.com/rogpeppe/go-internal v1.16.0
	github.com/sandseam/sandseam/sandbox v0.0.0-00010101000000-000000000000
	github.com/sandseam/sandseam/sandbox-local v0.0.0-00010101000000-000000000000
	github.com/spf13/cobra v1.10.2
	github.com/stretchr/testify v1.12.1
	golang.org/x/sys v0.51.0
	golang.org/x/term v0.49.0
	pgregory.net/rapid v1.3.0
)

require (
	github.com/inconshreveable/mousetrap v1.1.0 // indirect
	github.com/spf13/pflag v1.0.9 // indirect
	go.yaml.in/yaml/v3 v3.0.5 // indirect
	golang.org/x/tools v0.26.0 // indirect
)

replace github.com/sandseam/sandseam/sandbox => ../../../sandbox

replace github.com/sandseam/sandseam/sandbox-local => ../../../sandbox-local
