module github.com/sandseam/sandseam/tools/cmd/sandseam

go 1.26.0

require (
	github.com/sandseam/sandseam/sandbox v0.0.0-00010101000000-000000000000
	github.com/sandseam/sandseam/sandbox-local v0.0.0-00010101000000-000000000000
)

require (
	github.com/creack/pty v1.1.24 // indirect
	github.com/docker/go-units v0.5.0 // indirect
	github.com/inconshreveable/mousetrap v1.1.0 // indirect
	github.com/rogpeppe/go-internal v1.16.0 // indirect
	github.com/spf13/cobra v1.10.2 // indirect
	github.com/spf13/pflag v1.0.9 // indirect
	github.com/stretchr/testify v1.12.1 // indirect
	golang.org/x/sys v0.51.0 // indirect
	golang.org/x/term v0.49.0 // indirect
	pgregory.net/rapid v1.3.0 // indirect
)

replace github.com/sandseam/sandseam/sandbox => ../../../sandbox

replace github.com/sandseam/sandseam/sandbox-local => ../../../sandbox-local
