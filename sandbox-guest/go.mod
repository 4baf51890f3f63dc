module github.com/sandseam/sandseam/sandbox-guest

go 1.27.0

require (
	github.com/bmatcuk/doublestar/v4 v4.10.9
	github.com/sandseam/sandseam/sandbox v0.0.0-00010101000000-000000000000
	github.com/stretchr/testify v1.12.1
	go.uber.org/goleak v1.3.0
	golang.org/x/sys v0.51.0
	pgregory.net/rapid v1.3.0
)

require go.yaml.in/yaml/v3 v3.0.6 // indirect

replace github.com/sandseam/sandseam/sandbox => ../sandbox
