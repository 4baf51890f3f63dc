module github.com/sandseam/sandseam

go 1.26.0

require (
	github.com/sandseam/sandseam/sandbox v0.0.0-00010101000000-000000000000
	github.com/sandseam/sandseam/sandbox-local v0.0.0-00010101000000-000000000000
)

require (
	github.com/kr/fs v0.1.0 // indirect
	github.com/pkg/sftp v1.13.13 // indirect
	golang.org/x/crypto v0.62.0 // indirect
	golang.org/x/sys v0.51.0 // indirect
)

require (
	github.com/sandseam/sandseam/sandbox-docker v0.0.0-00010101000000-000000000000
	github.com/sandseam/sandseam/sandbox-http v0.0.0-00010101000000-000000000000
	github.com/sandseam/sandseam/sandbox-lxd v0.0.0-00010101000000-000000000000
	github.com/sandseam/sandseam/sandbox-mock v0.0.0-00010101000000-000000000000
	github.com/sandseam/sandseam/sandbox-server v0.0.0-00010101000000-000000000000
	github.com/sandseam/sandseam/sandbox-ssh v0.0.0-00010101000000-000000000000
	github.com/sandseam/sandseam/tools v0.0.0-00010101000000-000000000000
	github.com/stretchr/testify v1.12.1 // indirect
)

replace github.com/sandseam/sandseam/sandbox => ./sandbox

replace github.com/sandseam/sandseam/sandbox-local => ./sandbox-local

replace github.com/sandseam/sandseam/sandbox-docker => ./sandbox-docker

replace github.com/sandseam/sandseam/sandbox-ssh => ./sandbox-ssh

replace github.com/sandseam/sandseam/sandbox-lxd => ./sandbox-lxd

replace github.com/sandseam/sandseam/sandbox-server => ./sandbox-server

replace github.com/sandseam/sandseam/sandbox-http => ./sandbox-http

replace github.com/sandseam/sandseam/sandbox-mock => ./sandbox-mock

replace github.com/sandseam/sandseam/tools => ./tools
