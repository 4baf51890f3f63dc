module github.com/sandseam/sandseam/sandbox-ssh

go 1.26.0

require github.com/sandseam/sandseam/sandbox v0.0.0-00010101000000-000000000000

require (
	github.com/stretchr/testify v1.12.1 // indirect
	golang.org/x/crypto v0.62.0 // indirect
)

replace github.com/sandseam/sandseam/sandbox => ../sandbox
