module github.com/sandseam/sandseam/sandbox-guest

go 1.26.0

require github.com/sandseam/sandseam/sandbox v0.0.0-00010101000000-000000000000

require (
	github.com/bmatcuk/doublestar/v4 v4.10.9 // indirect
	github.com/stretchr/testify v1.12.1 // indirect
	go.uber.org/goleak v1.3.0 // indirect
	golang.org/x/sys v0.51.0 // indirect
	pgregory.net/rapid v1.3.0 // indirect
)

replace github.com/sandseam/sandseam/sandbox => ../sandbox
